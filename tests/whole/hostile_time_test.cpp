// Timeouts last as long as was asked, whatever signals and the wall clock do.

#include <sys/time.h>

#include <atomic>
#include <thread>

#include "support/probes.hpp"
#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

// Runs every kind of wait to its timeout. One that grows without bound meets the test's time limit.
void expect_full_timeouts(Callback<void> before_each) {
  static constexpr auto span = 60ms;
  const auto pool = hop::Pool::create({.capacity = 64 * kib, .allocate_timeout = span});
  hop::Workers workers(
      pool, {.command = script.command({"ignore=15", "ready", "stay"}), .stop_timeout = span});
  hop::Consumer<int> empty(pool, "empty");
  hop::Producer<int> full(pool, "full", {.depth = 1});
  full.send(1);
  const hop::Buffer held = pool.allocate(48 * kib);
  const PoolName absent;

  const auto expect_full = [&](const char* what, Callback<void> wait) {
    before_each();
    const Stopwatch watch;
    wait();
    EXPECT_GE(watch.elapsed(), span) << what;
  };
  expect_full("receive", [&] { EXPECT_FALSE(empty.try_receive(span)); });
  expect_full("send", [&] { EXPECT_FALSE(full.try_send(2, span)); });
  expect_full("allocate", [&] { EXPECT_ERROR(out_of_memory, pool.allocate(48 * kib)); });
  expect_full("open", [&] { EXPECT_FALSE(hop::Pool::try_open(absent, span)); });
  expect_full("wait", [&] { EXPECT_FALSE(workers.try_wait(span)); });
  expect_full("stop", [&] { workers.stop(); });
}

// Each wait starts with the wall clock `before` off, and sees it jump to `during` while it sleeps.
void expect_full_timeouts_as_the_clock_jumps(std::chrono::hours before, std::chrono::hours during) {
  if (sanitized) GTEST_SKIP() << "a sanitizer owns clock_gettime";
  in_child([&] {
    const auto real = std::chrono::system_clock::now();
    shift_wall_clock(1h);
    ASSERT_GT(std::chrono::system_clock::now() - real, 59min) << "the fake clock does not work";
    std::jthread jumper;
    expect_full_timeouts([&] {
      jumper = {};
      shift_wall_clock(before);
      jumper = std::jthread([&](const std::stop_token& stop) {
        EXPECT_TRUE(
            eventually([&] { return process_state(getpid()) == 'S' || stop.stop_requested(); }));
        shift_wall_clock(during);
      });
    });
  });
}

TEST(WallClock, JumpingForwardShortensNoTimeout) {
  expect_full_timeouts_as_the_clock_jumps(-1h, 1h);
}

TEST(WallClock, JumpingBackLengthensNoTimeout) { expect_full_timeouts_as_the_clock_jumps(1h, -1h); }

std::atomic<int> signals_taken = 0;

// Interrupts this process's system calls some thousand times a second, without SA_RESTART.
void start_signal_storm() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { ++signals_taken; };
  ASSERT_EQ(sigaction(SIGALRM, &action, nullptr), 0);
  const suseconds_t period = emulated() ? 2000 : 200;
  const itimerval timer{.it_interval = {0, period}, .it_value = {0, period}};
  ASSERT_EQ(setitimer(ITIMER_REAL, &timer, nullptr), 0);
}

TEST(SignalStorm, NeitherShortensNorRestartsATimeout) {
  in_child([] {
    start_signal_storm();
    expect_full_timeouts([] {});
    EXPECT_GT(signals_taken, 10);
  });
}

TEST(SignalStorm, DoesNotFailCreatingCommittingOrTrimming) {
  const PoolName name;
  in_child([&] {
    start_signal_storm();
    for (int round = 0; round < 3; ++round) {
      const auto named = hop::Pool::create(name, {.capacity = mib});
      EXPECT_EQ(hop::Pool::open(name).allocate(mib).size(), mib);
      const auto pool = small_pool(128 * mib);
      pool.allocate(128 * mib).data()[128 * mib - 1] = std::byte{1};
      EXPECT_GT(pool.trim(), 100 * mib);
    }
    EXPECT_GT(signals_taken, 10);
  });
}

TEST(SignalStorm, LosesNoMessageAndHidesNoDeath) {
  constexpr int messages = 5000;
  const auto pool = small_pool(16 * kib);
  const std::string address = pool.address();
  Child receiver([&] {
    start_signal_storm();
    hop::Consumer<hop::Tensor> in(hop::Pool::open(address), "frames", {.depth = 2, .spin = 0s});
    for (int i = 0; i < messages; ++i) ASSERT_EQ(in.receive().value().at<std::int32_t>(0), i);
    EXPECT_ERROR(peer_lost, in.receive());
    EXPECT_GT(signals_taken, 0);
  });
  in_child([&] {
    start_signal_storm();
    const auto mine = hop::Pool::open(address);
    hop::Producer<hop::Tensor> out(mine, "frames", {.depth = 2, .spin = 0s});
    for (int i = 0; i < messages; ++i) out.send(counting(mine, {1024}, i));
    _exit(0);
  });
  receiver.join();
  EXPECT_TRUE(is_empty(pool));
}

TEST(IgnoredSigchld, DoesNotHangAHost) {
  in_child([] {
    static_cast<void>(std::signal(SIGCHLD, SIG_IGN));
    hop::Workers workers(small_pool(), {.command = script.command({"ready", "stay"})});
    const pid_t worker = workers.status().at(0).pid;
    workers.stop();
    EXPECT_TRUE(has_ended(worker));
  });
}

}  // namespace
