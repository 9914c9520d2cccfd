#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <stop_token>

namespace tensorhop {

struct CallOptions {
  /// From submission to reply, across retries.
  std::optional<std::chrono::nanoseconds> timeout{};
  /// How often to send it again after its server has died. The handler may then run twice, and must
  /// not write to its request.
  std::size_t retries = 0;
  /// Cancels the call.
  std::stop_token stop{};
};

struct MapOptions {
  /// Calls in flight. 0 follows what the servers can take.
  std::size_t window = 0;
  /// For each call.
  CallOptions call{};
};

}  // namespace tensorhop
