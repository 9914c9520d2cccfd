#pragma once

#include <tensorhop/detail/channel/subscribing.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD SubscribingEnd::SubscribingEnd(Attachment& pool, std::string_view name,
                                              std::string_view signature, std::size_t depth,
                                              bool drops)
    : TopicEnd(pool, name, signature, Role::consumer) {
  check_range(label_, ApiName{"SubscribeOptions::depth"}, depth, 1, max_subscriber_depth);
  if (drops) pool.header().had_lossy_subscriber.store(1);
  subscribe(static_cast<std::uint32_t>(depth), drops);
  pool.ready_sets.notify_all(state().emptied);  // A broadcaster may be counting subscribers.
}

TENSORHOP_COLD SubscribingEnd::~SubscribingEnd() {
  leave_selectors();
  if (pool().birthplace.inherited()) return;
  try {
    topic_.unsubscribe(subscription_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the pool's next use reports damage
  }
}

TENSORHOP_COLD void SubscribingEnd::subscribe(std::uint32_t depth, bool drops) {
  for (const bool last_try : {false, true}) {
    if (last_try) pool().participants.probe_all();
    if (topic_.drop_the_dead()) topic_.tidy();
    with_cells_for(depth, [&](const LockGuard& lock) {
      subscription_ = topic_.subscribe(depth, drops, lock);
    });
    if (subscription_ != Topic::nobody) return;
  }
  fail(Errc::limit_exceeded, {label(), " has its limit of ", max_subscribers,
                              " subscribers. Close some, or relay to a second topic."});
}

[[gnu::noinline]] TENSORHOP_COLD bool SubscribingEnd::wait_for_message(Deadline& deadline) {
  return wait_until(deadline, [this] { return has_message(); });
}

}  // namespace tensorhop::detail
