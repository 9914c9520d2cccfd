// Parameters and traces through a batcher, and what its service's figures say.

#include "support/batching.hpp"

namespace {

using namespace support;
using namespace support::batching;

TEST(BatcherParameters, SplitBatchesAndReachTheModelWhileTracesDoNotSplitThem) {
  Desk desk({.model_call = {.parameters = {{"k", 0}, {"mode", "fast"}}}});
  auto first = desk.client.submit({desk.x({1})});
  auto busy = desk.next();
  Futures futures;
  for (const auto& [k, trace] : {std::pair(1, "a"), {2, "b"}, {1, "c"}}) {
    futures.push_back(
        desk.client.submit({desk.x({1})}, {.parameters = {{"k", k}}, .trace = trace}));
  }
  ASSERT_TRUE(eventually([&] { return desk.batcher.stats().requests == 4; }));
  busy.reply({});
  for (const auto& [k, rows, trace] : {std::tuple(1, 2, "a"), {2, 1, "b"}}) {
    auto call = desk.next();
    EXPECT_EQ(call.parameters(), (hop::Parameters{{"k", k}, {"mode", "fast"}}));
    EXPECT_EQ(call.request().at("x").shape()[0], rows);
    EXPECT_EQ(call.trace(), trace);
    call.reply(call.request());
  }
  for (auto& future : futures) EXPECT_EQ(future.get().size(), 1U);
}

TEST(BatcherParameters, AreAPartOfACachedRowsKey) {
  Desk desk({.cache_bytes = 100'000});
  for (const int k : {1, 2}) {
    auto future = desk.client.submit({desk.x({1})}, {.parameters = {{"k", k}}});
    desk.next().reply({desk.x({1}, k)});
    future.wait();
  }
  for (const int k : {1, 2}) {
    const auto reply = desk.client.call({desk.x({1})}, {.parameters = {{"k", k}}});
    EXPECT_EQ(reply.at("x").at<const std::int32_t>(0), k);
  }
}

TEST(BatcherFigures, CountWhatWaitsInTheBatcherAsQueued) {
  Desk desk({.max_rows = 1});
  Futures futures;
  for (int count = 0; count < 20; ++count) futures.push_back(desk.client.submit({desk.x({1})}));
  ASSERT_TRUE(eventually([&] {
    const hop::BatchStats own = desk.batcher.stats();
    const hop::ServiceStats shown = desk.client.stats();
    return own.requests == 20 && own.queued_rows >= 16 && shown.queued == own.queued_rows &&
           shown.running == 20 - own.queued_rows;
  }));
  for (auto& future : futures) {
    desk.echo();
    future.wait();
  }
  EXPECT_EQ(desk.client.stats().queued, 0U);
  EXPECT_EQ(desk.client.stats().queue_time.count, 20U);
}

TEST(BatcherFigures, GiveItsServiceAServerOnlyWhileItsModelHasOne) {
  const hop::Pool pool = small_pool();
  const hop::Batcher outer(pool, "outer", "front");
  const hop::Batcher inner(pool, "front", "model");
  const hop::Client<hop::Bundle, hop::Bundle> client(pool, "outer");
  EXPECT_EQ(client.stats().servers, 0U);
  std::optional<hop::Server<hop::Bundle, hop::Bundle>> model(std::in_place, pool, "model");
  EXPECT_EQ(client.stats().servers, 1U);
  model.reset();
  EXPECT_EQ(client.stats().servers, 0U);
}

}  // namespace
