// The batcher, between a client and model workers that each have a process of their own.
#include <algorithm>
#include <numeric>
#include <random>
#include <ranges>
#include <tensorhop/batcher.hpp>
#include <tensorhop/client.hpp>
#include <thread>

#include "cases/cases.hpp"
#include "frame/results.hpp"
#include "work/payload.hpp"
#include "work/solo.hpp"

namespace bench {
namespace {

namespace hop = tensorhop;
using namespace std::chrono_literals;
using hop::Bundle;
using Client = hop::Client<Bundle, Bundle>;
using Server = hop::Server<Bundle, Bundle>;
using Kind = Target::Kind;

constexpr std::size_t max_rows = 32;
constexpr std::size_t workers = 2;

std::vector<std::size_t> random_lengths(std::size_t count) {
  std::mt19937 random(1);
  std::vector<std::size_t> lengths(count);
  for (std::size_t& length : lengths) length = 8 + random() % 505;
  return lengths;
}

Bundle make_request(const hop::Pool& pool, std::size_t id, std::size_t length = 16,
                    std::size_t rows = 1) {
  hop::Tensor tokens(pool, "tokens", hop::DType::int32, {rows, length});
  std::ranges::fill(tokens.data<std::int32_t>(), static_cast<std::int32_t>(id));
  return {tokens};
}

/// For each row, its first token and the length that it was padded to.
Bundle describe_rows(const hop::Pool& pool, const Bundle& batch) {
  const hop::Tensor& tokens = batch.at("tokens");
  hop::Tensor seen(pool, "seen", hop::DType::int64, {tokens.shape()[0], 2});
  for (std::int64_t row = 0; row < tokens.shape()[0]; ++row) {
    seen.at<std::int64_t>(row, 0) = tokens.at<const std::int32_t>(row, 0);
    seen.at<std::int64_t>(row, 1) = tokens.shape()[1];
  }
  return {seen};
}

Bundle run_model(const hop::Pool& pool, const Bundle& batch) {
  std::this_thread::sleep_for(2ms + 50us * batch.at("tokens").shape()[0]);
  return describe_rows(pool, batch);
}

/// Checks whose reply it is, and returns its padded length.
double checked_length(const Bundle& reply, std::size_t id) {
  const auto seen = reply.at("seen").data<const std::int64_t>();
  require(seen.size() == 2 && seen[0] == static_cast<std::int64_t>(id), "a reply is another's");
  return static_cast<double>(seen[1]);
}

/// A batcher, its model workers, and a client that runs `work` in each round.
class Deployment : public Session {
 public:
  using Work = std::function<Numbers(const hop::Pool&)>;

  Deployment(std::size_t models, const Work& work, std::vector<std::string> extras = {})
      : extras_(std::move(extras)) {
    start([](const hop::Pool& pool) {
      const hop::Batcher batcher(pool, "front", "model", {.pad = {{"tokens", 0}}});
      answer({});
      serve([](const Numbers&) { return Numbers{now(CLOCK_PROCESS_CPUTIME_ID)}; });
    });
    for (std::size_t i = 0; i < models; ++i) {
      start([](const hop::Pool& pool) {
        Server server(pool, "model");
        answer({});
        server.serve([&](const Bundle& batch) { return run_model(pool, batch); });
      });
    }
    start([&](const hop::Pool& pool) {
      answer({});
      serve([&](const Numbers&) { return work(pool); });
    });
  }

  Reading round() override {
    processes_.back().tell({});
    const Numbers numbers = processes_.back().hear();
    Reading reading{numbers.at(0)};
    for (std::size_t i = 0; i < extras_.size(); ++i) reading.extras[extras_[i]] = numbers.at(i + 1);
    return reading;
  }

 protected:
  double batcher_cpu_time() {
    processes_.front().tell({});
    return processes_.front().hear().at(0);
  }

 private:
  void start(const std::function<void(const hop::Pool&)>& body) {
    const std::string address = pool_.address();
    processes_.emplace_back(Cores::both, [&] { body(hop::Pool::open(address)); }).hear();
  }

  hop::Pool pool_ = hop::Pool::create();
  std::deque<Process> processes_;
  std::vector<std::string> extras_;
};

/// Its work returns a number of requests, and its figure is the batcher's CPU time for each.
class Costing : public Deployment {
 public:
  explicit Costing(const Work& work) : Deployment(0, work) {}

  Reading round() override {
    const double before = batcher_cpu_time();
    const double requests = Deployment::round().value;
    return {(batcher_cpu_time() - before) / requests};
  }
};

Numbers time_a_row(const hop::Pool& pool, std::size_t timed) {
  constexpr std::size_t margin = 256;  // keeps the filling and the draining out of the time
  const auto requests =
      std::views::iota(std::size_t{0}, timed + 2 * margin) |
      std::views::transform([&](std::size_t id) { return make_request(pool, id); });
  std::vector<double> times;
  for (const auto& [id, reply] : Client(pool, "front").map_unordered(requests, {.window = 128})) {
    checked_length(reply, id);
    times.push_back(now());
  }
  return {(times[margin + timed] - times[margin]) / static_cast<double>(timed)};
}

/// Every worker always has a full batch, and nothing else takes any time.
void time_an_ideal_row(std::size_t batches) {
  const auto pool = hop::Pool::create();
  const Bundle batch = make_request(pool, 0, 16, max_rows);
  run_model(pool, batch);
  serve([&](const Numbers&) {
    const double begin = now();
    for (std::size_t i = 0; i < batches; ++i) run_model(pool, batch);
    return Numbers{(now() - begin) / static_cast<double>(batches * max_rows * workers)};
  });
}

Case throughput(const Settings& settings) {
  const std::size_t batches = settings.smoke ? 1 : 32;  // for each worker
  const auto work = [=](const hop::Pool& pool) {
    return time_a_row(pool, batches * max_rows * workers);
  };
  const auto ideal = [=] { time_an_ideal_row(batches); };
  return {
      "batch_row",
      "128_in_flight",
      Unit::seconds,
      0,
      {{"tensorhop", [=] { return std::make_unique<Deployment>(workers, work); }, settings.rounds},
       {"ideal", [=] { return std::make_unique<Solo>(ideal); }, settings.rounds}},
      {{"at least 90% of the ideal throughput", Kind::speed_at_least, 0.9, {"ideal"}}}};
}

Numbers time_lone_calls(const hop::Pool& pool, std::size_t count) {
  const std::array clients{Client(pool, "front"), Client(pool, "model")};
  std::array<std::vector<double>, 2> times;
  for (std::size_t id = 0; id < 2 * count; ++id) {
    Bundle request = make_request(pool, id);
    std::this_thread::sleep_for(1ms);  // until every thread on the way sleeps
    const double begin = now();
    const Bundle reply = clients[id % 2].call(std::move(request));
    times[id % 2].push_back(now() - begin);
    checked_length(reply, id);
  }
  const double batched = quantile(times[0], 0.5);
  const double direct = quantile(times[1], 0.5);
  return {batched - direct, batched, direct};
}

Case lone(const Settings& settings) {
  const std::size_t count = settings.smoke ? 2 : 100;
  const auto start = [=] {
    const auto work = [=](const hop::Pool& pool) { return time_lone_calls(pool, count); };
    return std::make_unique<Deployment>(workers, work,
                                        std::vector<std::string>{"batched", "direct"});
  };
  return {"batch_lone",
          "added_wait",
          Unit::seconds,
          0,
          {{"tensorhop", start, std::min(settings.rounds, 3)}},
          {{"under 0.2 ms longer than a direct call", Kind::worst_at_most, 0.0002}}};
}

Numbers waste(const std::vector<std::size_t>& lengths, double padded) {
  return {1 - std::accumulate(lengths.begin(), lengths.end(), 0.0) / padded};
}

Numbers waste_of_batcher(const hop::Pool& pool, const std::vector<std::size_t>& lengths) {
  const auto requests =
      std::views::iota(std::size_t{0}, lengths.size()) |
      std::views::transform([&](std::size_t id) { return make_request(pool, id, lengths[id]); });
  double padded = 0;
  for (const auto& [id, reply] : Client(pool, "front").map_unordered(requests, {.window = 512})) {
    padded += checked_length(reply, id);
  }
  return waste(lengths, padded);
}

Numbers waste_in_order(const std::vector<std::size_t>& lengths) {
  double padded = 0;
  for (auto first = lengths.begin(); first != lengths.end(); first += max_rows) {
    padded += static_cast<double>(max_rows * *std::max_element(first, first + max_rows));
  }
  return waste(lengths, padded);
}

Case padding(const Settings& settings) {
  const auto lengths = random_lengths(max_rows * (settings.smoke ? 4 : 100));
  const int rounds = std::min(settings.rounds, 3);
  const auto work = [=](const hop::Pool& pool) { return waste_of_batcher(pool, lengths); };
  const auto in_order = [=] { serve([&](const Numbers&) { return waste_in_order(lengths); }); };
  return {"batch_padding",
          "8_to_512",
          Unit::share,
          0,
          {{"tensorhop", [=] { return std::make_unique<Deployment>(workers, work); }, rounds},
           {"in_order", [=] { return std::make_unique<Solo>(in_order); }, rounds}},
          {{"at most half the waste of arrival order", Kind::cost_at_most, 0.5, {"in_order"}}}};
}

/// This process is the model too, so that it answers nothing until the queue is `depth` deep.
Numbers fill_and_drain(const hop::Pool& pool, std::size_t depth, std::size_t total) {
  const Client client(pool, "front");
  Server server(pool, "model");
  const auto lengths = random_lengths(total);
  for (std::size_t first = 0; first < total; first += depth) {
    std::vector<hop::Future<Bundle>> futures;
    for (std::size_t id = first; id < first + depth; ++id) {
      futures.push_back(client.submit(make_request(pool, id, lengths[id])));
    }
    client.submit({}).wait();  // it is refused, once all before it have been queued
    for (std::size_t rows = 0; rows < depth;) {
      auto call = server.accept().value();
      rows += static_cast<std::size_t>(call.request().at("tokens").shape()[0]);
      call.reply(describe_rows(pool, call.request()));
    }
    for (std::size_t i = 0; i < depth; ++i) checked_length(futures[i].get(), first + i);
  }
  return {static_cast<double>(total)};
}

Case queue(const Settings& settings) {
  const std::size_t total = settings.smoke ? 320 : 32'000;
  const auto entry = [&](const std::string& name, std::size_t depth) {
    const auto work = [=](const hop::Pool& pool) { return fill_and_drain(pool, depth, total); };
    return Entry{name, [=] { return std::make_unique<Costing>(work); },
                 std::min(settings.rounds, 5)};
  };
  return {"batch_cost",
          "32000_queued",
          Unit::seconds,
          0,
          {entry("tensorhop", total), entry("3200_queued", total / 10)},
          {{"at most 2x the cost with 3,200 queued", Kind::cost_at_most, 2, {"3200_queued"}}}};
}

/// Urgent calls follow one another, each behind `depth` low rows. The figure is the longest of them
/// in batch times.
Numbers time_urgent_calls(const hop::Pool& pool, std::size_t depth, std::size_t calls) {
  const Client client(pool, "front");
  std::deque<hop::Future<Bundle>> low;
  std::size_t answered = 0;
  const auto top_up = [&] {
    for (; !low.empty() && low.front().try_wait(); low.pop_front()) {
      checked_length(low.front().get(), answered++);
    }
    while (low.size() < depth) {
      low.push_back(client.submit(make_request(pool, answered + low.size()),
                                  {.priority = hop::Priority::low}));
    }
  };
  const Bundle batch = make_request(pool, 0, 16, max_rows);
  std::vector<double> batch_times;
  for (int turn = 0; turn < 5; ++turn) {
    const double begin = now();
    run_model(pool, batch);
    batch_times.push_back(now() - begin);
  }
  const double batch_time = quantile(batch_times, 0.5);

  top_up();
  low[4 * max_rows].wait();
  top_up();
  const std::size_t before = answered;
  const double start = now();
  std::vector<double> waits;
  for (std::size_t id = 0; id < calls; ++id) {
    const double begin = now();
    checked_length(client.call(make_request(pool, id), {.priority = hop::Priority::high}), id);
    waits.push_back(now() - begin);
    top_up();
  }
  require(answered > before, "the low rows stood still");
  const double low_row = (now() - start) / static_cast<double>(answered - before);
  return {quantile(waits, 1) / batch_time, quantile(waits, 0.5), batch_time, low_row};
}

Case priority(const Settings& settings) {
  const auto work = [smoke = settings.smoke](const hop::Pool& pool) {
    return time_urgent_calls(pool, smoke ? 400 : 4000, smoke ? 10 : 50);
  };
  const auto start = [=] {
    return std::make_unique<Deployment>(workers, work,
                                        std::vector<std::string>{"median", "batch", "low row"});
  };
  return {"batch_priority",
          "4000_low",
          Unit::ratio,
          0,
          {{"tensorhop", start, std::min(settings.rounds, 3)}},
          {{"at most 3 batch times", Kind::worst_at_most, 3}}};
}

}  // namespace

void add_batching_cases(std::vector<Case>& cases, const Settings& settings) {
  cases.push_back(throughput(settings));
  cases.push_back(lone(settings));
  cases.push_back(padding(settings));
  cases.push_back(queue(settings));
  cases.push_back(priority(settings));
}

}  // namespace bench
