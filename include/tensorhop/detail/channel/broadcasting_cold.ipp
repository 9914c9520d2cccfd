#pragma once

#include <tensorhop/detail/channel/broadcasting.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD BroadcastingEnd::BroadcastingEnd(Attachment& pool, std::string_view name,
                                                std::string_view signature, std::size_t history,
                                                std::optional<std::size_t> broadcasters)
    : open_(pool, name, signature) {
  open_.check_range(ApiName{"BroadcastOptions::history"}, history, 0, max_subscriber_depth);
  if (broadcasters) choose_broadcasters(*broadcasters);
  if (const auto length = static_cast<std::uint32_t>(history); length > state().history.load()) {
    open_.with_cells_for(length,
                         [&](const LockGuard& lock) { open_.topic.raise_history(length, lock); });
  }
  join();
}

TENSORHOP_COLD BroadcastingEnd::~BroadcastingEnd() {
  leave_selectors();
  if (pool().birthplace.inherited() || closed_) return;
  if (std::uncaught_exceptions() > exceptions_) mark_failed();
  open_.broadcasters.leave(index_);
  pool().ready_sets.notify_all(state().filled);
}

TENSORHOP_COLD void BroadcastingEnd::close() noexcept {
  pool().mark_ready();
  if (closed_.exchange(true)) return;
  open_.broadcasters.close(index_);
  pool().ready_sets.notify_all(state().filled);
  pool().ready_sets.notify_all(state().emptied);  // Other threads may be sending.
}

TENSORHOP_COLD bool BroadcastingEnd::has_subscribers(std::size_t count) const {
  check_open();
  open_.check_range("the count of subscribers", count, 0, max_subscribers);
  return known_subscribers() >= count && subscribers() >= count;
}

TENSORHOP_COLD bool BroadcastingEnd::wait_for_subscribers(std::size_t count, Deadline& deadline) {
  pool().mark_ready();
  return !deadline.stopped() &&
         (has_subscribers(count) || open_.waiter.wait(
                                        state().emptied.sleepers, deadline, [] { return false; },
                                        [&] { return has_subscribers(count); }));
}

TENSORHOP_COLD std::string BroadcastingEnd::held_up_by() const {
  const Topic::Fullest fullest = open_.topic.soonest_full(false);
  if (fullest.position > state().tail.load()) return {};
  const ParticipantId id = state().subscriptions[fullest.index].participant.load();
  return detail::join({"subscriber ", fullest.index, pool().participants.describe(id), " has ",
                       open_.topic.lag(fullest.index), " unread"});
}

TENSORHOP_COLD void BroadcastingEnd::choose_broadcasters(std::size_t count) const {
  open_.check_range(ApiName{"BroadcastOptions::broadcasters"}, count, 1, max_producers);
  open_.broadcasters.choose_producers(count);
  if (const std::size_t fixed = open_.broadcasters.fixed_producers().value_or(count);
      fixed != count) {
    fail(Errc::incompatible, {label(), " has ", fixed, " broadcasters, not ", count,
                              ". Give each the same value, or leave it unset."});
  }
}

TENSORHOP_COLD void BroadcastingEnd::join() {
  try {
    const PoolLock lock(pool());
    const std::uint64_t losses = state().members.losses.load();
    index_ = open_.broadcasters.join(Role::producer, label());
    if (state().members.losses.load() != losses) pool().ready_sets.notify_all(state().filled);
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
    fail(Errc::closed,
         {label(), ": its stream has ended. Use another name, or close its other ",
          "endpoints first; or raise ", ApiName{"BroadcastOptions::broadcasters"}, "."});
  }
  closed_ = index_ == Members::after_the_end;
}

TENSORHOP_COLD void BroadcastingEnd::recover_from_deaths() {
  const std::uint64_t deaths = pool().participants.deaths();
  if (deaths_seen_ != deaths && deaths_seen_.exchange(deaths) != deaths) open_.topic.recover();
}

TENSORHOP_COLD void BroadcastingEnd::stand_back(const Deadline& deadline) const {
  const Topic::Fullest fullest = open_.topic.soonest_full(false);
  if (fullest.index == Topic::nobody || deadline.timeout() == over ||
      state().emptied.sleepers.last_woken_from_this_cpu()) {
    return;
  }
  const std::uint32_t depth = state().subscriptions[fullest.index].depth.load();
  if (depth < 16) return;
  for (const nanoseconds end = now() + head_start; now() < end;) relax();
}

[[gnu::noinline]] TENSORHOP_COLD bool BroadcastingEnd::wait_for_room(Deadline& deadline) {
  stand_back(deadline);
  return open_.waiter.wait(
      state().emptied.sleepers, deadline, [this] { return open_.topic.has_room(); },
      [this] { return is_ready(); });
}

}  // namespace tensorhop::detail
