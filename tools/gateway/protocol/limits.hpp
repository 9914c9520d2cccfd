#pragma once

#include <chrono>
#include <cstddef>
#include <tensorhop/detail/basics/limits.hpp>

/// The limits that no option changes. docs/reference/gateway.md lists them.
namespace tensorhop::gateway {

using detail::max_parameter_bytes;

inline constexpr std::size_t mib = std::size_t{1} << 20;

inline constexpr std::size_t max_tensors = 1024;
inline constexpr std::size_t max_axes = 8;
inline constexpr std::size_t max_name = 255;
inline constexpr std::size_t max_id = 4096;                       // bytes of a request's id
inline constexpr std::size_t max_strings = std::size_t{1} << 20;  // in one message
inline constexpr std::size_t max_response_parameter_bytes = mib;
inline constexpr std::size_t max_question = 4096;  // bytes of a request that is no inference
inline constexpr std::size_t max_header = 16'384;  // bytes of an HTTP message's headers
inline constexpr std::chrono::seconds header_timeout{10};
inline constexpr std::size_t max_stream_calls = 256;
inline constexpr std::size_t max_affinity_keys = 65'536;
inline constexpr std::size_t max_import_servers = 128;

}  // namespace tensorhop::gateway
