// What a worker, or a program that a callback starts, gets from its host; and that it ends with it.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>

#include "support/workers.hpp"

namespace workers_launch {

using namespace std::chrono_literals;
using namespace support;
using hop::detail::File;
namespace fs = std::filesystem;

struct Launch : testing::Test {
  hop::Pool pool = small_pool();

  static hop::WorkerOptions idle() {
    return {.command = script.command({"ready", "stay"}), .max_restarts = 5};
  }

  /// Returns the new worker's folder in /proc.
  static fs::path restart(const hop::Workers& workers) {
    const std::size_t before = workers.status().at(0).restarts;
    kill_worker(workers, 0);
    EXPECT_TRUE(eventually([&] {
      const hop::WorkerStatus status = workers.status().at(0);
      return status.restarts > before && status.ready;
    }));
    return "/proc/" + std::to_string(workers.status().at(0).pid);
  }

  /// Two ends that a child would inherit.
  static std::array<File, 2> connection() {
    std::array<int, 2> ends{-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    return {File(ends[0]), File(ends[1])};
  }

  static bool hangs_up(const File& end, std::chrono::milliseconds within) {
    return becomes_readable(end.descriptor(), within);
  }
};

TEST_F(Launch, ALaterWorkerGetsNoDescriptorThatTheHostHasOpenedSince) {
  for (int way = 0; way < 3; ++way) {
    hop::Workers workers(pool, idle());
    auto ends = connection();
    if (way == 0) restart(workers);
    if (way == 1) workers.resize(2);
    if (way == 2) workers.replace(idle());
    ends[0] = File();
    EXPECT_TRUE(hangs_up(ends[1], 0ms)) << way;
  }
}

TEST_F(Launch, ARestartGetsADescriptorOnlyWhileItIsOpenOnTheSameFile) {
  auto kept = connection();
  const auto reused = connection();
  const hop::Workers workers(pool, idle());
  auto other = connection();
  const int number = reused[0].descriptor();
  ASSERT_EQ(dup2(other[0].descriptor(), number), number);
  const fs::path descriptors = restart(workers) / "fd";
  EXPECT_TRUE(hangs_up(reused[1], 0ms)) << "the host holds a duplicate";
  const std::string name = fs::read_symlink(File::path_of(number));
  for (const auto& entry : fs::directory_iterator(descriptors)) {
    std::error_code closed_meanwhile;
    EXPECT_NE(fs::read_symlink(entry, closed_meanwhile), name);
  }
  kept[0] = File();
  EXPECT_FALSE(hangs_up(kept[1], 0ms));
}

TEST_F(Launch, ARestartGetsTheFirstStartsProgramAndFolder) {
  const PoolName name;
  const fs::path folder = name.path() + ".folder";
  const hop::detail::ScopeExit tidy([&] { fs::remove_all(folder); });
  write_file(folder / "first/bin/launcher", "#!/bin/sh\nexec \"$@\"\n");
  write_file(folder / "second/bin/launcher", "#!/bin/sh\nexit 9\n");
  for (const char* each : {"first/bin/launcher", "second/bin/launcher"}) {
    fs::permissions(folder / each, fs::perms::owner_all);
  }
  if (access((folder / "first/bin/launcher").c_str(), X_OK) != 0) GTEST_SKIP() << "noexec";
  for (const char* program : {"launcher", "bin/launcher"}) {
    in_child([&] {
      const auto move_to = [&](const char* place) {
        fs::current_path(folder / place);
        const std::string path = (folder / place / "bin").string() + ":/usr/bin:/bin";
        setenv("PATH", path.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
      };
      hop::WorkerOptions options = idle();
      options.command.insert(options.command.begin(), program);
      move_to("first");
      const hop::Workers workers(small_pool(), options);
      move_to("second");
      EXPECT_TRUE(fs::equivalent(restart(workers) / "cwd", folder / "first"));
    });
  }
}

TEST_F(Launch, TheLibraryTakesNoStandardDescriptor) {
  const Pipe taken;
  Child([&] {
    for (int number = 0; number <= STDERR_FILENO; ++number) close(number);
    const auto own = small_pool();
    hop::Workers workers(own, idle());
    workers.resize(2);
    int count = 0;
    for (int number = 0; number <= STDERR_FILENO; ++number) {
      count += fcntl(number, F_GETFD) >= 0 ? 1 : 0;
    }
    taken.put(count);
  }).join();
  EXPECT_EQ(taken.get<int>(), 0);
}

TEST_F(Launch, ACallbackHasTheSignalMaskOfTheProgram) {
  const auto blocked = [] {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return std::pair(sigismember(&mask, SIGTERM), sigismember(&mask, SIGUSR1));
  };
  in_child([&] {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &one, nullptr);
    const auto own = small_pool();
    std::vector<std::pair<int, int>> seen;
    hop::Workers(
        own, {.command = {"true"},
              .environment =
                  [&](std::size_t) {
                    seen.push_back(blocked());
                    return std::map<std::string, std::string>();
                  },
              .on_exit = [&](std::size_t, const hop::WorkerStatus&) { seen.push_back(blocked()); }})
        .wait();

    hop::Server<int, int> server(own, "service");
    std::promise<std::pair<int, int>> in_on_ready;
    auto future = hop::Client<int, int>(own, "service").submit(1);
    future.on_ready([&] { in_on_ready.set_value(blocked()); });
    server.accept()->reply(1);
    seen.push_back(in_on_ready.get_future().get());
    EXPECT_EQ(seen, std::vector(3, std::pair(0, 1)));
  });
}

/// The host also forks a child that lives on, with all its descriptors.
void expect_to_end_with_its_host(const Arguments& wrapper) {
  auto ends = Launch::connection();
  const auto release = Launch::connection();
  const Pipe started;
  Child host([&] {
    const auto pool = small_pool();
    hop::WorkerOptions options = Launch::idle();
    options.command.insert(options.command.begin(), wrapper.begin(), wrapper.end());
    fcntl(release[0].descriptor(), F_SETFD, FD_CLOEXEC);
    const hop::Workers workers(pool, options);
    ends[0] = File();
    if (fork() == 0) {
      close(release[0].descriptor());
      Launch::hangs_up(release[1], patience());
      _exit(0);
    }
    started.post();
    stay_until_killed();
  });
  started.wait();
  ends[0] = File();
  EXPECT_FALSE(Launch::hangs_up(ends[1], 0ms));
  host.kill();
  EXPECT_TRUE(Launch::hangs_up(ends[1], patience() / 2));
}

TEST_F(Launch, AWorkerEndsWithItsHostBehindAShell) {
  expect_to_end_with_its_host({"sh", "-c", "\"$@\"; exit", "sh"});
}

TEST_F(Launch, AWorkerEndsWithItsHostInASessionOfItsOwn) {
  expect_to_end_with_its_host({"setsid", "--fork", "--wait"});
}

TEST_F(Launch, AWorkerEndsWithItsHostInAPidNamespace) {
  const Arguments wrapper{"unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"};
  try {
    hop::WorkerOptions trial{.command = wrapper};
    trial.command.emplace_back("true");
    hop::Workers(pool, trial).wait();
  } catch (const hop::Error& error) {
    GTEST_SKIP() << error.what();
  }
  expect_to_end_with_its_host(wrapper);
}

}  // namespace workers_launch
