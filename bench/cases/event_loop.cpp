// asyncio. bench/python/event_loop.py has the programs.
#include <algorithm>

#include "cases/cases.hpp"
#include "cases/interpreter.hpp"
#include "frame/scratch.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

/// Each round asks the program to run for some seconds, and the answer is the value.
class LoopSession : public Session {
 public:
  LoopSession(const std::vector<std::string>& arguments, double seconds)
      : interpreter_("event_loop.py", arguments), seconds_(seconds) {
    interpreter_.ask({0.05});
  }

  Reading round() override { return {interpreter_.ask({seconds_}).at(0)}; }

 private:
  Interpreter interpreter_;
  double seconds_;
};

Case round_trip(const Settings& settings) {
  constexpr std::size_t bytes = 6 * mib;
  const auto entry = [&](const std::string& name) {
    const auto start = [name, seconds = 2 * settings.round_seconds] {
      return std::make_unique<LoopSession>(
          std::vector{name, scratch_folder() + "/" + unique_name(), std::to_string(bytes),
                      std::to_string(chosen_cpus()[0]), std::to_string(chosen_cpus()[1])},
          seconds);
    };
    return Entry{name, start, settings.rounds, lacks_package(name)};
  };
  return {"asyncio",
          size_name(bytes),
          Unit::seconds,
          bytes,
          {entry("tensorhop"), entry("zmq")},
          {{"at least 20x as fast as zmq.asyncio", Kind::speed_at_least, 20, {"zmq"}}}};
}

Case idle(const Settings& settings) {
  const auto start = [] {
    return std::make_unique<LoopSession>(std::vector<std::string>{"idle"}, 1);
  };
  return {"idle",
          "1000_awaited",
          Unit::share,
          0,
          {{"tensorhop", start, std::min(settings.rounds, 2), lacks_package("tensorhop")}},
          {{"one thread, and under 1% of a core", Kind::worst_at_most, 0.01}}};
}

}  // namespace

void add_event_loop_cases(std::vector<Case>& cases, const Settings& settings) {
  if (settings.smoke) return;
  cases.push_back(round_trip(settings));
  cases.push_back(idle(settings));
}

}  // namespace bench
