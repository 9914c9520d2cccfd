#pragma once

#include <tensorhop/detail/notify/pollable.hpp>
#include <tensorhop/detail/os/door.hpp>
#include <tensorhop/detail/os/thread.hpp>
#include <thread>

namespace tensorhop::detail {

/// The door, and the thread that knocks when nobody else has.
class Sentry {
 public:
  explicit Sentry(Selector& selector)
      : selector_(&selector),
        set_(&selector.ready_set()),
        thread_(start_thread([this](const std::stop_token& stop) { run(stop); })) {
    set_->door.exchange(door_.number());
    lower();
  }
  ~Sentry() { set_->door.store(0); }

  [[nodiscard]] int descriptor() const noexcept { return door_.descriptor(); }

  /// Look for news afterwards. Whoever marks a source from here on knocks.
  void answer() noexcept {
    const std::lock_guard lock(mutex_);
    door_.answer();
    set_->turn.exchange((set_->turn.load() | 1) + 1);
  }

  /// Each call is a new edge for `epoll`, even if the door was readable already.
  void raise() noexcept {
    const std::lock_guard lock(mutex_);
    door_.answer();
    knock(lock);
  }

  /// It raises it again at once if the selector has had news meanwhile.
  void lower() noexcept {
    answer();
    if (selector_->has_news()) raise();
  }

 private:
  void knock(const std::lock_guard<std::mutex>& /*lock*/) noexcept {
    const std::uint64_t turn = set_->turn.load() | 1;
    set_->turn.exchange(door_.knock() ? turn : turn + 1);
  }

  void run(const std::stop_token& stop) {
    const Wait until_stopped(stop);
    Deadline deadline(until_stopped);
    Waiter waiter(selector_->pool().participants, /*spin=*/over);
    while (!stop.stop_requested()) {
      const nanoseconds alarm = selector_->next_alarm();
      const bool is_due = now() >= alarm;
      const auto must_knock = [&] {
        return !set_->has_knock() && (is_due || selector_->has_news());
      };
      if (must_knock()) {
        // It asks again under the lock, and takes no knock away, so that a loop finds the door as
        // its own last wait or a sender has left it.
        if (const std::lock_guard lock(mutex_); must_knock()) knock(lock);
        if (must_knock()) std::this_thread::sleep_for(tick / 40);  // The knock may have failed.
      } else {
        waiter.wait(
            set_->sentry, deadline,
            [&] { return must_knock() || selector_->next_alarm() != alarm; }, [] { return false; },
            is_due ? nanoseconds::max() : alarm);
      }
    }
  }

  Selector* selector_;
  ReadySet* set_;
  Door door_;
  std::mutex mutex_;
  std::jthread thread_;  // It comes last, so that it is joined first.
};

TENSORHOP_COLD Pollable::Pollable(Attachment& pool) : selector_(pool) {}

TENSORHOP_COLD Pollable::~Pollable() = default;

TENSORHOP_COLD std::vector<std::uint64_t> Pollable::wait(Deadline& deadline) {
  pool().mark_ready();
  std::vector<std::uint64_t> keys;
  if (deadline.stopped()) return keys;
  const bool ready = selector_.wait(deadline, keys);
  if (has_sentry_) ready ? sentry_->raise() : sentry_->lower();
  return keys;
}

TENSORHOP_COLD void Pollable::take_news(std::vector<std::uint64_t>& keys) {
  if (has_sentry_) sentry_->answer();
  selector_.take_news(keys);
}

TENSORHOP_COLD int Pollable::descriptor() {
  pool().mark_ready();
  const std::lock_guard lock(starting_);
  if (!sentry_) sentry_ = std::make_unique<Sentry>(selector_);
  has_sentry_ = true;
  return sentry_->descriptor();
}

}  // namespace tensorhop::detail
