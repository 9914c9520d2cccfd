#pragma once

#include <tensorhop/detail/channel/subscribing.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD SubscribingEnd::SubscribingEnd(Attachment& pool, std::string_view name,
                                              std::string_view signature, std::size_t depth,
                                              bool drops)
    : open_(pool, name, signature),
      peers_(open_.broadcasters, Role::producer, Peers::Past::skipped) {
  open_.check_range(ApiName{"SubscribeOptions::depth"}, depth, 1, max_subscriber_depth);
  if (drops) pool.header().had_lossy_subscriber.store(1);
  subscribe(static_cast<std::uint32_t>(depth), drops);
  pool.ready_sets.notify_all(state().emptied);  // A broadcaster may be counting subscribers.
}

TENSORHOP_COLD SubscribingEnd::~SubscribingEnd() {
  leave_selectors();
  if (pool().birthplace.inherited()) return;
  try {
    open_.topic.unsubscribe(index_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the pool's next use reports damage
  }
}

TENSORHOP_COLD void SubscribingEnd::subscribe(std::uint32_t depth, bool drops) {
  for (const bool last_try : {false, true}) {
    if (last_try) pool().participants.probe_all();
    if (open_.topic.drop_the_dead()) open_.topic.tidy();
    open_.with_cells_for(
        depth, [&](const LockGuard& lock) { index_ = open_.topic.subscribe(depth, drops, lock); });
    if (index_ != Topic::nobody) return;
  }
  fail(Errc::limit_exceeded, {label(), " has its limit of ", max_subscribers,
                              " subscribers. Close some, or relay to a second topic."});
}

[[gnu::noinline]] TENSORHOP_COLD bool SubscribingEnd::wait_for_message(Deadline& deadline) {
  bool ended = false;
  const auto has_message = [this] { return open_.topic.has_message(index_); };
  const auto settled = [&] {
    const Peers::Verdict senders = peers_.judge();
    if (senders.kind == Peers::Verdict::lost && !has_message()) {
      peers_.report(
          senders,
          {label(), ": a broadcaster", pool().participants.describe(senders.who),
           " died or left without close(), ",
           senders.replaced
               ? Peers::after_replacement
               : "and none remains. Start another, and call expect_replacement() to wait for it."});
    }
    return ended = senders.kind == Peers::Verdict::ended && drained();
  };
  return open_.waiter.wait(state().filled.sleepers, deadline, has_message, settled) && !ended;
}

}  // namespace tensorhop::detail
