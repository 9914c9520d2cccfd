// A full pool is backpressure: those who wait for room neither starve nor stall each other.

#include <atomic>
#include <future>
#include <mutex>
#include <tensorhop/detail/pool/room_queue.hpp>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

std::size_t waiting_for_room(const hop::Pool& pool) {
  const auto& waiters = hop::detail::attachment_of(pool).header().room.waiters;
  return static_cast<std::size_t>(std::ranges::count_if(
      waiters, [](const auto& waiter) { return waiter.participant.load() != 0; }));
}

/// Returns once the request is in the queue.
std::future<std::optional<hop::Buffer>> queue_for(const hop::Pool& pool, std::size_t bytes,
                                                  const hop::Wait& wait = patience()) {
  const std::size_t before = waiting_for_room(pool);
  auto request = std::async(std::launch::async, [=] { return pool.try_allocate(bytes, wait); });
  EXPECT_TRUE(eventually([&] { return waiting_for_room(pool) > before; }));
  return request;
}

Child child_that_waits_for(const hop::Pool& pool, std::size_t bytes) {
  const std::string address = pool.address();
  Child child([&] { EXPECT_TRUE(hop::Pool::open(address).try_allocate(bytes, patience())); });
  EXPECT_TRUE(eventually([&] { return waiting_for_room(pool) == 1; }));
  return child;
}

/// Stops it at a moment when it does not have the pool lock.
void stop_unlocked(const hop::Pool& pool, const Child& child) {
  for (child.stop(); hop::detail::attachment_of(pool).header().lock.holder.load() != 0;
       child.stop()) {
    child.resume();
    ASSERT_TRUE(falls_asleep(child.pid()));
  }
}

TEST(FullPool, ServesWaitersInOrderOfAge) {
  const auto pool = small_pool(mib);
  std::optional<hop::Buffer> all = pool.allocate(mib);
  std::vector<std::future<std::optional<hop::Buffer>>> requests;
  for (int i = 0; i < 12; ++i) requests.push_back(queue_for(pool, mib));
  for (auto& request : requests) {
    all.reset();
    all = request.get();
    ASSERT_TRUE(all);
  }
}

TEST(FullPool, DoesNotLetALargeRequestOvertakeASmallOne) {
  const auto pool = small_pool(2 * mib);
  const hop::Buffer kept = pool.allocate(mib);
  for (int round = 0; round < 20; ++round) {
    hop::Buffer frame = pool.allocate(mib);
    auto small = queue_for(pool, kib);
    frame.reset();
    // The next frame would fit, and comes before the waiter can wake.
    const auto next = pool.try_allocate(mib);
    EXPECT_TRUE(!next || waiting_for_room(pool) == 0);
    ASSERT_TRUE(small.get());
  }
}

TEST(FullPool, LetsResultsPassAFrameThatWaitsForTheirWorker) {
  const auto pool = small_pool(10 * mib);
  hop::Buffer frame = pool.allocate(6 * mib);
  int held_back = 0;
  constexpr int frames = 50;
  for (int i = 0; i < frames; ++i) {
    auto next = queue_for(pool, 6 * mib);
    if (!pool.try_allocate(kib)) ++held_back;
    frame.reset();
    frame = next.get().value();
  }
  EXPECT_LT(held_back, frames / 4);
}

TEST(FullPool, GivesASmallWaiterTheRoomThatAnOlderOneCannotUse) {
  const auto pool = small_pool(mib);
  hop::Buffer most = pool.allocate(mib - kib);
  hop::Buffer rest = pool.allocate(kib);
  auto large = queue_for(pool, mib);
  auto small = queue_for(pool, kib);
  rest.reset();
  EXPECT_TRUE(small.get());
  most.reset();
  EXPECT_TRUE(large.get());
}

TEST(FullPool, PassesOverAWaiterThatIsStoppedAndKeepsItsPlace) {
  const auto pool = small_pool(mib);
  std::optional<hop::Buffer> all = pool.allocate(mib);
  Child stopped = child_that_waits_for(pool, mib);
  stop_unlocked(pool, stopped);
  auto younger = queue_for(pool, mib);
  all.reset();
  all = younger.get();
  ASSERT_TRUE(all);
  EXPECT_EQ(waiting_for_room(pool), 1U);
  stopped.resume();
  all.reset();
  stopped.join();
}

TEST(FullPool, PassesOverAWaiterThatIsDeadOrCancelled) {
  const auto pool = small_pool(mib);
  hop::Buffer all = pool.allocate(mib);
  Child killed = child_that_waits_for(pool, mib);
  std::stop_source cancel;
  auto cancelled = queue_for(pool, mib, cancel.get_token());
  auto last = queue_for(pool, mib);
  killed.kill();
  cancel.request_stop();
  EXPECT_FALSE(cancelled.get());
  all.reset();
  EXPECT_TRUE(last.get());
}

TEST(FullPool, KeepsThePlaceOfAWaitThatIsCutIntoSlices) {
  const auto pool = small_pool(mib);
  hop::Buffer all = pool.allocate(mib);
  const hop::detail::KeptPlace place;
  EXPECT_FALSE(pool.try_allocate(mib, 1ms));
  auto younger = queue_for(pool, mib);
  EXPECT_FALSE(pool.try_allocate(mib, 1ms));
  all.reset();
  auto mine = pool.try_allocate(mib, 1s);
  EXPECT_TRUE(mine);
  mine.reset();
  EXPECT_TRUE(younger.get());
}

TEST(HoldSchedule, CostsOthersATenthOfTheirTimeAtMostWhileNothingIsFreed) {
  hop::detail::HoldSchedule schedule;
  std::chrono::nanoseconds held{};
  std::chrono::nanoseconds longest{};
  for (std::chrono::nanoseconds time = 1s; time < 100s;) {
    const auto pause = schedule.note(time, 7) - time;
    time += pause;
    if (!schedule.holding()) continue;
    held += pause;
    longest = std::max(longest, pause);
    ASSERT_LE(held, (time - 1s) / 10);
  }
  EXPECT_EQ(longest, hop::detail::HoldSchedule::longest_hold);
}

TEST(HoldSchedule, HoldsOnWhileLessAndLessIsInUse) {
  hop::detail::HoldSchedule schedule;
  auto time = schedule.note(1s, 1000);
  for (std::uint64_t used = 1000; used != 0; --used, time += 1ms) {
    EXPECT_GT(schedule.note(time, used), time + 1ms);
    ASSERT_TRUE(schedule.holding());
  }
}

}  // namespace
