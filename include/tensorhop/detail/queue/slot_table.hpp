#pragma once

#include <span>
#include <tensorhop/detail/basics/fail.hpp>
#include <tensorhop/detail/layout/caches.hpp>

namespace tensorhop::detail {

/// A hash table with linear probing, on memory that it does not own. Its size is a power of two or
/// zero, and it is never more than half full. A death may tear it, so it holds only what can be
/// worked out again.
class SlotTable {
 public:
  SlotTable() noexcept = default;
  explicit SlotTable(std::span<CacheSlot> places) noexcept : places_(places) {}

  [[nodiscard]] std::size_t size() const noexcept { return places_.size(); }
  [[nodiscard]] CacheSlot& at(std::size_t index) const noexcept {
    return places_[index & (size() - 1)];
  }

  /// The first slot with this tag that `matches`, or null.
  template <class Matches>
  [[nodiscard]] CacheSlot* find(std::uint32_t tag, Matches matches) const {
    for (std::size_t distance = 0; distance < size(); ++distance) {
      CacheSlot& slot = at(tag + distance);
      const std::uint32_t own = slot.tag.load();
      if (own == 0) break;
      if (own == tag && matches(slot)) return &slot;
    }
    return nullptr;
  }

  [[nodiscard]] CacheSlot* find(std::uint32_t tag) const {
    return find(tag, [](const CacheSlot&) { return true; });
  }

  void insert(std::uint32_t tag, std::uint32_t value, std::uint64_t stamp) const {
    for (std::size_t distance = 0; distance < size(); ++distance) {
      CacheSlot& slot = at(tag + distance);
      if (slot.tag.load() == 0) return write(slot, tag, value, stamp);
    }
    fail_corrupt("a cache's table is full");
  }

  /// Later slots move up to close the gap, so no search ever passes over what was erased.
  void erase(CacheSlot& slot) const noexcept {
    const std::size_t mask = size() - 1;
    const auto start = static_cast<std::size_t>(&slot - places_.data());
    std::size_t gap = start;
    for (std::size_t index = start + 1; index < start + size(); ++index) {
      const CacheSlot& later = at(index);
      const std::uint32_t tag = later.tag.load();
      if (tag == 0) break;
      if (((index - tag) & mask) < index - gap) continue;  // its home lies past the gap
      write(at(gap), tag, later.value.load(), later.stamp.load());
      gap = index;
    }
    at(gap).tag.store(0);
  }

  void copy_to(const SlotTable& other) const {
    for (const CacheSlot& slot : places_) {
      if (slot.tag.load() != 0) other.insert(slot.tag.load(), slot.value.load(), slot.stamp.load());
    }
  }

  void clear() const noexcept {
    if (size() != 0) zero_shared(places_.data(), places_.size_bytes());
  }

 private:
  static void write(CacheSlot& slot, std::uint32_t tag, std::uint32_t value,
                    std::uint64_t stamp) noexcept {
    slot.value.store(value);
    slot.stamp.store(stamp);
    slot.tag.store(tag);
  }

  std::span<CacheSlot> places_;
};

}  // namespace tensorhop::detail
