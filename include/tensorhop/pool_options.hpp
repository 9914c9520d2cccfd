#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <cstddef>

namespace tensorhop {

/// The options of a pool, which its creator chooses for all.
struct PoolOptions {
  /// The bytes that buffers may take, rounded up to 256. They take memory only once used. 0 is half
  /// of the lesser of RAM and the cgroup's limit, lowered to fit `ulimit -v` and, for a named pool,
  /// the free space in its folder. Channels' rings and calls' records lie outside it, but a message
  /// too large for its slot or record counts against it.
  std::size_t capacity = 0;
  /// How long every participant waits for room, or for a lock that a stopped process holds.
  std::chrono::nanoseconds allocate_timeout = std::chrono::seconds(10);
  /// The permissions of the pool's file, whatever the umask. 0660 lets its group in.
  unsigned mode = 0600;
};

}  // namespace tensorhop

#endif  // C++20
