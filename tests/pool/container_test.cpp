// Pools at a path, and between containers and users.

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <filesystem>

#include "support/workers.hpp"

namespace container {

using namespace std::chrono_literals;
using namespace support;

constexpr gid_t group = 61000;
constexpr uid_t host_user = 61001;
constexpr uid_t worker_user = 61002;
constexpr hop::PoolOptions for_group{.capacity = 4 * mib, .mode = 0660};
constexpr const char* volume = "/mnt";
constexpr const char* path = "/mnt/pools/vision";

/// Runs `body` where the volume is a tmpfs of its own.
void with_volume(Callback<void> body) {
  in_child([&] {
    if (!mount_private_tmpfs(volume, 32 * mib)) GTEST_SKIP() << "needs a private tmpfs";
    std::filesystem::create_directory("/mnt/pools");
    body();
  });
}

/// The same, with the folder set up for the group.
void with_users(Callback<void> body) {
  if (emulated() || sanitized) GTEST_SKIP() << "needs a process with one thread";
  with_volume([&] {
    if (chown("/mnt/pools", 0, group) != 0) GTEST_SKIP() << "needs to be root";
    ASSERT_EQ(chmod("/mnt/pools", 02775), 0);
    body();
  });
}

/// Runs `body` as process 1 of a container, in which only the volume is shared. To kill the result
/// is to kill that process.
Child contained(uid_t user, bool in_group, Callback<void> body) {
  return Child([&] {
    ASSERT_EQ(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET), 0);
    in_child([&] {
      ASSERT_EQ(getpid(), 1);
      ASSERT_EQ(mount("proc", "/proc", "proc", 0, nullptr), 0);
      ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k"), 0);
      ASSERT_EQ(setgroups(in_group ? 1 : 0, &group), 0);
      ASSERT_TRUE(setgid(user) == 0 && setuid(user) == 0);
      prctl(PR_SET_PDEATHSIG, SIGKILL);  // which a change of user clears
      umask(077);
      body();
    });
  });
}

TEST(PoolAtAPath, IsThatFileUntilItsLastUserLeaves) {
  with_volume([] {
    {
      const auto pool = hop::Pool::create(path);
      EXPECT_EQ(pool.address(), path);
      EXPECT_LT(pool.stats().capacity, 32 * mib) << "the default is what the folder holds";
      const auto tensor = counting(pool, {3});
      EXPECT_EQ(hop::Pool::open(path).acquire(tensor.buffer().handle()).size(), 12U);
      EXPECT_ERROR(already_exists, hop::Pool::create(path));
    }
    EXPECT_TRUE(std::filesystem::is_empty("/mnt/pools"));
    const auto large = hop::Pool::create(path, {.capacity = gib});
    EXPECT_ERROR_SAYING(out_of_memory, "/mnt/pools has no room", large.allocate(64 * mib));
  });
}

TEST(PoolAtAPath, InDevShmIsThePoolOfThatName) {
  const PoolName name;
  const auto pool = hop::Pool::create(name.path(), {.capacity = kib});
  EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U);
}

TEST(PoolAtAPath, NamesWhatIsWrongWithIt) {
  EXPECT_ERROR_SAYING(not_found, "no folder /no/such", hop::Pool::create("/no/such/pool"));
  EXPECT_ERROR(not_found, hop::Pool::open("/no/such/pool"));
  EXPECT_ERROR_SAYING(invalid_argument, "not on a tmpfs", hop::Pool::open_or_create("/proc/pool"));
  for (const char* bad : {"", "/", "/dev/shm/", "/dev/shm/..", "shared/pool"}) {
    EXPECT_ERROR_SAYING(invalid_argument, "cannot name a pool", hop::Pool::open_or_create(bad));
  }
  for (const unsigned mode : {660U, 0060U, 0400U}) {
    EXPECT_ERROR_SAYING(invalid_argument, "octal", hop::Pool::create({.mode = mode}));
  }
}

TEST(PoolAtAPath, ReachesAWorkerThatCannotSeeIt) {
  with_volume([] {
    const auto pool = hop::Pool::create(path, for_group);
    ASSERT_TRUE(mount_private_tmpfs(volume, mib));
    hop::Consumer<int> in(pool, "numbers");
    const hop::Workers workers(pool, {.command = script.command({"produce=numbers", "send=7"})});
    EXPECT_EQ(in.try_receive(patience()), 7);
  });
}

TEST(OpenOrCreate, GivesRivalsOnePool) {
  const PoolName name;
  constexpr std::size_t rivals = 4;
  // From the second round on, they also race to replace the dead pool of the last.
  for (int round = 0; round < 10; ++round) {
    const Pipe start;
    const Pipe opened;
    std::vector<Child> children;
    children.reserve(rivals);
    for (std::size_t i = 0; i < rivals; ++i) {
      children.emplace_back([&] {
        start.wait();
        const auto pool = hop::Pool::open_or_create(name, {.capacity = (i + 1) * kib});
        opened.put(pool.stats().capacity);
        stay_until_killed();
      });
    }
    start.put(std::array<char, rivals>{});
    const auto first = opened.get<std::size_t>();
    for (std::size_t i = 1; i < rivals; ++i) ASSERT_EQ(opened.get<std::size_t>(), first);
    ASSERT_EQ(hop::Pool::open(name).stats().participants, rivals + 1);
  }
}

TEST(OpenOrCreate, LeavesAForeignFileAlone) {
  const PoolName name;
  write_file(name.path(), "notes");
  EXPECT_ERROR(incompatible, hop::Pool::open_or_create(name));
  EXPECT_EQ(read_file(name.path()), "notes");
}

/// Sends a tensor to the other side, takes one from it, and outlives it if it can. Then it expects
/// the other's successor to do the same.
void trade(const std::string& own, const std::string& other, const Pipe& progress) {
  const auto pool = hop::Pool::open_or_create(path, for_group);
  hop::Producer<hop::Tensor> out(pool, own);
  for (;;) {
    hop::Consumer<hop::Tensor> in(pool, other);
    out.send(counting(pool, {1000}));
    std::optional<hop::Tensor> tensor;
    // Until the successor has opened the channel, its predecessor's loss is all there is to tell.
    ASSERT_TRUE(eventually([&] {
      try {
        return (tensor = in.try_receive(10ms)).has_value();
      } catch (const hop::Error& error) {
        if (error.code() != hop::Errc::peer_lost) throw;
        return false;
      }
    }));
    const hop::Buffer held = pool.allocate(mib);
    progress.post();
    EXPECT_ERROR(peer_lost, in.try_receive(patience()));
    EXPECT_EQ(tensor.value_or(hop::Tensor()).at<std::int32_t>(999), 999);
    EXPECT_EQ(pool.stats().buffers, 2U) << "the dead one's memory is back";
    if (testing::Test::HasFailure()) return;
    progress.post();
  }
}

TEST(Containers, PassTensorsAndSurviveEachOthersDeaths) {
  with_users([] {
    const Pipe progress;
    const auto host = [&] { trade("requests", "replies", progress); };
    const auto worker = [&] { trade("replies", "requests", progress); };
    const auto meet = [&] { progress.wait(), progress.wait(); };
    Child first_worker = contained(worker_user, true, worker);
    Child first_host = contained(host_user, true, host);
    meet();
    first_worker.kill();
    progress.wait();
    const Child second_worker = contained(worker_user, true, worker);
    meet();
    first_host.kill();
    progress.wait();
    const Child second_host = contained(host_user, true, host);
    meet();
  });
}

TEST(Containers, RefuseAUserOutsideTheGroupOrTheMode) {
  with_users([] {
    const auto refused = [] {
      EXPECT_ERROR_SAYING(invalid_argument, "PoolOptions::mode", hop::Pool::open(path));
      EXPECT_ERROR(invalid_argument, hop::Pool::open_or_create(path, for_group));
      EXPECT_ERROR(already_exists, hop::Pool::create(path, for_group));
    };
    {
      const auto pool = hop::Pool::create(path, for_group);
      contained(worker_user, false, refused).join();
    }
    const auto pool = hop::Pool::create(path, {.capacity = mib});
    contained(worker_user, true, refused).join();
  });
}

TEST(Containers, ReplaceAnotherUsersDeadPoolUnlessTheFolderIsSticky) {
  with_users([] {
    in_child([] {
      const auto pool = hop::Pool::create(path, for_group);
      _exit(0);
    });
    ASSERT_EQ(chmod("/mnt/pools", 03775), 0);
    contained(worker_user, true, [] {
      EXPECT_ERROR_SAYING(already_exists, "sticky", hop::Pool::open_or_create(path, for_group));
    }).join();
    ASSERT_EQ(chmod("/mnt/pools", 02775), 0);
    contained(worker_user, true, [] {
      EXPECT_EQ(hop::Pool::open_or_create(path, {.capacity = kib}).stats().capacity, kib);
    }).join();
  });
}

}  // namespace container
