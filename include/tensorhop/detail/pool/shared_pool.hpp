#pragma once

#include <optional>
#include <tensorhop/detail/queue/cache_index.hpp>
#include <tensorhop/detail/queue/call_record.hpp>
#include <tensorhop/detail/queue/topic.hpp>

namespace tensorhop::detail {

/// One participant's view of all that is shared, and the rules for reclaiming it.
struct SharedPool {
  SharedPool(File file, const Identity& identity, std::string name)
      : region(std::move(file), identity, std::move(name)) {}
  SharedPool(const SharedPool&) = delete;
  SharedPool& operator=(const SharedPool&) = delete;
  ~SharedPool() = default;

  [[nodiscard]] Owner self() const noexcept { return owner::participant(participants.self()); }
  [[nodiscard]] Header& header() const noexcept { return region.header(); }
  [[nodiscard]] const std::string& label() const noexcept { return region.label(); }
  [[nodiscard]] nanoseconds allocate_timeout() const noexcept {
    return nanoseconds(region.identity().allocate_timeout);
  }

  [[nodiscard]] Ring ring(RingState& state, Owner owner) const noexcept {
    return {state, owner, region, participants, leases, ready_sets};
  }

  [[nodiscard]] Topic topic(TopicState& state, Owner owner) const noexcept {
    return {state, owner, region, participants, leases, ready_sets};
  }

  /// For whoever has just locked a gate: the index of its cache, repaired. Empty if it has none.
  std::optional<CacheIndex> enter_cache(std::uint32_t gate, const LockGuard& guard) const {
    Shared<ParticipantId>& stuck = header().cache_gates[gate].stuck;
    if (stuck.load() != 0) [[unlikely]]
      stuck.store(0);
    std::optional<CacheIndex> index;
    if (const Entry entry = directory.at(first_cache_anchor + gate)) {
      index.emplace(region, leases, directory.content<CacheState>(entry), entry.owner);
      if (guard.needs_repair()) [[unlikely]]
        index->repair();
    }
    return index;
  }

  [[nodiscard]] bool has_ended(Owner owner) const {
    switch (owner::kind_of(owner)) {
      case owner::Kind::anchored:
        return !directory.is_current(owner);
      case owner::Kind::attempt:
        return attempt_has_ended(directory, participants, owner);
      default:
        return participants.is_gone(owner::participant_of(owner));
    }
  }

  /// Whether a GPU may still be writing to a dead participant's block.
  [[nodiscard]] bool device_may_write(LeaseId lease, Owner owner) const {
    const ParticipantId id = owner::participant_of(owner);
    return owner::kind_of(owner) == owner::Kind::participant && participants.lingers(id) &&
           participants.may_still_write(
               id, LeaseTable::arena_of(leases.records()[leases.block_of(lease)]));
  }

  /// Whether the name goes with its last endpoint.
  [[nodiscard]] bool is_temporary(const Entry& entry) const {
    const std::uint32_t anchor = owner::anchor_of(entry.owner);
    return is_anchor_of(NameKind::topic, anchor) ||
           (is_anchor_of(NameKind::channel, anchor) &&
            directory.content<RingState>(entry).temporary.load() != 0);
  }

  /// Frees a temporary name and its messages, if no endpoint has a lease on its block. It needs the
  /// pool lock. After a death half-way, the repair of that lock starts again.
  void remove_if_abandoned(const Entry& entry) const;

  /// The same for each name that an endpoint has left since the last time.
  void remove_abandoned_names() const {
    directory.drain_left([this](const Entry& entry) { remove_if_abandoned(entry); });
  }

  /// Frees the leases of every owner that is known to have ended. It needs the pool lock.
  void sweep() const;

  /// For an owner that has ended without a death. It takes no lock.
  void ask_for_sweep() const noexcept {
    header().sweep_wanted.exchange(1);
    wake_first_waiters(region);
  }

  /// Frees what is released, and what was held by those known to be dead. It needs the pool lock.
  void reclaim() const;

  /// Makes sure that `LeaseTable::add_lease` can be called this many times. It needs the pool lock.
  void make_room_for_leases(std::size_t count, LeaseUse use = LeaseUse::library) const {
    leases.collect();
    if (!leases.has_room_for(count, use)) [[unlikely]] {
      participants.probe_all();
      reclaim();
    }
    leases.reserve_leases(count, use);
  }

  Region region;
  Participants participants{region};
  ReadySets ready_sets{region, participants};
  LeaseTable leases{region};
  Parcels parcels{participants, leases};
  Directory directory{region, leases};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/pool/shared_pool_cold.ipp>
#endif
