#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "cases/cases.hpp"
#include "frame/machine.hpp"
#include "frame/report.hpp"
#include "frame/rounds.hpp"
#include "frame/scratch.hpp"

namespace bench {
namespace {

constexpr const char* notes = R"(Options of Google Benchmark:
  --benchmark_filter=REGEX    Run the matching MEASURE/VARIANT/ENTRY/, for example
                              'round_trip/4KiB/(tensorhop|floor)/'
  --benchmark_out=FILE        Write every round in its format

The exit status is 1 if a contender fails or gives a wrong result. A missed target is 0.)";

std::vector<Case> all_cases(const Settings& settings) {
  std::vector<Case> cases;
  add_transport_cases(cases, settings);
  add_count_cases(cases, settings);
  add_waiting_cases(cases, settings);
  add_crowd_cases(cases, settings);
  add_scale_cases(cases, settings);
  add_broadcast_cases(cases, settings);
  add_event_loop_cases(cases, settings);
  add_call_cases(cases, settings);
  add_batching_cases(cases, settings);
  add_gateway_cases(cases, settings);
  add_cache_cases(cases, settings);
  add_memory_cases(cases, settings);
  add_startup_cases(cases, settings);
  add_python_cases(cases, settings);
  add_python_job_cases(cases, settings);
  add_serving_cases(cases, settings);
  return cases;
}

void list_cases(const Settings& settings) {
  for (const Case& spec : all_cases(settings)) {
    std::printf("%-22s", spec.name().c_str());
    for (const Entry& entry : spec.entries) std::printf(" %s", entry.name.c_str());
    std::puts("");
  }
}

void save(const std::vector<Result>& results, const Settings& settings) {
  std::ofstream file(settings.json_path);
  write_json(file, results, settings);
  if (!file.flush()) throw std::runtime_error("cannot write " + settings.json_path);
}

int measure(const Settings& settings) {
  // Fail before the run rather than after it, and keep what the file holds until then.
  if (!settings.json_path.empty() && !std::ofstream(settings.json_path, std::ios::app)) {
    throw std::runtime_error("cannot write " + settings.json_path);
  }
  std::fprintf(stderr, "%s, CPUs %d and %d. %s.\n", cpu_model().c_str(), chosen_cpus()[0],
               chosen_cpus()[1], BENCH_SOFTWARE);
#ifndef __OPTIMIZE__
  std::fputs("This build is not optimised, so its figures mean nothing.\n", stderr);
#endif
  const std::vector<Case> cases = all_cases(settings);
  const std::vector<Result> results = run_rounds(cases);
  if (results.empty()) return EXIT_SUCCESS;
  print_table(results, contender_names());
  if (settings.smoke) std::puts("This was a smoke run: its figures and verdicts mean nothing.");
  if (!settings.json_path.empty()) save(results, settings);
  for (const Result& result : results) {
    if (!result.failed.empty()) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

int run(int argc, char** argv) {
  Settings settings;
  bool list = false;
  static CLI::App app("Measures tensorhop beside other transports.", "tensorhop_bench");
  app.add_flag("--list", list, "Show the cases and their entries");
  app.add_option("--rounds", settings.rounds, "Rounds for each case (15); long cases take fewer")
      ->check(CLI::Range(1, 1000));
  app.add_option("--json", settings.json_path, "Write the results to this file, for report.py");
  app.add_flag("--smoke", settings.smoke, "Only check that everything works, in a few seconds");
  app.footer(notes);
  // It takes its own options out, and exits after the help.
  benchmark::Initialize(&argc, argv, [] { std::fputs(app.help().c_str(), stdout); });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (settings.smoke) settings.round_seconds = 0.0002;
  if (settings.smoke && app.count("--rounds") == 0) settings.rounds = 1;
  if (!list) return run_and_clean_up([&] { return measure(settings); });
  list_cases(settings);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tensorhop_bench: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
