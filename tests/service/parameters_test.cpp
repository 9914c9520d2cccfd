// What a call carries beside its request.

#include <future>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Annotated : testing::Test {
  hop::Pool pool = small_pool();
  hop::Client<hop::Tensor, int> client{pool, "model"};
  hop::Server<hop::Tensor, int> server{pool, "model"};
  hop::CallOptions options{.parameters = {{"top_k", 5},
                                          {"heat", 0.5},
                                          {"greedy", true},
                                          {"stop", std::string(900, 's')}},
                           .trace = "request\n7"};

  hop::Call<hop::Tensor, int> expect_annotated() {
    auto call = server.try_accept(patience()).value();
    EXPECT_EQ(call.parameters(), options.parameters);
    EXPECT_EQ(call.trace(), options.trace);
    EXPECT_EQ(call.request().at<const std::int32_t>(2), 2);
    return call;
  }
};

TEST_F(Annotated, EveryKindOfCallCarriesThemAndTheNextCallDoesNot) {
  auto future = client.submit(counting(pool, {3}), options);
  EXPECT_TRUE(expect_annotated().request().writable());
  auto stream = client.stream(counting(pool, {3}), options);
  expect_annotated();
  auto all = client.submit_to_all(counting(pool, {3}), options);
  expect_annotated();
  auto mapped = std::async(std::launch::async, [&] {
    return *client.map(std::vector{counting(pool, {3})}, {.call = options}).begin();
  });
  expect_annotated().reply(4);
  EXPECT_EQ(mapped.get(), 4);

  auto plain = client.submit({});
  const auto call = server.accept().value();
  EXPECT_TRUE(call.parameters().empty());
  EXPECT_EQ(call.trace(), "");
}

TEST_F(Annotated, ARetryCarriesThemAgain) {
  options.retries = 1;
  auto future = client.submit(counting(pool, {3}), options);
  expect_annotated().abandon();
  EXPECT_FALSE(future.try_wait());
  expect_annotated().reply(1);
  EXPECT_EQ(future.get(), 1);
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Annotated, AnErrorNamesTheTraceOnItsFirstLine) {
  auto future = client.submit(counting(pool, {3}), options);
  expect_annotated().fail(hop::Errc::not_found, "no\nmore");
  EXPECT_ERROR_SAYING(not_found, "no (trace \"request\\x0a7\")\nmore", future.get());
  options.timeout = 0s;
  EXPECT_ERROR_SAYING(timeout, "(trace \"request", client.call({}, options));
}

TEST_F(Annotated, TheyAreRefusedPastTheirLimitsAndNothingIsLost) {
  options = {.parameters = {{"n", 1}, {"text", std::string(65'536 - 13, 'x')}},
             .trace = std::string(4096, 't')};
  auto future = client.submit(counting(pool, {3}), options);
  expect_annotated();
  options.parameters.emplace("", "x");
  EXPECT_ERROR_SAYING(limit_exceeded, "65536", client.submit({}, options));
  EXPECT_ERROR_SAYING(limit_exceeded, "4096", client.submit({}, {.trace = std::string(4097, 't')}));
  EXPECT_EQ(client.stats().refused, 2U);
}

TEST_F(Annotated, ANestedCallGetsTheTimeLeftTheCancelThePriorityAndTheTrace) {
  options.timeout = 1h;
  options.priority = hop::Priority::high;
  auto outer = client.submit(counting(pool, {3}), options);
  const auto call = expect_annotated();
  auto inner = hop::Client<int, int>(pool, "inner").submit(1, call.options());
  hop::Server<int, int> inner_server(pool, "inner");
  const auto nested = inner_server.accept().value();
  EXPECT_EQ(nested.trace(), options.trace);
  EXPECT_EQ(nested.priority(), hop::Priority::high);
  EXPECT_TRUE(nested.parameters().empty());
  EXPECT_GT(nested.deadline().value(), call.deadline().value() - 1min);
  EXPECT_LT(nested.deadline().value(), call.deadline().value() + 1min);
  outer.cancel();
  EXPECT_ERROR(cancelled, inner.get());
}

TEST_F(Annotated, ATimeoutSaysIfTheServiceHasNeverHadAServer) {
  const hop::Client<int, int> misspelt(pool, "modle");
  EXPECT_ERROR_SAYING(timeout, "never had a server", misspelt.call(1, {.timeout = 1ms}));
  EXPECT_ERROR_SAYING(timeout, "add servers", client.call({}, {.timeout = 1ms}));
}

TEST_F(Annotated, AnOptionalInputMayBeLeftOutAndMustFitIfItIsThere) {
  const std::vector<hop::TensorSpec> inputs{{"x", hop::DType::int32, {-1}},
                                            {"mask", hop::DType::int32, {2}, true}};
  const hop::Server<hop::Bundle, int> declared(pool, "masked", {.inputs = inputs});
  const hop::Client<hop::Bundle, int> masked(pool, "masked");
  const auto named = [&](const char* name, int size) {
    return counting(pool, {size}).renamed(name);
  };
  EXPECT_EQ(masked.inputs(), inputs);
  const auto without = masked.submit({named("x", 1)});
  const auto with = masked.submit({named("x", 1), named("mask", 2)});
  EXPECT_EQ(masked.stats().queued, 2U);
  EXPECT_ERROR_SAYING(invalid_argument, "(optional)",
                      masked.submit({named("x", 1), named("mask", 3)}));
  EXPECT_ERROR_SAYING(invalid_argument, "not declared",
                      masked.submit({named("x", 1), named("y", 2)}));
  EXPECT_ERROR_SAYING(invalid_argument, "no tensor", masked.submit({named("mask", 2)}));
}

TEST(AffinityKey, IsTheSameInEveryBuild) {
  EXPECT_EQ(hop::affinity_key("Tensor"), 0xcb42b9cdc2ad49e4);
  EXPECT_NE(hop::affinity_key("0042"), hop::affinity_key("42"));
}

}  // namespace
