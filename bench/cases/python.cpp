// Round trips of NumPy arrays between Python processes. bench/python has the programs.
#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <utility>

#include "cases/cases.hpp"
#include "cases/interpreter.hpp"
#include "frame/scratch.hpp"

namespace bench {
namespace {

using Kind = Target::Kind;

enum class Source { shared, ordinary };

struct Contender {
  const char* name;
  const char* package;
  bool always_copies = false;
  bool uses_dev_shm = false;
};

constexpr std::array<Contender, 4> contenders{{
    {.name = "tensorhop", .package = "tensorhop"},
    {.name = "iceoryx2_py", .package = "iceoryx2", .uses_dev_shm = true},
    {.name = "torch_mp", .package = "torch", .uses_dev_shm = true},
    {.name = "mp_queue", .package = "numpy", .always_copies = true},
}};

constexpr std::array<std::size_t, 3> sizes{4 * kib, image_bytes, 6 * mib};

// Each contender has one interpreter for the whole run, which forks a new pair of processes for
// each case and sleeps while they play.
class Pairs {
 public:
  explicit Pairs(std::string contender) : contender_(std::move(contender)) {}

  void start_pair(std::size_t bytes, Source source) {
    if (!interpreter_) {
      prefix_ = unique_name();
      interpreter_.emplace(
          "round_trip.py",
          std::vector{contender_, scratch_folder() + "/" + prefix_,
                      std::to_string(chosen_cpus()[0]), std::to_string(chosen_cpus()[1])});
    }
    ask({start, static_cast<double>(bytes), source == Source::ordinary ? 1.0 : 0.0});
  }

  double seconds_a_trip(std::size_t count, std::size_t margin) {
    const auto trips = static_cast<double>(count);
    return ask({play, trips, static_cast<double>(margin)}).at(0) / trips;
  }

  void stop_pair() noexcept {
    if (interpreter_) interpreter_->ask_if_running({stop});
    if (!prefix_.empty()) remove_shm(prefix_);
  }

 private:
  static constexpr double start = 0;
  static constexpr double play = 1;
  static constexpr double stop = 2;

  // After a failure, the next case starts with new names.
  Numbers ask(const Numbers& command) {
    if (!interpreter_) throw std::logic_error("the interpreter is not running");
    try {
      return interpreter_->ask(command);
    } catch (const std::exception&) {
      interpreter_.reset();
      throw;
    }
  }

  std::string contender_;
  std::string prefix_;
  std::optional<Interpreter> interpreter_;
};

class PythonSession : public Session {
 public:
  PythonSession(std::shared_ptr<Pairs> interpreter, std::size_t bytes, Source source,
                double seconds)
      : interpreter_(std::move(interpreter)), seconds_(seconds) {
    interpreter_->start_pair(bytes, source);
    for (std::size_t count = 1;; count *= 4) {
      latest_ = interpreter_->seconds_a_trip(count, 0);
      if (latest_ * static_cast<double>(count) > seconds / 2) break;
    }
  }
  PythonSession(const PythonSession&) = delete;
  PythonSession& operator=(const PythonSession&) = delete;
  ~PythonSession() override { interpreter_->stop_pair(); }

  Reading round() override {
    const auto count = std::max(least_count, static_cast<std::size_t>(seconds_ / latest_));
    latest_ = interpreter_->seconds_a_trip(count, count / 8 + 1);
    return {latest_};
  }

 private:
  static constexpr std::size_t least_count = 2;

  std::shared_ptr<Pairs> interpreter_;
  double seconds_;
  double latest_ = 0;
};

using Interpreters = std::map<std::string, std::shared_ptr<Pairs>>;

Case round_trip(std::size_t bytes, Source source, const Interpreters& interpreters,
                const Settings& settings) {
  Case spec{source == Source::shared ? "numpy" : "numpy_copy", size_name(bytes), Unit::seconds,
            bytes};
  for (const Contender& contender : contenders) {
    std::string missing = lacks_package(contender.package);
    if (missing.empty()) missing = lacks_memory(48 * bytes);
    if (missing.empty() && contender.uses_dev_shm) missing = lacks_shm(12 * bytes);
    const auto start = [interpreter = interpreters.at(contender.name), bytes, source,
                        seconds = settings.round_seconds] {
      return std::make_unique<PythonSession>(interpreter, bytes, source, seconds);
    };
    const bool slow = contender.always_copies && bytes > mib;
    const int rounds = slow ? std::min(settings.rounds, 5) : settings.rounds;
    spec.entries.push_back({contender.name, start, rounds, missing});
  }
  return spec;
}

std::vector<Target> targets(std::size_t bytes) {
  constexpr auto at_least = Kind::speed_at_least;
  if (bytes == 4 * kib) {
    return {{"faster than every Python peer", at_least, 1, {"iceoryx2_py", "torch_mp", "mp_queue"}},
            {"at least 2x as fast as iceoryx2's package", at_least, 2, {"iceoryx2_py"}},
            {"at least 10x as fast as multiprocessing.Queue", at_least, 10, {"mp_queue"}}};
  }
  if (bytes == 6 * mib) {
    return {{"at least 1,000x as fast as multiprocessing.Queue", at_least, 1000, {"mp_queue"}}};
  }
  return {};
}

}  // namespace

void add_python_cases(std::vector<Case>& cases, const Settings& settings) {
  if (settings.smoke) return;
  Interpreters interpreters;
  for (const Contender& contender : contenders) {
    interpreters[contender.name] = std::make_shared<Pairs>(contender.name);
  }
  for (const Source source : {Source::shared, Source::ordinary}) {
    for (const std::size_t bytes : sizes) {
      cases.push_back(round_trip(bytes, source, interpreters, settings));
      if (source == Source::shared) cases.back().targets = targets(bytes);
    }
  }
}

}  // namespace bench
