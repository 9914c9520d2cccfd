// Many names and buffers give the same answers as few, and trim() returns what they used.

#include <map>
#include <random>

#include "support/tensors.hpp"

namespace scale {
namespace {

using namespace support;

TEST(Names, AreFoundAfterOthersHaveComeAndGone) {
  const hop::Pool pool = small_pool();
  std::map<std::string, int> expected;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed seed
  for (int turn = 0; turn < 20'000; ++turn) {
    const std::string name = "name " + std::to_string(random() % 1500);
    if (expected.contains(name)) {
      ASSERT_EQ(hop::lookup<int>(pool, name), expected[name]);
    } else {
      EXPECT_ERROR(not_found, hop::lookup<int>(pool, name));
    }
    if (random() % 2 == 0) {
      hop::unpublish(pool, name);
      expected.erase(name);
    } else {
      hop::publish(pool, name, expected[name] = turn);
    }
  }
}

TEST(Find, GivesEachOfManyBuffersOfMixedSizes) {
  const hop::Pool pool = small_pool(256 * mib);
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed seed
  std::vector<hop::Buffer> held(5000);
  for (int round = 0; round < 3; ++round) {
    for (hop::Buffer& buffer : held) {
      if (!buffer || random() % 2 == 0)
        buffer = pool.allocate(1 + random() % (64U << random() % 10));
    }
    for (const hop::Buffer& buffer : held) {
      const auto found = pool.find(buffer.data() + random() % buffer.size());
      ASSERT_TRUE(found);
      ASSERT_EQ(found->handle(), buffer.handle());
    }
  }
}

TEST(Find, GivesABufferWhileEitherOfItsTwoLeasesLasts) {
  const hop::Pool pool = small_pool();
  for (const bool drop_first : {false, true}) {
    hop::Buffer first = pool.allocate(1000);
    const std::byte* data = first.data();
    ASSERT_TRUE(pool.find(data));
    hop::Buffer second = pool.acquire(first.handle());
    (drop_first ? first : second).reset();
    EXPECT_TRUE(pool.find(data + 999));
    (drop_first ? second : first).reset();
    EXPECT_FALSE(pool.find(data));
  }
}

// Where the system gives huge pages, the cut falls inside one.
TEST(Trim, GivesBackPartOfALargeBufferAndKeepsTheRest) {
  const hop::Pool pool = small_pool(16 * mib);
  const std::uint64_t empty = pool.stats().committed_bytes;
  const hop::Buffer before = pool.allocate(mib + 256);
  std::memset(before.data(), 1, before.size());
  static_cast<void>(pool.allocate(10 * mib));
  EXPECT_GE(pool.stats().committed_bytes, empty + 11 * mib);
  EXPECT_LE(pool.stats().committed_bytes, empty + 11 * mib + 64 * kib);

  const hop::Buffer kept = pool.allocate(2 * mib);
  std::memset(kept.data(), 2, kept.size());
  pool.trim();
  EXPECT_LE(pool.stats().committed_bytes, empty + 3 * mib + 64 * kib);
  EXPECT_EQ(before.data()[before.size() - 1], std::byte{1});
  EXPECT_EQ(std::count(kept.data(), kept.data() + kept.size(), std::byte{2}),
            std::ssize(std::span(kept.data(), kept.size())));
}

TEST(Trim, GivesBackTheRingsOfRemovedChannels) {
  const hop::Pool pool = small_pool(mib);
  hop::Producer<int> kept(pool, "kept");
  kept.send(7);
  const std::size_t before = pool.stats().committed_bytes;
  static_cast<void>(hop::Producer<int>(pool, "deep", {.depth = 65536}));
  ASSERT_GT(pool.stats().committed_bytes, before + 4 * mib);
  hop::remove_channel(pool, "deep");
  EXPECT_GT(pool.trim(), 4 * mib);
  EXPECT_LE(pool.stats().committed_bytes, before);
  EXPECT_EQ(hop::Consumer<int>(pool, "kept").receive(), 7);
}

// A page that came only when a release wrote to it would be a bus error on a full /dev/shm.
TEST(Tables, StartSmallAndAreCommittedBeforeAReleaseWritesToThem) {
  const hop::Pool pool = small_pool(256 * mib);
  EXPECT_LT(pool.stats().committed_bytes, 320 * kib);
  std::vector<hop::Buffer> held;
  for (std::size_t index = 0; index < 40'000; ++index) {
    held.push_back(pool.allocate(256));
    held.push_back(pool.acquire(held.back().handle()));
  }
  const std::size_t committed = pool.stats().committed_bytes;
  held.clear();
  EXPECT_EQ(pool.stats().buffers, 0U);
  EXPECT_EQ(pool.stats().committed_bytes, committed);
}

TEST(Trim, GivesBackTheTablesOfBuffersThatHaveGone) {
  const hop::Pool pool = small_pool(16 * mib);
  const hop::Tensor kept = counting(pool, {3});
  pool.trim();
  const std::size_t before = pool.stats().committed_bytes;
  std::vector<hop::Handle> stale;
  for (int round = 0; round < 2; ++round) {
    std::vector<hop::Buffer> held;
    for (std::size_t index = 0; index < 20'000; ++index) {
      held.push_back(pool.allocate(256));
      held.push_back(pool.acquire(held.back().handle()));
      if (round == 0 && index % 100 == 0) stale.push_back(held.back().handle());
    }
    if (round == 1) {
      for (const hop::Handle& handle : stale) EXPECT_ERROR(stale_handle, pool.acquire(handle));
    }
    held.clear();
    const std::size_t peak = pool.stats().committed_bytes;
    const std::size_t trimmed = pool.trim();
    EXPECT_EQ(pool.stats().committed_bytes, peak - trimmed);
    EXPECT_LE(peak - trimmed, before + 128 * kib);
  }
  EXPECT_EQ(values_of(kept), (Values{0, 1, 2}));
}

}  // namespace
}  // namespace scale
