// The ways a stream ends: closed, abandoned, or removed.

#include <unistd.h>

#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct StreamEnd : testing::Test {
  // Long enough for an endpoint to have looked at its peers.
  static constexpr auto a_probe = 120ms;

  hop::Pool pool = small_pool();
  std::string address = pool.address();

  [[nodiscard]] hop::Producer<int> producer(const hop::ChannelOptions& options = {}) const {
    return {pool, "numbers", options};
  }
  [[nodiscard]] hop::Consumer<int> consumer(const hop::ChannelOptions& options = {}) const {
    return {pool, "numbers", options};
  }

  // A process that has opened this end, and does nothing with it.
  template <class Endpoint>
  [[nodiscard]] Child idle() const {
    const Pipe opened;
    Child child([&] {
      const Endpoint end(hop::Pool::open(address), "numbers");
      opened.post();
      stay_until_killed();
    });
    opened.wait();
    return child;
  }
};

TEST_F(StreamEnd, ComesAfterTheLastMessage) {
  auto out = producer();
  auto in = consumer();
  out.send(1);
  out.close();
  EXPECT_FALSE(in.done());
  EXPECT_EQ(in.receive(), 1);
  EXPECT_TRUE(in.done());
  EXPECT_FALSE(in.receive());
  EXPECT_FALSE(in.try_receive(hop::Wait::forever()));
  EXPECT_FALSE(consumer().receive());
}

TEST_F(StreamEnd, IsNotATimeout) {
  auto in = consumer();
  EXPECT_FALSE(in.try_receive(a_probe));
  EXPECT_FALSE(in.done());
}

TEST_F(StreamEnd, WakesEverySleepingConsumer) {
  const Pipe opened;
  const auto drain = [&] {
    hop::Consumer<int> in(hop::Pool::open(address), "numbers");
    opened.post();
    EXPECT_FALSE(in.receive());
  };
  std::array<Child, 2> consumers{Child(drain), Child(drain)};
  opened.wait();
  opened.wait();
  for (const Child& child : consumers) ASSERT_TRUE(falls_asleep(child.pid()));
  producer().close();
  for (Child& child : consumers) child.join();
}

TEST_F(StreamEnd, RefusesLaterSendsAndLaterProducers) {
  auto out = producer();
  out.close();
  EXPECT_ERROR_SAYING(closed, "numbers", out.send(1));
  EXPECT_ERROR(closed, out.try_send(1));
  EXPECT_ERROR(closed, producer());
}

TEST_F(StreamEnd, NeedsAsManyClosesAsProducersAndCountsEachEndpointOnce) {
  auto in = consumer({.producers = 2});
  {
    auto first = producer();
    first.close();
    first.close();
    EXPECT_ERROR(closed, first.send(1));
  }
  EXPECT_FALSE(in.try_receive(a_probe));
  EXPECT_FALSE(in.done());
  producer().close();
  EXPECT_TRUE(in.done());
}

TEST_F(StreamEnd, WaitsForEveryOpenProducer) {
  auto in = consumer();
  auto first = producer();
  auto second = producer();
  first.close();
  EXPECT_FALSE(in.done());
  second.send(2);
  second.close();
  EXPECT_EQ(in.receive(), 2);
  EXPECT_FALSE(in.receive());
}

TEST_F(StreamEnd, DefaultProducersGivesWayUntilTheFirstClose) {
  auto out = producer();
  out.send(1);
  auto in = consumer({.producers = 2});
  out.close();
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.done());

  hop::Producer<int>(pool, "ended").close();
  EXPECT_ERROR(incompatible, hop::Consumer<int>(pool, "ended", {.producers = 2}));
}

TEST_F(StreamEnd, IsNotWhatADestructorDoes) {
  auto in = consumer();
  producer().send(1);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR_SAYING(peer_lost, "numbers", in.receive());
  EXPECT_ERROR(peer_lost, in.try_receive(patience()));
  EXPECT_ERROR(peer_lost, consumer().receive());
  EXPECT_FALSE(in.done());
}

TEST_F(StreamEnd, IsCleanIfTheProducerDiesAfterClosing) {
  const Pipe closed;
  Child child([&] {
    hop::Producer<int> out(hop::Pool::open(address), "numbers");
    out.close();
    closed.post();
    stay_until_killed();
  });
  closed.wait();
  child.kill();
  EXPECT_EQ(pool.stats().participants, 1U);
  EXPECT_FALSE(consumer().receive());
}

TEST_F(StreamEnd, DeliversWhatADeadProducerHadSent) {
  const Pipe sent;
  Child child([&] {
    const auto mine = hop::Pool::open(address);
    hop::Producer<hop::Tensor> out(mine, "frames");
    const auto shared = counting(mine, {2}, 1);
    const auto unsent = counting(mine, {2});
    out.send(shared);
    out.send(counting(mine, {2}, 3));
    sent.post();
    stay_until_killed();
  });
  sent.wait();
  child.kill();
  EXPECT_EQ(pool.stats().buffers, 2U);
  overwrite_free_memory(pool);
  hop::Consumer<hop::Tensor> in(pool, "frames");
  EXPECT_EQ(values_of(in.receive().value()), (Values{1, 2}));
  EXPECT_EQ(values_of(in.receive().value()), (Values{3, 4}));
  EXPECT_ERROR(peer_lost, in.receive());
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(StreamEnd, DeadConsumerTakesOnlyWhatItHadReceived) {
  hop::Producer<hop::Tensor> out(pool, "frames");
  for (int i = 0; i < 2; ++i) out.send(counting(pool, {1}, i));
  const Pipe received;
  Child child([&] {
    hop::Consumer<hop::Tensor> in(hop::Pool::open(address), "frames");
    const auto held = in.receive();
    received.post();
    stay_until_killed();
  });
  received.wait();
  child.kill();
  EXPECT_EQ(pool.stats().buffers, 1U);
  EXPECT_EQ(values_of(hop::Consumer<hop::Tensor>(pool, "frames").receive().value()), Values{1});
}

TEST_F(StreamEnd, SleepingReceiverLearnsThatItsProducerWasKilled) {
  auto in = consumer();
  Child child = idle<hop::Producer<int>>();
  const std::jthread killer([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    child.kill();
  });
  EXPECT_ERROR(peer_lost, in.receive());
}

TEST_F(StreamEnd, PollingReceiverLearnsThatItsProducerWasKilled) {
  auto in = consumer();
  idle<hop::Producer<int>>().kill();
  EXPECT_ERROR(peer_lost, eventually([&] { return in.try_receive().has_value(); }));
}

TEST_F(StreamEnd, IsNoLossWhileAnotherProducerIsAttached) {
  auto in = consumer({.producers = 2});
  auto survivor = producer();
  idle<hop::Producer<int>>().kill();
  EXPECT_FALSE(in.try_receive(a_probe));
  survivor.close();
  EXPECT_ERROR(peer_lost, in.receive());
}

TEST_F(StreamEnd, ReplacementProducerClearsTheLoss) {
  auto in = consumer();
  idle<hop::Producer<int>>().kill();
  EXPECT_ERROR(peer_lost, in.receive());
  auto replacement = producer();
  EXPECT_FALSE(in.try_receive(a_probe));
  replacement.send(1);
  replacement.close();
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.receive());
}

TEST_F(StreamEnd, SleepingSenderLearnsThatItsConsumerWasKilled) {
  auto out = producer({.depth = 1});
  Child child = idle<hop::Consumer<int>>();
  out.send(1);
  const std::jthread killer([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    child.kill();
  });
  EXPECT_ERROR_SAYING(peer_lost, "numbers", out.send(2));
}

TEST_F(StreamEnd, SendFailsOnlyIfItWouldBlockAndConsumersHaveComeAndGone) {
  auto out = producer({.depth = 1});
  out.send(1);
  EXPECT_FALSE(out.try_send(2, a_probe));
  EXPECT_EQ(consumer().receive(), 1);
  out.send(2);
  EXPECT_ERROR(peer_lost, out.send(3));

  auto replacement = consumer();
  EXPECT_FALSE(out.try_send(3, a_probe));
  EXPECT_EQ(replacement.receive(), 2);
}

TEST_F(StreamEnd, RemovalFreesTheMessagesAndTheName) {
  hop::Producer<hop::Tensor> out(pool, "numbers");
  hop::Consumer<hop::Tensor> in(pool, "numbers");
  const auto kept = counting(pool, {1}, 8);
  out.send(kept);
  out.send(counting(pool, {1}));
  hop::remove_channel(pool, "numbers");
  EXPECT_EQ(pool.stats().buffers, 1U);

  // The old endpoints must not reach the channel that takes their place.
  auto new_out = producer({.depth = 2});
  auto new_in = consumer();
  new_out.send(5);
  EXPECT_ERROR(closed, out.send(kept));
  EXPECT_ERROR(closed, in.receive());
  out.close();
  EXPECT_EQ(new_in.receive(), 5);
  new_out.send(6);
  EXPECT_EQ(new_in.receive(), 6);
  EXPECT_EQ(values_of(kept), Values{8});
}

TEST_F(StreamEnd, RemovalWakesBothEnds) {
  const Pipe opened;
  Child receiver([&] {
    hop::Consumer<int> in(hop::Pool::open(address), "empty");
    opened.post();
    EXPECT_ERROR(closed, in.receive());
  });
  Child sender([&] {
    hop::Producer<int> out(hop::Pool::open(address), "full", {.depth = 1});
    out.send(1);
    opened.post();
    EXPECT_ERROR(closed, out.send(2));
  });
  opened.wait();
  opened.wait();
  ASSERT_TRUE(falls_asleep(receiver.pid()) && falls_asleep(sender.pid()));
  hop::remove_channel(pool, "empty");
  hop::remove_channel(pool, "full");
  receiver.join();
  sender.join();
}

TEST_F(StreamEnd, RemovalLetsAnEndedStreamStartAgain) {
  for (int round = 0; round < 3; ++round) {
    auto out = producer();
    out.send(round);
    out.close();
    auto in = consumer();
    EXPECT_EQ(in.receive(), round);
    EXPECT_FALSE(in.receive());
    hop::remove_channel(pool, "numbers");
  }
  EXPECT_NO_THROW(hop::remove_channel(pool, "numbers"));
}

}  // namespace
