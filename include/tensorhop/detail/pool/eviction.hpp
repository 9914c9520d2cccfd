#pragma once

#include <array>
#include <optional>
#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

/// Takes memory back from the pool's caches, for an allocation that has found none.
///
/// It runs without the pool lock, which a cache's user may be waiting for. It locks all caches, in
/// the order of their anchors, since a buffer may be in several. One whose lock stays held is left
/// out, and later evictions do not wait for that holder again.
class Eviction {
 public:
  Eviction(const SharedPool& pool, Arena arena) : pool_(&pool), arena_(arena) {
    for (std::uint32_t index = 0; index < caches_used(pool); ++index) {
      if (pool.header().cache_gates[index].may_hold_leases()) lock(index);
    }
  }

  /// Whether any cache has anything. It takes no lock.
  static bool is_possible(const SharedPool& pool) noexcept {
    const CacheGate* gates = pool.header().cache_gates;
    return std::any_of(gates, gates + caches_used(pool),
                       [](const CacheGate& gate) { return gate.may_hold_leases(); });
  }

  /// Evicts entries that nobody else holds, from each cache in turn, until so many bytes have been
  /// released or none is left. Returns whether it is worth trying to allocate again.
  bool free(std::uint64_t bytes) {
    bool evicted = false;
    for (bool any = true; any && freed_ < bytes; evicted = evicted || any) {
      any = false;
      for (std::size_t index = 0; index < count_ && freed_ < bytes; ++index) {
        any = evict_one(caches_[(index + turn_) % count_]) || any;
      }
    }
    return evicted || repaired_;
  }

 private:
  struct Locked {
    std::optional<LockGuard> guard;
    std::optional<CacheIndex> index;
    std::uint64_t stamp = 0;  // marks the blocks that this eviction has found unheld
    bool spent = false;
  };

  static std::uint32_t caches_used(const SharedPool& pool) noexcept {
    return std::min(pool.header().caches_used.load(), max_caches);
  }

  void lock(std::uint32_t index) {
    CacheGate& gate = pool_->header().cache_gates[index];
    const ParticipantId stuck = gate.stuck.load();
    if (stuck != 0 && stuck == gate.lock.holder.load() && !pool_->participants.is_gone(stuck))
      return;
    Locked& cache = caches_[count_];
    Deadline brief(over);
    if (!cache.guard.emplace(gate.lock, pool_->participants, brief)) {
      return gate.stuck.store(gate.lock.holder.load());
    }
    repaired_ = repaired_ || cache.guard->needs_repair();
    cache.index = pool_->enter_cache(index, *cache.guard);
    if (!cache.index) return cache.guard.reset();
    cache.stamp = cache.index->next_stamp();
    turn_ += cache.index->state().evictions.load();
    ++count_;
  }

  bool evict_one(Locked& cache) {
    if (cache.spent) return false;
    const CacheIndex& index = *cache.index;
    CacheSlot* victim = index.choose_victim(
        [&](const CacheSlot& slot) { return gives_room(index.entry_at(slot.value.load())); });
    cache.spent = victim == nullptr;
    if (cache.spent) return false;
    const CacheEntry entry = index.entry_at(victim->value.load());
    if (arena_ == Arena::payload) freed_ += index.bytes_of(entry.head.block);
    CacheIndex::for_each_buffer(entry, [&](LeaseId lease) {
      const BlockId block = pool_->leases.block_of(lease);
      if (is_spare(block) && cached_leases(block) == 1) freed_ += index.bytes_of(block);
    });
    index.evict(*victim);
    return true;
  }

  [[nodiscard]] bool gives_room(const CacheEntry& entry) const {
    bool has_buffers = false;
    bool has_spare = false;
    CacheIndex::for_each_buffer(entry, [&](LeaseId lease) {
      has_buffers = true;
      has_spare = has_spare || is_spare(pool_->leases.block_of(lease));
    });
    return has_buffers ? has_spare : arena_ == Arena::payload;
  }

  template <class Visit>
  void for_each_count(BlockId block, Visit visit) const {
    for (const Locked& cache : std::span(caches_.data(), count_)) {
      if (CacheSlot* count = cache.index->blocks().find(CacheIndex::tag_of(block))) {
        visit(cache, *count);
      }
    }
  }

  [[nodiscard]] std::size_t cached_leases(BlockId block) const {
    std::size_t leases = 0;
    for_each_count(block,
                   [&](const Locked&, const CacheSlot& count) { leases += count.value.load(); });
    return leases;
  }

  /// Whether the block is in the arena, and only caches hold it. The answer is noted, because the
  /// leases that this eviction releases still count until they are collected.
  [[nodiscard]] bool is_spare(BlockId block) const {
    if (LeaseTable::arena_of(pool_->leases.records()[block]) != arena_) return false;
    bool noted = false;
    for_each_count(block, [&](const Locked& cache, const CacheSlot& count) {
      noted = noted || count.stamp.load() == cache.stamp;
    });
    if (noted) return true;
    if (LeaseTable::lease_count(pool_->leases.records()[block]) > cached_leases(block))
      return false;
    for_each_count(block,
                   [](const Locked& cache, CacheSlot& count) { count.stamp.store(cache.stamp); });
    return true;
  }

  const SharedPool* pool_;
  Arena arena_;
  bool repaired_ = false;
  std::uint64_t freed_ = 0;
  std::uint64_t turn_ = 0;  // so that small allocations do not all take from the first cache
  std::size_t count_ = 0;
  std::array<Locked, max_caches> caches_;
};

}  // namespace tensorhop::detail
