// Hundreds of waiters, and a pipeline that its pool holds back.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <ranges>
#include <tensorhop/channel.hpp>
#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <thread>

#include "cases/cases.hpp"
#include "work/solo.hpp"

namespace bench {
namespace {

namespace hop = tensorhop;
using namespace std::chrono_literals;

enum class Waiters { consumers, servers, threads, allocations };

/// Waiters of one kind, each a process, or all the threads of one.
class Crowd {
 public:
  Crowd(Waiters kind, int count) : kind_(kind) {
    const std::string address = pool_.address();
    for (int i = 0; i < (kind == Waiters::threads ? 1 : count); ++i) {
      processes_.emplace_back(Cores::both, [&] { wait(hop::Pool::open(address), count); });
      pids_.push_back(static_cast<pid_t>(processes_.back().hear().at(0)));
    }
    std::this_thread::sleep_for(100ms);  // The first spins and sleeps are left out.
  }

  /// Gives one waiter what it waits for.
  void send() {
    if (kind_ == Waiters::consumers) producer_.send(1);
    if (kind_ == Waiters::servers) client_.call(1);
    if (kind_ == Waiters::threads) server_.accept().value().reply(1);
  }

  [[nodiscard]] double sleeps() const {
    constexpr std::string_view key = "voluntary_ctxt_switches:";
    double sum = 0;
    for (const pid_t pid : pids_) {
      for (const auto& thread :
           std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/task")) {
        std::ifstream status(thread.path() / "status");
        for (std::string line; std::getline(status, line);) {
          if (line.starts_with(key)) sum += std::stod(line.substr(key.size()));
        }
      }
    }
    return sum;
  }

  [[nodiscard]] double cpu_seconds() const {
    double sum = 0;
    for (const pid_t pid : pids_) {
      clockid_t clock{};
      if (clock_getcpuclockid(pid, &clock) != 0) throw std::runtime_error("a waiter has ended");
      sum += now(clock);
    }
    return sum;
  }

 private:
  void wait(const hop::Pool& pool, int count) const {
    answer({static_cast<double>(getpid())});
    if (kind_ == Waiters::consumers) {
      for (hop::Consumer<int> consumer(pool, "channel"); consumer.receive();) {
      }
    } else if (kind_ == Waiters::servers) {
      hop::Server<int, int>(pool, "served").serve([](int number) { return number; });
    } else if (kind_ == Waiters::threads) {
      const hop::Client<int, int> client(pool, "called");
      std::vector<std::jthread> threads(static_cast<std::size_t>(count));
      for (std::jthread& thread : threads) {
        thread = std::jthread([&client] {
          for (;;) client.call(1);
        });
      }
    } else {
      static_cast<void>(pool.try_allocate(kib, hop::Wait::forever()));
    }
  }

  Waiters kind_;
  hop::Pool pool_ = hop::Pool::create({.capacity = mib});
  hop::Buffer all_ = pool_.allocate(mib);
  hop::Producer<int> producer_{pool_, "channel"};
  hop::Client<int, int> client_{pool_, "served"};
  hop::Server<int, int> server_{pool_, "called"};
  std::deque<Process> processes_;
  std::vector<pid_t> pids_;
};

/// Runs `measure` anew for each round, in a process of its own.
Entry alone(const std::string& name, const Settings& settings, std::function<double()> measure) {
  const auto body = [measure = std::move(measure)] {
    pin(Cores::both);
    serve([&](const Numbers&) { return Numbers{measure()}; });
  };
  return {name, [body] { return std::make_unique<Solo>(body); }, std::min(settings.rounds, 2)};
}

void pause_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

Case wakes(const std::string& variant, Waiters kind, const Settings& settings) {
  const auto measure = [kind, smoke = settings.smoke] {
    Crowd crowd(kind, smoke ? 4 : 200);
    const int messages = smoke ? 10 : 2000;
    const double before = crowd.sleeps();
    for (int i = 0; i < messages; ++i) {
      crowd.send();
      std::this_thread::sleep_for(100us);
    }
    return (crowd.sleeps() - before) / messages;
  };
  return {"wakes",
          variant,
          Unit::ratio,
          0,
          {alone("tensorhop", settings, measure)},
          {{"at most 1.5 wakes a message", Target::Kind::worst_at_most, 1.5}}};
}

Case idle_crowd(const std::string& variant, Waiters kind, const Settings& settings) {
  const auto measure = [kind, smoke = settings.smoke] {
    const Crowd crowd(kind, smoke ? 4 : 200);
    const double before = crowd.cpu_seconds();
    const double start = now();
    pause_for(smoke ? 0.05 : 1);
    return (crowd.cpu_seconds() - before) / (now() - start);
  };
  return {"idle",
          variant,
          Unit::share,
          0,
          {alone("tensorhop", settings, measure)},
          {{"together under 10% of a core", Target::Kind::worst_at_most, 0.1}}};
}

constexpr auto nap = 50ms;

/// The time for each item of a map over servers that nap, from its start to its end.
double time_an_item(int servers, int items) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const std::string address = pool.address();
  std::deque<Process> processes;
  for (int i = 0; i < servers; ++i) {
    processes.emplace_back(Cores::both, [&] {
      hop::Server<int, int> server(hop::Pool::open(address), "nap");
      answer({});
      server.serve([](int number) { return std::this_thread::sleep_for(nap), number; });
    });
    processes.back().hear();
  }
  const double start = now();
  int next = 0;
  for (const int reply : hop::Client<int, int>(pool, "nap").map(std::views::iota(0, items))) {
    require(reply == next++, "a reply is out of order");
  }
  return (now() - start) / next;
}

Case map_crowd(const Settings& settings) {
  const int servers = settings.smoke ? 4 : 200;
  const int items = servers * (settings.smoke ? 1 : 30);
  const double ideal = std::chrono::duration<double>(nap).count() / servers;
  return {"map",
          "200_servers",
          Unit::seconds,
          0,
          {alone("tensorhop", settings, [=] { return time_an_item(servers, items); }),
           alone("ideal", settings, [=] { return ideal; })},
          {{"at least 90% of the ideal rate", Target::Kind::speed_at_least, 0.9, {"ideal"}}}};
}

/// The time for each frame of a source, a worker that takes 2 ms and a sink. The pool holds 42.
double time_a_frame(std::size_t depth, int frames) {
  const auto pool = hop::Pool::create({.capacity = 256 * mib});
  const std::string address = pool.address();
  hop::Consumer<hop::Tensor> results(pool, "results");
  const Process source(Cores::both, [&] {
    const auto own = hop::Pool::open(address);
    hop::Producer<hop::Tensor> out(own, "frames", {.depth = depth});
    for (;;) out.send(hop::Tensor(own, "frame", hop::DType::uint8, {6 * mib}));
  });
  const Process worker(Cores::both, [&] {
    const auto own = hop::Pool::open(address);
    hop::Consumer<hop::Tensor> in(own, "frames", {.depth = depth});
    hop::Producer<hop::Tensor> out(own, "results");
    while (const auto frame = in.receive()) {
      std::this_thread::sleep_for(2ms);
      out.send(hop::Tensor(own, "boxes", hop::DType::uint8, {kib}));
    }
  });
  const auto take_frames = [&] {
    for (int i = 0; i < frames; ++i) results.receive().value();
    return now();
  };
  const double full = take_frames();
  return (take_frames() - full) / frames;
}

Case full_pool(const Settings& settings) {
  const int frames = settings.smoke ? 5 : 300;
  return {"full_pool",
          "6MiB",
          Unit::seconds,
          6 * mib,
          {alone("tensorhop", settings, [frames] { return time_a_frame(64, frames); }),
           alone("by_depth", settings, [frames] { return time_a_frame(32, frames); })},
          {{"at least 90% of the rate of a pipeline that its depth holds back",
            Target::Kind::speed_at_least,
            0.9,
            {"by_depth"}}}};
}

}  // namespace

void add_crowd_cases(std::vector<Case>& cases, const Settings& settings) {
  for (const auto& [variant, kind] :
       {std::pair{"200_consumers", Waiters::consumers}, std::pair{"200_servers", Waiters::servers},
        std::pair{"200_threads", Waiters::threads},
        std::pair{"200_allocations", Waiters::allocations}}) {
    if (kind != Waiters::allocations) cases.push_back(wakes(variant, kind, settings));
    cases.push_back(idle_crowd(variant, kind, settings));
  }
  cases.push_back(map_crowd(settings));
  cases.push_back(full_pool(settings));
}

}  // namespace bench
