#pragma once

#include <bit>
#include <concepts>
#include <span>
#include <tensorhop/detail/tensor/view.hpp>

namespace tensorhop::detail {

/// `std::complex`, recognised without the cost of including it.
template <class T>
concept ComplexNumber =
    std::floating_point<typename T::value_type> && std::is_trivially_copyable_v<T> &&
    sizeof(T) == 2 * sizeof(typename T::value_type) && requires(const T& value) { value.imag(); };

// On AArch64, GCC 12 defines the limits of `_Float16` but has the type only in C.
#if defined(__FLT16_MAX__) && (defined(__x86_64__) || defined(__clang__) || __GNUC__ >= 13)
#define TENSORHOP_DETAIL_HAS_FLOAT16
template <class T>
concept HalfNumber = std::same_as<T, _Float16>;
#else
template <class T>
concept HalfNumber = false;
#endif

/// The dtype whose elements are `T`; `string` if there is none.
template <class T>
constexpr DType dtype_of() noexcept {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::integral<T> && sizeof(T) <= 8) {
    const DType narrowest = std::is_signed_v<T> ? DType::int8 : DType::uint8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (HalfNumber<T>) {
    return DType::float16;
  } else if constexpr (ComplexNumber<T> && (sizeof(T) == 8 || sizeof(T) == 16)) {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else {
    return DType::string;
  }
}

/// Checks that the view's elements may be used as `T`.
template <class T>
[[gnu::always_inline]] inline void check_element(const View& view) {
  constexpr DType asked = dtype_of<std::remove_cv_t<T>>();
  static_assert(
      asked != DType::string,
      "an element is a bool, an integer, a _Float16, a float, a double or a std::complex");
  if ((view.dtype != asked && facts_of(view.dtype).held_as != asked) ||
      (!std::is_const_v<T> && !view.may_write())) [[unlikely]] {
    refuse_element(view, asked);
  }
}

/// The element of a string tensor. The texts follow the elements in the same buffer.
struct StringElement {
  std::uint64_t offset;  // in the buffer
  std::uint64_t size;
};
static_assert(sizeof(StringElement) == size_of(DType::string));

inline std::string_view read_string(const View& view, std::size_t index) {
  StringElement element{};
  std::memcpy(&element, view.nth(index), sizeof element);
  if (element.offset > view.buffer.size() || element.size > view.buffer.size() - element.offset) {
    view.refuse(Errc::corrupt, {"string ", index, " leaves its buffer. Look for a stray write."});
  }
  return {reinterpret_cast<const char*>(view.buffer.data()) + element.offset, element.size};
}

/// Fills a measured view with the strings `text(0)` and on, in a buffer from `allocate(bytes)`.
template <class Text, class Allocate>
void write_strings(View& view, Text text, Allocate allocate) {
  std::size_t end = view.count * sizeof(StringElement);
  std::size_t bytes = end;
  for (std::size_t index = 0; index < view.count && bytes <= max_capacity; ++index) {
    bytes += std::string_view(text(index)).size();
  }
  view.buffer = allocate(bytes);
  for (std::size_t index = 0; index < view.count; ++index) {
    const std::string_view string = std::string_view(text(index)).substr(0, bytes - end);
    const StringElement element{end, string.size()};
    std::memcpy(view.nth(index), &element, sizeof element);
    end += string.copy(reinterpret_cast<char*>(view.first()) + end, string.size());
  }
}

/// Keeps a buffer's bytes alive without being one of its holders.
class Onlooker {
 public:
  Onlooker() noexcept = default;
  explicit Onlooker(Hold* hold) noexcept : hold_(hold) {
    if (hold_ != nullptr) hold_->references.increment(Hold::onlooker);
  }
  Onlooker(const Onlooker& other) noexcept : Onlooker(other.hold_) {}
  Onlooker& operator=(Onlooker other) noexcept {
    std::swap(hold_, other.hold_);
    return *this;
  }
  ~Onlooker() {
    if (hold_ != nullptr) Attachment::look_away(*hold_);
  }

 private:
  Hold* hold_ = nullptr;
};

/// The elements of a temporary tensor. A loop's range outlives the temporaries that made it.
template <class T>
class LastingSpan : public std::span<T> {
 public:
  LastingSpan() noexcept = default;
  LastingSpan(std::span<T> elements, const Buffer& buffer) noexcept
      : std::span<T>(elements), onlooker_(Access::hold(buffer)) {}

  /// As in `span = span.subspan(1)`.
  LastingSpan& operator=(std::span<T> elements) noexcept {
    std::span<T>::operator=(elements);
    return *this;
  }

 private:
  Onlooker onlooker_;
};

}  // namespace tensorhop::detail

// An algorithm may return an iterator into it, as into any span.
template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<tensorhop::detail::LastingSpan<T>> = true;
