#pragma once

#include <condition_variable>
#include <tensorhop/detail/notify/pollable.hpp>
#include <tensorhop/detail/os/doorbell.hpp>
#include <tensorhop/detail/os/thread.hpp>
#include <thread>

namespace tensorhop::detail {

/// The flag, and the thread that raises it.
class Sentry {
 public:
  explicit Sentry(Selector& selector) : selector_(&selector) {
    thread_ = start_thread([this](const std::stop_token& stop) { run(stop); });
  }
  ~Sentry() {
    thread_.request_stop();
    lower();
  }

  [[nodiscard]] int descriptor() const noexcept { return flag_.descriptor(); }

  void raise() {
    const std::lock_guard lock(mutex_);
    raised_ = true;
    flag_.ring();
  }

  /// The thread raises it again at once if the selector has had news meanwhile.
  void lower() {
    {
      const std::lock_guard lock(mutex_);
      if (!std::exchange(raised_, false)) return;
      flag_.silence();
    }
    lowered_.notify_one();
  }

 private:
  void run(const std::stop_token& stop) {
    const Wait until_stopped(stop);
    Deadline deadline(until_stopped);
    while (!stop.stop_requested() && selector_->wait_for_news(deadline)) {
      std::unique_lock lock(mutex_);
      if (!std::exchange(raised_, true)) flag_.ring();
      lowered_.wait(lock, [&] { return !raised_ || stop.stop_requested(); });
    }
  }

  Selector* selector_;
  Doorbell flag_{"cannot make a wait set's descriptor"};
  std::mutex mutex_;
  std::condition_variable lowered_;
  bool raised_ = false;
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

TENSORHOP_COLD int Pollable::descriptor() {
  pool().mark_ready();
  const std::lock_guard lock(starting_);
  if (!sentry_) sentry_ = std::make_unique<Sentry>(selector_);
  has_sentry_ = true;
  return sentry_->descriptor();
}

}  // namespace tensorhop::detail
