// The conductor's side of a measurement of messages between processes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <memory>

#include "frame/case.hpp"
#include "work/payload.hpp"

namespace bench {

enum class Pattern {
  round_trip,  ///< The mean time there and back.
  tail,        ///< The same with each trip timed; the value is the 99th percentile.
  stream,      ///< The time a message, one way, in the steady state.
  crowd,       ///< The same for `pairs` producers and consumers that share the two cores.
  wake,        ///< The median time for a message to reach a consumer that sleeps.
  idle,        ///< The share of a core that a waiting consumer uses.
  once,        ///< One message with no warming up, for the caller to time.
};

struct Traffic {
  Pattern pattern;
  std::size_t bytes;
  double seconds = 0;     ///< How long a round should last,
  std::size_t count = 0;  ///< unless this fixes its number of messages.
  std::size_t pairs = 1;
  bool one_core = false;
  std::size_t calls_in_flight = 0;  ///< For jobs; 0 leaves it to `map`.
  std::size_t subscribers = 1;      ///< For broadcasts, those of side 1.

  /// Messages that may be queued: 64, or fewer to stay within 8 MiB, and at least 2.
  [[nodiscard]] std::size_t depth() const {
    return std::clamp<std::size_t>(std::bit_floor(8 * mib / bytes), 2, 64);
  }
  /// The queue, one message being written and one being read.
  [[nodiscard]] std::size_t in_flight() const { return depth() + 2; }
  [[nodiscard]] Payload payload() const {
    return {bytes,
            pattern == Pattern::stream || pattern == Pattern::crowd || pattern == Pattern::once};
  }
};

/// Side 0 speaks first. Each side sends on the lane of its own number and receives on the other.
struct Role {
  std::size_t side;
  std::size_t pair;
};

/// Runs `body` in a process for each role. `shared` lives until they have all ended.
std::unique_ptr<Session> start_traffic(const Traffic& traffic, std::shared_ptr<void> shared,
                                       const std::function<void(Role)>& body);

}  // namespace bench
