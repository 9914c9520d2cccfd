#include <random>

#include "command.hpp"

// Looking disturbs nothing, and nothing in the pool disturbs the one who looks.
namespace command_test {
namespace {

/// A pool with something of every kind.
struct Furnished {
  explicit Furnished(std::string_view name) : pool(hop::Pool::create(name, {.capacity = mib})) {
    hop::publish(pool, "weights", tensor);
    frames.send(tensor);
  }

  hop::Pool pool;
  hop::Tensor tensor{pool, "t", hop::DType::uint8, {1000}};
  hop::Producer<hop::Tensor> frames{pool, "frames", {.depth = 100}};
  hop::Client<hop::Tensor, int> client{pool, "work"};
  hop::Server<hop::Tensor, int> server{pool, "work"};
  hop::Future<int> running = client.submit(tensor);
  hop::Future<int> queued = client.submit(tensor);
  std::optional<hop::Call<hop::Tensor, int>> call = server.accept();
};

/// The header, the start of each table, and the named blocks.
std::vector<std::pair<std::uint64_t, std::size_t>> parts_of(std::size_t capacity) {
  const detail::Layout layout(capacity);
  return {{0, layout.records + 64 * kib},
          {layout.side, 64 * kib},
          {layout.further, 64 * kib},
          {layout.system_arena, mib}};
}

std::string tables_of(const detail::File& file, std::size_t capacity) {
  std::string all;
  for (const auto& [offset, size] : parts_of(capacity)) {
    std::string part(size, '\0');
    EXPECT_EQ(pread(file.descriptor(), part.data(), size, static_cast<off_t>(offset)),
              static_cast<ssize_t>(size));
    all += part;
  }
  return all;
}

void overwrite(const detail::File& file, std::uint64_t offset, const auto& value) {
  ASSERT_EQ(pwrite(file.descriptor(), &value, sizeof value, static_cast<off_t>(offset)),
            static_cast<ssize_t>(sizeof value));
}

TEST(Looking, ChangesNoByteAndCommitsNoPage) {
  const PoolName name;
  const Furnished furnished(name);
  holder_of(std::string(name), 1000).kill();  // a death that nobody has recorded
  const auto file = detail::File::open_regular(name.path());
  const std::string before = tables_of(file, mib);
  const std::uint64_t committed = file.committed_bytes();

  EXPECT_EQ(show(std::string(name)).one("holders", "participant.state", "dead").number("bytes"),
            kib);
  EXPECT_TRUE(tables_of(file, mib) == before);
  EXPECT_EQ(file.committed_bytes(), committed);
}

TEST(Looking, CommitsNoPageEvenIfTheCountsPointIntoHoles) {
  const PoolName name;
  make_dead_pool(name);
  const auto file = detail::File::open_regular(name.path());
  overwrite(file, offsetof(detail::Header, records), ~std::uint32_t{0});
  overwrite(file, offsetof(detail::Header, further_count), ~std::uint32_t{0});
  const std::uint64_t committed = file.committed_bytes();

  EXPECT_EQ(show(std::string(name)).number("used_bytes"), mib);
  EXPECT_EQ(file.committed_bytes(), committed);
}

TEST(Looking, LeavesADeadPoolDeadAndInItsPlace) {
  const PoolName name;
  make_dead_pool(name);

  const Json report = show(std::string(name));
  EXPECT_EQ(report.text("state"), "dead");
  EXPECT_EQ(report.one("holders", "participant.state", "dead").number("bytes"), mib);
  EXPECT_TRUE(file_exists(name.path()));
  EXPECT_ERROR(not_found, hop::Pool::open(name));
}

TEST(Looking, SeesNoDamageAndNoDeathInABusyPool) {
  const auto pool = hop::Pool::create({.capacity = 16 * mib});
  const std::string address = pool.address();
  const Child busy([&] {
    for (std::size_t round = 0;; ++round) {
      const auto own = hop::Pool::open(address);
      const std::string name = "round " + std::to_string(round % 7);
      hop::Producer<hop::Tensor> out(own, name, {.depth = 1 + round % 200});
      const hop::Tensor tensor(own, "t", hop::DType::uint8, {round * 7919 % mib});
      out.send(tensor);
      hop::publish(own, "latest", tensor);
      const auto future = hop::Client<hop::Tensor, int>(own, "work").submit(tensor);
      hop::Server<hop::Tensor, int>(own, "work").accept()->reply(1);
      hop::remove_channel(own, name);
    }
  });
  ASSERT_TRUE(eventually([&] { return !show(address).items("services").empty(); }));
  for (int look = 0; look < 60; ++look) {
    const Json report = show(address);
    EXPECT_LE(report.number("used_bytes"), 4 * mib);
    for (const Json& each : report.items("participants")) EXPECT_NE(each.text("state"), "dead");
  }
}

TEST(Looking, ShowsTheRestOfADamagedPool) {
  const PoolName name;
  const Furnished furnished(name);
  const detail::Attachment& inside = detail::attachment_of(furnished.pool);
  auto& ring = inside.directory.content<detail::RingState>(
      inside.directory.find(detail::NameKind::channel, "frames"));
  const std::uint64_t geometry = ring.geometry.exchange(~std::uint64_t{0});

  const Result result = run({"show", std::string(name), "--json"});
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(has(result.errors, {"a channel's depth is out of range"}));
  EXPECT_EQ(Json(result.out).items("problems").size(), 1U);
  EXPECT_EQ(Json(result.out).one("services", "name", "work").number("queued"), 1U);
  ring.geometry.store(geometry);
}

TEST(Looking, SurvivesRandomDamage) {
  const PoolName name;
  const Child keeper([&] {
    const Furnished furnished(name);
    ASSERT_EQ(raise(SIGSTOP), 0);
  });
  ASSERT_TRUE(eventually([&] { return process_state(keeper.pid()) == 'T'; }));
  const auto file = detail::File::open_regular(name.path());
  std::vector<std::pair<std::uint64_t, std::uint32_t>> words;  // that are in use
  for (const auto& [offset, size] : parts_of(mib)) {
    std::vector<std::uint32_t> part(size / 4);
    ASSERT_GT(pread(file.descriptor(), part.data(), size, static_cast<off_t>(offset)), 0);
    for (std::size_t i = offset == 0 ? sizeof(detail::Identity) / 4 : 0; i < part.size(); ++i) {
      if (part[i] != 0 || part[i ^ 1] != 0) words.emplace_back(offset + 4 * i, part[i]);
    }
  }

  std::mt19937_64 random(1);
  int noticed = 0;
  for (std::size_t round = 0; round < 90; ++round) {
    SCOPED_TRACE(round);
    std::shuffle(words.begin(), words.end(), random);
    const std::span victims(words.data(), 1 + round % 20);
    for (const auto& [offset, value] : victims) {
      overwrite(file, offset, static_cast<std::uint32_t>(random() >> (32 + random() % 32)));
    }
    Arguments arguments{"show", std::string(name)};
    if (round % 3 != 0) arguments.emplace_back(round % 3 == 1 ? "--json" : "--prometheus");
    const Result result = run(arguments);
    ASSERT_TRUE(result.status == 0 || result.status == 1) << result.status << result.errors;
    if (result.status == 1) {
      EXPECT_TRUE(has(result.errors, {"the pool is damaged"}));
      ++noticed;
    }
    ASSERT_NE(result.out, "");
    if (round % 3 == 1) {
      EXPECT_EQ(Json(result.out).text("state"), "live");
    }
    for (const auto& [offset, value] : victims) overwrite(file, offset, value);
  }
  EXPECT_GT(noticed, 0);
}

TEST(Looking, ReportsAFileThatIsCutOffWhileItWatches) {
  const PoolName name;
  make_dead_pool(name);
  Running watcher({"show", std::string(name), "--watch=0.01"});
  ASSERT_TRUE(eventually([&] { return !watcher.out().empty(); }));
  ASSERT_EQ(truncate(name.path().c_str(), 4096), 0);

  const Result result = watcher.finish();
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(has(result.errors, {"cut off"}));
}

}  // namespace
}  // namespace command_test
