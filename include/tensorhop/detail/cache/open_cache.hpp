#pragma once

#include <tensorhop/cache_options.hpp>
#include <tensorhop/detail/cache/cache_lock.hpp>
#include <tensorhop/detail/cache/new_entry.hpp>
#include <tensorhop/detail/lease/waiter.hpp>

namespace tensorhop::detail {

enum class Found : std::uint8_t { hit, miss, locked_out };

/// One process's use of a cache. Nothing is allocated, encoded or decoded under the cache's lock.
class OpenCache {
 public:
  OpenCache(Attachment& pool, std::string_view name, std::string_view signature,
            const CacheOptions& options);

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }

  /// How long a plain verb waits for a lock or for room.
  [[nodiscard]] Deadline patience() const noexcept { return Deadline(pool_->allocate_timeout()); }

  /// `in` is new, and is of no more use after anything but a hit.
  Found find(std::string_view key, Incoming& in, Deadline& deadline, OnTimeout on_timeout) const {
    const CacheKey hashed = hash(key);
    CacheLock index = lock(deadline, on_timeout);
    if (!index) return Found::locked_out;
    if (CacheSlot* slot = live_slot(*index, hashed)) {
      return hand_out(*index, *slot, in, deadline, on_timeout) ? Found::hit : Found::locked_out;
    }
    state_->misses.increase(1);
    return Found::miss;
  }

  /// Returns whether it found the value. If not, it has started `claim`, or the deadline has ended.
  bool find_or_claim(std::string_view key, Incoming& in, CacheClaim& claim, Deadline& deadline);

  /// Keeps a computed value, and returns it as others will find it. The value is worth more than
  /// its entry, so this waits only a moment for room, and gives up without an error.
  template <class T>
  T complete(CacheClaim& claim, std::string_view key, T value, Deadline& deadline) const {
    const ScopeExit done([&] { claim.end(); });
    pool_->birthplace.check();
    const CacheKey hashed = hash(key);
    Incoming in(*pool_);
    freeze(value);
    try {
      NewEntry fresh(*pool_, label_, hashed, value);
      constexpr nanoseconds moment = 5 * tick;
      const nanoseconds left = std::min(deadline.left(now()), pool_->allocate_timeout());
      const Wait for_locks(std::max(left, moment), deadline.token());
      Deadline brief(moment);
      Deadline locks(for_locks);
      if (!claim.is_current() || fresh.size() > capacity() ||
          !fresh.write(brief, OnTimeout::give_up) || bytes_of(fresh.entry()) > capacity()) {
        return value;
      }
      const bool shared = share(fresh.entry(), in, locks, OnTimeout::give_up);
      static_cast<void>(insert(fresh, hashed, &claim, locks, OnTimeout::give_up));
      if (!shared) return value;
    } catch (const Error& error) {
      const bool no_room =
          error.code() == Errc::out_of_memory || error.code() == Errc::limit_exceeded;
      if (!no_room && error.code() != Errc::closed) throw;
      return value;
    }
    T found{};
    decode(in, found);
    return found;
  }

  template <class T>
  bool put(std::string_view key, const T& value, Deadline& deadline, OnTimeout on_timeout) const {
    const CacheKey hashed = hash(key);
    NewEntry fresh(*pool_, label_, hashed, value);
    check_fits(fresh.size());
    if (!fresh.write(deadline, on_timeout)) return false;
    check_fits(bytes_of(fresh.entry()));
    return insert(fresh, hashed, nullptr, deadline, on_timeout);
  }

  void erase(std::string_view key) const;

  void clear() const;

  [[nodiscard]] CacheStats stats() const;

  /// Changes the capacity, whatever was chosen before.
  void resize(std::size_t bytes) const;

 private:
  [[nodiscard]] CacheKey hash(std::string_view key) const noexcept {
    return {key, pool_->region.identity().id};
  }

  [[nodiscard]] CacheLock lock(Deadline& deadline, OnTimeout on_timeout) const {
    return {*pool_, block_.owner, label_, deadline, on_timeout};
  }
  [[nodiscard]] CacheLock lock() const {
    Deadline deadline = patience();
    return lock(deadline, OnTimeout::fail);
  }

  [[nodiscard]] std::size_t capacity() const noexcept {
    return state_->capacity_in(pool_->region.layout().capacity);
  }

  void choose(const CacheOptions& options) const;

  /// An entry that was stored before this has expired.
  [[nodiscard]] std::int64_t expiry() const noexcept {
    return now().count() - std::max<std::int64_t>(state_->ttl.load(), 0);
  }

  [[nodiscard]] CacheSlot* live_slot(const CacheIndex& index, const CacheKey& key) const {
    CacheSlot* slot = index.find(key.tag(), key.bytes);
    if (slot == nullptr || state_->ttl.load() == 0) return slot;
    if (index.entry_at(slot->value.load()).head.stored_at >= expiry()) return slot;
    index.remove(*slot);
    return nullptr;
  }

  void drop_expired(const CacheIndex& index) const {
    const std::int64_t before = expiry();
    if (state_->ttl.load() == 0 || state_->oldest.load() >= before) return;
    std::int64_t oldest = now().count();
    index.remove_if([&](const CacheEntry& entry) {
      if (entry.head.stored_at >= before) oldest = std::min(oldest, entry.head.stored_at);
      return entry.head.stored_at < before;
    });
    state_->oldest.store(oldest);
  }

  /// Returns false if it needs the pool lock, and the deadline ends first.
  bool share(const CacheEntry& entry, Incoming& in, Deadline& deadline,
             OnTimeout on_timeout) const {
    try {
      if (entry.head.parcel_size <= Incoming::most_room) [[likely]] {
        in.borrow(entry.parcel(), entry.head.parcel_size, deadline);
      } else {
        in.borrow(hold_block(entry.head.block, deadline),
                  CacheEntry::parcel_start(entry.head.key_size), deadline);
      }
      return true;
    } catch (const Error& error) {
      if (on_timeout == OnTimeout::fail || error.code() != Errc::timeout) throw;
      return false;
    }
  }

  /// A long value is decoded in place, after the lock has gone.
  Buffer hold_block(BlockId block, Deadline& deadline) const;

  bool hand_out(const CacheIndex& index, CacheSlot& slot, Incoming& in, Deadline& deadline,
                OnTimeout on_timeout) const {
    if (!share(index.entry_at(slot.value.load()), in, deadline, on_timeout)) return false;
    slot.stamp.store(index.next_stamp());
    state_->hits.increase(1);
    return true;
  }

  /// What the entry would take if it were alone in the cache.
  [[nodiscard]] std::uint64_t bytes_of(const CacheEntry& entry) const {
    const LeaseTable& leases = pool_->leases;
    SmallVector<BlockId, 16> blocks;
    blocks.push_back(entry.head.block);
    CacheIndex::for_each_buffer(entry,
                                [&](LeaseId lease) { blocks.push_back(leases.block_of(lease)); });
    std::sort(blocks.begin(), blocks.end());
    const BlockId* end = std::unique(blocks.begin(), blocks.end());
    std::uint64_t units = 0;
    for (const BlockId* block = blocks.begin(); block != end; ++block) {
      units += units_for(leases.records()[*block].bytes.load());
    }
    return units * unit;
  }

  void check_fits(std::uint64_t bytes) const {
    if (bytes <= capacity()) return;
    fail(
        Errc::limit_exceeded,
        {label_, ": an entry of ", bytes, " bytes is more than its capacity of ", capacity(),
         ". Raise ", ApiName{"CacheOptions::capacity"}, ", or clone() a view of a larger buffer."});
  }

  /// Evicts any entry but `kept`, unless that is the last.
  static void evict_one(const CacheIndex& index, const CacheEntry* kept) {
    CacheSlot* victim = index.choose_victim([&](const CacheSlot& slot) {
      return kept == nullptr || index.entries() == 1 ||
             index.entry_at(slot.value.load()).data != kept->data;
    });
    if (victim == nullptr) fail_corrupt("a cache counts what it does not have");
    index.evict(*victim);
  }

  /// With a claim, it adds the entry only while that is current.
  bool insert(NewEntry& fresh, const CacheKey& key, const CacheClaim* claim, Deadline& deadline,
              OnTimeout on_timeout) const {
    const CacheEntry entry = fresh.entry();
    std::size_t buffers = 0;
    CacheIndex::for_each_buffer(entry, [&](LeaseId) { ++buffers; });
    BlockId tables = 0;
    const ScopeExit unused([&] {
      if (tables != 0) pool_->leases.release(tables);
    });
    for (std::size_t places = 0;;) {
      {
        CacheLock index = lock(deadline, on_timeout);
        if (!index || (claim != nullptr && !claim->is_current())) return false;
        const std::size_t wanted = index->places_for(buffers);
        if (wanted == places && wanted != index->keys().size()) {
          index->adopt_tables(std::exchange(tables, 0));
        }
        if (wanted == index->keys().size()) {
          add(*index, fresh, key, buffers);
          return true;
        }
        places = wanted;
      }
      if (tables != 0) pool_->leases.release(std::exchange(tables, 0));
      const std::size_t bytes = 2 * places * sizeof(CacheSlot);
      tables = allocate_afresh(*pool_, Arena::system, bytes, deadline, on_timeout);
      if (tables == 0) return false;
      zero_shared(pool_->leases.data_of(pool_->leases.records()[tables], bytes), bytes);
    }
  }

  void add(const CacheIndex& index, NewEntry& fresh, const CacheKey& key,
           std::size_t buffers) const {
    const CacheEntry entry = fresh.entry();
    if (CacheSlot* old = index.find(key.tag(), key.bytes)) index.remove(*old);
    while (index.entries() >= max_cache_entries ||
           state_->leases.load() + buffers > max_cache_entries) {
      evict_one(index, nullptr);
    }
    if (entry.head.stored_at < state_->oldest.load()) state_->oldest.store(entry.head.stored_at);
    fresh.given();
    index.add(entry);
    while (state_->bytes.load() > capacity()) evict_one(index, &entry);
    Computations(*pool_, *state_).end(key.hash);
  }

  Attachment* pool_;
  std::string label_;
  NamedBlock block_;
  CacheState* state_ = nullptr;
  Waiter waiter_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/cache/open_cache_cold.ipp>
#endif
