// What calls cost beyond channels, and how that grows with their number.
#include "cases/cases.hpp"
#include "contenders/contenders.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

// Its time follows where the host has placed the two CPUs, so its target is a count in counts.cpp.
Case call(const Settings& settings) {
  const Traffic traffic{Pattern::round_trip, 4 * kib, settings.round_seconds};
  return {"call",
          size_name(traffic.bytes),
          Unit::seconds,
          0,
          {{"tensorhop", [=] { return start_tensorhop_calls(traffic); }, settings.rounds},
           {"channel", [=] { return start_tensorhop(traffic); }, settings.rounds}}};
}

Case stream_item(const Settings& settings) {
  const Traffic traffic{Pattern::stream, 64, settings.round_seconds};
  return {"stream_item",
          size_name(traffic.bytes),
          Unit::seconds,
          0,
          {{"tensorhop", [=] { return start_tensorhop_items(traffic); }, settings.rounds},
           {"channel", [=] { return start_tensorhop(traffic); }, settings.rounds}},
          {{"at most 2x a channel's message", Kind::cost_at_most, 2, {"channel"}}}};
}

Case map(const Settings& settings) {
  const Traffic traffic{Pattern::stream, 48 * kib, settings.round_seconds};
  return {"map",
          size_name(traffic.bytes),
          Unit::seconds,
          0,
          {{"tensorhop", [=] { return start_tensorhop_jobs(traffic); }, settings.rounds},
           {"pipe", [=] { return start_pipe_jobs(traffic); }, settings.rounds}},
          {{"at least 3x as fast as over pipes", Kind::speed_at_least, 3, {"pipe"}}}};
}

Case in_flight(const Settings& settings) {
  const auto entry = [&](const char* name, std::size_t calls) {
    const Traffic traffic{.pattern = Pattern::stream,
                          .bytes = 64,
                          .count = settings.smoke ? 100U : 64'000U,
                          .calls_in_flight = calls};
    return Entry{name, [=] { return start_tensorhop_jobs(traffic); }, settings.rounds};
  };
  return {"in_flight",
          "1000",
          Unit::seconds,
          0,
          {entry("tensorhop", 1'000), entry("with_32000", 32'000)},
          {{"with 32,000 calls in flight, at most 1.5x the time with 1,000",
            Kind::cost_at_most,
            1.5,
            {"tensorhop"},
            "with_32000"}}};
}

}  // namespace

void add_call_cases(std::vector<Case>& cases, const Settings& settings) {
  cases.push_back(call(settings));
  cases.push_back(stream_item(settings));
  cases.push_back(map(settings));
  cases.push_back(in_flight(settings));
}

}  // namespace bench
