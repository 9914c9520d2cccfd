#pragma once

#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

/// The one way to lock. If the lock came from a dead holder, repair what it guards before use.
///
/// Waiters spin, yield and then nap, and whoever comes first has the lock. That is fast, and not
/// fair, so the oldest of those that have waited long makes itself the heir. Then nobody else takes
/// the lock, and unlocking wakes the heir. One that leaves a free lock alone has been killed or
/// stopped, and loses its turn.
class LockGuard {
 public:
  /// Takes the lock only if its holder is known to be dead.
  struct FromTheDead {};
  /// Takes the lock only if nobody holds it, so it neither waits nor needs repair.
  struct IfFree {};

  [[gnu::always_inline]] LockGuard(SharedLock& lock, const Participants& participants,
                                   Deadline& deadline) noexcept
      : lock_(&lock) {
    if (lock.heir.load() != 0 || !lock.holder.replace(0, participants.self())) [[unlikely]] {
      const Contest contest = contend(lock, participants, deadline);
      lock_ = contest.lock;
      holder_ = contest.holder;
    }
  }

  LockGuard(SharedLock& lock, const Participants& participants, FromTheDead) noexcept
      : lock_(&lock), holder_(lock.holder.load()) {
    if (holder_ == 0 || !participants.is_gone(holder_) ||
        !lock.holder.replace(holder_, participants.self())) {
      lock_ = nullptr;
    }
  }

  LockGuard(SharedLock& lock, const Participants& participants, IfFree) noexcept
      : lock_(lock.heir.load() == 0 && lock.holder.replace(0, participants.self()) ? &lock
                                                                                   : nullptr) {}

  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;
  ~LockGuard() {
    if (lock_ == nullptr) return;
    lock_->holder.store(0);
    // The load may overtake the store. A wake that is missed so costs the heir one nap.
    if (lock_->heir.load() != 0) [[unlikely]]
      wake_heir(*lock_);
  }

  /// False if the deadline ended first.
  explicit operator bool() const noexcept { return lock_ != nullptr; }

  [[nodiscard]] bool needs_repair() const noexcept { return lock_ != nullptr && holder_ != 0; }

  /// Throws `timeout` if the lock was not taken. `object` names what it guards.
  void require(const Participants& participants, std::string_view object) const {
    if (lock_ != nullptr) return;
    fail(Errc::timeout, {object, ": gave up on a lock held by pid ", participants.pid_of(holder_),
                         ". That process is alive but not running: resume it or kill it."});
  }

 private:
  /// Even a `Wait` of zero allows this long, for a holder that has merely been preempted.
  static constexpr nanoseconds brief = std::chrono::milliseconds(20);

  static constexpr nanoseconds long_wait = std::chrono::microseconds(500);
  static constexpr nanoseconds heirs_time = std::chrono::milliseconds(4);

  struct Contest {
    SharedLock* lock;
    ParticipantId holder;
  };

  // These take no guard, so that the caller's can stay in registers.

  static void wake_heir(SharedLock& lock) noexcept;

  static Contest contend(SharedLock& lock, const Participants& participants,
                         Deadline& deadline) noexcept;

  static Contest wait_for_turn(SharedLock& lock, const Participants& participants,
                               Deadline& deadline) noexcept;

  SharedLock* lock_;
  ParticipantId holder_ = 0;  // the last one seen
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/lease/lock_cold.ipp>
#endif
