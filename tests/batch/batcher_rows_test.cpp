// Rows that a batcher caches, and raw text that it sorts.

#include "support/batching.hpp"

namespace batcher_rows_test {

using namespace support;
using namespace support::batching;
using hop::Bundle;

Bundle numbers(const Desk& desk, const Values& values) {
  const hop::Tensor rows = desk.x({std::ssize(values)});
  std::ranges::copy(values, rows.data<std::int32_t>().begin());
  return {rows};
}

Bundle text(const Desk& desk, const Texts& rows) {
  return {hop::Tensor::from_strings(desk.pool, "text", rows)};
}

/// The model negates its request in place. Returns what it was given.
Values negate_next(Desk& desk) {
  auto call = desk.next();
  Values given = values_of(call.request().at("x"));
  for (std::int32_t& value : call.request().at("x").data<std::int32_t>()) value = -value;
  call.reply(std::move(call.request()));
  return given;
}

/// Makes the call, and returns the rows that reached the model in so many batches.
Values computed_for(Desk& desk, const Values& rows, int batches = 1) {
  auto future = desk.client.submit(numbers(desk, rows), {.timeout = patience()});
  Values computed;
  for (int batch = 0; batch < batches; ++batch) {
    std::ranges::copy(negate_next(desk), std::back_inserter(computed));
  }
  const hop::Tensor reply = future.get().at("x");
  Values expected;
  for (const std::int32_t row : rows) expected.push_back(-row);
  EXPECT_EQ(values_of(reply), expected);
  reply.data<std::int32_t>()[0] = 999;  // A reply is the caller's own, cached or not.
  return computed;
}

TEST(Batcher, SendsTheModelOnlyTheRowsThatItHasNotSeen) {
  Desk desk({.max_rows = 3, .cache_bytes = mib});
  EXPECT_EQ(computed_for(desk, {1, 2}), (Values{1, 2}));
  EXPECT_EQ(computed_for(desk, {2}, 0), Values{});
  EXPECT_EQ(computed_for(desk, {2, 1, 2}, 0), Values{});
  EXPECT_EQ(computed_for(desk, {3, 1, 4, 5, 2, 6}, 2), (Values{3, 4, 5, 6}));
  const hop::CacheStats stats = desk.batcher.cache_stats();
  EXPECT_EQ(std::tie(stats.entries, stats.hits, stats.misses), std::tuple(6U, 6U, 6U));
  EXPECT_EQ(desk.batcher.stats().requests, 4U);
  EXPECT_EQ(desk.batcher.stats().rows, 6U);
  desk.batcher.stop();
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(is_empty(desk.pool)); }));
}

TEST(Batcher, GivesEachRowTheParametersOfItsBatch) {
  Desk desk({.max_rows = 2});
  auto future = desk.client.submit(numbers(desk, {1, 2, 3, 4}), {.timeout = patience()});
  for (int batch = 0; batch < 2; ++batch) {
    auto call = desk.next();
    Bundle reply = std::move(call.request());
    if (values_of(reply.at("x")) == Values{3, 4}) {
      reply.add(hop::Tensor::from_strings(desk.pool, "tensorhop.parameters", {R"({"a":1})"}));
    }
    call.reply(std::move(reply));
  }
  const Bundle reply = future.get();
  EXPECT_EQ(values_of(reply.at("x")), (Values{1, 2, 3, 4}));
  EXPECT_EQ(texts_of(reply.at("tensorhop.parameters")),
            (Texts{"{}", "{}", R"({"a":1})", R"({"a":1})"}));
}

TEST(Batcher, TellsCachedRowsApartByNameShapeAndEachString) {
  Desk desk({.cache_bytes = mib});
  const hop::Tensor pair = desk.x({1, 2});
  const std::vector<Bundle> requests{{pair},
                                     {pair.renamed("y")},
                                     {pair.reshape({1, 2, 1})},
                                     {pair, pair.renamed("y")},
                                     {text(desk, {"ab", "c"}).at("text").reshape({1, 2})},
                                     {text(desk, {"a", "bc"}).at("text").reshape({1, 2})}};
  for (const Bundle& request : requests) {
    auto future = desk.client.submit(request);
    desk.echo();
    future.wait();
  }
  EXPECT_EQ(desk.client.call({pair.renamed("y"), pair}, {.timeout = patience()}).size(), 2U);
  EXPECT_EQ(texts_of(desk.client.call(requests[4], {.timeout = patience()}).at("text")),
            (Texts{"ab", "c"}));
}

TEST(Batcher, KeepsItsCacheWithinItsBytesAndCachesNoFailure) {
  Desk desk({.cache_bytes = 2 * kib});
  for (int row = 1; row <= 20; ++row) computed_for(desk, {row});
  EXPECT_EQ(desk.batcher.cache_stats().bytes, 2 * kib);
  EXPECT_EQ(computed_for(desk, {20}, 0), Values{});
  auto failing = desk.client.submit(numbers(desk, {1}));
  desk.next().fail(hop::Errc::remote, "no");
  EXPECT_ERROR(remote, failing.get());
  EXPECT_EQ(computed_for(desk, {1}), Values{1});

  auto too_large = desk.client.submit({desk.x({1, 500})});
  desk.echo();
  EXPECT_EQ(too_large.get().at("x").size(), 500U);
}

TEST(Batcher, ForgetsItsRowsWhenTheModelChanges) {
  Desk desk({.cache_bytes = mib});
  computed_for(desk, {1});
  desk.batcher.clear_cache();
  EXPECT_EQ(computed_for(desk, {1}), Values{1});

  // The old version answers last, after the new one has come.
  auto late = desk.client.submit(numbers(desk, {2}));
  auto call = desk.next();
  desk.model = hop::Server<Bundle, Bundle>(desk.pool, "model");
  call.reply(numbers(desk, {42}));
  late.wait();
  EXPECT_EQ(computed_for(desk, {1, 2}), (Values{1, 2}));
}

TEST(Batcher, ForgetsWhatAServerAnsweredThatCameAndWent) {
  Desk desk({.cache_bytes = mib});
  auto first = desk.client.submit(numbers(desk, {1}));
  const hop::Client<Bundle, Bundle> model(desk.pool, "model");
  ASSERT_TRUE(eventually([&] { return model.stats().queued == 1; }));
  {
    hop::Server<Bundle, Bundle> visitor(desk.pool, "model");
    visitor.try_accept(patience()).value().reply(numbers(desk, {42}));
  }
  EXPECT_EQ(values_of(first.get().at("x")), Values{42});
  EXPECT_EQ(computed_for(desk, {1}), Values{1});
}

TEST(Batcher, AsksAgainForAllRowsIfCachedOnesHaveAnotherShape) {
  Desk desk({.cache_bytes = mib});
  auto first = desk.client.submit(numbers(desk, {1}));
  desk.next().reply({desk.x({1, 3})});
  first.wait();
  auto second = desk.client.submit(numbers(desk, {1, 2}));
  desk.next().reply({desk.x({1, 5})});
  auto whole = desk.next();
  EXPECT_EQ(values_of(whole.request().at("x")), (Values{1, 2}));
  whole.reply({desk.x({2, 5})});
  EXPECT_EQ(second.get().at("x").shape(), hop::Shape(2, 5));
}

TEST(Batcher, CachesAPaddedRowAtItsOwnLength) {
  Desk desk({.pad = {{"x", 0}}, .trim = {"x"}, .cache_bytes = mib});
  const Futures futures = desk.queue({{desk.x({1, 2}, 5)}, {desk.x({1, 4})}});
  desk.echo();
  futures[1].wait();
  EXPECT_EQ(values_of(desk.client.call({desk.x({1, 2}, 5)}, {.timeout = patience()}).at("x")),
            (Values{5, 6}));
}

TEST(Batcher, KeepsCachingWhenAnotherOfItsServiceStops) {
  Desk desk({.cache_bytes = mib});
  hop::Batcher(desk.pool, "front", "model", {.cache_bytes = mib}).stop();
  computed_for(desk, {1});
  EXPECT_EQ(computed_for(desk, {1}, 0), Values{});
}

TEST(Batcher, GroupsRawTextByItsBytes) {
  Desk desk({.max_rows = 2, .length_of = "text"});
  const std::string a(50, 'a');
  const std::string b(48, 'b');
  const Futures futures =
      desk.queue({text(desk, {"abc"}), text(desk, {a}), text(desk, {"abcd"}), text(desk, {b})});
  EXPECT_EQ(texts_of(desk.echo().at("text")), (Texts{"abc", "abcd"}));
  EXPECT_EQ(texts_of(desk.echo().at("text")), (Texts{a, b}));
  EXPECT_ERROR_SAYING(invalid_argument, "length_of",
                      desk.client.call({desk.x({1}).renamed("text")}));
}

TEST(Batcher, SortsTheTextsOfALargeRequestAndRepliesInTheirOrder) {
  Desk desk({.max_elements = 12, .length_of = "text"});
  const Texts rows{"123456", "a", "0123456789", "bb", "654321", "", "c"};
  auto future = desk.client.submit(text(desk, rows));
  EXPECT_EQ(texts_of(desk.echo().at("text")), (Texts{"", "a", "c", "bb"}));
  EXPECT_EQ(texts_of(desk.echo().at("text")), (Texts{"123456", "654321"}));
  EXPECT_EQ(texts_of(desk.echo().at("text")), Texts{"0123456789"});
  EXPECT_EQ(texts_of(future.get().at("text")), rows);
  EXPECT_ERROR(limit_exceeded, desk.client.call(text(desk, {std::string(13, 'x')})));
}

TEST(Batcher, TrimsByThePaddedAxisWhileItGroupsByText) {
  Desk desk({.pad = {{"x", 0}}, .trim = {"x"}, .length_of = "text"});
  Futures futures = desk.queue({{text(desk, {"long enough"}).at("text"), desk.x({1, 2})},
                                {text(desk, {"a"}).at("text"), desk.x({1, 3})}});
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(2, 3));
  EXPECT_EQ(values_of(futures[0].get().at("x")), (Values{0, 1}));
}

}  // namespace batcher_rows_test
