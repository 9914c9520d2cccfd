// The instructions of one hop or call, by callgrind. Unlike a time, they do not move with the
// machine.
#include <cmath>
#include <sstream>

#include "cases/cases.hpp"
#include "frame/process.hpp"
#include "work/payload.hpp"

namespace bench {
namespace {

struct Counts {
  double instructions = 0;
  double locked = 0;
};

Counts count_run(const std::string& form, int hops) {
  Process valgrind(Cores::first, [&] {
    exec({BENCH_VALGRIND, "--tool=callgrind", "--collect-bus=yes", "--callgrind-out-file=/dev/null",
          "--log-fd=1", BENCH_HOP_PROBE, form, std::to_string(hops)});
  });
  const std::string_view label = "Collected :";
  std::string line;
  while (line.find(label) == std::string::npos) line = valgrind.hear_line();
  Counts counts;
  std::istringstream numbers(line.substr(line.find(label) + label.size()));
  require(numbers >> counts.instructions >> counts.locked && valgrind.succeeds(),
          "the hops failed under callgrind");
  return counts;
}

// The difference between two runs leaves out what is done once. Both cases use the same runs.
Counts count_hop(const std::string& form, bool smoke) {
  static std::map<std::string, Counts> known;
  if (!known.contains(form)) {
    constexpr int few = 1'000;
    const int more = smoke ? 100 : 10'000;
    const Counts base = count_run(form, few);
    const Counts all = count_run(form, few + more);
    known[form] = {std::round((all.instructions - base.instructions) / more),
                   std::round((all.locked - base.locked) / more)};
  }
  return known.at(form);
}

class Counter : public Session {
 public:
  Counter(std::string form, double Counts::*what, bool smoke)
      : form_(std::move(form)), what_(what), smoke_(smoke) {}

  Reading round() override { return {count_hop(form_, smoke_).*what_}; }

 private:
  std::string form_;
  double Counts::*what_;
  bool smoke_;
};

Case counted(const char* variant, double Counts::*what, std::vector<Target> targets,
             const Settings& settings) {
  Case spec{"hop", variant, Unit::count, 0, {}, std::move(targets)};
  const bool installed = !std::string_view(BENCH_VALGRIND).empty();
  for (const std::string form : {"tensor", "struct", "shared", "bundle", "call"}) {
    if (settings.smoke && form != "tensor" && form != "call") continue;
    spec.entries.push_back({form == "tensor" ? "tensorhop" : form,
                            [form, what, smoke = settings.smoke] {
                              return std::make_unique<Counter>(form, what, smoke);
                            },
                            1, installed ? "" : "valgrind is not installed"});
  }
  return spec;
}

}  // namespace

void add_count_cases(std::vector<Case>& cases, const Settings& settings) {
  constexpr auto at_most = Target::Kind::worst_at_most;
  const std::vector<Target> instructions{
      {"a hop takes at most 750", at_most, 750},
      {"a bundle of three takes at most 2,000", at_most, 2000, {}, "bundle"},
      {"a call takes at most 2,800", at_most, 2800, {}, "call"},
      {"a struct takes at most 1.15x a moved tensor's",
       Target::Kind::cost_at_most,
       1.15,
       {"tensorhop"},
       "struct"}};
  cases.push_back(counted("instructions", &Counts::instructions, instructions, settings));
  cases.push_back(counted("locked", &Counts::locked,
                          {{"a hop takes at most 6 locked operations", at_most, 6}}, settings));
}

}  // namespace bench
