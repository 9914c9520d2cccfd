#pragma once

#include <tensorhop/detail/pool/pool_lock.hpp>

/// A new lease for this participant, on a block that cannot lose its last one meanwhile.
namespace tensorhop::detail {

/// Whether running out of time throws, as for a plain verb, or gives an empty result.
enum class OnTimeout : bool { give_up, fail };

inline LeaseId share(const SharedPool& pool, BlockId block, const PoolLock& /*lock*/) {
  if (const LeaseId lease = pool.leases.try_share(block, pool.self())) return lease;
  pool.make_room_for_leases(1, LeaseUse::tensors);
  return pool.leases.add_lease(block, pool.self());
}

/// It takes the pool lock once the side leases are taken. Returns 0 only if the deadline ends and
/// that is not to throw.
inline LeaseId share_or_lock(const SharedPool& pool, BlockId block, Deadline& deadline,
                             OnTimeout on_timeout) {
  if (const LeaseId lease = pool.leases.try_share(block, pool.self())) return lease;
  const PoolLock lock(pool, deadline);
  if (on_timeout == OnTimeout::fail) lock.require(pool);
  return lock ? share(pool, block, lock) : 0;
}

/// For a reader, which must hold nobody up if it is stopped. It takes the lock only at the pool's
/// limit of leases.
inline LeaseId share(const SharedPool& pool, BlockId block, Deadline& deadline) {
  LeaseId lease = pool.leases.try_share(block, pool.self());
  if (lease == 0) {
    lease = pool.leases.try_share_further(block, pool.self(), pool.participants.own_slot());
  }
  return lease != 0 ? lease : share_or_lock(pool, block, deadline, OnTimeout::fail);
}

}  // namespace tensorhop::detail
