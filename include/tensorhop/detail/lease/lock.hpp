#pragma once

#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

/// The one way to lock. If the lock came from a dead holder, repair what it guards before use.
///
/// Unlocking is a plain store and wakes nobody: waiters spin, yield, and then nap.
class LockGuard {
 public:
  /// Takes the lock only if its holder is known to be dead.
  struct FromTheDead {};

  LockGuard(SharedLock& lock, const Participants& participants, Deadline& deadline) noexcept
      : lock_(&lock) {
    if (!lock.holder.replace(0, participants.self())) [[unlikely]]
      contend(participants, deadline);
  }

  LockGuard(SharedLock& lock, const Participants& participants, FromTheDead) noexcept
      : lock_(&lock), holder_(lock.holder.load()) {
    if (holder_ == 0 || !participants.is_gone(holder_) ||
        !lock.holder.replace(holder_, participants.self())) {
      lock_ = nullptr;
    }
  }

  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;
  ~LockGuard() {
    if (lock_ != nullptr) lock_->holder.store(0);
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

  [[gnu::noinline]] void contend(const Participants& participants, Deadline& deadline) noexcept {
    constexpr int spins = 200;
    constexpr int yields = spins + 2;
    Deadline at_least(brief);
    Backoff backoff;
    for (int turn = 0;; turn = std::min(turn + 1, yields)) {
      holder_ = lock_->holder.load();
      if (holder_ == 0 || participants.is_gone(holder_, turn == yields)) {
        if (lock_->holder.replace(holder_, participants.self())) return;
      } else if (turn < spins) {
        relax();
      } else if (turn < yields) {
        yield_cpu();
      } else {
        const nanoseconds time = now();
        const nanoseconds left = std::max(deadline.left(time), at_least.left(time));
        if (left == over || deadline.stopped()) break;
        backoff.sleep(left);
      }
    }
    lock_ = nullptr;
  }

  SharedLock* lock_;
  ParticipantId holder_ = 0;  // the last one seen
};

}  // namespace tensorhop::detail
