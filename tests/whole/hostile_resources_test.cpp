// A machine that is short of memory, address space or descriptors, and users who are not root.
// Every limit is faked or set in a child process alone.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>

#include "support/workers.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

// Runs `body` in a child whose /dev/shm is empty and of this size.
void with_shm_of(std::size_t bytes, Callback<void> body) {
  in_child([&] {
    if (!mount_private_tmpfs("/dev/shm", bytes)) GTEST_SKIP() << "needs a private mount namespace";
    body();
  });
}

void fill_shm() {
  std::ofstream hog("/dev/shm/hog", std::ios::app);
  while (hog << std::string(4096, 'x') << std::flush) continue;
}

hop::Pool overbooked_pool() {
  return hop::Pool::create("small", {.capacity = 64 * mib, .allocate_timeout = 20ms});
}

void fill(const hop::Buffer& buffer) { std::fill_n(buffer.data(), buffer.size(), std::byte{1}); }

TEST(SmallShm, RefusesALargeRequestByNameAndGrantsSmallerOnes) {
  with_shm_of(8 * mib, [] {
    const auto pool = overbooked_pool();
    EXPECT_ERROR_SAYING(out_of_memory, "/dev/shm", fill(pool.allocate(16 * mib)));
    EXPECT_EQ(pool.stats().used_bytes, 0U);
    fill(pool.allocate(4 * mib));
    hop::Producer<hop::Tensor>(pool, "frames").send(counting(pool, {2}));
    EXPECT_EQ(values_of(hop::Consumer<hop::Tensor>(pool, "frames").receive().value()),
              (Values{0, 1}));
  });
}

TEST(SmallShm, FailedRequestLeavesItsRoomToOthers) {
  with_shm_of(8 * mib, [] {
    const auto pool = overbooked_pool();
    EXPECT_ERROR(out_of_memory, pool.allocate(16 * mib));
    write_file("/dev/shm/neighbour", std::string(4 * mib, 'x'));
  });
}

TEST(SmallShm, FreePagesElsewhereInThePoolAreGivenUpForALargerRequest) {
  with_shm_of(16 * mib, [] {
    const auto pool = overbooked_pool();
    hop::Buffer first = pool.allocate(8 * mib);
    const hop::Buffer pin = pool.allocate(1);
    first.reset();
    fill(pool.allocate(10 * mib));
    EXPECT_EQ(pool.stats().buffers, 1U);
  });
}

TEST(SmallShm, BoundsTheDefaultCapacityOfANamedPoolAlone) {
  with_shm_of(8 * mib, [] {
    const auto named = hop::Pool::create("small");
    EXPECT_LE(named.stats().capacity, 8 * mib);
    EXPECT_GE(named.stats().capacity, 4 * mib);
    fill(named.allocate(named.stats().capacity));
    fill(hop::Pool::create().allocate(32 * mib));
  });
}

TEST(SmallShm, WhenFullRefusesToCreateAndLeavesNoFile) {
  with_shm_of(mib, [] {
    fill_shm();
    EXPECT_ERROR_SAYING(out_of_memory, "/dev/shm", overbooked_pool());
    EXPECT_ERROR_SAYING(out_of_memory, "/dev/shm", hop::Pool::create("small"));
    EXPECT_FALSE(file_exists("/dev/shm/small"));
  });
}

// Repeats `step` until the pool needs a page that it cannot have.
void expect_to_run_out(Callback<void> step) {
  const auto repeat = [&] {
    for (int i = 0; i < 100'000; ++i) step();
  };
  EXPECT_ERROR_SAYING(out_of_memory, "/dev/shm", repeat());
}

TEST(SmallShm, FilledByAnotherProgramFailsEveryKindOfGrowthCleanly) {
  with_shm_of(8 * mib, [] {
    const auto pool = overbooked_pool();
    hop::Producer<hop::Tensor> out(pool, "frames");
    hop::Consumer<hop::Tensor> in(pool, "frames");
    out.send(counting(pool, {2}, 1));
    const auto shared = counting(pool, {1});
    fill(pool.allocate(2 * mib));
    fill_shm();

    int serial = 0;
    std::vector<hop::Buffer> held;
    const auto other = hop::Pool::open("small");
    expect_to_run_out([&] { hop::Producer<int>(pool, std::to_string(++serial)).send(1); });
    expect_to_run_out([&] { hop::publish(pool, std::to_string(++serial), shared); });
    expect_to_run_out([&] { fill(held.emplace_back(other.allocate(1))); });
    held.clear();
    expect_to_run_out([&] { fill(held.emplace_back(pool.allocate(mib))); });
    EXPECT_EQ(values_of(in.receive().value()), (Values{1, 2}));

    unlink("/dev/shm/hog");
    fill(pool.allocate(mib));
    EXPECT_NO_THROW(hop::Producer<int>(pool, "later").send(1));
  });
}

TEST(SmallShm, TakingTrimmedPagesGivesAnErrorAndNoBusError) {
  with_shm_of(8 * mib, [] {
    const auto pool = overbooked_pool();
    fill(pool.allocate(4 * mib));
    EXPECT_GT(pool.trim(), 0U);
    fill_shm();
    EXPECT_ERROR(out_of_memory, fill(pool.allocate(4 * mib)));
  });
}

using Files = std::vector<std::pair<std::string, std::string>>;

void expect_default_capacity(std::size_t capacity, const std::string& membership,
                             const Files& files) {
  if (emulated()) GTEST_SKIP() << "the emulator may answer for /proc/self itself";
  in_child([&] {
    if (!mount_private_tmpfs("/sys/fs/cgroup", mib))
      GTEST_SKIP() << "needs a private mount namespace";
    write_file("/sys/fs/cgroup/membership", membership);
    if (!mount_private_file("/sys/fs/cgroup/membership", "/proc/self/cgroup")) {
      GTEST_SKIP() << "this kernel lets nothing cover /proc/self/cgroup";
    }
    for (const auto& [path, text] : files) write_file("/sys/fs/cgroup/" + path, text);
    EXPECT_EQ(hop::Pool::create().stats().capacity, capacity) << membership;
  });
}

TEST(Cgroup, LimitOfVersion2HalvesIntoTheDefaultCapacity) {
  expect_default_capacity(128 * mib, "0::/\n", {{"memory.max", "268435456\n"}});
  expect_default_capacity(
      64 * mib, "0::/pod/app\n",
      {{"pod/memory.max", "268435456\n"}, {"pod/app/memory.max", "134217728\n"}});
}

TEST(Cgroup, LimitOfAnAncestorCountsToo) {
  expect_default_capacity(128 * mib, "0::/pod/app\n",
                          {{"pod/memory.max", "268435456\n"}, {"pod/app/memory.max", "max\n"}});
}

TEST(Cgroup, LimitOfVersion1HalvesIntoTheDefaultCapacity) {
  const std::string membership = "5:cpu,cpuacct:/other\n4:memory:/docker/app\n0::/\n";
  expect_default_capacity(128 * mib, membership,
                          {{"memory/docker/app/memory.limit_in_bytes", "268435456\n"}});
  // A container sees its own group as the root, but is told the path that the host sees.
  expect_default_capacity(128 * mib, membership, {{"memory/memory.limit_in_bytes", "268435456\n"}});
}

TEST(Cgroup, WithoutAReadableLimitLeavesHalfOfMemory) {
  const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const std::size_t half = memory / 2 / mib * mib;
  expect_default_capacity(half, "0::/\n", {{"memory.max", "max\n"}});
  expect_default_capacity(half, "4:memory:/\n",
                          {{"memory/memory.limit_in_bytes", "9223372036854771712\n"}});
  expect_default_capacity(half, "nonsense\n\n:\n0::/", {{"memory.max", ""}});
}

void set_soft_limit(int resource, std::size_t value) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(resource, &limit), 0);
  limit.rlim_cur = value;
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

TEST(AddressSpace, LimitShrinksTheDefaultAndRefusesMoreByName) {
  if (sanitized || emulated())
    GTEST_SKIP() << "RLIMIT_AS breaks sanitizers, and emulators ignore it";
  const auto large = small_pool(4 * gib);
  const std::string address = large.address();
  in_child([&] {
    set_soft_limit(RLIMIT_AS, address_space_in_use() + gib);
    EXPECT_ERROR_SAYING(out_of_memory, "RLIMIT_AS", small_pool(2 * gib));
    EXPECT_ERROR_SAYING(out_of_memory, "RLIMIT_AS", hop::Pool::open(address));
    for (int i = 0; i < 5; ++i) {
      const auto pool = hop::Pool::create();
      EXPECT_GE(pool.stats().capacity, 128 * mib);
      EXPECT_LT(pool.stats().capacity, gib);
      fill(pool.allocate(mib));
    }
    set_soft_limit(RLIMIT_AS, address_space_in_use() + 64 * mib);
    EXPECT_ERROR_SAYING(out_of_memory, "RLIMIT_AS", hop::Pool::create());
  });
  EXPECT_EQ(large.stats().participants, 1U);
}

TEST(FileSize, LimitGivesAnErrorAndNoSignal) {
  in_child([] {
    // The child's own output may go to a file, so the limit is generous.
    set_soft_limit(RLIMIT_FSIZE, gib);
    EXPECT_ERROR_SAYING(limit_exceeded, "ulimit -f", small_pool(2 * gib));
  });
}

// Allows one more descriptor at a time until `use` works. Until then it must fail cleanly.
void expect_to_cope_with_few_descriptors(Callback<void> use) {
  const std::size_t before = open_descriptors();
  set_soft_limit(RLIMIT_NOFILE, 128);
  std::vector<int> hogs;
  for (int hog = 0; (hog = dup(STDERR_FILENO)) >= 0;) hogs.push_back(hog);
  std::size_t spare = 0;
  for (; spare < 12; ++spare) {
    try {
      use();
      break;
    } catch (const hop::Error& error) {
      EXPECT_TRUE(error.code() == hop::Errc::limit_exceeded) << spare << " spare: " << error.what();
    }
    close(hogs.back());
    hogs.pop_back();
  }
  for (const int hog : hogs) close(hog);
  EXPECT_TRUE(spare > 0 && spare < 12) << spare;
  EXPECT_EQ(open_descriptors(), before);
}

TEST(FewDescriptors, FailCreateOpenAndWorkersCleanly) {
  if (sanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const PoolName name;
  in_child([&] {
    expect_to_cope_with_few_descriptors([] { small_pool(); });
    expect_to_cope_with_few_descriptors(
        [&] { static_cast<void>(hop::Pool::create(name, {.capacity = mib})); });
    EXPECT_FALSE(file_exists(name.path()));
    const auto pool = hop::Pool::create(name, {.capacity = mib});
    expect_to_cope_with_few_descriptors([&] { static_cast<void>(hop::Pool::open(name)); });
    EXPECT_EQ(pool.stats().participants, 1U);
    expect_to_cope_with_few_descriptors(
        [&] { hop::Workers(pool, {.command = {"true"}, .count = 2}).wait(); });
    EXPECT_TRUE(is_childless());
  });
}

TEST(FewDescriptors, NoneAreNeededToUseAPoolOrToNoticeADeath) {
  if (sanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const auto pool = small_pool();
  const std::string address = pool.address();
  const Pipe ready;
  Child producer([&] {
    const hop::Producer<int> out(hop::Pool::open(address), "numbers");
    ready.post();
    stay_until_killed();
  });
  ready.wait();
  Child consumer([&] {
    const auto mine = hop::Pool::open(address);
    set_soft_limit(RLIMIT_NOFILE, 0);
    hop::Consumer<int> in(mine, "numbers");
    fill(mine.allocate(mib));
    EXPECT_FALSE(in.try_receive(120ms));
    ready.post();
    EXPECT_ERROR(peer_lost, in.receive());
  });
  ready.wait();
  producer.kill();
  consumer.join();
}

TEST(ClosedStandardStreams, NeverBecomeThePoolsDescriptor) {
  const PoolName name;
  in_child([&] {
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    const auto pool = hop::Pool::create(name, {.capacity = mib});
    const auto unnamed = small_pool();
    // A log line would otherwise be written over the start of the pool.
    EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
    EXPECT_EQ(fcntl(STDERR_FILENO, F_GETFD), -1);
  });
}

constexpr uid_t nobody = 65'534;

TEST(PlainUser, NeedsNoPrivilegeWhateverTheUmask) {
  const PoolName name;
  in_child([&] {
    if (geteuid() == 0 && !become_user(nobody)) GTEST_SKIP() << "cannot give up root";
    umask(0777);
    for (const auto& pool : {hop::Pool::create(name, {.capacity = mib}), small_pool()}) {
      const std::string address = pool.address();
      in_child([&] {
        const auto mine = hop::Pool::open(address);
        hop::Producer<hop::Tensor>(mine, "frames").send(counting(mine, {2}));
      });
      EXPECT_EQ(values_of(hop::Consumer<hop::Tensor>(pool, "frames").receive().value()),
                (Values{0, 1}));
      hop::Workers(pool, {.command = {"/bin/true"}}).wait();
    }
    EXPECT_FALSE(file_exists(name.path()));
  });
}

TEST(PlainUser, IsToldAMissingWorkerFromAForbiddenOne) {
  if (emulated()) GTEST_SKIP() << "the emulator's vfork does not share memory";
  const PoolName folder;
  ASSERT_EQ(mkdir(folder.path().c_str(), 0), 0);
  in_child([&] {
    if (geteuid() == 0 && !become_user(nobody)) GTEST_SKIP() << "cannot give up root";
    setenv("PATH", (folder.path() + ":/etc").c_str(), 1);
    EXPECT_ERROR(not_found, hop::Workers(small_pool(), {.command = {"no-such-worker"}}));
    EXPECT_ERROR_SAYING(invalid_argument, "denied",
                        hop::Workers(small_pool(), {.command = {"passwd"}}));
  });
  EXPECT_EQ(rmdir(folder.path().c_str()), 0);
}

TEST(PlainUser, CannotOpenOrReplaceThePoolOfAnother) {
  const PoolName name;
  const auto named = hop::Pool::create(name, {.capacity = mib});
  const auto unnamed = small_pool();
  const std::string address = unnamed.address();
  in_child([&] {
    if (geteuid() != 0 || !become_user(nobody)) GTEST_SKIP() << "only root can become another user";
    EXPECT_THROW(static_cast<void>(hop::Pool::open(name)), hop::Error);
    EXPECT_THROW(static_cast<void>(hop::Pool::open(address)), hop::Error);
    EXPECT_ERROR(already_exists, hop::Pool::create(name, {.capacity = mib}));
  });
  EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U);
}

}  // namespace
