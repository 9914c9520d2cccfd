#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <tensorhop/detail/basics/per_copy.hpp>
#include <tensorhop/detail/queue/directory.hpp>
#include <variant>

namespace tensorhop {

/// A call's level: `low`, `normal` or `high`. The oldest call of the highest level goes first, and
/// a lower level still gets a share.
enum class Priority { low, normal, high };

/// Settings that go with a call, such as a temperature.
using Parameters =
    std::map<std::string, std::variant<bool, std::int64_t, double, std::string>, std::less<>>;

/// The affinity that a text stands for, in C++, in Python and in the gateway.
inline std::uint64_t affinity_key(std::string_view text) noexcept { return detail::hash_of(text); }

/// The options of one call.
struct CallOptions {
  /// The time from submission to the reply, or to a stream's end, across retries. Unset, there is
  /// no limit.
  std::optional<std::chrono::nanoseconds> timeout{};
  /// How often to send it again after its server has died. The handler may then run twice, so its
  /// request is read-only.
  std::size_t retries = 0;
  /// A stop on this token cancels the call.
  std::stop_token stop{};
  /// The call's level in the service's queue.
  Priority priority = Priority::normal;
  /// Calls with one key go to one server while that lives, and start in order within a priority.
  std::optional<std::uint64_t> affinity{};
  /// How many items of a stream may be unread before its handler waits.
  std::size_t window = 16;
  /// Settings for the handler. Their names and values take up to 64 KiB, and a number counts as 8
  /// bytes.
  Parameters parameters{};
  /// A request's id or a W3C traceparent, of up to 4,096 bytes. The call's errors name it.
  std::string trace{};
};

/// The options of `Client::map` and `Client::map_unordered`.
struct MapOptions {
  /// How many calls may be in flight. 0 follows what the servers can take.
  std::size_t window = 0;
  /// The options of each call.
  CallOptions call{};
};

namespace detail {
/// A call that gives no options is spared making them.
TENSORHOP_PER_COPY inline const CallOptions no_options{};
}  // namespace detail

}  // namespace tensorhop

#endif  // C++20
