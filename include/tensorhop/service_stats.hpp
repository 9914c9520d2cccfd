#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace tensorhop {

/// Times, counted in buckets whose bounds double from a microsecond to about a minute.
struct Histogram {
  /// The number of buckets.
  static constexpr std::size_t size = 28;

  /// The longest time that a bucket takes. The last has no bound.
  static constexpr std::chrono::nanoseconds bound(std::size_t bucket) noexcept {
    if (bucket >= size - 1) return std::chrono::nanoseconds::max();
    return std::chrono::microseconds(std::int64_t{1} << bucket);
  }

  /// The bound of the bucket by which this fraction of the times is reached; 0 if there are none.
  [[nodiscard]] constexpr std::chrono::nanoseconds quantile(double fraction) const noexcept {
    std::uint64_t below = 0;
    for (std::size_t bucket = 0; bucket < size; ++bucket) {
      below += buckets[bucket];
      const bool reached = static_cast<double>(below) >= fraction * static_cast<double>(count);
      if (below != 0 && (reached || below == count)) return bound(bucket);
    }
    return std::chrono::nanoseconds(0);
  }

  /// How many times fell in each bucket. Each time is in one.
  std::array<std::uint64_t, size> buckets{};
  /// How many times there are in all.
  std::uint64_t count = 0;
  /// The sum of those times.
  std::chrono::nanoseconds sum{0};
};

/// A service's figures, from all its clients and servers. A call is counted once, in the way that
/// its caller saw it end.
struct ServiceStats {
  /// The servers that it has now.
  std::size_t servers = 0;
  /// Calls that wait for a server now.
  std::size_t queued = 0;
  /// Calls that a server has taken, and not yet ended.
  std::size_t running = 0;

  /// Calls that succeeded.
  std::uint64_t completed = 0;
  /// Calls that failed by the handler's error, or for the loss of a server.
  std::uint64_t failed = 0;
  /// Calls that ran out of time.
  std::uint64_t timed_out = 0;
  /// Calls that were cancelled, with the futures and streams that were dropped before their end.
  std::uint64_t cancelled = 0;
  /// Calls refused for a limit, for a request that does not fit the declared inputs, or with
  /// `overloaded`.
  std::uint64_t refused = 0;

  /// The time from submission until a server takes the call. Each retry counts anew.
  Histogram queue_time{};
  /// The time from then until that server ends it.
  Histogram run_time{};
};

}  // namespace tensorhop

#endif  // C++20
