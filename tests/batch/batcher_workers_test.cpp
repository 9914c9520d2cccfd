// The batcher between real processes, some of which die.

#include <unistd.h>

#include <csignal>
#include <random>
#include <tensorhop/batcher.hpp>
#include <thread>

#include "support/workers.hpp"

namespace {
namespace batch_processes {

using namespace std::chrono_literals;
using namespace support;
using hop::Bundle;
using Client = hop::Client<Bundle, Bundle>;

constexpr std::int32_t deadly = -13;
constexpr std::int32_t rejected = -14;

/// The sum of each row, and the input doubled. Zeros as padding change neither.
Bundle run_model(const hop::Pool& pool, const Bundle& batch) {
  const hop::Tensor& input = batch.at("counting");
  const hop::Tensor doubled(pool, "doubled", hop::DType::int32, input.shape());
  const hop::Tensor sums(pool, "sums", hop::DType::int32, {input.shape()[0]});
  const auto from = input.data<const std::int32_t>();
  std::ranges::transform(from, doubled.data<std::int32_t>().begin(), [](int x) { return 2 * x; });
  const auto length = input.shape()[1];
  auto row = from.begin();
  for (std::int32_t& sum : sums.data<std::int32_t>()) {
    sum = std::accumulate(row, row + length, 0);
    row += length;
  }
  return {doubled, sums};
}

/// With an argument, it dies at that value as often as "deaths" says. With a second, it overwrites
/// its input before that.
const Role model("batch_model", [](const Arguments& arguments) {
  const auto pool = hop::Pool::inherit();
  hop::Server<Bundle, Bundle>(pool, "model").serve([&](const Bundle& batch) {
    const auto values = batch.at("counting").data<std::int32_t>();
    if (std::ranges::count(values, deadly) != 0) kill(getpid(), SIGKILL);
    if (std::ranges::count(values, rejected) != 0) throw std::runtime_error("rejected");
    if (arguments.empty()) return run_model(pool, batch);
    const int deaths = hop::lookup<int>(pool, "deaths");
    if (deaths == 0 || std::ranges::count(values, std::stoi(arguments[0])) == 0) {
      return run_model(pool, batch);
    }
    hop::publish(pool, "deaths", deaths - 1);
    if (arguments.size() > 1) std::ranges::fill(values, 0);
    _exit(1);
  });
});

const hop::BatchOptions padded{.max_rows = 8,
                               .max_elements = 100,
                               .pad = {{"counting", 0}},
                               .trim = {"doubled"},
                               .model_call = {.retries = 100}};

const Role front("batch_front", [](const Arguments&) {
  hop::Batcher(hop::Pool::inherit(), "front", "model", padded).wait();
});

/// Before any worker starts, a first request goes alone and the others queue up behind it.
std::vector<hop::Future<Bundle>> queue_up(const hop::Pool& pool, const hop::Batcher& batcher,
                                          const Values& values) {
  const Client client(pool, "front");
  std::vector<hop::Future<Bundle>> futures;
  for (const std::int32_t value : values) {
    futures.push_back(client.submit({counting(pool, {1, 1}, value)}));
    EXPECT_TRUE(eventually([&] { return batcher.stats().batches == 1; }));
  }
  EXPECT_TRUE(eventually([&] { return batcher.stats().requests == values.size(); }));
  return futures;
}

TEST(Batcher, FindsTheRequestThatKillsItsWorker) {
  const auto pool = small_pool();
  const hop::Batcher batcher(pool, "front", "model");
  const Values values{0, 1, 2, 3, deadly, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  auto futures = queue_up(pool, batcher, values);
  const hop::Workers workers(pool, {.command = model.command(), .max_restarts = 3});
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == deadly) {
      EXPECT_ERROR_SAYING(peer_lost, "died", futures[i].get());
    } else {
      EXPECT_EQ(values_of(futures[i].get().at("sums")), Values{values[i]});
    }
  }
  EXPECT_EQ(batcher.stats().failed_batches, 3U);
}

TEST(Batcher, SparesARequestThatMeetsASecondDeathEvenIfTheModelWroteToIt) {
  const auto pool = small_pool();
  const hop::Batcher batcher(pool, "front", "model");
  hop::publish(pool, "deaths", 2);
  auto futures = queue_up(pool, batcher, {0, 1, 2, 3});
  const hop::Workers workers(pool, {.command = model.command({"2", "write"}), .max_restarts = 3});
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(values_of(futures[static_cast<std::size_t>(i)].get().at("sums")), Values{i});
  }
  EXPECT_EQ(hop::lookup<int>(pool, "deaths"), 0);
}

TEST(Batcher, RepeatsALoneRequestAsOftenAsRetriesAllows) {
  const auto pool = small_pool();
  const hop::Workers workers(pool, {.command = model.command({"7"}), .max_restarts = 9});
  for (const int retries : {0, 2}) {
    const hop::Batcher batcher(pool, "front", "model",
                               {.model_call = {.retries = static_cast<std::size_t>(retries)}});
    const auto call = [&] { return Client(pool, "front").call({counting(pool, {1, 1}, 7)}); };
    hop::publish(pool, "deaths", retries + 1);
    EXPECT_ERROR(peer_lost, call());
    hop::publish(pool, "deaths", retries);
    EXPECT_EQ(values_of(call().at("sums")), Values{7});
  }
}

/// Sends random requests until `enough()`, and compares each reply with the unbatched answer.
void check_traffic(const hop::Pool& pool, unsigned seed, Callback<bool> enough) {
  std::mt19937 random(seed);
  const Client client(pool, "front");
  std::deque<std::pair<Bundle, hop::Future<Bundle>>> calls;
  for (bool more = true; more || !calls.empty(); more = more && !enough()) {
    while (more && calls.size() < 12) {
      const auto rows = random() % 4 == 0 ? random() % 20 : 1;
      const auto first = random() % 40 == 0 ? rejected : static_cast<int>(random() % 1000);
      const Bundle request{counting(pool, {rows, first == rejected ? 1 : random() % 30}, first)};
      if (first == rejected && rows != 1) continue;
      auto future = client.submit(request);
      if (random() % 10 != 0) calls.emplace_back(request, std::move(future));
    }
    auto [request, future] = std::move(calls.front());
    calls.pop_front();
    if (values_of(*request.begin()) == Values{rejected}) {
      EXPECT_ERROR_SAYING(remote, "rejected", future.get());
      continue;
    }
    const Bundle reply = future.get();
    for (const hop::Tensor& expected : run_model(pool, request)) {
      const hop::Tensor& actual = reply.at(expected.name());
      ASSERT_TRUE(actual.is_contiguous());
      ASSERT_EQ(actual.shape(), expected.shape());
      ASSERT_EQ(values_of(actual), values_of(expected));
    }
  }
}

const Role caller("batch_client", [](const Arguments&) {
  const auto seed = static_cast<unsigned>(hop::this_worker::index());
  check_traffic(hop::Pool::inherit(), seed, [] { return testing::Test::HasFailure(); });
});

TEST(Batcher, GivesTheUnbatchedAnswerWhileWorkersAndClientsAreKilled) {
  const auto pool = small_pool(16 * mib);
  {
    const hop::Workers workers(pool, {.command = model.command(), .count = 2, .max_restarts = 99});
    const hop::Batcher batcher(pool, "front", "model", padded);
    const auto on_exit = [](std::size_t, const hop::WorkerStatus& status) {
      EXPECT_TRUE(status.signal) << "a client got a wrong answer";
    };
    const hop::Workers clients(
        pool, {.command = caller.command(), .count = 2, .max_restarts = 99, .on_exit = on_exit});
    std::atomic<bool> done = false;
    const std::jthread killer([&] {
      std::mt19937 random(1);
      for (std::size_t turn = 0; turn < 16; ++turn) {
        const hop::Workers& victims = turn % 4 < 2 ? workers : clients;
        const std::size_t later = batcher.stats().batches + random() % 100;
        const auto status = [&] { return victims.status()[turn % 2]; };
        EXPECT_TRUE(eventually([&] {
          return batcher.stats().batches > later && status().ready && status().restarts == turn / 4;
        }));
        kill_worker(victims, turn % 2);
      }
      done = true;
    });
    check_traffic(pool, 9, [&] { return done.load(); });
    EXPECT_GT(batcher.stats().mean_batch_rows, 2);
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST(Batcher, RunsInAWorkerThatStopsCleanlyAndCanBeReplaced) {
  const auto pool = small_pool();
  const hop::Workers models(pool, {.command = model.command()});
  hop::Workers batcher(pool, {.command = front.command(), .max_restarts = 1});
  const Client client(pool, "front");
  for (const bool killed : {false, true}) {
    if (killed) kill_worker(batcher, 0);
    const Bundle reply = client.call({counting(pool, {20, 1})}, {.retries = 1});
    EXPECT_EQ(reply.at("sums").at<std::int32_t>(19), 19);
  }
  batcher.stop();
  EXPECT_EQ(batcher.status()[0].exit_code, 0);
}

TEST(Batcher, IsInertInAForkedChild) {
  const auto pool = small_pool();
  const hop::Workers workers(pool, {.command = model.command()});
  std::optional<hop::Batcher> batcher(std::in_place, pool, "front", "model");
  in_child([&] {
    EXPECT_ERROR(forked, batcher->stats());
    EXPECT_ERROR(forked, batcher->stop());
    batcher.reset();
  });
  EXPECT_EQ(Client(pool, "front").call({counting(pool, {1, 1})}).size(), 2U);
}

TEST(Batcher, UsesNextToNoCpuWhileItWaits) {
  if (sanitized || emulated()) GTEST_SKIP() << "the instruments take most of the time";
  const auto pool = small_pool();
  const hop::Batcher idle(pool, "idle", "model");
  const hop::Batcher stuck(pool, "front", "model");
  const auto futures = queue_up(pool, stuck, {1, 2, 3});
  const auto before = process_cpu_time();
  EXPECT_FALSE(idle.try_wait(300ms));
  EXPECT_LT(process_cpu_time() - before, 15ms);
}

}  // namespace batch_processes
}  // namespace
