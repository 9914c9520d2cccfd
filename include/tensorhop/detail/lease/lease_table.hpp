#pragma once

#include <span>
#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/detail/lease/further_leases.hpp>
#include <tensorhop/detail/lease/waking.hpp>
#include <tensorhop/detail/memory/free_lists.hpp>
#include <tensorhop/detail/memory/region.hpp>
#include <tensorhop/detail/sync/dirty_set.hpp>

namespace tensorhop::detail {

/// Who holds which block.
///
/// A lease is a word that names its owner, so one write passes it on. A block has its first lease
/// in its record, a few side leases, and any number of further leases in the pool's one table. The
/// record's `state` has a bit for each side lease that is held, and one for all further ones.
///
/// A block that is neither shared nor named by a handle becomes idle with one write. Otherwise its
/// first lease is marked as released, and whoever finds that mark and no bit set `settle`s it: that
/// moves the generation on, and then makes the block idle. The mark includes the generation, so
/// anybody may take either step at any time, and one who is late changes nothing.
class LeaseTable {
 public:
  explicit LeaseTable(const Region& region) noexcept
      : region_(&region),
        header_(&region.header()),
        records_(header_->records, region.at<Record>(region.layout().records),
                 region.layout().record_limit),
        side_(region.at<Shared<Owner>>(region.layout().side)),
        first_further_(records_.limit() * (1 + side_leases)),
        further_(region, records_),
        block_hints_(region.at<Shared<std::uint64_t>>(region.layout().block_hints),
                     records_.limit()),
        further_hints_(region.at<Shared<std::uint64_t>>(region.layout().further_hints),
                       further_.size()) {}
  LeaseTable(const LeaseTable&) = delete;
  LeaseTable& operator=(const LeaseTable&) = delete;

  // Without a lock.

  [[nodiscard]] const Region& region() const noexcept { return *region_; }
  [[nodiscard]] const Records& records() const noexcept { return records_; }
  [[nodiscard]] FreeLists free_lists(Arena arena) const noexcept {
    return {header_->arenas[static_cast<std::size_t>(arena)], records_,
            region_->size_of(arena) / unit};
  }
  /// How many more blocks all arenas but the payload's can have between them.
  [[nodiscard]] std::uint32_t other_blocks_left() const noexcept {
    std::uint32_t left = region_->layout().most.other_blocks;
    for (const ArenaState& arena : std::span(header_->arenas).subspan(1)) {
      left -= std::min(left, arena.used_blocks.load());
    }
    return left;
  }
  [[nodiscard]] LeaseId lease_limit() const noexcept { return first_further_ + further_.size(); }
  [[nodiscard]] bool is_first(LeaseId lease) const noexcept { return lease < records_.limit(); }

  /// Whether a number from shared memory is the id of a lease whose word has memory behind it.
  [[nodiscard]] bool is_lease(LeaseId lease) const noexcept {
    if (lease >= first_further_) return lease - first_further_ < further_.count();
    return is_first(lease) ? lease < records_.count() : side_index(lease) < side_count();
  }

  [[nodiscard]] Shared<Owner>& owner_of(LeaseId lease) const {
    if (is_first(lease)) [[likely]]
      return records_.unchecked(lease).owner;
    if (lease >= lease_limit()) [[unlikely]]
      fail_corrupt("a lease's index is out of range");
    return unchecked_owner_of(lease);
  }
  /// For a lease that has been checked before.
  [[nodiscard]] Shared<Owner>& unchecked_owner_of(LeaseId lease) const noexcept {
    if (is_first(lease)) [[likely]]
      return records_.unchecked(lease).owner;
    return lease < first_further_ ? side_[side_index(lease)]
                                  : further_.owner_of(lease - first_further_);
  }
  [[nodiscard]] BlockId block_of(LeaseId lease) const {
    if (is_first(lease)) [[likely]]
      return lease;
    return lease < first_further_ ? side_index(lease) / side_leases
                                  : further_.block_of(lease - first_further_);
  }
  /// The block of a first or side lease, even one that has been released; else 0.
  [[nodiscard]] BlockId block_hint(LeaseId lease) const noexcept {
    if (is_first(lease)) [[likely]]
      return lease;
    return lease < first_further_ ? side_index(lease) / side_leases : 0;
  }
  /// 0 if the number is no further lease's.
  [[nodiscard]] BlockId block_of_further(LeaseId lease) const noexcept {
    const std::uint32_t index = lease - first_further_;
    return index < further_.size() ? further_.block_of(index) : 0;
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

  static bool is_held(Owner owner) noexcept { return owner::kind_of(owner) != owner::Kind::nobody; }

  /// How many leases a block has. Further ones count until they are collected.
  [[nodiscard]] static std::uint32_t lease_count(const Record& record) noexcept {
    const auto side = std::popcount(record.state.load() & Record::side_bits);
    return (is_held(record.owner.load()) ? 1 : 0) + static_cast<std::uint32_t>(side) +
           record.further.load();
  }

  /// Whether a block has no lease but this one, which the caller holds. It is false if there may be
  /// further leases. A first lease never comes back, and whoever adds a lease sets its bit while it
  /// has another. So if the first had gone, one reading of the bits shows all the rest.
  [[nodiscard]] bool is_only_lease(LeaseId lease) const {
    return lease < first_further_ && !has_other_near(lease, Record::shared_bits);
  }

  /// The generation for a handle of a block that the caller holds.
  static std::uint64_t name(Record& record) noexcept {
    const std::uint64_t state = record.state.load();
    if ((state & Record::named_bit) == 0) record.state.fetch_or(Record::named_bit);
    return state / Record::generation_step;
  }

  /// Adds a side lease on a block that cannot lose its last one meanwhile. Returns 0 if all are
  /// taken.
  [[nodiscard]] LeaseId try_share(BlockId block, Owner owner) const {
    Record& record = records_[block];
    if (block >= header_->side_committed.load()) [[unlikely]]
      return 0;
    for (std::uint32_t side = 0; side < side_leases; ++side) {
      Shared<Owner>& word = side_[block * side_leases + side];
      if (word.load() != owner::none || !word.replace(owner::none, owner)) continue;
      record.state.fetch_or(std::uint64_t{1} << side);
      return records_.limit() + block * side_leases + side;
    }
    return 0;
  }

  /// The same for the block of a lease that the caller holds. It returns 0 for a damaged table too.
  [[nodiscard]] LeaseId try_share_lease(LeaseId held, Owner owner) const noexcept {
    const BlockId block = held < first_further_ ? block_hint(held) : block_of_further(held);
    return records_.has(block) ? try_share(block, owner) : 0;
  }

  /// The same with a further lease, for the participant that has `slot`. Returns 0 if the table is
  /// full or shrinking. Only `collect` makes its entries unused again.
  [[nodiscard, gnu::noinline]] LeaseId try_share_further(BlockId block, Owner owner,
                                                         ParticipantSlot& slot) const {
    slot.adders.fetch_add(1);
    const ScopeExit done([&] { slot.adders.fetch_add(0xffff); });
    if (header_->further_shrinking.load() != 0) return 0;
    const std::uint32_t index = further_.add(block, owner, LeaseUse::tensors);
    return index == FurtherLeases::no_entry ? 0 : first_further_ + index;
  }

  /// Ends a lease. The caller is its owner, or the only one acting for an owner that has ended.
  /// Doing it again after a death half-way is harmless.
  void release(LeaseId lease) const noexcept {
    release(lease, [] {});
  }

  /// The same, and then it calls `then()`. The usual case thus saves no registers for the others.
  template <class Then>
  void release(LeaseId lease, Then then) const noexcept {
    if (!is_first(lease) || !is_private(records_.unchecked(lease))) [[unlikely]]
      return release_shared(lease, then);
    Record& record = records_.unchecked(lease);
    record.owner.exchange(owner::idle);
    // `forget` clears the keeper and then reads the owner, so one of us sees the other.
    if (record.keeper.load() == 0) return report_release(lease, then);
    if (header_->room.arenas.load() != 0) [[unlikely]]
      return report_release(0, then);
    then();
  }

  /// Calls `visit(lease, owner)` for each lease that is held.
  template <class Visit>
  void for_each_lease(Visit visit) const {
    const auto look = [&](LeaseId lease, Owner owner) {
      if (is_held(owner)) visit(lease, owner);
    };
    for (BlockId id = 1, count = records_.count(); id < count; ++id) {
      look(id, records_[id].owner.load());
    }
    for (std::uint32_t index = 0, count = side_count(); index < count; ++index) {
      look(records_.limit() + index, side_[index].load());
    }
    for (std::uint32_t index = 0, count = further_.count(); index < count; ++index) {
      look(first_further_ + index, further_.owner_of(index).load());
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
    if (header_->side_committed.load() != 0) reserve_side_leases();
    const Layout& layout = region_->layout();
    for (std::uint32_t had = 0; (had = header_->records_committed.load()) < records_wanted();)
        [[unlikely]] {
      const std::uint32_t has = region_->grow_table<Record>(layout.records, had);
      region_->grow_hints(layout.block_hints, records_.limit(), had, has);
      header_->records_committed.store(has);
    }
  }

  [[nodiscard]] bool has_room_for(std::size_t count, LeaseUse use) const noexcept {
    return further_.has_room_for(count, use);
  }

  /// Makes sure that `add_lease` can be called this many times.
  void reserve_leases(std::size_t count, LeaseUse use = LeaseUse::library) const {
    if (!has_room_for(count, use)) fail_at_limit();
    reserve_side_leases();
    further_.reserve(count);
  }

  /// Adds a further lease on a block that cannot lose its last one meanwhile, and counts it.
  LeaseId add_lease(BlockId block, Owner owner) const {
    const std::uint32_t index = further_.add(block, owner, LeaseUse::library);
    if (index == FurtherLeases::no_entry) fail_at_limit();
    further_.count_added();
    return first_further_ + index;
  }

  /// `is_only_lease`, with further leases. One that is counted stays so while the lock is held.
  [[nodiscard]] bool is_only_counted_lease(LeaseId lease) const {
    if (has_other_near(lease, Record::side_bits)) return false;
    further_.count_added();
    return records_[block_of(lease)].further.load() == (lease < first_further_ ? 0 : 1);
  }

  /// Keeps a block that is held, and has been named in this generation, for the `add_lease` that
  /// must follow.
  [[nodiscard]] static bool pin(Record& record, std::uint64_t generation) noexcept {
    for (;;) {
      const std::uint64_t state = record.state.load();
      const bool held = is_held(record.owner.load()) || (state & Record::shared_bits) != 0;
      if (state / Record::generation_step != generation || (state & Record::named_bit) == 0) {
        return false;
      }
      // The swap also tells whether the owner that was read belongs with this state.
      if (record.state.replace(state, held ? state | Record::further_bit : state)) return held;
    }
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
    further_.count_added();
    further_hints_.drain(further_.count(), [this](std::uint32_t index) { collect_further(index); });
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
    further_.count_added();
    for (std::uint32_t index = 0; index < further_.count(); ++index) collect_further(index);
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
    further_.rebuild();
  }

 private:
  /// Only a holder can share or name a block, so for its one holder this stays true.
  static bool is_private(const Record& record) noexcept {
    return record.state.load() % Record::generation_step == 0;
  }

  /// Whether another lease is its block's first, or has one of these bits.
  [[nodiscard]] bool has_other_near(LeaseId lease, std::uint64_t bits) const {
    const Record& record = records_[block_of(lease)];
    if (!is_first(lease)) {
      if (is_held(record.owner.load())) return true;
      if (lease < first_further_) bits &= ~(std::uint64_t{1} << side_index(lease) % side_leases);
    }
    return (record.state.load() & bits) != 0;
  }

  /// The mark of a first lease that was released in this state's generation.
  static Owner released_in(std::uint64_t state) noexcept {
    return state / Record::generation_step << 2 | owner::released;
  }
  static std::uint64_t next_generation(std::uint64_t state) noexcept {
    return (state | (Record::generation_step - 1)) + 1;
  }

  [[nodiscard]] std::uint32_t side_index(LeaseId lease) const noexcept {
    return lease - records_.limit();
  }

  template <class Then>
  [[gnu::noinline]] void release_shared(LeaseId lease, Then then) const noexcept {
    end_shared(lease);
    wake_any_waiters();
    then();
  }

  /// `unlisted` is a block that has become idle and that nobody remembers, or 0.
  template <class Then>
  [[gnu::noinline]] void report_release(BlockId unlisted, Then then) const noexcept {
    if (unlisted != 0) hint(unlisted, records_.unchecked(unlisted));
    wake_any_waiters();
    then();
  }

  void wake_any_waiters() const noexcept {
    if (header_->room.arenas.load() != 0) [[unlikely]]
      wake_first_waiters(*region_);
  }

  /// Each holder writes its own word and then reads the other, so the last one sees both.
  void end_shared(LeaseId lease) const noexcept {
    if (lease >= first_further_) [[unlikely]] {
      further_.owner_of(lease - first_further_).exchange(owner::released);
      return further_hints_.add(lease - first_further_);
    }
    const BlockId block = is_first(lease) ? lease : side_index(lease) / side_leases;
    Record& record = records_.unchecked(block);
    const std::uint64_t state = record.state.load();
    if (is_first(lease)) {
      record.owner.exchange(released_in(state));
    } else {
      // The last holder takes the first step of `settle` in the same write.
      const std::uint64_t bit = std::uint64_t{1} << side_index(lease) % side_leases;
      if ((state & Record::shared_bits) != bit || record.owner.load() != released_in(state) ||
          !record.state.replace(state, next_generation(state))) {
        record.state.fetch_and(~bit);
      }
      side_[side_index(lease)].store(owner::none);
    }
    if (settle(record) && record.keeper.load() == 0) hint(block, record);
  }

  /// Makes a block idle whose leases have all been released. Returns whether this call did.
  static bool settle(Record& record) noexcept {
    const std::uint64_t state = record.state.load();
    if ((state & Record::shared_bits) != 0) return false;
    const Owner mark = record.owner.load();
    const bool moved_on = mark == released_in(state)
                              ? record.state.replace(state, next_generation(state))
                              : mark == released_in(state - Record::generation_step);
    return moved_on && record.owner.replace(mark, owner::idle);
  }

  void hint(BlockId block, const Record& record) const noexcept {
    // If this thread is the one to merge it, it will need the neighbours.
    for (const BlockId neighbour : {record.next.load(), record.previous.load()}) {
      if (neighbour < records_.limit()) prefetch(&records_.unchecked(neighbour));
    }
    block_hints_.add(block);
  }

  [[noreturn]] void fail_at_limit() const {
    fail(Errc::limit_exceeded,
         {region_->label(), " has its limit of ", region_->layout().most.further_leases,
          " leases on shared buffers. Release some tensors."});
  }

  [[nodiscard]] std::uint32_t records_wanted() const noexcept {
    return std::min(records_.count() + 3, records_.limit());
  }

  /// Their table takes no memory until the pool first shares something.
  void reserve_side_leases() const {
    Shared<std::uint32_t>& committed = header_->side_committed;
    while (committed.load() < records_wanted()) [[unlikely]] {
      committed.store(region_->grow_table<SideLeases>(region_->layout().side, committed.load()));
    }
  }

  [[nodiscard]] std::uint32_t side_count() const noexcept {
    return std::min(header_->side_committed.load(), records_.count()) * side_leases;
  }

  void collect_further(std::uint32_t index) const {
    if (const BlockId block = further_.collect(index)) collect_block(block);
  }

  void collect_block(BlockId block) const {
    Record& record = records_[block];
    if (record.further.load() != 0 || !further_.clear_bit(record)) return;
    settle(record);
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
  Shared<Owner>* side_;
  LeaseId first_further_;
  FurtherLeases further_;
  DirtySet block_hints_;
  DirtySet further_hints_;
};

}  // namespace tensorhop::detail
