#pragma once

#include <tensorhop/detail/memory/records.hpp>
#include <tensorhop/detail/memory/region.hpp>

/// The pool's table of leases beyond a block's own few.
///
/// Adding one takes no lock, so that a subscriber which is stopped there delays nobody. The adder
/// claims an unused entry by its owner word, lists it as added, and then sets the block's
/// `further_bit` and `fresh_bit`. Whoever has the pool lock counts the listed entries in their
/// records, and does so before it frees an entry or clears a `further_bit`.
namespace tensorhop::detail {

/// What leases are wanted for. The library's own blocks may use up the whole table.
enum class LeaseUse : bool { tensors, library };

class FurtherLeases {
 public:
  static constexpr std::uint32_t no_entry = further_table_size;

  FurtherLeases(const Region& region, const Records& records) noexcept
      : region_(&region),
        header_(&region.header()),
        records_(&records),
        entries_(region.at<FurtherLease>(region.layout().further)),
        size_(region.layout().most.further_entries) {}

  // Without a lock.

  [[nodiscard]] std::uint32_t size() const noexcept { return size_; }

  /// No entry from here on is in use.
  [[nodiscard]] std::uint32_t count() const noexcept {
    return std::min(header_->further_count.load(), size_);
  }
  [[nodiscard]] Shared<Owner>& owner_of(std::uint32_t index) const noexcept {
    return entries_[index].owner;
  }
  /// It is 0 for a moment after the entry has been claimed.
  [[nodiscard]] BlockId block_of(std::uint32_t index) const {
    return at(index).block.load() & ~FurtherLease::counted;
  }

  [[nodiscard]] bool has_room_for(std::size_t leases, LeaseUse use) const noexcept {
    return header_->further_live.load() + leases <= limit(use);
  }

  /// Adds a lease on a block that cannot lose its last one meanwhile. Returns its index, or
  /// `no_entry` if the table is full.
  [[nodiscard]] std::uint32_t add(BlockId block, Owner owner, LeaseUse use) const {
    Record& record = (*records_)[block];
    const std::uint32_t index = has_room_for(1, use) ? claim(owner, limit(use)) : no_entry;
    if (index == no_entry) return no_entry;
    FurtherLease& entry = entries_[index];
    entry.block.store(block);
    for (bool listed = false; !listed;) {
      const std::uint32_t next = header_->further_added.load();
      entry.next_added.store(next);
      listed = header_->further_added.replace(next, index + 1);
    }
    record.state.fetch_or(Record::further_bit | Record::fresh_bit);
    return index;
  }

  // With the pool lock.

  /// Commits the memory for this many more.
  void reserve(std::size_t leases) const {
    commit(std::min<std::size_t>(header_->further_live.load() + leases, size_));
  }

  /// Counts each listed entry in its block's record. After a death, `rebuild` comes first.
  void count_added() const {
    finish_counting();
    for (std::uint32_t first = 0; (first = header_->further_added.load()) != 0;) {
      header_->further_counting.store(first);
      if (header_->further_added.replace(first, 0)) return finish_counting();
    }
  }

  /// Clears the block's `further_bit` if it has no further lease. Returns whether that is so.
  [[nodiscard]] bool clear_bit(Record& record) const {
    for (;;) {
      const std::uint64_t state = record.state.load();
      if ((state & Record::fresh_bit) != 0) {
        record.state.fetch_and(~Record::fresh_bit);
        continue;
      }
      if ((state & Record::further_bit) == 0) return true;
      count_added();
      if (record.further.load() != 0) return false;
      // An adder that this count has missed makes the swap fail, or sets the bit again.
      if (record.state.replace(state, state & ~Record::further_bit)) return true;
    }
  }

  /// Frees an entry that has been released. Returns the block that has lost a lease, or 0.
  [[nodiscard]] BlockId collect(std::uint32_t index) const {
    FurtherLease& entry = entries_[index];
    if (entry.owner.load() != owner::released) return 0;
    count_added();
    const BlockId word = entry.block.load();
    entry.block.store(0);
    entry.owner.store(owner::none);
    if ((word & FurtherLease::counted) == 0) return 0;  // Its adder died half-way.
    header_->further_live.decrease(1);
    (*records_)[word & ~FurtherLease::counted].further.decrease(1);
    return word & ~FurtherLease::counted;
  }

  /// Repair: counts again, in records whose counts have been cleared.
  void rebuild() const {
    std::uint32_t live = 0;
    for (std::uint32_t index = 0; index < count(); ++index) {
      if ((entries_[index].block.load() & FurtherLease::counted) == 0) continue;
      (*records_)[block_of(index)].further.increase(1);
      ++live;
    }
    header_->further_live.store(live);
    header_->further_shrinking.store(0);
    count_added();
  }

 private:
  [[nodiscard]] std::uint32_t limit(LeaseUse use) const noexcept {
    return use == LeaseUse::tensors ? region_->layout().most.further_leases : size_;
  }

  [[nodiscard]] FurtherLease& at(std::uint32_t index) const {
    if (index >= size_) fail_corrupt("a lease's index is out of range");
    return entries_[index];
  }

  void commit(std::size_t entries) const {
    const Layout& layout = region_->layout();
    for (std::uint32_t had = 0; (had = header_->further_committed.load()) < entries;) {
      const std::uint32_t has = region_->grow_table<FurtherLease>(layout.further, had);
      region_->grow_hints(layout.further_hints, size_, had, has);
      header_->further_committed.raise_to(has);
    }
  }

  /// A hand goes round the table. That doubles when it is three quarters full, so a search is short
  /// on average.
  [[nodiscard]] std::uint32_t claim(Owner owner, std::uint32_t most) const {
    constexpr std::uint32_t least = 32;
    for (;;) {
      const std::uint32_t size = std::min(count(), most);
      if (size == most || header_->further_live.load() < size / 4 * 3) {
        const std::uint32_t hand = header_->further_hand.load();
        for (std::uint32_t passed = 0; passed < size; ++passed) {
          const std::uint32_t index = (hand + passed) % size;
          Shared<Owner>& word = entries_[index].owner;
          if (word.load() != owner::none || !word.replace(owner::none, owner)) continue;
          header_->further_hand.store(index + 1);
          return index;
        }
        if (size == most) return no_entry;
      }
      const std::uint32_t larger = std::clamp(2 * size, least, most);
      commit(larger);
      header_->further_count.raise_to(larger);
      header_->further_hand.store(size);
    }
  }

  void finish_counting() const {
    std::uint32_t left = size_;
    for (std::uint32_t link = 0; (link = header_->further_counting.load()) != 0;) {
      if (link > count() || left-- == 0) fail_corrupt("the list of new leases is damaged");
      FurtherLease& entry = entries_[link - 1];
      // The block may be free if the adder died before it set the bits.
      if (const BlockId block = entry.block.load();
          (block & FurtherLease::counted) == 0 && (*records_)[block].owner.load() != owner::none) {
        (*records_)[block].further.increase(1);
        header_->further_live.increase(1);
        entry.block.store(block | FurtherLease::counted);
      }
      header_->further_counting.store(entry.next_added.load());
    }
  }

  const Region* region_;
  Header* header_;
  const Records* records_;
  FurtherLease* entries_;
  std::uint32_t size_;
};

}  // namespace tensorhop::detail
