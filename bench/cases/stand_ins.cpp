// The Python stand-ins beside what they replace, alone and in whole jobs. bench/python/stand_ins.py
// has the jobs.
#include <algorithm>
#include <utility>

#include "cases/cases.hpp"
#include "cases/interpreter.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

constexpr int most_rounds = 7;

class JobSession : public Session {
 public:
  JobSession(std::shared_ptr<Interpreter> interpreter, double job)
      : interpreter_(std::move(interpreter)) {
    interpreter_->ask({start, job});
  }
  JobSession(const JobSession&) = delete;
  JobSession& operator=(const JobSession&) = delete;
  ~JobSession() override { interpreter_->ask_if_running({stop}); }

  Reading round() override {
    const Numbers seconds = interpreter_->ask({run});
    return {seconds.at(0), {{"cpu", seconds.at(1)}}};
  }

 private:
  static constexpr double start = 0;
  static constexpr double run = 1;
  static constexpr double stop = 2;

  std::shared_ptr<Interpreter> interpreter_;
};

struct Job {
  const char* measure;
  const char* variant;
  std::vector<std::string> packages;
  std::vector<Target> targets;
};

/// In the order of stand_ins.py. A job's peers are those that its first target names.
std::vector<Job> jobs() {
  const Target arrays{"at least 5x as fast as multiprocessing", Kind::speed_at_least, 5, {"mp"}};
  const Target integers{"at most 1.2x multiprocessing's time", Kind::cost_at_most, 1.2, {"mp"}};
  const Target loads{"at least 2x PyTorch's rate", Kind::speed_at_least, 2, {"torch"}};
  const auto ahead_of = [](const std::vector<std::string>& peers) {
    return std::vector<Target>{
        {"ahead of every peer in wall time", Kind::speed_at_least, 1, peers},
        {"ahead of every peer in CPU time", Kind::speed_at_least, 1, peers, "tensorhop", "cpu"}};
  };
  return {
      {"pool_map", "6MiB", {}, {arrays}},
      {"pool_map", "integers", {}, {integers}},
      {"mp_queue", "6MiB", {}, {arrays}},
      {"mp_queue", "integers", {}, {integers}},
      {"loader", "224px", {"torch"}, {loads}},
      {"loader", "32px", {"torch"}, {loads}},
      {"loader", "tokens", {"torch"}, {loads}},
      {"job", "jpeg_loader", {"torch", "PIL"}, ahead_of({"torch"})},
      {"job", "array_map", {}, ahead_of({"mp", "torch", "joblib"})},
      {"job", "token_streams", {}, ahead_of({"zmq", "mp"})},
  };
}

std::string why_missing(const Job& job, const std::string& contender) {
  std::string missing = lacks_package(contender == "mp" ? "numpy" : contender);
  for (const std::string& package : job.packages) {
    if (missing.empty()) missing = lacks_package(package);
  }
  if (missing.empty()) missing = lacks_memory(2 * gib);
  const bool uses_dev_shm = contender == "torch" || contender == "joblib";
  return missing.empty() && uses_dev_shm ? lacks_shm(256 * mib) : missing;
}

}  // namespace

void add_stand_in_cases(std::vector<Case>& cases, const Settings& settings) {
  if (settings.smoke) return;
  std::map<std::string, std::shared_ptr<Interpreter>> interpreters;
  double number = 0;
  for (const Job& job : jobs()) {
    Case spec{.measure = job.measure, .variant = job.variant, .targets = job.targets};
    std::vector<std::string> contenders = job.targets.front().references;
    contenders.insert(contenders.begin(), "tensorhop");
    for (const std::string& name : contenders) {
      auto& interpreter = interpreters[name];
      if (!interpreter) {
        interpreter = std::make_shared<Interpreter>("stand_ins.py", std::vector{name});
      }
      const auto start = [interpreter, number] {
        return std::make_unique<JobSession>(interpreter, number);
      };
      spec.entries.push_back(
          {name, start, std::min(settings.rounds, most_rounds), why_missing(job, name)});
    }
    cases.push_back(std::move(spec));
    ++number;
  }
}

}  // namespace bench
