#pragma once

#include <bit>
#include <limits>
#include <optional>
#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/tensor/name.hpp>
#include <tensorhop/dtype.hpp>
#include <tensorhop/shape.hpp>

namespace tensorhop::detail {

/// Copies elements that lie at any strides into row-major order.
class Gather {
 public:
  /// `steps` are the strides in bytes. No extent is zero.
  Gather(const Shape& shape, const Shape& steps, std::size_t element) noexcept
      : shape_(&shape), steps_(&steps), rank_(shape.size()), run_(element) {
    while (rank_ != 0 &&
           (shape[rank_ - 1] == 1 || steps[rank_ - 1] == static_cast<std::int64_t>(run_))) {
      run_ *= static_cast<std::size_t>(shape[--rank_]);
    }
  }

  /// Returns the end of what it wrote.
  std::byte* copy(std::byte* to, const std::byte* from, std::size_t axis = 0) const noexcept {
    if (axis == rank_) return static_cast<std::byte*>(std::memcpy(to, from, run_)) + run_;
    const std::int64_t count = (*shape_)[axis];
    const std::int64_t step = (*steps_)[axis];
    if (axis + 1 == rank_ && run_ <= 8 && std::has_single_bit(run_)) {
      constexpr std::array copiers{copy_runs<1>, copy_runs<2>, copy_runs<4>, copy_runs<8>};
      copiers[static_cast<std::size_t>(std::countr_zero(run_))](to, from, count, step);
      return to + static_cast<std::size_t>(count) * run_;
    }
    for (std::int64_t index = 0; index < count; ++index)
      to = copy(to, from + index * step, axis + 1);
    return to;
  }

 private:
  template <std::size_t Bytes>
  static void copy_runs(std::byte* to, const std::byte* from, std::int64_t count,
                        std::int64_t step) noexcept {
    for (; count != 0; --count, to += Bytes, from += step) std::memcpy(to, from, Bytes);
  }

  const Shape* shape_;
  const Shape* steps_;
  std::size_t rank_;  // of the axes that are walked; those after them make up one run
  std::size_t run_;   // in bytes
};

/// What a `Tensor` consists of. Once `place` has accepted it, every element lies in the buffer.
struct View {
  View() noexcept = default;
  View(const View&) = default;
  View(View&&) noexcept = default;
  View& operator=(const View&) = default;
  View& operator=(View&&) noexcept = default;
  [[gnu::always_inline]] ~View() = default;  // A call would cost more than its two checks.

  Buffer buffer;
  std::size_t byte_offset = 0;
  std::size_t count = 0;
  DType dtype = DType::float32;
  bool writable = true;  // unless its buffer is read-only
  bool contiguous = true;
  bool dense = false;  // row-major from the start of its buffer, with extents of 1 to 2^32 - 1
  Name name;
  Shape shape;
  Shape strides;

  [[nodiscard]] std::string text() const;

  [[nodiscard]] bool may_write() const noexcept {
    const Hold* hold = Access::hold(buffer);
    return writable && (hold == nullptr || !hold->sharing.is_read_only());
  }

  /// The part of `Tensor::make_writable` that takes no copy. Returns whether that was enough.
  [[nodiscard]] bool make_writable_in_place();

  [[noreturn, gnu::cold]] void refuse(Errc code, Pieces why) const;

  /// The quick way to give a new view, which has its dtype, a dense shape. Returns its bytes; or 0
  /// if there is anything unusual, and then the view needs a new shape and strides, and `measure`.
  template <class ExtentOf>
  [[gnu::always_inline]] std::size_t lay_out_dense(std::size_t rank, ExtentOf extent_of) noexcept {
    shape.size_ = strides.size_ = rank;
    std::uint64_t stride = 1;
    for (std::size_t axis = rank; axis-- > 0;) {
      const auto extent = static_cast<std::uint64_t>(extent_of(axis));
      shape[axis] = static_cast<std::int64_t>(extent);
      strides[axis] = static_cast<std::int64_t>(stride);
      if (extent >> 32 != 0 || __builtin_mul_overflow(stride, extent, &stride)) [[unlikely]]
        return 0;
    }
    if (stride == 0 || stride > max_capacity) [[unlikely]]
      return 0;
    count = stride;
    dense = true;
    return stride * size_of(dtype);
  }

  /// Checks the dtype and shape, and sets `count`. It sets row-major strides if there are none.
  /// Returns the bytes that a contiguous tensor needs.
  std::size_t measure(Errc code = Errc::invalid_argument);

  /// Like `measure`, and checks that the elements are aligned and within the buffer.
  void place(Errc code = Errc::invalid_argument);

  [[nodiscard]] std::byte* first() const { return buffer.data() + byte_offset; }

  /// The address of the element that lies `elements` from the first.
  [[nodiscard]] std::byte* element(std::int64_t elements) const {
    return first() + elements * static_cast<std::int64_t>(size_of(dtype));
  }

  /// The element at `index` in row-major order, which is below `count`.
  [[nodiscard]] std::byte* nth(std::size_t index) const {
    auto rest = static_cast<std::int64_t>(index);
    if (contiguous) return element(rest);
    std::int64_t elements = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      elements += rest % shape[axis] * strides[axis];
    }
    return element(elements);
  }

  /// Copies the elements out, in row-major order.
  void gather(std::byte* to) const {
    if (count != 0) gather(to, first());
  }

  /// The same for elements that lie at these strides from `from`. There is at least one.
  void gather(std::byte* to, const std::byte* from) const {
    const std::size_t size = size_of(dtype);
    if (contiguous) return static_cast<void>(std::memcpy(to, from, count * size));
    Shape steps = strides;
    for (std::size_t axis = 0; axis < steps.size(); ++axis) {
      steps[axis] = shape[axis] == 1 ? 0 : steps[axis] * static_cast<std::int64_t>(size);
    }
    Gather(shape, steps, size).copy(to, from);
  }

  /// How many elements lie before the first, as a negative number, and after it.
  struct Reach {
    std::int64_t low = 0, high = 0;
  };

  /// Empty if it overflows.
  [[nodiscard]] std::optional<Reach> reach() const noexcept {
    Reach reach;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      std::int64_t span = 0;
      if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &span)) return std::nullopt;
      std::int64_t& end = span < 0 ? reach.low : reach.high;
      if (__builtin_add_overflow(end, span, &end)) return std::nullopt;
    }
    return reach;
  }

  /// The part of its buffer from its lowest element to the end of its highest.
  struct Extent {
    std::size_t begin = 0, end = 0;
  };

  /// For a view that `place` has accepted.
  [[nodiscard]] Extent extent() const noexcept {
    if (count == 0) return {};
    const Reach ends = reach().value_or(Reach{});
    const std::size_t size = size_of(dtype);
    return {byte_offset - static_cast<std::size_t>(-ends.low) * size,
            byte_offset + static_cast<std::size_t>(ends.high + 1) * size};
  }

  /// Whether the elements lie within `before` bytes before the first, and `after` from its start.
  [[nodiscard]] bool strides_fit(std::size_t before, std::size_t after) const noexcept {
    const std::optional<Reach> ends = reach();
    const std::size_t size = size_of(dtype);
    return ends && ends->low >= -static_cast<std::int64_t>(before / size) &&
           ends->high < static_cast<std::int64_t>(after / size);
  }
};

[[noreturn, gnu::cold]] void refuse_element(const View& view, DType asked);

[[noreturn, gnu::cold]] void refuse_write(const View& view);

[[noreturn, gnu::cold]] void refuse_strides(const View& view);

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/tensor/view_cold.ipp>
#endif
