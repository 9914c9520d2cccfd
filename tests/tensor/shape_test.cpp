#include <complex>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

TEST(Shape, ComesFromAnyMixOfIntegers) {
  const std::size_t batch = 8;
  const std::uint8_t channels = 3;
  const hop::Shape shape{batch, channels, 224, 224LL};
  ASSERT_EQ(shape.size(), 4U);
  EXPECT_EQ(shape[0], 8);
  EXPECT_EQ(std::vector<std::int64_t>(shape.data(), shape.data() + 4),
            (std::vector<std::int64_t>{8, 3, 224, 224}));
}

TEST(Shape, ComesFromARange) {
  const hop::Shape from_vector = std::vector<int>{2, 3};
  const hop::Shape from_array = std::array<std::size_t, 2>{2, 3};
  EXPECT_TRUE(from_vector == hop::Shape({2, 3}));
  EXPECT_TRUE(from_array == from_vector);
  EXPECT_EQ(hop::Shape(std::vector<int>()).size(), 0U);
}

TEST(Shape, ComparesRankAndExtents) {
  EXPECT_TRUE(hop::Shape({0}) == hop::Shape({0}));
  EXPECT_FALSE(hop::Shape({0, 0}) == hop::Shape({0}));
  EXPECT_FALSE(hop::Shape({2, 3}) == hop::Shape({3, 2}));
  EXPECT_FALSE(hop::Shape({2, 3}) == hop::Shape({2, 3, 0}));
}

TEST(DType, KnowsTheSizeOfEachElement) {
  using enum hop::DType;
  static_assert(hop::size_of(float32) == 4);
  for (const auto dtype : {boolean, int8, uint8, float8_e4m3fn, float8_e5m2})
    EXPECT_EQ(hop::size_of(dtype), 1U);
  for (const auto dtype : {int16, uint16, float16, bfloat16}) EXPECT_EQ(hop::size_of(dtype), 2U);
  for (const auto dtype : {int32, uint32, float32}) EXPECT_EQ(hop::size_of(dtype), 4U);
  for (const auto dtype : {int64, uint64, float64, complex64}) EXPECT_EQ(hop::size_of(dtype), 8U);
  EXPECT_EQ(hop::size_of(complex128), 16U);
}

template <class T>
std::vector<hop::DType> dtypes_read_as(const hop::Pool& pool) {
  std::vector<hop::DType> accepted;
  for (auto code = 0; code < static_cast<int>(hop::DType::string); ++code) {
    const hop::Tensor tensor(pool, "any", static_cast<hop::DType>(code), {3});
    try {
      EXPECT_EQ(tensor.data<T>().size_bytes(), tensor.nbytes());
      accepted.push_back(tensor.dtype());
    } catch (const hop::Error& error) {
      EXPECT_TRUE(error.code() == hop::Errc::type_mismatch) << error.what();
    }
  }
  return accepted;
}

TEST(DType, IsReadAsItsOwnElementTypeAlone) {
  using enum hop::DType;
  using List = std::vector<hop::DType>;
  const auto pool = small_pool();
  EXPECT_TRUE(dtypes_read_as<bool>(pool) == List{boolean});
  EXPECT_TRUE(dtypes_read_as<std::int8_t>(pool) == List{int8});
  EXPECT_TRUE(dtypes_read_as<std::int16_t>(pool) == List{int16});
  EXPECT_TRUE(dtypes_read_as<std::int32_t>(pool) == List{int32});
  EXPECT_TRUE(dtypes_read_as<std::int64_t>(pool) == List{int64});
  EXPECT_TRUE(dtypes_read_as<std::uint8_t>(pool) == (List{uint8, float8_e4m3fn, float8_e5m2}));
  EXPECT_TRUE(dtypes_read_as<std::uint16_t>(pool) == (List{uint16, float16, bfloat16}));
  EXPECT_TRUE(dtypes_read_as<std::uint32_t>(pool) == List{uint32});
  EXPECT_TRUE(dtypes_read_as<std::uint64_t>(pool) == List{uint64});
  EXPECT_TRUE(dtypes_read_as<float>(pool) == List{float32});
  EXPECT_TRUE(dtypes_read_as<double>(pool) == List{float64});
  EXPECT_TRUE(dtypes_read_as<std::complex<float>>(pool) == List{complex64});
  EXPECT_TRUE(dtypes_read_as<std::complex<double>>(pool) == List{complex128});
}

}  // namespace
