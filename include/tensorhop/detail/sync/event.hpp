#pragma once

#include <tensorhop/detail/os/cpu.hpp>
#include <tensorhop/detail/sync/deadline.hpp>

namespace tensorhop::detail {

/// Something to sleep on, in shared memory.
///
/// A sleeper sets the low bit and then checks its condition; a waker changes the condition and
/// then reads the bit. Both are sequentially consistent, so one sees the other. Waking clears the
/// bit and wakes all, so a dead sleeper swallows nothing and costs one system call.
class Event {
 public:
  void notify() noexcept {
    if ((word_.load() & 1) != 0) [[unlikely]]
      wake();
  }

  /// Announces a sleeper. The result is for `sleep`.
  std::uint32_t arm() noexcept { return word_.fetch_or(1) | 1; }

  void sleep(std::uint32_t armed, nanoseconds limit) const noexcept {
    futex_wait(word_, armed, limit);
  }

  /// If so, the waker probably cannot run while this thread spins.
  [[nodiscard]] bool last_woken_from_this_cpu() const noexcept {
    return waker_cpu_.load() == current_cpu();
  }

 private:
  [[gnu::noinline]] void wake() noexcept {
    waker_cpu_.store(current_cpu());
    const std::uint32_t word = word_.load();
    if ((word & 1) != 0 && word_.replace(word, word + 1)) futex_wake_all(word_);
  }

  Shared<std::uint32_t> word_;
  Shared<std::uint32_t> waker_cpu_;
};
static_assert(sizeof(Event) == 8);

/// The one way to sleep. Returns false if the deadline ends first. `look(time)` may throw.
template <class Look>
bool sleep_until(Event& event, Deadline& deadline, Look look) {
  const std::stop_callback on_stop(deadline.token(), [&event] { event.notify(); });
  for (;;) {
    // The bit is set only before a real sleep: a poller must not make its peer call the kernel.
    const nanoseconds time = now();
    if (look(time) == over) return true;
    if (deadline.left(time) == over) return false;
    const std::uint32_t armed = event.arm();
    const nanoseconds pause = look(time);
    if (pause == over) return true;
    const nanoseconds limit = std::min(pause, deadline.left(time));
    if (limit != over) event.sleep(armed, limit);
  }
}

}  // namespace tensorhop::detail
