// Processes that are out of the ordinary: one whose address space outlasts it, one whose clock is
// shifted, and one whose main thread has exited.

#include <sched.h>

#include <fstream>
#include <set>
#include <tensorhop/detail/opening/pinning.hpp>
#include <thread>

#include "support/workers.hpp"

namespace hostile_process {

using namespace std::chrono_literals;
using namespace support;

struct HeldAddressSpace : testing::Test {
  void SetUp() override {
    if (emulated() || sanitized) GTEST_SKIP() << "needs a plain clone()";
  }

  /// Runs `prepare(pool)` in a peer, and has another process share that peer's address space. So
  /// it is held as NVIDIA's driver holds it.
  template <class Prepare>
  [[nodiscard]] Child start_peer(Prepare prepare) {
    Child peer([&] {
      [[maybe_unused]] const auto kept = prepare(hop::Pool::open(name));
      alignas(64) static std::array<char, 64 * kib> stack;
      const auto hold = [](void*) { return static_cast<int>(sleep(60)); };
      started.put(clone(hold, stack.data() + stack.size(), CLONE_VM | SIGCHLD, nullptr));
      stay_until_killed();
    });
    holder = started.get<pid_t>();
    EXPECT_GT(holder, 0);
    return peer;
  }

  void end_holder() {
    if (holder > 0) kill(std::exchange(holder, 0), SIGKILL);
  }
  void TearDown() override { end_holder(); }

  PoolName name;
  hop::Pool pool = hop::Pool::create(name, {.capacity = mib});
  Pipe started;
  pid_t holder = 0;
};

TEST_F(HeldAddressSpace, HidesNoDeath) {
  for (const bool reaped : {true, false}) {
    const std::string channel = reaped ? "reaped" : "zombie";
    hop::Consumer<int> in(pool, channel);
    Child peer = start_peer([&](const hop::Pool& own) {
      return std::pair(hop::Producer<int>(own, channel), own.allocate(mib));
    });
    peer.stop();
    EXPECT_FALSE(in.try_receive(100ms)) << "a stopped process is alive";
    reaped ? peer.kill() : peer.kill_without_reaping();
    EXPECT_ERROR(peer_lost, in.try_receive(patience()));
    EXPECT_EQ(pool.stats().participants, 1U);
    EXPECT_TRUE(is_empty(pool));
    EXPECT_FALSE(has_ended(holder));
    end_holder();
  }
}

TEST_F(HeldAddressSpace, IsSeenThroughByTheQuickLookThatACrowdGets) {
  Child peer = start_peer([](const hop::Pool& own) { return own; });
  const hop::detail::ProcessIdentity identity{.pid = static_cast<std::uint32_t>(peer.pid())};
  peer.stop();
  EXPECT_TRUE(identity.seems_to_run());
  peer.kill_without_reaping();
  EXPECT_FALSE(identity.seems_to_run());
  peer.reap();
  EXPECT_FALSE(identity.seems_to_run());
}

TEST_F(HeldAddressSpace, KeepsNoLockHeld) {
  Child peer = start_peer([](const hop::Pool& own) {
    return std::pair(own, std::make_unique<hop::detail::PoolLock>(hop::detail::attachment_of(own)));
  });
  peer.kill();
  EXPECT_TRUE(pool.try_allocate(mib, patience()));
}

TEST_F(HeldAddressSpace, KeepsWhatADeviceMayStillWriteTo) {
  hop::Consumer<int> in(pool, "numbers");
  Child peer = start_peer([](const hop::Pool& own) {
    hop::detail::pin_payload(hop::detail::attachment_of(own));
    return std::pair(hop::Producer<int>(own, "numbers"), own.allocate(mib));
  });
  peer.kill();
  EXPECT_ERROR(peer_lost, in.try_receive(patience()));
  const auto newcomer = hop::Pool::open(name);
  EXPECT_EQ(pool.stats().used_bytes, mib);
  end_holder();
  EXPECT_TRUE(pool.try_allocate(mib, patience()));
}

TEST(ProcessIdentity, APidThatIsInUseAgainHasEnded) {
  if (emulated()) GTEST_SKIP() << "the emulator may answer for /proc itself";
  using hop::detail::ProcessIdentity;
  const Pipe told;
  const Child child([&] {
    told.put(ProcessIdentity::own());
    stay_until_killed();
  });
  const ProcessIdentity own = ProcessIdentity::own();
  auto other = told.get<ProcessIdentity>();
  if (!ProcessIdentity::proc_is_own()) GTEST_SKIP() << "/proc is of another PID namespace";
  EXPECT_FALSE(own.has_outlived(other));
  --other.started;
  EXPECT_TRUE(own.has_outlived(other));
  ++other.pid_namespace;
  EXPECT_FALSE(own.has_outlived(other)) << "a pid of another namespace proves nothing";
}

TEST(ProcessIdentity, EverySlotGetsACloseLookUnderACoarseClock) {
  for (const auto step : {1ms, 30ms, 32ms, 40ms}) {
    for (const std::size_t slots : {8U, 10U, 64U}) {
      std::set<std::size_t> seen;
      for (std::size_t turn = 0; turn < 20 * slots; ++turn) {
        seen.insert(hop::detail::ProcessWatch::slot_to_look_closely_at(step * turn, slots));
      }
      EXPECT_EQ(seen.size(), slots) << "with steps of " << step.count() << " ms";
    }
  }
}

/// The monotonic clock of the next Child is this far ahead.
bool enter_time_namespace(std::chrono::seconds ahead) {
  constexpr int new_time = 0x80;
  if (unshare(new_time) != 0 && unshare(CLONE_NEWUSER | new_time) != 0) return false;
  return (std::ofstream("/proc/self/timens_offsets") << "monotonic " << ahead.count() << " 0\n"
                                                     << std::flush)
      .good();
}

TEST(TimeNamespace, ACallKeepsItsDeadline) {
  if (emulated()) GTEST_SKIP() << "the emulator has threads of its own";
  const PoolName name;
  const auto pool = hop::Pool::create(name, {.capacity = mib});
  const Pipe possible;
  Child outer([&] {
    const bool entered = enter_time_namespace(24h);
    possible.put(entered);
    if (!entered) return;
    in_child([&] {
      hop::Server<int, std::int64_t> server(hop::Pool::open(name), "time left");
      auto call = server.try_accept(patience());
      ASSERT_TRUE(call);
      const auto left = call->deadline().value() - std::chrono::steady_clock::now();
      call->reply(std::chrono::round<std::chrono::minutes>(left).count());
    });
  });
  if (!possible.get<bool>()) GTEST_SKIP() << "needs a time namespace";
  hop::Client<int, std::int64_t> client(pool, "time left");
  auto reply = client.submit(0, {.timeout = 1h});
  ASSERT_TRUE(reply.try_wait(patience()));
  EXPECT_EQ(reply.get(), 60);
  outer.join();
}

TEST(ExitedMainThread, ItsProcessIsAliveAndItsPoolsWork) {
  if (emulated() || sanitized) GTEST_SKIP() << "the main thread is not the test's to end";
  const PoolName name;
  const auto pool = hop::Pool::create(name, {.capacity = mib});
  hop::Consumer<std::string> in(pool, "addresses");
  const Child peer([&] {
    std::thread([&name] {
      if (!eventually([] { return process_state(getpid()) == 'Z'; })) _exit(1);
      hop::Producer<std::string> out(hop::Pool::open(name), "addresses");
      const auto unnamed = hop::Pool::create({.capacity = 2 * mib});
      out.send(unnamed.address());
      stay_until_killed();
    }).detach();
    syscall(SYS_exit, 0);
  });
  const auto address = in.try_receive(patience());
  ASSERT_TRUE(address);
  EXPECT_EQ(hop::Pool::open(address.value_or("")).stats().capacity, 2 * mib);
  EXPECT_FALSE(in.try_receive(100ms)) << "its main thread is a zombie, but it lives";
}

}  // namespace hostile_process
