#pragma once

#include <optional>
#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/detail/os/cpu.hpp>
#include <tensorhop/detail/sync/deadline.hpp>

namespace tensorhop::detail {

/// Something to sleep on, in shared memory.
///
/// One word holds a count of sleepers and, in its low half, the sequence number that they sleep on.
/// A sleeper raises the count and then checks its condition. A waker changes the condition and then
/// reads the count. Both are sequentially consistent, so one of them sees the other.
///
/// The kernel keeps the queue, and takes a thread out of it when that is killed or stopped. So a
/// wake goes to a thread that can run. The count is never too low. It is too high after such a
/// death, until a wake finds nobody and clears it.
class Event {
 public:
  [[nodiscard]] bool has_sleepers() const noexcept { return word_.load() >= one_sleeper; }

  void notify_one() noexcept {
    if (has_sleepers()) [[unlikely]]
      wake_one();
  }

  void notify_all() noexcept {
    if (has_sleepers()) [[unlikely]]
      wake_all();
  }

  /// Wakes the thread that sleeps with this tag, and any others that share it.
  void interrupt(FutexTag tag) noexcept {
    if (advance([](std::uint64_t sleepers) { return sleepers; })) futex_wake_all(word_, tag);
  }

  /// Announces a sleeper. The result is for `sleep` and `disarm`.
  [[nodiscard]] std::uint32_t arm() noexcept {
    if (word_.load() >> 63 != 0) wake_all();  // The count must not wrap round.
    return static_cast<std::uint32_t>(word_.fetch_add(one_sleeper));
  }

  /// Returns true if it was woken, and then must not `disarm`: its waker has counted one sleeper
  /// off, even if this one armed later and went first by its real-time priority.
  [[nodiscard]] bool sleep(std::uint32_t armed, nanoseconds limit, FutexTag tag) const noexcept {
    return futex_wait(word_, armed, limit, tag);
  }

  /// Takes the announcement back, unless a wake since then may have counted it off.
  void disarm(std::uint32_t armed) noexcept {
    for (;;) {
      const std::uint64_t word = word_.load();
      if (static_cast<std::uint32_t>(word) != armed || word < one_sleeper) return;
      if (word_.replace(word, word - one_sleeper)) return;
    }
  }

  /// If so, the waker probably cannot run while this thread spins.
  [[nodiscard]] bool last_woken_from_this_cpu() const noexcept {
    return waker_cpu_.load() == current_cpu();
  }

 private:
  friend constexpr std::uint64_t pool_digest() noexcept;

  static constexpr std::uint64_t one_sleeper = std::uint64_t{1} << 32;

  /// If there are sleepers, moves the sequence on and leaves `remaining(sleepers)` of them. The
  /// result is the new word.
  template <class Remaining>
  std::optional<std::uint64_t> advance(Remaining remaining) noexcept {
    for (std::uint64_t word = word_.load(); word >= one_sleeper; word = word_.load()) {
      const std::uint64_t next =
          remaining(word / one_sleeper) * one_sleeper + (word + 1) % one_sleeper;
      if (word_.replace(word, next)) return next;
    }
    return std::nullopt;
  }

  [[gnu::noinline]] void wake_one() noexcept {
    waker_cpu_.store(current_cpu());
    const auto word = advance([](std::uint64_t sleepers) { return sleepers - 1; });
    if (!word || futex_wake_one(word_)) return;
    // Nobody was asleep, and those who armed before have an old sequence. The swap fails if
    // anybody has armed since.
    if (*word >= one_sleeper) word_.replace(*word, *word % one_sleeper);
  }

  [[gnu::noinline]] void wake_all() noexcept {
    waker_cpu_.store(current_cpu());
    if (advance([](std::uint64_t) { return std::uint64_t{0}; })) futex_wake_all(word_);
  }

  Shared<std::uint64_t> word_;
  Shared<std::uint32_t> waker_cpu_;
};
static_assert(sizeof(Event) == 16);

/// The one way to sleep. Returns false if the deadline ends first. `look(time)` may throw, and
/// `longest(time)` bounds a sleep that is about to begin.
///
/// It always looks once more after a sleep, so a wake is not lost to a deadline that ends then.
template <class Look, class Longest>
bool sleep_until(Event& event, Deadline& deadline, Look look, Longest longest) {
  const FutexTag tag = own_futex_tag();
  const std::stop_callback on_stop(deadline.token(), [&event, tag] { event.interrupt(tag); });
  for (;;) {
    // It arms only before a real sleep: a poller must not make its peer call the kernel.
    const nanoseconds time = now();
    if (look(time) == over) return true;
    if (deadline.left(time) == over) return false;
    const std::uint32_t armed = event.arm();
    bool woken = false;
    const ScopeExit disarm([&] {
      if (!woken) event.disarm(armed);
    });
    const nanoseconds pause = look(time);
    if (pause == over) return true;
    const nanoseconds limit = std::min(pause, deadline.left(time));
    if (limit != over) woken = event.sleep(armed, std::min(limit, longest(time)), tag);
  }
}

template <class Look>
bool sleep_until(Event& event, Deadline& deadline, Look look) {
  return sleep_until(event, deadline, look, [](nanoseconds) { return 2 * tick; });
}

}  // namespace tensorhop::detail
