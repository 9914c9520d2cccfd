#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace tensorhop {

/// The first process to give an option chooses it for all. Later ones leave it out, or must agree.
struct CacheOptions {
  /// In bytes of the pool, for keys and values together. 0 is a quarter of the pool.
  std::size_t capacity = 0;
  /// How long an entry lasts after its `put`, however often it is found.
  std::optional<std::chrono::nanoseconds> ttl{};
};

/// For all processes together, since the cache was made.
struct CacheStats {
  std::size_t entries = 0;
  std::size_t bytes = 0;  ///< A buffer counts whole, and once, however many entries refer to it.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;     ///< `find_or_compute` counts one only when it computes.
  std::uint64_t evictions = 0;  ///< for want of room, in the cache or in the pool
  std::size_t capacity = 0;
};

}  // namespace tensorhop
