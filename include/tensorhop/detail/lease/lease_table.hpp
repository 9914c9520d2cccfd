#pragma once

#include <tensorhop/detail/memory/free_lists.hpp>
#include <tensorhop/detail/memory/region.hpp>
#include <tensorhop/detail/sync/dirty_set.hpp>

namespace tensorhop::detail {

/// Who holds which block.
class LeaseTable {
 public:
  explicit LeaseTable(const Region& region) noexcept
      : region_(&region),
        header_(&region.header()),
        records_(header_->records, region.at<Record>(region.layout().records),
                 region.layout().record_limit),
        further_(region.at<FurtherLease>(region.layout().further)),
        block_hints_(region.at<Shared<std::uint64_t>>(region.layout().block_hints),
                     records_.limit()),
        further_hints_(region.at<Shared<std::uint64_t>>(region.layout().further_hints),
                       max_further_leases) {}

  // Without a lock.

  [[nodiscard]] const Records& records() const noexcept { return records_; }
  [[nodiscard]] FreeLists free_lists(Arena arena) const noexcept {
    return {header_->arenas[static_cast<std::size_t>(arena)], records_,
            region_->size_of(arena) / unit};
  }
  [[nodiscard]] LeaseId lease_limit() const noexcept {
    return records_.limit() + max_further_leases;
  }

  [[nodiscard]] Shared<Owner>& owner_of(LeaseId lease) const {
    return is_first(lease) ? records_[lease].owner : further(lease).owner;
  }
  /// For a lease that has been checked before.
  [[nodiscard]] Shared<Owner>& unchecked_owner_of(LeaseId lease) const noexcept {
    return is_first(lease) ? records_.unchecked(lease).owner
                           : further_[lease - records_.limit()].owner;
  }
  [[nodiscard]] BlockId block_of(LeaseId lease) const {
    return is_first(lease) ? lease : further(lease).block.load();
  }
  [[nodiscard]] static Arena arena_of(const Record& record) {
    const std::uint16_t arena = record.arena.load();
    if (arena >= arena_count) [[unlikely]]
      fail_corrupt("a block is in no arena");
    return static_cast<Arena>(arena);
  }
  [[nodiscard]] std::byte* data_of(const Record& record, std::uint64_t size) const {
    return region_->bytes(arena_of(record), record.offset.load(), size);
  }

  /// Ends a lease. The caller is its owner, or the only one acting for an owner that has ended.
  /// Doing it again after a death half-way is harmless.
  void release(LeaseId lease) const noexcept {
    if (is_first(lease)) [[likely]] {
      Record& record = records_.unchecked(lease);
      const std::uint64_t state = record.state.load();
      // The swap fails only if `acquire` has just shared the block.
      const bool alone = (state & Record::shared_bit) == 0 &&
                         record.state.replace(state, state + Record::generation_step);
      record.owner.exchange(alone ? owner::idle : owner::released);
      // `forget` clears the keeper and then reads the owner, so one of us sees the other.
      if (!alone || record.keeper.load() == 0) hint(lease, record);
    } else {
      further_[lease - records_.limit()].owner.exchange(owner::released);
      further_hints_.add(lease - records_.limit());
    }
    header_->room.notify();
  }

  /// Calls `visit(lease, owner)` for each lease that is held.
  template <class Visit>
  void for_each_lease(Visit visit) const {
    const auto look = [&](LeaseId lease, Owner owner) {
      if (owner::kind_of(owner) != owner::Kind::nobody) visit(lease, owner);
    };
    for (BlockId id = 1, count = records_.count(); id < count; ++id) {
      look(id, records_[id].owner.load());
    }
    for (std::uint32_t index = 0, count = further_count(); index < count; ++index) {
      look(records_.limit() + index, further_[index].owner.load());
    }
  }

  /// Ends the leases of an owner for which only the caller acts. It looks at every lease.
  void release_all(Owner ended) const {
    for_each_lease([&](LeaseId lease, Owner owner) {
      if (owner == ended) release(lease);
    });
  }

  // With the pool lock.

  /// Makes sure that two more records can be taken.
  void reserve_records() const {
    reserve(header_->records_committed, records_.count() + 3, region_->layout().records,
            sizeof(Record), records_.limit());
  }

  /// Makes sure that `add_lease` can be called this many times.
  void reserve_leases(std::size_t count) const {
    if (header_->further_live.load() + count > max_further_leases) {
      fail(Errc::limit_exceeded, {region_->label(), " has its limit of ", max_further_leases,
                                  " leases on shared buffers. Release some tensors."});
    }
    reserve(header_->further_committed, header_->further_live.load() + count,
            region_->layout().further, sizeof(FurtherLease), max_further_leases);
  }

  /// Adds a lease on a block that cannot lose its last one meanwhile.
  LeaseId add_lease(BlockId block, Owner owner) const {
    Record& record = records_[block];
    record.state.fetch_or(Record::shared_bit);
    const std::uint32_t unused = header_->further_unused.load();
    const LeaseId lease = records_.limit() + (unused != 0 ? unused - 1 : further_count());
    FurtherLease& entry = further(lease);
    if (unused != 0) {
      header_->further_unused.store(entry.next_unused.load());
    } else {
      header_->further_count.increase(1);
    }
    entry.block.store(block);
    entry.owner.store(owner);
    record.further.increase(1);
    header_->further_live.increase(1);
    return lease;
  }

  /// Stops the block from being released by its only holder, if it still has this generation.
  [[nodiscard]] static bool pin(Record& record, std::uint64_t generation) noexcept {
    const std::uint64_t state = record.state.load();
    const bool held =
        owner::kind_of(record.owner.load()) != owner::Kind::nobody || record.further.load() != 0;
    return held && state / Record::generation_step == generation &&
           record.state.replace(state, state | Record::shared_bit);
  }

  /// Keeps the block out of the free lists when it is released, for a block cache to take again.
  void remember(BlockId block, std::uint16_t keeper) const {
    records_[block].keeper.store(keeper);
    records_.push(header_->remembered, block);
  }

  void forget(BlockId block) const {
    Record& record = records_[block];
    if (record.keeper.exchange(0) != 0) records_.unlink(header_->remembered, record);
    free_if_idle(block, record);
  }

  /// Frees what has been released since the last time, but for remembered blocks.
  void collect() const {
    further_hints_.drain(further_count(), [this](std::uint32_t index) { collect_further(index); });
    block_hints_.drain(records_.count(), [this](BlockId block) { collect_block(block); });
  }

  /// Frees everyone's remembered blocks that are idle. It forgets the others, so that no block is
  /// looked at twice in vain.
  void take_idle() const {
    records_.walk(header_->remembered.load(), &Record::list_next, [this](BlockId id, Record&) {
      forget(id);
      return true;
    });
  }

  /// Like `collect`, without relying on hints.
  void collect_all() const {
    for (std::uint32_t index = 0; index < further_count(); ++index) collect_further(index);
    for (BlockId block = 1; block < records_.count(); ++block) collect_block(block);
  }

  /// Repair: derives every list and count from the blocks and leases.
  void rebuild() const {
    header_->remembered.store(0);
    for (BlockId block = 1; block < records_.count(); ++block) {
      if (records_[block].keeper.load() != 0) records_[block].keeper.exchange(0);
      if (records_[block].further.load() != 0) records_[block].further.store(0);
    }
    records_.rebuild([this] {
      for (std::size_t arena = 0; arena < arena_count; ++arena) {
        if (header_->arenas[arena].first.load() != 0)
          free_lists(static_cast<Arena>(arena)).rebuild();
      }
    });
    header_->further_unused.store(0);
    header_->further_live.store(0);
    for (std::uint32_t index = 0; index < further_count(); ++index) {
      if (further_[index].owner.load() == owner::none) {
        put_back(index);
      } else {
        records_[further_[index].block.load()].further.increase(1);
        header_->further_live.increase(1);
      }
    }
  }

 private:
  [[nodiscard]] bool is_first(LeaseId lease) const noexcept { return lease < records_.limit(); }

  [[gnu::noinline]] void hint(BlockId block, const Record& record) const noexcept {
    // If this thread is the one to merge it, it will need the neighbours.
    for (const BlockId neighbour : {record.next.load(), record.previous.load()}) {
      if (neighbour < records_.limit()) prefetch(&records_.unchecked(neighbour));
    }
    block_hints_.add(block);
  }

  [[nodiscard]] FurtherLease& further(LeaseId lease) const {
    const std::uint32_t index = lease - records_.limit();
    if (index >= max_further_leases) fail_corrupt("a lease's index is out of range");
    return further_[index];
  }

  [[nodiscard]] std::uint32_t further_count() const noexcept {
    return std::min(header_->further_count.load(), max_further_leases);
  }

  void reserve(Shared<std::uint32_t>& committed, std::size_t needed, std::uint64_t table,
               std::size_t entry_size, std::uint32_t limit) const {
    needed = std::min<std::size_t>(needed, limit);
    while (committed.load() < needed) [[unlikely]] {
      region_->commit_table(table + committed.load() * entry_size, Layout::page);
      committed.increase(static_cast<std::uint32_t>(Layout::page / entry_size));
    }
  }

  void put_back(std::uint32_t index) const noexcept {
    further_[index].next_unused.store(header_->further_unused.load());
    header_->further_unused.store(index + 1);
  }

  void collect_further(std::uint32_t index) const {
    FurtherLease& entry = further_[index];
    if (entry.owner.load() != owner::released) return;
    const BlockId block = entry.block.load();
    entry.owner.store(owner::none);
    put_back(index);
    header_->further_live.decrease(1);
    records_[block].further.decrease(1);
    collect_block(block);
  }

  void collect_block(BlockId block) const {
    Record& record = records_[block];
    if (record.further.load() != 0) return;
    if (record.owner.load() == owner::released) {
      record.state.store((record.state.load() & ~Record::shared_bit) + Record::generation_step);
      record.owner.store(owner::idle);
    } else if ((record.state.load() & Record::shared_bit) != 0) {
      record.state.fetch_and(~Record::shared_bit);
    }
    if (record.keeper.load() == 0) free_if_idle(block, record);
  }

  void free_if_idle(BlockId block, Record& record) const {
    if (record.owner.load() != owner::idle || record.further.load() != 0 ||
        !record.owner.replace(owner::idle, owner::none)) {
      return;
    }
    if (record.keeper.load() != 0) {
      record.keeper.store(0);
      records_.unlink(header_->remembered, record);
    }
    free_lists(arena_of(record)).give_back(block);
  }

  const Region* region_;
  Header* header_;
  Records records_;
  FurtherLease* further_;
  DirtySet block_hints_;
  DirtySet further_hints_;
};

}  // namespace tensorhop::detail
