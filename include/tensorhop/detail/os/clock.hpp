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

class TENSORHOP_PER_COPY ClockShift {
 public:
  /// How far this process's `steady_clock` is ahead of the machine's.
  static nanoseconds get() noexcept {
    // This pairs with the release in `learn`, which publishes the shift.
    if (!known_.load(std::memory_order_acquire)) [[unlikely]]
      learn();
    return nanoseconds(shift_.load(std::memory_order_relaxed));
  }

 private:
  [[gnu::cold, gnu::noinline]] static void learn() noexcept {
    // A forked child may start in another namespace.
    [[maybe_unused]] static const int registered =
        ::pthread_atfork(nullptr, nullptr, [] { known_.store(false); });
    constexpr std::uint32_t machines_namespace = 0xefff'fffa;  // Linux gives the first this number.
    const std::uint32_t own = own_namespace("time");
    if (own == machines_namespace) {
      shift_.store(0, std::memory_order_relaxed);
    } else if (own == own_namespace("time_for_children")) {
      // The file tells of the namespace for children. If that is another, the parent's shift stays.
      const std::string text = read_text(own_thread_folder() + "/timens_offsets");
      long long seconds = 0;
      long long rest = 0;
      // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers
      if (std::sscanf(text.c_str(), "%*s %lld %lld", &seconds, &rest) == 2) {
        shift_.store(seconds * 1'000'000'000 + rest, std::memory_order_relaxed);
      }
    }
    known_.store(true, std::memory_order_release);
  }

  static inline constinit std::atomic<bool> known_{false};
  static inline constinit std::atomic<std::int64_t> shift_{0};
};

inline nanoseconds read_clock(clockid_t clock) noexcept {
  timespec time{};
  ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec) - ClockShift::get();
}

/// The machine's monotonic clock. Reading it takes no system call.
inline nanoseconds now() noexcept { return read_clock(CLOCK_MONOTONIC); }

/// The same clock, up to a few milliseconds behind, and cheaper.
inline nanoseconds roughly_now() noexcept { return read_clock(CLOCK_MONOTONIC_COARSE); }

/// A time of `now()`, as this process's own code would read it. It saturates.
inline std::chrono::steady_clock::time_point to_steady(nanoseconds time) noexcept {
  using Point = std::chrono::steady_clock::time_point;
  std::int64_t shifted = 0;
  if (__builtin_add_overflow(time.count(), ClockShift::get().count(), &shifted))
    return Point::max();
  return Point(nanoseconds(shifted));
}

}  // namespace tensorhop::detail
