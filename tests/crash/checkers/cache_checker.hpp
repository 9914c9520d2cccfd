#pragma once

// The invariants of caches, for a pool in which nothing is going on.

#include <map>
#include <set>
#include <tensorhop/detail/pool/attachment.hpp>

#include "crash/checkers/checker.hpp"

namespace crash {

/// Works out from the leases alone what a cache's tables and totals must be.
class CacheInspection {
 public:
  CacheInspection(const hop::detail::Attachment& pool, const hop::detail::Entry& entry)
      : pool_(&pool), state_(&pool.directory.content<hop::detail::CacheState>(entry)) {
    pool.leases.for_each_lease([&](Id lease, hop::detail::Owner owner) {
      if (owner - entry.owner >= 1U << hop::detail::owner::part_bits) return;
      require(owner - entry.owner < leases_.size(), "a cache has no lease that is on its way out");
      leases_.at(owner - entry.owner).insert(lease);
    });
  }

  void run(const hop::detail::CacheGate& gate) {
    require(gate.changing.load() == 0, "a cache is not half changed");
    const Id tables = state_->tables.load();
    require(owned(Part::tables) == (tables == 0 ? Ids{} : Ids{tables}), "a cache owns its tables");
    for (const Id block : owned(Part::entry)) add_entry(block);
    require(listed_ == owned(Part::buffer), "a cache holds just the buffers of its entries");
    require(gate.entries.load() == owned(Part::entry).size() &&
                state_->leases.load() == listed_.size() && state_->bytes.load() == bytes_,
            "a cache counts what it holds");
    require(contents(0) == keys_, "a cache's table has just its entries");
    require(contents(1) == blocks_, "a cache counts its leases on each buffer");
  }

  static void require(bool holds, const char* invariant) {
    if (!holds) throw Violation(std::string("violated: ") + invariant);
  }

 private:
  using Id = std::uint32_t;
  using Ids = std::set<Id>;
  using Part = hop::detail::CachePart;

  [[nodiscard]] const Ids& owned(Part part) const {
    return leases_.at(static_cast<std::size_t>(part));
  }
  [[nodiscard]] const hop::detail::Record& record(Id block) const {
    return pool_->leases.records()[block];
  }

  void add_entry(Id block) {
    using namespace hop::detail;
    const std::byte* data = pool_->leases.data_of(record(block), record(block).bytes.load());
    const auto head = read_as<CacheEntryHead>(data);
    require(head.block == block, "an entry knows its block");
    require(names_.emplace(reinterpret_cast<const char*>(data + sizeof head), head.key_size).second,
            "a cache has each key once");
    keys_.emplace(static_cast<Id>(record(block).offset.load()), head.tag);
    bytes_ += record(block).units.load() * unit;
    const std::byte* parcel = data + sizeof head + (head.key_size + 7) / 8 * 8;
    Parcels::for_each_lease({parcel, head.parcel_size}, [&](Id lease) {
      require(listed_.insert(lease).second, "no two entries have one lease");
      const Id buffer = pool_->leases.block_of(lease);
      if (blocks_[CacheIndex::tag_of(buffer)]++ == 0) bytes_ += record(buffer).units.load() * unit;
    });
  }

  /// The keys' table as offsets and tags, or the blocks' as tags and counts.
  [[nodiscard]] std::map<Id, Id> contents(std::size_t which) const {
    using hop::detail::CacheSlot;
    std::map<Id, Id> found;
    if (state_->tables.load() == 0) return found;
    const hop::detail::Record& tables = record(state_->tables.load());
    const std::size_t size = tables.bytes.load() / 2 / sizeof(CacheSlot);
    const CacheSlot* slots =
        reinterpret_cast<const CacheSlot*>(pool_->leases.data_of(tables, tables.bytes.load())) +
        which * size;
    for (std::size_t index = 0; index < size; ++index) {
      const Id tag = slots[index].tag.load();
      const Id value = slots[index].value.load();
      if (tag == 0) continue;
      require((which == 0 ? found.emplace(value, tag) : found.emplace(tag, value)).second,
              "a cache's table has nothing twice");
      for (std::size_t at = tag % size; at != index; at = (at + 1) % size) {
        require(slots[at].tag.load() != 0, "a search reaches each slot of a cache's table");
      }
    }
    return found;
  }

  const hop::detail::Attachment* pool_;
  const hop::detail::CacheState* state_;
  std::array<Ids, 4> leases_;  // by part
  Ids listed_;
  std::set<std::string> names_;
  std::map<Id, Id> keys_;
  std::map<Id, Id> blocks_;
  std::uint64_t bytes_ = 0;
};

inline void check_caches(const hop::Pool& handle) {
  using namespace hop::detail;
  const Attachment& pool = attachment_of(handle);
  for (std::uint32_t index = 0; index < max_caches; ++index) {
    const CacheGate& gate = pool.header().cache_gates[index];
    CacheInspection::require(gate.lock.holder.load() == 0, "a cache's lock is free");
    if (const Entry entry = pool.directory.at(first_cache_anchor + index)) {
      CacheInspection(pool, entry).run(gate);
    } else {
      CacheInspection::require(!gate.may_hold_leases(), "a removed cache leaves its gate clean");
    }
  }
}

}  // namespace crash
