// Starting, watching and stopping workers.

#include <set>
#include <thread>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Workers : testing::Test {
  hop::Pool pool = small_pool();

  void TearDown() override { EXPECT_TRUE(is_childless()); }
};

const Role relay("relay", [](const Arguments& /*arguments*/) {
  const auto pool = hop::Pool::inherit();
  const std::size_t index = hop::this_worker::index();
  hop::Consumer<hop::Tensor> in(pool, "hop " + std::to_string(index));
  hop::Producer<hop::Tensor> out(pool, "hop " + std::to_string(index + 1));
  while (auto tensor = in.receive()) {
    tensor->at<std::int32_t>(index) += 100;
    out.send(std::move(*tensor));
  }
  out.close();
});

TEST_F(Workers, ForwardATensorThatReturnsAtItsAddressAndOutlivesThem) {
  hop::Producer<hop::Tensor> out(pool, "hop 0");
  hop::Consumer<hop::Tensor> in(pool, "hop 2");
  hop::Workers workers(pool, {.command = relay.command(), .count = 2});
  auto tensor = counting(pool, {3});
  const std::byte* const bytes = tensor.raw();
  out.send(std::move(tensor));
  out.close();
  workers.wait();
  EXPECT_EQ(pool.stats().participants, 1U);
  overwrite_free_memory(pool);

  const auto returned = in.receive().value();
  EXPECT_EQ(returned.raw(), bytes);
  EXPECT_EQ(values_of(returned), (Values{100, 101, 2}));
  EXPECT_FALSE(in.receive());
}

TEST_F(Workers, InheritANamedPoolToo) {
  const PoolName name;
  pool = hop::Pool::create(name, {.capacity = mib});
  hop::Workers(pool, {.command = script.command({"publish=seen"})}).wait();
  EXPECT_TRUE(is_published(pool, "seen"));
  pool = small_pool();
  EXPECT_FALSE(file_exists(name.path()));
}

const Role introduce("introduce", [](const Arguments& arguments) {
  std::string text = std::to_string(hop::this_worker::index()) + " of " +
                     std::to_string(hop::this_worker::count());
  for (const char* name : {"TEST_FROM_HOST", "TEST_REPLACED", "TEST_DEVICE"}) {
    const char* const value = std::getenv(name);
    text += std::string(" ") + (value != nullptr ? value : "unset");
  }
  for (const std::string& argument : arguments) text += " [" + argument + "]";
  hop::Producer<std::string>(hop::Pool::inherit(), "text").send(text);
});

TEST_F(Workers, GetTheirIndexArgumentsAndEnvironment) {
  setenv("TEST_FROM_HOST", "kept", 1);
  setenv("TEST_REPLACED", "old", 1);
  hop::Workers workers(pool, {.command = introduce.command({"two words", "", "$HOME"}),
                              .count = 2,
                              .environment = [](std::size_t index) {
                                return std::map<std::string, std::string>{
                                    {"TEST_REPLACED", "new"},
                                    {"TEST_DEVICE", "gpu=" + std::to_string(index)}};
                              }});
  workers.wait();
  hop::Consumer<std::string> in(pool, "text");
  EXPECT_EQ((std::set{in.receive().value(), in.receive().value()}),
            (std::set<std::string>{"0 of 2 kept new gpu=0 [two words] [] [$HOME]",
                                   "1 of 2 kept new gpu=1 [two words] [] [$HOME]"}));
  EXPECT_EQ(std::getenv("TEST_DEVICE"), nullptr);
}

const Role middle("middle", [](const Arguments& /*arguments*/) {
  const auto own = small_pool();
  hop::Workers(own, {.command = script.command({"publish=inner"}), .count = 3}).wait();
  EXPECT_TRUE(is_published(own, "inner") && is_published(own, "lives of 2"));
  EXPECT_FALSE(is_published(hop::Pool::inherit(), "inner"));
});

TEST_F(Workers, MayHostWorkersOfTheirOwn) {
  EXPECT_NO_THROW(hop::Workers(pool, {.command = middle.command()}).wait());
}

TEST_F(Workers, AreReadyAtTheirFirstSendReceiveOrCloseOrWhenTheySaySo) {
  const std::vector<Arguments> scripts{{"produce=a", "send=1", "stay"},
                                       {"consume=b", "receive"},
                                       {"produce=c", "close", "stay"},
                                       {"ready", "stay"}};
  for (const Arguments& words : scripts) {
    const hop::Workers workers(pool,
                               {.command = script.command(words), .start_timeout = patience()});
    const hop::WorkerStatus status = workers.status().at(0);
    EXPECT_TRUE(status.ready && !has_ended(status.pid)) << words[0];
    EXPECT_FALSE(status.exit_code || status.signal);
    EXPECT_EQ(status.restarts, 0U);
  }
}

TEST_F(Workers, AreReadyWhenTheyExitZeroEvenWithoutTheLibrary) {
  hop::Workers workers(pool, {.command = {"true"}, .count = 3, .max_restarts = 2});
  workers.wait();
  EXPECT_TRUE(workers.try_wait());
  for (const hop::WorkerStatus& status : workers.status()) {
    EXPECT_EQ(status.exit_code, 0);
    EXPECT_EQ(status.restarts, 0U);
    EXPECT_FALSE(status.signal);
  }
}

TEST_F(Workers, ConstructorWaitsForTheSlowest) {
  const std::jthread loader([&] {
    EXPECT_TRUE(eventually([&] { return is_published(pool, "first is ready"); }));
    hop::publish(pool, "model", 1);
  });
  const hop::Workers workers(
      pool, {.command = script.command({"worker=1", "await=model", "worker=1", "publish=loaded",
                                        "ready", "worker=0", "publish=first is ready", "stay"}),
             .count = 2});
  EXPECT_TRUE(is_published(pool, "loaded"));
}

TEST_F(Workers, OpeningAChannelIsNotReadiness) {
  const Stopwatch watch;
  EXPECT_ERROR_SAYING(
      timeout, "start_timeout",
      hop::Workers(pool, {.command = script.command({"produce=a", "consume=b", "stay"}),
                          .start_timeout = 300ms}));
  EXPECT_GE(watch.elapsed(), 300ms);
}

TEST_F(Workers, StartCanBeCancelled) {
  std::stop_source stop;
  const std::jthread stopper([&] {
    EXPECT_TRUE(eventually([&] { return is_published(pool, "loading"); }));
    stop.request_stop();
  });
  EXPECT_ERROR(cancelled,
               hop::Workers(pool, {.command = script.command({"publish=loading", "stay"}),
                                   .cancel_start = stop.get_token()}));
}

TEST_F(Workers, SayWhichCommandIsMissing) {
  if (emulated()) GTEST_SKIP() << "the emulator's vfork does not share memory";
  EXPECT_ERROR_SAYING(not_found, "./no-such-worker",
                      hop::Workers(pool, {.command = {"./no-such-worker"}, .count = 2}));
  EXPECT_ERROR_SAYING(not_found, "no-such-worker",
                      hop::Workers(pool, {.command = {"no-such-worker"}}));
}

TEST_F(Workers, RefuseOptionsThatCannotWork) {
  EXPECT_ERROR(invalid_argument, hop::Workers(pool, {}));
  EXPECT_ERROR(invalid_argument, hop::Workers(pool, {.command = {"true"}, .count = 0}));
}

TEST_F(Workers, OneThatFailsWhileLoadingFailsTheStartAndStopsTheRest) {
  EXPECT_ERROR_SAYING(
      peer_lost, " 3",
      hop::Workers(pool, {.command = script.command({"worker=1", "exit=3", "ready", "stay"}),
                          .count = 3,
                          .max_restarts = 5}));
  EXPECT_EQ(hop::lookup<int>(pool, "lives of 1"), 1);
  EXPECT_ERROR_SAYING(peer_lost, "signal 9",
                      hop::Workers(pool, {.command = script.command({"raise=9"})}));
}

TEST_F(Workers, ExceptionFromTheEnvironmentCallbackLeavesNoChild) {
  const auto environment = [](std::size_t index) {
    if (index == 1) throw std::out_of_range("no second GPU");
    return std::map<std::string, std::string>();
  };
  EXPECT_THROW(hop::Workers(pool, {.command = script.command({"ready", "stay"}),
                                   .count = 2,
                                   .environment = environment}),
               std::out_of_range);
}

TEST_F(Workers, OneThatFailsRightAfterItWasReadyFailsTheWaitAndNotTheStart) {
  hop::Workers workers(pool,
                       {.command = script.command({"ready", "worker=1", "exit=4"}), .count = 2});
  EXPECT_ERROR_SAYING(peer_lost, " 4", workers.wait());
  EXPECT_ERROR(peer_lost, workers.try_wait());
  EXPECT_EQ(workers.status().at(1).exit_code, 4);
}

TEST_F(Workers, TryWaitIsFalseWhileOneRuns) {
  hop::Workers workers(pool,
                       {.command = script.command({"ready", "worker=1", "await=go"}), .count = 2});
  EXPECT_FALSE(workers.try_wait());
  const Stopwatch watch;
  EXPECT_FALSE(workers.try_wait(20ms));
  EXPECT_GE(watch.elapsed(), 20ms);
  std::stop_source stop;
  const std::jthread stopper([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    stop.request_stop();
  });
  EXPECT_FALSE(workers.try_wait(stop.get_token()));
  hop::publish(pool, "go", 1);
  EXPECT_TRUE(workers.try_wait(patience()));
}

TEST_F(Workers, KilledOneIsALostPeerAndNotATimeoutOrAnEnd) {
  hop::Consumer<int> in(pool, "results");
  hop::Workers workers(pool, {.command = script.command({"produce=results", "ready", "stay"})});
  EXPECT_FALSE(in.try_receive(1ms));
  kill_worker(workers, 0);
  EXPECT_ERROR(peer_lost, in.try_receive(patience()));
  EXPECT_FALSE(in.done());
  EXPECT_ERROR(peer_lost, workers.wait());
  EXPECT_EQ(workers.status().at(0).signal, SIGKILL);
  EXPECT_FALSE(workers.status().at(0).exit_code);
}

TEST_F(Workers, StopSendsTermAndIsNoFailure) {
  hop::Workers workers(pool, {.command = script.command({"ready", "stay"}),
                              .count = 2,
                              .max_restarts = 3,
                              .stop_timeout = 1h});
  workers.stop();
  EXPECT_TRUE(is_childless());
  for (const hop::WorkerStatus& status : workers.status()) {
    EXPECT_EQ(status.signal, SIGTERM);
    EXPECT_EQ(status.restarts, 0U);
  }
  workers.stop();
  EXPECT_TRUE(workers.try_wait());
}

TEST_F(Workers, StopKillsAfterItsTimeout) {
  hop::Workers workers(
      pool, {.command = script.command({"ignore=15", "ready", "stay"}), .stop_timeout = 100ms});
  const Stopwatch watch;
  workers.stop();
  EXPECT_GE(watch.elapsed(), 100ms);
  EXPECT_EQ(workers.status().at(0).signal, SIGKILL);
}

TEST_F(Workers, StopFromAnotherThreadEndsAWait) {
  hop::Workers workers(pool, {.command = script.command({"ready", "stay"})});
  const std::jthread stopper([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    workers.stop();
  });
  EXPECT_TRUE(workers.try_wait(patience()));
}

TEST_F(Workers, HearTermEvenIfTheirHostBlocksAndIgnoresIt) {
  const std::string address = pool.address();
  in_child([&] {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, nullptr);
    static_cast<void>(std::signal(SIGTERM, SIG_IGN));
    hop::Workers workers(hop::Pool::open(address), {.command = script.command({"ready", "stay"})});
    workers.stop();
    EXPECT_EQ(workers.status().at(0).signal, SIGTERM);
  });
}

TEST_F(Workers, DieWithTheirHost) {
  const std::string address = pool.address();
  const Pipe started;
  Child host([&] {
    const hop::Workers workers(hop::Pool::open(address),
                               {.command = script.command({"ignore=15", "ready", "stay"})});
    started.put(workers.status().at(0).pid);
    stay_until_killed();
  });
  const auto worker = started.get<pid_t>();
  EXPECT_FALSE(has_ended(worker));
  host.kill();
  EXPECT_TRUE(eventually([&] { return has_ended(worker); }));
}

TEST_F(Workers, OutliveTheThreadThatStartedThem) {
  std::optional<hop::Workers> workers;
  pid_t thread = 0;
  std::thread([&] {
    thread = gettid();
    workers.emplace(pool, hop::WorkerOptions{.command = script.command({"ready", "await=go"})});
  }).join();
  ASSERT_TRUE(eventually([&] { return has_ended(thread); }));
  hop::publish(pool, "go", 1);
  workers.value().wait();
  EXPECT_EQ(workers->status().at(0).exit_code, 0);
}

TEST_F(Workers, LeaveTheHostsOtherChildrenToTheHost) {
  Child other([] { _exit(7); });
  ASSERT_TRUE(eventually([&] { return has_ended(other.pid()); }));
  hop::Workers(pool, {.command = {"true"}}).wait();
  const int status = other.reap();
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST_F(Workers, LeaveNoThreadOrDescriptorBehind) {
  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  static_cast<void>(hop::Workers(pool, {.command = script.command({"ready", "stay"}), .count = 3}));
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_TRUE(eventually([&] { return running_threads() <= threads; }));
}

}  // namespace
