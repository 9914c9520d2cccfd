#include <limits>
#include <sstream>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Tensor : testing::Test {
  hop::Pool pool = small_pool();
};

TEST_F(Tensor, DescribesItself) {
  const hop::Tensor image(pool, "image", hop::DType::float32, {3, 224, 224});
  EXPECT_EQ(image.name(), "image");
  EXPECT_TRUE(image.dtype() == hop::DType::float32);
  EXPECT_TRUE(image.device().kind == hop::Device::cpu);
  EXPECT_TRUE(image.shape() == hop::Shape({3, 224, 224}));
  EXPECT_TRUE(image.strides() == hop::Shape({224 * 224, 224, 1}));
  EXPECT_EQ(image.size(), 150'528U);
  EXPECT_EQ(image.nbytes(), 602'112U);
  EXPECT_TRUE(image.is_contiguous() && image.writable());
  EXPECT_EQ(image.raw(), image.buffer().data());
  EXPECT_EQ(image.data<float>().size(), image.size());
  std::ostringstream printed;
  printed << image;
  EXPECT_EQ(printed.str(), "image float32[3, 224, 224]");
}

TEST_F(Tensor, IsEmptyByDefault) {
  const hop::Tensor tensor;
  EXPECT_EQ(tensor.size(), 0U);
  EXPECT_EQ(tensor.nbytes(), 0U);
  EXPECT_EQ(tensor.raw(), nullptr);
  EXPECT_TRUE(tensor.name().empty());
}

TEST_F(Tensor, CopiesShareTheirBytesAndConstnessIsShallow) {
  const std::vector<hop::Tensor> copies(2, counting(pool, {2, 2}));
  copies[0].at<std::int32_t>(1, 0) = 9;
  EXPECT_EQ(values_of(copies[1]), (Values{0, 1, 9, 3}));
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST_F(Tensor, MayBeAScalarOrHaveAZeroExtent) {
  const auto scalar = counting(pool, {}, 5);
  EXPECT_EQ(scalar.shape().size(), 0U);
  EXPECT_EQ(scalar.size(), 1U);
  EXPECT_EQ(scalar.at<std::int32_t>(), 5);
  const auto none = counting(pool, {0, 384});
  EXPECT_EQ(none.nbytes(), 0U);
  EXPECT_TRUE(none.data<std::int32_t>().empty());
  EXPECT_TRUE(none.clone().shape() == none.shape());
  EXPECT_TRUE(none.transpose(0, 1).is_contiguous());
}

TEST_F(Tensor, RefusesANegativeExtentOrAnOverflowingSize) {
  constexpr std::int64_t big = std::int64_t{1} << 32;
  for (const hop::Shape& shape : {hop::Shape{2, -1}, hop::Shape{-2, -2}, hop::Shape{0, -1},
                                  hop::Shape{big, big}, hop::Shape{big << 30}}) {
    EXPECT_ERROR(invalid_argument, hop::Tensor(pool, "bad", hop::DType::float32, shape));
    EXPECT_ERROR(invalid_argument,
                 hop::Tensor::try_create(pool, "bad", hop::DType::float32, shape));
  }
  EXPECT_ERROR(invalid_argument, counting(pool, {std::numeric_limits<std::size_t>::max()}));
  EXPECT_ERROR(invalid_argument, hop::Tensor(pool, "bad", static_cast<hop::DType>(200), {1}));
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Tensor, TryCreateIsEmptyWhileThePoolIsFull) {
  auto everything = hop::Tensor::try_create(pool, "all", hop::DType::uint8, {4 * mib});
  EXPECT_EQ(everything.value().name(), "all");
  EXPECT_FALSE(hop::Tensor::try_create(pool, "one", hop::DType::uint8, {1}, 1ms));
  everything.reset();
  EXPECT_TRUE(hop::Tensor::try_create(pool, "one", hop::DType::uint8, {1}));
}

TEST_F(Tensor, ChecksTypeRankAndBoundsOnAccess) {
  const auto tensor = counting(pool, {2, 3});
  EXPECT_EQ(tensor.at<const std::int32_t>(1U, std::size_t{2}), 5);
  EXPECT_ERROR_SAYING(type_mismatch, "int32", tensor.data<float>());
  EXPECT_ERROR(type_mismatch, tensor.at<float>(0, 0));
  EXPECT_ERROR(type_mismatch, tensor.string_at(0));
  EXPECT_ERROR(invalid_argument, tensor.at<std::int32_t>(0));
  EXPECT_ERROR(invalid_argument, tensor.at<std::int32_t>(2, 0));
  EXPECT_ERROR(invalid_argument, tensor.at<std::int32_t>(0, 3));
  EXPECT_ERROR(invalid_argument, tensor.at<std::int32_t>(1, -1));
}

TEST_F(Tensor, ViewsPartOfABuffer) {
  const hop::Buffer buffer = counting(pool, {6}).buffer();
  EXPECT_EQ(values_of(hop::Tensor("tail", hop::DType::int32, {2, 2}, buffer, 8)),
            (Values{2, 3, 4, 5}));
  EXPECT_ERROR(invalid_argument, hop::Tensor("long", hop::DType::int32, {7}, buffer));
  EXPECT_ERROR(invalid_argument, hop::Tensor("late", hop::DType::int32, {2, 2}, buffer, 12));
  EXPECT_ERROR(invalid_argument, hop::Tensor("askew", hop::DType::int32, {1}, buffer, 1));
  EXPECT_ERROR(invalid_argument,
               hop::Tensor("wraps", hop::DType::int32, {1}, buffer, ~std::size_t{3}));
  EXPECT_ERROR(invalid_argument, hop::Tensor("none", hop::DType::int32, {1}, hop::Buffer()));
}

TEST_F(Tensor, FromMemoryCopiesFromOutsideAndViewsInside) {
  const Values outside{1, 2, 3, 4};
  const auto copy = hop::Tensor::from_memory(pool, "copy", hop::DType::int32, {4}, outside.data());
  EXPECT_EQ(values_of(copy), outside);
  EXPECT_TRUE(pool.find(copy.raw()));

  const auto view = hop::Tensor::from_memory(pool, "view", hop::DType::int32, {3}, copy.raw() + 4);
  EXPECT_EQ(view.raw(), copy.raw() + 4);
  EXPECT_EQ(pool.stats().buffers, 1U);
  EXPECT_ERROR(invalid_argument,
               hop::Tensor::from_memory(pool, "long", hop::DType::int32, {4}, copy.raw() + 4));
  EXPECT_ERROR(invalid_argument,
               hop::Tensor::from_memory(pool, "null", hop::DType::int32, {1}, nullptr));
  EXPECT_EQ(hop::Tensor::from_memory(pool, "none", hop::DType::int32, {0}, nullptr).size(), 0U);
}

TEST_F(Tensor, SlicesAreViews) {
  const auto matrix = counting(pool, {3, 4});
  const auto rows = matrix.slice(0, 1, 3);
  EXPECT_TRUE(rows.is_contiguous());
  EXPECT_EQ(rows.raw(), matrix.raw() + 16);
  EXPECT_EQ(rows.name(), matrix.name());
  const auto corner = rows.slice(1, 2, 4);
  EXPECT_EQ(values_of(corner), (Values{6, 7, 10, 11}));
  EXPECT_FALSE(corner.is_contiguous());
  EXPECT_ERROR_SAYING(invalid_argument, "contiguous", corner.data<std::int32_t>());
  corner.at<std::int32_t>(1, 0) = -1;
  EXPECT_EQ(matrix.at<std::int32_t>(2, 2), -1);
  EXPECT_TRUE(corner.slice(0, 0, 1).is_contiguous());
  EXPECT_TRUE(matrix.slice(0, 3, 3).slice(1, 4, 4).shape() == hop::Shape({0, 0}));
}

TEST_F(Tensor, RefusesViewsThatDoNotFit) {
  const auto matrix = counting(pool, {3, 4});
  EXPECT_ERROR(invalid_argument, matrix.slice(2, 0, 1));
  EXPECT_ERROR(invalid_argument, matrix.slice(0, -1, 1));
  EXPECT_ERROR(invalid_argument, matrix.slice(0, 2, 1));
  EXPECT_ERROR(invalid_argument, matrix.slice(0, 0, 4));
  EXPECT_ERROR(invalid_argument, matrix.transpose(0, 2));
  EXPECT_ERROR(invalid_argument, matrix.reshape({5, 2}));
  EXPECT_ERROR(invalid_argument, matrix.reshape({-3, -4}));
  EXPECT_ERROR(invalid_argument, matrix.transpose(0, 1).reshape({12}));
}

TEST_F(Tensor, ReshapeTransposeAndRenamedAreViews) {
  const auto flat = counting(pool, {6});
  const auto turned = flat.reshape({2, 3}).transpose(0, 1).renamed("turned");
  EXPECT_EQ(turned.raw(), flat.raw());
  EXPECT_TRUE(turned.shape() == hop::Shape({3, 2}));
  EXPECT_EQ(values_of(turned), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(turned.at<std::int32_t>(2, 0), 2);
  EXPECT_EQ(turned.name(), "turned");
  EXPECT_EQ(flat.name(), "counting");
  EXPECT_EQ(values_of(flat.slice(0, 2, 6).reshape({2, 2})), (Values{2, 3, 4, 5}));
}

TEST_F(Tensor, ReadOnlyHoldsForEveryViewButNotForAClone) {
  const auto original = counting(pool, {2, 2});
  const auto frozen = original.read_only();
  EXPECT_EQ(frozen.raw(), original.raw());
  EXPECT_TRUE(original.writable());
  EXPECT_EQ(frozen.data<const std::int32_t>()[3], 3);
  EXPECT_ERROR_SAYING(invalid_argument, "read-only", frozen.data<std::int32_t>());
  EXPECT_ERROR(invalid_argument, frozen.at<std::int32_t>(0, 0));
  for (const auto& view :
       {frozen.slice(0, 0, 1), frozen.reshape({4}), frozen.transpose(0, 1), frozen.renamed("other"),
        frozen.contiguous(), hop::Tensor(pool, frozen.descriptor())}) {
    EXPECT_FALSE(view.writable());
  }
  EXPECT_TRUE(frozen.clone().writable());
}

TEST_F(Tensor, ContiguousCopiesOnlyIfItMustAndCloneAlways) {
  const auto cube = counting(pool, {2, 3, 4});
  EXPECT_EQ(cube.contiguous().raw(), cube.raw());
  const auto view = cube.transpose(0, 2).slice(1, 1, 3);
  for (const auto& [copy, source] :
       {std::pair(view.contiguous(), view), std::pair(view.clone(), view),
        std::pair(cube.clone(), cube)}) {
    EXPECT_NE(copy.buffer().data(), cube.buffer().data());
    EXPECT_TRUE(copy.is_contiguous() && copy.shape() == source.shape());
    EXPECT_EQ(copy.name(), source.name());
    EXPECT_EQ(values_of(copy), values_of(source));
  }
}

TEST_F(Tensor, SliceOutlivesItsTensorChannelAndPoolObject) {
  hop::Tensor slice;
  {
    const auto other = hop::Pool::open(pool.address());
    hop::Producer<hop::Tensor>(other, "frames").send(counting(other, {100}));
    slice = hop::Consumer<hop::Tensor>(other, "frames").receive().value().slice(0, 97, 100);
    hop::remove_channel(other, "frames");
  }
  overwrite_free_memory(pool);
  pool = small_pool();
  EXPECT_EQ(values_of(slice), (Values{97, 98, 99}));
  EXPECT_EQ(values_of(slice.clone()), (Values{97, 98, 99}));
}

TEST_F(Tensor, HoldsStringsThatSliceAndClone) {
  const auto words = hop::Tensor::from_strings(pool, "words", {"one", "", "three", "four"});
  EXPECT_TRUE(words.dtype() == hop::DType::string && words.shape() == hop::Shape({4}));
  EXPECT_EQ(words.string_at(2), "three");
  EXPECT_ERROR(invalid_argument, words.string_at(4));
  EXPECT_ERROR(type_mismatch, words.data<std::uint8_t>());
  EXPECT_EQ(words.slice(0, 2, 4).string_at(1), "four");
  const auto copy = words.reshape({2, 2}).transpose(0, 1).clone();
  EXPECT_NE(copy.buffer().data(), words.buffer().data());
  EXPECT_EQ(copy.string_at(1), "three");
  EXPECT_EQ(copy.string_at(2), "");
  EXPECT_EQ(hop::Tensor::from_strings(pool, "none", std::vector<std::string>()).size(), 0U);
}

TEST_F(Tensor, NeverReadsAStringOutsideItsBuffer) {
  const auto words = hop::Tensor::from_strings(pool, "words", {"one", "two"});
  std::fill_n(words.buffer().data(), words.buffer().size(), std::byte{0x7F});
  EXPECT_ERROR(corrupt, words.string_at(1));
}

TEST_F(Tensor, IsRebuiltFromItsDescriptorInAnotherProcess) {
  const auto view = counting(pool, {3, 4}).slice(1, 1, 3).renamed("columns");
  const hop::TensorDescriptor descriptor = view.descriptor();
  EXPECT_EQ(descriptor.byte_offset, 4U);
  const std::string address = pool.address();
  in_child([&] {
    const hop::Tensor mine(hop::Pool::open(address), descriptor);
    EXPECT_EQ(mine.name(), "columns");
    EXPECT_EQ(values_of(mine), (Values{1, 2, 5, 6, 9, 10}));
    mine.at<std::int32_t>(0, 0) = 77;
  });
  EXPECT_EQ(view.at<std::int32_t>(0, 0), 77);
}

struct Layout {
  hop::Shape shape;
  hop::Shape strides;
  std::size_t byte_offset = 0;
};

hop::Tensor laid_out(const hop::Pool& pool, const hop::Tensor& tensor, const Layout& layout) {
  hop::TensorDescriptor descriptor = tensor.descriptor();
  descriptor.shape = layout.shape;
  descriptor.strides = layout.strides;
  descriptor.byte_offset = layout.byte_offset;
  return {pool, descriptor};
}

TEST_F(Tensor, TakesZeroAndNegativeStrides) {
  const auto base = counting(pool, {4});
  const auto reversed = laid_out(pool, base, {{4}, {-1}, 12});
  EXPECT_EQ(reversed.at<std::int32_t>(3), 0);
  EXPECT_EQ(values_of(reversed.slice(0, 1, 3).contiguous()), (Values{2, 1}));
  const auto broadcast = laid_out(pool, base, {{3, 2}, {0, 3}, 0});
  EXPECT_FALSE(broadcast.is_contiguous());
  EXPECT_EQ(values_of(broadcast.clone()), (Values{0, 3, 0, 3, 0, 3}));
}

TEST_F(Tensor, RefusesADescriptorThatLeavesItsBufferOrOverflows) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  constexpr std::int64_t wraps = std::int64_t{1} << 62;
  auto base = counting(pool, {4});
  const std::vector<Layout> layouts{{{5}, {1}, 0},
                                    {{4}, {1}, 4},
                                    {{1}, {1}, 16},
                                    {{1}, {1}, 2},
                                    {{1}, {1}, ~std::size_t{3}},
                                    {{3}, {2}, 0},
                                    {{4}, {-1}, 8},
                                    {{-1}, {1}, 0},
                                    {{2}, {most}, 0},
                                    {{2}, {-most - 1}, 0},
                                    {{2}, {wraps}, 0},
                                    {{5}, {wraps}, 0},
                                    {{2, 2}, {most, -most}, 0},
                                    {{most, most}, {0, 0}, 0},
                                    {{2, 2}, {1}, 0}};
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_ERROR(invalid_argument, laid_out(pool, base, layouts[i]));
  }
  hop::TensorDescriptor descriptor = base.descriptor();
  descriptor.dtype = static_cast<hop::DType>(200);
  EXPECT_ERROR(invalid_argument, hop::Tensor(pool, descriptor));
  descriptor = base.descriptor();
  base = {};
  EXPECT_ERROR(stale_handle, hop::Tensor(pool, descriptor));
  EXPECT_TRUE(is_empty(pool));
}

}  // namespace
