// Kills and stops at each step of waking, probing, and waiting in turn for a lock or for room.

#include <future>
#include <thread>

#include "crash/stage.hpp"

namespace crash {
namespace {

namespace waking {

hop::detail::Header& header_of(const hop::Pool& pool) {
  return hop::detail::attachment_of(pool).header();
}

/// Runs `wait` on a thread, and returns once that sleeps.
template <class Wait>
auto asleep_in(Wait wait) {
  std::promise<pid_t> thread;
  auto result = std::async(std::launch::async, [&thread, wait] {
    thread.set_value(gettid());
    return wait();
  });
  EXPECT_TRUE(support::falls_asleep(thread.get_future().get()));
  return result;
}

}  // namespace waking

CRASH_TEST(CrashWaking, Probe, .concurrent = true) {
  support::Child([&] {
    const hop::Pool pool = stage.open();
    const hop::Buffer lost = pool.allocate(100 * support::kib);
    static_cast<void>(raise(SIGKILL));
  }).reap();
  const hop::detail::Participants& participants =
      hop::detail::attachment_of(stage.pool).participants;
  const auto learns_of_the_death = [&] {
    EXPECT_TRUE(support::eventually([&] {
      participants.keep_watch(hop::detail::now());
      return participants.deaths() != 0 && participants.changes() != 0;
    }));
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const hop::detail::Participants& own = hop::detail::attachment_of(pool).participants;
        waking::header_of(pool).lookout.next_probe.store(0);
        stage.trial.watch([&] { own.keep_watch(hop::detail::now()); });
      },
      [&] {
        learns_of_the_death();
        static_cast<void>(stage.pool.stats());
      });
  learns_of_the_death();
}

CRASH_TEST(CrashWaking, WaitForTheLock, .concurrent = true) {
  const hop::detail::Attachment& attachment = hop::detail::attachment_of(stage.pool);
  std::optional<hop::detail::PoolLock> lock(std::in_place, attachment);
  const auto unlock_for_the_heir = [&] {
    if (attachment.header().lock.heir.load() != 0) lock.reset();
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const hop::Wait wait(support::patience());
        hop::detail::Deadline deadline(wait);
        stage.trial.watch([&] {
          EXPECT_TRUE(hop::detail::PoolLock(hop::detail::attachment_of(pool), deadline));
        });
      },
      [&] { lock.reset(); }, unlock_for_the_heir);
  lock.reset();
  EXPECT_TRUE(stage.pool.try_allocate(1000, support::patience()));
}

CRASH_TEST(CrashWaking, GiveUpWaitingForRoom, .concurrent = true) {
  hop::Buffer most = stage.pool.allocate(200 * support::kib);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch(
        [&] { EXPECT_FALSE(pool.try_allocate(100 * support::kib, std::chrono::milliseconds(1))); });
  });
  auto next = waking::asleep_in(
      [&] { return stage.pool.try_allocate(100 * support::kib, support::patience()); });
  most.reset();
  EXPECT_TRUE(next.get());
}

}  // namespace
}  // namespace crash
