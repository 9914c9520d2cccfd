// Priorities, signatures, cancellation, maps and memory, through a batcher.

#include <ranges>
#include <thread>

#include "support/batching.hpp"

namespace batcher_serving_test {

using namespace std::chrono_literals;
using namespace support;
using namespace support::batching;
using hop::Bundle;
using hop::DType;
using hop::Priority;

/// Submits rows of one number each, and waits until the batcher has them.
Futures submit(Desk& desk, int first, int count, Priority priority) {
  const std::size_t before = desk.batcher.stats().requests;
  Futures futures;
  for (int i = 0; i < count; ++i) {
    futures.push_back(desk.client.submit({desk.x({1}, first + i)}, {.priority = priority}));
  }
  EXPECT_TRUE(eventually([&] { return desk.batcher.stats().requests == before + futures.size(); }));
  return futures;
}

bool has_in_flight(const Desk& desk, std::size_t batches) {
  const hop::Client<Bundle, Bundle> model(desk.pool, "model");
  return eventually([&] {
    const hop::ServiceStats stats = model.stats();
    return stats.queued + stats.running == batches;
  });
}

TEST(Batcher, AnUrgentRequestPassesTheQueueAndTheBatchThatStandsReady) {
  Desk desk({.max_rows = 4});
  const Futures warm = submit(desk, 0, 1, Priority::low);
  auto first = desk.next();
  const Futures bulk = submit(desk, 100, 40, Priority::low);
  first.reply(first.request());
  auto running = desk.next();
  EXPECT_EQ(running.priority(), Priority::low);
  ASSERT_TRUE(has_in_flight(desk, 2));

  Futures urgent = submit(desk, 7, 1, Priority::high);
  ASSERT_TRUE(has_in_flight(desk, 3));
  running.reply(running.request());
  auto next = desk.next();
  EXPECT_EQ(next.priority(), Priority::high);
  EXPECT_EQ(values_of(next.request().at("x")), (Values{7, 108, 109, 110})) << "low rows fill it up";
  next.reply(next.request());
  EXPECT_EQ(values_of(urgent[0].get().at("x")), Values{7});
  EXPECT_EQ(values_of(desk.echo().at("x")), (Values{104, 105, 106, 107}));
}

TEST(Batcher, ALowPriorityGetsItsShareBesideAFloodOfHighOnes) {
  Desk desk({.max_rows = 1});
  const Futures first = submit(desk, 0, 1, Priority::high);
  auto busy = desk.next();
  const Futures flood = submit(desk, 0, 60, Priority::high);
  const Futures low = submit(desk, 1000, 2, Priority::low);
  busy.reply(busy.request());
  std::vector<int> turns;
  for (int turn = 0; turn < 62; ++turn) {
    if (values_of(desk.echo().at("x")).front() >= 1000) turns.push_back(turn);
  }
  ASSERT_EQ(turns.size(), 2U);
  EXPECT_NEAR(turns[0], 16, 1);
  EXPECT_NEAR(turns[1], 33, 1);
}

TEST(Batcher, RefusesAffinity) {
  Desk desk;
  EXPECT_ERROR_SAYING(invalid_argument, "affinity",
                      desk.client.call({desk.x({1})}, {.affinity = 1}));
  EXPECT_ERROR_SAYING(invalid_argument, "affinity",
                      hop::Batcher(desk.pool, "other", "model", {.model_call = {.affinity = 1}}));
}

TEST(Batcher, PassesOnItsModelsSignatureWheneverThatComes) {
  const auto pool = small_pool();
  hop::ServiceOptions options{.inputs = {{"x", DType::int32, {-1, 4}}},
                              .outputs = {{"y", DType::float32, {-1}}}};
  std::optional<hop::Server<Bundle, Bundle>> model(std::in_place, pool, "model", options);
  const hop::Batcher batcher(pool, "front", "model");
  hop::Client<Bundle, Bundle> client(pool, "front");
  EXPECT_EQ(client.inputs(), options.inputs);
  EXPECT_EQ(client.outputs(), options.outputs);
  EXPECT_ERROR_SAYING(invalid_argument, "\"x\"",
                      client.call({counting(pool, {1, 3}).renamed("x")}));

  options.inputs[0].name = "renamed";
  model.emplace(pool, "model", options);
  EXPECT_TRUE(eventually([&] { return client.inputs() == options.inputs; }));
}

TEST(Batcher, SendsOneByOneToAModelThatDeclaresOneRow) {
  Desk desk;
  auto first = desk.client.submit({desk.x({1})});
  auto busy = desk.next();
  const hop::Server<Bundle, Bundle> other(desk.pool, "model",
                                          {.inputs = {{"x", DType::int32, {1}}}});
  Futures futures = submit(desk, 0, 6, Priority::normal);
  busy.reply(busy.request());
  for (int i = 0; i < 6; ++i) EXPECT_EQ(desk.echo().at("x").size(), 1U);
  for (auto& future : futures) EXPECT_NO_THROW(static_cast<void>(future.get()));
}

TEST(Batcher, TellsTheModelOnceAllOfABatchsCallersHaveGone) {
  Desk desk;
  Futures futures = desk.queue({{desk.x({1}, 1)}, {desk.x({1}, 2)}});
  auto shared = desk.next();
  futures[0].cancel();
  std::this_thread::sleep_for(100ms);  // It only gives a wrong cancellation its chance.
  EXPECT_FALSE(shared.cancelled());
  futures.clear();
  EXPECT_TRUE(eventually([&] { return shared.cancelled(); }));
  EXPECT_TRUE(eventually([&] { return desk.batcher.stats().cancelled == 2; }));
  EXPECT_EQ(desk.batcher.stats().failed_batches, 0U);
}

TEST(Batcher, TellsTheModelWhenItsOnlyCallerDies) {
  // The fork comes before the batcher's threads, whose locks a sanitizer would leave held.
  const auto pool = small_pool();
  const std::string address = pool.address();
  Child caller([&] {
    const auto own = hop::Pool::open(address);
    static_cast<void>(hop::Client<Bundle, Bundle>(own, "front").call({counting(own, {1})}));
  });
  hop::Server<Bundle, Bundle> model(pool, "model");
  const hop::Batcher batcher(pool, "front", "model");
  auto call = model.try_accept(patience()).value();
  const std::stop_token stop = call.stop_token();
  caller.kill();
  EXPECT_TRUE(eventually([&] { return stop.stop_requested(); }));
}

TEST(Batcher, MapsWaitForItAndLeaveHalfItsQueueToOtherCallers) {
  Desk desk({.max_rows = 2, .max_queue = 8});
  auto first = desk.client.submit({desk.x({1})});
  auto busy = desk.next();
  std::vector<std::jthread> maps;
  for (int map = 0; map < 3; ++map) {
    maps.emplace_back([&] {
      const auto request = [&](int i) { return Bundle{desk.x({1}, i)}; };
      int next = 0;
      for (const Bundle& reply : desk.client.map(
               std::views::iota(0, 20) | std::views::transform(request), {.window = 20})) {
        EXPECT_EQ(values_of(reply.at("x")), Values{next++});
      }
      EXPECT_EQ(next, 20);
    });
  }
  EXPECT_TRUE(eventually([&] { return desk.batcher.stats().queued_rows == 60; }));
  Futures plain = submit(desk, 0, 5, Priority::normal);
  busy.reply({});
  for (std::size_t rows = 0; rows < 64;) rows += desk.echo().at("x").size();
  EXPECT_NO_THROW(static_cast<void>(plain[3].get()));
  EXPECT_ERROR(overloaded, plain[4].get());
}

TEST(Batcher, LeavesTheModelRoomForItsOutput) {
  for (const std::int64_t growth : {1, 4}) {
    Desk desk;
    const std::int64_t width = 16 * std::int64_t{kib} / growth;
    const auto answer = [&] {
      auto call = desk.next();
      const std::int64_t rows = call.request().at("x").shape()[0];
      EXPECT_TRUE(desk.pool.try_allocate(static_cast<std::size_t>(4 * rows * width * growth)))
          << rows;
      call.reply({hop::Tensor(desk.pool, "y", DType::int32, {rows, width * growth})});
      return rows;
    };
    auto first = desk.client.submit({desk.x({1, width})});
    answer();
    static_cast<void>(first.get());

    // It leaves room for a copy of all 24 requests, but not for their output too.
    const hop::Buffer weights = desk.pool.allocate(growth == 1 ? 0 : 2 * mib + 256 * kib);
    first = desk.client.submit({desk.x({1, width})});
    auto busy = desk.next();
    Futures futures;
    for (int i = 0; i < 24; ++i) futures.push_back(desk.client.submit({desk.x({1, width})}));
    ASSERT_TRUE(eventually([&] { return desk.batcher.stats().queued_rows == 24; }));
    busy.reply({hop::Tensor(desk.pool, "y", DType::int32, {1, width * growth})});
    std::int64_t largest = 0;
    for (std::size_t done = 0; done < 24;) {
      const std::int64_t rows = answer();
      largest = std::max(largest, rows);
      for (std::int64_t row = 0; row < rows; ++row) static_cast<void>(futures[done++].get());
    }
    EXPECT_GT(largest, 1);
  }
}

}  // namespace batcher_serving_test
