// Who counts as alive: stopped processes, other PID namespaces, zombies, and children of a fork.

#include <memory>
#include <thread>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Liveness : testing::Test {
  PoolName name;
  hop::Pool pool = hop::Pool::create(name, {.capacity = mib, .allocate_timeout = 100ms});
  hop::Consumer<int> in{pool, "numbers"};
  Pipe attached;
  Pipe go_on;

  // Holds the whole pool and an open producer. Told to go on, it checks its bytes and closes.
  void be_a_peer() const {
    const auto mine = hop::Pool::open(name);
    hop::Producer<int> out(mine, "numbers");
    const auto tensor = counting(mine, {mib / 4});
    attached.post();
    go_on.wait();
    EXPECT_EQ(tensor.data<std::int32_t>().back(), static_cast<int>(mib / 4) - 1);
    out.close();
  }

  void expect_peer_alive(std::chrono::milliseconds span) {
    EXPECT_FALSE(in.try_receive(span));
    EXPECT_FALSE(pool.try_allocate(1, 60ms));
    EXPECT_EQ(pool.stats().participants, 2U);
  }

  void expect_peer_dead() {
    EXPECT_ERROR(peer_lost, in.try_receive(patience()));
    EXPECT_TRUE(eventually([&] { return pool.stats().participants == 1; }));
    EXPECT_TRUE(is_empty(pool));
  }
};

TEST_F(Liveness, PeerThatIsStoppedForSecondsIsAlive) {
  Child peer([&] { be_a_peer(); });
  attached.wait();
  peer.stop();
  expect_peer_alive(2s);
  peer.resume();
  go_on.post();
  EXPECT_FALSE(in.receive());
  peer.join();
}

TEST_F(Liveness, PeerThatIsDeadButNotReapedIsDead) {
  const Child peer([&] { be_a_peer(); });
  attached.wait();
  peer.kill_without_reaping();
  expect_peer_dead();
  EXPECT_EQ(process_state(peer.pid()), 'Z');
}

TEST_F(Liveness, PeerInAnotherPidNamespaceIsAliveUntilItDies) {
  const Pipe possible;
  const Pipe kill_it;
  Child outer([&] {
    const bool entered = enter_pid_namespace();
    possible.put(entered);
    if (!entered) return;
    Child peer([&] {
      ASSERT_EQ(getpid(), 1);
      // From in here no other process has an id, yet the host must count as alive.
      EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U);
      be_a_peer();
    });
    kill_it.wait();
    peer.kill();
  });
  if (!possible.get<bool>()) GTEST_SKIP() << "needs a PID namespace";
  attached.wait();
  expect_peer_alive(120ms);
  kill_it.post();
  expect_peer_dead();
  outer.join();
}

TEST_F(Liveness, UnnamedPoolAndWorkersWorkInAPidNamespace) {
  if (emulated()) GTEST_SKIP() << "the emulator may answer for /proc/self itself";
  in_child([] {
    if (!enter_pid_namespace()) GTEST_SKIP() << "needs a PID namespace";
    in_child([] {
      const auto own = small_pool();
      EXPECT_EQ(hop::Pool::open(own.address()).stats().participants, 2U);
      hop::Workers(own, {.command = script.command({"publish=seen"})}).wait();
      EXPECT_TRUE(is_published(own, "seen"));
    });
  });
}

TEST_F(Liveness, StrayCloseOfThePoolsFileChangesNothing) {
  const Child peer([&] {
    const auto mine = hop::Pool::open(name);
    const hop::Producer<int> out(mine, "numbers");
    const hop::Buffer everything = mine.allocate(mib);
    static_cast<void>(hop::Pool::open(name));
    EXPECT_EQ(std::fclose(std::fopen(name.path().c_str(), "r+")), 0);
    attached.post();
    stay_until_killed();
  });
  attached.wait();
  expect_peer_alive(120ms);
}

TEST_F(Liveness, ForkedChildDoesNotKeepItsDeadParentAlive) {
  if (emulated()) GTEST_SKIP() << "the emulator ignores MADV_DONTFORK";
  const Pipe finished;
  Child peer([&] {
    const auto mine = hop::Pool::open(name);
    const hop::Producer<int> out(mine, "numbers");
    const hop::Buffer everything = mine.allocate(mib);
    // Not a Child, which would die with its parent.
    if (fork() == 0) {
      attached.post();
      go_on.wait();
      finished.post();
      _exit(0);
    }
    stay_until_killed();
  });
  attached.wait();
  peer.kill();
  expect_peer_dead();
  go_on.post();
  finished.wait();
}

TEST_F(Liveness, PeerThatExecsIsDead) {
  const Child peer([&] {
    const auto mine = hop::Pool::open(name);
    const hop::Producer<int> out(mine, "numbers");
    const hop::Buffer everything = mine.allocate(mib);
    attached.post();
    execlp("sleep", "sleep", "60", nullptr);
    FAIL() << "cannot run sleep";
  });
  attached.wait();
  expect_peer_dead();
  EXPECT_FALSE(has_ended(peer.pid()));
}

TEST_F(Liveness, LockOfAStoppedProcessGivesATimeoutAndHoldsUpNoRelease) {
  hop::Buffer held = pool.allocate(1);
  auto out = std::make_optional<hop::Producer<int>>(pool, "numbers");
  Child busy([&] {
    const auto mine = hop::Pool::open(name);
    attached.post();
    for (std::size_t i = 0;; ++i) static_cast<void>(mine.try_allocate(256 * (1 + i % 200)));
  });
  attached.wait();
  // Stop it again and again, until it is caught inside the pool's lock.
  ASSERT_TRUE(eventually([&] {
    busy.stop();
    try {
      static_cast<void>(pool.stats());
    } catch (const hop::Error&) {
      return true;
    }
    busy.resume();
    return false;
  }));
  EXPECT_ERROR_SAYING(timeout, std::to_string(busy.pid()), pool.stats());
  EXPECT_FALSE(pool.try_allocate(77 * kib, 10ms));
  out->close();
  out.reset();
  held.reset();
  busy.kill();
  EXPECT_FALSE(in.receive());
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Liveness, InheritedObjectsThrowForked) {
  hop::Producer<int> out(pool, "numbers");
  const auto tensor = counting(pool, {4});
  const hop::Handle handle = tensor.buffer().handle();
  hop::Workers workers(pool, {.command = script.command({"ready", "stay"})});
  out.send(1);
  in_child([&] {
    EXPECT_ERROR_SAYING(forked, "Pool::address()", pool.allocate(1));
    EXPECT_ERROR(forked, pool.try_allocate(1));
    EXPECT_ERROR(forked, pool.acquire(handle));
    EXPECT_ERROR(forked, pool.stats());
    EXPECT_ERROR(forked, pool.trim());
    EXPECT_ERROR(forked, tensor.clone());
    EXPECT_ERROR(forked, out.send(2));
    EXPECT_ERROR(forked, in.receive());
    EXPECT_ERROR(forked, hop::Consumer<int>(pool, "other"));
    EXPECT_ERROR(forked, hop::remove_channel(pool, "numbers"));
    EXPECT_ERROR(forked, hop::publish(pool, "weights", 1));
    EXPECT_ERROR(forked, hop::lookup<int>(pool, "weights"));
    EXPECT_ERROR(forked, workers.wait());
    EXPECT_ERROR(forked, hop::Workers(pool, {.command = {"true"}}));
    EXPECT_ERROR(forked, hop::Producer<hop::Tensor>(hop::Pool::open(name), "frames").send(tensor));
  });
  EXPECT_EQ(in.receive(), 1);
}

TEST_F(Liveness, DestructorsInAForkedChildDoNothing) {
  struct Everything {
    PoolName& name;
    hop::Pool pool = hop::Pool::create(name, {.capacity = mib});
    hop::Tensor tensor = counting(pool, {2}, 5);
    hop::Producer<int> out{pool, "numbers"};
    hop::Consumer<int> in{pool, "numbers"};
    hop::Workers workers{pool, {.command = script.command({"ready", "stay"})}};
  };
  PoolName other;
  std::unique_ptr<Everything> all(new Everything{other});
  in_child([&] { all.reset(); });
  EXPECT_TRUE(file_exists(other.path()));
  EXPECT_FALSE(all->in.try_receive(120ms));
  EXPECT_FALSE(all->workers.try_wait());
  overwrite_free_memory(all->pool);
  EXPECT_EQ(values_of(all->tensor), (Values{5, 6}));
}

TEST_F(Liveness, ChildOfABusyThreadedProgramOpensThePoolAfresh) {
  if (sanitized || emulated())
    GTEST_SKIP() << "sanitizers and emulators may fork with a lock of their own held";
  pool = small_pool();
  const std::string address = pool.address();
  auto inherited = counting(pool, {4});
  {
    const auto churn = [&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto mine = hop::Pool::open(address);
        hop::Producer<hop::Tensor>(mine, "churn").send(counting(pool, {100}));
        EXPECT_TRUE(hop::Consumer<hop::Tensor>(pool, "churn").receive());
      }
    };
    const std::array<std::jthread, 2> threads{std::jthread(churn), std::jthread(churn)};
    hop::Consumer<hop::Tensor> results(pool, "results");
    for (int i = 0; i < 60; ++i) {
      in_child([&] {
        inherited = {};
        const auto mine = hop::Pool::open(address);
        hop::Producer<hop::Tensor>(mine, "results").send(counting(mine, {1}, i));
      });
      ASSERT_EQ(values_of(results.receive().value()), Values{i});
    }
  }
  EXPECT_EQ(pool.stats().participants, 1U);
  EXPECT_EQ(pool.stats().buffers, 1U);
}

}  // namespace
