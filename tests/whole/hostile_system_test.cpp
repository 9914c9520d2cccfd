// Systems that lack a call, and programs that lock their memory.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include <filesystem>
#include <tensorhop/detail/opening/pinning.hpp>

#include "support/tensors.hpp"

namespace hostile_system {

using namespace support;

/// Has the kernel answer this process as gVisor does, if it sets `flags` in that argument of
/// `call`.
bool refuse(std::uint32_t call, std::uint32_t argument, std::uint32_t flags, std::uint32_t error) {
  const auto argument_at = static_cast<std::uint32_t>(offsetof(seccomp_data, args)) + 8 * argument;
  std::array<sock_filter, 6> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, call},
                                    {BPF_LD | BPF_W | BPF_ABS, 0, 0, argument_at},
                                    {BPF_JMP | BPF_JSET | BPF_K, 0, 1, flags},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | error},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog program{steps.size(), steps.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

std::size_t files_in_dev_shm() { return hop::detail::names_in("/dev/shm").size() - 2; }

TEST(Sandbox, NamesAPoolWithoutTemporaryFilesAndLeavesNothing) {
  in_child([] {
    if (!mount_private_tmpfs("/dev/shm", 16 * mib)) GTEST_SKIP() << "needs a private /dev/shm";
    if (!refuse(SYS_openat, 2, O_TMPFILE & ~O_DIRECTORY, EOPNOTSUPP)) GTEST_SKIP() << "no seccomp";
    write_file("/dev/shm/.tensorhop-draft-1", "");
    write_file("/dev/shm/.tensorhop-draft-2", "");
    const std::array<timeval, 2> long_ago{};
    ASSERT_EQ(utimes("/dev/shm/.tensorhop-draft-1", long_ago.data()), 0);
    {
      const auto pool = hop::Pool::create("vision");
      EXPECT_TRUE(std::filesystem::remove("/dev/shm/.tensorhop-draft-2")) << "it may be in use";
      EXPECT_EQ(files_in_dev_shm(), 1U);
      EXPECT_EQ(hop::Pool::open("vision").stats().participants, 2U);
    }
    EXPECT_EQ(files_in_dev_shm(), 0U);
  });
}

TEST(Sandbox, TrimsNothingWithoutHolePunching) {
  in_child([] {
    if (!refuse(SYS_fallocate, 1, FALLOC_FL_PUNCH_HOLE, EOPNOTSUPP)) GTEST_SKIP() << "no seccomp";
    const auto pool = hop::Pool::create({.capacity = 8 * mib});
    pool.allocate(8 * mib).reset();
    EXPECT_EQ(pool.trim(), 0U);
    EXPECT_TRUE(pool.try_allocate(8 * mib));
  });
}

TEST(Sandbox, PinsAPoolOrSaysThatItDoesNotFitWithoutAdviceToPopulate) {
  in_child([] {
    if (!mount_private_tmpfs("/dev/shm", 16 * mib)) GTEST_SKIP() << "needs a private /dev/shm";
    constexpr std::uint32_t advice_from_16_on = 16;
    if (!refuse(SYS_madvise, 2, advice_from_16_on, EINVAL)) GTEST_SKIP() << "no seccomp";
    const auto fits = hop::Pool::create("fits", {.capacity = 8 * mib});
    const auto second = hop::Pool::create("second", {.capacity = 8 * mib});
    hop::detail::pin_payload(hop::detail::attachment_of(fits));
    EXPECT_GE(fits.stats().committed_bytes, 8 * mib);
    EXPECT_ERROR_SAYING(out_of_memory, "has no room",
                        hop::detail::pin_payload(hop::detail::attachment_of(second)));
  });
}

TEST(Sandbox, APoolsOwnCountOfItsMemoryIsTheKernels) {
  const auto pool = hop::Pool::create({.capacity = gib});
  const hop::Buffer held = pool.allocate(5 * mib);
  const hop::detail::Region& region = hop::detail::attachment_of(pool).region;
  EXPECT_NEAR(static_cast<double>(region.recorded_bytes()),
              static_cast<double>(region.file().committed_bytes()), 64.0 * kib);
}

std::size_t resident_bytes() {
  const std::string text = read_file("/proc/self/statm");
  return std::stoull(text.substr(text.find(' '))) * hop::detail::page_size();
}

TEST(LockedMemory, APoolTakesOnlyWhatItUses) {
  if (emulated() || sanitized) GTEST_SKIP() << "needs the kernel's own mlockall";
  for (const bool limited : {false, true}) {
    in_child([limited] {
      const rlim_t bytes = limited ? 8 * mib : RLIM_INFINITY;
      const rlimit limit{bytes, bytes};
      // Where the limit cannot be raised, root is not bound by it.
      if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 && limited) GTEST_SKIP() << "`ulimit -l` is low";
      ASSERT_TRUE(!limited || geteuid() != 0 || become_user(61000));
      const std::size_t before = resident_bytes();
      if (mlockall(MCL_FUTURE) != 0) GTEST_SKIP() << "may not lock memory";
      const auto pool = hop::Pool::create({.capacity = 256 * mib});
      EXPECT_LT(pool.stats().committed_bytes, mib);
      EXPECT_LT(resident_bytes(), before + 8 * mib);
      const auto tensor = counting(pool, {4 * mib});
      EXPECT_EQ(tensor.at<std::int32_t>(4 * mib - 1), static_cast<int>(4 * mib) - 1);
      const hop::Buffer huge = pool.allocate(2 * mib, 2 * mib);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(huge.data()) % (2 * mib), 0U);
      pool.allocate(8 * mib).reset();
      EXPECT_GE(pool.trim(), 8 * mib);
    });
  }
}

}  // namespace hostile_system
