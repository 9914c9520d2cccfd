// Streamed replies.

#include <ranges>
#include <thread>

#include "support/services.hpp"
#include "support/workers.hpp"

namespace stream_test {
namespace {

using namespace std::chrono_literals;
using namespace support;
using Server = hop::Server<int, hop::Tensor>;
using Call = hop::Call<int, hop::Tensor>;

static_assert(std::ranges::input_range<hop::Stream<int>>);

struct Streaming : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  hop::Client<int, hop::Tensor> client{pool, "count"};

  [[nodiscard]] hop::Tensor item(int number) const { return counting(pool, {1}, number); }

  static Values rest_of(hop::Stream<hop::Tensor>& stream) {
    Values values;
    for (const hop::Tensor& tensor : stream) values.push_back(values_of(tensor).at(0));
    return values;
  }

  /// Runs `write` on a thread, and returns once that waits for room.
  template <class Write>
  static std::jthread blocked_in(Write write) {
    const Pipe started;
    std::jthread thread([write, &started] {
      started.put(gettid());
      write();
    });
    EXPECT_TRUE(falls_asleep(started.get<pid_t>()));
    return thread;
  }

  void TearDown() override { EXPECT_TRUE(is_empty(pool)); }
};

TEST_F(Streaming, ACancelWakesAWriteOrAReplyThatWaitsForMemory) {
  const auto patient = hop::Pool::create({.capacity = mib, .allocate_timeout = 1h});
  hop::Server<int, std::string> server(patient, "texts");
  const hop::Client<int, std::string> reader(patient, "texts");
  const hop::Buffer all = patient.allocate(mib);
  const std::string text(1000, 'x');

  auto stream = reader.stream(0);
  auto call = server.accept().value();
  std::jthread writer = blocked_in([&] { EXPECT_ERROR(cancelled, call.write(text)); });
  stream.cancel();
  writer.join();

  auto future = reader.submit(0);
  call = server.accept().value();
  writer = blocked_in([&] { call.reply(text); });
  future.cancel();
  writer.join();
  EXPECT_TRUE(call.cancelled());
}

TEST_F(Streaming, GivesEveryItemInOrderAndThenTheEndAtAnyWindow) {
  Child worker([&] {
    const auto own = hop::Pool::open(address);
    Server(own, "count").serve([&](Call call) {
      for (int n = 0; n < call.request(); ++n) call.write(counting(own, {1}, n));
      call.finish();
    });
  });
  for (const std::size_t window : {1U, 3U, 16U, 65'536U}) {
    for (const int count : {0, 1, 300}) {
      auto stream = client.stream(count, {.window = window});
      Values expected(static_cast<std::size_t>(count));
      std::iota(expected.begin(), expected.end(), 0);
      EXPECT_EQ(rest_of(stream), expected);
      EXPECT_TRUE(stream.done());
      EXPECT_FALSE(stream.receive());
    }
  }
  worker.kill();
}

TEST_F(Streaming, CopiesNoTensorAndCarriesItemsThatSpill) {
  using Item = std::pair<hop::Tensor, std::string>;
  auto stream = hop::Client<int, Item>(pool, "texts").stream(0);
  auto call = hop::Server<int, Item>(pool, "texts").accept();
  const hop::Tensor sent = item(1);
  call->write({sent, std::string(5000, 'x')});
  call->write({sent, std::string(6000, 'y')});
  const Item first = stream.receive().value();
  EXPECT_EQ(first.first.raw(), sent.raw());
  EXPECT_EQ(first.second, std::string(5000, 'x'));
}

TEST_F(Streaming, TakesAReplyAsItsLastItem) {
  Server server(pool, "count");
  auto only = client.stream(0);
  server.accept()->reply(item(7));
  EXPECT_EQ(rest_of(only), Values{7});

  auto last = client.stream(0, {.window = 1});
  auto call = server.accept();
  call->write(item(1));
  call->reply(item(2));
  EXPECT_EQ(rest_of(last), (Values{1, 2}));
  EXPECT_ERROR(invalid_argument, call->write(item(3)));
}

TEST_F(Streaming, GivesItsErrorOnceAfterItsItems) {
  Server server(pool, "count");
  auto failed = client.stream(0);
  auto dropped = client.stream(0);
  auto call = server.accept();
  call->write(item(1));
  call->fail(hop::Errc::not_found, "no more");
  server.accept()->write(item(2));
  EXPECT_EQ(values_of(failed.receive().value()), Values{1});
  EXPECT_ERROR_SAYING(not_found, "no more", failed.receive());
  EXPECT_TRUE(failed.done());
  EXPECT_FALSE(failed.receive());
  EXPECT_EQ(values_of(dropped.receive().value()), Values{2});
  EXPECT_ERROR_SAYING(remote, "finish()", dropped.receive());
}

TEST_F(Streaming, RefusesAWindowOutOfRangeAndAWriteToAPlainCall) {
  EXPECT_ERROR_SAYING(invalid_argument, "window", client.stream(0, {.window = 0}));
  EXPECT_ERROR_SAYING(limit_exceeded, "65536", client.stream(0, {.window = 65'537}));
  auto future = client.submit(0);
  auto call = Server(pool, "count").accept();
  EXPECT_FALSE(call->streaming());
  EXPECT_ERROR_SAYING(invalid_argument, "stream()", call->write(item(1)));
  EXPECT_ERROR(invalid_argument, call->finish());
  call->reply(item(2));
  EXPECT_EQ(values_of(future.get()), Values{2});
}

TEST_F(Streaming, HoldsItsWriterBackAtTheWindow) {
  auto stream = client.stream(0, {.window = 3});
  EXPECT_FALSE(stream.try_receive(1ms));
  EXPECT_FALSE(stream.done());
  auto call = Server(pool, "count").accept();
  for (int n = 0; n < 3; ++n) EXPECT_TRUE(call->try_write(item(n)));
  hop::Tensor fourth = item(3);
  EXPECT_FALSE(call->try_write(std::move(fourth), 1ms));
  // NOLINTNEXTLINE(bugprone-use-after-move): a refusal leaves it
  const std::jthread writer = blocked_in([&] {
    call->write(std::move(fourth));
    call->finish();
  });
  EXPECT_EQ(rest_of(stream), (Values{0, 1, 2, 3}));
}

enum class Leaving : std::uint8_t { drop, cancel, stop, deadline, death };

TEST_F(Streaming, WakesAWaitingWriterAndStopsItsTokenHoweverItsCallerLeaves) {
  using enum Leaving;
  Server server(pool, "count");
  for (const Leaving how : {drop, cancel, stop, deadline, death}) {
    SCOPED_TRACE(static_cast<int>(how));
    const Pipe go;
    Child caller([&] {
      const std::stop_source source;
      hop::CallOptions options{.stop = source.get_token(), .window = 1};
      if (how == deadline) options.timeout = 2s;
      auto stream =
          hop::Client<int, hop::Tensor>(hop::Pool::open(address), "count").stream(0, options);
      go.wait();
      if (how == drop) stream = {};
      if (how == cancel) stream.cancel();
      if (how == stop) source.request_stop();
      if (how == cancel || how == stop) EXPECT_ERROR(cancelled, stream.receive());
      if (how == death) static_cast<void>(raise(SIGKILL));
      stay_until_killed();
    });
    auto call = server.accept();
    const Pipe stopped;
    const std::stop_callback on_stop(call->stop_token(), [&] { stopped.post(); });
    call->write(item(0));
    std::jthread writer = blocked_in([&] { EXPECT_ERROR(cancelled, call->write(item(1))); });
    go.post();
    writer.join();
    stopped.wait();
    EXPECT_TRUE(call->cancelled());
    call->finish();
    caller.kill();
  }
}

TEST_F(Streaming, StopsTheTokenOfAHandlerThatNeverLooks) {
  Server server(pool, "count");
  auto kept = client.submit(0);
  auto future = client.submit(0);
  auto answered = server.accept();
  const std::stop_token never = answered->stop_token();
  answered->reply(item(0));
  const auto call = server.accept();
  const Pipe stopped;
  const std::stop_callback on_stop(call->stop_token(), [&] { stopped.post(); });
  kept = {};
  future.cancel();
  stopped.wait();
  EXPECT_FALSE(never.stop_requested());
}

TEST_F(Streaming, GivesWhatAKilledServerHadWrittenAndIsRetriedOnlyBeforeThat) {
  Server spare(pool, "count");
  const auto write_and_die = [&](int count) {
    Child([&] {
      const auto own = hop::Pool::open(address);
      auto call = Server(own, "count").accept();
      for (int n = 0; n < count; ++n) call->write(counting(own, {1}, n));
      static_cast<void>(raise(SIGKILL));
    }).reap();
  };
  auto stream = client.stream(0, {.retries = 5});
  write_and_die(0);
  EXPECT_FALSE(stream.try_receive(100ms));
  write_and_die(2);
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(stream.receive().value()), Values{0});
  EXPECT_EQ(values_of(stream.receive().value()), Values{1});
  EXPECT_ERROR_SAYING(peer_lost, "has begun", stream.receive());
  EXPECT_FALSE(stream.receive());
  EXPECT_FALSE(spare.try_accept());
}

TEST_F(Streaming, TenThousandThatAreAbandonedLeaveNothingBehind) {
  Server server(pool, "count");
  static_cast<void>(client.stream(0));
  const std::size_t before = system_blocks(pool);
  const auto& sweep_wanted = hop::detail::attachment_of(pool).header().sweep_wanted;
  for (int n = 0; n < 10'000; ++n) {
    auto stream = client.stream(n, {.window = 4});
    if (n % 5 == 0) continue;
    auto call = server.accept();
    for (int written = 1; written < n % 5; ++written) call->write(item(n));
    if (n % 3 == 0) static_cast<void>(stream.try_receive());
    if (n % 7 == 0) call->reply(item(n));
    if (n % 7 == 1) call->finish();
    if (n % 2 == 0) stream = {};
  }
  EXPECT_EQ(sweep_wanted.load(), 0U);
  EXPECT_EQ(system_blocks(pool), before);
  const hop::ServiceStats stats = client.stats();
  EXPECT_EQ(stats.queued + stats.running, 0U);
  EXPECT_EQ(stats.completed + stats.failed + stats.cancelled, 10'001U);
}

const Role slow_writer("slow_writer", [](const Arguments& /*arguments*/) {
  hop::Server<int, int>(hop::Pool::inherit(), "slow").serve([](hop::Call<int, int> call) {
    for (int n = 0; n < call.request(); ++n) {
      call.write(n);
      std::this_thread::sleep_for(50ms);
    }
    stay_until_killed();
  });
});

TEST_F(Streaming, CountsCallTimeoutFromTheLastWriteAndNotWhileOneWaits) {
  const hop::Workers workers(pool, {.command = slow_writer.command(), .call_timeout = 1s});
  auto stream = hop::Client<int, int>(pool, "slow").stream(30, {.window = 1});
  std::this_thread::sleep_for(1500ms);
  for (int n = 0; n < 30; ++n) ASSERT_EQ(stream.receive(), n);
  EXPECT_ERROR(peer_lost, stream.receive());
}

}  // namespace
}  // namespace stream_test
