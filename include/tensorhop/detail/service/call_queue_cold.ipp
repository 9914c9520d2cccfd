#pragma once

#include <tensorhop/detail/service/call_queue.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool CallQueue::has_call(ServerId server) const {
  const auto routes = current_router();
  for (std::uint32_t level = 0; level < priority_levels; ++level) {
    if (const auto found = lane(level); found && found->oldest()) return true;
  }
  return routes && routes->has_entry(desk_of(server));
}

TENSORHOP_COLD std::optional<Router> CallQueue::current_router() const {
  const auto routes = router();
  Deadline at_once(over);
  return routes && routes->size() != 0 && routes->refresh(at_once) ? routes : std::nullopt;
}

[[gnu::noinline]] TENSORHOP_COLD bool CallQueue::has_wanted(std::uint64_t limit) const {
  const nanoseconds time = now();
  const std::uint64_t withdrawals = service_->state().withdrawals.load();
  if (time < exact_until_.load() && withdrawals == exact_at_) return true;
  const std::size_t entries = size();
  const std::size_t queued = count_calls(*service_).queued;
  exact_at_ = withdrawals;
  exact_until_ = queued >= entries ? time + std::chrono::microseconds(200) : over;
  return queued >= limit;
}

[[gnu::noinline]] TENSORHOP_COLD std::optional<std::uint32_t> CallQueue::claim_by_priority(
    ServerId server) {
  for (std::optional<Router> routes = current_router();;) {
    std::array<Front, priority_levels> fronts;
    std::optional<std::uint32_t> chosen;
    for (std::uint32_t level = priority_levels; level-- > 0;) {
      const auto found = lane(level);
      const auto common = found ? found->oldest() : std::nullopt;
      const auto own = routes ? routes->oldest(desk_of(server), level) : std::nullopt;
      fronts[level] = {common || own, own && (!common || *own <= *common)};
      if (fronts[level].waits && (!chosen || passes_[level] >= most_passes)) chosen = level;
    }
    if (!chosen) return std::nullopt;
    std::optional<std::uint32_t> call;
    if (Deadline at_once(over); routes && fronts[*chosen].routed) {
      if (!routes->claim(server, *chosen, at_once, call)) routes.reset();
    } else if (const auto found = lane(*chosen)) {
      call = found->claim();
    }
    if (!call) continue;
    for (std::uint32_t level = 0; level < priority_levels; ++level) {
      const std::uint32_t before = passes_[level];
      const std::uint32_t after = fronts[level].waits && level != *chosen ? before + 1 : 0;
      if (after != before) passes_[level] = after;
    }
    return call;
  }
}

}  // namespace tensorhop::detail
