// What reaches the model and what comes back. The test itself is the model.

#include <cmath>
#include <limits>
#include <tensorhop/batcher.hpp>
#include <tensorhop/detail/batch/padding.hpp>
#include <thread>

#include "support/batching.hpp"

namespace {
namespace batch_contents {

using namespace std::chrono_literals;
using namespace support;
using namespace support::batching;
using hop::Bundle;
using hop::DType;

TEST(Batcher, AnswersEachCallerWithAViewOfItsOwnRows) {
  Desk desk;
  Futures futures = desk.queue({{desk.x({1, 2}, 10)}, {desk.x({2, 2}, 20)}, {desk.x({1, 2}, 30)}});
  const hop::Tensor batch = desk.echo().at("x");
  EXPECT_EQ(values_of(batch), (Values{10, 11, 20, 21, 22, 23, 30, 31}));
  const hop::Tensor second = futures[1].get().at("x");
  EXPECT_EQ(second.shape(), hop::Shape(2, 2));
  EXPECT_EQ(second.raw(), batch.raw() + 8);
  EXPECT_EQ(values_of(futures[0].get().at("x")), (Values{10, 11}));
  EXPECT_EQ(values_of(futures[2].get().at("x")), (Values{30, 31}));
}

TEST(Batcher, PassesALoneRequestThroughUncopiedAndAtOnce) {
  Desk desk({.max_delay = 1h, .pad = {{"x", 0}}, .trim = {"x"}});
  for (const int rows : {1, 32, 3}) {
    hop::Tensor request = desk.x({rows, 4});
    const std::byte* address = request.raw();
    auto future = desk.client.submit({std::move(request)});
    EXPECT_EQ(desk.echo().at("x").raw(), address);
    EXPECT_EQ(future.get().at("x").raw(), address);
  }
}

TEST(Batcher, BatchesOnlyWhatAgreesInNamesDtypesAndExtents) {
  Desk desk;
  const hop::Tensor y = desk.x({1}, 7).renamed("y");
  const Futures futures = desk.queue({{desk.x({1, 2}), y},
                                      {desk.x({1, 3}), y},
                                      {desk.x({1, 2})},
                                      {desk.x({1, 2}), y.renamed("z")},
                                      {hop::Tensor(desk.pool, "x", DType::uint32, {1, 2}), y},
                                      {desk.x({1, 2, 1}), y},
                                      {y, desk.x({1, 2}, 5)}});
  const Bundle both = desk.echo();
  EXPECT_EQ(values_of(both.at("x")), (Values{0, 1, 5, 6}));
  EXPECT_EQ(values_of(both.at("y")), (Values{7, 7}));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(desk.echo().at("x").shape()[0], 1);
}

TEST(Batcher, PadsInputsAndTrimsOutputs) {
  Desk desk({.pad = {{"x", -1}}, .trim = {"x"}});
  Futures futures = desk.queue({{desk.x({1, 1, 2}, 10)},
                                {desk.x({2, 1, 2}, 20)},
                                {desk.x({1, 2, 2}, 30)},
                                {desk.x({1, 0, 2})}});
  auto call = desk.next();
  const hop::Tensor batch = call.request().at("x");
  call.reply({batch, batch.renamed("whole")});
  EXPECT_EQ(values_of(batch), (Values{10, 11, -1, -1, 20, 21, -1, -1, 22, 23,
                                      -1, -1, 30, 31, 32, 33, -1, -1, -1, -1}));
  const Bundle one_row = futures[0].get();
  EXPECT_EQ(one_row.at("x").shape(), hop::Shape(1, 1, 2));
  EXPECT_EQ(one_row.at("x").raw(), batch.raw()) << "one row needs no copy";
  EXPECT_EQ(one_row.at("whole").shape(), hop::Shape(1, 2, 2));
  const hop::Tensor two_rows = futures[1].get().at("x");
  EXPECT_TRUE(two_rows.is_contiguous());
  EXPECT_EQ(values_of(two_rows), (Values{20, 21, 22, 23}));
  EXPECT_EQ(values_of(futures[2].get().at("x")), (Values{30, 31, 32, 33}));
  EXPECT_EQ(futures[3].get().at("x").shape(), hop::Shape(1, 0, 2));
}

TEST(Batcher, PadsEachInputToItsOwnLongestWhenNothingIsTrimmed) {
  Desk desk({.pad = {{"x", -1}, {"y", -2}}});
  const Futures futures = desk.queue({{desk.x({1, 1}), desk.x({1, 3}).renamed("y")},
                                      {desk.x({1, 2}), desk.x({1, 1}).renamed("y")}});
  const Bundle batch = desk.echo();
  EXPECT_EQ(values_of(batch.at("x")), (Values{0, -1, 0, 1}));
  EXPECT_EQ(values_of(batch.at("y")), (Values{0, 1, 2, 0, -2, -2}));
}

TEST(Batcher, PadsEveryDtype) {
  const std::vector<std::pair<DType, std::uint64_t>> ones{{DType::boolean, 1},
                                                          {DType::int8, 1},
                                                          {DType::int16, 1},
                                                          {DType::int32, 1},
                                                          {DType::int64, 1},
                                                          {DType::uint8, 1},
                                                          {DType::uint16, 1},
                                                          {DType::uint32, 1},
                                                          {DType::uint64, 1},
                                                          {DType::float8_e4m3fn, 0x38},
                                                          {DType::float8_e5m2, 0x3c},
                                                          {DType::float16, 0x3c00},
                                                          {DType::bfloat16, 0x3f80},
                                                          {DType::float32, 0x3f80'0000},
                                                          {DType::complex64, 0x3f80'0000},
                                                          {DType::float64, 0x3ffULL << 52},
                                                          {DType::complex128, 0x3ffULL << 52}};
  for (const auto& [dtype, bits] : ones) {
    Desk desk({.pad = {{"x", 1}}});
    const Futures futures = desk.queue({{hop::Tensor(desk.pool, "x", dtype, {1, 0})},
                                        {hop::Tensor(desk.pool, "x", dtype, {1, 3})}});
    const hop::Tensor batch = desk.echo().at("x");
    for (std::size_t i = 0; i < 3; ++i) {
      std::array<std::uint64_t, 2> element{};
      std::memcpy(element.data(), batch.raw() + i * size_of(dtype), size_of(dtype));
      EXPECT_EQ(element, (std::array<std::uint64_t, 2>{bits, 0})) << dtype;
    }
  }
}

TEST(Batcher, RoundsPaddingToTheNearestAndRefusesWhatDoesNotFit) {
  const auto bits = [](DType dtype, double value) -> std::optional<std::uint64_t> {
    const auto element = hop::detail::padding_element(dtype, value);
    if (!element) return std::nullopt;
    return std::bit_cast<std::array<std::uint64_t, 2>>(*element)[0];
  };
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double nan = std::nan("");
  // The compiler's conversion judges the rounding, through ties and subnormals.
  for (int exponent = -155; exponent < 127; ++exponent) {
    for (const double digits : {0.0, 1.0, -1.1, 1 + 0x1p-24, 1 + 0x3p-24, 2 - 0x1p-25, 1.5}) {
      const double value = std::ldexp(digits, exponent);
      ASSERT_EQ(bits(DType::float32, value),
                std::bit_cast<std::uint32_t>(static_cast<float>(value)));
    }
  }
  const std::vector<std::tuple<DType, double, std::optional<std::uint64_t>>> cases{
      {DType::float16, 65504, 0x7bff},
      {DType::float16, 65520, {}},
      {DType::float16, 0x1p-24, 1},
      {DType::float16, -infinity, 0xfc00},
      {DType::bfloat16, -1e9, 0xce6e},
      {DType::float8_e4m3fn, -448, 0xfe},
      {DType::float8_e4m3fn, 480, {}},
      {DType::float8_e4m3fn, infinity, {}},
      {DType::float8_e4m3fn, nan, 0x7f},
      {DType::float8_e5m2, 57344, 0x7b},
      {DType::float32, 1e300, {}},
      {DType::int8, -128, 0x80},
      {DType::int8, 128, {}},
      {DType::uint8, -1, {}},
      {DType::int32, 0.5, {}},
      {DType::int32, nan, {}},
      {DType::int64, 0x1p63, {}},
      {DType::uint64, 0x1p63, 1ULL << 63},
      {DType::boolean, 2, {}}};
  for (const auto& [dtype, value, expected] : cases) {
    EXPECT_EQ(bits(dtype, value), expected) << dtype << ' ' << value;
  }
}

TEST(Batcher, BatchesPadsAndSplitsStrings) {
  Desk desk({.max_rows = 3, .pad = {{"s", 0}}, .trim = {"s"}});
  const auto strings = [&](const Texts& texts, const hop::Shape& shape) {
    return hop::Tensor::from_strings(desk.pool, "s", texts).reshape(shape);
  };
  const Texts odd{std::string("a\0b", 3), "grüß"};
  Futures futures = desk.queue({{strings(odd, {2, 1})}, {strings({"", "c"}, {1, 2})}});
  EXPECT_EQ(texts_of(desk.echo().at("s")), (Texts{odd[0], "", odd[1], "", "", "c"}));
  EXPECT_EQ(texts_of(futures[0].get().at("s")), odd);
  EXPECT_EQ(texts_of(futures[1].get().at("s")), (Texts{"", "c"}));

  const Texts many{"one", "two", "three", "four"};
  auto future = desk.client.submit({strings(many, {4, 1})});
  desk.echo();
  desk.echo();
  EXPECT_EQ(texts_of(future.get().at("s")), many);
}

TEST(Batcher, GivesModelAndCallersContiguousTensorsForStridedOnes) {
  Desk desk({.pad = {{"x", -1}}});
  const hop::Tensor transposed = desk.x({2, 2}).transpose(0, 1);
  Futures futures =
      desk.queue({{transposed}, {desk.x({1, 3}, 7)}, {desk.x({2, 3}).slice(1, 1, 2)}});
  auto call = desk.next();
  EXPECT_EQ(values_of(call.request().at("x")),
            (Values{0, 2, -1, 1, 3, -1, 7, 8, 9, 1, -1, -1, 4, -1, -1}));
  call.reply({desk.x({2, 5}).transpose(0, 1)});
  const hop::Tensor reply = futures[0].get().at("x");
  EXPECT_TRUE(reply.is_contiguous());
  EXPECT_EQ(values_of(reply), (Values{0, 5, 1, 6}));

  auto alone = desk.client.submit({transposed});
  EXPECT_TRUE(desk.echo().at("x").is_contiguous());
  EXPECT_EQ(values_of(alone.get().at("x")), (Values{0, 2, 1, 3}));
}

TEST(Batcher, GivesNoTwoCallersTheSameBytesOfABroadcastOutput) {
  Desk desk;
  Futures futures = desk.queue({{desk.x({1})}, {desk.x({1})}});
  const hop::Tensor one_row = desk.x({1, 2}, 5);
  hop::TensorDescriptor twice = one_row.descriptor();
  twice.shape[0] = 2;
  twice.strides[0] = 0;
  desk.next().reply({hop::Tensor(desk.pool, twice)});
  futures[0].get().at("x").data<std::int32_t>()[0] = 0;
  EXPECT_EQ(values_of(futures[1].get().at("x")), (Values{5, 6}));
}

TEST(Batcher, TakesRequestsWithoutRows) {
  Desk desk;
  Futures futures = desk.queue({{desk.x({0, 3})}, {desk.x({1, 3})}, {desk.x({0, 3})}});
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(1, 3));
  EXPECT_EQ(futures[0].get().at("x").shape(), hop::Shape(0, 3));
  EXPECT_EQ(values_of(futures[1].get().at("x")), (Values{0, 1, 2}));
  EXPECT_EQ(futures[2].get().at("x").shape(), hop::Shape(0, 3));
  auto alone = desk.client.submit({desk.x({0, 3})});
  desk.echo();
  EXPECT_EQ(alone.get().at("x").shape(), hop::Shape(0, 3));
}

TEST(Batcher, SplitsALargeRequestIntoViewsAndPutsItTogetherAgain) {
  for (const hop::BatchOptions& options :
       {hop::BatchOptions{.max_rows = 4}, {.max_elements = 9, .pad = {{"x", 0}}}}) {
    Desk desk(options);
    const hop::Tensor request = desk.x({10, 2});
    hop::Tensor sent = request.clone();
    const auto* first = sent.data<const std::int32_t>().data();
    auto future = desk.client.submit({std::move(sent)});
    for (const int row : {0, 4, 8}) {
      const hop::Tensor part = desk.echo().at("x");
      EXPECT_EQ(part.shape(), hop::Shape(std::min(4, 10 - row), 2));
      EXPECT_EQ(part.data<const std::int32_t>().data(), first + std::ptrdiff_t{2} * row);
    }
    const hop::Tensor reply = future.get().at("x");
    EXPECT_EQ(reply.shape(), request.shape());
    EXPECT_EQ(values_of(reply), values_of(request));
  }
}

TEST(Batcher, GroupsByLengthAndCountsWhatItDid) {
  Desk desk({.max_rows = 2, .max_queue = 10, .pad = {{"x", 0}}});
  Futures futures =
      desk.queue({{desk.x({1, 3})}, {desk.x({1, 50})}, {desk.x({1, 4})}, {desk.x({1, 48})}});
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(2, 4));
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(2, 50));
  for (const auto& future : futures) future.wait();
  const hop::BatchStats stats = desk.batcher.stats();
  EXPECT_EQ(stats.requests, 5U);
  EXPECT_EQ(stats.batches, 3U);
  EXPECT_EQ(stats.batch_sizes, (std::map<std::size_t, std::size_t>{{1, 1}, {2, 2}}));
  EXPECT_DOUBLE_EQ(stats.mean_batch_rows, 5.0 / 3);
  EXPECT_DOUBLE_EQ(stats.padding_waste, 3.0 / (1 + 8 + 100));
  EXPECT_EQ(stats.queued_rows + stats.batches_in_flight + stats.errors, 0U);
  EXPECT_EQ(stats.workers, 1U);
  EXPECT_GT(stats.mean_wait, 0s);
  EXPECT_GE(stats.longest_wait, stats.mean_wait);
  EXPECT_GT(stats.mean_model_time, 0s);
  EXPECT_GT(stats.delay, 0s);
  EXPECT_LE(stats.delay, 5ms);
}

TEST(Batcher, HasTheNextBatchReadyWhileTheModelWorks) {
  Desk desk({.max_rows = 2});
  const Futures futures = desk.queue(std::vector<Bundle>(6, {desk.x({1})}));
  const auto running = desk.next();
  const auto ready = desk.next();
  EXPECT_EQ(ready.request().at("x").size(), 2U);
  EXPECT_EQ(desk.batcher.stats().queued_rows, 2U);
}

TEST(Batcher, ServesALongRequestAmongAStreamOfShortOnes) {
  Desk desk({.max_rows = 4, .max_elements = 64, .pad = {{"x", 0}}});
  std::vector<Bundle> requests(12, {desk.x({1, 2})});
  requests[4] = {desk.x({1, 64})};
  Futures futures = desk.queue(requests);
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(4, 2));
  for (int i = 0; i < 8; ++i) futures.push_back(desk.client.submit(requests[0]));
  EXPECT_EQ(desk.echo().at("x").shape(), hop::Shape(1, 64));
}

TEST(Batcher, LetsMapKeepEnoughCallsInFlightToFillBatches) {
  Desk desk;
  const std::vector<Bundle> requests(100, {desk.x({1})});
  const std::jthread model([&] {
    EXPECT_TRUE(eventually([&] { return desk.batcher.stats().requests == 100; }));
    for (std::size_t rows = 0; rows < 100;) rows += desk.echo().at("x").size();
  });
  std::size_t replies = 0;
  for (const Bundle& reply : desk.client.map(requests)) replies += reply.size();
  EXPECT_EQ(replies, 100U);
  EXPECT_LE(desk.batcher.stats().batches, 5U);
}

TEST(Batcher, RefusesOptionsThatMakeNoSense) {
  const auto pool = small_pool();
  const auto start = [&](hop::BatchOptions options) {
    hop::Batcher(pool, "a", "b", std::move(options)).stop();
  };
  EXPECT_ERROR_SAYING(invalid_argument, "max_rows", start({.max_rows = 0}));
  EXPECT_ERROR_SAYING(invalid_argument, "max_queue", start({.max_queue = 0}));
  EXPECT_ERROR_SAYING(invalid_argument, "max_delay", start({.max_delay = -1ms}));
  EXPECT_ERROR_SAYING(invalid_argument, "trim", start({.trim = {"x"}}));
  EXPECT_ERROR_SAYING(invalid_argument, "itself", hop::Batcher(pool, "a", "a"));
  const hop::Server<int, int> numbers(pool, "b");
  EXPECT_ERROR(type_mismatch, start({}));
}

TEST(Batcher, TakesTheLargestValuesAsNoLimit) {
  constexpr auto most = std::numeric_limits<std::size_t>::max();
  constexpr auto ages = std::chrono::nanoseconds::max();
  Desk desk({most, most, ages, most, {}, {}, {ages, most}, ages});
  Futures futures = desk.queue({{desk.x({40})}, {desk.x({40})}});
  EXPECT_EQ(desk.echo().at("x").size(), 80U);
  EXPECT_EQ(futures[1].get().at("x").size(), 40U);
}

}  // namespace batch_contents
}  // namespace
