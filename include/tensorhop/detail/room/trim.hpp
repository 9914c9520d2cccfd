#pragma once

#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/detail/lease/table_trim.hpp>
#include <tensorhop/detail/pool/pool_lock.hpp>

namespace tensorhop::detail {

/// Leases the next free piece of an arena that covers whole granules, from `block` on and past
/// the arena's first `spared` bytes; else 0. It needs the pool lock.
inline BlockId lease_for_trim(const SharedPool& pool, Arena arena, BlockId block,
                              std::uint64_t spared) {
  const std::uint64_t granule = pool.region.layout().granule / unit;
  const FreeLists& free_lists = pool.leases.free_lists(arena);
  const std::uint64_t touched = arena == Arena::payload
                                    ? round_up(pool.header().touched_units.load(), granule)
                                    : free_lists.units();
  BlockId leased = 0;
  pool.leases.records().walk(block, &Record::next, [&](BlockId id, const Record& record) {
    const std::uint64_t offset = record.offset.load();
    if (record.owner.load() != owner::none) return offset < touched;
    const std::uint64_t begin = round_up(std::max(offset, spared / unit), granule);
    std::uint64_t end = offset + record.units.load();
    if (end != free_lists.units()) end -= end % granule;
    end = std::min({end, touched, begin + 8 * Region::chunk / unit});
    if (begin >= end) return offset < touched;
    pool.leases.reserve_records();
    leased = free_lists.take_within(id, begin - offset, end - begin, pool.self());
    return false;
  });
  return leased;
}

/// Gives the pages of free blocks back to the system, a piece at a time and unlocked. Returns their
/// bytes. If the lock cannot be had it throws `timeout` when `strict`, and otherwise stops.
inline std::size_t trim_arena(const SharedPool& pool, Arena arena, const Deadline& deadline,
                              bool strict, std::uint64_t spared = 0) {
  const LeaseTable& leases = pool.leases;
  std::size_t bytes = 0;
  BlockId piece = 0;
  std::uint64_t reached = 0;
  Shared<std::uint16_t>& trims = pool.participants.own_slot().trims;
  trims.fetch_add(1);  // `pin_payload` sees this, or is seen below
  const ScopeExit done([&] {
    if (piece != 0) leases.release(piece);
    trims.fetch_add(0xffff);
  });
  for (;;) {
    if (pool.participants.anyone_has(&ParticipantSlot::pins)) return bytes;
    {
      Deadline each = deadline;
      const PoolLock lock(pool, each);
      if (strict) lock.require(pool);
      if (!lock) return bytes;
      if (piece == 0) {
        pool.reclaim();
        leases.take_idle();
      }
      // The last piece is held until now because it marks the place in the chain.
      const BlockId next =
          lease_for_trim(pool, arena,
                         piece != 0 ? leases.records()[piece].next.load()
                                    : leases.free_lists(arena).state().first.load(),
                         spared);
      if (piece != 0) leases.release(piece);
      piece = next;
      leases.collect();
      if (piece == 0) {
        return arena == Arena::system
                   ? bytes + trim_tables(pool.region, pool.participants, leases.records())
                   : bytes;
      }
    }
    const Record& record = leases.records()[piece];
    if (record.offset.load() < reached) fail_corrupt("the blocks are out of order");
    reached = record.offset.load() + 1;
    bytes += pool.region.uncommit(arena, record.offset.load(), record.units.load());
  }
}

inline std::size_t trim(const SharedPool& pool, const Deadline& deadline, bool strict) {
  pool.participants.probe_all();
  if (!pool.region.file().can_punch()) return 0;
  const std::size_t payload = trim_arena(pool, Arena::payload, deadline, strict);
  return payload + trim_arena(pool, Arena::system, deadline, strict);
}

}  // namespace tensorhop::detail
