#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/caches.hpp>
#include <tensorhop/detail/layout/names.hpp>
#include <tensorhop/detail/layout/notification.hpp>
#include <tensorhop/detail/layout/participants.hpp>
#include <tensorhop/detail/layout/room.hpp>
#include <tensorhop/detail/layout/seats.hpp>
#include <tensorhop/detail/layout/stamp.hpp>
#include <tensorhop/detail/sync/dirty_set.hpp>
#include <tensorhop/detail/sync/event.hpp>

namespace tensorhop::detail {

inline constexpr std::uint64_t pool_magic = 0x504f'4852'534e'4554;  // "TENSRHOP"

/// The start of a pool's file. It is written before anyone can open the pool, and never again.
/// Other builds read `magic`, `version`, `id` and `stamp`, so those keep their offsets for good.
struct Identity {
  std::uint64_t magic;
  std::uint32_t version;  // `layout_version`
  std::uint16_t named;
  std::uint16_t lean;  // It has `lean_tables`, and a process maps its payload only on demand.
  std::uint64_t id;
  std::uint64_t capacity;
  std::int64_t allocate_timeout;
  Stamp stamp;

  [[nodiscard]] bool is_of_this_build() const noexcept {
    return version == layout_version && stamp == pool_stamp();
  }

  /// Names the build that wrote it.
  [[nodiscard]] std::string maker() const;
};
static_assert(sizeof(Identity) == 56);

/// What the users of a lean pool know of its free pages (mailbox/reserve.hpp). Any value is safe.
struct ReserveState {
  Shared<std::uint32_t> trimmed_to;   // the pages that were committed after the last trim
  Shared<std::uint32_t> untrimmable;  // those of them that no block had
  Shared<std::int64_t> since;
};
static_assert(sizeof(ReserveState) == 16);

struct Header {
  Identity identity;

  Shared<std::uint32_t> side_committed;  // Every share reads it, and it seldom changes.

  Lookout lookout;

  alignas(cache_line) Shared<std::uint64_t> joins;
  Shared<std::uint32_t> slots_used;
  Shared<std::uint32_t> call_slabs;
  Event seats_changed;
  Shared<std::uint32_t> sweep_wanted;
  Shared<std::uint32_t> caches_used;  // No later gate has ever had a cache.
  Shared<std::uint32_t> had_lossy_subscriber;
  ReserveState reserve;

  // The pool lock, and what it guards.
  alignas(cache_line) SharedLock lock;
  Shared<std::uint64_t> deaths_swept;
  RecordsState records;
  Shared<std::uint32_t> records_committed;
  Shared<BlockId> remembered;
  Shared<std::uint32_t> further_count;      // entries that may be in use; it needs no lock
  Shared<std::uint32_t> further_committed;  // nor does this
  Shared<std::uint32_t> further_hand;       // nor this: where the search for an unused one goes on
  Shared<std::uint32_t> further_added;      // nor this: 1 + the first of those to be counted
  Shared<std::uint32_t> further_counting;   // 1 + the next of those being counted
  Shared<std::uint32_t> further_shrinking;  // While it is set, adding one needs the lock.
  Shared<std::uint32_t> further_live;       // those that are counted
  Shared<std::uint64_t> touched_units;      // no payload page past this was ever committed
  Shared<std::uint32_t> anchor_serial;
  RoomState room;
  ArenaState arenas[arena_count];

  ParticipantSlot participants[max_participants];
  Anchor anchors[anchor_count];
  alignas(cache_line) NameIndex names;
  alignas(cache_line) DeviceRegion devices[max_device_regions];
  alignas(cache_line) Shared<std::uint64_t> ready_set_holders[max_selectors];
  CacheGate cache_gates[max_caches];
  ExitsState exits;
};
static_assert(sizeof(Header) % cache_line == 0);

/// The limits that decide how much address space a pool's tables take.
struct TableSizes {
  std::uint32_t buffers, other_blocks, further_leases, further_entries, selectors;
  std::uint64_t system_bytes;
};
TENSORHOP_PER_COPY inline constexpr TableSizes full_tables{max_buffers,        max_other_blocks,
                                                           max_further_leases, further_table_size,
                                                           max_selectors,      system_arena_bytes};

/// For the pool that Python's stand-ins make for themselves, which must fit where no pool was due.
TENSORHOP_PER_COPY inline constexpr TableSizes lean_tables{1U << 15, 1U << 11, 1U << 16,
                                                           1U << 17, 128,      16U << 20};

/// Where the parts of a pool's file lie. All follows from the capacity and the tables' sizes.
struct Layout {
  /// Tables and arenas start on a multiple of this, the largest page size.
  TENSORHOP_PER_COPY static constexpr std::uint64_t page = 64 << 10;
  /// The arenas start on a multiple of this, so that a buffer can.
  TENSORHOP_PER_COPY static constexpr std::uint64_t huge_page = 2 << 20;

  explicit constexpr Layout(const Identity& identity) noexcept
      : Layout(identity.capacity, identity.lean != 0 ? lean_tables : full_tables) {}

  explicit constexpr Layout(std::uint64_t payload_bytes, TableSizes sizes = full_tables) noexcept
      : most(sizes),
        capacity(payload_bytes),
        granule(std::max(page, std::bit_ceil(capacity) >> 19)),
        // A free block may lie beside each used one, and the other arenas need some as well.
        record_limit(static_cast<std::uint32_t>(
            std::min(capacity / unit, std::uint64_t{2} * most.buffers) + 2 * most.other_blocks)),
        further_hints(block_hints + 8 * DirtySet::words_for(record_limit)),
        granule_bits(further_hints + 8 * DirtySet::words_for(most.further_entries)),
        seats(round_up(granule_bits + (most.system_bytes + capacity) / granule / 8 + 16, page)),
        labels(seats + max_seats * sizeof(Seat)),
        records(round_up(labels + (max_participants + max_seats) * sizeof(Label), page)),
        side(records + round_up(record_limit * sizeof(Record), page)),
        further(side + round_up(record_limit * sizeof(SideLeases), page)),
        ready_sets(further + most.further_entries * sizeof(FurtherLease)),
        system_arena(
            round_up(ready_sets + most.selectors * sizeof(ReadySet), std::max(granule, huge_page))),
        payload_arena(system_arena + most.system_bytes),
        size(payload_arena + round_up(capacity, granule)) {}

  TableSizes most;
  std::uint64_t capacity;
  std::uint64_t granule;  // arenas are committed and trimmed in pieces of this size
  std::uint32_t record_limit;
  std::uint64_t block_hints = sizeof(Header);
  std::uint64_t further_hints;
  std::uint64_t granule_bits;
  std::uint64_t seats;
  std::uint64_t labels;  // of the participants, and then of the seats
  std::uint64_t records;
  std::uint64_t side;
  std::uint64_t further;
  std::uint64_t ready_sets;
  std::uint64_t system_arena;
  std::uint64_t payload_arena;
  std::uint64_t size;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/layout/stamp_cold.ipp>
#endif
