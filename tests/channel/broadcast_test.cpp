// One message to many subscribers: queues, drops, history, and the end.

#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace broadcast_test {

using namespace std::chrono_literals;
using namespace support;

using Numbers = std::vector<int>;
constexpr hop::SubscribeOptions latest{.depth = 1, .when_full = hop::WhenFull::drop_oldest};

Numbers drain(hop::Subscriber<int>& subscriber) {
  Numbers numbers;
  while (const std::optional<int> number = subscriber.try_receive()) numbers.push_back(*number);
  return numbers;
}

struct Broadcast : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
};

TEST_F(Broadcast, GivesEverySubscriberTheSameBytesReadOnly) {
  hop::Broadcaster<hop::Tensor> out(pool, "frames");
  std::deque<hop::Subscriber<hop::Tensor>> ins;
  for (int count = 0; count < 40; ++count) ins.emplace_back(pool, "frames");
  hop::Tensor frame = counting(pool, {3});
  const void* bytes = frame.raw();
  out.send(std::move(frame));
  std::vector<hop::Tensor> kept;
  for (auto& in : ins) {
    kept.push_back(in.receive().value());
    EXPECT_EQ(kept.back().raw(), bytes);
    EXPECT_FALSE(kept.back().writable());
  }
  kept.resize(1);
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(kept[0]), (Values{0, 1, 2}));
  kept.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Broadcast, CarriesAMessageThatIsTooLongForItsCell) {
  hop::Broadcaster<hop::Bundle> out(pool, "bundles");
  hop::Subscriber<hop::Bundle> first(pool, "bundles");
  hop::Subscriber<hop::Bundle> last(pool, "bundles");
  {
    hop::Bundle bundle;
    for (int at = 0; at < 30; ++at) bundle.add(counting(pool, {1}, at).renamed(std::to_string(at)));
    out.send(bundle);
  }
  EXPECT_EQ(values_of(first.receive().value().at("29")), Values{29});
  EXPECT_EQ(values_of(last.receive().value().at("7")), Values{7});
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Broadcast, SucceedsAndKeepsNothingWithNoSubscriber) {
  hop::Broadcaster<hop::Tensor> out(pool, "frames");
  for (int count = 0; count < 300; ++count) out.send(counting(pool, {1000}));
  EXPECT_TRUE(is_empty(pool));
  EXPECT_FALSE(hop::Subscriber<hop::Tensor>(pool, "frames").try_receive());
}

TEST_F(Broadcast, GivesNobodyAMessageThatOneSubscriberHasNoRoomFor) {
  hop::Broadcaster<int> out(pool, "numbers");
  hop::Subscriber<int> preview(pool, "numbers", latest);
  hop::Subscriber<int> slow(pool, "numbers", {.depth = 2});
  out.send(1);
  EXPECT_EQ(out.held_up_by(), "");
  out.send(2);
  EXPECT_FALSE(out.try_send(3, 1ms));
  EXPECT_EQ(out.held_up_by(), "subscriber 1 (pid " + std::to_string(getpid()) + ") has 2 unread");
  EXPECT_EQ(drain(preview), Numbers{2});
  EXPECT_EQ(slow.receive(), 1);
  EXPECT_TRUE(out.try_send(3));
  EXPECT_EQ(drain(slow), (Numbers{2, 3}));
  EXPECT_EQ(slow.missed(), 0U);
}

TEST_F(Broadcast, DropsTheOldestAndFreesIt) {
  hop::Broadcaster<hop::Tensor> out(pool, "frames");
  hop::Subscriber<hop::Tensor> preview(pool, "frames", latest);
  for (int count = 0; count < 5000; ++count) out.send(counting(pool, {1}, count));
  EXPECT_EQ(pool.stats().buffers, 1U);
  EXPECT_EQ(preview.size(), 1U);
  EXPECT_EQ(preview.missed(), 4999U);
  EXPECT_EQ(values_of(preview.receive().value()), Values{4999});
  EXPECT_EQ(preview.missed(), 4999U);
}

TEST_F(Broadcast, IsNotHeldUpByTensorsThatASubscriberKeeps) {
  hop::Broadcaster<hop::Tensor> out(pool, "frames");
  hop::Subscriber<hop::Tensor> keeper(pool, "frames", {.depth = 1});
  const hop::Subscriber<hop::Tensor> other(pool, "frames", latest);
  std::vector<hop::Tensor> kept;
  for (int count = 0; count < 1000; ++count) {
    ASSERT_TRUE(out.try_send(counting(pool, {1}, count)));
    kept.push_back(keeper.receive().value());
  }
  EXPECT_EQ(values_of(kept[0]), Values{0});
}

TEST_F(Broadcast, GivesALateSubscriberTheHistory) {
  hop::Broadcaster<int> out(pool, "numbers", {.history = 3});
  for (int number = 1; number <= 5; ++number) out.send(number);
  hop::Subscriber<int> shallow(pool, "numbers", {.depth = 1});
  hop::Subscriber<int> preview(pool, "numbers", latest);
  EXPECT_EQ(drain(shallow), (Numbers{3, 4, 5}));
  EXPECT_EQ(drain(preview), Numbers{5});
  EXPECT_EQ(preview.missed(), 0U);
}

TEST_F(Broadcast, WaitsForSubscribersAndForgetsOneThatDies) {
  hop::Broadcaster<hop::Tensor> out(pool, "frames");
  EXPECT_FALSE(out.try_wait_for_subscribers(1, 1ms));
  Child subscriber([&] {
    const hop::Subscriber<hop::Tensor> in(hop::Pool::open(address), "frames", {.depth = 1});
    stay_until_killed();
  });
  out.wait_for_subscribers(1);
  out.send(counting(pool, {1}));
  std::jthread sender([&] { out.send(counting(pool, {1})); });
  subscriber.kill();
  sender.join();
  EXPECT_EQ(out.subscribers(), 0U);
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Broadcast, GoesOnWhenAFullSubscriberLeaves) {
  hop::Broadcaster<int> out(pool, "numbers");
  std::optional<hop::Subscriber<int>> in(std::in_place, pool, "numbers", hop::SubscribeOptions{1});
  hop::WaitSet set(pool);
  set.add(out, 1);
  out.send(1);
  EXPECT_TRUE(set.try_wait().empty());
  in.reset();
  EXPECT_EQ(set.try_wait().size(), 1U);
  EXPECT_TRUE(out.try_send(2));
}

TEST_F(Broadcast, EndsWhenAllItsBroadcastersHaveClosed) {
  hop::Subscriber<int> in(pool, "numbers");
  hop::Broadcaster<int> first(pool, "numbers", {.broadcasters = 2});
  first.send(1);
  first.close();
  EXPECT_ERROR(closed, first.send(2));
  EXPECT_EQ(drain(in), Numbers{1});
  EXPECT_FALSE(in.done());
  EXPECT_ERROR(incompatible, hop::Broadcaster<int>(pool, "numbers", {.broadcasters = 3}));
  hop::Broadcaster<int>(pool, "numbers").close();
  EXPECT_EQ(in.receive(), std::nullopt);
  EXPECT_TRUE(in.done());
  EXPECT_ERROR_SAYING(closed, "topic \"numbers\": its stream has ended",
                      hop::Broadcaster<int>(pool, "numbers"));
}

TEST_F(Broadcast, DeliversWhatADeadBroadcasterSentAndThenWaitsForItsReplacement) {
  hop::Subscriber<int> in(pool, "numbers");
  hop::WaitSet set(pool);
  set.add(in, 1);
  for (int life = 0; life < 2; ++life) {
    Child source([&] {
      hop::Broadcaster<int> out(hop::Pool::open(address), "numbers");
      out.send(life);
      stay_until_killed();
    });
    EXPECT_EQ(set.wait().size(), 1U);
    source.kill();
    EXPECT_EQ(in.receive(), life);
    EXPECT_ERROR(peer_lost, in.receive());
    in.expect_replacement();
    EXPECT_EQ(in.try_receive(1ms), std::nullopt);
    EXPECT_TRUE(set.try_wait().empty());
  }
}

TEST_F(Broadcast, GoesWithItsLastEndpointAndItsHistory) {
  hop::Broadcaster<hop::Tensor>(pool, "frames", {.history = 500}).send(counting(pool, {1}));
  EXPECT_TRUE(is_empty(pool));
  const Pipe sent;
  Child source([&] {
    hop::Broadcaster<int> out(hop::Pool::open(address), "frames", {.history = 1});
    out.send(1);
    sent.post();
    stay_until_killed();
  });
  sent.wait();
  source.kill();
  EXPECT_FALSE(hop::Subscriber<float>(pool, "frames").try_receive());
  for (int count = 0; count < 1100; ++count) hop::Subscriber<int>(pool, std::to_string(count));
}

TEST_F(Broadcast, RefusesWhatIsOutOfRange) {
  std::deque<hop::Subscriber<int>> ins;
  for (int count = 0; count < 256; ++count) ins.emplace_back(pool, "a", latest);
  EXPECT_ERROR_SAYING(limit_exceeded, "256 subscribers", hop::Subscriber<int>(pool, "a"));
  EXPECT_ERROR(type_mismatch, hop::Broadcaster<float>(pool, "a"));
  EXPECT_ERROR_SAYING(invalid_argument, "depth is 0", hop::Subscriber<int>(pool, "b", {0}));
  EXPECT_ERROR(limit_exceeded, hop::Subscriber<int>(pool, "b", {4097}));
  EXPECT_ERROR(limit_exceeded, hop::Broadcaster<int>(pool, "b", {.history = 4097}));
  EXPECT_ERROR(limit_exceeded, hop::Broadcaster<int>(pool, "b").wait_for_subscribers(257));
}

TEST_F(Broadcast, ReportsAnOrderThatIsAheadOfItsSubscriber) {
  using namespace hop::detail;
  hop::Subscriber<int> in(pool, "numbers");
  const Directory& names = attachment_of(pool).directory;
  names.content<TopicState>(names.find(NameKind::topic, "numbers"))
      .order[0]
      .store(Mark{2, 0}.pack());
  EXPECT_ERROR(corrupt, in.try_receive());
}

TEST_F(Broadcast, HoldsTheLongestQueueAndHistory) {
  hop::Broadcaster<int> out(pool, "numbers", {.history = 4096});
  hop::Subscriber<int> in(pool, "numbers", {4096, hop::WhenFull::drop_oldest});
  for (int number = 0; number < 10'000; ++number) ASSERT_TRUE(out.try_send(number));
  Numbers newest(4096);
  std::iota(newest.begin(), newest.end(), 10'000 - 4096);
  hop::Subscriber<int> late(pool, "numbers");
  EXPECT_EQ(drain(in), newest);
  EXPECT_EQ(drain(late), newest);
}

TEST_F(Broadcast, ShowsAllSubscribersOneOrderOfSeveralBroadcasters) {
  constexpr int each = 3000;
  const hop::BroadcastOptions two{.broadcasters = 2};
  const Pipe digests;
  std::vector<Child> children;
  for (int index = 0; index < 7; ++index) {
    children.emplace_back([&] {
      const bool lossless = index < 5;
      hop::Subscriber<hop::Tensor> in(hop::Pool::open(address), "frames",
                                      lossless ? hop::SubscribeOptions{8} : latest);
      std::array<int, 2> last{-1, -1};
      std::uint64_t digest = 0;
      std::uint64_t count = 0;
      while (const auto frame = in.receive()) {
        const int value = values_of(*frame)[0];
        ASSERT_EQ(values_of(*frame), (Values{value, value + 1}));
        ASSERT_GT(value, std::exchange(last[value % 2 == 0 ? 0 : 1], value));
        digest = digest * 31 + static_cast<std::uint64_t>(value);
        ++count;
      }
      EXPECT_EQ(count + in.missed(), 2U * each);
      if (lossless) digests.put(digest);
    });
  }
  for (int parity = 0; parity < 2; ++parity) {
    children.emplace_back([&] {
      const hop::Pool own = hop::Pool::open(address);
      hop::Broadcaster<hop::Tensor> out(own, "frames", two);
      out.wait_for_subscribers(7);
      for (int at = 0; at < each; ++at) out.send(counting(own, {2}, 2 * at + parity));
      out.close();
    });
  }
  for (Child& child : children) child.join();
  const auto first = digests.get<std::uint64_t>();
  for (int index = 1; index < 5; ++index) EXPECT_EQ(digests.get<std::uint64_t>(), first);
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Broadcast, AgreesWithAPlainQueueForEachSubscriber) {
  struct Follower {
    hop::Subscriber<hop::Tensor> in;
    hop::SubscribeOptions options;
    std::deque<int> queue;
    std::uint64_t missed = 0;

    [[nodiscard]] bool drops() const { return options.when_full == hop::WhenFull::drop_oldest; }
  };
  std::mt19937 random(13);
  hop::Broadcaster<hop::Tensor> out(pool, "frames", {.history = 2});
  std::deque<int> history;
  std::vector<std::optional<Follower>> followers(8);
  for (int turn = 0; turn < 20'000; ++turn) {
    auto& one = followers[random() % followers.size()];
    if (random() % 8 == 0) {
      const bool room = std::ranges::none_of(followers, [](const auto& each) {
        return each && !each->drops() && each->queue.size() >= each->options.depth;
      });
      ASSERT_EQ(out.try_send(counting(pool, {1}, turn)), room);
      if (!room) continue;
      history.push_back(turn);
      if (history.size() > 2) history.pop_front();
      for (auto& each : followers) {
        if (!each) continue;
        each->queue.push_back(turn);
        if (each->queue.size() <= each->options.depth) continue;
        each->queue.pop_front();
        ++each->missed;
      }
    } else if (!one) {
      const hop::SubscribeOptions options{1 + random() % 4, hop::WhenFull(random() % 2)};
      one.emplace(Follower{{pool, "frames", options}, options, history});
      while (one->drops() && one->queue.size() > options.depth) one->queue.pop_front();
    } else if (random() % 50 == 0) {
      one.reset();
    } else {
      ASSERT_EQ(one->in.size(), one->queue.size());
      ASSERT_EQ(one->in.missed(), one->missed);
      if (one->queue.empty()) continue;
      ASSERT_EQ(values_of(one->in.receive().value()), Values{one->queue.front()});
      one->queue.pop_front();
    }
  }
  followers.clear();
  EXPECT_EQ(pool.stats().buffers, 2U);
}

}  // namespace broadcast_test
