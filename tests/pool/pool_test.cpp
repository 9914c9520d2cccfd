#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

TEST(Pool, StartsEmptyWithUnderAMebibyteCommitted) {
  const hop::PoolStats stats = small_pool(gib).stats();
  EXPECT_EQ(stats.capacity, gib);
  EXPECT_EQ(stats.used_bytes, 0U);
  EXPECT_EQ(stats.buffers, 0U);
  EXPECT_EQ(stats.participants, 1U);
  EXPECT_LT(stats.committed_bytes, mib);
}

TEST(Pool, ChoosesAtMostHalfOfMemoryByDefault) {
  const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const std::size_t capacity = hop::Pool::create({}).stats().capacity;
  EXPECT_GT(capacity, 0U);
  EXPECT_LE(capacity, memory / 2);
  EXPECT_EQ(hop::Pool::create().stats().capacity, capacity);
}

TEST(Pool, RoundsCapacityAndUseUpToTheAlignment) {
  const auto pool = small_pool(1000);
  const hop::Buffer buffer = pool.allocate(257);
  EXPECT_EQ(buffer.size(), 257U);
  EXPECT_EQ(pool.stats().capacity, 1024U);
  EXPECT_EQ(pool.stats().used_bytes, 512U);
}

TEST(Pool, AlignsBuffersAndDoesNotRoundThemToABucket) {
  const auto pool = small_pool(16 * mib);
  std::vector<hop::Buffer> held;
  for (const std::size_t size : {std::size_t{1}, 3 * mib + 256, std::size_t{255}, 11 * mib + 768}) {
    held.push_back(pool.allocate(size));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(held.back().data()) % 256, 0U);
  }
  EXPECT_EQ(pool.stats().used_bytes, 14 * mib + 1536);
  EXPECT_TRUE(pool.try_allocate(2 * mib - 1536));
}

TEST(Pool, AllocatesZeroBytes) {
  const auto pool = small_pool();
  EXPECT_EQ(pool.allocate(0).size(), 0U);
  EXPECT_TRUE(is_empty(pool));
}

TEST(Pool, MergesNeighboursReleasedInAnyOrder) {
  const auto pool = small_pool(mib);
  std::vector<hop::Buffer> held;
  while (auto buffer = pool.try_allocate(kib)) held.push_back(*buffer);
  EXPECT_EQ(held.size(), 1024U);
  std::shuffle(held.begin(), held.end(), std::mt19937(1));
  held.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST(Pool, KeepsItsWholeCapacityHoweverManyChannelsAreOpen) {
  const auto pool = small_pool(64 * kib);
  std::vector<hop::Producer<int>> channels;
  for (int i = 0; i < 50; ++i) {
    channels.emplace_back(pool, std::to_string(i)).send(i);
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST(Pool, RefusesARequestAboveItsCapacityAtOnce) {
  const auto pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 1h});
  EXPECT_ERROR_SAYING(out_of_memory, "capacity", pool.allocate(mib + 1));
  EXPECT_ERROR(out_of_memory, pool.allocate(std::numeric_limits<std::size_t>::max()));
  EXPECT_ERROR(out_of_memory, pool.try_allocate(mib + 1, hop::Wait::forever()));
}

TEST(Pool, WhenFullWaitsAndThenSaysWhoHoldsTheMemory) {
  const auto pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 30ms});
  hop::Producer<hop::Tensor> frames(pool, "frames");
  frames.send(hop::Tensor(pool, "queued", hop::DType::uint8, {mib / 2}));
  const hop::Buffer held = pool.allocate(mib / 2);
  const Stopwatch watch;
  EXPECT_ERROR_SAYING(out_of_memory, "pid " + std::to_string(getpid()), pool.allocate(1));
  EXPECT_GE(watch.elapsed(), 30ms);
  EXPECT_ERROR_SAYING(out_of_memory, "\"frames\"", pool.allocate(1));
  EXPECT_ERROR_SAYING(out_of_memory, "PoolOptions::capacity", pool.allocate(1));
  EXPECT_FALSE(pool.try_allocate(1));
  EXPECT_FALSE(pool.try_allocate(1, 1ms));
}

TEST(Pool, WakesAnAllocationWhenAnotherProcessReleases) {
  const auto pool = small_pool(mib);
  const std::string address = pool.address();
  hop::Buffer everything = pool.allocate(mib);
  const Pipe opened;
  Child waiter([&] {
    const auto mine = hop::Pool::open(address);
    opened.post();
    EXPECT_TRUE(mine.try_allocate(mib, hop::Wait::forever()));
  });
  opened.wait();
  ASSERT_TRUE(falls_asleep(waiter.pid()));
  everything.reset();
  waiter.join();
}

TEST(Pool, GivesAWaitingAllocationTheMemoryOfAKilledProcess) {
  const auto pool = small_pool(mib);
  const std::string address = pool.address();
  const Pipe holding;
  Child holder([&] {
    const hop::Buffer everything = hop::Pool::open(address).allocate(mib);
    holding.post();
    stay_until_killed();
  });
  holding.wait();
  EXPECT_FALSE(pool.try_allocate(1));
  const std::jthread killer([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    holder.kill();
  });
  EXPECT_EQ(pool.allocate(mib).size(), mib);
}

TEST(Pool, DoesNotStarveALargeRequestWithSmallOnes) {
  constexpr int users = 8;
  const auto pool = small_pool(mib);
  std::atomic<int> started = 0;
  // Each is without a buffer only for an instant, so the pool never falls empty by chance.
  const auto use = [&](const std::stop_token& stop, bool polls) {
    for (bool first = true; !stop.stop_requested(); first = false) {
      const auto buffer = pool.try_allocate(kib, polls ? hop::Wait() : hop::Wait(stop));
      if (first) ++started;
      std::this_thread::sleep_for(1ms);
    }
  };
  std::array<std::jthread, users> threads;
  bool polls = false;
  for (std::jthread& thread : threads) thread = std::jthread(use, polls = !polls);
  ASSERT_TRUE(eventually([&] { return started == users; }));
  EXPECT_TRUE(pool.try_allocate(mib, patience()));
}

TEST(Pool, LetsAHolderAllocatePastALargeRequestThatWaitsForIt) {
  const auto pool = small_pool(mib);
  const std::string address = pool.address();
  hop::Buffer input = pool.allocate(kib);
  const Pipe opened;
  Child large([&] {
    const auto mine = hop::Pool::open(address);
    opened.post();
    EXPECT_TRUE(mine.try_allocate(mib, hop::Wait::forever()));
  });
  opened.wait();
  ASSERT_TRUE(falls_asleep(large.pid()));
  EXPECT_EQ(pool.allocate(2 * kib).size(), 2 * kib);
  input.reset();
  large.join();
}

TEST(Pool, CommitsWhatTheLivePeakNeedsAsSizesDrift) {
  const auto pool = small_pool(16 * gib);
  const std::size_t descriptors = open_descriptors();
  std::mt19937 random(2);
  std::array<hop::Buffer, 64> held;
  std::size_t live = 0;
  std::size_t peak = 0;
  const int rounds = sanitized || emulated() ? 200'000 : 1'000'000;
  for (int i = 0; i < rounds; ++i) {
    const double typical = 4096 * std::pow(64, (1 - std::cos(25.0 * i / rounds)) / 2);
    const auto size =
        static_cast<std::size_t>(typical) + random() % static_cast<std::size_t>(typical);
    hop::Buffer& slot = held.at(random() % held.size());
    peak = std::max(peak, live + size);
    live += size - slot.size();
    slot = pool.allocate(size);
  }
  EXPECT_GE(pool.stats().committed_bytes, peak);
  EXPECT_LE(pool.stats().committed_bytes, 2 * peak);
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST(Pool, StartsNoThreadAndNeedsNoDescriptorPerTensor) {
  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  {
    const auto pool = small_pool();
    const std::size_t attached = open_descriptors();
    EXPECT_LE(attached, descriptors + 3);
    hop::Producer<hop::Tensor> out(pool, "frames", {.depth = 1000});
    hop::Consumer<hop::Tensor> in(pool, "frames");
    EXPECT_FALSE(in.try_receive(1ms));
    for (int i = 0; i < 1000; ++i) out.send(counting(pool, {4}));
    EXPECT_EQ(open_descriptors(), attached);
    EXPECT_EQ(running_threads(), threads);
  }
  EXPECT_EQ(open_descriptors(), descriptors);
}

std::size_t resident_bytes(std::byte* first, std::size_t size) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(size / page);
  EXPECT_EQ(mincore(first - reinterpret_cast<std::uintptr_t>(first) % page, size, pages.data()), 0);
  return page * static_cast<std::size_t>(std::count(pages.begin(), pages.end(), 1));
}

TEST(Pool, TrimGivesBackFreePagesAndSparesTheirNeighbours) {
  const auto pool = small_pool(64 * mib);
  const auto before = counting(pool, {100}, 1);
  hop::Buffer large = pool.allocate(32 * mib);
  const auto after = counting(pool, {100}, 2);
  std::byte* const bytes = large.data();
  std::fill_n(bytes, large.size(), std::byte{1});
  const std::size_t committed = pool.stats().committed_bytes;
  EXPECT_GE(committed, 32 * mib);

  large.reset();
  const std::size_t trimmed = pool.trim();
  EXPECT_GE(trimmed, 28 * mib);
  EXPECT_EQ(pool.stats().committed_bytes, committed - trimmed);
  EXPECT_LE(resident_bytes(bytes, 32 * mib), 4 * mib);
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(values_of(before), values_of(counting(pool, {100}, 1)));
  EXPECT_EQ(values_of(after), values_of(counting(pool, {100}, 2)));

  large = pool.allocate(32 * mib);
  EXPECT_GE(pool.stats().committed_bytes, 32 * mib);
}

TEST(Pool, CountsAttachmentsAndNotCopies) {
  const auto pool = small_pool();
  const std::vector<hop::Pool> copies(3, pool);
  EXPECT_EQ(copies.back().stats().participants, 1U);
  hop::Buffer buffer = hop::Pool::open(pool.address()).allocate(1);
  EXPECT_EQ(pool.stats().participants, 2U);
  buffer.reset();
  EXPECT_EQ(pool.stats().participants, 1U);
}

TEST(Pool, UnnamedOneOutlivesItsCreator) {
  const Pipe created;
  Child creator([&] {
    const auto pool = small_pool();
    hop::publish(pool, "weights", counting(pool, {3}, 5));
    std::array<char, 256> address{};
    pool.address().copy(address.data(), address.size() - 1);
    created.put(address);
    stay_until_killed();
  });
  const std::string address = created.get<std::array<char, 256>>().data();
  const auto pool = hop::Pool::open(address);
  creator.kill();
  EXPECT_EQ(values_of(hop::lookup<hop::Tensor>(pool, "weights")), (Values{5, 6, 7}));
  EXPECT_ERROR(not_found, hop::Pool::open(address));
  EXPECT_EQ(hop::Pool::open(pool.address()).stats().participants, 2U);
}

TEST(Pool, AddressOfOneThatIsGoneNeverOpensAnother) {
  const std::string address = small_pool().address();
  EXPECT_ERROR(not_found, hop::Pool::open(address));
  const auto successor = small_pool();
  EXPECT_ERROR(not_found, hop::Pool::open(address));
}

TEST(Pool, InheritSaysWhenThisIsNoWorker) {
  EXPECT_ERROR_SAYING(not_found, "Workers", hop::Pool::inherit());
}

}  // namespace
