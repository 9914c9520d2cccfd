#pragma once

#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

/// The pool lock, with what it guards repaired.
class PoolLock {
 public:
  /// Test it: the deadline may end first.
  PoolLock(const SharedPool& pool, Deadline& deadline)
      : guard_(pool.header().lock, pool.participants, deadline) {
    if (guard_.needs_repair()) [[unlikely]]
      repair(pool);
  }

  PoolLock(const SharedPool& pool, LockGuard::IfFree tag) noexcept
      : guard_(pool.header().lock, pool.participants, tag) {}

  /// Throws `timeout` after the pool's `allocate_timeout`.
  explicit PoolLock(const SharedPool& pool) : PoolLock(pool, Deadline(pool.allocate_timeout())) {}

  explicit operator bool() const noexcept { return static_cast<bool>(guard_); }

  void require(const SharedPool& pool) const { guard_.require(pool.participants, pool.label()); }

 private:
  PoolLock(const SharedPool& pool, Deadline&& deadline) : PoolLock(pool, deadline) {
    require(pool);
  }

  [[gnu::cold, gnu::noinline]] static void repair(const SharedPool& pool) {
    pool.leases.rebuild();
    pool.sweep();
    wake_first_waiters(pool.region);
  }

  LockGuard guard_;
};

}  // namespace tensorhop::detail
