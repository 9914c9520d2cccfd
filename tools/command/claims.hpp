#pragma once

#include <tensorhop/detail/pool/shared_pool.hpp>

#include "report.hpp"

namespace tensorhop::command {

/// Which holder has which block, by address. Use and free space follow from the leases alone, so
/// they are right even while the allocator's lists are half-way through a change.
class Claims {
 public:
  /// `holder_of(owner)` groups the leases' owners.
  template <class HolderOf>
  Claims(const detail::SharedPool& pool, HolderOf holder_of) : region_(&pool.region) {
    using namespace detail;
    pool.leases.for_each_lease([&](LeaseId lease, Owner owner) {
      const BlockId block = pool.leases.block_of(lease);
      if (block == 0) return;  // A further lease is being added.
      if (block >= pool.leases.records().limit()) {
        damaged_ = true;
        return;
      }
      const Record& record = pool.leases.records()[block];
      // The block was copied a moment before its further leases, and may have been free then.
      if (record.owner.load() == owner::none) return;
      if (lies_in_an_arena(record)) {
        claims_.push_back({LeaseTable::arena_of(record), record.offset.load() * unit,
                           record.units.load() * unit, holder_of(owner)});
      } else {
        damaged_ = true;
      }
    });
    std::sort(claims_.begin(), claims_.end());
    claims_.erase(std::unique(claims_.begin(), claims_.end()), claims_.end());
  }

  /// Throws `corrupt` if a lease had to be left out.
  void check() const {
    if (damaged_) detail::fail_corrupt("a buffer lies outside its arena");
  }

  /// The use of an arena, with its holders, the largest first. What nobody holds counts as free,
  /// since an allocation merges released blocks before it fails. `describe(holder)` says who a
  /// holder is, or returns null to leave it out.
  template <class Describe>
  [[nodiscard]] Json measure(detail::Arena arena, Describe describe) const {
    std::map<detail::Owner, Holding> holdings;
    Holding used;
    std::uint64_t largest_free = 0;
    std::uint64_t reached = 0;
    for (const auto& [its_arena, begin, bytes, holder] : claims_) {
      if (its_arena != arena) continue;
      holdings[holder].add(bytes);
      if (begin + bytes <= reached) continue;
      largest_free = std::max(largest_free, begin - std::min(begin, reached));
      used.add(begin + bytes - std::max(begin, reached));
      reached = begin + bytes;
    }
    Json::array_t holders;
    for (const auto& [holder, held] : holdings) {
      Json row = describe(holder);
      if (row.is_null()) continue;
      row.update(
          {{"bytes", held.bytes}, {"buffers", held.buffers}, {"largest_bytes", held.largest}});
      holders.push_back(std::move(row));
    }
    sort_by(holders, "bytes", std::greater());
    const std::uint64_t capacity = region_->size_of(arena);
    return {{"capacity_bytes", capacity},
            {"used_bytes", used.bytes},
            {"buffers", used.buffers},
            {"largest_free_bytes", std::max(largest_free, capacity - reached)},
            {"holders", holders}};
  }

 private:
  struct Holding {
    std::uint64_t bytes = 0;
    std::uint64_t buffers = 0;
    std::uint64_t largest = 0;

    void add(std::uint64_t size) { *this = {bytes + size, buffers + 1, std::max(largest, size)}; }
  };

  /// One for a holder and a block, however many leases there are between them.
  struct Claim {
    detail::Arena arena;
    std::uint64_t begin;
    std::uint64_t bytes;
    detail::Owner holder;

    auto operator<=>(const Claim&) const = default;
  };

  /// It does not throw: a damaged table may have millions that do not.
  [[nodiscard]] bool lies_in_an_arena(const detail::Record& record) const {
    if (record.arena.load() >= detail::arena_count) return false;
    const std::uint64_t units =
        region_->size_of(detail::LeaseTable::arena_of(record)) / detail::unit;
    return record.offset.load() < units && record.units.load() <= units - record.offset.load();
  }

  const detail::Region* region_;
  std::vector<Claim> claims_;
  bool damaged_ = false;
};

}  // namespace tensorhop::command
