// Temporary channels, and waiting for a peer's replacement.

#include <csignal>
#include <deque>
#include <thread>

#include "support/tensors.hpp"

namespace channel_lifetime_test {

using namespace std::chrono_literals;
using namespace support;

const hop::ChannelOptions temporary{.temporary = true};

struct ChannelLifetime : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
};

TEST_F(ChannelLifetime, ATemporaryOneGoesWithItsLastEndpoint) {
  {
    std::optional<hop::Producer<hop::Tensor>> out(std::in_place, pool, "replies");
    out->send(counting(pool, {1}, 1));
    out->send(counting(pool, {1}, 2));
    hop::Consumer<hop::Tensor> in(pool, "replies", temporary);
    out.reset();
    EXPECT_EQ(values_of(in.receive().value()), Values{1});
  }
  EXPECT_TRUE(is_empty(pool));
  EXPECT_FALSE(hop::Consumer<int>(pool, "replies").try_receive());
}

TEST_F(ChannelLifetime, AClosedProducerStillKeepsATemporaryOne) {
  hop::Producer<int> out(pool, "replies", temporary);
  out.send(1);
  out.close();
  EXPECT_EQ(hop::Consumer<int>(pool, "replies").receive(), 1);
}

TEST_F(ChannelLifetime, KilledProcessesLeaveNoTemporaryOneBehind) {
  for (int round = 0; round < 3; ++round) {
    const Pipe opened;
    Child front_end([&] {
      const hop::Pool own = hop::Pool::open(address);
      std::deque<hop::Producer<hop::Tensor>> outs;
      for (int index = 0; index < 1024; ++index) {
        outs.emplace_back(own, std::to_string(round * 1024 + index), temporary);
        outs.back().send(counting(own, {1}));
      }
      opened.post();
      stay_until_killed();
    });
    opened.wait();
    front_end.kill();
  }
  EXPECT_FALSE(hop::Consumer<int>(pool, "2048").try_receive());
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(ChannelLifetime, ATemporaryOneCanBeRemovedAndItsNameUsedAgain) {
  std::optional<hop::Producer<int>> old(std::in_place, pool, "replies", temporary);
  hop::remove_channel(pool, "replies");
  hop::Producer<int>(pool, "replies").send(1);
  old.reset();
  EXPECT_EQ(hop::Consumer<int>(pool, "replies").receive(), 1);
}

// Only its first life opens the channel, so a consumer that awaited the restart would hang.
const Role replier("replier", [](const Arguments&) {
  const hop::Pool pool = hop::Pool::inherit();
  std::optional<hop::Producer<int>> out;
  if (hop::Consumer<int>(pool, "tickets").try_receive())
    out.emplace(pool, "replies").send(getpid());
  stay_until_killed();
});

TEST_F(ChannelLifetime, ATemporaryOneWaitsForNoRestart) {
  hop::Producer<int> tickets(pool, "tickets");
  tickets.send(1);
  const hop::Workers workers(pool, {.command = replier.command(), .count = 1, .max_restarts = 5});
  hop::Consumer<int> in(pool, "replies", temporary);
  ::kill(in.receive().value(), SIGKILL);
  EXPECT_ERROR(peer_lost, in.receive());
}

TEST_F(ChannelLifetime, AConsumerWaitsForAReplacementAndHearsOfItsLossToo) {
  hop::Consumer<int> in(pool, "numbers");
  hop::WaitSet set(pool);
  set.add(in, 1);
  in.expect_replacement();  // There has been no loss to accept.
  hop::Producer<int>(pool, "numbers").send(0);
  EXPECT_EQ(in.receive(), 0);
  for (int life = 1; life <= 3; ++life) {
    EXPECT_ERROR(peer_lost, in.receive());
    EXPECT_ERROR(peer_lost, in.try_receive(10s));
    in.expect_replacement();
    EXPECT_EQ(in.try_receive(1ms), std::nullopt);
    EXPECT_TRUE(set.try_wait().empty());
    const std::jthread replacement([&] { hop::Producer<int>(pool, "numbers").send(life); });
    EXPECT_EQ(in.receive(), life);
  }
}

TEST_F(ChannelLifetime, AProducerWaitsForAReplacement) {
  hop::Producer<int> out(pool, "numbers", {.depth = 1});
  out.send(1);
  static_cast<void>(hop::Consumer<int>(pool, "numbers"));
  EXPECT_ERROR(peer_lost, out.send(2));
  out.expect_replacement();
  EXPECT_FALSE(out.try_send(2, 1ms));
  const std::jthread replacement(
      [&] { EXPECT_EQ(hop::Consumer<int>(pool, "numbers").receive(), 1); });
  out.send(2);
}

}  // namespace channel_lifetime_test
