// Nothing is lost in silence: deaths that another producer follows, messages that would go with
// their pool, and a lossy subscriber's memory.

#include <fcntl.h>
#include <unistd.h>

#include "support/tensors.hpp"

namespace losses_test {

using namespace std::chrono_literals;
using namespace support;
using hop::Tensor;

template <template <class> class Sender, template <class> class Receiver>
struct Ends {
  using Out = Sender<int>;
  using In = Receiver<int>;
};

template <class Kind>
struct Losses : testing::Test {
  void kill_a_sender(int message) {
    const Pipe sent;
    Child sender([&] {
      typename Kind::Out out(hop::Pool::open(address), "rows");
      out.send(message);
      sent.post();
      stay_until_killed();
    });
    sent.wait();
    sender.kill();
  }

  typename Kind::Out sender() { return {pool, "rows"}; }

  hop::Pool pool = small_pool();
  std::string address = pool.address();
  typename Kind::In in{pool, "rows"};
};

using Kinds =
    testing::Types<Ends<hop::Producer, hop::Consumer>, Ends<hop::Broadcaster, hop::Subscriber>>;
TYPED_TEST_SUITE(Losses, Kinds, );

TYPED_TEST(Losses, ADeathIsReportedOnceToEachReceiverAndTheStreamGoesOn) {
  typename TypeParam::In other(this->pool, "rows");
  this->kill_a_sender(1);
  auto out = this->sender();
  EXPECT_EQ(this->in.receive(), 1);
  EXPECT_ERROR_SAYING(peer_lost, "Another has opened since", this->in.receive());
  EXPECT_FALSE(this->in.try_receive());
  out.send(2);
  out.close();
  EXPECT_EQ(this->in.receive(), 2);
  EXPECT_FALSE(this->in.receive());
  while (other.size() != 0) static_cast<void>(other.receive());
  EXPECT_FALSE(other.done());
  EXPECT_ERROR(peer_lost, other.receive());
  EXPECT_TRUE(other.done());
  EXPECT_FALSE(typename TypeParam::In(this->pool, "rows").receive()) << "it is old news";
}

TYPED_TEST(Losses, ADeathThatWasReportedIsNotReportedAgainButTheNextIs) {
  this->kill_a_sender(1);
  EXPECT_EQ(this->in.receive(), 1);
  EXPECT_ERROR_SAYING(peer_lost, "none remains", this->in.receive());
  this->in.expect_replacement();
  auto second = std::make_optional(this->sender());
  EXPECT_FALSE(this->in.try_receive());
  second.reset();
  this->kill_a_sender(2);
  this->sender().close();
  EXPECT_EQ(this->in.receive(), 2);
  EXPECT_ERROR(peer_lost, this->in.receive());
  EXPECT_FALSE(this->in.receive());
}

TYPED_TEST(Losses, ASenderThatWasReportedBeforeItsProcessEndedIsNotReportedAgain) {
  auto leaving = std::make_optional(hop::Pool::open(this->address));
  typename TypeParam::Out(*leaving, "rows").send(1);
  EXPECT_EQ(this->in.receive(), 1);
  EXPECT_ERROR(peer_lost, this->in.receive());
  leaving.reset();
  this->sender().close();
  EXPECT_FALSE(this->in.receive());
}

TYPED_TEST(Losses, AReplacementThatIsExpectedIsNoLoss) {
  this->in.expect_replacement();
  this->kill_a_sender(1);
  this->sender().close();
  EXPECT_EQ(this->in.receive(), 1);
  EXPECT_FALSE(this->in.receive());
}

TYPED_TEST(Losses, ASenderThatMakesWayIsNoLossButOneThatThrowsIs) {
  this->sender().send(1);
  const auto fail = [&] {
    auto out = this->sender();
    EXPECT_EQ(this->in.receive(), 1);
    EXPECT_FALSE(this->in.try_receive());
    throw std::runtime_error("no more rows");
  };
  EXPECT_THROW(fail(), std::runtime_error);
  this->sender().close();
  EXPECT_ERROR(peer_lost, this->in.receive());
  EXPECT_FALSE(this->in.receive());
}

TEST(Channels, AConsumerThatComesLateLearnsOfADeathThatNobodyHasBeenToldOf) {
  const hop::Pool pool = small_pool();
  const std::string address = pool.address();
  in_child([&] { hop::Producer<int>(hop::Pool::open(address), "rows").send(1); });
  hop::Producer<int>(pool, "rows").close();
  hop::Consumer<int> in(pool, "rows");
  EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR(peer_lost, in.receive());
  EXPECT_FALSE(in.receive());
}

TEST(Channels, AWaitSetWakesForADeathThatAReplacementBringsToLight) {
  const hop::Pool pool = small_pool();
  const std::string address = pool.address();
  const hop::Producer<int> stays(pool, "rows");
  hop::Consumer<int> in(pool, "rows");
  hop::WaitSet sources(pool);
  sources.add(in, 1);
  in_child([&] { const hop::Producer<int> out(hop::Pool::open(address), "rows"); });
  EXPECT_TRUE(sources.try_wait().empty());
  const hop::Producer<int> late(pool, "rows");
  EXPECT_EQ(sources.try_wait().size(), 1U);
  EXPECT_ERROR(peer_lost, in.try_receive());
}

const Role idle_producer("idle_producer", [](const Arguments&) {
  const hop::Producer<int> out(hop::Pool::inherit(), "rows");
  hop::this_worker::ready();
  stay_until_killed();
});

TEST(Channels, WorkersThatWereReportedAndThenSucceededHideNoLaterDeath) {
  const hop::Pool pool = small_pool();
  const std::string address = pool.address();
  hop::Consumer<int> in(pool, "rows");
  hop::Workers(pool, {.command = idle_producer.command(), .count = 2}).stop();
  EXPECT_ERROR(peer_lost, in.receive());
  in.expect_replacement();
  const hop::Workers successors(pool, {.command = idle_producer.command()});
  EXPECT_FALSE(in.try_receive());
  in_child([&] { const hop::Producer<int> out(hop::Pool::open(address), "rows"); });
  const hop::Producer<int> late(pool, "rows");
  EXPECT_ERROR_SAYING(peer_lost, "opened since", in.try_receive());
}

struct LastOut : testing::Test {
  /// A process that sends two messages and leaves. Its standard error goes to `log`.
  Child sender(std::chrono::nanoseconds timeout, bool by_exit = false) {
    return Child([&] {
      ASSERT_EQ(dup2(open(log.path().c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO),
                STDERR_FILENO);
      const auto pool =
          hop::Pool::open_or_create(name, {.capacity = mib, .allocate_timeout = timeout});
      hop::Producer<int> out(pool, "jobs\n");
      out.send(1);
      out.send(2);
      out.close();
      sent.post();
      if (by_exit) std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    });
  }

  PoolName name, log;
  Pipe sent;
};

TEST_F(LastOut, WaitsForAConsumerThatHasNeverCome) {
  Child first = sender(patience());
  sent.wait();
  ASSERT_TRUE(falls_asleep(first.pid()));
  hop::Consumer<int> in(hop::Pool::open_or_create(name), "jobs\n");
  first.join();
  EXPECT_EQ(in.receive(), 1);
  EXPECT_EQ(in.receive(), 2);
  EXPECT_EQ(read_file(log.path()), "");
}

TEST_F(LastOut, SaysOnOneLineWhatIsLostIfNoneComes) {
  sender(20ms).join();
  const std::string said = read_file(log.path());
  EXPECT_NE(said.find("lost: 2 in channel \"jobs?\""), std::string::npos) << said;
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_FALSE(file_exists(name.path()));
}

TEST_F(LastOut, DoesSoAtExitToo) {
  if (sanitized) GTEST_SKIP() << "exit() would report the test's own memory as leaked";
  static_cast<void>(sender(20ms, true).reap());
  EXPECT_NE(read_file(log.path()).find("lost: 2"), std::string::npos);
}

TEST_F(LastOut, LeavesAtOnceWhileAnotherStays) {
  const auto pool = hop::Pool::create(name, {.allocate_timeout = 1h});
  sender(1h).join();
  EXPECT_EQ(hop::Consumer<int>(pool, "jobs\n").size(), 2U);
}

struct LossySubscriber : testing::Test {
  Tensor frame(std::int32_t first) { return counting(pool, {4 * kib}, first); }  // a quarter of it

  hop::Pool pool = hop::Pool::create({.capacity = 64 * kib, .allocate_timeout = 0s});
  hop::Broadcaster<Tensor> camera{pool, "frames"};
  hop::Subscriber<Tensor> preview{pool, "frames", {.when_full = hop::WhenFull::drop_oldest}};
};

TEST_F(LossySubscriber, GivesItsOldestMessagesUpForAnAllocation) {
  for (std::int32_t number = 0; number < 20; ++number) camera.send(frame(number));
  EXPECT_EQ(preview.missed(), 16U);
  for (std::int32_t number = 16; number < 20; ++number) {
    EXPECT_EQ(preview.receive()->at<const std::int32_t>(0), number);
  }
}

TEST_F(LossySubscriber, KeepsItsMessagesIfAllOfThemWouldBeTooLittle) {
  const hop::Buffer held = pool.allocate(32 * kib);
  camera.send(frame(0));
  EXPECT_FALSE(pool.try_allocate(48 * kib));
  EXPECT_EQ(preview.missed(), 0U);
}

TEST_F(LossySubscriber, KeepsWhatWouldFreeNothing) {
  hop::Subscriber<int> counts(pool, "counts", {.when_full = hop::WhenFull::drop_oldest});
  hop::Broadcaster<int>(pool, "counts").send(1);
  hop::Subscriber<Tensor> recorder(pool, "frames");
  for (std::int32_t number = 0; number < 4; ++number) camera.send(frame(number));
  EXPECT_ERROR(out_of_memory, frame(4));
  EXPECT_EQ(preview.missed() + counts.missed(), 0U);
  EXPECT_EQ(recorder.receive()->at<const std::int32_t>(0), 0);
  camera.send(frame(4));
  EXPECT_EQ(preview.missed(), 1U);
  EXPECT_EQ(recorder.size(), 4U);
}

}  // namespace losses_test
