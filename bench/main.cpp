#include <benchmark/benchmark.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "cases/cases.hpp"
#include "frame/machine.hpp"
#include "frame/report.hpp"
#include "frame/rounds.hpp"
#include "frame/scratch.hpp"

namespace bench {
namespace {

void print_help() {
  std::puts(
      "Usage: tensorhop_bench [OPTION]...\n"
      "  --benchmark_filter=REGEX  run the matching MEASURE/VARIANT/ENTRY/, for example\n"
      "                            'round_trip/4KiB/(tensorhop|floor)/'\n"
      "  --list                    show the cases and their entries\n"
      "  --rounds=N                rounds for each case (15); long cases take fewer\n"
      "  --json=FILE               write the results for bench/report.py\n"
      "  --benchmark_out=FILE      write every round in Google Benchmark's format\n"
      "  --smoke                   only check that everything works, in a few seconds\n"
      "The exit status is 1 if a contender fails or gives a wrong result. A missed target is 0.");
}

int parse_rounds(std::string_view text) {
  int rounds = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), rounds);
  if (parsed.ptr != text.data() + text.size() || rounds < 1 || rounds > 1000) {
    throw std::invalid_argument("--rounds takes a number from 1 to 1000, not '" +
                                std::string(text) + "'");
  }
  return rounds;
}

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
  add_stand_in_cases(cases, settings);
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
  benchmark::Initialize(&argc, argv, print_help);
  Settings settings;
  bool list = false;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument == "--smoke") {
      settings = {true, 1, 0.0002, settings.json_path};
    } else if (argument == "--list") {
      list = true;
    } else if (argument.starts_with("--rounds=")) {
      settings.rounds = parse_rounds(value);
    } else if (argument.starts_with("--json=") && !value.empty()) {
      settings.json_path = value;
    } else {
      throw std::invalid_argument("unknown option '" + argument + "'; --help lists them");
    }
  }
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
