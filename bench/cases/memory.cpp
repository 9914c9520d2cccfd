// The allocator's speed and thrift.
#include "cases/cases.hpp"
#include "contenders/contenders.hpp"
#include "frame/machine.hpp"
#include "work/churn.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

// A pool's default capacity is half of the memory.
std::string lacks_pool(const Churn& churn) { return lacks_memory(2 * churn.room()); }

Case allocate(std::size_t largest, const Settings& settings) {
  const Churn churn{1'000, largest, settings.smoke ? 1'000U : 50'000U};
  return {"allocate",
          "to_" + size_name(largest),
          Unit::seconds,
          0,
          {{"tensorhop", [=] { return start_tensorhop_churn(churn); }, settings.rounds,
            lacks_pool(churn)},
           {"managed", [=] { return start_managed_churn(churn); }, settings.rounds,
            lacks_shm(churn.room())}}};
}

void add_million_live(Case& spec, std::size_t largest, const Settings& settings) {
  const Churn churn{1'000'000, largest, 50'000};
  spec.entries.push_back({"million_live", [=] { return start_tensorhop_churn(churn); },
                          settings.rounds, lacks_pool(churn)});
  spec.targets.push_back({"with 1,000,000 live, at most 3x the time with 1,000",
                          Kind::cost_at_most,
                          3,
                          {"tensorhop"},
                          "million_live"});
}

Case footprint(const Settings& settings) {
  const Churn churn = settings.smoke ? Churn{100, mib, 2'000} : Churn{1'000, 64 * mib, 1'000'000};
  return {"committed",
          "to_" + size_name(churn.largest),
          Unit::ratio,
          0,
          {{"tensorhop", [=] { return start_tensorhop_footprint(churn); }, 1, lacks_pool(churn)}},
          {{"at most 1.3x the live peak", Kind::worst_at_most, 1.3}}};
}

}  // namespace

void add_memory_cases(std::vector<Case>& cases, const Settings& settings) {
  // The narrower range lets a million blocks fit in 4 GB.
  cases.push_back(allocate(16 * kib, settings));
  if (!settings.smoke) {
    add_million_live(cases.back(), 16 * kib, settings);
    cases.push_back(allocate(mib, settings));
    cases.back().targets = {
        {"at least 5x as fast as managed_shared_memory", Kind::speed_at_least, 5, {"managed"}}};
  }
  cases.push_back(footprint(settings));
}

}  // namespace bench
