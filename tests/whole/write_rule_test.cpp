// Who may write to a tensor once it has been sent, and what keeps a temporary's elements alive.

#include "support/batching.hpp"

namespace write_rule_test {

using namespace support;
using namespace support::batching;
using hop::Bundle;
using hop::Tensor;

struct WriteRule : testing::Test {
  Tensor carried(Tensor tensor) {
    out.send(std::move(tensor));
    return in.receive().value();
  }

  hop::Pool pool = small_pool(64 * kib);
  std::string address = pool.address();
  hop::Producer<Tensor> out{pool, "frames"};
  hop::Consumer<Tensor> in{pool, "frames"};
};

TEST_F(WriteRule, AShareIsReadOnlyInBothProcessesAndTheErrorNamesEachWayOut) {
  const Tensor frame = counting(pool, {4});
  const Tensor earlier_view = frame.slice(0, 0, 2);
  out.send(frame);
  for (const char* way : {"data<const T>()", "std::move", "make_writable", "share_writable"}) {
    EXPECT_ERROR_SAYING(invalid_argument, way, frame.data<std::int32_t>());
  }
  EXPECT_ERROR(invalid_argument, earlier_view.at<std::int32_t>(0));
  in_child([&] {
    const Tensor got = hop::Consumer<Tensor>(hop::Pool::open(address), "frames").receive().value();
    EXPECT_ERROR_SAYING(invalid_argument, "read-only", got.at<std::int32_t>(0));
    EXPECT_EQ(got.at<const std::int32_t>(3), 3);
  });
}

TEST_F(WriteRule, ASendThatFailsChangesNothing) {
  hop::Producer<Tensor> narrow(pool, "narrow", {.depth = 1});
  narrow.send(Tensor());
  const Tensor frame = counting(pool, {4});
  EXPECT_FALSE(narrow.try_send(frame));
  EXPECT_FALSE(narrow.try_send(frame.slice(0, 1, 2)));
  EXPECT_TRUE(frame.writable());
}

TEST_F(WriteRule, ViewsAndListsOfATemporaryAreHandedOver) {
  out.send(counting(pool, {4}).reshape({2, 2}).transpose(0, 1).slice(0, 0, 1).renamed("row"));
  EXPECT_TRUE(in.receive()->writable());

  hop::Producer<Bundle> bundles(pool, "bundles");
  const Tensor kept = counting(pool, {1}).renamed("kept");
  Tensor whole = counting(pool, {4});
  Tensor half = whole.slice(0, 0, 2).renamed("half");
  bundles.send({kept, std::move(whole), std::move(half)});
  Bundle got = hop::Consumer<Bundle>(pool, "bundles").receive().value();
  EXPECT_FALSE(got.at("kept").writable());
  EXPECT_TRUE(got.at("counting").writable() && got.at("half").writable());
  got.make_writable().at("kept").at<std::int32_t>(0) = 7;
  got.at("half").at<std::int32_t>(0) = 8;
  EXPECT_EQ(values_of(kept), Values{0});
  EXPECT_EQ(values_of(got.at("counting")), (Values{8, 1, 2, 3}));
}

TEST_F(WriteRule, ABundleTakesEveryKindOfList) {
  const Tensor kept = counting(pool, {2});
  std::optional<Bundle> later;
  EXPECT_EQ(later.emplace({kept, kept.renamed("again")}).size(), 2U);
  const Bundle braced{{"view", hop::DType::int32, {2}, kept.buffer()},
                      {pool, kept.descriptor()},
                      {pool, "new", hop::DType::int8, {1}}};
  EXPECT_EQ(values_of(braced.at("view")), values_of(braced.at("counting")));
}

TEST_F(WriteRule, ATensorOfAnotherAttachmentIsHandedOverToo) {
  EXPECT_TRUE(carried(counting(hop::Pool::open(address), {4})).writable());
}

TEST_F(WriteRule, ASpanIsNoHolder) {
  Tensor frame = counting(pool, {4});
  const auto all = frame.data<std::int32_t>();
  const auto row = frame.slice(0, 1, 2).data<std::int32_t>();
  const Tensor got = carried(std::move(frame));
  EXPECT_EQ(got.data<std::int32_t>().data(), all.data());
  EXPECT_EQ(row[0], 1);
}

TEST_F(WriteRule, ABufferAndAHandleShareBytesOnPurpose) {
  const Tensor frame = counting(pool, {4});
  hop::Producer<hop::Buffer>(pool, "bytes").send(frame.buffer());
  const hop::Buffer got = hop::Consumer<hop::Buffer>(pool, "bytes").receive().value();
  Tensor("x", hop::DType::int32, {4}, got).at<std::int32_t>(0) = 7;
  Tensor(pool, frame.descriptor()).at<std::int32_t>(1) = 8;
  frame.at<std::int32_t>(2) = 9;
  EXPECT_EQ(values_of(frame), (Values{7, 8, 9, 3}));
}

TEST_F(WriteRule, MakeWritableCopiesOnlyWhileAnotherHoldsTheBuffer) {
  for (const int readers :
       {1, 1, 3, 9}) {  // The first share of a pool, and crowds, take other paths.
    Tensor frame = counting(pool, {4});
    const std::byte* place = frame.raw();
    std::vector<Tensor> shares;
    while (std::ssize(shares) < readers) shares.push_back(carried(frame));
    Tensor last = carried(frame);
    EXPECT_NE(carried(frame).make_writable().raw(), place);
    frame.make_writable().at<std::int32_t>(0) = 7;
    EXPECT_EQ(values_of(last), (Values{0, 1, 2, 3}));
    shares.clear();
    EXPECT_EQ(last.make_writable().raw(), place) << readers;
    EXPECT_TRUE(last.writable());
  }
}

TEST_F(WriteRule, AQueuedMessageIsAHolderToo) {
  Tensor frame = counting(pool, {4});
  out.send(frame);
  frame.make_writable().at<std::int32_t>(0) = 7;
  EXPECT_EQ(values_of(in.receive().value()), (Values{0, 1, 2, 3}));
}

TEST_F(WriteRule, ARetrySeesTheRequestAsItWasSent) {
  hop::Server<Tensor, Tensor> server(pool, "scale");
  auto future =
      hop::Client<Tensor, Tensor>(pool, "scale").submit(counting(pool, {2}), {.retries = 1});
  auto first = server.accept().value();
  EXPECT_FALSE(first.request().writable());
  first.request().make_writable().at<std::int32_t>(0) = 7;
  first.abandon();
  std::optional<hop::Call<Tensor, Tensor>> second;
  ASSERT_TRUE(eventually([&] { return !future.try_wait() && (second = server.try_accept()); }));
  EXPECT_EQ(values_of(second.value().request()), (Values{0, 1}));
}

TEST_F(WriteRule, AMapHandsOverWhatItOwnsAndSharesTheRest) {
  hop::Server<Tensor, bool> server(pool, "may write");
  const std::jthread serving([&](const std::stop_token& stop) {
    server.serve([](const Tensor& request) { return request.writable(); }, stop);
  });
  const hop::Client<Tensor, bool> client(pool, "may write");
  std::vector<Tensor> kept, given;
  kept.push_back(counting(pool, {1}));
  given.push_back(counting(pool, {1}));
  EXPECT_FALSE(*client.map(kept).begin());
  EXPECT_TRUE(*client.map(std::move(given)).begin());
}

TEST_F(WriteRule, AComputedValueIsReadOnlyEvenIfTheCacheCannotKeepIt) {
  const hop::Cache<Tensor> cache(pool, "rows", {.capacity = kib});
  EXPECT_FALSE(cache.find_or_compute("large", [&] { return counting(pool, {1000}); }).writable());
}

TEST_F(WriteRule, ALoopOverATemporarysElementsKeepsThemAlive) {
  const auto send = [&] { out.send(counting(pool, {3}, 1)); };
  std::int32_t sum = 0;
  const auto add = [&](const std::int32_t& value) {
    overwrite_free_memory(pool);
    sum += value;
  };
  for (int count = 0; count < 4; ++count) send();
  for (const std::int32_t& value : in.receive()->data<std::int32_t>()) add(value);
  for (const std::int32_t& value : in.try_receive().value().data<std::int32_t>()) add(value);
  for (const std::int32_t& value : in.receive()->slice(0, 0, 3).data<std::int32_t>()) add(value);
  EXPECT_EQ(in.receive()->at<std::int32_t>(2), 3);
  hop::Producer<Bundle>(pool, "bundles").send({counting(pool, {3}, 1)});
  hop::Consumer<Bundle> bundles(pool, "bundles");
  for (const std::int32_t& value : bundles.receive()->at("counting").data<std::int32_t>())
    add(value);
  EXPECT_EQ(sum, 4 * 6);
  EXPECT_TRUE(is_empty(pool));
}

TEST(Batcher, GivesTheModelACopyOfALoneRequestThatIsSharedOrMayBeRetried) {
  for (const int reason : {0, 1, 2}) {
    Desk desk({.model_call = {.retries = reason == 0 ? 1U : 0U}});
    Tensor request = reason == 1 ? desk.x({2}).share_writable() : desk.x({2});
    const std::byte* place = request.raw();
    const auto future = desk.client.submit({reason == 0 ? std::move(request) : request});
    auto call = desk.next();
    EXPECT_NE(call.request().at("x").data<std::int32_t>().data(), static_cast<const void*>(place));
  }
}

TEST(Batcher, GivesEachCallerItsOwnRowsToWriteUnlessTheModelKeptThem) {
  for (const bool kept : {false, true}) {
    Desk desk;
    Futures futures = desk.queue({{desk.x({1}, 10)}, {desk.x({1}, 20)}});
    auto call = desk.next();
    const std::byte* batch = call.request().at("x").raw();
    call.reply(kept ? call.request() : std::move(call.request()));
    const Tensor first = futures[0].get().at("x");
    const Tensor second = futures[1].get().at("x");
    EXPECT_EQ(first.raw(), batch);
    EXPECT_EQ(first.writable(), !kept);
    hop::publish(desk.pool, "first", first);
    EXPECT_EQ(second.writable(), !kept);
    const Tensor alias = Tensor::from_memory(desk.pool, "", hop::DType::int32, {1}, first.raw());
    EXPECT_TRUE(!alias.writable() || alias.raw() != first.raw());
  }
}

TEST(Batcher, KeepsCallersApartWhoseRowsOverlap) {
  Desk desk;
  Futures futures = desk.queue({{desk.x({1})}, {desk.x({1})}});
  Tensor whole = desk.x({3});
  Tensor shifted = whole.slice(0, 1, 3).renamed("shifted");
  desk.next().reply({std::move(whole).slice(0, 0, 2), std::move(shifted)});
  futures[0].get().at("shifted").at<std::int32_t>(0) = 7;
  EXPECT_EQ(values_of(futures[1].get().at("x")), Values{1});
}

TEST(Batcher, RefusesANameThatTheModelDoesNotDeclare) {
  const hop::Pool pool = small_pool();
  const std::vector<hop::TensorSpec> x{{"x", hop::DType::int32, {-1, -1}}};
  const hop::Server<Bundle, Bundle> model(pool, "model", {.inputs = x, .outputs = x});
  for (const hop::BatchOptions& options : {hop::BatchOptions{.pad = {{"y", 0}}},
                                           {.pad = {{"x", 0}}, .trim = {"y"}},
                                           {.length_of = "y"}}) {
    EXPECT_ERROR_SAYING(invalid_argument, "names \"y\", but the model has only \"x\"",
                        hop::Batcher(pool, "front", "model", options));
  }
}

TEST(Batcher, RefusesANameThatNoRequestOrReplyHas) {
  Desk padding({.pad = {{"y", 0}}});
  EXPECT_ERROR_SAYING(invalid_argument, "pad names \"y\"",
                      padding.client.call({padding.x({1, 2})}));
  Desk sorting({.length_of = "y"});
  EXPECT_ERROR_SAYING(invalid_argument, "length_of names \"y\"",
                      sorting.client.call({Tensor::from_strings(sorting.pool, "text", {"a"})}));
  Desk trimming({.pad = {{"x", 0}}, .trim = {"y"}});
  auto future = trimming.client.submit({trimming.x({1, 2})});
  trimming.echo();
  EXPECT_ERROR_SAYING(invalid_argument, "trim names \"y\"", future.get());
}

}  // namespace write_rule_test
