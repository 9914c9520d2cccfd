// Memory that a device or another library lays out: aligned buffers, and frames with strides.

#include <numeric>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace foreign_memory {

using namespace support;

bool is_aligned(const hop::Buffer& buffer, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(buffer.data()) % alignment == 0;
}

TEST(AlignedBuffer, IsAlignedInEveryMappingAndOverlapsNoOther) {
  const auto pool = hop::Pool::create({.capacity = 64 * mib});
  const auto other = hop::Pool::open(pool.address());
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::array<hop::Buffer, 8> held;
  for (int round = 0; round < 2000; ++round) {
    const std::size_t place = random() % held.size();
    if (held[place]) {
      ASSERT_EQ(std::ranges::count(std::span(held[place].data(), held[place].size()),
                                   static_cast<std::byte>(place)),
                std::ssize(std::span(held[place].data(), held[place].size())));
    }
    const std::size_t alignment = std::size_t{1} << random() % 22;
    const std::size_t bytes = 1000 * (1 + random() % 5);
    held[place] = pool.allocate(bytes, alignment);
    ASSERT_EQ(held[place].size(), bytes);
    ASSERT_TRUE(is_aligned(held[place], alignment));
    ASSERT_TRUE(is_aligned(other.acquire(held[place].handle()), alignment));
    std::memset(held[place].data(), static_cast<int>(place), bytes);
  }
  held = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST(AlignedBuffer, CanFillThePoolAndWaitsForAnAlignedPlace) {
  const auto pool = hop::Pool::create({.capacity = 8 * kib});
  EXPECT_TRUE(pool.try_allocate(8 * kib, 2 * mib, {}));
  hop::Buffer first = pool.allocate(1);
  const hop::Buffer second = pool.allocate(4 * kib, 4 * kib);
  EXPECT_EQ(pool.stats().used_bytes, 4 * kib + 256) << "the gap stays free";
  EXPECT_FALSE(pool.try_allocate(kib, 4 * kib, {}));
  const std::jthread releaser([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    first.reset();
  });
  EXPECT_TRUE(pool.try_allocate(kib, 4 * kib, patience()));
}

TEST(AlignedBuffer, RefusesAnAlignmentThatItCannotGive) {
  const auto pool = hop::Pool::create({.capacity = mib});
  for (const std::size_t alignment : {std::size_t{0}, std::size_t{3000}, 4 * mib}) {
    EXPECT_ERROR_SAYING(invalid_argument, "power of two", pool.allocate(1, alignment));
  }
}

struct Strides : testing::Test {
  hop::Pool pool = hop::Pool::create({.capacity = mib});

  [[nodiscard]] hop::Tensor frame(const void* first, const hop::Shape& strides) const {
    return hop::Tensor::from_memory(pool, "frame", hop::DType::int32, {2, 2, 3}, first, strides);
  }
  static std::vector<int> elements(const hop::Tensor& tensor) {
    const hop::Tensor dense = tensor.contiguous();
    return {dense.data<int>().begin(), dense.data<int>().end()};
  }
};

TEST_F(Strides, CopiesAPitchedOrFlippedFrameWithoutItsPadding) {
  std::array<int, 16> pixels{};
  std::iota(pixels.begin(), pixels.end(), 0);
  const hop::Tensor copy = frame(pixels.data(), {8, 3, 1});
  EXPECT_EQ(copy.buffer().size(), 48U);
  EXPECT_EQ(elements(copy), (std::vector{0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13}));
  EXPECT_EQ(elements(frame(&pixels[10], {-8, 3, -1})),
            (std::vector{10, 9, 8, 13, 12, 11, 2, 1, 0, 5, 4, 3}));
}

TEST_F(Strides, ViewsAFrameThatLiesInThePool) {
  const hop::Tensor pixels = counting(pool, {16});
  const hop::Tensor view = frame(&pixels.at<int>(1), {8, 3, 1});
  EXPECT_EQ(view.raw(), pixels.raw() + 4);
  EXPECT_EQ(elements(view), (std::vector{1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14}));
  EXPECT_ERROR_SAYING(invalid_argument, "leaves its buffer", frame(pixels.raw(), {32, 12, 4}));
  EXPECT_ERROR(invalid_argument, frame(pixels.raw() + 1, {32, 12, 4}));
  EXPECT_ERROR(invalid_argument, frame(pixels.raw(), {-8, 3, 1}));
}

TEST_F(Strides, RefusesThoseThatMakeNoSense) {
  const int pixel = 0;
  EXPECT_ERROR_SAYING(invalid_argument, "each axis", frame(&pixel, {8, 1}));
  EXPECT_ERROR_SAYING(invalid_argument, "in elements",
                      frame(&pixel, {std::int64_t{1} << 62, 3, 1}));
}

}  // namespace foreign_memory
