#pragma once

#include <algorithm>
#include <memory>
#include <tensorhop/detail/basics/recycler.hpp>
#include <utility>

namespace tensorhop::detail {

/// A list that grows only at its end, and is usually short: up to `usual` elements lie in recycled
/// memory. Its elements stay where they are when the list is moved. `std::vector` with such an
/// allocator takes twice the instructions to start a list and to add to it.
template <class T, std::size_t usual>
class RecycledList {
 public:
  RecycledList() noexcept = default;
  RecycledList(const RecycledList& other) : RecycledList() {
    if (other.size() > usual) reserve(other.size());
    for (const T& element : other) add(element);
  }
  RecycledList(RecycledList&& other) noexcept { swap(other); }
  RecycledList& operator=(RecycledList other) noexcept {
    swap(other);
    return *this;
  }
  ~RecycledList() {
    if (begin_ == nullptr) return;
    std::destroy(begin_, end_);
    if (limit_ == begin_ + usual) [[likely]] {
      Storage::free(begin_);
    } else {
      ::operator delete(begin_);
    }
  }

  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] std::size_t size() const noexcept {
    return static_cast<std::size_t>(end_ - begin_);
  }
  [[nodiscard]] T* begin() noexcept { return begin_; }
  [[nodiscard]] T* end() noexcept { return end_; }
  [[nodiscard]] const T* begin() const noexcept { return begin_; }
  [[nodiscard]] const T* end() const noexcept { return end_; }

  /// Whether one more element fits in recycled memory that the list has, or can have with no call.
  [[nodiscard]] bool has_recycled_room() noexcept {
    if (end_ != limit_) return limit_ == begin_ + usual;
    if (begin_ != nullptr) return false;
    begin_ = end_ = static_cast<T*>(Storage::take_kept());
    if (begin_ == nullptr) return false;
    limit_ = begin_ + usual;
    return true;
  }

  void reserve(std::size_t count) {
    if (count > std::max(usual, static_cast<std::size_t>(limit_ - begin_))) [[unlikely]]
      move_to_heap(count);
  }

  /// Adds an element where `has_recycled_room` has found room.
  void add_in_room(T&& element) noexcept { ::new (end_++) T(std::move(element)); }

  /// Makes an element at the end. The arguments must not be elements.
  template <class... Arguments>
  [[gnu::always_inline]] T& add(Arguments&&... arguments) {
    T* place = end_;
    if (place == limit_) place = grow();
    ::new (place) T(std::forward<Arguments>(arguments)...);
    end_ = place + 1;
    return *place;
  }

 private:
  using Storage = Recycler<usual * sizeof(T)>;

  void swap(RecycledList& other) noexcept {
    std::swap(begin_, other.begin_);
    std::swap(end_, other.end_);
    std::swap(limit_, other.limit_);
  }

  /// Returns the end.
  [[gnu::always_inline]] T* grow() {
    if (begin_ != nullptr) [[unlikely]]
      return move_to_heap(2 * size());
    begin_ = static_cast<T*>(Storage::allocate());
    limit_ = begin_ + usual;
    return end_ = begin_;
  }

  [[gnu::noinline]] T* move_to_heap(std::size_t capacity) {
    RecycledList larger;
    larger.begin_ = static_cast<T*>(::operator new(capacity * sizeof(T)));
    larger.end_ = std::uninitialized_move(begin_, end_, larger.begin_);
    larger.limit_ = larger.begin_ + capacity;
    swap(larger);
    return end_;
  }

  T* begin_ = nullptr;
  T* end_ = nullptr;
  T* limit_ = nullptr;
};

}  // namespace tensorhop::detail
