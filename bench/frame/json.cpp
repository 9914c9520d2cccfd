#include <benchmark/benchmark.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "frame/machine.hpp"
#include "frame/report.hpp"

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

Json figure_of(double value, const std::string& text, const std::optional<Spread>& ratio) {
  Json figure{{"value", value}, {"text", text}, {"ratio", nullptr}};
  if (ratio) {
    figure["ratio"] = {{"median", ratio->median},
                       {"low", ratio->low},
                       {"high", ratio->high},
                       {"text", format_ratio(*ratio)}};
  }
  return figure;
}

// The case's own figure has the empty name, and each extra has its name.
Json entry_of(const Result& result, const std::string& entry) {
  const Reading typical = result.typical(entry);
  Json figures = Json::object();
  figures[""] =
      figure_of(typical.value, format_value(*result.spec, typical.value), result.relative(entry));
  for (const auto& [name, value] : typical.extras) {
    figures[name] = figure_of(value, format_extra(name, value), result.relative(entry, name));
  }
  Json rounds = Json::array();
  for (const auto& [round, reading] : result.series.at(entry)) rounds.push_back(reading.value);
  return {{"figures", figures},
          {"worst", format_value(*result.spec, result.worst(entry))},
          {"rounds", rounds}};
}

Json case_of(const Result& result) {
  Json entries = Json::object();
  for (const std::string& entry : result.measured()) entries[entry] = entry_of(result, entry);
  Json verdicts = Json::array();
  for (const Verdict& verdict : result.verdicts()) {
    verdicts.push_back({{"target", verdict.target->text},
                        {"limit", verdict.target->limit},
                        {"measured", verdict.measured.median},
                        {"text", format_verdict(*result.spec, verdict)},
                        {"outcome", name_of(verdict.outcome)},
                        {"absent", verdict.absent}});
  }
  return {{"measure", result.spec->measure},
          {"variant", result.spec->variant},
          {"bytes", result.spec->bytes},
          {"entries", entries},
          {"verdicts", verdicts},
          {"skipped", result.skipped},
          {"failed", result.failed}};
}

Json machine() {
  utsname system{};
  checked(uname(&system), "uname");
  const auto& cpu = benchmark::CPUInfo::Get();
  return {{"cpu", cpu_model()},
          {"cpus", cpu.num_cpus},
          {"cache_bytes", cpu.caches.empty() ? 0 : cpu.caches.back().size},
          {"kernel", std::string(system.release)},
          {"software", BENCH_SOFTWARE}};
}

}  // namespace

void write_json(std::ostream& out, const std::vector<Result>& results, const Settings& settings) {
  Json cases = Json::array();
  for (const Result& result : results) cases.push_back(case_of(result));
  const Json run{{"smoke", settings.smoke}, {"machine", machine()}, {"cases", cases}};
  // The text of a contender's failure may hold any bytes.
  out << run.dump(1, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace bench
