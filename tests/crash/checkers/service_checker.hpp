#pragma once

// The invariants of services' queues, for a pool in which nothing is going on.

#include <set>
#include <tensorhop/detail/service/call_queue.hpp>

#include "crash/checkers/checker.hpp"

namespace crash {

class ServiceInspection {
 public:
  ServiceInspection(const hop::detail::Attachment& pool, const hop::detail::Entry& entry)
      : pool_(&pool),
        owner_(entry.owner),
        state_(&pool.directory.content<hop::detail::ServiceState>(entry)) {}

  void run() {
    using namespace hop::detail;
    if (state_->removed.load() != 0) return;
    lane(&state_->lane, 1);
    lane(part<LaneState>(ServicePart::low_lane), 0);
    lane(part<LaneState>(ServicePart::high_lane), 2);
    if (const auto* state = part<RoutesState>(ServicePart::routes)) routes(*state);
    for (std::uint32_t slab = 0; slab < pool_->header().call_slabs.load(); ++slab) {
      const Owner place = call_slab(pool_->directory, slab).service.load() - owner_;
      if (place >= ServiceSlabs::most) continue;
      require(state_->slabs.indices[place].load() == slab, "a service knows its slabs");
      for (std::uint32_t call = slab * calls_per_slab; call < (slab + 1) * calls_per_slab; ++call) {
        require(!waits(record(call)) || queued_.contains(call), "a call that waits is in a queue");
      }
    }
  }

 private:
  static void require(bool holds, const char* invariant) {
    if (!holds) throw Violation(std::string("violated: ") + invariant);
  }

  template <class State>
  [[nodiscard]] const State* part(hop::detail::ServicePart which) const {
    const hop::detail::LeaseId lease = state_->parts[static_cast<std::size_t>(which)].load();
    if (lease == 0) return nullptr;
    require(pool_->leases.owner_of(lease).load() == owner_, "a service keeps its blocks");
    return &pool_->directory.content<State>({pool_->leases.block_of(lease), owner_});
  }

  [[nodiscard]] const hop::detail::CallRecord& record(std::uint32_t call) const {
    using hop::detail::calls_per_slab;
    return call_slab(pool_->directory, call / calls_per_slab).records[call % calls_per_slab];
  }

  /// A call that is late, or was for one server that has gone, may have been dropped from its
  /// queue.
  [[nodiscard]] bool waits(const hop::detail::CallRecord& call) const {
    return call.state().phase() == hop::detail::CallState::queued && call.deadline.load() == 0 &&
           call.holder.load() != 0 && !pool_->participants.is_gone(call.holder.load()) &&
           !hop::detail::CallTraits::unpack(call.traits.load()).patient;
  }

  /// Returns whether the entry is that of a queued call.
  bool note(std::uint32_t call, std::uint32_t queue, std::uint64_t position) {
    const hop::detail::CallState state = record(call).state();
    if (state.phase() != hop::detail::CallState::queued ||
        state.whose() != hop::detail::Service::ticket(owner_, queue, position)) {
      return false;
    }
    require(queued_.insert(call).second, "a call is queued once");
    return true;
  }

  void lane(const hop::detail::LaneState* state, std::uint32_t level) {
    using namespace hop::detail;
    if (state == nullptr) return;
    const std::uint64_t head = state->head.load();
    const std::uint64_t tail = state->tail.load();
    require(head <= tail + 1 && tail + 1 - head <= max_service_calls + 1, "a lane is in order");
    for (std::uint64_t position = head; position <= tail; ++position) {
      const std::uint64_t entry = state->entries[position % max_service_calls].load();
      const bool written = entry / max_calls == position + 1;
      require(written || position == tail, "a lane has no gap");
      if (written) note(entry % max_calls, level, position);
    }
  }

  void routes(const hop::detail::RoutesState& state) {
    using namespace hop::detail;
    std::uint32_t waiting = 0;
    for (const RoutedCall& entry : std::span(state.calls, state.used.load())) {
      if (entry.order.load() == 0) continue;
      ++waiting;
      const auto order = static_cast<std::uint64_t>(entry.order.load());
      if (!note(entry.call.load(), Router::queue, order) || entry.pinned.load() != 0) continue;
      require(state.keys[entry.key.load()].key.load() == record(entry.call.load()).affinity.load(),
              "a key is kept while a call waits for it");
    }
    if (state.lock.holder.load() != 0) return;  // Its next holder derives the rest anew.
    require(state.waiting.load() == waiting, "a router counts its calls");
    for (std::uint32_t desk = 0; desk < state_->desks_used.load(); ++desk) lists(state, desk);
  }

  static void lists(const hop::detail::RoutesState& state, std::uint32_t desk) {
    std::uint32_t size = 0;
    for (std::uint32_t level = 0; level < hop::detail::priority_levels; ++level) {
      std::int64_t order = 0;
      for (std::uint32_t link = state.lists[desk].first[level].load(); link != 0; ++size) {
        const hop::detail::RoutedCall& entry = state.calls[link - 1];
        require(std::exchange(order, entry.order.load()) < entry.order.load(),
                "a desk's calls are in the order of their queueing");
        const hop::detail::ServerId pinned = entry.pinned.load();
        const auto server = pinned != 0 ? pinned : state.keys[entry.key.load()].server.load();
        require(hop::detail::desk_of(server) == desk && entry.level.load() == level,
                "a call waits at its server's desk");
        link = entry.next.load();
      }
    }
    require(size == state.lists[desk].size.load(), "a desk counts its calls");
  }

  const hop::detail::Attachment* pool_;
  hop::detail::Owner owner_;
  const hop::detail::ServiceState* state_;
  std::set<std::uint32_t> queued_;
};

inline void check_services(const hop::Pool& pool) {
  const hop::detail::Attachment& attachment = hop::detail::attachment_of(pool);
  attachment.directory.for_each(hop::detail::NameKind::service, [&](const auto& entry) {
    ServiceInspection(attachment, entry).run();
  });
}

}  // namespace crash
