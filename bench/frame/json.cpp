#include <benchmark/benchmark.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "frame/machine.hpp"
#include "frame/report.hpp"

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

Json entry_of(const Result& result, const std::string& entry) {
  const Reading typical = result.typical(entry);
  const std::optional<double> relative = result.relative(entry);
  Json extras = Json::object();
  for (const auto& [name, value] : typical.extras) extras[name] = format_extra(name, value);
  Json rounds = Json::array();
  for (const auto& [round, reading] : result.series.at(entry)) rounds.push_back(reading.value);
  return {{"name", entry},
          {"value", typical.value},
          {"text", format_value(*result.spec, typical.value)},
          {"worst_text", format_value(*result.spec, result.worst(entry))},
          {"relative", relative ? Json(*relative) : Json()},
          {"relative_text", relative ? three_digits(*relative) : ""},
          {"extras", typical.extras},
          {"extras_text", extras},
          {"rounds", rounds}};
}

Json case_of(const Result& result) {
  Json entries = Json::array();
  for (const std::string& entry : result.measured()) entries.push_back(entry_of(result, entry));
  Json verdicts = Json::array();
  for (const Verdict& verdict : result.verdicts()) {
    verdicts.push_back({{"target", verdict.target->text},
                        {"limit", verdict.target->limit},
                        {"measured", verdict.measured},
                        {"text", format_verdict(*result.spec, verdict)},
                        {"met", verdict.met},
                        {"absent", verdict.absent}});
  }
  Json wins = Json::array();
  for (const Win& win : result.wins()) {
    wins.push_back({{"entry", win.entry}, {"extra", win.extra}, {"lead", three_digits(win.lead)}});
  }
  return {{"measure", result.spec->measure},
          {"variant", result.spec->variant},
          {"bytes", result.spec->bytes},
          {"entries", entries},
          {"verdicts", verdicts},
          {"wins", wins},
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
