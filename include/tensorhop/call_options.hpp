#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <tensorhop/detail/queue/directory.hpp>
#include <variant>

namespace tensorhop {

/// The oldest call of the highest level goes first, and a lower level still gets a share.
enum class Priority { low, normal, high };

/// Settings that go with a call, such as a temperature.
using Parameters =
    std::map<std::string, std::variant<bool, std::int64_t, double, std::string>, std::less<>>;

/// The affinity that a text stands for, in C++, in Python and in the gateway.
inline std::uint64_t affinity_key(std::string_view text) noexcept { return detail::hash_of(text); }

struct CallOptions {
  /// From submission to the reply, or to a stream's end, across retries.
  std::optional<std::chrono::nanoseconds> timeout{};
  /// How often to send it again after its server has died. The handler may then run twice, and must
  /// not write to its request.
  std::size_t retries = 0;
  /// Cancels the call.
  std::stop_token stop{};
  Priority priority = Priority::normal;
  /// Calls with one key go to one server while that lives, and start in order within a priority.
  std::optional<std::uint64_t> affinity{};
  /// How many items of a stream may be unread before its handler waits.
  std::size_t window = 16;
  /// For the handler. Their names and values take up to 64 KiB, and a number counts as 8 bytes.
  Parameters parameters{};
  /// A request's id or a W3C traceparent, of up to 4,096 bytes. The call's errors name it.
  std::string trace{};
};

struct MapOptions {
  /// Calls in flight. 0 follows what the servers can take.
  std::size_t window = 0;
  /// For each call.
  CallOptions call{};
};

namespace detail {
/// A call that gives no options is spared making them.
inline const CallOptions no_options{};
}  // namespace detail

}  // namespace tensorhop
