#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/names.hpp>
#include <tensorhop/detail/layout/participants.hpp>
#include <tensorhop/detail/sync/event.hpp>

namespace tensorhop::detail {

inline constexpr std::uint32_t first_cache_anchor = first_anchor(NameKind::cache);

/// The lock of the cache at one anchor. It lies in the pool's header and outlasts the cache, so an
/// allocation can take it without holding the cache's block.
struct alignas(cache_line) CacheGate {
  [[nodiscard]] bool may_hold_leases() const noexcept {
    return entries.load() != 0 || changing.load() != 0;
  }

  SharedLock lock;
  Shared<ParticipantId> stuck;     // a holder that an allocation has waited for in vain
  Shared<std::uint32_t> changing;  // not 0 while the tables and counts may be wrong
  Shared<std::uint32_t> entries;
};
static_assert(sizeof(CacheGate) == 64);

/// A place in one of a cache's two hash tables.
///
/// | table  | tag                      | value                    | stamp                    |
/// |--------|--------------------------|--------------------------|--------------------------|
/// | keys   | from the hash of the key | the entry's offset       | when it was last used    |
/// | blocks | from the block's id      | the cache's leases on it | when it was found unheld |
struct CacheSlot {
  Shared<std::uint32_t> tag;  // 0 if the slot is empty
  Shared<std::uint32_t> value;
  Shared<std::uint64_t> stamp;
};
static_assert(sizeof(CacheSlot) == 16);

/// The start of an entry's block. The key follows it, and then a parcel, on a multiple of 8 bytes.
/// None of that changes once the entry is in a cache.
struct CacheEntryHead {
  std::uint32_t tag;
  BlockId block;  // its own
  std::uint64_t key_size;
  std::uint64_t parcel_size;
  std::int64_t stored_at;
};
static_assert(sizeof(CacheEntryHead) == 32);

/// A value that somebody is computing, and that others wait for.
struct Computation {
  Shared<std::uint64_t> ticket;  // 0 once it has ended; no two computations have the same
  Shared<std::uint64_t> hash;    // of the key
  Shared<ParticipantId> participant;
  Shared<std::uint64_t> thread;
  Event ended;
};
static_assert(sizeof(Computation) == 48);

/// A cache's named block. Its gate's lock guards it.
struct CacheState {
  [[nodiscard]] std::uint64_t capacity_in(std::uint64_t pool_capacity) const noexcept {
    return capacity.load() != 0 ? capacity.load() : pool_capacity / 4;
  }

  SharedText name;
  Signature signature;

  alignas(cache_line) Shared<std::uint64_t> clock;  // rises with each use
  Shared<std::uint64_t> hits;
  Shared<std::uint64_t> misses;
  Shared<std::int64_t> ttl;        // 0 if nobody has chosen one
  Shared<BlockId> tables;          // the keys' slots, then as many for the blocks; or 0
  Shared<std::uint32_t> hand;      // where the search for an entry to evict goes on
  Shared<std::uint64_t> capacity;  // 0 if nobody has chosen one
  Shared<std::uint64_t> bytes;
  Shared<std::uint64_t> evictions;

  Shared<std::int64_t> oldest;   // no entry was stored before this
  Shared<std::uint32_t> leases;  // on the entries' buffers
  Shared<std::uint32_t> computations_used;
  Computation computations[max_computations];

  // These only spare an allocation a look at every entry.
  alignas(cache_line) Shared<std::int64_t> next_lap;  // no such look before then
  Shared<std::uint32_t> added;
  Shared<std::uint32_t> newest[29];  // the tags of the last entries that were added, in a ring
};
static_assert(sizeof(CacheState) == 832 + sizeof(Computation) * max_computations);

/// What a cache holds a lease for. It is the low part of the lease's owner.
enum class CachePart : std::uint8_t { state, tables, entry, buffer, doomed };

constexpr Owner owner_for(Owner cache, CachePart part) noexcept {
  return cache | static_cast<std::uint8_t>(part);
}

}  // namespace tensorhop::detail
