#pragma once

#include <tensorhop/detail/cache/computations.hpp>
#include <tensorhop/detail/naming/named_block.hpp>

namespace tensorhop::detail {

/// A cache's lock, with its index repaired. The pool lock may be taken inside it.
class CacheLock {
 public:
  /// Test it, unless it is to throw when the deadline ends.
  CacheLock(const SharedPool& pool, Owner cache, std::string_view label, Deadline& deadline,
            OnTimeout on_timeout)
      : guard_(CacheIndex::gate_of(pool.region, cache).lock, pool.participants, deadline),
        index_(guard_ ? pool.enter_cache(owner::anchor_of(cache) - first_cache_anchor, guard_)
                      : std::nullopt) {
    if (on_timeout == OnTimeout::fail) guard_.require(pool.participants, label);
    if (guard_ && (!index_ || index_->owner() != cache)) [[unlikely]] {
      fail(Errc::closed, {label, " has been removed. Open it again."});
    }
  }

  explicit operator bool() const noexcept { return index_.has_value(); }
  CacheIndex& operator*() noexcept { return *index_; }  // NOLINT: it has been tested
  CacheIndex* operator->() noexcept { return &**this; }

 private:
  LockGuard guard_;
  std::optional<CacheIndex> index_;
};

inline void remove_cache(Attachment& pool, std::string_view name, Deadline& deadline) {
  const std::string label = label_for("cache", name);
  Entry entry;
  if (const PoolLock lock{pool, deadline}) {
    entry = pool.directory.find(NameKind::cache, name);
  } else {
    lock.require(pool);
  }
  if (!entry) return;
  try {
    CacheLock index(pool, entry.owner, label, deadline, OnTimeout::fail);
    index->clear();
    Computations(pool, index->state()).end_all();
    const PoolLock lock(pool, deadline);
    lock.require(pool);
    unbind_named(pool, entry.owner);
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;  // Somebody else has just removed it.
  }
}

}  // namespace tensorhop::detail
