#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tensorhop/detail/tensor/elements.hpp>
#include <tensorhop/dtype.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/shape.hpp>
#include <vector>

namespace tensorhop {

/// A tensor as plain values. Like a `Handle`, it keeps nothing alive.
struct TensorDescriptor {
  std::string name{};            ///< The tensor's name.
  Shape shape{};                 ///< Its extents.
  DType dtype = DType::float32;  ///< The type of its elements.
  Handle handle{};               ///< Its buffer.
  Shape strides{};               ///< Its strides, in elements. None means row-major.
  std::size_t byte_offset = 0;   ///< Where its first element lies in the buffer.
  Device device{};               ///< Where the buffer is.
  bool writable = true;          ///< Whether a tensor made from this may be written to.

  friend bool operator==(const TensorDescriptor&, const TensorDescriptor&) = default;
};

/// A name, a dtype and a shape over a `Buffer`. Copies and views share the bytes, and constness is
/// shallow, as with `std::span`. Scalars, zero extents, and zero or negative strides are allowed. A
/// negative extent, an overflowing size, or a view that leaves its buffer is `invalid_argument`.
///
/// Nobody sees another's write unless they asked to. A sender that keeps nothing of a buffer hands
/// it over, and the receiver may write. If the sender, or the library for it, keeps any copy or
/// view, all of them and the receiver's are read-only from then on.
class Tensor {
 public:
  /// Has no elements and no buffer, like a tensor that has been moved from or sent.
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero it twice

  /// Allocates, as `Pool::allocate` does. The elements are row-major and uninitialised.
  [[gnu::always_inline]] Tensor(const Pool& pool, std::string_view name, DType dtype,
                                const Shape& shape) {
    const std::size_t bytes = describe_fresh(name, dtype, shape);
    detail::Access::adopt(inside_.buffer,
                          detail::allocate_or_fail(detail::attachment_of(pool), bytes));
  }

  /// A row-major view of a buffer.
  Tensor(std::string_view name, DType dtype, const Shape& shape, Buffer buffer,
         std::size_t byte_offset = 0);

  /// Acquires a descriptor's buffer, as `Pool::acquire` does, and checks the rest.
  Tensor(const Pool& pool, const TensorDescriptor& descriptor);

  /// Allocates, as `Pool::try_allocate` does.
  [[nodiscard]] static std::optional<Tensor> try_create(const Pool& pool, std::string_view name,
                                                        DType dtype, const Shape& shape,
                                                        const Wait& wait = {});

  /// A view if `data` is aligned and lies in a buffer that this process holds; else a copy. A view
  /// of a read-only buffer is read-only.
  [[nodiscard]] static Tensor from_memory(const Pool& pool, std::string_view name, DType dtype,
                                          const Shape& shape, const void* data);

  /// The same for elements at `strides`, such as a frame with padded rows. They count elements, and
  /// `data` is the first. A view keeps them, and a copy is row-major.
  [[nodiscard]] static Tensor from_memory(const Pool& pool, std::string_view name, DType dtype,
                                          const Shape& shape, const void* data,
                                          const Shape& strides);

  /// Copies strings, of any bytes, into a tensor with one axis.
  template <class Strings = std::initializer_list<std::string_view>>
  [[nodiscard]] static Tensor from_strings(const Pool& pool, std::string_view name,
                                           Strings&& strings);

  /// Its name, by which a `Bundle` finds it.
  [[nodiscard]] std::string_view name() const noexcept { return inside_.name.view(); }
  /// The type of its elements.
  [[nodiscard]] DType dtype() const noexcept { return inside_.dtype; }
  /// Whether its bytes are in host memory or on a GPU.
  [[nodiscard]] Device device() const;
  /// Its extent on each axis.
  [[nodiscard]] const Shape& shape() const noexcept { return inside_.shape; }
  /// Its step on each axis, in elements.
  [[nodiscard]] const Shape& strides() const noexcept { return inside_.strides; }
  /// The number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return inside_.buffer ? inside_.count : 0; }
  /// The bytes of its elements: `size()` times `size_of(dtype())`.
  [[nodiscard]] std::size_t nbytes() const noexcept { return size() * size_of(dtype()); }
  /// Whether its elements are row-major with no gaps, as `data` and `reshape` need.
  [[nodiscard]] bool is_contiguous() const noexcept { return inside_.contiguous; }
  /// Whether it may be written to now. A send that shares its buffer can change that.
  [[nodiscard]] bool writable() const noexcept { return inside_.may_write(); }
  /// The buffer that it lies in.
  [[nodiscard]] const Buffer& buffer() const noexcept { return inside_.buffer; }
  /// The tensor as plain values, from which any process can make it while the buffer is held.
  [[nodiscard]] TensorDescriptor descriptor() const;

  /// All elements. Throws `type_mismatch` for the wrong `T`, and `invalid_argument` unless it is
  /// contiguous, and writable or `T` is const. The 16-bit floats are `std::uint16_t`, and the 8-bit
  /// ones `std::uint8_t`.
  template <class T>
  [[nodiscard]] std::span<T> data() const& {
    return elements<T>();
  }
  /// A temporary gives a class derived from `std::span`, which keeps the elements alive.
  template <class T>
  [[nodiscard]] detail::LastingSpan<T> data() const&& {
    return {elements<T>(), buffer()};
  }

  /// One element, checked as by `data`, at any strides. A bad index is `invalid_argument`.
  template <class T>
  [[nodiscard]] T& at(std::integral auto... index) const {
    detail::check_element<T>(inside_);
    return *reinterpret_cast<T*>(locate({static_cast<std::int64_t>(index)...}));
  }

  /// The first element, unchecked. Null on a GPU.
  [[nodiscard]] std::byte* raw() const noexcept {
    const detail::Hold* hold = detail::Access::hold(inside_.buffer);
    return hold != nullptr && hold->data != nullptr ? hold->data + inside_.byte_offset : nullptr;
  }

  /// A string tensor's element, counted in row-major order. It lasts as long as the buffer.
  [[nodiscard]] std::string_view string_at(std::size_t index) const;

  /// A view of `begin` up to `end` along an axis. Like those below, it takes over from a tensor
  /// that is moved or temporary, so that the view can be handed over.
  [[nodiscard]] Tensor slice(std::size_t axis, std::int64_t begin, std::int64_t end) &&;
  [[nodiscard]] Tensor slice(std::size_t axis, std::int64_t begin, std::int64_t end) const& {
    return Tensor(*this).slice(axis, begin, end);
  }
  /// A view of a contiguous tensor, with as many elements.
  [[nodiscard]] Tensor reshape(const Shape& shape) &&;
  [[nodiscard]] Tensor reshape(const Shape& shape) const& { return Tensor(*this).reshape(shape); }
  /// A view with two axes swapped.
  [[nodiscard]] Tensor transpose(std::size_t first, std::size_t second) &&;
  [[nodiscard]] Tensor transpose(std::size_t first, std::size_t second) const& {
    return Tensor(*this).transpose(first, second);
  }
  /// A view with another name.
  [[nodiscard]] Tensor renamed(std::string_view name) &&;
  [[nodiscard]] Tensor renamed(std::string_view name) const& { return Tensor(*this).renamed(name); }
  /// A view that cannot be written to.
  [[nodiscard]] Tensor read_only() &&;
  [[nodiscard]] Tensor read_only() const& { return Tensor(*this).read_only(); }
  /// Itself if it is contiguous; else a clone.
  [[nodiscard]] Tensor contiguous() && { return is_contiguous() ? std::move(*this) : clone(); }
  [[nodiscard]] Tensor contiguous() const& { return Tensor(*this).contiguous(); }

  /// Makes this `Tensor` writable. That takes no copy if it is its buffer's only holder, or may
  /// write by `share_writable`. Otherwise it becomes a clone, on the device that it is on.
  Tensor& make_writable();
  /// A view to which every holder may write, however it is sent; the program orders the writes. It
  /// marks the whole buffer. Throws `invalid_argument` if this tensor is read-only.
  [[nodiscard]] Tensor share_writable() const;

  /// A writable, row-major copy in the same pool.
  [[nodiscard]] Tensor clone() const;

 private:
  friend struct detail::Access;

  std::size_t describe(std::string_view name, DType dtype, const Shape& shape);
  std::size_t describe_fresh(std::string_view name, DType dtype, const Shape& shape);
  template <class T>
  [[nodiscard]] std::span<T> elements() const;
  void check_axis(std::size_t axis) const;
  void copy_on_device();
  [[nodiscard]] std::byte* locate(std::initializer_list<std::int64_t> index) const;

  detail::View inside_;
};

/// Prints like `image float32[3, 224, 224]`.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Tensor& tensor) {
  return out << detail::Access::inside(tensor).text();
}

}  // namespace tensorhop

#include <tensorhop/detail/tensor/tensor.ipp>

#endif  // C++20
