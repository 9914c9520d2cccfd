#pragma once

#include <tensorhop/detail/memory/region.hpp>

/// Waking those who wait for a release. It takes no lock.
namespace tensorhop::detail {

/// Makes a selector's descriptor readable. The knock comes before the note of it, so a process that
/// dies or stops in between keeps nobody else from knocking. The note fails if the knock may have
/// been answered.
[[gnu::noinline]] inline void knock(const Region& region, ReadySet& set) noexcept {
  const std::uint64_t turn = set.turn.load();
  if (turn % 2 != 0) return;
  if (!region.knocker().knock(set.door.load())) return set.sentry.notify_all();
  set.turn.replace(turn, turn + 1);
}

/// Tells a selector to ask the source that has this watch.
inline void mark(const Region& region, Watch watch) noexcept {
  ReadySet& set = region.ready_set(watch);
  set.ids().add(watch % max_selector_sources);
  set.event.notify_all();
  if (set.door.load() != 0) knock(region, set);
}

inline void wake(const Region& region, RoomWaiter& waiter) noexcept {
  waiter.event.notify_one();
  if (const Watch watch = waiter.watch.load()) mark(region, watch);
}

/// Says that memory may have become free. The first waiter of each arena hands it out.
[[gnu::noinline]] inline void wake_first_waiters(const Region& region) noexcept {
  RoomState& room = region.header().room;
  for (const Shared<std::uint16_t>& number : room.first) {
    const std::uint32_t index = number.load() - 1U;
    if (index < max_room_waiters) wake(region, room.waiters[index]);
  }
}

}  // namespace tensorhop::detail
