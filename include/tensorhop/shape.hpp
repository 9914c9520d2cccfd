#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <array>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <iterator>
#include <string>
#include <tensorhop/detail/basics/fail.hpp>

namespace tensorhop {
namespace detail {
struct View;
}

/// A range of up to 8 extents or strides. More is `limit_exceeded`.
class Shape {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;
  using iterator = const_iterator;

  /// Makes a scalar's shape, which has no axes.
  Shape() noexcept = default;

  /// Converts from any mix of integers: `{batch, 3, 224, 224}`.
  Shape(std::integral auto first, std::integral auto... rest) {
    push_back(static_cast<std::int64_t>(first));
    (push_back(static_cast<std::int64_t>(rest)), ...);
  }

  /// From a range of integers.
  template <class Range>
    requires(!std::same_as<std::remove_cvref_t<Range>, Shape> &&
             std::integral<std::iter_value_t<decltype(std::ranges::begin(std::declval<Range&>()))>>)
  Shape(Range&& extents) {  // NOLINT(bugprone-forwarding-reference-overload): constrained
    for (const auto extent : extents) push_back(static_cast<std::int64_t>(extent));
  }

  /// Adds an axis at the end.
  void push_back(std::int64_t extent) {
    if (size_ == detail::max_rank) {
      detail::fail(Errc::limit_exceeded,
                   {"a tensor has at most ", detail::max_rank, " axes. Merge some of them."});
    }
    extents_[size_++] = extent;
  }

  /// The number of axes.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Whether it has no axes.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  /// The first of its extents, which lie in a row.
  [[nodiscard]] const std::int64_t* data() const noexcept { return extents_.data(); }
  [[nodiscard]] const_iterator begin() const noexcept { return data(); }
  [[nodiscard]] const_iterator end() const noexcept { return data() + size_; }
  /// One axis's extent. The axis is not checked.
  std::int64_t& operator[](std::size_t axis) noexcept { return extents_[axis]; }
  const std::int64_t& operator[](std::size_t axis) const noexcept { return extents_[axis]; }

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  friend struct detail::View;

  std::size_t size_ = 0;
  std::array<std::int64_t, detail::max_rank> extents_{};
};

namespace detail {

[[gnu::cold, gnu::noinline]] inline std::string text_of(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text += join({text.size() > 1 ? ", " : "", extent});
  return text + "]";
}

}  // namespace detail

/// Prints like `[3, 224, 224]`.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Shape& shape) {
  return out << detail::text_of(shape);
}

}  // namespace tensorhop

#endif  // C++20
