#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>

namespace tensorhop {

/// The oldest call of the highest level goes first, and a lower level still gets a share.
enum class Priority { low, normal, high };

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
};

struct MapOptions {
  /// Calls in flight. 0 follows what the servers can take.
  std::size_t window = 0;
  /// For each call.
  CallOptions call{};
};

}  // namespace tensorhop
