#pragma once

#include <bit>
#include <tensorhop/detail/basics/round_up.hpp>
#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

/// Blocks are aligned to this many bytes, and measured in them.
inline constexpr std::uint64_t unit = 256;

constexpr std::uint64_t units_for(std::uint64_t bytes) noexcept {
  return (bytes - (bytes != 0 ? 1 : 0)) / unit + 1;
}

/// A block's record, by its index. 0 is none.
using BlockId = std::uint32_t;

/// How many leases a block can have beside its first without the pool lock.
inline constexpr std::uint32_t side_leases = 4;

/// One block of an arena. The truth is `owner`, `state`, `offset` and the chain through `next`;
/// repair derives the other links and counts from them.
struct alignas(cache_line) Record {
  // In `state`, below the generation.
  static constexpr std::uint64_t side_bits = (1U << side_leases) - 1;  // which of those are held
  static constexpr std::uint64_t further_bit = side_bits + 1;  // there may be further leases
  static constexpr std::uint64_t fresh_bit = 2 * further_bit;  // one may not be counted yet
  static constexpr std::uint64_t shared_bits = side_bits | further_bit | fresh_bit;
  static constexpr std::uint64_t named_bit = 2 * fresh_bit;  // a handle has this generation
  static constexpr std::uint64_t generation_step = 2 * named_bit;

  Shared<Owner> owner;           // of the first lease
  Shared<std::uint64_t> state;   // the generation, and the bits above
  Shared<std::uint64_t> offset;  // in units
  Shared<std::uint64_t> units;
  Shared<std::uint64_t> bytes;  // as requested
  Shared<BlockId> next;         // by address
  Shared<BlockId> previous;
  Shared<BlockId> list_next;  // in a bucket, the remembered blocks, or the unused records
  Shared<BlockId> list_previous;
  Shared<std::uint32_t> further;  // its further leases that have been counted
  Shared<std::uint16_t> keeper;   // 1 + the slot of the participant that remembers it
  Shared<std::uint16_t> arena;
};
static_assert(sizeof(Record) == 64);

struct RecordsState {
  Shared<std::uint32_t> count;  // none from here on is in use; record 0 counts
  Shared<BlockId> unused;
  Shared<std::uint64_t> first_state;  // a generation above that of every record that was cut off
};
static_assert(sizeof(RecordsState) == 16);

/// Each power of two is cut into 32 buckets, so sizes below 64 units have one each.
inline constexpr unsigned bucket_bits = 5;
inline constexpr unsigned bucket_words = 15;
inline constexpr unsigned bucket_count = 64 * bucket_words;

constexpr unsigned bucket_of(std::uint64_t units) noexcept {
  const auto shift = static_cast<unsigned>(63 - std::countl_zero(units >> bucket_bits | 1));
  return (shift << bucket_bits) + static_cast<unsigned>(units >> shift);
}
static_assert(bucket_of(63) == 63 && bucket_of(65) == 64 && bucket_of(128) == 96);
static_assert(bucket_of(max_capacity / unit) < bucket_count);

struct alignas(cache_line) ArenaState {
  Shared<BlockId> first;  // never changes: a merge keeps the left record
  Shared<std::uint32_t> used_blocks;
  Shared<std::uint64_t> used_units;
  Shared<std::uint64_t> words;  // which of `bits` are not zero
  Shared<std::uint64_t> bits[bucket_words];
  Shared<BlockId> buckets[bucket_count];
  Shared<std::uint64_t> passed_units;  // all that was ever taken ahead of a first waiter
  Shared<std::int64_t> hold_until;     // younger requests hold back for the first waiter until then
};
static_assert(sizeof(ArenaState) == 4032);

/// A block's first lease has the block's own id. The ids of all side leases follow, block by block,
/// and then those of further leases.
using LeaseId = std::uint32_t;

/// Each record has one of these, in a table of their own.
struct SideLeases {
  Shared<Owner> owners[side_leases];
};
static_assert(sizeof(SideLeases) == 32);

/// Users' tensors leave some further leases over, so that a channel can still be opened or removed.
inline constexpr std::uint32_t further_table_size = max_further_leases + (1U << 16);

/// A lease from the pool's one table.
struct FurtherLease {
  static constexpr BlockId counted = 1U << 31;  // in `block`: its record's `further` includes it

  Shared<Owner> owner;
  Shared<BlockId> block;
  Shared<std::uint32_t> next_added;  // 1 + an index
};
static_assert(sizeof(FurtherLease) == 16);

/// Users' bytes count against the capacity. The library's own, such as rings, do not.
enum class Arena : std::uint8_t { payload, system, first_device };
inline constexpr std::size_t arena_count = 2 + max_device_regions;
inline constexpr std::uint64_t system_arena_bytes = std::uint64_t{256} << 20;

constexpr bool on_device(Arena arena) noexcept { return arena >= Arena::first_device; }

/// The memory behind a device's arena. It does not change while the arena has a used block.
struct DeviceRegion {
  Shared<ParticipantId> owner;  // the memory ends with it; 0 if there never was any
  Shared<std::uint64_t> units;
  Shared<std::int32_t> index;  // of the device, as its owner counts them
  SharedBytes<16> uuid;        // of the device
  SharedBytes<64> handle;      // by which other processes open it
};
static_assert(sizeof(DeviceRegion) == 104);

}  // namespace tensorhop::detail
