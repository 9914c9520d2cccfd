#pragma once

#include <array>
#include <optional>
#include <tensorhop/detail/pool/pool_lock.hpp>

namespace tensorhop::detail {

/// Whether an eviction may leave out a long look that has just been made in vain.
enum class Effort : bool { bounded, all };

/// Takes memory back from the pool's caches, for an allocation that has found none.
///
/// It starts without the pool lock, which a cache's user may be waiting for. It locks all caches,
/// in the order of their anchors, since a buffer may be in several. One whose lock stays held is
/// left out, and later evictions do not wait for that holder again.
class Eviction {
 public:
  Eviction(const SharedPool& pool, Arena arena, Effort effort)
      : pool_(&pool), arena_(arena), effort_(effort) {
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
  /// released, `most` entries have gone or none is left. Returns whether it is worth trying to
  /// allocate again.
  bool free(std::uint64_t bytes, std::size_t most = SIZE_MAX) {
    const auto wants_more = [&] { return freed_ < bytes && evicted_ < most; };
    for (bool any = true; any && wants_more();) {
      any = false;
      for (std::size_t index = 0; index < count_ && wants_more(); ++index) {
        any = evict_one(caches_[(index + turn_) % count_]) || any;
      }
    }
    return evicted_ != 0 || repaired_;
  }

  /// The same towards one free block. `so_far` counts the entries that have gone for it. The first
  /// few are the least recently used. Then it clears a range, which takes a look at every entry, so
  /// the few are enough to pay for that.
  bool make_room(std::uint64_t units, std::size_t& so_far) {
    const std::size_t few = 2 + entries() / 256;
    if (so_far >= few) return clear_range(units) || repaired_;
    const bool freed = free(units * unit, few - so_far);
    so_far += evicted_;
    return freed;
  }

 private:
  /// A look at no more places or blocks than this is quick enough to make at any time.
  static constexpr std::size_t quick_look = 1024;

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

  [[nodiscard]] std::span<const Locked> locked() const noexcept { return {caches_.data(), count_}; }

  [[nodiscard]] std::size_t entries() const noexcept {
    std::size_t count = 0;
    for (const Locked& cache : locked()) count += cache.index->entries();
    return count;
  }

  /// Runs a look that may be long. If that finds nothing, no such look is made at this cache for
  /// many times as long, but by an allocation that is about to fail.
  template <class Look>
  auto look_at_length(const CacheIndex& index, bool is_long, Look look) const -> decltype(look()) {
    if (!is_long) return look();
    Shared<std::int64_t>& next_lap = index.state().next_lap;
    const nanoseconds start = now();
    if (effort_ == Effort::bounded && start.count() < next_lap.load()) return {};
    const auto found = look();
    if (!found)
      next_lap.store((start + std::min<nanoseconds>(20 * (now() - start), 10 * tick)).count());
    return found;
  }

  /// Where readers hold nearly all entries, those that they do not hold are mostly new.
  [[nodiscard]] CacheSlot* choose_victim(const CacheIndex& index) const {
    const auto may_go = [&](const CacheSlot& slot) {
      return gives_room(index.entry_at(slot.value.load()));
    };
    CacheSlot* victim = index.choose_victim(may_go, quick_look);
    if (victim != nullptr || index.keys().size() <= quick_look) return victim;
    victim = index.choose_new_victim(may_go);
    if (victim != nullptr) return victim;
    return look_at_length(index, true, [&] { return index.choose_victim(may_go); });
  }

  /// Evicts the entries in a range of so many units that has nothing else in it, if there is one.
  bool clear_range(std::uint64_t units) const {
    if (count_ == 0) return false;
    const Records& records = pool_->leases.records();
    const std::optional<std::uint64_t> start = look_at_length(
        *caches_[0].index, records.count() > quick_look, [&] { return find_range(units); });
    if (!start) return false;
    const auto is_inside = [&](BlockId id) {
      const Record& block = records[id];
      return LeaseTable::arena_of(block) == arena_ && block.offset.load() < *start + units &&
             block.offset.load() + block.units.load() > *start;
    };
    std::size_t evicted = 0;
    for (const Locked& cache : locked()) {
      const std::size_t before = cache.index->entries();
      cache.index->remove_if([&](const CacheEntry& entry) {
        bool inside = is_inside(entry.head.block);
        CacheIndex::for_each_buffer(entry, [&](LeaseId lease) {
          inside = inside || is_inside(pool_->leases.block_of(lease));
        });
        return inside;
      });
      cache.index->state().evictions.increase(before - cache.index->entries());
      evicted += before - cache.index->entries();
    }
    return evicted != 0;
  }

  /// The start of such a range. Of the ranges that begin with a block, it is the one with the
  /// least in use, as far as the walk goes.
  [[nodiscard]] std::optional<std::uint64_t> find_range(std::uint64_t units) const {
    Deadline brief(over);
    const PoolLock lock(*pool_, brief);
    if (!lock) return {};
    const Records& records = pool_->leases.records();
    const auto cost_of = [&](const Record& block) {
      return block.owner.load() == owner::none ? 0 : block.units.load();
    };
    std::optional<std::uint64_t> best;
    std::uint64_t least = UINT64_MAX;
    std::uint64_t cost = 0;
    const Record* first = nullptr;
    std::size_t seen = 0;
    const std::size_t enough = quick_look + 4 * entries();
    records.walk(pool_->leases.free_lists(arena_).state().first.load(), &Record::next,
                 [&](BlockId id, const Record& block) {
                   if (++seen > enough && best) return false;
                   if (!can_be_cleared(id, block)) {
                     first = nullptr;
                     return true;
                   }
                   cost = (first != nullptr ? cost : 0) + cost_of(block);
                   if (first == nullptr) first = &block;
                   const std::uint64_t end = block.offset.load() + block.units.load();
                   while (first != nullptr && end - first->offset.load() >= units) {
                     if (cost < least) best = first->offset.load();
                     least = std::min(least, cost);
                     cost -= cost_of(*first);
                     first = first != &block ? &records[first->next.load()] : nullptr;
                   }
                   return true;
                 });
    return best;
  }

  [[nodiscard]] bool can_be_cleared(BlockId id, const Record& block) const {
    const Owner owner = block.owner.load();
    for (const Locked& cache : locked()) {
      if (owner != owner_for(cache.index->owner(), CachePart::entry)) continue;
      return LeaseTable::lease_count(block) == 1 &&
             gives_room(cache.index->entry_at(static_cast<std::uint32_t>(block.offset.load())));
    }
    return LeaseTable::lease_count(block) == 0 || is_spare(id);
  }

  bool evict_one(Locked& cache) {
    if (cache.spent) return false;
    const CacheIndex& index = *cache.index;
    CacheSlot* victim = choose_victim(index);
    cache.spent = victim == nullptr;
    if (cache.spent) return false;
    ++evicted_;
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
    for (const Locked& cache : locked()) {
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
  Effort effort_;
  bool repaired_ = false;
  std::size_t evicted_ = 0;
  std::uint64_t freed_ = 0;
  std::uint64_t turn_ = 0;  // so that small allocations do not all take from the first cache
  std::size_t count_ = 0;
  std::array<Locked, max_caches> caches_;
};

}  // namespace tensorhop::detail
