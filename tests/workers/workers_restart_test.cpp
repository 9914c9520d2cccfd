// Restarts, and what channels make of a worker that is due one.

#include <atomic>
#include <mutex>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Restart : testing::Test {
  hop::Pool pool = small_pool();

  void TearDown() override { EXPECT_TRUE(is_childless()); }

  void await(const std::string& name) const {
    ASSERT_TRUE(eventually([&] { return is_published(pool, name); })) << name;
  }
};

TEST_F(Restart, FollowsASignalOrAFailingExitOfThatWorkerAlone) {
  hop::Workers workers(pool, {.command = script.command({"ready", "worker=0", "exit=0", "life=0",
                                                         "raise=9", "life=1", "exit=3"}),
                              .count = 2,
                              .max_restarts = 5});
  workers.wait();
  EXPECT_EQ(workers.status().at(0).restarts, 0U);
  const hop::WorkerStatus status = workers.status().at(1);
  EXPECT_EQ(status.restarts, 2U);
  EXPECT_EQ(status.exit_code, 0);
  EXPECT_FALSE(status.signal);
}

TEST_F(Restart, ShowsInTheStatusWithTheLastEnd) {
  const hop::Workers workers(
      pool, {.command = script.command(
                 {"life=1", "publish=loading", "life=1", "await=model", "ready", "stay"}),
             .max_restarts = 1});
  const pid_t first = workers.status().at(0).pid;
  kill_worker(workers, 0);
  await("loading");
  const hop::WorkerStatus status = workers.status().at(0);
  EXPECT_EQ(status.pid, hop::lookup<int>(pool, "loading"));
  EXPECT_NE(status.pid, first);
  EXPECT_FALSE(status.ready);
  EXPECT_EQ(status.restarts, 1U);
  EXPECT_EQ(status.signal, SIGKILL);
  hop::publish(pool, "model", 1);
  EXPECT_TRUE(eventually([&] { return workers.status().at(0).ready; }));
}

TEST_F(Restart, BacksOffAndGivesUpAfterItsLimit) {
  const Stopwatch watch;
  hop::Workers workers(pool, {.command = script.command({"ready", "exit=3"}), .max_restarts = 4});
  EXPECT_ERROR_SAYING(peer_lost, " 3", workers.wait());
  EXPECT_EQ(workers.status().at(0).restarts, 4U);
  EXPECT_EQ(hop::lookup<int>(pool, "lives of 0"), 5);
  EXPECT_GE(watch.elapsed(), 100ms);
}

TEST_F(Restart, CountsAReplacementThatFailsWhileLoading) {
  hop::Workers workers(
      pool, {.command = script.command({"life=0", "ready", "exit=3"}), .max_restarts = 2});
  EXPECT_ERROR(peer_lost, workers.wait());
  EXPECT_EQ(hop::lookup<int>(pool, "lives of 0"), 3);
}

TEST_F(Restart, KillsAReplacementThatNeverGetsReady) {
  if (emulated()) GTEST_SKIP() << "an emulated worker may need longer than this to start";
  hop::Workers workers(pool,
                       {.command = script.command({"life=0", "ready", "life=0", "exit=3", "stay"}),
                        .max_restarts = 1,
                        .start_timeout = 1s});
  EXPECT_ERROR(peer_lost, workers.try_wait(patience()));
}

TEST_F(Restart, RunStartsAfreshOnceAWorkerHasLivedTenSeconds) {
  hop::Workers workers(pool, {.command = script.command({"ready", "life=0", "exit=3", "life=1",
                                                         "publish=second", "life=1", "stay"}),
                              .max_restarts = 1});
  await("second");
  EXPECT_FALSE(workers.try_wait(10s));
  kill(hop::lookup<int>(pool, "second"), SIGKILL);
  workers.wait();
  EXPECT_EQ(workers.status().at(0).restarts, 2U);
}

TEST_F(Restart, TellsOnExitOfEveryEnd) {
  std::mutex mutex;
  std::array<std::string, 2> ends;
  hop::Workers workers(
      pool, {.command = script.command(
                 {"ready", "worker=0", "exit=0", "life=0", "raise=9", "life=1", "exit=3"}),
             .count = 2,
             .max_restarts = 2,
             .on_exit = [&](std::size_t index, const hop::WorkerStatus& status) {
               const std::lock_guard lock(mutex);
               ends.at(index) += status.signal ? "signal " + std::to_string(*status.signal)
                                               : "exit " + std::to_string(status.exit_code.value());
               ends.at(index) += ";";
             }});
  workers.wait();
  const std::lock_guard lock(mutex);
  EXPECT_EQ(ends[0], "exit 0;");
  EXPECT_EQ(ends[1], "signal 9;exit 3;exit 0;");
}

TEST_F(Restart, GoesOnIfOnExitAsksForTheStatusOrThrows) {
  std::atomic<const hop::Workers*> self = nullptr;
  std::atomic<std::size_t> seen = 0;
  hop::Workers workers(pool,
                       {.command = script.command({"ready", "await=go", "life=0", "exit=3"}),
                        .max_restarts = 1,
                        .on_exit = [&](std::size_t /*index*/, const hop::WorkerStatus& /*status*/) {
                          seen += self.load()->status().size();
                          throw std::overflow_error("the log is full");
                        }});
  self = &workers;
  hop::publish(pool, "go", 1);
  EXPECT_THROW(workers.wait(), std::overflow_error);
  EXPECT_EQ(workers.status().at(0).exit_code, 0);
  EXPECT_EQ(seen, 2U);
}

TEST_F(Restart, IsCalledOffByAStopFromOnExit) {
  std::atomic<hop::Workers*> self = nullptr;
  hop::Workers workers(pool,
                       {.command = script.command({"ready", "await=go", "exit=3"}),
                        .max_restarts = 1000,
                        .on_exit = [&](std::size_t /*index*/, const hop::WorkerStatus& /*status*/) {
                          self.load()->stop();
                        }});
  self = &workers;
  hop::publish(pool, "go", 1);
  EXPECT_TRUE(eventually([&] { return workers.status().at(0).exit_code == 3; }));
  workers.stop();
  EXPECT_EQ(hop::lookup<int>(pool, "lives of 0"), 1);
}

TEST_F(Restart, ThatIsDueKeepsAReceiverWaiting) {
  hop::Consumer<int> in(pool, "results");
  hop::Workers workers(
      pool, {.command = script.command({"life=1", "publish=loading", "life=1", "await=model",
                                        "produce=results", "send=1", "life=0", "raise=9", "close"}),
             .max_restarts = 1});
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.try_receive(120ms));
  await("loading");
  EXPECT_FALSE(in.try_receive(120ms));
  hop::publish(pool, "model", 1);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.receive());
  workers.wait();
}

TEST_F(Restart, ThatIsDueKeepsASenderWaiting) {
  hop::Producer<int> out(pool, "jobs", {.depth = 1});
  hop::Workers workers(
      pool, {.command = script.command({"life=1", "publish=loading", "life=1", "await=model",
                                        "consume=jobs", "receive", "life=0", "raise=9"}),
             .max_restarts = 1});
  out.send(1);
  out.send(2);
  await("loading");
  EXPECT_FALSE(out.try_send(3, 120ms));
  hop::publish(pool, "model", 1);
  out.send(3);
  workers.wait();
  EXPECT_ERROR(peer_lost, out.send(4));
}

const Role thrower("thrower", [](const Arguments& /*arguments*/) {
  const auto pool = hop::Pool::inherit();
  if (is_published(pool, "unwound")) {
    hop::Producer<int>(pool, "results").close();
    return;
  }
  hop::Producer<int>(pool, "results").send(1);
  hop::publish(pool, "unwound", 1);
  ASSERT_TRUE(eventually([&] { return is_published(pool, "go"); }));
  _exit(1);
});

// An exception destroys a worker's endpoints some time before the process ends.
TEST_F(Restart, IsExpectedOfAWorkerThatDetachedButHasNotYetExited) {
  hop::Consumer<int> in(pool, "results");
  hop::Workers workers(pool, {.command = thrower.command(), .max_restarts = 1});
  await("unwound");
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.try_receive(120ms));
  hop::publish(pool, "go", 1);
  EXPECT_FALSE(in.receive());
  workers.wait();
}

TEST_F(Restart, OnceNoneIsLeftThePeerIsLost) {
  hop::Consumer<int> in(pool, "results");
  const hop::Workers workers(
      pool,
      {.command = script.command({"produce=results", "send=1", "raise=9"}), .max_restarts = 2});
  for (int life = 0; life < 3; ++life) EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR(peer_lost, in.receive());
}

TEST_F(Restart, IsNotDueAfterACleanExitOrAStop) {
  const hop::Workers forgetful(
      pool, {.command = script.command({"produce=unclosed"}), .max_restarts = 3});
  EXPECT_ERROR(peer_lost, hop::Consumer<int>(pool, "unclosed").receive());

  hop::Workers stopped(
      pool, {.command = script.command({"produce=stopped", "ready", "stay"}), .max_restarts = 3});
  stopped.stop();
  EXPECT_ERROR(peer_lost, hop::Consumer<int>(pool, "stopped").receive());
}

TEST_F(Restart, IsNotDueOnceTheHostIsDead) {
  const std::string address = pool.address();
  const Pipe started;
  Child host([&] {
    const hop::Workers workers(
        hop::Pool::open(address),
        {.command = script.command({"produce=results", "ready", "stay"}), .max_restarts = 3});
    started.post();
    stay_until_killed();
  });
  started.wait();
  host.kill();
  EXPECT_ERROR(peer_lost, hop::Consumer<int>(pool, "results").receive());
}

TEST_F(Restart, DoesNotCountAWorkersCloseTwice) {
  hop::Consumer<int> in(pool, "results", {.producers = 2});
  hop::Workers workers(
      pool, {.command = script.command({"produce=results", "close", "life=0", "raise=9"}),
             .max_restarts = 1});
  workers.wait();
  ASSERT_EQ(workers.status().at(0).restarts, 1U);
  EXPECT_FALSE(in.done());
  hop::Producer<int>(pool, "results").close();
  EXPECT_TRUE(in.done());
}

TEST_F(Restart, NewWorkersInTheSameSeatsCloseForThemselves) {
  hop::Consumer<int> in(pool, "results", {.producers = 2});
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(in.done());
    hop::Workers(pool, {.command = script.command({"produce=results", "close"})}).wait();
  }
  EXPECT_TRUE(in.done());
}

TEST_F(Restart, SlowWorkerIsNoReplacementForADeadOneBesideIt) {
  hop::Consumer<int> in(pool, "results", {.producers = 2});
  const hop::Workers workers(
      pool, {.command = script.command({"ready", "worker=1", "await=go", "produce=results",
                                        "worker=0", "raise=9", "send=1", "close"}),
             .count = 2});
  ASSERT_TRUE(eventually([&] { return workers.status().at(0).signal.has_value(); }));
  hop::publish(pool, "go", 1);
  ASSERT_TRUE(eventually([&] { return workers.status().at(1).exit_code == 0; }));
  EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR(peer_lost, in.receive());
}

TEST_F(Restart, KeepsTheStreamOpenThoughAnotherProducerHasClosed) {
  hop::Consumer<int> in(pool, "results");
  hop::Producer<int> own(pool, "results");
  hop::Workers workers(pool, {.command = script.command({"life=1", "publish=loading", "life=1",
                                                         "await=model", "produce=results", "ready",
                                                         "life=0", "raise=9", "send=2", "close"}),
                              .max_restarts = 1});
  await("loading");
  own.close();
  EXPECT_FALSE(in.try_receive(120ms));
  EXPECT_FALSE(in.done());
  hop::publish(pool, "model", 1);
  EXPECT_EQ(in.receive(), 2);
  EXPECT_FALSE(in.receive());
  workers.wait();
}

}  // namespace
