#include <ranges>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

static_assert(std::ranges::range<const hop::Bundle>);

TEST(Bundle, KeepsItsTensorsInOrderAndFindsThemByName) {
  const auto pool = small_pool();
  hop::Bundle bundle{counting(pool, {1}, 1).renamed("mask"), counting(pool, {1}, 2).renamed("ids")};
  bundle.add(counting(pool, {1}, 3).renamed("image"));
  std::string names;
  for (const hop::Tensor& tensor : bundle) names += std::string(tensor.name()) + " ";
  EXPECT_EQ(names, "mask ids image ");
  EXPECT_EQ(bundle.size(), 3U);
  EXPECT_EQ(values_of(bundle.at("ids")), Values{2});
  EXPECT_TRUE(bundle.contains("image"));
  EXPECT_FALSE(bundle.contains("imag"));
  EXPECT_ERROR_SAYING(not_found, "labels", bundle.at("labels"));
  EXPECT_EQ(hop::Bundle().size(), 0U);
}

TEST(Bundle, RefusesASecondTensorOfOneName) {
  const auto pool = small_pool();
  hop::Bundle bundle{counting(pool, {1}, 1)};
  EXPECT_ERROR_SAYING(invalid_argument, "counting", bundle.add(counting(pool, {1}, 2)));
  EXPECT_EQ(bundle.size(), 1U);
  EXPECT_EQ(values_of(bundle.at("counting")), Values{1});
}

TEST(Bundle, CopySharesTheBytesButHasItsOwnList) {
  const auto pool = small_pool();
  const hop::Bundle original{counting(pool, {4})};
  hop::Bundle copy = original;
  copy.add(counting(pool, {4}).renamed("extra"));
  EXPECT_EQ(original.size(), 1U);
  EXPECT_EQ(copy.at("counting").raw(), original.at("counting").raw());
}

}  // namespace
