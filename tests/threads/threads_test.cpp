// Many threads on one mapping. These also run under ThreadSanitizer, so pools are small, nothing
// forks, and payloads are plain memory that only the library's own ordering protects.

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

template <class Body>
void on_threads(int count, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&body, index] { EXPECT_NO_THROW(body(index)); });
  }
}

bool counts_up(const hop::Tensor& tensor) {
  const auto values = tensor.data<const std::int32_t>();
  return std::adjacent_find(values.begin(), values.end(),
                            [](int left, int right) { return right != left + 1; }) == values.end();
}

int first_of(const hop::Tensor& tensor) { return tensor.data<const std::int32_t>()[0]; }

TEST(Threads, NeverGetOverlappingBuffers) {
  const auto pool = small_pool(mib);
  on_threads(6, [&](int index) {
    std::mt19937 random(static_cast<unsigned>(index));
    const auto mark = static_cast<std::byte>(index);
    std::array<hop::Buffer, 4> held;
    for (int round = 0; round < 1500; ++round) {
      hop::Buffer& buffer = held.at(random() % held.size());
      ASSERT_TRUE(std::all_of(buffer.data(), buffer.data() + buffer.size(),
                              [mark](std::byte byte) { return byte == mark; }));
      buffer = pool.allocate(1 + random() % 1500);
      std::fill_n(buffer.data(), buffer.size(), mark);
    }
  });
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, TakeTurnsInAPoolWithRoomForTwo) {
  const auto pool = small_pool(8 * kib);
  on_threads(6, [&](int index) {
    for (int round = 0; round < 200; ++round) {
      const auto tensor = counting(pool, {1024}, index * 10'000);
      std::this_thread::yield();
      ASSERT_TRUE(counts_up(tensor) && first_of(tensor) == index * 10'000);
    }
  });
  EXPECT_TRUE(is_empty(pool));
}

// The payload is written with plain stores, into blocks that are reused at once. A missing release
// or acquire shows as stale values on a weakly ordered CPU, and as a race to ThreadSanitizer.
TEST(Threads, NeverSeeADescriptorBeforeItsPayload) {
  constexpr int messages = 20'000;
  const auto pool = small_pool(64 * kib);
  hop::Producer<hop::Tensor> out(pool, "frames", {.depth = 4});
  hop::Consumer<hop::Tensor> in(pool, "frames");
  const std::jthread sender([&] {
    for (int i = 0; i < messages; ++i) out.send(counting(pool, {48}, i));
    out.close();
  });
  int received = 0;
  int wrong = 0;
  while (const auto tensor = in.receive()) {
    if (first_of(*tensor) != received || !counts_up(*tensor)) ++wrong;
    ++received;
  }
  EXPECT_EQ(received, messages);
  EXPECT_EQ(wrong, 0);
}

TEST(Threads, ShareOneProducerAndOneConsumer) {
  constexpr int senders = 4;
  constexpr int each = 1500;
  const auto pool = small_pool(256 * kib);
  hop::Producer<hop::Tensor> out(pool, "frames", {.depth = 8});
  hop::Consumer<hop::Tensor> in(pool, "frames");
  std::vector<int> arrivals(std::size_t{senders} * each);
  std::atomic<int> sending = senders;
  on_threads(senders + 4, [&](int index) {
    if (index < senders) {
      for (int i = 0; i < each; ++i) out.send(counting(pool, {16}, index * each + i));
      if (--sending == 0) out.close();
      return;
    }
    std::array<int, senders> last{-1, -1, -1, -1};
    while (const auto tensor = in.receive()) {
      const int id = first_of(*tensor);
      EXPECT_TRUE(counts_up(*tensor));
      EXPECT_LT(std::exchange(last.at(static_cast<std::size_t>(id / each)), id), id);
      ++arrivals.at(static_cast<std::size_t>(id));
    }
  });
  EXPECT_EQ(std::count(arrivals.begin(), arrivals.end(), 1), senders * each);
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, FanOutOneTensorToManyReaders) {
  constexpr int readers = 4;
  constexpr int messages = 1000;
  const auto pool = small_pool(32 * kib);
  on_threads(readers + 1, [&](int index) {
    if (index < readers) {
      hop::Consumer<hop::Tensor> in(pool, std::to_string(index), {.depth = 2});
      int received = 0;
      while (const auto tensor = in.receive()) {
        EXPECT_TRUE(first_of(*tensor) == received++ && counts_up(*tensor));
      }
      EXPECT_EQ(received, messages);
      return;
    }
    std::vector<hop::Producer<hop::Tensor>> outs;
    outs.reserve(readers);
    for (int i = 0; i < readers; ++i)
      outs.emplace_back(pool, std::to_string(i), hop::ChannelOptions{.depth = 2});
    for (int i = 0; i < messages; ++i) {
      const auto tensor = counting(pool, {64}, i);
      for (auto& out : outs) out.send(tensor);
    }
    for (auto& out : outs) out.close();
  });
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, DropCopiesOfOneTensorAtOnce) {
  const auto pool = small_pool(64 * kib);
  for (int round = 0; round < 100; ++round) {
    std::vector<hop::Tensor> copies(4, counting(pool, {64}, round));
    on_threads(4, [&](int index) {
      const hop::Tensor mine = std::move(copies.at(static_cast<std::size_t>(index)));
      EXPECT_EQ(first_of(mine.slice(0, 1, 2)), round + 1);
    });
    ASSERT_EQ(pool.stats().buffers, 0U);
  }
}

TEST(Threads, AcquireEitherTheRightBytesOrNothing) {
  const auto pool = small_pool(64 * kib);
  hop::Producer<hop::TensorDescriptor> out(pool, "descriptors", {.depth = 1});
  hop::Consumer<hop::TensorDescriptor> in(pool, "descriptors");
  on_threads(3, [&](int index) {
    if (index == 0) {
      std::array<hop::Tensor, 2> held;
      for (int i = 0; i < 2000; ++i) {
        hop::Tensor& tensor = held.at(static_cast<std::size_t>(i % 2));
        tensor = counting(pool, {32}, i).renamed(std::to_string(i));
        out.send(tensor.descriptor());
      }
      out.close();
      return;
    }
    while (const auto descriptor = in.receive()) {
      try {
        const hop::Tensor tensor(pool, *descriptor);
        EXPECT_TRUE(counts_up(tensor) && std::to_string(first_of(tensor)) == descriptor->name);
      } catch (const hop::Error& error) {
        EXPECT_TRUE(error.code() == hop::Errc::stale_handle) << error.what();
      }
    }
  });
  EXPECT_TRUE(is_empty(pool));
}

// Each thread has its own tally of holds until the last Pool goes, or until the first find.
TEST(Threads, KeepThePoolWhileItsLastUserLeavesAndFindBegins) {
  for (int round = 0; round < 20; ++round) {
    std::optional<hop::Pool> pool = small_pool(256 * kib);
    const hop::Pool watcher = hop::Pool::open(pool->address());
    std::vector<std::vector<hop::Tensor>> held(3);
    on_threads(3, [&](int index) {
      for (int i = 0; i < 50; ++i)
        held.at(static_cast<std::size_t>(index)).push_back(counting(*pool, {4}, i));
    });
    hop::Buffer last = pool->allocate(1);
    on_threads(4, [&](int index) {
      if (index == 3) {
        if (round % 2 == 0) {
          EXPECT_EQ(pool->find(last.data()).value().data(), last.data());
        }
        return pool.reset();
      }
      for (hop::Tensor& tensor : held.at(static_cast<std::size_t>(index + 1) % 3)) {
        EXPECT_TRUE(counts_up(std::exchange(tensor, {})));
      }
    });
    EXPECT_EQ(watcher.stats().buffers, 1U);
    EXPECT_EQ(watcher.stats().participants, 2U) << "one buffer is still held";
    last.reset();
    EXPECT_EQ(watcher.stats().participants, 1U);
  }
}

TEST(Threads, FindABufferWhileOthersComeAndGo) {
  const auto pool = small_pool(256 * kib);
  on_threads(4, [&](int /*index*/) {
    for (int round = 0; round < 1000; ++round) {
      const hop::Buffer buffer = pool.allocate(700);
      ASSERT_EQ(pool.find(buffer.data() + 699).value().data(), buffer.data());
    }
  });
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, LookUpAWholeValueWhileItIsReplaced) {
  const auto pool = small_pool(256 * kib);
  hop::publish(pool, "weights", counting(pool, {256}));
  on_threads(5, [&](int index) {
    for (int round = 0; round < 500; ++round) {
      if (index < 2) {
        hop::publish(pool, "weights", counting(pool, {256}, round));
      } else {
        ASSERT_TRUE(counts_up(hop::lookup<hop::Tensor>(pool, "weights")));
      }
    }
  });
  hop::unpublish(pool, "weights");
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, KeepTheirBytesWhileAnotherTrims) {
  const auto pool = small_pool(8 * mib);
  std::atomic<int> working = 3;
  on_threads(4, [&](int index) {
    if (index == 3) {
      while (working > 0) {
        static_cast<void>(pool.trim());
        EXPECT_LE(pool.stats().buffers, 4U);
        std::this_thread::yield();
      }
      return;
    }
    for (int round = 0; round < 60; ++round) {
      const auto tensor = counting(pool, {500 * (round + 1)}, index + 1);
      std::this_thread::yield();
      EXPECT_TRUE(first_of(tensor) == index + 1 && counts_up(tensor));
    }
    --working;
  });
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, OpenUseAndRemoveChannelsAtOnce) {
  const auto pool = small_pool(256 * kib);
  on_threads(4, [&](int index) {
    const std::string name = std::to_string(index);
    for (int round = 0; round < 100; ++round) {
      hop::Producer<hop::Tensor> out(pool, name);
      hop::Consumer<hop::Tensor> in(pool, name);
      out.send(counting(pool, {4}, index));
      out.send(counting(pool, {4}, -1));
      ASSERT_EQ(first_of(in.receive().value()), index);
      hop::remove_channel(pool, name);
    }
  });
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, AllWakeWhenOneTokenIsStopped) {
  const auto pool = small_pool(4 * kib);
  const hop::Buffer everything = pool.allocate(4 * kib);
  hop::Consumer<hop::Tensor> in(pool, "silent");
  const std::stop_source stop;
  std::atomic<int> started = 0;
  on_threads(7, [&](int index) {
    if (index == 6) {
      EXPECT_TRUE(eventually([&] { return started == 6; }));
      std::stop_source(stop).request_stop();
      return;
    }
    ++started;
    EXPECT_FALSE(index % 2 == 0 ? in.try_receive(stop.get_token()).has_value()
                                : pool.try_allocate(1, stop.get_token()).has_value());
    EXPECT_TRUE(stop.stop_requested());
  });
}

}  // namespace
