#pragma once

#include <tensorhop/detail/lease/lock.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD void LockGuard::wake_heir(SharedLock& lock) noexcept {
  futex_wake_all(lock.holder);
}

[[gnu::noinline]] TENSORHOP_COLD LockGuard::Contest LockGuard::contend(
    SharedLock& lock, const Participants& participants, Deadline& deadline) noexcept {
  constexpr int spins = 200;
  constexpr int yields = 2;
  for (int turn = 0; turn < spins + yields; ++turn) {
    const ParticipantId holder = lock.holder.load();
    const bool free = holder == 0 || participants.is_gone(holder);
    if (free && lock.heir.load() == 0 && lock.holder.replace(holder, participants.self())) {
      return {&lock, holder};
    }
    turn < spins ? relax() : yield_cpu();
  }
  return wait_for_turn(lock, participants, deadline);
}

TENSORHOP_COLD LockGuard::Contest LockGuard::wait_for_turn(SharedLock& lock,
                                                           const Participants& participants,
                                                           Deadline& deadline) noexcept {
  const nanoseconds since = now();
  const std::int64_t own = since.count();
  const ScopeExit resign([&] {
    if (lock.heir.load() == own) lock.heir.replace(own, 0);
  });
  Deadline at_least(brief);
  Backoff backoff(2 * tick);
  std::int64_t absent_heir = 0;
  nanoseconds absent_since = since;
  for (bool last_look = false;;) {
    const ParticipantId holder = lock.holder.load();
    const bool free = holder == 0 || participants.is_gone(holder);
    const std::int64_t heir = lock.heir.load();
    if (free && (heir == 0 || heir == own || last_look)) {
      if (lock.holder.replace(holder, participants.self())) return {&lock, holder};
      continue;
    }
    const nanoseconds time = now();
    if (time - since >= long_wait && (heir == 0 || heir > own)) {
      lock.heir.replace(heir, own);
      continue;
    }
    if (!free || std::exchange(absent_heir, heir) != heir) absent_since = time;
    if (time - absent_since >= heirs_time) {
      lock.heir.replace(heir, 0);
      continue;
    }

    participants.keep_watch(time);
    const nanoseconds left = std::max(deadline.left(time), at_least.left(time));
    const bool giving_up = left == over || deadline.stopped();
    if (!free && (heir == own || giving_up) && participants.probe(holder)) {
      last_look = giving_up;
    } else if (giving_up) {
      if (std::exchange(last_look, true)) return {nullptr, holder};
    } else if (heir == own) {
      backoff.sleep_on(lock.holder, static_cast<std::uint32_t>(holder), std::min(left, tick));
    } else {
      backoff.sleep(free ? std::min(left, heirs_time) : left);
    }
  }
}

}  // namespace tensorhop::detail
