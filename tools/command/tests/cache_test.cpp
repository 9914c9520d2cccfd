// Caches, in each of the command's formats.

#include "command.hpp"

namespace command_test {
namespace {

/// Two entries of 1 KiB and a key each, after a third has been evicted.
struct ShownCache : testing::Test {
  hop::Pool pool = hop::Pool::create({.capacity = mib});
  hop::Cache<hop::Buffer> cache{pool, "rows", {.capacity = 3072, .ttl = std::chrono::seconds(90)}};

  void SetUp() override {
    for (const char* key : {"a", "b", "c"}) cache.put(key, pool.allocate(1024));
    for (int count = 0; count < 4; ++count) EXPECT_TRUE(cache.find("c"));
    for (int count = 0; count < 3; ++count) EXPECT_FALSE(cache.find("a"));
  }
};

TEST_F(ShownCache, HasItsCountsAndItsMemoryInText) {
  const std::string text = output({"show", pool.address()});
  EXPECT_TRUE(has(text, {"\nrows 2 2.5 KiB 3 KiB 4 3 1 90 s Buffer\n"}));
  EXPECT_TRUE(has(text, {"\ncache rows 2.5 KiB 4 "}));
}

TEST_F(ShownCache, AgreesWithItsOwnStatisticsInJson) {
  const Json report = show(pool.address());
  const Json shown = report.one("caches", "name", "rows");
  const hop::CacheStats stats = cache.stats();
  EXPECT_EQ(shown.number("entries"), stats.entries);
  EXPECT_EQ(shown.number("bytes"), stats.bytes);
  EXPECT_EQ(shown.number("capacity_bytes"), stats.capacity);
  EXPECT_EQ(shown.number("hits"), stats.hits);
  EXPECT_EQ(shown.number("misses"), stats.misses);
  EXPECT_EQ(shown.number("evictions"), stats.evictions);
  EXPECT_EQ(report.one("holders", "kind", "cache").number("bytes"), report.number("used_bytes"));
}

TEST_F(ShownCache, HasItsCountsInMetrics) {
  const std::string text = output({"show", "--prometheus", pool.address()});
  EXPECT_TRUE(has(text, {"# TYPE tensorhop_cache_hits_total counter\n"}));
  for (const char* value : {"2", "2560", "3072", "4", "3", "1"}) {
    EXPECT_TRUE(has(text, {",cache=\"rows\"} ", value, "\n"}));
  }
}

}  // namespace
}  // namespace command_test
