#pragma once

#include <atomic>
#include <optional>
#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

/// How one endpoint waits: it spins while that has been paying, then sleeps.
class Waiter {
 public:
  explicit Waiter(const Participants& participants, std::optional<nanoseconds> spin = {}) noexcept
      : participants_(&participants), fixed_(spin) {}

  /// Waits until `ready()`, which is cheap, or `settled()`, which looks for every other way for the
  /// wait to end, such as a death that the pool has recorded. Returns false if the deadline ends
  /// first. It also returns true once the clock reaches `alarm`.
  template <class Ready, class Settled>
  bool wait(Event& event, Deadline& deadline, Ready ready, Settled settled,
            nanoseconds alarm = nanoseconds::max()) {
    const auto has_settled = [&](nanoseconds time) {
      participants_->keep_watch(time);
      return settled();
    };
    const nanoseconds start = now();
    if (deadline.timeout() < tick) refresh(start);
    const nanoseconds limit = std::min(spin_time(event), deadline.left(start));
    for (nanoseconds time = start; time - start < limit && !deadline.stopped(); time = now()) {
      for (int turn = 0; turn < 64; ++turn) {
        if (ready()) return true;
        relax();
      }
      if (time - start > longest_spin && has_settled(time)) return true;
    }
    nanoseconds last = start;
    const auto look = [&](nanoseconds time) {
      last = time;
      return ready() || has_settled(time) ? over : std::max(alarm - time, over);
    };
    const bool done = sleep_until(event, deadline, look, [this](nanoseconds time) {
      return participants_->time_to_sleep(time);
    });
    if (done || last - start > longest_spin) learn(last - start);
    return done;
  }

  /// For a look that cannot wait for the pool's next probe. In a pool of few participants, the
  /// first one in a tick sees a death that came just before it.
  void refresh(nanoseconds time) noexcept {
    // Relaxed, and pairs with nothing: a stale value means one probe more.
    if (time < next_refresh_.load(std::memory_order_relaxed))
      return participants_->keep_watch(time);
    next_refresh_.store(time + tick, std::memory_order_relaxed);
    participants_->refresh();
  }

 private:
  /// Longer than it takes to wake a peer, or two sleepers would never get back to spinning.
  static constexpr nanoseconds longest_spin = std::chrono::microseconds(50);

  [[nodiscard]] nanoseconds spin_time(const Event& event) const noexcept {
    if (fixed_) return *fixed_;
    if (event.last_woken_from_this_cpu()) return nanoseconds(0);
    return nanoseconds(spin_.load(std::memory_order_relaxed));
  }

  void learn(nanoseconds waited) noexcept {
    const std::int64_t halved = spin_.load(std::memory_order_relaxed) / 2;
    spin_.store(waited < 2 * longest_spin ? longest_spin.count() : halved,
                std::memory_order_relaxed);
  }

  const Participants* participants_;
  std::optional<nanoseconds> fixed_;
  std::atomic<nanoseconds> next_refresh_{over};
  std::atomic<std::int64_t> spin_{longest_spin.count()};  // a hint, so relaxed: pairs with nothing
};

}  // namespace tensorhop::detail
