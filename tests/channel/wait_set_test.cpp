// Waiting for many sources, by a call and by a descriptor.

#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <deque>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace wait_set_test {

using namespace std::chrono_literals;
using namespace support;

using Keys = std::vector<std::uint64_t>;

struct WaitSet : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  hop::WaitSet set{pool};
  hop::Producer<int> out{pool, "numbers", {.depth = 2}};
  hop::Consumer<int> in{pool, "numbers"};
};

TEST_F(WaitSet, ReportsAConsumerForAsLongAsItHasAMessage) {
  set.add(in, 7);
  EXPECT_EQ(set.try_wait(), Keys{});
  out.send(1);
  EXPECT_EQ(set.wait(), Keys{7});
  EXPECT_EQ(set.try_wait(), Keys{7});
  EXPECT_EQ(in.try_receive(), 1);
  EXPECT_EQ(set.try_wait(), Keys{});
  out.close();
  EXPECT_EQ(set.try_wait(), Keys{7});
}

TEST_F(WaitSet, ReportsAProducerWhileItHasRoom) {
  set.add(out, 1);
  EXPECT_EQ(set.try_wait(), Keys{1});
  out.send(1);
  out.send(2);
  EXPECT_EQ(set.try_wait(), Keys{});
  EXPECT_EQ(in.receive(), 1);
  EXPECT_EQ(set.try_wait(), Keys{1});
}

TEST_F(WaitSet, FollowsASourceThatIsMovedAndForgetsOneThatIsDestroyed) {
  set.add(in, 1);
  out.send(1);
  {
    const hop::Consumer<int> moved = std::move(in);
    EXPECT_EQ(set.try_wait(), Keys{1});
  }
  EXPECT_EQ(set.try_wait(), Keys{});
  set.add(out, 1);
  set.remove(1);
  set.remove(1);
  EXPECT_EQ(set.try_wait(), Keys{});
}

TEST_F(WaitSet, RefusesAKeyInUseAndASourceOfAnotherPool) {
  set.add(in, 1);
  EXPECT_ERROR_SAYING(invalid_argument, "already has key 1", set.add(out, 1));
  hop::Consumer<int> foreign(small_pool(), "numbers");
  EXPECT_ERROR_SAYING(invalid_argument, "another pool", set.add(foreign, 2));
}

TEST_F(WaitSet, EndsAWaitOnAStopRequest) {
  set.add(in, 1);
  const std::jthread waiter([&](const std::stop_token& stop) {  //
    EXPECT_EQ(set.try_wait(stop), Keys{});
  });
}

TEST_F(WaitSet, StartsOneThreadAndOnlyForItsDescriptor) {
  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  {
    hop::WaitSet own(pool);
    own.add(in, 1);
    EXPECT_EQ(own.try_wait(1ms), Keys{});
    EXPECT_EQ(running_threads(), threads);
    const int descriptor = own.fd();
    EXPECT_EQ(own.fd(), descriptor);
    EXPECT_EQ(running_threads(), threads + 1);
  }
  EXPECT_TRUE(eventually([&] { return running_threads() == threads; }));
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST_F(WaitSet, KeepsItsDescriptorReadableUntilNothingIsReady) {
  set.add(in, 1);
  out.send(1);
  ASSERT_TRUE(becomes_readable(set.fd(), patience()));
  EXPECT_EQ(set.try_wait(), Keys{1});
  EXPECT_TRUE(becomes_readable(set.fd(), 0ms));
  EXPECT_EQ(in.receive(), 1);
  EXPECT_EQ(set.try_wait(), Keys{});
  EXPECT_FALSE(becomes_readable(set.fd(), 100ms));
}

TEST_F(WaitSet, HearsOfADeathThroughItsDescriptor) {
  hop::Consumer<int> orphaned(pool, "doomed");
  const Pipe opened;
  Child producer([&] {
    const hop::Producer<int> doomed(hop::Pool::open(address), "doomed");
    opened.post();
    stay_until_killed();
  });
  opened.wait();
  set.add(orphaned, 1);
  EXPECT_EQ(set.try_wait(), Keys{});
  const int descriptor = set.fd();
  producer.kill();
  ASSERT_TRUE(becomes_readable(descriptor, patience()));
  EXPECT_EQ(set.try_wait(), Keys{1});
  EXPECT_ERROR(peer_lost, orphaned.try_receive());
}

// The library spells these out, to keep the names of <sys/socket.h> from its users.
namespace sockets = hop::detail::sockets;
static_assert(sockets::unix_family == AF_UNIX && sockets::datagrams == SOCK_DGRAM &&
              sockets::no_signal == MSG_NOSIGNAL && sizeof(mmsghdr) == 64 &&
              offsetof(sockets::Address, prefix) == offsetof(sockaddr_un, sun_path));

// The second message tells the receiver that the sender has looked.
TEST_F(WaitSet, HasItsDescriptorRaisedByTheSenderItself) {
  const int descriptor = set.fd();
  set.add(in, 1);
  const Pipe go;
  Child sender([&] {
    hop::Producer<int> own(hop::Pool::open(address), "numbers");
    for (int number = 0; number < 50; ++number) {
      go.wait();
      own.send(number);
      ASSERT_TRUE(becomes_readable(descriptor, 0ms));
      own.send(number);
    }
  });
  for (int number = 0; number < 50; ++number) {
    ASSERT_EQ(set.try_wait(), Keys{});
    go.post();
    ASSERT_EQ(in.receive(), number);
    ASSERT_EQ(in.receive(), number);
  }
  sender.join();
}

struct WaitSetOutOfReach : WaitSet {
  /// `cut_off` runs in the sender, and returns false if it lacks the privilege.
  void hears_from_a_sender(bool (*cut_off)()) {
    set.add(in, 1);
    const int descriptor = set.fd();
    ASSERT_EQ(set.try_wait(), Keys{});
    in_child([&] {
      hop::Producer<int> own(hop::Pool::open(address), "numbers");
      if (!cut_off()) GTEST_SKIP() << "this process may not cut itself off";
      own.send(7);
      EXPECT_TRUE(becomes_readable(descriptor, patience()));
    });
    if (!IsSkipped()) {
      EXPECT_EQ(set.try_wait(), Keys{1});
    }
  }
};

TEST_F(WaitSetOutOfReach, HearsFromAnotherNetworkNamespace) {
  hears_from_a_sender(
      [] { return unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0; });
}

TEST_F(WaitSetOutOfReach, HearsFromAProcessThatHasNoDescriptorLeft) {
  hears_from_a_sender([] {
    const rlimit few{3, 3};
    return setrlimit(RLIMIT_NOFILE, &few) == 0;
  });
}

TEST_F(WaitSet, CostsASenderOneDescriptorWhetherItsOwnersAreStoppedOrDead) {
  const Pipe watching;
  Child owner([&] {
    const hop::Pool own = hop::Pool::open(address);
    hop::Consumer<int> watched(own, "numbers");
    std::deque<hop::WaitSet> sets;
    for (int count = 0; count < 4; ++count) {
      sets.emplace_back(own).add(watched, 1);
      static_cast<void>(sets.back().fd());
      EXPECT_EQ(sets.back().try_wait(), Keys{});
    }
    watching.post();
    stay_until_killed();
  });
  watching.wait();
  owner.stop();
  const std::size_t descriptors = open_descriptors();
  const auto pass_many = [&] {
    for (int number = 0; number < 2000; ++number) {
      out.send(number);
      ASSERT_EQ(in.receive(), number);
    }
  };
  pass_many();
  EXPECT_EQ(open_descriptors(), descriptors + 1);
  owner.kill();
  pass_many();
}

TEST(Door, RefusesAKnockWithoutWaitingWhenItIsFullOrGone) {
  const hop::detail::Knocker knocker;
  std::optional<hop::detail::Door> door(std::in_place);
  const std::uint64_t number = door->number();
  int knocks = 0;
  while (knocker.knock(number)) ASSERT_LT(++knocks, 1'000'000);
  EXPECT_GT(knocks, 0);
  for (; becomes_readable(door->descriptor(), 0ms); door->answer()) ASSERT_GE(--knocks, 0);
  EXPECT_TRUE(knocker.knock(number));
  door.reset();
  EXPECT_FALSE(knocker.knock(number));
}

TEST_F(WaitSet, GivesNewsOnceUntilASourceIsExpectedAgain) {
  hop::detail::Pollable own(hop::detail::attachment_of(pool));
  const auto news = [&] {
    Keys keys;
    own.take_news(keys);
    return keys;
  };
  const int descriptor = own.descriptor();
  own.selector().expect(hop::detail::Access::source(in), 1);
  EXPECT_FALSE(becomes_readable(descriptor, 0ms));
  out.send(1);
  EXPECT_TRUE(becomes_readable(descriptor, 0ms));
  EXPECT_EQ(news(), Keys{1});
  EXPECT_EQ(news(), Keys{});
  own.selector().expect(1);
  own.selector().expect(2);
  EXPECT_TRUE(becomes_readable(descriptor, 0ms));
  EXPECT_EQ(news(), Keys{1});
}

TEST_F(WaitSet, LeavesABlockedReceiverItsWake) {
  set.add(in, 1);
  const int descriptor = set.fd();
  std::jthread receiver([&] { EXPECT_EQ(in.receive(), 5); });
  out.send(5);
  receiver.join();
  out.send(6);
  EXPECT_TRUE(becomes_readable(descriptor, patience()));
}

TEST_F(WaitSet, BelongsToTheParentAfterAFork) {
  static_cast<void>(set.fd());
  in_child([&] {
    EXPECT_ERROR(forked, set.try_wait());
    const hop::WaitSet dropped = std::move(set);
  });
}

struct WaitSetInEpoll : testing::TestWithParam<std::uint32_t> {};

// The sender waits for each burst to be received, so no later message hides a lost wake-up.
TEST_P(WaitSetInEpoll, LosesNoWakeUpAndDoesNotSpin) {
  constexpr std::size_t channels = 12;
  constexpr int bursts = 400;
  const hop::Pool pool = small_pool();
  const std::string address = pool.address();
  Child sender([&] {
    const hop::Pool own = hop::Pool::open(address);
    std::deque<hop::Producer<int>> outs;
    for (std::size_t at = 0; at < channels; ++at) outs.emplace_back(own, std::to_string(at));
    hop::Consumer<int> receipts(own, "receipts");
    std::mt19937 random(13);
    for (int burst = 0; burst < bursts; ++burst) {
      const std::size_t count = 1 + random() % 6;
      for (std::size_t sent = 0; sent < count; ++sent) {
        const auto pause = std::chrono::nanoseconds(std::uint64_t{1} << random() % 18);
        for (const Stopwatch watch; watch.elapsed() < pause;) continue;
        outs[random() % channels].send(burst);
      }
      for (std::size_t got = 0; got < count; ++got) ASSERT_EQ(receipts.receive(), burst);
    }
    for (auto& each : outs) each.close();
  });

  hop::WaitSet set(pool);
  hop::Producer<int> receipts(pool, "receipts");
  std::deque<hop::Consumer<int>> ins;
  for (std::size_t at = 0; at < channels; ++at) {
    set.add(ins.emplace_back(pool, std::to_string(at)), at);
  }
  const hop::detail::File epoll(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN | GetParam(), .data = {}};
  ASSERT_EQ(::epoll_ctl(epoll.descriptor(), EPOLL_CTL_ADD, set.fd(), &event), 0);

  std::size_t wakes = 0;
  std::size_t messages = 0;
  for (std::size_t open = channels; open != 0; ++wakes) {
    ASSERT_EQ(::epoll_wait(epoll.descriptor(), &event, 1, patience() / 1ms), 1);
    for (const std::uint64_t key : set.try_wait()) {
      if (const std::optional<int> burst = ins[key].try_receive()) {  // one, and not all
        receipts.send(*burst);
        ++messages;
      } else if (ins[key].done()) {
        set.remove(key);
        --open;
      }
    }
  }
  sender.join();
  EXPECT_GE(messages, std::size_t{bursts});
  // A message may cost its own wake, the one that finds it gone, and one for a late mark.
  EXPECT_LE(wakes, 3 * (messages + channels));

  std::size_t idle_wakes = 0;
  while (idle_wakes < 10 && ::epoll_wait(epoll.descriptor(), &event, 1, 100) == 1) {
    EXPECT_EQ(set.try_wait(), Keys{});
    ++idle_wakes;
  }
  EXPECT_LE(idle_wakes, 3U);
}

INSTANTIATE_TEST_SUITE_P(, WaitSetInEpoll, testing::Values(0U, std::uint32_t{EPOLLET}),
                         [](const auto& test) { return test.param == 0 ? "Level" : "Edge"; });

}  // namespace wait_set_test
