#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

TEST(Buffer, IsEmptyByDefaultAfterAMoveAndAfterReset) {
  const auto pool = small_pool();
  std::array<hop::Buffer, 3> buffers{hop::Buffer(), pool.allocate(8), hop::Buffer()};
  buffers[2] = std::move(buffers[1]);
  EXPECT_EQ(buffers[2].size(), 8U);
  buffers[2].reset();
  for (hop::Buffer& buffer : buffers) {
    EXPECT_EQ(buffer.data(), nullptr);
    EXPECT_EQ(buffer.size(), 0U);
    buffer.reset();
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST(Buffer, CopiesShareTheBytesUntilTheLastIsGone) {
  const auto pool = small_pool();
  hop::Buffer first = pool.allocate(100);
  hop::Buffer second = first;
  EXPECT_EQ(second.data(), first.data());
  first.reset();
  EXPECT_EQ(pool.stats().buffers, 1U);
  const hop::Buffer& itself = second;
  second = itself;
  EXPECT_EQ(second.size(), 100U);
  second = pool.allocate(300);
  EXPECT_EQ(pool.stats().used_bytes, 512U);
}

TEST(Buffer, OutlivesItsPoolObject) {
  const hop::Buffer buffer = small_pool().allocate(mib);
  std::fill_n(buffer.data(), buffer.size(), std::byte{7});
  EXPECT_EQ(buffer.data()[mib - 1], std::byte{7});
}

TEST(Handle, GivesTheOffsetAndSizeOfItsBuffer) {
  const auto pool = small_pool();
  const hop::Buffer first = pool.allocate(100);
  const hop::Buffer second = pool.allocate(300);
  EXPECT_EQ(second.handle().size, 300U);
  EXPECT_EQ(static_cast<std::ptrdiff_t>(second.handle().offset - first.handle().offset),
            second.data() - first.data());
}

TEST(Handle, AcquiredInAnotherProcessKeepsTheBytesAlive) {
  const auto pool = small_pool();
  const std::string address = pool.address();
  hop::Buffer buffer = pool.allocate(100);
  const hop::Handle handle = buffer.handle();
  const Pipe acquired;
  const Pipe released;
  Child reader([&] {
    const hop::Buffer mine = hop::Pool::open(address).acquire(handle);
    acquired.post();
    released.wait();
    EXPECT_EQ(mine.size(), 100U);
    EXPECT_EQ(mine.data()[99], std::byte{42});
  });
  acquired.wait();
  buffer.data()[99] = std::byte{42};
  buffer.reset();
  overwrite_free_memory(pool);
  EXPECT_EQ(pool.acquire(handle).data()[99], std::byte{42});
  released.post();
  reader.join();
  EXPECT_ERROR(stale_handle, pool.acquire(handle));
  EXPECT_TRUE(is_empty(pool));
}

TEST(Handle, HoldsNothingAliveAndNeverReachesTheNextOwnersBytes) {
  const auto pool = small_pool(256);
  const hop::Handle handle = pool.allocate(256).handle();
  EXPECT_ERROR(stale_handle, pool.acquire(handle));
  const hop::Buffer next = pool.allocate(256);
  ASSERT_EQ(next.handle().offset, handle.offset);
  EXPECT_ERROR(stale_handle, pool.acquire(handle));
}

TEST(Handle, OfAnotherPoolIsRefused) {
  const auto pool = small_pool();
  const hop::Buffer ours = pool.allocate(64);
  const hop::Buffer theirs = small_pool().allocate(64);
  EXPECT_ERROR_SAYING(invalid_argument, "pool", pool.acquire(theirs.handle()));
}

TEST(Handle, WithAnyBitFlippedNeverReachesOtherBytes) {
  const auto pool = small_pool();
  const std::array<hop::Buffer, 3> held{pool.allocate(64), pool.allocate(64), pool.allocate(64)};
  for (std::size_t bit = 0; bit < 8 * sizeof(hop::Handle); ++bit) {
    hop::Handle handle = held[1].handle();
    reinterpret_cast<std::byte*>(&handle)[bit / 8] ^= std::byte{1} << (bit % 8);
    try {
      const hop::Buffer buffer = pool.acquire(handle);
      EXPECT_TRUE(buffer.data() == held[1].data() && buffer.size() <= 64) << "bit " << bit;
    } catch (const hop::Error& error) {
      EXPECT_TRUE(error.code() == hop::Errc::stale_handle ||
                  error.code() == hop::Errc::invalid_argument)
          << error.what();
    }
  }
  EXPECT_EQ(pool.stats().buffers, 3U);
}

TEST(Find, ReturnsTheBufferAroundAPointerAndHoldsIt) {
  const auto pool = small_pool();
  const hop::Buffer before = pool.allocate(256);
  hop::Buffer buffer = pool.allocate(1000);
  std::byte* const bytes = buffer.data();
  EXPECT_EQ(pool.find(bytes).value().data(), bytes);
  const hop::Buffer found = pool.find(bytes + 999).value();
  EXPECT_EQ(found.data(), bytes);
  EXPECT_EQ(found.size(), 1000U);
  EXPECT_FALSE(pool.find(bytes + 1000));
  buffer.reset();
  EXPECT_EQ(pool.stats().buffers, 2U);
}

TEST(Find, IgnoresMemoryThatThisProcessDoesNotHold) {
  const auto pool = small_pool();
  const int on_the_stack = 0;
  EXPECT_FALSE(pool.find(nullptr));
  EXPECT_FALSE(pool.find(&on_the_stack));
  EXPECT_FALSE(pool.find(small_pool().allocate(8).data()));
  const std::byte* const released = pool.allocate(8).data();
  EXPECT_FALSE(pool.find(released));

  hop::Producer<hop::Tensor> out(pool, "frames");
  auto tensor = counting(pool, {4});
  const std::byte* const sent = tensor.raw();
  out.send(std::move(tensor));
  EXPECT_FALSE(pool.find(sent));
  const auto received = hop::Consumer<hop::Tensor>(pool, "frames").receive();
  EXPECT_TRUE(pool.find(sent));
}

}  // namespace
