#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(hidden)  // as `TENSORHOP_PER_COPY` does
namespace tensorhop::detail {

// Past any of these the answer is `limit_exceeded`. They are part of the shared layout.
inline constexpr std::size_t max_rank = 8;
inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_message_buffers = 1U << 18;
inline constexpr std::uint32_t max_participants = 512;
inline constexpr std::uint32_t max_names = 1024;  // of channels, of publications, and of topics
inline constexpr std::uint32_t max_subscribers = 256;        // to one topic
inline constexpr std::uint32_t max_subscriber_depth = 4096;  // and a topic's history
inline constexpr std::uint32_t max_caches = 128;
inline constexpr std::uint32_t max_cache_entries = 1U << 18;  // and their buffers; then it evicts
inline constexpr std::uint32_t max_computations = 1024;       // for one cache, that others wait for
inline constexpr std::uint32_t max_services = 256;
inline constexpr std::uint32_t max_endpoints = 1024;  // on one channel or service
inline constexpr std::uint32_t max_producers = 512;   // that must close to end a stream
inline constexpr std::uint32_t max_depth = 1U << 16;
inline constexpr std::uint32_t max_buffers = 1U << 20;
inline constexpr std::uint32_t max_further_leases = 1U << 20;
inline constexpr std::uint32_t max_device_regions = 14;
inline constexpr std::uint32_t max_device_buffers = 1U << 14;  // in one region
inline constexpr std::uint32_t max_other_blocks = 1U << 18;    // tables, streams and GPU buffers
inline constexpr std::size_t max_parameter_bytes = 64 << 10;
inline constexpr std::size_t max_trace_bytes = 4096;
inline constexpr std::uint32_t max_selectors = 2048;
inline constexpr std::uint32_t max_selector_sources = 1U << 17;
inline constexpr std::uint32_t max_watches = 512;        // on one side of a channel or service
inline constexpr std::uint32_t max_room_waiters = 1024;  // in order; any more come after them
inline constexpr std::uint32_t max_seats = 1024;
inline constexpr std::uint32_t max_calls = 1U << 18;
inline constexpr std::uint32_t max_service_calls = 1U << 16;
inline constexpr std::uint32_t max_affinity_keys = 1U << 14;    // that one service remembers
inline constexpr std::uint32_t max_declared_bytes = 16U << 10;  // of a service's inputs and outputs
inline constexpr std::uint64_t max_capacity = std::uint64_t{1} << 40;

}  // namespace tensorhop::detail
#pragma GCC visibility pop
