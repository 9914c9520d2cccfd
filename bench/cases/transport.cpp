// Round trips and streams, for every contender.
#include <algorithm>
#include <array>

#include "cases/cases.hpp"
#include "contenders/contenders.hpp"
#include "frame/machine.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

struct Contender {
  const char* name;
  std::unique_ptr<Session> (*start)(const Traffic&);
  bool slow_when_large = false;
  bool uses_dev_shm = false;
  std::string (*missing)() = nullptr;
};

constexpr std::array<Contender, 10> contenders{{
    {.name = "tensorhop", .start = start_tensorhop},
    {.name = "floor", .start = start_floor},
    {.name = "iceoryx2",
     .start = start_iceoryx2,
     .uses_dev_shm = true,
     .missing = iceoryx2_missing},
    {.name = "iceoryx", .start = start_iceoryx, .uses_dev_shm = true, .missing = iceoryx_missing},
    {.name = "managed", .start = start_managed, .uses_dev_shm = true},
    {.name = "queue", .start = start_message_queue, .slow_when_large = true, .uses_dev_shm = true},
    {.name = "zeromq", .start = start_zeromq, .slow_when_large = true, .missing = zeromq_missing},
    {.name = "socket", .start = start_socket, .slow_when_large = true},
    {.name = "pipe", .start = start_pipe, .slow_when_large = true},
    {.name = "fresh", .start = start_fresh_segment, .slow_when_large = true, .uses_dev_shm = true},
}};

std::vector<std::size_t> sizes(const Settings& settings) {
  if (settings.smoke) return {64, image_bytes};
  return {64, 4 * kib, 48 * kib, image_bytes, 6 * mib, 64 * mib};
}

Case every_contender(const std::string& measure, Unit unit, const Traffic& traffic, int rounds) {
  int slow_rounds = rounds;
  if (traffic.bytes > mib) slow_rounds = traffic.bytes > 8 * mib ? 3 : 5;
  return {measure, size_name(traffic.bytes), unit, traffic.bytes,
          contender_entries(traffic, rounds, slow_rounds)};
}

// Other messages than a moved tensor. They show only at 64 B, where no payload hides them.
void add_forms(Case& spec, const Traffic& traffic) {
  for (const std::string form : {"struct", "shared", "bundle"}) {
    Entry entry = spec.entries.front();
    entry.name = form;
    entry.start = [traffic, form] { return start_tensorhop_form(traffic, form); };
    spec.entries.push_back(std::move(entry));
  }
}

Case round_trip(std::size_t bytes, const Settings& settings) {
  Traffic traffic{Pattern::round_trip, bytes, settings.round_seconds};
  Case spec = every_contender("round_trip", Unit::seconds, traffic, settings.rounds);
  if (bytes == 64) {
    add_forms(spec, traffic);
    const auto near_moved = [](const char* text, double limit, const char* form) {
      return Target{text, Kind::cost_at_most, limit, {"tensorhop"}, form};
    };
    spec.targets = {
        near_moved("a shared tensor takes at most 1.5x a moved one's time", 1.5, "shared"),
        near_moved("a bundle of three takes at most 3x a moved tensor's time", 3, "bundle")};
  }
  if (bytes == 4 * kib) {
    spec.targets = {
        {"at most 2x the floor's time", Kind::cost_at_most, 2, {"floor"}},
        {"faster than iceoryx2 and iceoryx", Kind::speed_at_least, 1, {"iceoryx2", "iceoryx"}},
        {"at least 3x as fast as iceoryx2", Kind::speed_at_least, 3, {"iceoryx2"}},
        {"at least 10x as fast as a pipe", Kind::speed_at_least, 10, {"pipe"}}};
  }
  if (bytes == 64 * mib) {
    traffic.bytes = 4 * kib;
    spec.entries.insert(
        spec.entries.begin() + 1,
        {"tensorhop_4KiB", [traffic] { return start_tensorhop(traffic); }, settings.rounds});
    spec.targets = {
        {"at most 1.3x its time at 4 KiB", Kind::cost_at_most, 1.3, {"tensorhop_4KiB"}}};
  }
  return spec;
}

Case through_c(const Settings& settings) {
  const Traffic traffic{Pattern::round_trip, 4 * kib, settings.round_seconds};
#ifdef BENCH_HAS_C
  const Entry c{"c", [traffic] { return start_tensorhop_c(traffic); }, settings.rounds};
#else
  const Entry c{"c", nullptr, settings.rounds, "this build does not have TENSORHOP_BUILD_C"};
#endif
  return {"through_c",
          size_name(traffic.bytes),
          Unit::seconds,
          traffic.bytes,
          {{"tensorhop", [traffic] { return start_tensorhop(traffic); }, settings.rounds}, c},
          {{"C takes at most 1.3x the time of C++", Kind::cost_at_most, 1.3, {"tensorhop"}, "c"}}};
}

Target no_peer_ahead(const std::vector<std::string>& peers) {
  return {"no peer is more than 3% ahead", Kind::cost_at_most, 1.03, peers};
}

Case stream(std::size_t bytes, const Settings& settings) {
  const Traffic traffic{Pattern::stream, bytes, settings.round_seconds};
  Case spec = every_contender("stream", Unit::seconds_a_message, traffic, settings.rounds);
  auto peers = contender_names();
  std::erase(peers, "tensorhop");
  std::erase(peers, "floor");
  if (bytes == 64) {
    add_forms(spec, traffic);
    spec.targets = {{"at most 4x the floor's time", Kind::cost_at_most, 4, {"floor"}},
                    {"faster than every peer", Kind::speed_at_least, 1, peers}};
  }
  if (bytes == 6 * mib) {
    spec.entries.push_back({"floor_of_4", [traffic] { return start_deep_floor(traffic); },
                            settings.rounds, spec.entries.front().missing});
    spec.targets = {no_peer_ahead(peers),
                    {"at least 0.9x the floor's rate", Kind::speed_at_least, 0.9, {"floor"}},
                    {"at least 0.9x the rate of a floor with as many buffers",
                     Kind::speed_at_least,
                     0.9,
                     {"floor_of_4"}}};
  }
  return spec;
}

// Where an entry's pages happen to lie in the cache lasts as long as its processes, so the spread
// of one case's rounds does not show it. This is the 6 MiB stream anew, beside the peers that are
// near.
Case stream_again(int run, const Settings& settings) {
  const std::vector<std::string> near{"iceoryx2", "iceoryx", "managed"};
  Case spec = stream(6 * mib, settings);
  spec.measure = "stream_again";
  spec.variant = spec.variant + "_" + std::to_string(run);
  std::erase_if(spec.entries, [&](const Entry& entry) {
    return entry.name != "tensorhop" && std::ranges::count(near, entry.name) == 0;
  });
  spec.targets = {no_peer_ahead(near)};
  return spec;
}

Case tail(std::size_t bytes, std::size_t trips, int rounds) {
  const Traffic traffic{.pattern = Pattern::tail, .bytes = bytes, .count = trips};
  return every_contender("p99", Unit::seconds, traffic, rounds);
}

}  // namespace

std::vector<std::string> contender_names() {
  std::vector<std::string> names;
  names.reserve(contenders.size());
  for (const Contender& contender : contenders) names.emplace_back(contender.name);
  return names;
}

std::vector<Entry> contender_entries(const Traffic& traffic, int rounds, int slow_rounds) {
  // All the contenders of a case are alive at once, and iceoryx's own records take about 64 MiB.
  const std::size_t held = traffic.in_flight() * traffic.bytes;
  const std::string no_memory = lacks_memory(16 * held);
  const std::string no_shm = lacks_shm(8 * held);
  const std::string no_shm_for_daemon = lacks_shm(8 * held + 80 * mib);
  std::vector<Entry> entries;
  for (const Contender& contender : contenders) {
    std::string missing = contender.missing != nullptr ? contender.missing() : "";
    if (missing.empty()) missing = no_memory;
    if (missing.empty() && contender.uses_dev_shm) {
      missing = contender.start == start_iceoryx ? no_shm_for_daemon : no_shm;
    }
    entries.push_back({contender.name, [contender, traffic] { return contender.start(traffic); },
                       contender.slow_when_large ? std::min(rounds, slow_rounds) : rounds,
                       missing});
  }
  return entries;
}

std::string size_name(std::size_t bytes) {
  if (bytes % gib == 0) return std::to_string(bytes / gib) + "GiB";
  if (bytes % mib == 0) return std::to_string(bytes / mib) + "MiB";
  if (bytes % kib == 0) return std::to_string(bytes / kib) + "KiB";
  return std::to_string(bytes) + "B";
}

void add_transport_cases(std::vector<Case>& cases, const Settings& settings) {
  for (const std::size_t bytes : sizes(settings)) cases.push_back(round_trip(bytes, settings));
  for (const std::size_t bytes : sizes(settings)) cases.push_back(stream(bytes, settings));
  for (int run = 2; run <= 5 && !settings.smoke; ++run)
    cases.push_back(stream_again(run, settings));
  cases.push_back(through_c(settings));
  cases.push_back(tail(4 * kib, settings.smoke ? 20 : 10'000, std::min(settings.rounds, 5)));
}

}  // namespace bench
