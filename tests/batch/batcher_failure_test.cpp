// Bad requests, bad models, full queues and stopping. The test itself is the model.

#include <tensorhop/batcher.hpp>
#include <thread>

#include "support/tensors.hpp"

namespace {
namespace batch_failures {

using namespace std::chrono_literals;
using namespace support;
using hop::Bundle;
using Call = hop::Call<Bundle, Bundle>;

/// The model starts out busy with a first request, so what a test submits is queued.
struct Clinic {
  explicit Clinic(hop::BatchOptions options = {})
      : batcher(pool, "front", "model", std::move(options)) {}
  ~Clinic() { release(); }

  Call next() { return model->try_accept(patience()).value(); }

  void submit(Bundle request, const hop::CallOptions& options = {}) {
    futures.push_back(client.submit(std::move(request), options));
    EXPECT_TRUE(eventually([&] { return batcher.stats().requests > futures.size(); }));
  }

  /// Requests of one row that hold `first`, `first` + 1, ...
  void submit_numbers(int count, int first = 0) {
    for (int i = 0; i < count; ++i)
      futures.push_back(client.submit({counting(pool, {1}, first + i)}));
    EXPECT_TRUE(eventually([&] { return batcher.stats().requests > futures.size(); }));
  }

  void release() {
    if (busy) std::exchange(busy, std::nullopt)->reply({});
  }

  /// Serves until every future is ready, and returns what each batch held.
  template <class Handler>
  std::vector<Values> serve(Handler handler) {
    std::vector<Values> batches;
    release();
    const std::jthread thread([&](const std::stop_token& stop) {
      const auto record = [&](Bundle batch) {
        batches.push_back(values_of(*batch.begin()));
        return handler(std::move(batch));
      };
      model->serve(record, stop);
    });
    for (const auto& future : futures) future.wait();
    return batches;
  }

  Values reply(std::size_t index) { return values_of(*futures[index].get().begin()); }

  hop::Pool pool = small_pool(mib);
  std::optional<hop::Server<Bundle, Bundle>> model{std::in_place, pool, "model"};
  hop::Batcher batcher;
  hop::Client<Bundle, Bundle> client{pool, "front"};
  hop::Future<Bundle> opening = client.submit({counting(pool, {1})});
  std::optional<Call> busy = next();
  std::vector<hop::Future<Bundle>> futures;
};

Bundle echo(Bundle batch) { return batch; }

/// Negates its input in place, and then throws if that held 13.
Bundle superstitious(Bundle batch) {
  const auto values = batch.begin()->data<std::int32_t>();
  for (std::int32_t& value : values) value = -value;
  if (std::ranges::count(values, -13) != 0) throw std::runtime_error("unlucky");
  return batch;
}

TEST(Batcher, FailsAMalformedRequestAlone) {
  Clinic clinic({.max_elements = 8, .pad = {{"x", 0}, {"y", 0}, {"z", 0.5}}, .trim = {"x"}});
  const auto named = [&](const char* name, const hop::Shape& shape) {
    return counting(clinic.pool, shape).renamed(name);
  };
  clinic.submit_numbers(1);
  const auto call = [&](Bundle request) { return clinic.client.call(std::move(request)); };
  EXPECT_ERROR_SAYING(invalid_argument, "empty", call({}));
  EXPECT_ERROR_SAYING(invalid_argument, "no rows", call({hop::Tensor()}));
  EXPECT_ERROR_SAYING(invalid_argument, "a int32[]", call({named("a", {})}));
  EXPECT_ERROR_SAYING(invalid_argument, "b int32[3]", call({named("a", {2}), named("b", {3})}));
  EXPECT_ERROR_SAYING(invalid_argument, "no axis 1", call({named("x", {2})}));
  EXPECT_ERROR_SAYING(invalid_argument, "0.5", call({named("z", {1, 1})}));
  EXPECT_ERROR_SAYING(invalid_argument, "trim", call({named("x", {1, 2}), named("y", {1, 3})}));
  EXPECT_ERROR_SAYING(limit_exceeded, "max_elements", call({named("x", {1, 9})}));
  EXPECT_EQ(clinic.serve(echo), std::vector<Values>{{0}});
  EXPECT_EQ(clinic.batcher.stats().errors, 8U);
}

TEST(Batcher, FindsTheRequestThatMakesTheModelThrow) {
  Clinic clinic;
  clinic.submit_numbers(32);
  EXPECT_EQ(clinic.serve(superstitious).size(), 11U) << "the batch, and two halves five times";
  EXPECT_ERROR_SAYING(remote, "unlucky", clinic.reply(13));
  for (int i = 0; i < 32; ++i) {
    if (i == 13) continue;
    EXPECT_EQ(clinic.reply(static_cast<std::size_t>(i)), Values{-i});
  }
  EXPECT_EQ(clinic.batcher.stats().errors, 1U);
  EXPECT_EQ(clinic.batcher.stats().failed_batches, 6U);
}

TEST(Batcher, AddsLittleLoadWhenEverythingFailsAndStillBlamesNoInnocent) {
  Clinic clinic;
  clinic.submit_numbers(400);
  const auto batches = clinic.serve([](Bundle batch) {
    if (values_of(*batch.begin()).front() < 300)
      throw hop::Error(hop::Errc::not_found, "no weights");
    return batch;
  });
  for (std::size_t i = 0; i < 300; ++i) EXPECT_ERROR_SAYING(not_found, "weights", clinic.reply(i));
  for (int i = 300; i < 400; ++i) EXPECT_EQ(clinic.reply(static_cast<std::size_t>(i)), Values{i});
  EXPECT_LE(batches.size(), 330U) << "bisecting them all takes 600 calls";
  EXPECT_TRUE(std::ranges::any_of(
      batches, [](const Values& batch) { return batch.front() >= 300 && batch.size() == 32; }));
}

TEST(Batcher, FailsASplitRequestOnceAndDropsItsOtherParts) {
  Clinic clinic({.max_rows = 2});
  clinic.submit({counting(clinic.pool, {100}, 12)});
  clinic.submit_numbers(2);
  EXPECT_LT(clinic.serve(superstitious).size(), 51U);
  EXPECT_ERROR_SAYING(remote, "unlucky", clinic.reply(0));
  EXPECT_EQ(clinic.reply(2), Values{-1});
  EXPECT_EQ(clinic.batcher.stats().errors, 1U);
}

TEST(Batcher, NamesAnOutputThatDoesNotMatchTheBatch) {
  Clinic clinic({.max_rows = 4, .pad = {{"x", 0}}, .trim = {"states"}});
  for (int first = 0; first < 4; ++first) {
    clinic.submit({counting(clinic.pool, {1, 2}, first).renamed("x")});
  }
  clinic.submit({counting(clinic.pool, {5}, 10)});
  clinic.serve([&](const Bundle& batch) -> Bundle {
    const hop::Tensor& input = *batch.begin();
    const std::int64_t rows = input.shape()[0];
    switch (values_of(input).front()) {
      case 0:
        return {counting(clinic.pool, {rows + 1}).renamed("scores")};
      case 1:
        return {counting(clinic.pool, {}).renamed("loss")};
      case 2:
        return {counting(clinic.pool, {rows, 1}).renamed("states")};
      default:
        return {counting(clinic.pool, {rows, rows})};
    }
  });
  EXPECT_ERROR_SAYING(remote, "scores int32[2] for 1 rows", clinic.reply(0));
  EXPECT_ERROR_SAYING(remote, "loss int32[]", clinic.reply(1));
  EXPECT_ERROR_SAYING(remote, "states int32[1, 1] for length 2", clinic.reply(2));
  EXPECT_EQ(clinic.reply(3), Values{0});
  EXPECT_ERROR_SAYING(remote, "int32[1, 1] for another", clinic.reply(4));
}

TEST(Batcher, KeepsCancelledAndExpiredRequestsFromTheModel) {
  Clinic clinic;
  clinic.submit_numbers(4);
  clinic.futures[0].cancel();
  clinic.futures[2].cancel();
  EXPECT_ERROR(timeout, clinic.client.call({counting(clinic.pool, {1}, 9)}, {.timeout = 5ms}));
  EXPECT_EQ(clinic.serve(echo), (std::vector<Values>{{1, 3}}));
  EXPECT_EQ(clinic.reply(3), Values{3});
  EXPECT_GE(clinic.batcher.stats().cancelled, 2U);
  EXPECT_EQ(clinic.batcher.stats().errors, 0U);
}

TEST(Batcher, FreesCancelledRequestsWhileTheModelIsStuck) {
  Clinic clinic;
  clinic.submit_numbers(20);
  clinic.futures.clear();
  EXPECT_TRUE(eventually([&] { return clinic.pool.stats().buffers == 1; }));
  EXPECT_EQ(clinic.batcher.stats().queued_rows, 0U);
}

TEST(Batcher, TakesBackAWaitingBatchThatHoldsACancelledRequest) {
  Clinic clinic({.max_rows = 2});
  clinic.submit_numbers(4);
  clinic.release();
  Call running = clinic.next();
  ASSERT_TRUE(eventually([&] { return clinic.batcher.stats().batches == 3; }));
  clinic.futures[2].cancel();
  ASSERT_TRUE(eventually([&] { return clinic.batcher.stats().cancelled == 1; }));
  running.reply(running.request());
  EXPECT_EQ(clinic.serve(echo), std::vector<Values>{{3}});
}

TEST(Batcher, TellsTheModelItsLastCallersDeadline) {
  Clinic clinic;
  const auto start = std::chrono::steady_clock::now();
  clinic.submit({counting(clinic.pool, {1})}, {.timeout = 2h});
  clinic.submit({counting(clinic.pool, {1})}, {.timeout = 1h});
  clinic.release();
  const auto deadline = clinic.next().deadline().value();
  EXPECT_GE(deadline, start + 2h);
  EXPECT_LT(deadline, start + 2h + 1min);
  clinic.futures.clear();
}

TEST(Batcher, FindsTheRequestThatTheModelNeverAnswers) {
  Clinic clinic({.model_call = {.timeout = 500ms}});
  clinic.submit_numbers(3);
  clinic.release();
  std::vector<Call> ignored;
  for (int answered = 0; answered < 2;) {
    Call call = clinic.next();
    if (values_of(*call.request().begin()).front() == 0) {
      ignored.push_back(std::move(call));
    } else {
      answered += static_cast<int>(call.request().begin()->size());
      call.reply(call.request());
    }
  }
  EXPECT_EQ(clinic.reply(1), Values{1});
  EXPECT_EQ(clinic.reply(2), Values{2});
  EXPECT_ERROR(timeout, clinic.reply(0));
}

TEST(Batcher, RefusesAtOnceWhatWouldPassMaxQueue) {
  Clinic clinic({.max_queue = 4});
  const auto call = [&](int rows) { return clinic.client.call({counting(clinic.pool, {rows})}); };
  EXPECT_ERROR_SAYING(overloaded, "Send fewer", call(5));
  for (int i = 0; i < 3; ++i) clinic.submit_numbers(1, i);
  EXPECT_ERROR_SAYING(overloaded, "max_queue", call(2));
  EXPECT_DOUBLE_EQ(clinic.batcher.stats().queue_fraction, 0.75);
  clinic.futures[0].cancel();
  clinic.futures.push_back(clinic.client.submit({counting(clinic.pool, {2}, 3)}));
  clinic.serve(echo);
  EXPECT_EQ(clinic.reply(3), (Values{3, 4})) << "a cancelled request makes room";
  EXPECT_EQ(clinic.batcher.stats().overloaded, 2U);
}

TEST(Batcher, SendsRequestsUncopiedWhenThePoolHasNoRoomForABatch) {
  Clinic clinic;
  for (int i = 0; i < 3; ++i) clinic.submit({counting(clinic.pool, {1, 70'000}, i)});
  EXPECT_EQ(clinic.serve(echo).size(), 3U);
  EXPECT_EQ(clinic.reply(2).front(), 2);
}

TEST(Batcher, FailsWhatIsQueuedOnceTheModelHasGone) {
  Clinic clinic({.max_rows = 1});
  clinic.submit_numbers(1000);
  clinic.model.reset();
  clinic.release();
  for (std::size_t i = 0; i < 1000; ++i) EXPECT_ERROR_SAYING(peer_lost, "model", clinic.reply(i));
  clinic.model.emplace(clinic.pool, "model");
  clinic.submit_numbers(1, 7);
  EXPECT_EQ(clinic.serve(echo), std::vector<Values>{{7}});
}

TEST(Batcher, StopAnswersAllThatWasSubmitted) {
  Clinic clinic({.stop_timeout = patience()});
  const std::jthread model([&](const std::stop_token& stop) { clinic.model->serve(echo, stop); });
  clinic.release();
  for (int i = 0; i < 500; ++i) {
    clinic.futures.push_back(clinic.client.submit({counting(clinic.pool, {1}, i)}));
  }
  EXPECT_FALSE(clinic.batcher.try_wait());
  clinic.batcher.stop();
  clinic.batcher.stop();
  EXPECT_TRUE(clinic.batcher.try_wait());
  for (int i = 0; i < 500; ++i) EXPECT_EQ(clinic.reply(static_cast<std::size_t>(i)), Values{i});
  EXPECT_ERROR(peer_lost, clinic.client.call({counting(clinic.pool, {1})}));
  EXPECT_EQ(clinic.batcher.stats().requests, 501U);
}

TEST(Batcher, StopFailsTheRestAfterItsTimeoutAndLeavesNothingBehind) {
  Clinic clinic({.stop_timeout = 20ms});
  clinic.submit_numbers(3);
  clinic.batcher.stop();
  EXPECT_ERROR_SAYING(closed, "stop_timeout", clinic.opening.get());
  for (std::size_t i = 0; i < 3; ++i) EXPECT_ERROR(closed, clinic.reply(i));
  EXPECT_TRUE(clinic.busy->cancelled());
  clinic.release();
  EXPECT_TRUE(is_empty(clinic.pool));
}

TEST(Batcher, StopEndsAWaitForMemory) {
  Clinic clinic({.max_rows = 1, .stop_timeout = 20ms});
  clinic.submit({counting(clinic.pool, {2, 100'000})});
  clinic.release();
  for (int part = 0; part < 2; ++part) {
    Call call = clinic.next();
    call.reply(call.request());
  }
  clinic.batcher.stop();
  EXPECT_ERROR(closed, clinic.reply(0));
  EXPECT_TRUE(is_empty(clinic.pool));
}

TEST(Batcher, CancelsEverythingWhenTheModelCallsAreStopped) {
  std::stop_source source;
  Clinic clinic({.model_call = {.stop = source.get_token()}});
  clinic.submit_numbers(2);
  source.request_stop();
  EXPECT_ERROR_SAYING(cancelled, "model_call", clinic.opening.get());
  EXPECT_ERROR(cancelled, clinic.reply(1));
}

}  // namespace batch_failures
}  // namespace
