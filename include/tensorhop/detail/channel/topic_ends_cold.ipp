#pragma once

#include <tensorhop/detail/channel/topic_ends.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD BroadcastingEnd::BroadcastingEnd(Attachment& pool, std::string_view name,
                                                std::string_view signature, std::size_t history,
                                                std::optional<std::size_t> broadcasters)
    : TopicEnd(pool, name, signature, Role::producer) {
  check_range(label_, ApiName{"BroadcastOptions::history"}, history, 0, max_subscriber_depth);
  check_range(label_, words.option, broadcasters, 1, max_producers);
  choose_producers(broadcasters);
  if (const auto length = static_cast<std::uint32_t>(history); length > state().history.load()) {
    with_cells_for(length, [&](const LockGuard& lock) { topic_.raise_history(length, lock); });
  }
  join();
}

TENSORHOP_COLD bool BroadcastingEnd::has_subscribers(std::size_t count) const {
  if (closed_) fail_closed();
  check_range(label_, "the count of subscribers", count, 0, max_subscribers);
  return known_subscribers() >= count && subscribers() >= count;
}

TENSORHOP_COLD bool BroadcastingEnd::wait_for_subscribers(std::size_t count, Deadline& deadline) {
  pool().mark_ready();
  return !deadline.stopped() &&
         (has_subscribers(count) || waiter_.wait(
                                        state().emptied.sleepers, deadline, [] { return false; },
                                        [&] { return has_subscribers(count); }));
}

TENSORHOP_COLD std::string BroadcastingEnd::held_up_by() const {
  const Topic::Fullest fullest = topic_.soonest_full(false);
  if (fullest.position > state().tail.load()) return {};
  const ParticipantId id = state().subscriptions[fullest.index].participant.load();
  return detail::join({"subscriber ", fullest.index, pool().participants.describe(id), " has ",
                       topic_.lag(fullest.index), " unread"});
}

TENSORHOP_COLD void BroadcastingEnd::recover_from_deaths() {
  const std::uint64_t deaths = pool().participants.deaths();
  if (deaths_seen_ != deaths && deaths_seen_.exchange(deaths) != deaths) topic_.recover();
}

[[gnu::noinline]] TENSORHOP_COLD bool BroadcastingEnd::wait_for_room(Deadline& deadline) {
  if (const std::uint32_t fullest = topic_.soonest_full(false).index; fullest != Topic::nobody) {
    stand_back(deadline, state().subscriptions[fullest].depth.load(), head_start);
  }
  return waiter_.wait(
      state().emptied.sleepers, deadline, [this] { return topic_.has_room(); },
      [this] { return is_ready(); });
}

TENSORHOP_COLD SubscribingEnd::SubscribingEnd(Attachment& pool, std::string_view name,
                                              std::string_view signature, std::size_t depth,
                                              bool drops)
    : TopicEnd(pool, name, signature, Role::consumer) {
  check_range(label_, ApiName{"SubscribeOptions::depth"}, depth, 1, max_subscriber_depth);
  if (drops) pool.header().had_lossy_subscriber.store(1);
  const auto length = static_cast<std::uint32_t>(depth);
  for (const bool last_try : {false, true}) {
    if (last_try) pool.participants.probe_all();
    if (topic_.drop_the_dead()) topic_.tidy();
    with_cells_for(length, [&](const LockGuard& lock) {
      subscription_ = topic_.subscribe(length, drops, lock);
    });
    if (subscription_ == Topic::nobody) continue;
    pool.ready_sets.notify_all(state().emptied);  // A broadcaster may be counting subscribers.
    return;
  }
  fail(Errc::limit_exceeded, {label(), " has its limit of ", max_subscribers,
                              " subscribers. Close some, or relay to a second topic."});
}

TENSORHOP_COLD SubscribingEnd::~SubscribingEnd() {
  leave_selectors();
  if (pool().birthplace.inherited()) return;
  try {
    topic_.unsubscribe(subscription_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the pool's next use reports damage
  }
}

[[gnu::noinline]] TENSORHOP_COLD bool SubscribingEnd::wait_for_message(Deadline& deadline) {
  return wait_until(deadline, [this] { return has_message(); });
}

}  // namespace tensorhop::detail
