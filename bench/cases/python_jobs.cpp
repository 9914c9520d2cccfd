// Python's jobs, on tensorhop and on what people would use instead. bench/python/jobs has them.
#include <algorithm>
#include <utility>

#include "cases/cases.hpp"
#include "cases/interpreter.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;
using Names = std::vector<std::string>;

struct Job {
  const char* measure;
  const char* variant;
  Names peers;
  std::vector<Target> targets;
  Names packages{};  ///< What every entry needs.
  int most_rounds = 7;
  bool paced = false;  ///< The job sets its wall time, so the figure is the CPU time.
};

class JobSession : public Session {
 public:
  JobSession(const Names& arguments, double seconds, bool paced)
      : interpreter_("run_job.py", arguments), seconds_(seconds), paced_(paced) {}
  JobSession(const JobSession&) = delete;
  JobSession& operator=(const JobSession&) = delete;
  ~JobSession() override { interpreter_.ask_if_running({0}); }

  Reading round() override {
    const Numbers seconds = interpreter_.ask({seconds_});
    if (paced_) return {seconds.at(1)};
    return {seconds.at(0), {{"cpu", seconds.at(1)}}};
  }

 private:
  Interpreter interpreter_;
  double seconds_;
  bool paced_;
};

Target in_cpu(Target target) {
  target.extra = "cpu";
  return target;
}

std::vector<Target> ahead_of(const Names& peers) {
  return {{"ahead of every peer in wall time", Kind::speed_at_least, 1, peers},
          in_cpu({"ahead of every peer in CPU time", Kind::speed_at_least, 1, peers})};
}

Target far_ahead_of_mp() {
  return {"at least 5x as fast as multiprocessing", Kind::speed_at_least, 5, {"mp"}};
}

Target near_mp() {
  return {"at most 1.2x multiprocessing's time", Kind::cost_at_most, 1.2, {"mp"}};
}

std::vector<Job> queues() {
  const Names peers{"mp", "faster_fifo"};
  const Target small = in_cpu({"1.2x less CPU than each peer", Kind::speed_at_least, 1.2, peers});
  const Target large = in_cpu({"2x less CPU than each peer", Kind::speed_at_least, 2, peers});
  return {
      {"queue", "integer", peers, {near_mp()}},
      {"queue", "dict", peers, {small}},
      {"queue", "4KiB", peers, {small}},
      {"queue", "16KiB", peers, {small}},
      {"queue", "64KiB", peers, {small}},
      {"queue", "6MiB", peers, {large, far_ahead_of_mp()}},
      {"queue", "100_arrays", peers, {small}},
      {"queue", "100KiB_bytes", peers, {small}},
      {"queue", "6MiB_bytes", peers, {large}},
      {"queue", "jpegs", peers, {large}},
      {"queue", "arrow", peers, {large}, {"pyarrow"}},
      {"queue", "pandas", peers, {small}, {"pandas"}},
      {"queue", "polars", peers, {large}, {"polars"}},
      {"queue", "image", peers, {small}, {"PIL"}},
  };
}

std::vector<Job> tasks() {
  const Target submit = in_cpu({"2x less CPU", Kind::speed_at_least, 2, {"executor"}});
  const Target one =
      in_cpu({"at most 1.3x the threads' CPU", Kind::cost_at_most, 1.3, {"threads"}});
  const Target chain = in_cpu({"no more CPU than threads", Kind::cost_at_most, 1, {"threads"}});
  const Target idle = in_cpu({"at most 1.5x a warm map's CPU", Kind::cost_at_most, 1.5, {"warm"}});
  const Target shared = in_cpu({"1.5x less CPU", Kind::speed_at_least, 1.5, {"joblib"}});
  const Names mappers{"mp", "torch", "joblib"};
  return {
      {"submit", "one", {"executor"}, {submit}},
      {"submit", "200", {"executor"}, {submit}},
      {"pool_map", "integers", {"mp"}, {near_mp()}},
      {"pool_map", "6MiB", {"threads", "mp"}, {one, far_ahead_of_mp()}},
      {"pool_map", "chain", {"threads"}, {chain}},
      {"pool_map", "stages", {"threads"}, {}},
      {"pool_map", "after_idle", {"warm"}, {idle}, {}, 5},
      {"joblib", "200MB", {"joblib"}, {shared}, {"joblib"}},
      {"joblib", "listed", {"joblib"}, {shared}, {"joblib"}},
      {"job", "array_map", mappers, ahead_of(mappers), {}, 5},
  };
}

std::vector<Job> loaders() {
  const auto loader = [](const char* variant, const char* text, double rate) {
    Job job{"loader", variant, {"torch", "spdl"}, ahead_of({"spdl"}), {"torch"}};
    job.targets.push_back({text, Kind::speed_at_least, rate, {"torch"}});
    return job;
  };
  Job jpegs{"loader", "jpegs", {"torch", "spdl", "spdl_mp"}, {}, {"torch", "PIL"}};
  jpegs.targets = ahead_of(jpegs.peers);
  return {loader("224px", "at least 2x PyTorch's rate", 2),
          loader("32px", "at least 2x PyTorch's rate", 2),
          loader("tokens", "at least 9x PyTorch's rate", 9), jpegs};
}

std::vector<Job> event_loops() {
  const Target wake{"at most 1.3x an awaited pipe's CPU", Kind::cost_at_most, 1.3, {"pipe"}};
  return {{"job", "token_streams", {"zmq", "mp"}, ahead_of({"zmq", "mp"}), {}, 5},
          {"asyncio", "wake", {"pipe"}, {wake}, {}, 15, true}};
}

std::string why_missing(const Job& job, const std::string& entry) {
  Names packages = job.packages;
  packages.emplace_back("tensorhop");
  for (const char* peer : {"faster_fifo", "joblib", "spdl", "torch", "zmq"}) {
    if (entry.starts_with(peer)) packages.emplace_back(peer);
  }
  std::string missing = lacks_memory(2 * gib);
  for (const std::string& package : packages) {
    if (missing.empty()) missing = lacks_package(package);
  }
  const bool uses_dev_shm = entry == "torch" || entry == "joblib" || entry == "spdl_mp";
  return missing.empty() && uses_dev_shm ? lacks_shm(256 * mib) : missing;
}

Case case_of(const Job& job, const Settings& settings) {
  Case spec{.measure = job.measure, .variant = job.variant, .targets = job.targets};
  Names entries = job.peers;
  entries.insert(entries.begin(), "tensorhop");
  for (const std::string& entry : entries) {
    const auto start = [arguments = Names{spec.name(), entry}, seconds = 8 * settings.round_seconds,
                        paced = job.paced] {
      return std::make_unique<JobSession>(arguments, seconds, paced);
    };
    spec.entries.push_back(
        {entry, start, std::min(settings.rounds, job.most_rounds), why_missing(job, entry)});
  }
  return spec;
}

}  // namespace

void add_python_job_cases(std::vector<Case>& cases, const Settings& settings) {
  if (settings.smoke) return;
  for (const auto& jobs : {queues(), tasks(), loaders(), event_loops()}) {
    for (const Job& job : jobs) cases.push_back(case_of(job, settings));
  }
}

}  // namespace bench
