#include <unistd.h>

#include <limits>
#include <set>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

TEST(Error, IsASystemErrorWithItsCodeAndText) {
  const hop::Error error(hop::Errc::timeout, "the model was slow");
  const std::system_error& base = error;
  EXPECT_TRUE(base.code() == hop::Errc::timeout);
  EXPECT_FALSE(base.code() == hop::Errc::cancelled);
  EXPECT_NE(std::string(base.what()).find("the model was slow"), std::string::npos);
  EXPECT_FALSE(error.is_remote());
}

TEST(Error, CodesCountFromOneAndEachHasItsOwnMessage) {
  EXPECT_EQ(static_cast<int>(hop::Errc::invalid_argument), 1);
  std::set<std::string> messages;
  for (int code = 1; code <= static_cast<int>(hop::Errc::forked); ++code) {
    messages.insert(std::error_code(static_cast<hop::Errc>(code)).message());
  }
  EXPECT_EQ(messages.size(), 16U);
  EXPECT_FALSE(messages.contains(""));
}

TEST(Error, IsNotTheErrnoOfTheSameNumber) {
  EXPECT_FALSE(std::error_code(1, std::generic_category()) == hop::Errc::invalid_argument);
}

struct Waiting : testing::Test {
  hop::Pool pool = small_pool();
  hop::Producer<int> out{pool, "numbers"};
  hop::Consumer<int> in{pool, "numbers"};

  // Whether a receive with this Wait is still asleep when a message comes.
  bool lasts(const hop::Wait& wait) {
    std::optional<int> received;
    {
      const std::jthread sender([this] {
        static_cast<void>(falls_asleep(getpid()));
        out.send(7);
      });
      received = in.try_receive(wait);
    }
    return received == 7;
  }
};

TEST_F(Waiting, ByDefaultTriesOnce) {
  EXPECT_FALSE(in.try_receive());
  out.send(1);
  EXPECT_EQ(in.try_receive(), 1);
}

TEST_F(Waiting, LastsAtLeastItsDurationInAnyUnit) {
  const std::array<hop::Wait, 4> waits{20ms, 20'000us, 0.02s, hop::Wait(20ms, std::stop_token())};
  for (const hop::Wait& wait : waits) {
    const Stopwatch watch;
    EXPECT_FALSE(in.try_receive(wait));
    EXPECT_GE(watch.elapsed(), 20ms);
  }
}

TEST_F(Waiting, CountsFromEachUseAndNotFromItsConstruction) {
  const hop::Wait wait = 20ms;
  EXPECT_FALSE(in.try_receive(wait));
  const Stopwatch watch;
  EXPECT_FALSE(in.try_receive(wait));
  EXPECT_GE(watch.elapsed(), 20ms);
}

TEST_F(Waiting, StillTriesOnceWithNoTimeLeft) {
  const std::array<hop::Wait, 3> waits{0s, -1s, std::chrono::hours::min()};
  for (const hop::Wait& wait : waits) {
    EXPECT_FALSE(in.try_receive(wait));
    out.send(1);
    EXPECT_EQ(in.try_receive(wait), 1);
  }
}

TEST_F(Waiting, HugeDurationsDoNotOverflow) {
  EXPECT_TRUE(lasts(hop::Wait::forever()));
  EXPECT_TRUE(lasts(std::chrono::nanoseconds::max()));
  EXPECT_TRUE(lasts(std::chrono::hours::max()));
  EXPECT_TRUE(lasts(std::chrono::duration<double>(std::numeric_limits<double>::infinity())));
}

TEST_F(Waiting, OnATokenAloneHasNoDeadline) {
  const std::stop_source stop;
  EXPECT_TRUE(lasts(stop.get_token()));
}

TEST_F(Waiting, EndsWhenItsTokenIsStopped) {
  for (const bool timed : {false, true}) {
    std::stop_source stop;
    const std::jthread stopper([&] {
      EXPECT_TRUE(falls_asleep(getpid()));
      stop.request_stop();
    });
    EXPECT_FALSE(in.try_receive(timed ? hop::Wait(1h, stop.get_token()) : stop.get_token()));
    EXPECT_TRUE(stop.stop_requested());
  }
}

TEST_F(Waiting, DoesNotTryOnceItsTokenIsStopped) {
  std::stop_source stop;
  stop.request_stop();
  out.send(1);
  EXPECT_FALSE(in.try_receive(stop.get_token()));
  EXPECT_FALSE(out.try_send(2, stop.get_token()));
  EXPECT_FALSE(pool.try_allocate(1, stop.get_token()));
  EXPECT_EQ(in.size(), 1U);
}

}  // namespace
