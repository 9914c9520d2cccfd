#include "crash/trial.hpp"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <functional>

namespace crash {
namespace {

using Hook = std::function<void(const void*, std::size_t)>;

std::atomic<const Hook*> hook{nullptr};
std::atomic<std::uint64_t> yields{0};

/// A copy of a pool's metadata that only announced writes may differ from.
class Shadow {
 public:
  Shadow(int file, std::uint64_t size)
      : file_(file), size_(size), live_(hop::detail::File(dup(file)), size), copy_(size) {
    for_each_page([&](std::uint64_t at) { std::memcpy(&copy_[at], live_.data() + at, page); });
  }

  /// The victim has mapped the pool elsewhere, so addresses agree only within a page.
  void allow(const void* written, std::size_t count) {
    std::optional<std::uint64_t> start;
    for_each_page([&](std::uint64_t first) {
      if (std::memcmp(&copy_[first], live_.data() + first, page) == 0) return;
      for (std::uint64_t at = first; at < first + page; at += 8) {
        if (std::memcmp(&copy_[at], live_.data() + at, 8) == 0) continue;
        for (std::uint64_t byte = at; byte < at + 8; ++byte) {
          if (std::exchange(copy_[byte], live_.data()[byte]) == live_.data()[byte]) continue;
          if (!start) start = byte - (byte - reinterpret_cast<std::uintptr_t>(written)) % page;
          ASSERT_LT(byte - *start, count) << "a write at offset " << byte << " bypassed step()";
        }
      }
    });
  }

 private:
  static constexpr std::uint64_t page = 4096;

  /// Reading a hole would fill it.
  template <class Visit>
  void for_each_page(Visit visit) const {
    for (off_t at = 0; (at = lseek(file_, at, SEEK_DATA)) >= 0;) {
      for (const off_t end = lseek(file_, at, SEEK_HOLE); at < end; at += off_t{page}) {
        if (static_cast<std::uint64_t>(at) >= size_) return;
        visit(static_cast<std::uint64_t>(at));
      }
    }
  }

  int file_;
  std::uint64_t size_;
  hop::detail::Mapping live_;
  hop::detail::SparseArray<std::byte> copy_;
};

/// Whether a write belongs to the pool's probe, which falls due by the clock.
bool is_timekeeping(const void* written) {
  using hop::detail::Header;
  const auto* byte = static_cast<const std::byte*>(written);
  if (byte == nullptr) return false;
  const std::byte* page = byte - reinterpret_cast<std::uintptr_t>(byte) % 4096;
  const auto offset = static_cast<std::size_t>(byte - page) - offsetof(Header, lookout);
  return (offset == offsetof(hop::detail::Lookout, next_probe) ||
          (offset >= offsetof(hop::detail::Lookout, sleeps) &&
           offset < sizeof(hop::detail::Lookout))) &&
         std::memcmp(page, &hop::detail::pool_magic, sizeof hop::detail::pool_magic) == 0;
}

/// Returns the child's CLD_ code once it has stopped or ended; else 0, with WNOHANG.
int fate_of(pid_t pid, int flags = 0) {
  siginfo_t info{};
  while (waitid(P_PID, static_cast<id_t>(pid), &info, WEXITED | WSTOPPED | WNOWAIT | flags) != 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "waitid");
  }
  if (info.si_pid == 0) return 0;
  return info.si_code == CLD_KILLED && info.si_status != SIGKILL ? CLD_DUMPED : info.si_code;
}

class Totals : public testing::Environment {
 public:
  void TearDown() override {
    std::printf("in all: %zu scenarios, %zu steps, %zu kills, %zu stops\n", scenarios, steps, kills,
                stops);
  }

  std::size_t scenarios = 0, steps = 0, kills = 0, stops = 0;
};

auto* const totals = static_cast<Totals*>(testing::AddGlobalTestEnvironment(new Totals));

/// A stop under a lock costs the survivors 20 ms asleep, so several points are tried at once.
constexpr std::uint64_t lanes = 6;

struct Lane {
  std::uint64_t point, kills, stops;
  Fate fate;
  bool passed;
};

void run_lane(void (*scenario)(Trial&), Plan plan, std::uint64_t first, std::uint64_t steps,
              Lane& lane) {
  // Forking is slow under a sanitizer or an emulator, so those try a sample.
  const std::uint64_t stride = support::sanitized || support::emulated() ? 11 : 1;
  for (lane.point = 1 + first * stride; lane.point <= steps; lane.point += lanes * stride) {
    for (const Fate fate : {Fate::killed, Fate::unnoticed, Fate::stopped}) {
      if (fate == Fate::unnoticed && !plan.unnoticed) continue;
      support::set_time_limit(support::patience());
      Trial trial(plan, lane.fate = fate, lane.point);
      scenario(trial);
      const bool reached = trial.steps() >= lane.point;
      EXPECT_TRUE(reached || plan.concurrent) << "the steps differ from run to run";
      if (testing::Test::HasFailure()) return;
      if (reached) ++(fate == Fate::stopped ? lane.stops : lane.kills);
    }
  }
  lane.passed = true;
}

}  // namespace

void Trial::play(Action victim, Action meanwhile, std::optional<Action> prompt) {
  support::Child child(victim);
  const auto await = [&] {
    while (prompt && fate_of(child.pid(), WNOHANG) == 0) {
      if (board_->watching && support::process_state(child.pid()) == 'S') (*prompt)();
      usleep(100);
    }
    return fate_of(child.pid());
  };
  const int code = await();
  died_ = code == CLD_KILLED;
  if (code == CLD_STOPPED) meanwhile();
  if (prompt) (*prompt)();
  if (died_) return child.kill();
  child.resume();
  await();
  child.join();
}

void Trial::watch(Action operation) const {
  std::optional<Shadow> shadow;
  if (fate_ == Fate::spared && guarded_file_ >= 0) shadow.emplace(guarded_file_, guarded_bytes_);
  const Hook count = [&](const void* written, std::size_t bytes) {
    if (shadow) shadow->allow(written, bytes);
    if (!plan_.concurrent && is_timekeeping(written)) return;  // The count must not vary.
    if (++board_->steps != point_) return;
    if (testing::Test::HasFailure()) _exit(1);
    static_cast<void>(raise(fate_ == Fate::stopped ? SIGSTOP : SIGKILL));
  };
  const hop::detail::ScopeExit unhook([] { hook = nullptr; });
  hook = &count;
  board_->watching = true;
  operation();
  if (shadow) shadow->allow(nullptr, 0);
}

void Trial::guard(const hop::Pool& pool) {
  if (plan_.concurrent) return;
  const hop::detail::Region& region = hop::detail::attachment_of(pool).region;
  guarded_file_ = region.file().descriptor();
  guarded_bytes_ = region.layout().payload_arena;
}

void try_every_step(void (*scenario)(Trial&), Plan plan) {
  support::set_time_limit(std::chrono::seconds(240));
  Trial census(plan, Fate::spared, 0);
  scenario(census);
  const std::uint64_t steps = census.steps();
  ASSERT_FALSE(testing::Test::HasFailure()) << "the scenario fails with no signal at all";
  ASSERT_NE(steps, 0U);

  const Board<std::array<Lane, lanes>> board;
  std::vector<support::Child> children;
  for (std::uint64_t index = 0; index < lanes; ++index) {
    children.emplace_back([&] { run_lane(scenario, plan, index, steps, (*board)[index]); });
  }
  for (support::Child& child : children) child.reap();
  std::size_t kills = 0;
  std::size_t stops = 0;
  for (const Lane& lane : *board) {
    constexpr std::array fates{"nothing", "a kill", "an unnoticed kill", "a stop"};
    EXPECT_TRUE(lane.passed) << "with " << fates.at(static_cast<std::size_t>(lane.fate))
                             << " after step " << lane.point << " of " << steps;
    kills += lane.kills;
    stops += lane.stops;
  }
  std::printf("%zu steps, %zu kills, %zu stops\n", steps, kills, stops);
  ++totals->scenarios;
  totals->steps += steps;
  totals->kills += kills;
  totals->stops += stops;
}

void kill_when(support::Callback<bool> condition, Action body) {
  support::Child child([&] {
    const Hook kill = [&](const void*, std::size_t) {
      if (condition()) static_cast<void>(raise(SIGKILL));
    };
    hook = &kill;
    body();
  });
  EXPECT_EQ(fate_of(child.pid()), CLD_KILLED) << "the condition never held";
}

std::uint64_t lock_waits() { return yields; }

void without_waiting(Action body) {
  const std::uint64_t before = lock_waits();
  body();
  EXPECT_EQ(lock_waits(), before) << "it waited for a lock";
}

}  // namespace crash

void tensorhop::detail::step(const void* written, std::size_t count) noexcept {
  if (const crash::Hook* hook = crash::hook) (*hook)(written, count);
}

// Whoever waits for a shared lock yields before the first nap, and nothing else in the library
// does.
extern "C" int sched_yield() noexcept {
  ++crash::yields;
  return static_cast<int>(syscall(SYS_sched_yield));
}
