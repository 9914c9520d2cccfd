#pragma once

#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/detail/pool/pool_lock.hpp>

namespace tensorhop::detail {

/// Commits the whole payload and keeps every `trim` off it, until `unpin_payload` or this
/// participant's end. A device that has pinned a page would go on using it after a trim.
inline void pin_payload(const SharedPool& pool) {
  const Participants& participants = pool.participants;
  const std::uint64_t units = pool.region.layout().capacity / unit;
  {
    const PoolLock lock(pool);
    pool.header().touched_units.store(units);
    participants.own_slot().pins.fetch_add(1);
  }
  bool done = false;
  const ScopeExit undo([&] {
    if (!done) participants.own_slot().pins.fetch_add(0xffff);
  });
  Deadline deadline(pool.allocate_timeout());
  for (Backoff backoff; participants.anyone_has(&ParticipantSlot::trims); backoff.sleep(tick)) {
    if (!deadline.expired()) continue;
    fail(Errc::timeout, {pool.label(), ": a process is stopped in trim(). Resume it or kill it."});
  }
  if (!pool.region.commit_unleased()) pool.region.fail_to_commit(units * unit);
  done = true;
}

inline void unpin_payload(const SharedPool& pool) noexcept {
  pool.participants.own_slot().pins.fetch_add(0xffff);
}

}  // namespace tensorhop::detail
