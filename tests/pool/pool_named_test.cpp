#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct NamedPool : testing::Test {
  PoolName name;

  [[nodiscard]] hop::Pool create() const { return hop::Pool::create(name, {.capacity = 64 * kib}); }

  // Leaves the file of a pool whose every process was killed.
  void abandon() const {
    const Pipe created;
    const Child owner([&] {
      const auto pool = create();
      hop::publish(pool, "weights", counting(pool, {3}));
      created.post();
      stay_until_killed();
    });
    created.wait();
  }

  // Empty if the name was taken.
  [[nodiscard]] std::optional<hop::Pool> try_create() const {
    try {
      return create();
    } catch (const hop::Error& error) {
      EXPECT_TRUE(error.code() == hop::Errc::already_exists) << error.what();
      return std::nullopt;
    }
  }
};

TEST_F(NamedPool, IsAPrivateFileUntilItsLastUserLeaves) {
  std::optional<hop::Pool> creator = create();
  struct stat file {};
  ASSERT_EQ(stat(name.path().c_str(), &file), 0);
  EXPECT_EQ(file.st_mode & 0777U, 0600U);
  EXPECT_LT(file.st_blocks * 512, 1 << 20);

  hop::Buffer buffer = hop::Pool::open(name).allocate(1);
  creator.reset();
  EXPECT_EQ(hop::Pool::open(name).stats().buffers, 1U);
  buffer.reset();
  EXPECT_FALSE(file_exists(name.path()));
}

TEST_F(NamedPool, OpensByItsAddressWithItsCreatorsOptions) {
  const auto pool = hop::Pool::create(name, {.capacity = kib, .allocate_timeout = 1ms});
  const hop::Buffer everything = pool.allocate(kib);
  const auto other = hop::Pool::open(pool.address());
  EXPECT_EQ(other.stats().capacity, kib);
  EXPECT_ERROR_SAYING(out_of_memory, name, other.allocate(1));
}

TEST_F(NamedPool, IsNotFoundBeforeItIsCreated) {
  EXPECT_ERROR_SAYING(not_found, name, hop::Pool::open(name));
  EXPECT_FALSE(hop::Pool::try_open(name));
  const Stopwatch watch;
  EXPECT_FALSE(hop::Pool::try_open(name, 20ms));
  EXPECT_GE(watch.elapsed(), 20ms);
  EXPECT_FALSE(file_exists(name.path()));
}

TEST_F(NamedPool, TryOpenWaitsForItToAppear) {
  Child early([&] { EXPECT_TRUE(hop::Pool::try_open(name, hop::Wait::forever())); });
  ASSERT_TRUE(falls_asleep(early.pid()));
  const auto pool = create();
  early.join();
}

TEST_F(NamedPool, TryOpenCanBeCancelled) {
  std::stop_source stop;
  const std::jthread stopper([&] {
    EXPECT_TRUE(falls_asleep(getpid()));
    stop.request_stop();
  });
  EXPECT_FALSE(hop::Pool::try_open(name, stop.get_token()));
}

TEST_F(NamedPool, RefusesNamesThatAreNoFileNames) {
  const std::string valid(std::string_view{name});
  for (const std::string& bad :
       {std::string(), valid + "/inner", std::string(".."), valid + '\0' + "x"}) {
    EXPECT_ERROR(invalid_argument, hop::Pool::create(bad, {.capacity = kib}));
  }
}

TEST_F(NamedPool, CannotBeCreatedTwice) {
  const auto pool = create();
  const hop::Buffer buffer = pool.allocate(1);
  EXPECT_ERROR_SAYING(already_exists, name, create());
  EXPECT_EQ(hop::Pool::open(name).stats().buffers, 1U);
}

TEST_F(NamedPool, StartsAfreshAfterEveryProcessWasKilled) {
  abandon();
  ASSERT_TRUE(file_exists(name.path()));
  const auto pool = create();
  EXPECT_TRUE(is_empty(pool));
  EXPECT_EQ(pool.stats().participants, 1U);
  EXPECT_ERROR(not_found, hop::lookup<hop::Tensor>(pool, "weights"));
}

TEST_F(NamedPool, IsAbsentAfterEveryProcessWasKilled) {
  abandon();
  EXPECT_ERROR(not_found, hop::Pool::open(name));
  EXPECT_FALSE(hop::Pool::try_open(name, 1ms));
}

TEST_F(NamedPool, StaysWhenAVisitorLeavesOrIsKilled) {
  const auto pool = create();
  in_child([&] { EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U); });
  const Pipe opened;
  Child visitor([&] {
    const auto mine = hop::Pool::open(name);
    opened.post();
    stay_until_killed();
  });
  opened.wait();
  visitor.kill();
  in_child([&] { EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U); });
}

TEST_F(NamedPool, HasOneWinnerWhenManyCreateItAtOnce) {
  constexpr int rivals = 4;
  for (int round = 0; round < 20; ++round) {
    const Pipe start;
    const Pipe won;
    std::vector<Child> children;
    children.reserve(rivals);
    for (int i = 0; i < rivals; ++i) {
      children.emplace_back([&] {
        start.wait();
        const auto pool = try_create();
        won.put(pool ? 1 : 0);
        stay_until_killed();
      });
    }
    start.put(std::array<char, rivals>{});
    int winners = 0;
    for (int i = 0; i < rivals; ++i) winners += won.get<int>();
    // From the second round on, they also race to replace the file that the last winner left.
    ASSERT_EQ(winners, 1) << "round " << round;
  }
}

TEST_F(NamedPool, IsNeverUnlinkedWhileItLivesAsOthersComeAndGo) {
  const auto churn = [&] {
    for (int round = 0; round < 150; ++round) {
      const auto pool = round % 2 == 0 ? try_create() : hop::Pool::try_open(name);
      if (!pool) continue;
      const hop::Buffer mine = pool->allocate(1);
      // Only this very pool accepts the handle.
      ASSERT_EQ(hop::Pool::open(name).acquire(mine.handle()).size(), 1U);
    }
  };
  std::array<Child, 3> children{Child(churn), Child(churn), Child(churn)};
  for (Child& child : children) child.join();
  EXPECT_FALSE(file_exists(name.path()));
}

TEST_F(NamedPool, LeavesAForeignOrEmptyFileAlone) {
  for (const std::string& bytes :
       {std::string(), std::string("abc"), std::string(mib, 'x'), std::string(mib, '\0')}) {
    write_file(name.path(), bytes);
    EXPECT_ERROR_SAYING(incompatible, name, hop::Pool::open(name));
    EXPECT_ERROR(incompatible, hop::Pool::try_open(name, hop::Wait::forever()));
    EXPECT_ERROR_SAYING(already_exists, name, create());
    EXPECT_TRUE(file_exists(name.path()) && read_file(name.path()) == bytes);
  }
}

TEST_F(NamedPool, RefusesAPipeOrAFolderOfItsNameWithoutHanging) {
  ASSERT_EQ(mkfifo(name.path().c_str(), 0600), 0);
  EXPECT_ERROR(incompatible, hop::Pool::open(name));
  EXPECT_ERROR(already_exists, create());
  EXPECT_TRUE(std::filesystem::remove(name.path()));
  std::filesystem::create_directory(name.path());
  EXPECT_ERROR(incompatible, hop::Pool::open(name));
  EXPECT_ERROR(already_exists, create());
  EXPECT_TRUE(std::filesystem::remove(name.path()));
}

TEST_F(NamedPool, RefusesAnotherLayoutVersion) {
  const auto pool = create();
  std::FILE* const file = std::fopen(name.path().c_str(), "r+");
  ASSERT_NE(file, nullptr);
  const std::uint32_t version = 9999;
  EXPECT_EQ(pwrite(fileno(file), &version, sizeof version, 8), 4);
  EXPECT_EQ(std::fclose(file), 0);
  EXPECT_ERROR_SAYING(incompatible, "9999", hop::Pool::open(name));
  EXPECT_ERROR_SAYING(incompatible, "9999", create());
  EXPECT_TRUE(file_exists(name.path()));
}

TEST_F(NamedPool, RefusesAFileThatWasCutOff) {
  const Pipe created;
  const Child owner([&] {
    const auto pool = create();
    created.post();
    stay_until_killed();
  });
  created.wait();
  for (const std::uintmax_t size :
       {std::filesystem::file_size(name.path()) - 1, std::uintmax_t{4096}, std::uintmax_t{16}}) {
    std::filesystem::resize_file(name.path(), size);
    EXPECT_ERROR_SAYING(corrupt, name, hop::Pool::open(name));
  }
}

TEST_F(NamedPool, IsNotJoinedWhileItIsMoreOpenThanAsked) {
  const auto pool = hop::Pool::create(name, {.mode = 0660});
  EXPECT_ERROR_SAYING(incompatible, "has mode 0660", hop::Pool::open_or_create(name));
  EXPECT_EQ(hop::Pool::open_or_create(name, {.mode = 0666}).stats().participants, 2U);
  EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U);
}

TEST_F(NamedPool, OfAnotherUserIsJoinedOnlyByThoseWhoSaySo) {
  const auto pool = create();
  if (chown(name.path().c_str(), 61001, 61001) != 0) GTEST_SKIP() << "needs root";
  EXPECT_ERROR_SAYING(incompatible, "user 61001", hop::Pool::open_or_create(name));
  ASSERT_EQ(chmod(name.path().c_str(), 0666), 0);
  EXPECT_ERROR_SAYING(incompatible, "anybody", hop::Pool::open(name));
  EXPECT_EQ(hop::Pool::open_or_create(name, {.mode = 0666}).stats().participants, 2U);
}

TEST_F(NamedPool, IsReplacedOnceDeadHoweverOpenItWas) {
  abandon();
  ASSERT_EQ(chmod(name.path().c_str(), 0666), 0);
  const auto pool = hop::Pool::open_or_create(name);
  EXPECT_EQ(std::filesystem::status(name.path()).permissions(), std::filesystem::perms{0600});
}

}  // namespace
