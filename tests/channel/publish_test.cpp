#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Publish : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();

  [[nodiscard]] hop::Tensor weights() const { return hop::lookup<hop::Tensor>(pool, "weights"); }
};

TEST_F(Publish, SharesOneReadOnlyCopy) {
  const auto original = counting(pool, {3});
  hop::publish(pool, "weights", original);
  const auto found = weights();
  EXPECT_EQ(found.raw(), original.raw());
  EXPECT_FALSE(found.writable());
  EXPECT_FALSE(original.writable());
  in_child([&] {
    EXPECT_EQ(values_of(hop::lookup<hop::Tensor>(hop::Pool::open(address), "weights")),
              (Values{0, 1, 2}));
  });
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST_F(Publish, OutlivesAKilledPublisher) {
  const Pipe published;
  Child publisher([&] {
    const auto mine = hop::Pool::open(address);
    const auto tensor = counting(mine, {2}, 4);
    hop::publish(mine, "weights", tensor);
    published.post();
    stay_until_killed();
  });
  published.wait();
  publisher.kill();
  EXPECT_EQ(pool.stats().used_bytes, 256U);
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(weights()), (Values{4, 5}));
}

TEST_F(Publish, ReplacesAndWithdrawsWithoutDisturbingReaders) {
  hop::publish(pool, "weights", counting(pool, {1}, 1));
  auto first = weights();
  hop::publish(pool, "weights", counting(pool, {1}, 2));
  auto second = weights();
  hop::unpublish(pool, "weights");
  EXPECT_NO_THROW(hop::unpublish(pool, "weights"));
  EXPECT_ERROR_SAYING(not_found, "weights", weights());
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(first), Values{1});
  EXPECT_EQ(values_of(second), Values{2});
  first = second = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Publish, ReplacingOftenLeaksNothing) {
  pool = small_pool(4 * kib);
  for (int i = 0; i < 3000; ++i) hop::publish(pool, "weights", counting(pool, {256}, i));
  EXPECT_EQ(values_of(weights()).front(), 2999);
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST_F(Publish, TakesALargeBundle) {
  hop::Bundle model;
  for (int i = 0; i < 300; ++i)
    model.add(counting(pool, {1}, i).renamed("layer" + std::to_string(i)));
  hop::publish(pool, "model", model);
  model = {};
  overwrite_free_memory(pool);
  model = hop::lookup<hop::Bundle>(pool, "model");
  ASSERT_EQ(model.size(), 300U);
  EXPECT_EQ(values_of(model.at("layer299")), Values{299});
  for (const hop::Tensor& layer : model) EXPECT_FALSE(layer.writable());
  model = {};
  hop::unpublish(pool, "model");
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Publish, ChecksTheTypeOnLookupAndMayChangeIt) {
  hop::publish(pool, "weights", counting(pool, {1}));
  EXPECT_ERROR_SAYING(type_mismatch, "weights", hop::lookup<int>(pool, "weights"));
  hop::publish(pool, "weights", 7);
  EXPECT_EQ(hop::lookup<int>(pool, "weights"), 7);
  hop::unpublish(pool, "weights");
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Publish, KeepsTheOldValueWhenTheNewOneIsRefused) {
  hop::publish(pool, "weights", counting(pool, {1}, 1));
  EXPECT_ERROR(invalid_argument, hop::publish(pool, "weights", counting(small_pool(), {1}, 2)));
  EXPECT_EQ(values_of(weights()), Values{1});
}

TEST_F(Publish, HasNamesApartFromThoseOfChannels) {
  hop::Producer<int>(pool, "weights").send(1);
  EXPECT_ERROR(not_found, weights());
  hop::publish(pool, "weights", counting(pool, {1}, 2));
  hop::remove_channel(pool, "weights");
  EXPECT_EQ(values_of(weights()), Values{2});
}

}  // namespace
