#include <algorithm>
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

TEST(Bundle, TellsSimilarNamesApartAtEverySize) {
  const auto pool = small_pool();
  const std::string long_start(40, 'n');
  // What an earlier name has left behind in a tensor must not count.
  const hop::Tensor was_short = counting(pool, {1}).renamed("0123456789");
  const hop::Tensor was_long = counting(pool, {1}).renamed(long_start);
  std::vector<std::string> names{"",
                                 "a",
                                 std::string("a\0", 2),
                                 "attention_q",
                                 "attention_k",
                                 long_start + "1",
                                 "1" + long_start};
  for (std::size_t turn = 0; turn < names.size(); ++turn) {
    std::rotate(names.begin(), names.begin() + 1, names.end());
    hop::Bundle bundle;
    for (const std::string& name : names) {
      bundle.add(was_short.renamed(name));
      for (const std::string& taken : std::span(names).first(bundle.size())) {
        EXPECT_ERROR(invalid_argument, bundle.add(was_long.renamed(taken)));
      }
    }
    EXPECT_TRUE(std::ranges::equal(bundle, names, {}, &hop::Tensor::name));
  }
}

TEST(Bundle, ItsTensorsStayInPlaceWhenItIsMoved) {
  const auto pool = small_pool();
  hop::Bundle bundle{counting(pool, {4})};
  const hop::Tensor* place = &bundle.at("counting");
  const hop::Bundle moved = std::move(bundle);
  EXPECT_EQ(&moved.at("counting"), place);
}

TEST(Bundle, ALongOneFindsEachNameAsBuiltCopiedAndReceived) {
  const auto pool = small_pool();
  const hop::Tensor values = counting(pool, {5000});
  hop::Bundle built;
  for (int i = 0; i < 5000; ++i) built.add(values.slice(0, i, i + 1).renamed(std::to_string(i)));
  hop::Producer<hop::Bundle> out(pool, "long");
  out.send(built);
  hop::Bundle received = *hop::Consumer<hop::Bundle>(pool, "long").receive();
  hop::Bundle copied = built;
  for (hop::Bundle* bundle : {&built, &copied, &received}) {
    for (int i = 0; i < 5000; ++i) ASSERT_EQ(values_of(bundle->at(std::to_string(i))), Values{i});
    EXPECT_FALSE(bundle->contains("more"));
    EXPECT_ERROR_SAYING(invalid_argument, "\"17\"", bundle->add(values.renamed("17")));
    bundle->add(values.renamed("more"));
    EXPECT_EQ(bundle->at("more").size(), 5000U);
  }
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
