// Calls to workers that crash, hang, restart and stop.

#include <atomic>
#include <ctime>
#include <random>
#include <ranges>
#include <thread>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

/// What a worker does with a request, before it replies with its pid.
enum Order : int { just_reply, crash, crash_once, throw_error, hang, await_go, ask_host, dawdle };

void await_publication(const hop::Pool& pool, const std::string& name) {
  ASSERT_TRUE(eventually([&] { return is_published(pool, name); })) << name;
}

/// Counts in the pool, across the lives of one worker.
int count_one_more(const hop::Pool& pool, const std::string& name) {
  const int count = (is_published(pool, name) ? hop::lookup<int>(pool, name) : 0) + 1;
  hop::publish(pool, name, count);
  return count;
}

const Role obedient("obedient", [](const Arguments& /*arguments*/) {
  const auto pool = hop::Pool::inherit();
  if (is_published(pool, "load slowly")) await_publication(pool, "go");
  const hop::Client<int, int> host(pool, "host");
  hop::Server<int, int> server(pool, "orders");
  server.serve([&](int order) {
    if (order == hang || order == await_go) hop::publish(pool, "busy", int{getpid()});
    if (order == crash || order == crash_once) {
      if (count_one_more(pool, "tries") == 1 || order == crash) kill(getpid(), SIGKILL);
    }
    if (order == throw_error) throw std::runtime_error("no");
    if (order == hang) stay_until_killed();
    if (order == await_go) await_publication(pool, "go");
    if (order == dawdle) std::this_thread::sleep_for(40ms);
    return order == ask_host ? host.call(getpid()) : getpid();
  });
  EXPECT_TRUE(server.done());
  EXPECT_FALSE(server.accept());
});

struct Supervision : testing::Test {
  hop::Pool pool = small_pool();
  hop::Client<int, int> client{pool, "orders"};

  [[nodiscard]] hop::Workers start(hop::WorkerOptions options) const {
    options.command = obedient.command();
    return {pool, std::move(options)};
  }

  [[nodiscard]] pid_t await_busy() const {
    await_publication(pool, "busy");
    return hop::lookup<int>(pool, "busy");
  }

  void TearDown() override { EXPECT_TRUE(is_childless()); }
};

const Role first_step("first_step", [](const Arguments& arguments) {
  const auto pool = hop::Pool::inherit();
  const hop::Client<int, int> client(pool, "host");
  hop::Server<int, int> server(pool, "orders");
  if (arguments.at(0) == "accept") static_cast<void>(server.try_accept());
  if (arguments.at(0) == "submit") static_cast<void>(client.submit(1));
  if (arguments.at(0) == "call") client.call(1);
  stay_until_killed();
});

TEST_F(Supervision, CountsAWorkerReadyAtItsFirstAcceptCallOrSubmit) {
  for (const char* step : {"accept", "submit", "call"}) {
    const hop::Workers workers(
        pool,
        {.command = first_step.command({step}), .start_timeout = patience(), .stop_timeout = 0s});
    EXPECT_TRUE(workers.status().at(0).ready) << step;
  }
  EXPECT_ERROR(timeout, hop::Workers(pool, {.command = first_step.command({"only open"}),
                                            .start_timeout = 200ms}));
}

TEST_F(Supervision, StopsIdleServersCleanlyAndTheirServiceWithThem) {
  hop::Workers workers = start({.count = 2, .max_restarts = 3, .stop_timeout = patience()});
  workers.stop();
  for (const hop::WorkerStatus& status : workers.status()) {
    EXPECT_EQ(status.exit_code, 0);
    EXPECT_EQ(status.restarts, 0U);
  }
  EXPECT_ERROR(peer_lost, client.call(just_reply));
  const hop::Workers next = start({});
  EXPECT_EQ(client.call(just_reply), next.status().at(0).pid);
}

TEST_F(Supervision, StopLetsACallFinishAndStartsNoOther) {
  hop::Workers workers = start({.count = 2, .stop_timeout = patience()});
  auto running = client.submit(await_go);
  const pid_t busy = await_busy();
  std::jthread stopper([&] { workers.stop(); });
  const std::size_t idle = workers.status().at(0).pid == busy ? 1 : 0;
  EXPECT_TRUE(eventually([&] { return workers.status().at(idle).exit_code == 0; }));
  auto queued = client.submit(just_reply);
  EXPECT_FALSE(running.try_wait(60ms));
  hop::publish(pool, "go", 1);
  stopper.join();
  EXPECT_EQ(running.get(), busy);
  EXPECT_EQ(workers.status().at(1 - idle).exit_code, 0);
  EXPECT_ERROR(peer_lost, queued.get());
}

TEST_F(Supervision, StopKillsAWorkerWhoseCallOutlastsStopTimeout) {
  hop::Workers workers = start({.max_restarts = 3, .stop_timeout = 100ms});
  auto future = client.submit(hang, {.retries = 3});
  static_cast<void>(await_busy());
  const Stopwatch watch;
  workers.stop();
  EXPECT_GE(watch.elapsed(), 100ms);
  EXPECT_EQ(workers.status().at(0).signal, SIGKILL);
  EXPECT_ERROR(peer_lost, future.get());
}

TEST_F(Supervision, KillsOnlyTheWorkerThatIsStuckAndSaysWhy) {
  hop::Workers workers = start({.count = 2, .call_timeout = 400ms});
  const Stopwatch watch;
  auto stuck = client.submit(hang);
  const pid_t victim = await_busy();
  const pid_t other = client.call(just_reply);
  EXPECT_ERROR(peer_lost, stuck.get());
  EXPECT_GE(watch.elapsed(), 400ms);
  EXPECT_NE(other, victim);
  EXPECT_EQ(client.call(just_reply), other);
  const std::size_t index = workers.status().at(0).pid == victim ? 0 : 1;
  EXPECT_TRUE(eventually([&] { return workers.status().at(index).signal == SIGKILL; }));
  workers.stop();
  EXPECT_ERROR_SAYING(peer_lost, "stuck", workers.wait());
}

TEST_F(Supervision, ReplacesAStuckWorkerEvenIfItsCallerHasLeft) {
  const hop::Workers workers = start({.max_restarts = 1, .call_timeout = 300ms});
  auto stuck = client.submit(hang);
  const pid_t victim = await_busy();
  stuck = {};
  const pid_t next = client.call(just_reply);
  EXPECT_NE(next, victim);
  EXPECT_EQ(workers.status().at(0).pid, next);
  EXPECT_EQ(workers.status().at(0).restarts, 1U);
}

TEST_F(Supervision, DoesNotCountTimeInTheQueueOrOnOtherCallsAsStuck) {
  const hop::Workers workers = start({.call_timeout = 500ms});
  const pid_t pid = workers.status().at(0).pid;
  auto uncollected = client.submit(just_reply);
  for (const int by : client.map(std::vector<int>(18, dawdle), {.window = 18})) EXPECT_EQ(by, pid);
  EXPECT_EQ(uncollected.get(), pid);
}

TEST_F(Supervision, KeepsCallsQueuedWhileAReplacementLoads) {
  const hop::Workers workers = start({.max_restarts = 1});
  const hop::Tensor held = counting(pool, {3});
  hop::publish(pool, "load slowly", 1);
  auto fatal = client.submit(crash);
  auto queued = client.submit(just_reply);
  EXPECT_ERROR(peer_lost, fatal.get());
  EXPECT_FALSE(queued.try_wait(150ms));
  EXPECT_ERROR(timeout, client.call(just_reply, {.timeout = 10ms}));
  EXPECT_FALSE(workers.status().at(0).ready);
  hop::publish(pool, "go", 1);
  const pid_t by = queued.get();
  EXPECT_EQ(by, workers.status().at(0).pid);
  EXPECT_TRUE(workers.status().at(0).ready);
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(held), (Values{0, 1, 2}));
}

TEST_F(Supervision, RetriesACallOnTheReplacement) {
  const hop::Workers workers = start({.max_restarts = 1});
  const pid_t first = workers.status().at(0).pid;
  EXPECT_NE(client.call(crash_once, {.retries = 1}), first);
  EXPECT_EQ(hop::lookup<int>(pool, "tries"), 2);
}

TEST_F(Supervision, RetriesForOnReadyAndForAnUnorderedMap) {
  const hop::Workers workers = start({.max_restarts = 1});
  const Pipe ready;
  auto future = client.submit(crash_once, {.retries = 1});
  future.on_ready([&] { ready.post(); });
  ready.wait();
  const pid_t second = future.get();

  hop::unpublish(pool, "tries");
  std::vector<int> by(2);
  for (const auto& [index, pid] :
       client.map_unordered(std::vector<int>{just_reply, crash_once}, {.call = {.retries = 1}})) {
    by.at(index) = pid;
  }
  EXPECT_EQ(by, (std::vector{second, workers.status().at(0).pid}));
  EXPECT_EQ(workers.status().at(0).restarts, 2U);
}

TEST_F(Supervision, PromisesNoReplacementOnceTheHostIsDead) {
  const std::string address = pool.address();
  Child host([&] {
    const hop::Workers workers(hop::Pool::open(address),
                               {.command = obedient.command(), .max_restarts = 3});
    stay_until_killed();
  });
  auto running = client.submit(hang, {.retries = 3});
  auto queued = client.submit(just_reply);
  static_cast<void>(await_busy());
  host.kill();
  EXPECT_ERROR(peer_lost, running.get());
  EXPECT_ERROR(peer_lost, queued.get());
}

TEST_F(Supervision, RunsOneTimeoutAcrossRetries) {
  const hop::Workers workers = start({.max_restarts = 1000});
  EXPECT_ERROR(timeout, client.call(crash, {.timeout = 300ms, .retries = 1000}));
}

TEST_F(Supervision, FailsARequestThatAlwaysKillsAfterItsRetriesAndGoesOn) {
  const hop::Workers workers = start({.max_restarts = 3});
  EXPECT_ERROR_SAYING(peer_lost, "retries", client.call(crash, {.retries = 2}));
  EXPECT_EQ(hop::lookup<int>(pool, "tries"), 3);
  const pid_t by = client.call(just_reply);
  EXPECT_EQ(by, workers.status().at(0).pid);
  EXPECT_EQ(workers.status().at(0).restarts, 3U);

  auto replies =
      client.map(std::vector<int>{just_reply, crash, just_reply}, {.call = {.retries = 1}});
  auto position = replies.begin();
  EXPECT_EQ(*position, by);
  EXPECT_ERROR_SAYING(peer_lost, "item 1", *++position);
  EXPECT_NE(*++position, by);
  EXPECT_EQ(hop::lookup<int>(pool, "tries"), 5);
}

TEST_F(Supervision, StartsTheRunOfRestartsAfreshAfterAnAnswer) {
  hop::Workers workers = start({.max_restarts = 1});
  for (int round = 0; round < 2; ++round) {
    EXPECT_ERROR(peer_lost, client.call(crash));
    EXPECT_GT(client.call(just_reply), 0);
    EXPECT_ERROR(peer_lost, client.call(crash));
    EXPECT_ERROR(remote, client.call(throw_error));
  }
  auto first = client.submit(crash);
  auto second = client.submit(crash);
  EXPECT_ERROR_SAYING(peer_lost, "none is due", client.call(just_reply));
  EXPECT_ERROR(peer_lost, workers.wait());
  EXPECT_EQ(workers.status().at(0).restarts, 5U);
}

TEST_F(Supervision, LetsEveryWorkerCallTheHostAtOnceWithManyCallsQueued) {
  constexpr std::size_t count = 4;
  const hop::Workers workers = start({.count = count});
  hop::Server<int, int> host(pool, "host");
  std::vector<hop::Future<int>> futures(2000);
  for (auto& future : futures) future = client.submit(ask_host);
  for (std::size_t round = 0; round < futures.size() / count; ++round) {
    std::vector<hop::Call<int, int>> from_each;
    while (from_each.size() < count) from_each.push_back(host.try_accept(patience()).value());
    for (auto& call : from_each) call.reply(static_cast<int>(round));
  }
  for (std::size_t n = 0; n < futures.size(); ++n) ASSERT_EQ(futures[n].get(), n / count);
}

TEST_F(Supervision, CancelsTheNestedCallOfADeadWorker) {
  const hop::Workers workers = start({.max_restarts = 1});
  hop::Server<int, int> host(pool, "host");
  auto future = client.submit(ask_host, {.retries = 1});
  auto nested = host.try_accept(patience()).value();
  ASSERT_EQ(nested.request(), workers.status().at(0).pid);
  kill(nested.request(), SIGKILL);
  EXPECT_TRUE(eventually([&] { return nested.cancelled(); }));
  const std::jthread again([&] { host.try_accept(patience()).value().reply(2); });
  nested.reply(1);
  EXPECT_EQ(future.get(), 2);
}

// After some thousands of calls it sets a timer, so that SIGKILL may find it at any instruction.
const Role doomed_doubler("doomed_doubler", [](const Arguments& /*arguments*/) {
  const auto pool = hop::Pool::inherit();
  const std::size_t index = hop::this_worker::index();
  const int life = count_one_more(pool, "lives of " + std::to_string(index));
  std::mt19937_64 random(index * 1000 + static_cast<std::size_t>(life));
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  auto calls_left = 100 + random() % 4000;
  hop::Server<hop::Tensor, hop::Tensor>(pool, "double").serve([&](const hop::Tensor& request) {
    if (--calls_left == 0) {
      const itimerspec soon{{}, {0, static_cast<long>(1 + random() % 100'000)}};
      timer_settime(timer, 0, &soon, nullptr);
    }
    return counting(pool, {2}, 2 * request.data<const std::int32_t>()[0]);
  });
});

TEST_F(Supervision, MapsAHundredThousandItemsOnceAndInOrderUnderRandomKills) {
  constexpr int count = 100'000;
  set_time_limit(280s);
  const hop::Client<hop::Tensor, hop::Tensor> doubler(pool, "double");
  std::atomic<int> kills = 0;
  hop::Workers workers(pool, {.command = doomed_doubler.command(),
                              .count = 3,
                              .max_restarts = 3,
                              .on_exit = [&](std::size_t, const hop::WorkerStatus& status) {
                                kills += status.signal == SIGKILL ? 1 : 0;
                              }});
  const auto request = [&](int n) { return counting(pool, {1}, n); };
  int next = 0;
  for (const hop::Tensor& reply :
       doubler.map(std::views::iota(0, count) | std::views::transform(request),
                   {.window = 256, .call = {.retries = 10}})) {
    const auto values = reply.data<const std::int32_t>();
    if (values[0] != 2 * next || values[1] != 2 * next + 1) FAIL() << "item " << next;
    ++next;
  }
  EXPECT_EQ(next, count);
  workers.stop();
  EXPECT_GE(kills, 10);
  EXPECT_TRUE(is_empty(pool));
  EXPECT_EQ(pool.stats().participants, 1U);

  std::vector<hop::Future<int>> every_record(65'536);
  for (auto& future : every_record) future = client.submit(just_reply);
}

}  // namespace
