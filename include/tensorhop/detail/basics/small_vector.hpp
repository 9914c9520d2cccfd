#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <type_traits>

namespace tensorhop::detail {

/// Scratch space that stays on the stack up to `N` elements, and leaves new ones uninitialised.
/// Boost's small_vector would do, at a cost in compile time to every user.
template <class T, std::size_t N>
class SmallVector {
  static_assert(std::is_trivial_v<T>);

 public:
  SmallVector() noexcept {}  // NOLINT: "= default" would let `{}` zero the storage
  SmallVector(const SmallVector&) = delete;
  SmallVector& operator=(const SmallVector&) = delete;

  /// Adds `count` elements, and returns the first.
  T* extend(std::size_t count) {
    if (count > capacity_ - size_) [[unlikely]]
      reserve(2 * size_ + count);
    size_ += count;
    return data_ + size_ - count;
  }

  void push_back(const T& value) { *extend(1) = value; }
  void clear() noexcept { size_ = 0; }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] T* begin() const noexcept { return data_; }
  [[nodiscard]] T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  [[gnu::noinline]] void reserve(std::size_t capacity) {
    auto larger = std::make_unique_for_overwrite<T[]>(capacity);
    std::memcpy(larger.get(), data_, size_ * sizeof(T));
    heap_ = std::move(larger);
    data_ = heap_.get();
    capacity_ = capacity;
  }

  T stack_[N];
  T* data_ = stack_;
  std::size_t size_ = 0;
  std::size_t capacity_ = N;
  std::unique_ptr<T[]> heap_;
};

}  // namespace tensorhop::detail
