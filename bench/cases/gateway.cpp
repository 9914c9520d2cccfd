// tensorhop-gateway on loopback, beside a plain gRPC server. bench/gateway has that server and the
// clients.
#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <thread>

#include "cases/cases.hpp"
#include "frame/process.hpp"
#include "work/payload.hpp"

namespace bench {
namespace {

namespace hop = tensorhop;
using namespace std::chrono_literals;
using hop::Bundle;
using Kind = Target::Kind;

constexpr const char* peer_program = BENCH_GATEWAY_FOLDER "/gateway_bench_peer";

/// A pool, and the processes that serve "model" there or in its place.
class Site {
 public:
  [[nodiscard]] const std::string& pool() const { return address_; }

  void add_worker(std::chrono::milliseconds pause) {
    start([&] {
      hop::Server<Bundle, Bundle>(hop::Pool::open(pool()), "model").serve([&](Bundle request) {
        std::this_thread::sleep_for(pause);
        return request;
      });
    });
  }

  /// Returns the last of the addresses at which the program listens.
  std::string listen(const std::vector<std::string>& command, int addresses = 1) {
    Process& process = start([&] { exec(command); });
    std::string line;
    while (addresses-- != 0) line = process.hear_line();
    return line.substr(line.rfind(' ') + 1);
  }

  std::string export_model(bool over_http = false) {
    return listen({gateway_program, "export", "--pool", pool(), "--listen", "127.0.0.1:0", "--http",
                   "127.0.0.1:0", "model"},
                  over_http ? 2 : 1);
  }

  void import_model(const std::string& from) {
    start([&] { exec({gateway_program, "import", "--pool", pool(), "--from", from, "model"}); });
  }

  void await_servers(std::size_t count) const {
    const hop::Client<Bundle, Bundle> client(pool_, "model");
    for (const double limit = now() + 60; client.stats().servers < count;) {
      require(now() < limit, "the model's servers did not start");
      std::this_thread::sleep_for(1ms);
    }
  }

  [[nodiscard]] double cpu_time() const {
    double sum = 0;
    for (const clockid_t clock : clocks_) sum += now(clock);
    return sum;
  }

 private:
  Process& start(const std::function<void()>& body) {
    Process& process = processes_.emplace_back(Cores::both, [&] {
      answer({static_cast<double>(getpid())});
      body();
    });
    const auto pid = static_cast<pid_t>(process.hear().at(0));
    require(clock_getcpuclockid(pid, &clocks_.emplace_back()) == 0, "a process has no CPU clock");
    return process;
  }

  hop::Pool pool_ = hop::Pool::create();
  std::string address_ = pool_.address();  // A forked child may not use `pool_`.
  std::deque<Process> processes_;
  std::vector<clockid_t> clocks_;
};

enum class Figure { time, cpu };

enum class Way { gateway, gateway_over_http, plain_grpc, tuned_grpc };

/// One client calls an echo, one call at a time.
class Echoing : public Session {
 public:
  Echoing(Way way, std::size_t bytes, double calls, Figure figure)
      : calls_(calls), figure_(figure) {
    const bool ours = way == Way::gateway || way == Way::gateway_over_http;
    if (ours) site_.add_worker(0ms);
    const std::string address =
        ours ? site_.export_model(way == Way::gateway_over_http)
             : site_.listen({peer_program, way == Way::plain_grpc ? "plain" : "tuned"});
    client_.emplace(Cores::both, [&] { exec({peer_program, address, std::to_string(bytes)}); });
    time_calls(2 * calls);
  }

  Reading round() override {
    time_calls(std::max(calls_ / 8, 1.0));
    const double before = site_.cpu_time();
    const double time = time_calls(calls_);
    const double cpu = (site_.cpu_time() - before) / calls_;
    return figure_ == Figure::cpu ? Reading{cpu, {{"time", time}}} : Reading{time, {{"CPU", cpu}}};
  }

 private:
  double time_calls(double count) {
    client_->tell({count});
    return client_->hear().at(0);
  }

  Site site_;
  std::optional<Process> client_;
  double calls_;
  Figure figure_;
};

Case echo(const char* measure, const std::vector<std::pair<const char*, Way>>& ways, Figure figure,
          std::size_t bytes, const Settings& settings) {
  Case spec{measure, size_name(bytes), Unit::seconds, bytes};
  const double calls = settings.smoke ? 1 : bytes < mib ? 256 : 8;
  for (const auto& entry : ways) {
    const auto start = [=] {
      return std::make_unique<Echoing>(entry.second, bytes, calls, figure);
    };
    spec.entries.push_back({entry.first, start, settings.rounds, lacks_gateway()});
  }
  return spec;
}

Numbers time_mapped_call(const hop::Pool& pool, std::int64_t timed) {
  const std::int64_t margin = timed / 8 + 1;  // keeps the filling and the draining out of the time
  const auto requests =
      std::views::iota(std::int64_t{0}, timed + 2 * margin) |
      std::views::transform([&](std::int64_t x) {
        return Bundle{hop::Tensor::from_memory(pool, "x", hop::DType::int64, {1}, &x)};
      });
  std::int64_t next = 0;
  double seconds = 0;
  for (const Bundle& reply : hop::Client<Bundle, Bundle>(pool, "model").map(requests)) {
    require(reply.at("x").at<const std::int64_t>(0) == next, "a reply is another's");
    if (next == margin) seconds -= now();
    if (next++ == margin + timed) seconds += now();
  }
  return {seconds / static_cast<double>(timed)};
}

/// A client maps over a model that sleeps. Its workers are on `remote` other machines, or in the
/// client's own pool if there are none.
class Spreading : public Session {
 public:
  Spreading(std::size_t remote, std::int64_t timed) {
    std::string addresses;
    while (far_.size() < remote) {
      staff(far_.emplace_back());
      addresses += (addresses.empty() ? "" : ",") + far_.back().export_model();
    }
    remote == 0 ? staff(near_) : near_.import_model(addresses);
    near_.await_servers(remote * workers);
    client_.emplace(Cores::both, [&] {
      const auto pool = hop::Pool::open(near_.pool());
      serve([&](const Numbers&) { return time_mapped_call(pool, timed); });
    });
  }

  Reading round() override {
    client_->tell({});
    return {client_->hear().at(0)};
  }

 private:
  static constexpr std::size_t workers = 2;  // on each machine

  static void staff(Site& site) {
    for (std::size_t i = 0; i < workers; ++i) site.add_worker(5ms);
    site.await_servers(workers);
  }

  std::deque<Site> far_;
  Site near_;
  std::optional<Process> client_;
};

Case machines(const Settings& settings) {
  const auto entry = [&](const char* name, std::size_t remote) {
    const std::int64_t timed = settings.smoke ? 4 : 120;
    return Entry{name, [=] { return std::make_unique<Spreading>(remote, timed); },
                 std::min(settings.rounds, 3), lacks_gateway()};
  };
  return {"gateway_map",
          "2_machines",
          Unit::seconds,
          0,
          {entry("tensorhop", 2), entry("one_remote", 1), entry("one_local", 0)},
          {{"at least 1.8x the rate of one machine",
            Kind::speed_at_least,
            1.8,
            {"one_remote", "one_local"}}}};
}

}  // namespace

const char* const gateway_program = BENCH_GATEWAY_FOLDER "/tensorhop-gateway";

std::string lacks_gateway() {
  if (access(gateway_program, X_OK) == 0 && access(peer_program, X_OK) == 0) return {};
  return "the gateway is not built; ./run bench builds it where gRPC can be installed";
}

void add_gateway_cases(std::vector<Case>& cases, const Settings& settings) {
  const std::vector<std::pair<const char*, Way>> servers{
      {"tensorhop", Way::gateway}, {"grpc", Way::plain_grpc}, {"grpc_tuned", Way::tuned_grpc}};
  const std::vector<std::pair<const char*, Way>> protocols{{"tensorhop", Way::gateway_over_http},
                                                           {"over_grpc", Way::gateway}};
  cases.push_back(echo("gateway_call", servers, Figure::time, 64, settings));
  cases.back().targets = {{"at most 1.3x plain gRPC's time", Kind::cost_at_most, 1.3, {"grpc"}}};
  cases.push_back(echo("gateway_cpu", servers, Figure::cpu, 6 * mib, settings));
  cases.back().targets = {{"at most 0.6x plain gRPC's CPU", Kind::cost_at_most, 0.6, {"grpc"}}};
  cases.push_back(echo("gateway_http", protocols, Figure::cpu, 64, settings));
  cases.back().targets = {
      {"at most 0.5x the CPU over gRPC", Kind::cost_at_most, 0.5, {"over_grpc"}}};
  cases.push_back(echo("gateway_http", protocols, Figure::cpu, 6 * mib, settings));
  cases.back().targets = {
      {"at most 0.7x the CPU over gRPC", Kind::cost_at_most, 0.7, {"over_grpc"}}};
  cases.push_back(machines(settings));
}

}  // namespace bench
