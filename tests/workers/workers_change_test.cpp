// Changing workers while they run: resize, replace, request_stop and a worker's stop token.

#include <condition_variable>
#include <set>
#include <tensorhop/detail/workers/seats.hpp>
#include <thread>

#include "support/workers.hpp"

namespace workers_change {

using namespace std::chrono_literals;
using namespace support;

constexpr int hold = -1;  // a request that is answered only once "go" is published

/// It adds its argument to each request.
const Role adder("adder", [](const Arguments& arguments) {
  const auto pool = hop::Pool::inherit();
  const int added = std::stoi(arguments.at(0));
  hop::Server<int, int>(pool, "add").serve([&](int request) {
    if (request != hold) return request + added;
    hop::publish(pool, "held", int{getpid()});
    EXPECT_TRUE(eventually([&] { return is_published(pool, "go"); }));
    return added;
  });
});

struct Change : testing::Test {
  hop::Pool pool = small_pool();
  hop::Client<int, int> client{pool, "add"};

  static hop::WorkerOptions version(int added, std::size_t count = 2) {
    return {.command = adder.command({std::to_string(added)}), .count = count};
  }

  static std::vector<pid_t> pids(const hop::Workers& workers) {
    std::vector<pid_t> all;
    for (const hop::WorkerStatus& status : workers.status()) all.push_back(status.pid);
    return all;
  }

  /// What each server adds.
  std::multiset<int> serving() {
    std::multiset<int> all;
    for (auto& future : client.submit_to_all(0)) all.insert(future.get());
    return all;
  }

  /// Keeps calls in flight, with no retries: plain ones, and ones that are tied to a server.
  std::jthread load(std::atomic<int>& answered) {
    return std::jthread([this, &answered](const std::stop_token& stop) {
      for (int round = 1; !stop.stop_requested(); round = round % 1000 + 1) {
        auto plain = client.submit(round * 100);
        auto tied = client.submit(round * 100, {.affinity = round % 5});
        EXPECT_NO_THROW(EXPECT_EQ(plain.get() / 100, round));
        EXPECT_NO_THROW(EXPECT_EQ(tied.get() / 100, round));
        ++answered;
      }
    });
  }
};

TEST_F(Change, TwentyRollOutsAndTwentyResizesUnderLoadFailNoCall) {
  hop::Workers workers(pool, version(0));
  std::atomic<int> answered = 0;
  const std::array threads{load(answered), load(answered)};
  for (int round = 1; round <= 20; ++round) {
    const int before = answered;
    workers.replace(version(round));
    EXPECT_EQ(serving(), std::multiset({round, round}));
    const std::size_t count = round % 2 == 0 ? 1 : 3;
    workers.resize(count);
    EXPECT_EQ(serving().count(round), count);
    ASSERT_TRUE(eventually([&] { return answered > before; }));
  }
}

TEST_F(Change, AVersionThatCannotStartLeavesTheOldOneServing) {
  hop::Workers workers(pool, version(1));
  const std::vector<pid_t> before = pids(workers);
  std::atomic<int> answered = 0;
  const std::jthread thread = load(answered);

  EXPECT_ERROR(not_found, workers.replace({.command = {"/nonexistent"}}));
  EXPECT_ERROR(invalid_argument, workers.replace({}));
  EXPECT_ERROR_SAYING(peer_lost, "status 1", workers.replace({.command = {"false"}}));
  EXPECT_ERROR(timeout, workers.replace({.command = {"sleep", "100"}, .start_timeout = 20ms}));
  hop::WorkerOptions half = version(2);
  half.command.insert(half.command.begin(), {"sh", "-c", "[ $N = 0 ] && exec \"$@\"", "sh"});
  half.environment = [](std::size_t index) {
    return std::map<std::string, std::string>{{"N", std::to_string(index)}};
  };
  EXPECT_ERROR(peer_lost, workers.replace(half));
  const std::stop_source cancel;
  EXPECT_ERROR(cancelled, workers.replace({.command = {"sleep", "100"},
                                           .environment =
                                               [&](std::size_t) {
                                                 std::stop_source(cancel).request_stop();
                                                 return std::map<std::string, std::string>();
                                               },
                                           .cancel_start = cancel.get_token()}));
  EXPECT_ERROR(limit_exceeded, workers.resize(100'000));

  EXPECT_EQ(pids(workers), before);
  workers.resize(3);
  EXPECT_EQ(serving(), std::multiset({1, 1, 1}));
}

TEST_F(Change, RollOutsInQuickSuccessionDoNotUseUpTheSeats) {
  std::deque<hop::detail::SeatClaim> others;
  while (others.size() < hop::detail::max_seats - 2) {
    others.emplace_back(hop::detail::attachment_of(pool), 0, 0);
  }
  hop::Workers workers(pool, version(0, 1));
  for (int round = 1; round <= 3; ++round) workers.replace(version(round, 1));
  EXPECT_EQ(client.call(0), 3);
  EXPECT_ERROR(limit_exceeded, workers.replace(version(4, 2)));
  EXPECT_EQ(client.call(0), 3);
}

TEST_F(Change, AWorkerThatRetiresFinishesACallThatOutlastsStopTimeout) {
  hop::WorkerOptions old = version(1, 1);
  old.stop_timeout = 10ms;
  hop::Workers workers(pool, old);
  auto held = client.submit(hold);
  ASSERT_TRUE(eventually([&] { return is_published(pool, "held"); }));
  const pid_t holder = hop::lookup<int>(pool, "held");
  const std::jthread change([&] { workers.replace(version(2, 1)); });
  ASSERT_TRUE(eventually([&] { return pids(workers).at(0) != holder; }));
  EXPECT_EQ(client.call(0), 2);
  EXPECT_FALSE(held.try_wait(150ms));
  hop::publish(pool, "go", 1);
  EXPECT_EQ(held.get(), 1);
}

TEST_F(Change, WithNoWorkerCallsWaitForTheNextResize) {
  hop::Workers workers(pool, version(1));
  workers.resize(0);
  EXPECT_TRUE(is_childless());
  auto waiting = client.submit(1);
  EXPECT_FALSE(waiting.try_wait(100ms));
  EXPECT_FALSE(workers.try_wait());
  workers.resize(1);
  EXPECT_EQ(waiting.get(), 2);
  workers.resize(0);
  waiting = client.submit(1);
  workers.stop();
  EXPECT_ERROR(peer_lost, waiting.get());
  EXPECT_ERROR(closed, workers.resize(1));
}

TEST_F(Change, AResizeKeepsTheLivingAndStartsThoseThatHaveFailed) {
  hop::Workers workers(pool, version(1));
  const std::vector<pid_t> before = pids(workers);
  kill_worker(workers, 1);
  ASSERT_TRUE(eventually([&] { return workers.status().at(1).signal.has_value(); }));
  workers.resize(2);
  EXPECT_EQ(pids(workers).at(0), before[0]);
  EXPECT_EQ(serving(), std::multiset({1, 1}));
  workers.stop();
  workers.wait();
}

TEST_F(Change, MayComeFromManyThreadsAndFromOnExit) {
  std::atomic<hop::Workers*> self = nullptr;
  hop::WorkerOptions first = version(1, 1);
  first.on_exit = [&](std::size_t, const hop::WorkerStatus& status) {
    if (status.signal) self.load()->replace(version(2, 1));
  };
  hop::Workers workers(pool, first);
  self = &workers;
  const pid_t killed = pids(workers).at(0);
  kill_worker(workers, 0);
  ASSERT_TRUE(eventually([&] { return pids(workers).at(0) != killed; }));
  {
    const std::array threads{std::jthread([&] { workers.resize(3); }),
                             std::jthread([&] { workers.resize(2); })};
  }
  EXPECT_GE(pids(workers).size(), 2U);
  EXPECT_EQ(serving().count(2), pids(workers).size());
}

TEST_F(Change, RequestStopDoesNotWaitForACall) {
  hop::Workers workers(pool, version(1, 1));
  auto held = client.submit(hold);
  ASSERT_TRUE(eventually([&] { return is_published(pool, "held"); }));
  workers.request_stop();
  EXPECT_FALSE(workers.try_wait());
  hop::publish(pool, "go", 1);
  EXPECT_EQ(held.get(), 1);
  workers.wait();
  EXPECT_EQ(workers.status().at(0).exit_code, 0);
}

/// It sends its argument, and closes once it is asked to stop.
const Role heeder("heeder", [](const Arguments& arguments) {
  const std::stop_token stop = hop::this_worker::stop_token();
  hop::Producer<int> out(hop::Pool::inherit(), "numbers");
  EXPECT_FALSE(stop.stop_requested());
  out.send(std::stoi(arguments.at(0)));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, stop, [] { return false; });
  out.close();
});

TEST_F(Change, AWorkerWithAStopTokenEndsByItselfAndItsStreamOutlastsARollOut) {
  EXPECT_ERROR(not_found, hop::this_worker::stop_token());
  hop::Consumer<int> in(pool, "numbers");
  hop::Workers workers(pool, {.command = heeder.command({"1"}), .stop_timeout = 1h});
  workers.replace({.command = heeder.command({"2"}), .stop_timeout = 1h});
  EXPECT_EQ(in.receive().value() + in.receive().value(), 3);
  EXPECT_FALSE(in.done());
  workers.stop();
  EXPECT_EQ(workers.status().at(0).exit_code, 0);
  EXPECT_FALSE(in.receive());
}

TEST_F(Change, ARetiredStageIsNoLossToItsConsumer) {
  const hop::WorkerOptions stage{
      .command = script.command({"produce=numbers", "ready", "await=go", "send=1", "close"}),
      .count = 2};
  hop::Consumer<int> in(pool, "numbers");
  hop::Workers workers(pool, stage);
  workers.replace(stage);
  workers.resize(1);
  EXPECT_FALSE(in.try_receive());
  hop::publish(pool, "go", 1);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.receive());
}

}  // namespace workers_change
