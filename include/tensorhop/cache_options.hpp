#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace tensorhop {

/// The options of a `Cache`. The first process to give one chooses it for all. Later ones leave it
/// out, or must agree.
struct CacheOptions {
  /// The bytes of the pool that keys and values may take together. 0 is a quarter of the pool.
  std::size_t capacity = 0;
  /// How long an entry lasts after its `put`, however often it is found. Unset, it does not expire.
  std::optional<std::chrono::nanoseconds> ttl{};
};

/// A cache's figures, for all processes together, since it was made.
struct CacheStats {
  std::size_t entries = 0;      ///< The entries that it has now.
  std::size_t bytes = 0;        ///< Their size, with each buffer counted whole and once.
  std::uint64_t hits = 0;       ///< Look-ups that found their key.
  std::uint64_t misses = 0;     ///< The others, and for `find_or_compute` only if it computes.
  std::uint64_t evictions = 0;  ///< Entries dropped for want of room, in the cache or in the pool.
  std::size_t capacity = 0;     ///< The most that `bytes` may be.
};

}  // namespace tensorhop

#endif  // C++20
