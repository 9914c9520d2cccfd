#pragma once

#include <pthread.h>

#include <tensorhop/detail/os/cpu.hpp>
#include <tensorhop/detail/sync/deadline.hpp>

namespace tensorhop::detail {

/// A lock in shared memory that the kernel releases when its holder dies.
///
/// A `SharedLock` names a participant of a pool. A mailbox's users need not be in one: they may
/// outnumber its participants, or have lost the right to open it.
class alignas(cache_line) RobustMutex {
 public:
  enum class Taken : std::uint8_t { no, yes, from_the_dead };

  /// Call it once, before any other process has the memory.
  void create() noexcept {
    pthread_mutexattr_t kind;
    ::pthread_mutexattr_init(&kind);
    ::pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    ::pthread_mutex_init(&mutex_, &kind);
    ::pthread_mutexattr_destroy(&kind);
  }

  /// If its new holder dies too, the next one also has it from the dead.
  [[nodiscard]] Taken lock(nanoseconds limit) noexcept {
    int error = ::pthread_mutex_trylock(&mutex_);
    // It is mostly held for less time than a sleep costs.
    for (int spins = 64; error == EBUSY && spins != 0; --spins) {
      relax();
      error = ::pthread_mutex_trylock(&mutex_);
    }
    if (error == EBUSY && limit != over) {
      const timespec end = to_timespec(std::chrono::system_clock::now().time_since_epoch() + limit);
      error = ::pthread_mutex_timedlock(&mutex_, &end);
    }
    if (error != 0 && (error != EOWNERDEAD || ::pthread_mutex_consistent(&mutex_) != 0)) {
      return Taken::no;
    }
    step();
    return error == 0 ? Taken::yes : Taken::from_the_dead;
  }

  void unlock() noexcept {
    ::pthread_mutex_unlock(&mutex_);
    step();
  }

 private:
  pthread_mutex_t mutex_;
};
static_assert(sizeof(RobustMutex) == 64);

}  // namespace tensorhop::detail
