#pragma once

#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD void SharedPool::remove_if_abandoned(const Entry& entry) const {
  if (!is_temporary(entry)) return;
  leases.collect();
  if (LeaseTable::lease_count(leases.records()[entry.block]) != 1) return;
  if (is_anchor_of(NameKind::topic, owner::anchor_of(entry.owner))) {
    const Topic abandoned = topic(directory.content<TopicState>(entry), entry.owner);
    abandoned.recover();
    abandoned.discard_all();
  } else {
    const Ring abandoned = ring(directory.content<RingState>(entry), entry.owner);
    abandoned.recover();
    abandoned.state().removed.store(1);
    abandoned.discard_all();
  }
  directory.unbind(entry.owner);
  parcels.release(entry.lease, entry.owner);
}

TENSORHOP_COLD void SharedPool::sweep() const {
  directory.for_each(NameKind::channel, [this](const Entry& entry) {
    const Ring channel = ring(directory.content<RingState>(entry), entry.owner);
    channel.recover();
    if (channel.removed()) directory.unbind(entry.owner);  // its remover may have died
  });
  directory.for_each(NameKind::topic, [this](const Entry& entry) {
    topic(directory.content<TopicState>(entry), entry.owner).recover();
  });
  for (std::uint32_t gate = 0; gate < max_caches; ++gate) {
    const LockGuard guard(header().cache_gates[gate].lock, participants, LockGuard::FromTheDead{});
    if (guard) enter_cache(gate, guard);
  }
  leases.for_each_lease([this](LeaseId lease, Owner owner) {
    // The swap fails if the owner passed the lease on before it ended. It leaves the lease with
    // an owner that has ended and that nobody else takes from, in case this sweep is killed.
    if (has_ended(owner) && !device_may_write(lease, owner) &&
        leases.owner_of(lease).replace(owner, owner::orphan)) {
      leases.release(lease);
    }
  });
  leases.collect_all();
  for (const NameKind kind : {NameKind::channel, NameKind::topic}) {
    directory.for_each(kind, [this](const Entry& entry) { remove_if_abandoned(entry); });
  }
  leases.collect();
}

TENSORHOP_COLD void SharedPool::reclaim() const {
  if (const std::uint64_t deaths = participants.deaths(); deaths != header().deaths_swept.load()) {
    sweep();
    header().deaths_swept.store(deaths);
  }
  if (header().sweep_wanted.load() != 0 && header().sweep_wanted.exchange(0) != 0) sweep();
  remove_abandoned_names();
  leases.collect();
}

}  // namespace tensorhop::detail
