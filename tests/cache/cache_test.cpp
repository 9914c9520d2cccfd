#include <list>
#include <random>
#include <thread>

#include "support/tensors.hpp"

namespace cache_test {

using namespace std::chrono_literals;
using namespace support;
using Tensors = hop::Cache<hop::Tensor>;

/// What an entry with a short key and a tensor of up to 256 bytes takes.
constexpr std::size_t small_entry = 512;

std::string key_of(std::size_t number) { return "key " + std::to_string(number); }

Values values_in(const Tensors& cache, std::string_view key) {
  const auto found = cache.find(key);
  return found ? values_of(*found) : Values{};
}

struct Cache : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();

  [[nodiscard]] hop::Tensor one(std::size_t value) const {
    return counting(pool, {1}, static_cast<std::int32_t>(value));
  }
  [[nodiscard]] hop::Tensor sized(std::size_t bytes) const {
    return counting(pool, {static_cast<std::int64_t>(bytes / 4)});
  }
};

TEST_F(Cache, SharesOneReadOnlyCopyWithEveryProcess) {
  const Tensors cache(pool, "rows");
  const auto original = counting(pool, {3});
  EXPECT_FALSE(cache.find("a"));
  cache.put("a", original);
  const hop::Tensor found = cache.find("a").value_or(hop::Tensor());
  EXPECT_EQ(found.raw(), original.raw());
  EXPECT_FALSE(found.writable());
  in_child([&] {
    EXPECT_EQ(values_in({hop::Pool::open(address), "rows"}, "a"), (Values{0, 1, 2}));
  });
  const hop::CacheStats stats = cache.stats();
  EXPECT_EQ(std::tie(stats.entries, stats.bytes, stats.hits, stats.misses, stats.capacity),
            std::tuple(1U, small_entry, 2U, 1U, mib));
}

TEST_F(Cache, ComparesKeysWhole) {
  const hop::Cache<int> cache(pool, "numbers");
  const std::string long_key(100 * kib, 'k');
  const std::vector<std::string> keys{"",     {"\0", 1},      {"\0\0", 2},
                                      "\xff", long_key + "a", long_key + "b"};
  for (std::size_t i = 0; i < keys.size(); ++i) cache.put(keys[i], static_cast<int>(i));
  for (std::size_t i = 0; i < keys.size(); ++i) EXPECT_EQ(cache.find(keys[i]), i);
  EXPECT_FALSE(cache.find(long_key));
}

TEST_F(Cache, KeepsLargeValuesOfAnyType) {
  const hop::Cache<std::string> texts(pool, "texts");
  texts.put("k", std::string(50 * kib, 'x'));
  EXPECT_EQ(texts.find("k"), std::string(50 * kib, 'x'));

  const hop::Cache<hop::Bundle> bundles(pool, "bundles");
  hop::Bundle layers;
  for (std::size_t i = 0; i < 300; ++i) layers.add(one(i).renamed(key_of(i)));
  bundles.put("k", std::exchange(layers, {}));
  layers = bundles.find("k").value_or(layers);
  bundles.clear();
  texts.clear();
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(layers.at(key_of(299))), Values{299});
  layers = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Cache, ReadersKeepWhatIsReplacedErasedOrRemoved) {
  const Tensors cache(pool, "rows");
  std::vector<hop::Tensor> kept;
  const auto put_and_find = [&](const char* key) {
    cache.put(key, one(kept.size()));
    kept.push_back(cache.find(key).value_or(hop::Tensor()));
  };
  put_and_find("a");
  put_and_find("a");
  cache.erase("a");
  cache.erase("a");
  EXPECT_FALSE(cache.find("a"));
  put_and_find("b");
  hop::remove_cache(pool, "rows");
  hop::remove_cache(pool, "rows");
  EXPECT_EQ(hop::Cache<int>(pool, "rows").stats().entries, 0U);
  EXPECT_ERROR_SAYING(closed, "removed", cache.find("b"));
  overwrite_free_memory(pool);
  for (std::size_t i = 0; i < 3; ++i) EXPECT_EQ(values_of(kept[i]), Values{static_cast<int>(i)});
  kept.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Cache, ASmallOneEvictsExactlyTheLeastRecentlyUsed) {
  constexpr std::size_t room = 12;
  const Tensors cache(pool, "rows", {.capacity = room * small_entry});
  std::list<std::size_t> recent;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int turn = 0; turn < 5000; ++turn) {
    const std::size_t key = random() % 30;
    const bool known = recent.remove(key) != 0;
    const auto action = random() % 8;
    if (action == 0) {
      cache.erase(key_of(key));
    } else if (action < 4) {
      cache.put(key_of(key), one(key));
      recent.push_back(key);
    } else {
      ASSERT_EQ(values_in(cache, key_of(key)), known ? Values{static_cast<int>(key)} : Values{});
      if (known) recent.push_back(key);
    }
    if (recent.size() > room) recent.pop_front();
    ASSERT_EQ(cache.stats().bytes, recent.size() * small_entry);
  }
  EXPECT_EQ(pool.stats().used_bytes, cache.stats().bytes);
}

TEST_F(Cache, ALargeOneKeepsWhatIsInUse) {
  const hop::Cache<std::size_t> cache(pool, "numbers", {.capacity = std::size_t{2000} * 256});
  for (std::size_t hot = 0; hot < 500; ++hot) cache.put(key_of(hot), hot);
  for (std::size_t cold = 500; cold < 20'000; ++cold) {
    cache.put(key_of(cold), cold);
    ASSERT_EQ(cache.find(key_of(cold % 500)), cold % 500);
  }
  EXPECT_EQ(cache.stats().entries, 2000U);
  EXPECT_EQ(cache.stats().evictions, 18'000U);
  for (std::size_t key = 10; key < 20'000; ++key) cache.erase(key_of(key));
  cache.put("after the tables shrink", 1);
  for (std::size_t key = 0; key < 10; ++key) EXPECT_EQ(cache.find(key_of(key)), key);
}

TEST_F(Cache, CountsABufferOnceHoweverManyEntriesViewIt) {
  const Tensors cache(pool, "rows");
  const hop::Tensor batch = counting(pool, {100, 1024});
  for (int row = 0; row < 100; ++row) cache.put(std::to_string(row), batch.slice(0, row, row + 1));
  EXPECT_EQ(cache.stats().bytes, batch.nbytes() + std::size_t{100} * 256);
  EXPECT_EQ(values_in(cache, "7").at(0), 7 * 1024);
}

TEST_F(Cache, RefusesAValueLargerThanItselfAndLosesNothing) {
  const Tensors cache(pool, "rows", {.capacity = 4 * kib});
  cache.put("a", one(1));
  EXPECT_ERROR_SAYING(limit_exceeded, "CacheOptions::capacity", cache.put("a", sized(4 * kib)));
  EXPECT_ERROR(invalid_argument, cache.put("a", counting(small_pool(), {1})));
  EXPECT_EQ(cache.find_or_compute("b", [&] { return sized(4 * kib); }).nbytes(), 4 * kib);
  EXPECT_EQ(values_in(cache, "a"), Values{1});
  EXPECT_EQ(pool.stats().used_bytes, small_entry);
}

TEST_F(Cache, EntriesExpire) {
  const Tensors cache(pool, "rows", {.ttl = 30ms});
  const Stopwatch age;
  cache.put("found", one(1));
  cache.put("never found", one(2));
  EXPECT_TRUE(eventually([&] { return !cache.find("found"); }));
  EXPECT_GE(age.elapsed(), 30ms);
  EXPECT_TRUE(eventually([&] { return cache.stats().entries == 0; }));
  EXPECT_TRUE(is_empty(pool));
  const Tensors lasting(pool, "lasting", {.ttl = 1h});
  lasting.put("a", one(3));
  EXPECT_EQ(lasting.stats().entries, 1U);
  EXPECT_EQ(values_in(lasting, "a"), Values{3});
}

TEST_F(Cache, TheFirstToGiveAnOptionChoosesIt) {
  const Tensors early(pool, "rows");
  for (std::size_t i = 0; i < 5; ++i) early.put(key_of(i), one(i));
  const Tensors chooser(pool, "rows", {.capacity = 2 * small_entry, .ttl = 1h});
  EXPECT_EQ(early.stats().entries, 2U);
  EXPECT_EQ(Tensors(pool, "rows").stats().capacity, 2 * small_entry);
  EXPECT_ERROR_SAYING(invalid_argument, "capacity", Tensors(pool, "rows", {.capacity = mib}));
  EXPECT_ERROR_SAYING(invalid_argument, "ttl", Tensors(pool, "rows", {.ttl = 1s}));
  EXPECT_ERROR_SAYING(invalid_argument, "ttl", Tensors(pool, "other", {.ttl = 0s}));
  EXPECT_ERROR(type_mismatch, hop::Cache<int>(pool, "rows"));
}

TEST_F(Cache, AtTheLimitOfCachesRemovingOneMakesRoom) {
  for (std::size_t i = 0; i < 128; ++i) hop::Cache<int>(pool, key_of(i)).put("k", 1);
  EXPECT_ERROR_SAYING(limit_exceeded, "remove_cache", hop::Cache<int>(pool, "more"));
  hop::remove_cache(pool, key_of(0));
  hop::Cache<int>(pool, "more").put("k", 1);
  EXPECT_TRUE(pool.try_allocate(4 * mib));
}

TEST_F(Cache, AtTheLimitOfEntriesItEvicts) {
  pool = small_pool(512 * mib);
  const hop::Cache<hop::Bundle> cache(pool, "wide");
  hop::Bundle wide;
  for (std::size_t i = 0; i < 1024; ++i) wide.add(one(i).renamed(std::to_string(i)));
  for (std::size_t i = 0; i < 260; ++i) cache.put(key_of(i), wide);
  EXPECT_EQ(cache.stats().entries, 256U);
}

// Allocations.

TEST_F(Cache, AnAllocationEvictsOnlyWhatItNeedsOldestFirst) {
  const Tensors cache(pool, "rows", {.capacity = 4 * mib});
  for (std::size_t i = 0; i < 7; ++i) cache.put(key_of(i), sized(512 * kib));
  EXPECT_TRUE(cache.find(key_of(0)));
  in_child([&] { EXPECT_TRUE(hop::Pool::open(address).try_allocate(512 * kib)); });
  EXPECT_EQ(cache.stats().evictions, 1U);
  EXPECT_FALSE(cache.find(key_of(1)));
  EXPECT_TRUE(pool.try_allocate(4 * mib));
}

TEST_F(Cache, ALargeAllocationEvictsLittleMoreThanItsSizeOfScatteredEntries) {
  const Tensors cache(pool, "rows", {.capacity = 4 * mib});
  for (std::size_t i = 0; i < 8000; ++i) cache.put(key_of(i), sized(1536));
  const hop::CacheStats before = cache.stats();
  const hop::Buffer frame = pool.allocate(512 * kib);
  // An entry in the range may have its other block outside.
  EXPECT_LE(before.bytes - cache.stats().bytes, mib + 64 * kib);
}

TEST_F(Cache, AnAllocationThatCannotFitLeavesNearlyAllEntries) {
  const Tensors cache(pool, "rows", {.capacity = 4 * mib});
  for (std::size_t i = 0; i < 1000; ++i) cache.put(key_of(i), sized(1536));
  const hop::Buffer middle = pool.allocate(mib);
  EXPECT_FALSE(pool.try_allocate(3 * mib, 100ms));
  EXPECT_GE(cache.stats().entries, 990U);
}

TEST_F(Cache, FindsTheEntriesThatNobodyHoldsAmongThousandsThatReadersDo) {
  const Tensors cache(pool, "rows", {.capacity = 4 * mib});
  std::vector<hop::Tensor> held;
  for (std::size_t i = 0; i < 4 * mib / small_entry; ++i) {
    cache.put(key_of(i), held.emplace_back(one(i)));
  }
  held.erase(held.begin() + 100, held.begin() + 104);
  for (std::size_t i = 10'000; i < 10'200; ++i) cache.put(key_of(i), one(i));
  EXPECT_EQ(cache.stats().evictions, 200U);
  EXPECT_TRUE(cache.find(key_of(99)));
}

TEST_F(Cache, AnAllocationLeavesWhatAReaderHoldsAndTakesItOnRelease) {
  const Tensors cache(pool, "rows", {.capacity = 4 * mib});
  cache.put("a", sized(3 * mib));
  auto held = cache.find("a");
  EXPECT_FALSE(pool.try_allocate(2 * mib));
  EXPECT_EQ(cache.stats().entries, 1U);
  const Pipe about_to_wait;
  Child waiter([&] {
    const auto own = hop::Pool::open(address);
    about_to_wait.post();
    EXPECT_TRUE(own.try_allocate(2 * mib, patience()));
  });
  about_to_wait.wait();
  ASSERT_TRUE(falls_asleep(waiter.pid()));
  held.reset();
  waiter.join();
}

TEST_F(Cache, AnAllocationFreesABufferThatSeveralEntriesAndCachesShare) {
  const Tensors first(pool, "first", {.capacity = 4 * mib});
  const Tensors second(pool, "second", {.capacity = 4 * mib});
  hop::Tensor batch = counting(pool, {600, 1024});
  for (int row = 0; row < 600; ++row) first.put(std::to_string(row), batch.slice(0, row, row + 1));
  second.put("all", batch);
  EXPECT_FALSE(pool.try_allocate(2 * mib));
  EXPECT_EQ(first.stats().entries + second.stats().entries, 601U);
  batch = {};
  EXPECT_TRUE(pool.try_allocate(4 * mib));
}

// Computing.

TEST_F(Cache, OneOfManyProcessesComputes) {
  const Tensors cache(pool, "rows");
  const Pipe asking;
  std::vector<Child> others;
  const hop::Tensor value = cache.find_or_compute("k", [&] {
    for (int i = 0; i < 4; ++i) {
      others.emplace_back([&] {
        const Tensors own(hop::Pool::open(address), "rows");
        asking.post();
        EXPECT_EQ(values_of(own.find_or_compute("k", [] { return hop::Tensor(); })), Values{7});
      });
      asking.wait();
      EXPECT_TRUE(falls_asleep(others.back().pid()));
    }
    EXPECT_EQ(values_of(cache.find_or_compute("another key", [&] { return one(1); })), Values{1});
    return one(7);
  });
  EXPECT_FALSE(value.writable());
  for (Child& other : others) other.join();
  EXPECT_EQ(cache.stats().misses, 2U);
  EXPECT_EQ(cache.stats().hits, 4U);
}

TEST_F(Cache, AWaiterTakesOverFromOneThatThrows) {
  const hop::Cache<int> cache(pool, "numbers");
  std::jthread waiter;
  const auto failing = [&]() -> int {
    waiter = std::jthread([&] { EXPECT_EQ(cache.find_or_compute("k", [] { return 2; }), 2); });
    throw std::range_error("no");
  };
  EXPECT_THROW(cache.find_or_compute("k", failing), std::range_error);
  waiter.join();
  EXPECT_EQ(cache.find("k"), 2);
}

TEST_F(Cache, AWaiterOutwaitsAStoppedComputerAndTakesOverFromADeadOne) {
  const hop::Cache<int> cache(pool, "numbers");
  const Pipe computing;
  Child computer([&] {
    hop::Cache<int>(hop::Pool::open(address), "numbers").find_or_compute("k", [&]() -> int {
      computing.post();
      stay_until_killed();
    });
  });
  computing.wait();
  computer.stop();
  const auto two = [] { return 2; };
  EXPECT_FALSE(cache.try_find_or_compute("k", two, 150ms));
  std::stop_source stop;
  std::jthread cancelled(
      [&] { EXPECT_FALSE(cache.try_find_or_compute("k", two, stop.get_token())); });
  stop.request_stop();
  cancelled.join();
  const std::jthread waiter([&] { EXPECT_EQ(cache.find_or_compute("k", two), 2); });
  computer.kill();
}

TEST_F(Cache, AResultIsNotKeptIfItsKeyChangedMeanwhile) {
  const hop::Cache<int> cache(pool, "numbers");
  EXPECT_EQ(cache.find_or_compute("erased", [&] { return cache.erase("erased"), 1; }), 1);
  EXPECT_FALSE(cache.find("erased"));
  EXPECT_EQ(cache.find_or_compute("cleared", [&] { return cache.clear(), 1; }), 1);
  EXPECT_FALSE(cache.find("cleared"));
  EXPECT_EQ(cache.find_or_compute("put", [&] { return cache.put("put", 2), 1; }), 1);
  EXPECT_EQ(cache.find("put"), 2);
}

TEST_F(Cache, AComputationThatAsksForItselfIsAnError) {
  const hop::Cache<int> cache(pool, "numbers");
  const auto again = [&] { return cache.find_or_compute("k", [] { return 1; }); };
  EXPECT_ERROR_SAYING(invalid_argument, "itself", cache.find_or_compute("k", again));
  EXPECT_EQ(again(), 1);
}

TEST_F(Cache, AFullPoolRefusesAPutButNotAComputedValue) {
  pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 0s});
  const hop::Cache<int> cache(pool, "numbers");
  const hop::Buffer all = pool.allocate(mib);
  EXPECT_FALSE(cache.try_put("k", 1));
  EXPECT_ERROR(out_of_memory, cache.put("k", 1));
  EXPECT_EQ(cache.find_or_compute("k", [] { return 2; }), 2);
}

TEST_F(Cache, IsInertInAForkedChild) {
  const hop::Cache<int> cache(pool, "numbers");
  in_child([&] { EXPECT_ERROR(forked, cache.find("k")); });
}

}  // namespace cache_test
