// A message wakes one waiter, a pool probes once a tick, and a lock is fair.

#include <sys/resource.h>
#include <sys/syscall.h>

#include <thread>

#include "support/probes.hpp"
#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

long sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

/// Threads that each run `step` until it returns false, and count their sleeps.
class Sleepers {
 public:
  template <class Step>
  Sleepers(int count, Step step) {
    const Pipe started;
    for (int i = 0; i < count; ++i) {
      threads_.emplace_back([this, step, &started](const std::stop_token& stop) {
        started.put(gettid());
        while (!stop.stop_requested()) {
          const long before = sleeps_of_this_thread();
          const bool more = step(hop::Wait(stop));
          sleeps_ += sleeps_of_this_thread() - before;
          if (!more) break;
        }
      });
      EXPECT_TRUE(falls_asleep(started.get<pid_t>()));
    }
  }

  /// Stops them one by one. The result leaves out the sleeps that the clock alone would have ended.
  long stop_and_count() {
    const auto count = std::ssize(threads_);
    threads_.clear();
    return sleeps_ - count * (1 + watch_.elapsed() / hop::detail::tick);
  }

 private:
  Stopwatch watch_;
  std::atomic<long> sleeps_{0};
  std::vector<std::jthread> threads_;
};

constexpr int crowd = 48;
constexpr int wakings = 500;

TEST(Waking, AMessageWakesOneConsumer) {
  const auto pool = small_pool();
  hop::Producer<int> out(pool, "work");
  hop::Consumer<int> in(pool, "work", {.spin = 0ns});
  const Pipe taken;
  Sleepers sleepers(
      crowd, [&](const hop::Wait& wait) { return in.try_receive(wait) && (taken.post(), true); });
  for (int i = 0; i < wakings; ++i) {
    out.send(i);
    taken.wait();
  }
  EXPECT_LE(sleepers.stop_and_count(), wakings * 3 / 2);
}

TEST(Waking, ACallWakesOneServer) {
  const auto pool = small_pool();
  const hop::Client<int, int> client(pool, "echo");
  hop::Server<int, int> server(pool, "echo");
  Sleepers sleepers(crowd, [&](const hop::Wait& wait) {
    auto call = server.try_accept(wait);
    return call && (call->reply(call->request()), true);
  });
  for (int i = 0; i < wakings; ++i) ASSERT_EQ(client.call(i), i);
  EXPECT_LE(sleepers.stop_and_count(), wakings * 3 / 2);
}

TEST(Waking, AReplyWakesTheThreadThatWaitsForIt) {
  const auto pool = small_pool();
  const hop::Client<int, int> client(pool, "echo");
  hop::Server<int, int> server(pool, "echo");
  const Pipe taken;
  Sleepers sleepers(crowd, [&](const hop::Wait& wait) {
    return client.submit(0).try_wait(wait) && (taken.post(), true);
  });
  for (int i = 0; i < wakings; ++i) {
    server.accept().value().reply(i);
    taken.wait();
  }
  EXPECT_LE(sleepers.stop_and_count(), wakings * 3 / 2);
}

TEST(Waking, AFreeSlotWakesOneProducer) {
  const auto pool = small_pool();
  hop::Producer<int> out(pool, "work", {.depth = 1, .spin = 0ns});
  hop::Consumer<int> in(pool, "work");
  out.send(0);
  Sleepers sleepers(crowd, [&](const hop::Wait& wait) { return out.try_send(1, wait); });
  for (int i = 0; i < wakings; ++i) ASSERT_TRUE(in.try_receive(patience()));
  // The one that is woken may also find the lock taken, and nap.
  EXPECT_LE(sleepers.stop_and_count(), wakings * 4);
}

TEST(Waking, AnEndpointThatLeavesOthersBehindWakesNobody) {
  const auto pool = small_pool();
  const hop::Producer<int> stays(pool, "work", {.producers = 1});
  hop::Consumer<int> in(pool, "work");
  Sleepers sleepers(crowd, [&](const hop::Wait& wait) { return in.try_receive(wait).has_value(); });
  for (int i = 0; i < wakings; ++i) {
    static_cast<void>(hop::Producer<int>(pool, "work"));
    static_cast<void>(hop::Consumer<int>(pool, "work"));
    std::this_thread::yield();
  }
  EXPECT_LE(sleepers.stop_and_count(), wakings / 2);
}

TEST(Waking, TheLastOfACrowdThatCanRunStillSeesAMessageAndADeath) {
  const auto pool = small_pool();
  const std::string address = pool.address();
  const Pipe ready;
  const Pipe go;
  Child producer([&] {
    hop::Producer<int> out(hop::Pool::open(address), "work");
    ready.post();
    go.wait();
    out.send(7);
    stay_until_killed();
  });
  ready.wait();
  std::vector<Child> others;
  for (int i = 0; i < 20; ++i) {
    others.emplace_back([&] {
      hop::Consumer<int> in(hop::Pool::open(address), "work");
      ready.post();
      static_cast<void>(in.receive());
    });
    ready.wait();
    ASSERT_TRUE(falls_asleep(others.back().pid()));
  }
  for (Child& other : others) other.stop();
  hop::Consumer<int> in(pool, "work");
  go.post();
  EXPECT_EQ(in.try_receive(patience()), 7);
  producer.kill();
  EXPECT_ERROR(peer_lost, in.try_receive(patience()));
}

TEST(Probing, AsksTheKernelOnceATickWhateverTheNumberOfCallers) {
  if (sanitized) GTEST_SKIP() << "a sanitizer makes system calls of its own";
  constexpr long participants = 40;
  const Pipe ticks;
  const auto calls = trace_system_calls([&] {
    const auto pool = small_pool(64 * mib);
    std::vector<hop::Pool> others;
    std::vector<hop::Consumer<int>> consumers;
    while (std::ssize(others) < participants) {
      consumers.emplace_back(others.emplace_back(hop::Pool::open(pool.address())), "quiet");
    }
    std::vector<hop::Buffer> fresh;
    const Stopwatch watch;
    mark_trace();
    for (hop::Consumer<int>& consumer : consumers) {
      static_cast<void>(consumer.try_receive());
      for (int i = 0; i < 5; ++i) fresh.push_back(pool.allocate(64 * kib));
    }
    mark_trace();
    ticks.put<long>(2 + watch.elapsed() / hop::detail::tick);
  });
  if (!calls) GTEST_SKIP() << "ptrace is not available here";
  const long probes = std::ranges::count(*calls, SYS_fcntl);
  EXPECT_GE(probes, participants);
  EXPECT_LE(probes, participants * ticks.get<long>());
}

TEST(FairLock, GoesToAWaiterThoughItsHolderTakesItAgainAtOnce) {
  const auto pool = small_pool();
  const hop::detail::Attachment& attachment = hop::detail::attachment_of(pool);
  std::atomic<int> turns = 0;
  // It lets go only once somebody has waited long, and then for an instant.
  const std::jthread greedy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const hop::detail::PoolLock lock(attachment);
      ++turns;
      while (attachment.header().lock.heir.load() == 0 && !stop.stop_requested()) {
        std::this_thread::yield();
      }
    }
  });
  int overtaken = 0;
  constexpr int rounds = 20;
  for (int round = 0, before = 0; round < rounds; ++round) {
    ASSERT_TRUE(eventually([&] { return turns > before; }));
    before = turns;
    const hop::detail::PoolLock lock(attachment);
    overtaken += turns - before;
    before = turns;
  }
  // An heir that the scheduler keeps waiting for long loses its turn.
  EXPECT_LE(overtaken, 5 * rounds);
}

TEST(FairLock, IsNotHeldUpByAnHeirThatIsStoppedOrDead) {
  const auto pool = small_pool();
  const std::string address = pool.address();
  const hop::detail::Attachment& attachment = hop::detail::attachment_of(pool);
  for (const bool killed : {false, true}) {
    std::optional<hop::detail::PoolLock> lock(std::in_place, attachment);
    Child heir([&] { static_cast<void>(hop::Pool::open(address).stats()); });
    ASSERT_TRUE(eventually([&] { return attachment.header().lock.heir.load() != 0; }));
    killed ? heir.kill() : heir.stop();
    lock.reset();
    EXPECT_TRUE(pool.try_allocate(kib));
    EXPECT_EQ(attachment.header().lock.heir.load(), 0);
    if (killed) continue;
    heir.resume();
    heir.join();
  }
}

}  // namespace
