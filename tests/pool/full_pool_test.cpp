// A full pool is backpressure: those who wait for room neither starve nor stall each other.

#include <atomic>
#include <deque>
#include <future>
#include <mutex>
#include <tensorhop/detail/notify/awaited_ticket.hpp>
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
  hop::detail::Ticket ticket;
  const auto slice = [&](std::chrono::nanoseconds time) {
    const hop::detail::Ticket::Attempt attempt(ticket);
    return pool.try_allocate(mib, time);
  };
  EXPECT_FALSE(slice(1ms));
  auto younger = queue_for(pool, mib);
  EXPECT_FALSE(slice(1ms));
  all.reset();
  auto mine = slice(1s);
  EXPECT_TRUE(mine);
  mine.reset();
  EXPECT_TRUE(younger.get());
}

/// A verb that needs several blocks at once, and waits for them through a selector.
struct AwaitedVerb {
  AwaitedVerb(hop::Pool from, std::vector<std::size_t> wanted)
      : pool(std::move(from)), sizes(std::move(wanted)) {}

  bool attempt() {
    ++attempts;
    return ticket.attempt([&] {
      std::vector<hop::Buffer> buffers;
      for (const std::size_t bytes : sizes) {
        auto buffer = pool.try_allocate(bytes);
        if (!buffer) return false;
        buffers.push_back(*std::move(buffer));
      }
      got = std::move(buffers);
      return true;
    });
  }

  bool wait(std::chrono::nanoseconds time) {
    if (!selector.contains(0)) selector.add(ticket, 0);
    hop::detail::Deadline deadline(time);
    std::vector<std::uint64_t> keys;
    return selector.wait(deadline, keys);
  }

  hop::Pool pool;
  std::vector<std::size_t> sizes;
  hop::detail::Selector selector{hop::detail::attachment_of(pool)};
  hop::detail::AwaitedTicket ticket;
  std::vector<hop::Buffer> got;
  int attempts = 0;
};

TEST(FullPool, LetsNoTwoAwaitedRequestsEachHoldWhatTheOtherLacks) {
  const auto pool = small_pool(mib);
  hop::Buffer front = pool.allocate(512 * kib);
  hop::Buffer back = pool.allocate(512 * kib);
  AwaitedVerb older(pool, {600 * kib, 300 * kib});
  ASSERT_FALSE(older.attempt());
  back.reset();
  AwaitedVerb younger(pool, {400 * kib, 400 * kib});
  ASSERT_FALSE(younger.attempt());
  EXPECT_FALSE(younger.wait({}));
  EXPECT_EQ(pool.stats().used_bytes, 512 * kib);
  front.reset();
  for (AwaitedVerb* verb : {&older, &younger}) {
    while (!verb->attempt()) ASSERT_TRUE(verb->wait(patience()));
    verb->got.clear();
  }
}

TEST(FullPool, CollectsNoBlockThatAnAwaitedRequestHasDroppedAgain) {
  const auto pool = small_pool(mib);
  hop::Buffer other = pool.allocate(400 * kib);
  AwaitedVerb verb(pool, {});
  const auto attempt = [&] {
    if (!pool.try_allocate(460 * kib)) return false;
    const auto kept = pool.try_allocate(450 * kib);
    return kept && pool.try_allocate(300 * kib);
  };
  ASSERT_FALSE(verb.ticket.attempt(attempt));
  other.reset();
  ASSERT_TRUE(verb.wait(std::chrono::seconds(5)));
  EXPECT_EQ(pool.stats().used_bytes, 750 * kib);
}

TEST(FullPool, ServesAnAwaitedRequestInItsTurnAmongThoseThatBlock) {
  const auto pool = small_pool(mib);
  std::optional<hop::Buffer> all = pool.allocate(mib);
  auto older = queue_for(pool, mib);
  AwaitedVerb verb(pool, {mib});
  ASSERT_FALSE(verb.attempt());
  auto awaited = std::async(std::launch::async, [&] { return verb.wait(patience()); });
  auto younger = queue_for(pool, mib);
  all.reset();
  all = older.get();
  ASSERT_TRUE(all);
  all.reset();
  ASSERT_TRUE(awaited.get());
  ASSERT_TRUE(verb.attempt());
  EXPECT_EQ(waiting_for_room(pool), 1U);
  verb.got.clear();
  EXPECT_TRUE(younger.get());
}

TEST(FullPool, AReleaseMarksTheSelectorOfAnAwaitedRequest) {
  const auto pool = small_pool(mib);
  hop::Buffer all = pool.allocate(mib);
  AwaitedVerb verb(pool, {mib});
  ASSERT_FALSE(verb.attempt());
  ASSERT_FALSE(verb.wait(0s));
  const auto& region = hop::detail::attachment_of(pool).region;
  const auto marked = region.ready_set(region.header().room.waiters[0].watch.load()).ids();
  EXPECT_FALSE(marked.any());
  all.reset();
  EXPECT_TRUE(marked.any());
}

TEST(FullPool, AnAwaitedRequestForSeveralBlocksIsNotWokenByItsOwn) {
  const auto pool = small_pool(mib);
  hop::Buffer half = pool.allocate(mib / 2);
  AwaitedVerb verb(pool, std::vector<std::size_t>(12, 64 * kib));
  while (!verb.attempt() && verb.wait(100ms)) ASSERT_LT(verb.attempts, 12);
  ASSERT_TRUE(verb.got.empty());
  half.reset();
  do {
    ASSERT_TRUE(verb.wait(patience()));
  } while (!verb.attempt());
  EXPECT_LE(verb.attempts, 12);
  verb.got.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST(FullPool, AnAwaitedRequestFailsAsAPlainOneDoesAndKeepsNothing) {
  const auto pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 20ms});
  {
    const hop::Buffer half = pool.allocate(mib / 2);
    AwaitedVerb verb(pool, {kib, mib / 2});
    const auto finish = [&] {
      while (!verb.attempt()) ASSERT_TRUE(verb.wait(patience()));
    };
    EXPECT_ERROR_SAYING(out_of_memory, "no room for 512 KiB after 20 ms", finish());
  }
  EXPECT_EQ(waiting_for_room(pool), 0U);
  EXPECT_TRUE(is_empty(pool));
}

/// A first waiter beside holders that each keep one unit for `lifetime`, and then ask for another.
struct Crowd {
  using Time = std::chrono::nanoseconds;

  Crowd(int holders, Time each) : lifetime(each) {
    for (int holder = 1; holder <= holders; ++holder) releases.push_back(each * holder / holders);
  }

  /// Runs until no more than `most_used` is in use, or for `limit`. Returns how long that was.
  Time run_until(std::uint64_t most_used, std::uint64_t missing, Time limit) {
    std::uint64_t waiting = 0;
    Time time{};
    for (; time < limit; time += 1ms) {
      waiting += std::erase_if(releases, [&](Time release) { return release <= time; });
      if (pinned + releases.size() <= most_used) break;
      if (!schedule.holding()) {
        releases.insert(releases.end(), waiting, time + lifetime);
        passed += std::exchange(waiting, 0);
      }
      schedule.note(time + 1s, {pinned + releases.size(), missing, passed});
      if (schedule.holding()) held += 1ms;
    }
    return time;
  }

  Time lifetime;
  std::vector<Time> releases;
  hop::detail::HoldSchedule schedule;
  std::uint64_t pinned = 0;
  std::uint64_t passed = 0;
  Time held{};
};

TEST(HoldSchedule, GivesALargeRequestItsTurnWithinAFewLifetimesOfTheSmallOnes) {
  for (const int holders : {2, 4, 50}) {
    for (const std::chrono::nanoseconds lifetime : {20ms, 300ms, 3000ms}) {
      Crowd crowd(holders, lifetime);
      EXPECT_LT(crowd.run_until(0, static_cast<std::uint64_t>(holders), 60s), 3 * lifetime + 30ms)
          << holders << " holders for " << lifetime.count();
    }
  }
}

TEST(HoldSchedule, CostsOthersATenthOfTheirTimeAtMostForARequestThatCannotFit) {
  Crowd crowd(4, 300ms);
  crowd.pinned = 10;
  EXPECT_EQ(crowd.run_until(0, 14, 100s), 100s);
  EXPECT_GT(crowd.held, 0s);
  EXPECT_LE(crowd.held, 10s);
}

TEST(HoldSchedule, HoldsNobodyBackWhoHasTakenLessThanIsMissing) {
  Crowd crowd(4, 300ms);
  crowd.pinned = 1000;
  EXPECT_EQ(crowd.run_until(0, 1004, 10s), 10s);
  EXPECT_EQ(crowd.held, 0s);
}

TEST(FullPool, GivesALargeRequestItsTurnAmongSmallOnesThatHoldLong) {
  const auto pool = small_pool(8 * mib);
  std::deque<hop::Buffer> held;
  for (int holder = 0; holder < 4; ++holder) held.push_back(pool.allocate(mib));
  auto large = queue_for(pool, 7 * mib);
  // The wait for the large request's result is the pace of the small ones.
  int passes = 0;
  while (large.wait_for(60ms) != std::future_status::ready && !held.empty()) {
    held.pop_front();
    if (auto next = pool.try_allocate(mib)) {
      held.push_back(*std::move(next));
      ++passes;
    }
  }
  EXPECT_TRUE(large.get());
  EXPECT_GE(passes, 1);
}

}  // namespace
