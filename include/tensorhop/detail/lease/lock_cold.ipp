#pragma once

#include <tensorhop/detail/lease/lock.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD void LockGuard::wake_heir(SharedLock& lock) noexcept {
  futex_wake_all(lock.holder);
}

[[gnu::noinline]] TENSORHOP_COLD LockGuard::Contest LockGuard::contend(
    SharedLock& lock, const Participants& participants, Deadline& deadline) noexcept {
  LockGuard guard(lock);
  guard.spin_and_wait(participants, deadline);
  return {std::exchange(guard.lock_, nullptr), guard.holder_};
}

TENSORHOP_COLD bool LockGuard::is_free(const Participants& participants) noexcept {
  holder_ = lock_->holder.load();
  return holder_ == 0 || participants.is_gone(holder_);
}

TENSORHOP_COLD void LockGuard::spin_and_wait(const Participants& participants,
                                             Deadline& deadline) noexcept {
  constexpr int spins = 200;
  constexpr int yields = 2;
  for (int turn = 0; turn < spins + yields; ++turn) {
    if (is_free(participants) && lock_->heir.load() == 0 &&
        lock_->holder.replace(holder_, participants.self())) {
      return;
    }
    turn < spins ? relax() : yield_cpu();
  }
  if (!wait_for_turn(participants, deadline)) lock_ = nullptr;
}

TENSORHOP_COLD bool LockGuard::wait_for_turn(const Participants& participants,
                                             Deadline& deadline) noexcept {
  const nanoseconds since = now();
  const std::int64_t own = since.count();
  const ScopeExit resign([&] {
    if (lock_->heir.load() == own) lock_->heir.replace(own, 0);
  });
  Deadline at_least(brief);
  Backoff backoff(2 * tick);
  std::int64_t absent_heir = 0;
  nanoseconds absent_since = since;
  for (bool last_look = false;;) {
    const bool free = is_free(participants);
    const std::int64_t heir = lock_->heir.load();
    if (free && (heir == 0 || heir == own || last_look)) {
      if (lock_->holder.replace(holder_, participants.self())) return true;
      continue;
    }
    const nanoseconds time = now();
    if (time - since >= long_wait && (heir == 0 || heir > own)) {
      lock_->heir.replace(heir, own);
      continue;
    }
    if (!free || std::exchange(absent_heir, heir) != heir) absent_since = time;
    if (time - absent_since >= heirs_time) {
      lock_->heir.replace(heir, 0);
      continue;
    }

    participants.keep_watch(time);
    const nanoseconds left = std::max(deadline.left(time), at_least.left(time));
    const bool giving_up = left == over || deadline.stopped();
    if (!free && (heir == own || giving_up) && participants.probe(holder_)) {
      last_look = giving_up;
    } else if (giving_up) {
      if (std::exchange(last_look, true)) return false;
    } else if (heir == own) {
      backoff.sleep_on(lock_->holder, static_cast<std::uint32_t>(holder_), std::min(left, tick));
    } else {
      backoff.sleep(free ? std::min(left, heirs_time) : left);
    }
  }
}

}  // namespace tensorhop::detail
