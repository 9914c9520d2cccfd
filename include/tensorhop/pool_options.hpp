#pragma once

#include <chrono>
#include <cstddef>

namespace tensorhop {

struct PoolOptions {
  /// Payload bytes, rounded up to 256. They take memory only once used. 0 is half of what the
  /// machine or container has, and for a named pool no more than its folder has free.
  std::size_t capacity = 0;
  /// How long every participant waits for room, or for a lock that a stopped process holds.
  std::chrono::nanoseconds allocate_timeout = std::chrono::seconds(10);
  /// The permissions of the pool's file, whatever the umask. 0660 lets its group in.
  unsigned mode = 0600;
};

}  // namespace tensorhop
