// Broadcasts and wait sets.
#include <algorithm>

#include "cases/cases.hpp"
#include "contenders/contenders.hpp"
#include "frame/machine.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

Case against_iceoryx2(Pattern pattern, std::size_t subscribers, const Settings& settings) {
  const bool trips = pattern == Pattern::round_trip;
  const Traffic traffic{.pattern = pattern,
                        .bytes = trips ? 4 * kib : 64,
                        .seconds = settings.round_seconds,
                        .subscribers = subscribers};
  std::vector<Target> targets;
  if (subscribers > 1) targets = {{"faster than iceoryx2", Kind::speed_at_least, 1, {"iceoryx2"}}};
  return {trips ? "broadcast_round_trip" : "broadcast_stream",
          "to_" + std::to_string(subscribers),
          trips ? Unit::seconds : Unit::seconds_a_message,
          traffic.bytes,
          {{"tensorhop", [traffic] { return start_tensorhop_broadcast(traffic); }, settings.rounds},
           {"iceoryx2", [traffic] { return start_iceoryx2(traffic); }, settings.rounds,
            iceoryx2_missing()}},
          targets};
}

Case senders_cost(const Settings& settings) {
  const auto entry = [&](const char* name, std::size_t subscribers, std::size_t bytes) {
    const std::size_t bursts = settings.smoke ? 2 : 500;
    return Entry{name, [=] { return start_tensorhop_bursts(subscribers, bytes, bursts); },
                 settings.rounds, lacks_memory(40 * bytes)};
  };
  return {"broadcast_send",
          "to_8",
          Unit::seconds,
          4 * kib,
          {entry("tensorhop", 8, 4 * kib), entry("to_1", 1, 4 * kib), entry("6MiB", 8, 6 * mib)},
          {{"at most 2x the cost of one subscriber", Kind::cost_at_most, 2, {"to_1"}},
           {"sending 6 MiB costs at most 1.3x 4 KiB",
            Kind::cost_at_most,
            1.3,
            {"tensorhop"},
            "6MiB",
            "send"}}};
}

Case wait_set(const Settings& settings) {
  const auto entry = [&](const char* name, std::size_t sources) {
    const std::size_t waits = settings.smoke ? 20 : 20'000;
    return Entry{name, [=] { return start_tensorhop_wait_set(sources, waits); }, settings.rounds};
  };
  return {"wait_set",
          "1000",
          Unit::seconds,
          0,
          {entry("tensorhop", 1000), entry("among_10", 10)},
          {{"at most 1.5x a wait among 10", Kind::cost_at_most, 1.5, {"among_10"}}}};
}

Case camera_job(const Settings& settings) {
  const auto entry = [&](const char* name, auto start, std::string missing) {
    if (missing.empty()) missing = lacks_memory(512 * mib);
    return Entry{name, [start, frames = settings.smoke ? 1U : 12U] { return start(frames); },
                 std::min(settings.rounds, 9), missing};
  };
  const std::string no_iceoryx2 = iceoryx2_missing();
  const std::vector<std::string> peers{"iceoryx2", "zeromq"};
  return {
      "job",
      "camera",
      Unit::seconds,
      0,
      {entry("tensorhop", start_tensorhop_camera, ""),
       entry("iceoryx2", start_iceoryx2_camera,
             no_iceoryx2.empty() ? lacks_shm(128 * mib) : no_iceoryx2),
       entry("zeromq", start_zeromq_camera, zeromq_missing())},
      {{"ahead of every peer in the age of a frame", Kind::speed_at_least, 1, peers},
       {"ahead of every peer in CPU time", Kind::speed_at_least, 1, peers, "tensorhop", "cpu"}}};
}

}  // namespace

void add_broadcast_cases(std::vector<Case>& cases, const Settings& settings) {
  for (const Pattern pattern : {Pattern::round_trip, Pattern::stream}) {
    for (const std::size_t subscribers : {1U, 4U}) {
      cases.push_back(against_iceoryx2(pattern, subscribers, settings));
    }
  }
  cases.push_back(senders_cost(settings));
  cases.push_back(wait_set(settings));
  cases.push_back(camera_job(settings));
}

}  // namespace bench
