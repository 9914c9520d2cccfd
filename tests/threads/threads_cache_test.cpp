#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace threads_cache_test {

using namespace support;

TEST(Threads, ShareACacheThatAllocationsEvictFrom) {
  const hop::Pool pool = small_pool(256 * kib);
  const hop::Cache<hop::Tensor> cache(pool, "rows", {.capacity = 256 * kib});
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int turn = 0; turn < 1500; ++turn) {
          const auto number = static_cast<std::int32_t>(random() % 100);
          const std::string key = std::to_string(number);
          const auto make = [&] { return counting(pool, {1024}, number); };
          const auto action = random() % 10;
          if (action == 0) cache.erase(key);
          if (action == 1) cache.put(key, make());
          if (action == 2) static_cast<void>(pool.allocate(16 * kib));
          ASSERT_EQ(cache.find_or_compute(key, make).data<const std::int32_t>().back(),
                    number + 1023);
        }
      });
    }
  }
  EXPECT_GT(cache.stats().evictions, 0U);
  EXPECT_EQ(cache.stats().hits + cache.stats().misses, 6000U);
  cache.clear();
  EXPECT_TRUE(is_empty(pool));
}

}  // namespace threads_cache_test
