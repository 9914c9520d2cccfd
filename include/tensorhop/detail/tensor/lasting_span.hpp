#pragma once

#include <span>
#include <tensorhop/buffer.hpp>

namespace tensorhop::detail {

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
