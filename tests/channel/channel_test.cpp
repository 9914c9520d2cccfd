// Moving messages: order, backpressure, options, and who holds a tensor on its way.

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Channel : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
};

std::size_t fill_up(hop::Producer<int>& out) {
  std::size_t sent = 0;
  while (out.try_send(0)) ++sent;
  return sent;
}

TEST_F(Channel, DeliversInOrderWhicheverEndOpensFirst) {
  hop::Consumer<int> early(pool, "consumer first");
  hop::Producer<int>(pool, "consumer first").send(9);
  EXPECT_EQ(early.receive(), 9);

  hop::Producer<int> out(pool, "producer first");
  for (int i = 0; i < 3; ++i) out.send(i);
  hop::Consumer<int> in(pool, "producer first");
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(in.size(), static_cast<std::size_t>(3 - i));
    EXPECT_EQ(out.size(), in.size());
    EXPECT_EQ(in.receive(), i);
  }
}

TEST_F(Channel, HoldsExactlyItsDepthWhichIs64ByDefault) {
  hop::Producer<int> plain(pool, "plain");
  EXPECT_EQ(fill_up(plain), 64U);
  for (const std::size_t depth : {1U, 3U, 100U}) {
    hop::Producer<int> out(pool, std::to_string(depth), {.depth = depth});
    hop::Consumer<int> in(pool, std::to_string(depth));
    for (int lap = 0; lap < 3; ++lap) {
      EXPECT_EQ(fill_up(out), depth);
      while (in.try_receive()) continue;
    }
  }
}

TEST_F(Channel, DefaultDepthGivesWayUntilTheFirstSend) {
  hop::Producer<int> out(pool, "unused");
  const hop::Consumer<int> in(pool, "unused", {.depth = 200});
  EXPECT_EQ(fill_up(out), 200U);

  hop::Producer<int> used(pool, "used");
  used.send(1);
  EXPECT_ERROR_SAYING(incompatible, "depth", hop::Consumer<int>(pool, "used", {.depth = 200}));
  EXPECT_EQ(hop::Consumer<int>(pool, "used", {.depth = 64}).receive(), 1);
}

TEST_F(Channel, WakesAReceiverThatSleptWhileTheDepthChanged) {
  const Pipe opened;
  Child receiver([&] {
    hop::Consumer<int> in(hop::Pool::open(address), "numbers");
    opened.post();
    for (int i = 0; i < 1000; ++i) ASSERT_EQ(in.receive(), i);
  });
  opened.wait();
  ASSERT_TRUE(falls_asleep(receiver.pid()));
  hop::Producer<int> out(pool, "numbers", {.depth = 1000});
  for (int i = 0; i < 1000; ++i) out.send(i);
  receiver.join();
}

TEST_F(Channel, RefusesExplicitOptionsThatDiffer) {
  const hop::Consumer<int> first(pool, "numbers", {.depth = 64, .producers = 1, .spin = 0s});
  EXPECT_ERROR_SAYING(incompatible, "depth", hop::Producer<int>(pool, "numbers", {.depth = 8}));
  EXPECT_ERROR_SAYING(incompatible, "producers",
                      hop::Producer<int>(pool, "numbers", {.producers = 2}));
  EXPECT_NO_THROW(hop::Producer<int>(pool, "numbers", {.depth = 64, .producers = 1, .spin = 1ms}));
}

TEST_F(Channel, RefusedOpenChangesNothing) {
  hop::Consumer<int> in(pool, "numbers", {.producers = 1});
  EXPECT_ERROR(incompatible, hop::Producer<int>(pool, "numbers", {.depth = 8, .producers = 2}));
  EXPECT_ERROR_SAYING(type_mismatch, "numbers", hop::Producer<hop::Tensor>(pool, "numbers"));
  EXPECT_FALSE(in.try_receive(60ms));
  hop::Producer<int> out(pool, "numbers");
  EXPECT_EQ(fill_up(out), 64U);
}

TEST_F(Channel, RefusesOptionsThatCannotWork) {
  EXPECT_ERROR(invalid_argument, hop::Producer<int>(pool, "numbers", {.depth = 0}));
  EXPECT_ERROR(invalid_argument, hop::Producer<int>(pool, "numbers", {.producers = 0}));
  EXPECT_ERROR(invalid_argument, hop::Producer<int>(pool, ""));
}

TEST_F(Channel, MovedEndpointStaysAttachedAndItsSourceRefusesUse) {
  hop::Consumer<int> in(pool, "numbers");
  std::vector<hop::Producer<int>> outs;
  outs.emplace_back(pool, "numbers");
  hop::Producer<int> out = std::move(outs[0]);
  EXPECT_ERROR_SAYING(invalid_argument, "moved", outs[0].send(1));
  outs.clear();
  EXPECT_FALSE(in.try_receive());
  out.send(2);
  EXPECT_EQ(in.receive(), 2);
}

TEST_F(Channel, SendWaitsForRoom) {
  hop::Consumer<int> in(pool, "numbers", {.depth = 1});
  const Pipe full;
  Child sender([&] {
    hop::Producer<int> out(hop::Pool::open(address), "numbers");
    out.send(1);
    full.post();
    out.send(2);
  });
  full.wait();
  ASSERT_TRUE(falls_asleep(sender.pid()));
  EXPECT_EQ(in.size(), 1U);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_EQ(in.receive(), 2);
  sender.join();
}

TEST_F(Channel, FailedTrySendLeavesTheMessageUntouched) {
  hop::Producer<hop::Tensor> out(pool, "frames", {.depth = 1});
  out.send(counting(pool, {1}));
  auto tensor = counting(pool, {3}, 4);
  const auto offer = [&](const hop::Wait& wait) { return out.try_send(std::move(tensor), wait); };
  EXPECT_FALSE(offer({}));
  const Stopwatch watch;
  EXPECT_FALSE(offer(20ms));
  EXPECT_GE(watch.elapsed(), 20ms);
  EXPECT_FALSE(out.try_send(tensor, 1ms));
  std::stop_source stop;
  const std::jthread stopper([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    stop.request_stop();
  });
  EXPECT_FALSE(offer(stop.get_token()));

  overwrite_free_memory(pool);
  EXPECT_EQ(tensor.name(), "counting");
  EXPECT_EQ(values_of(tensor), (Values{4, 5, 6}));
  tensor = {};
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST_F(Channel, MovingATensorHandsOverItsBytes) {
  hop::Producer<hop::Tensor> out(pool, "frames");
  auto tensor = counting(pool, {64});
  const std::byte* const bytes = tensor.raw();
  out.send(std::move(tensor));
  EXPECT_EQ(pool.stats().used_bytes, 256U);
  overwrite_free_memory(pool);
  auto received = hop::Consumer<hop::Tensor>(pool, "frames").receive();
  EXPECT_EQ(received.value().raw(), bytes);
  EXPECT_EQ(received->at<std::int32_t>(63), 63);
  received.reset();
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Channel, MovingATensorSparesTheSendersOtherViews) {
  hop::Producer<hop::Tensor> out(pool, "frames");
  auto tensor = counting(pool, {4});
  const auto view = tensor.slice(0, 2, 4);
  out.send(std::move(tensor));
  in_child([&] {
    EXPECT_TRUE(hop::Consumer<hop::Tensor>(hop::Pool::open(address), "frames").receive());
  });
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(view), (Values{2, 3}));
}

TEST_F(Channel, SharesOneTensorWithManyProcesses) {
  auto tensor = counting(pool, {3});
  hop::Producer<hop::Tensor> out(pool, "frames");
  for (int i = 0; i < 3; ++i) out.send(tensor.share_writable());
  EXPECT_EQ(pool.stats().buffers, 1U);
  for (int i = 0; i < 3; ++i) {
    in_child([&] {
      hop::Consumer<hop::Tensor> in(hop::Pool::open(address), "frames");
      in.receive().value().at<std::int32_t>(i) += 10;
    });
  }
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(tensor), (Values{10, 11, 12}));
  tensor = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Channel, RefusesATensorOfAnotherPool) {
  hop::Producer<hop::Bundle> out(pool, "bundles");
  hop::Bundle mixed{counting(pool, {1}, 1), counting(small_pool(), {1}, 2).renamed("foreign")};
  const auto move_it = [&] { out.send(std::move(mixed)); };
  EXPECT_ERROR_SAYING(invalid_argument, "pool", out.send(mixed));
  EXPECT_ERROR(invalid_argument, move_it());
  EXPECT_EQ(out.size(), 0U);
  EXPECT_EQ(values_of(mixed.at("counting")), Values{1});
  mixed = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Channel, TakesATensorOfAnotherAttachmentToItsPool) {
  hop::Producer<hop::Tensor> out(pool, "frames");
  out.send(counting(hop::Pool::open(address), {2}, 1));
  {
    const auto shared = counting(hop::Pool::open(address), {2}, 3);
    out.send(shared);
  }
  overwrite_free_memory(pool);
  hop::Consumer<hop::Tensor> in(pool, "frames");
  EXPECT_EQ(values_of(in.receive().value()), (Values{1, 2}));
  EXPECT_EQ(values_of(in.receive().value()), (Values{3, 4}));
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Channel, EndpointsOutliveTheirPoolObject) {
  hop::Producer<int> out(pool, "numbers");
  hop::Consumer<int> in(pool, "numbers");
  pool = small_pool();
  out.send(5);
  EXPECT_EQ(in.receive(), 5);
}

TEST_F(Channel, GivesEachMessageToOneOfManyProcessesInItsProducersOrder) {
  constexpr int each = 3000;
  const hop::Tensor arrivals(pool, "arrivals", hop::DType::int32, {3, each});
  std::ranges::fill(arrivals.data<std::int32_t>(), 0);
  const hop::TensorDescriptor descriptor = arrivals.descriptor();
  std::vector<Child> children;
  for (int id = 0; id < 3; ++id) {
    children.emplace_back([&] {
      const auto mine = hop::Pool::open(address);
      hop::Producer<hop::Tensor> out(mine, "frames", {.depth = 8, .producers = 3});
      for (int i = 0; i < each; ++i) out.send(counting(mine, {2}, id * each + i));
      out.close();
    });
    children.emplace_back([&] {
      const auto mine = hop::Pool::open(address);
      const hop::Tensor tally(mine, descriptor);
      hop::Consumer<hop::Tensor> in(mine, "frames", {.depth = 8, .producers = 3});
      std::array<int, 3> last{-1, -1, -1};
      while (const auto tensor = in.receive()) {
        const int number = tensor->at<std::int32_t>(1) - 1;
        ASSERT_LT(std::exchange(last.at(static_cast<std::size_t>(number / each)), number), number);
        ++tally.at<std::int32_t>(number / each, number % each);
      }
    });
  }
  for (Child& child : children) child.join();
  EXPECT_EQ(std::ranges::count(arrivals.data<std::int32_t>(), 1), 3 * each);
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST_F(Channel, CarriesAFiveGibibyteTensor) {
  if (available_memory() < 7 * gib) GTEST_SKIP() << "committing 5 GiB needs more free memory";
  pool = small_pool(5 * gib);
  address = pool.address();
  const hop::Tensor huge(pool, "huge", hop::DType::uint8, {5, gib});
  EXPECT_EQ(huge.data<std::uint8_t>().size(), 5 * gib);
  huge.at<std::uint8_t>(0, gib - 1) = 1;
  huge.at<std::uint8_t>(4, gib - 1) = 2;
  hop::Producer<hop::Tensor> out(pool, "frames");
  out.send(huge.share_writable());
  out.send(huge.slice(0, 4, 5));
  in_child([&] {
    hop::Consumer<hop::Tensor> in(hop::Pool::open(address), "frames");
    const auto whole = in.receive().value();
    EXPECT_EQ(whole.nbytes(), 5 * gib);
    EXPECT_EQ(whole.data<std::uint8_t>()[gib - 1], 1);
    EXPECT_EQ(whole.data<std::uint8_t>().back(), 2);
    in.receive().value().at<std::uint8_t>(0, gib - 1) = 3;
  });
  EXPECT_EQ(huge.data<std::uint8_t>().back(), 3);
}

TEST_F(Channel, EightIdleConsumersUseNextToNoCpu) {
  if (sanitized || emulated()) GTEST_SKIP() << "instrumentation adds CPU time of its own";
  hop::Producer<int> out(pool, "numbers");
  const auto idle = [&] {
    hop::Consumer<int> in(hop::Pool::open(address), "numbers");
    EXPECT_FALSE(in.try_receive(60ms));
    const auto before = process_cpu_time();
    EXPECT_FALSE(in.try_receive(1s));
    EXPECT_LT((process_cpu_time() - before).count(), std::chrono::nanoseconds(5ms).count());
  };
  std::vector<Child> consumers;
  consumers.reserve(8);
  for (int i = 0; i < 8; ++i) consumers.emplace_back(idle);
  for (Child& consumer : consumers) consumer.join();
}

TEST_F(Channel, LongSpinStillHonoursADeadline) {
  hop::Consumer<int> in(pool, "numbers", {.spin = 1h});
  EXPECT_FALSE(in.try_receive(5ms));
}

}  // namespace
