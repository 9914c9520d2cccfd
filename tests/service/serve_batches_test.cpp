// Server::serve_batches.

#include <thread>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

using Numbers = std::vector<int>;

struct ServeBatches : testing::Test {
  hop::Pool pool = small_pool();
  hop::Client<int, int> client{pool, "negate"};
  std::vector<hop::Future<int>> futures;
  std::vector<Numbers> seen;

  void submit(const Numbers& numbers, const hop::CallOptions& options = {}) {
    for (const int number : numbers) futures.push_back(client.submit(number, options));
  }

  /// Serves until all futures are ready. A batch that has a 0 throws.
  void serve(const hop::GatherOptions& options = {}) {
    hop::Server<int, int> server(pool, "negate");
    const auto negate = [&](Numbers numbers) {
      seen.push_back(numbers);
      for (int& number : numbers) number = number != 0 ? -number : throw std::runtime_error("zero");
      return numbers;
    };
    const std::jthread thread(
        [&](const std::stop_token& stop) { server.serve_batches(negate, options, stop); });
    for (const auto& future : futures) ASSERT_TRUE(future.try_wait(patience()));
  }
};

TEST_F(ServeBatches, TakesWhatWaitsInOrderOfPriorityAndSkipsWhatIsNotWanted) {
  submit({1, 2, 3, 4});
  submit({5}, {.priority = hop::Priority::high});
  submit({6}, {.timeout = 0s});
  futures[1].cancel();
  serve({.max_size = 3, .max_delay = 0s});
  EXPECT_EQ(seen, (std::vector<Numbers>{{5, 1, 3}, {4}}));
  EXPECT_EQ(futures[3].get(), -4);
}

TEST_F(ServeBatches, KeepsALoneCallerFromWaiting) {
  hop::Server<int, int> server(pool, "negate");
  const std::jthread thread([&](const std::stop_token& stop) {
    server.serve_batches([](Numbers numbers) { return numbers; }, {.max_delay = 1h}, stop);
  });
  for (int number = 0; number < 5; ++number) {
    auto future = client.submit(number);
    ASSERT_TRUE(future.try_wait(patience()));
  }
}

TEST_F(ServeBatches, WaitsAfterABatchUntilTheNextIsAsLarge) {
  submit({1, 2});
  hop::Server<int, int> server(pool, "negate");
  const std::jthread thread([&](const std::stop_token& stop) {
    const auto sizes = [](const Numbers& all) {
      return Numbers(all.size(), static_cast<int>(all.size()));
    };
    server.serve_batches(sizes, {.max_delay = 1h}, stop);
  });
  EXPECT_EQ(futures[1].get(), 2);
  submit({3});
  ASSERT_TRUE(eventually([&] { return client.stats().queued == 0; }));
  EXPECT_EQ(client.call(4), 2);
}

TEST_F(ServeBatches, FailsOnlyTheRequestThatFailsAlone) {
  submit({1, 2, 0, 4});
  serve();
  EXPECT_EQ(seen, (std::vector<Numbers>{{1, 2, 0, 4}, {1, 2}, {0, 4}, {0}, {4}}));
  EXPECT_ERROR_SAYING(remote, "zero", futures[2].get());
  EXPECT_EQ(futures[0].get() + futures[1].get() + futures[3].get(), -7);
}

TEST_F(ServeBatches, MixesTracesButNotParameters) {
  submit({1}, {.parameters = {{"k", 1}}, .trace = "a"});
  submit({2}, {.parameters = {{"k", 1.0}}});
  submit({3}, {.parameters = {{"k", 1}}, .trace = "b"});
  submit({4});
  serve();
  EXPECT_EQ(seen, (std::vector<Numbers>{{1, 3}, {2}, {4}}));
}

TEST_F(ServeBatches, LeavesCallsThatItCannotBatchToOtherServers) {
  for (int seed = 0; seed < 10; ++seed) submit({seed}, {.parameters = {{"seed", seed}}});
  std::stop_source stop;
  const auto once = [&](Numbers numbers) { return stop.request_stop(), numbers; };
  hop::Server<int, int> server(pool, "negate");
  server.serve_batches(once, {}, stop.get_token());
  EXPECT_EQ(client.stats().queued, 6U);
  EXPECT_EQ(hop::detail::open_caller(hop::detail::attachment_of(pool), "negate", "int32 -> int32")
                ->appetite(),
            64U);
}

TEST_F(ServeBatches, SharesRequestsWithNoCopyAndNamesAWrongCountOfReplies) {
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "frames");
  const auto echo = [](std::vector<hop::Tensor> frames) {
    EXPECT_FALSE(frames[0].writable());
    if (frames[0].size() == 2) frames.clear();
    return frames;
  };
  const std::jthread thread(
      [&](const std::stop_token& stop) { server.serve_batches(echo, {}, stop); });
  const hop::Client<hop::Tensor, hop::Tensor> frames(pool, "frames");
  hop::Tensor frame = counting(pool, {3});
  const void* address = frame.raw();
  const hop::Tensor reply = frames.call(std::move(frame));
  EXPECT_EQ(reply.raw(), address);
  EXPECT_FALSE(reply.writable());
  EXPECT_ERROR_SAYING(remote, "0 replies to 1", frames.call(counting(pool, {2})));
  EXPECT_ERROR(invalid_argument, server.serve_batches(echo, {.max_size = 0}));
}

const Role fragile("fragile batches", [](const Arguments& /*arguments*/) {
  hop::Server<int, int>(hop::Pool::inherit(), "negate").serve_batches([](Numbers numbers) {
    if (std::ranges::count(numbers, 0) != 0) kill(getpid(), SIGKILL);
    return numbers;
  });
});

TEST_F(ServeBatches, TakesNoRetryFromACallThatWaitedBehindTheOneThatKilledItsWorker) {
  submit({1, 0}, {.retries = 1});
  hop::Server<int, int> server(pool, "negate");
  server.accept()->abandon();
  EXPECT_FALSE(futures[0].try_wait());  // Its one retry is now behind the other call.
  const hop::Workers workers(pool, {.command = fragile.command(), .max_restarts = 5});
  EXPECT_EQ(futures[0].get(), 1);
}

TEST_F(ServeBatches, RunsRetriesAloneSoThatOneRequestDoesNotKeepKillingTheOthers) {
  submit({1, 0, 2, 3}, {.retries = 1});
  testing::internal::CaptureStderr();
  hop::Workers workers(pool,
                       {.command = fragile.command(), .max_restarts = 5, .label = "nega\ntor"});
  EXPECT_EQ(futures[0].get(), 1);
  EXPECT_ERROR_SAYING(peer_lost, "it was killed by signal 9 (Killed)", futures[1].get());
  EXPECT_EQ(futures[2].get() + futures[3].get(), 5);
  workers.stop();
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(said, '\n'), 2) << said;
  EXPECT_TRUE(said.starts_with("tensorhop: worker 0 of \"nega\\x0ator\" (")) << said;
  EXPECT_TRUE(said.ends_with("was killed by signal 9 (Killed), and is restarted.\n")) << said;
}

}  // namespace
