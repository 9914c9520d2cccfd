// What is paid once: the first message, and the compiler's time.
#include <sstream>
#include <utility>

#include "cases/cases.hpp"
#include "frame/process.hpp"

namespace bench {
namespace {

// Times a whole job in each round, apart from the freeing of what the job returns.
class Stopwatch : public Session {
 public:
  using Job = std::function<std::unique_ptr<Session>()>;

  explicit Stopwatch(Job job) : job_(std::move(job)) {}

  Reading round() override {
    const double begin = now();
    const auto kept = job_();
    return {now() - begin};
  }

 private:
  Job job_;
};

Case first_use(std::size_t bytes, int rounds) {
  const Traffic traffic{.pattern = Pattern::once, .bytes = bytes, .count = 1};
  Case spec{"first_use", size_name(bytes), Unit::seconds, bytes,
            contender_entries(traffic, rounds, rounds)};
  for (Entry& entry : spec.entries) {
    entry.start = [start = entry.start] {
      return std::make_unique<Stopwatch>([start] {
        auto session = start();
        session->round();
        return session;
      });
    };
  }
  auto peers = contender_names();
  std::erase(peers, "tensorhop");
  std::erase(peers, "floor");
  if (bytes < mib) {
    spec.targets = {{"at most 1.8x a pipe's time", Target::Kind::cost_at_most, 1.8, {"pipe"}}};
  } else {
    spec.targets = {{"faster than every peer", Target::Kind::speed_at_least, 1, peers}};
  }
  return spec;
}

Entry compile(const std::string& name, const std::vector<std::string>& input) {
  std::vector<std::string> command{BENCH_COMPILER, "-std=c++20", "-O2", "-c", "-o", "/dev/null"};
  std::istringstream folders(BENCH_INCLUDE_PATH);
  for (std::string folder; std::getline(folders, folder, ':');) command.push_back("-I" + folder);
  command.insert(command.end(), input.begin(), input.end());
  const auto job = [command] {
    require(Process(Cores::first, [&] { exec(command); }).succeeds(), "it does not compile");
    return nullptr;
  };
  return {name, [job] { return std::make_unique<Stopwatch>(job); }, 1};
}

Entry include_only(const std::string& name, const std::string& header) {
  return compile(name, {"-include", header, "-x", "c++", "/dev/null"});
}

}  // namespace

void add_startup_cases(std::vector<Case>& cases, const Settings& settings) {
  cases.push_back(first_use(4 * kib, settings.rounds));
  if (settings.smoke) return;
  cases.push_back(first_use(64 * mib, std::min(settings.rounds, 3)));
  cases.push_back({"compile",
                   "include",
                   Unit::seconds,
                   0,
                   {include_only("tensorhop", "tensorhop/tensorhop.hpp"),
                    include_only("managed", "boost/interprocess/managed_shared_memory.hpp")}});
  cases.push_back({"compile",
                   "program",
                   Unit::seconds,
                   0,
                   {compile("tensorhop", {BENCH_COMPILE_PROBE}),
                    compile("compiled", {"-DTENSORHOP_COMPILED", BENCH_COMPILE_PROBE})}});
  cases.push_back({"compile",
                   "library",
                   Unit::seconds,
                   0,
                   {include_only("tensorhop", "tensorhop/compiled.cpp")}});
}

}  // namespace bench
