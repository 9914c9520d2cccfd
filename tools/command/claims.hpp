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

  /// What nobody holds counts as free, since an allocation merges released blocks before it fails.
  /// `label(holder, holding)` says who a holder is, or returns false to leave it out.
  template <class Label>
  [[nodiscard]] Memory measure(detail::Arena arena, Label label) const {
    Memory memory{.capacity = region_->size_of(arena)};
    std::map<detail::Owner, Holding> holdings;
    std::uint64_t reached = 0;
    for (const auto& [its_arena, begin, bytes, holder] : claims_) {
      if (its_arena != arena) continue;
      Holding& holding = holdings[holder];
      holding.bytes += bytes;
      holding.largest = std::max(holding.largest, bytes);
      ++holding.buffers;
      if (begin + bytes <= reached) continue;
      memory.largest_free = std::max(memory.largest_free, begin - std::min(begin, reached));
      memory.used += begin + bytes - std::max(begin, reached);
      ++memory.buffers;
      reached = begin + bytes;
    }
    memory.largest_free = std::max(memory.largest_free, memory.capacity - reached);
    for (auto& [holder, holding] : holdings) {
      if (label(holder, holding)) memory.holders.push_back(std::move(holding));
    }
    std::stable_sort(memory.holders.begin(), memory.holders.end(),
                     [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
    return memory;
  }

 private:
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
