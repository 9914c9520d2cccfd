#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <tensorhop/detail/os/machine.hpp>

/// A monotonic clock on which all processes agree, so that a time can go into shared memory.
///
/// A time namespace shifts the monotonic clock of its processes. This one takes the shift away.
namespace tensorhop::detail {

class ClockShift {
 public:
  /// How far this process's `steady_clock` is ahead of the machine's.
  static nanoseconds get() noexcept {
    // This pairs with the release in `learn`, which publishes the shift.
    if (!known_.load(std::memory_order_acquire)) [[unlikely]]
      learn();
    return nanoseconds(shift_.load(std::memory_order_relaxed));
  }

 private:
  [[gnu::cold]] static void learn() noexcept;

  static inline constinit std::atomic<bool> known_{false};
  static inline constinit std::atomic<std::int64_t> shift_{0};
};

/// The machine's monotonic clock. Reading it takes no system call.
inline nanoseconds now() noexcept {
  return std::chrono::steady_clock::now().time_since_epoch() - ClockShift::get();
}

/// The same clock, up to a few milliseconds behind, and cheaper.
inline nanoseconds roughly_now() noexcept {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec) - ClockShift::get();
}

/// A time of `now()`, as this process's own code would read it. It saturates.
inline std::chrono::steady_clock::time_point to_steady(nanoseconds time) noexcept {
  using Point = std::chrono::steady_clock::time_point;
  std::int64_t shifted = 0;
  if (__builtin_add_overflow(time.count(), ClockShift::get().count(), &shifted))
    return Point::max();
  return Point(nanoseconds(shifted));
}

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/os/clock_cold.ipp>
#endif
