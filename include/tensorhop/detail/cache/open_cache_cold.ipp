#pragma once

#include <tensorhop/detail/cache/open_cache.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD OpenCache::OpenCache(Attachment& pool, std::string_view name,
                                    std::string_view signature, const CacheOptions& options)
    : pool_(&pool), label_(label_for("cache", name)), waiter_(pool.participants) {
  if (options.ttl && *options.ttl <= over) {
    fail(Errc::invalid_argument, {label_, ": ", ApiName{"CacheOptions::ttl"},
                                  " is not above 0. Leave it out to keep entries for good."});
  }
  block_ = open_named<CacheState>(pool, NameKind::cache, name, [&](CacheState& state) {
    write_signature(state.signature, signature);
  });
  state_ = &block_.as<CacheState>();
  check_signature(state_->signature, signature, label_);
  pool.header().caches_used.raise_to(owner::anchor_of(block_.owner) - first_cache_anchor + 1);
  if (options.capacity != 0 || options.ttl) choose(options);
}

TENSORHOP_COLD bool OpenCache::find_or_claim(std::string_view key, Incoming& in, CacheClaim& claim,
                                             Deadline& deadline) {
  const CacheKey hashed = hash(key);
  const Computations computations(*pool_, *state_);
  while (!deadline.stopped()) {
    Computation* other = nullptr;
    std::uint64_t ticket = 0;
    {
      CacheLock index = lock(deadline, OnTimeout::give_up);
      if (!index) return false;
      if (CacheSlot* slot = live_slot(*index, hashed)) {
        return hand_out(*index, *slot, in, deadline, OnTimeout::give_up);
      }
      other = computations.find(hashed.hash);
      if (other == nullptr) {
        state_->misses.increase(1);
        computations.claim(hashed.hash, index->next_stamp(), claim);
        return false;
      }
      if (computations.is_this_threads(*other)) {
        fail(Errc::invalid_argument, {label_, ": find_or_compute() would wait for itself. Do not ",
                                      "ask for a key while computing its value."});
      }
      ticket = other->ticket.load();
    }
    const auto ended = [&] { return ticket == 0 || other->ticket.load() != ticket; };
    const auto died = [&] { return pool_->participants.is_gone(other->participant.load()); };
    if (!waiter_.wait(other->ended, deadline, ended, died)) return false;
  }
  return false;
}

TENSORHOP_COLD void OpenCache::erase(std::string_view key) const {
  const CacheKey hashed = hash(key);
  CacheLock index = lock();
  Computations(*pool_, *state_).end(hashed.hash);
  if (CacheSlot* slot = index->find(hashed.tag(), key)) index->remove(*slot);
}

TENSORHOP_COLD void OpenCache::clear() const {
  CacheLock index = lock();
  Computations(*pool_, *state_).end_all();
  index->clear();
}

TENSORHOP_COLD CacheStats OpenCache::stats() const {
  CacheLock index = lock();
  drop_expired(*index);
  return {index->entries(),      state_->bytes.load(),     state_->hits.load(),
          state_->misses.load(), state_->evictions.load(), capacity()};
}

TENSORHOP_COLD void OpenCache::resize(std::size_t bytes) const {
  CacheLock index = lock();
  state_->capacity.store(bytes);
  while (state_->bytes.load() > capacity()) evict_one(*index, nullptr);
}

TENSORHOP_COLD void OpenCache::choose(const CacheOptions& options) const {
  CacheLock index = lock();
  const std::uint64_t bytes = state_->capacity.load();
  const nanoseconds ttl(state_->ttl.load());
  constexpr const char* remedy = ". Give the same, leave it out, or call remove_cache() first.";
  if (options.capacity != 0 && bytes != 0 && options.capacity != bytes) {
    fail(Errc::invalid_argument,
         {label_, " has a capacity of ", bytes, " bytes, not ", options.capacity, remedy});
  }
  if (options.ttl && ttl != over && *options.ttl != ttl) {
    fail(Errc::invalid_argument, {label_, " has a ttl of ", ttl, ", not ", *options.ttl, remedy});
  }
  if (options.ttl) state_->ttl.store(options.ttl->count());
  if (options.capacity != 0) state_->capacity.store(options.capacity);
  while (state_->bytes.load() > capacity()) evict_one(*index, nullptr);
}

[[gnu::noinline]] TENSORHOP_COLD Buffer OpenCache::hold_block(BlockId block,
                                                              Deadline& deadline) const {
  if (!LeaseTable::is_held(pool_->leases.records()[block].owner.load())) {
    fail_corrupt("a cache does not own its entry");
  }
  return Access::buffer(pool_->hold(detail::share(*pool_, block, deadline)));
}

}  // namespace tensorhop::detail
