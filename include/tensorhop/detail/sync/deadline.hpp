#pragma once

#include <algorithm>
#include <stop_token>
#include <tensorhop/detail/os/futex.hpp>
#include <tensorhop/wait.hpp>

namespace tensorhop::detail {

/// How often a pool looks for deaths. A waiter looks for itself after one tick, or in a crowd two.
inline constexpr nanoseconds tick = std::chrono::milliseconds(40);

/// What a look at a condition returns when the wait is over. Else it returns how long it may be
/// until the next look, usually `tick`.
inline constexpr nanoseconds over{0};

/// A `Wait` that is running. Its time starts when it is first asked, so that an operation which
/// need not wait reads no clock.
class Deadline {
 public:
  explicit Deadline(const Wait& wait) noexcept : timeout_(wait.timeout_), stop_(&wait.stop_) {}
  explicit Deadline(nanoseconds timeout) noexcept : timeout_(std::max(timeout, nanoseconds(0))) {}
  explicit Deadline(Wait&&) = delete;

  static Deadline never() noexcept { return Deadline(nanoseconds::max()); }

  [[nodiscard]] nanoseconds timeout() const noexcept { return timeout_; }
  [[nodiscard]] std::stop_token token() const noexcept {
    return stop_ != nullptr ? *stop_ : std::stop_token();
  }
  [[nodiscard]] bool stopped() const noexcept {
    return stop_ != nullptr && stop_->stop_requested();
  }

  /// The time left at `time`; zero once it has run out or is stopped.
  nanoseconds left(nanoseconds time) noexcept {
    if (start_ == nanoseconds::min()) start_ = time;
    const nanoseconds spent = std::max(time - start_, nanoseconds(0));
    return stopped() || spent >= timeout_ ? nanoseconds(0) : timeout_ - spent;
  }

  bool expired() noexcept { return left(now()) == nanoseconds(0); }

 private:
  nanoseconds timeout_;
  nanoseconds start_ = nanoseconds::min();
  const std::stop_token* stop_ = nullptr;
};

/// Pauses that grow, for a condition that no event announces.
class Backoff {
 public:
  explicit Backoff(nanoseconds longest = tick / 2) noexcept : longest_(longest) {}

  void sleep(nanoseconds limit) noexcept { sleep_on({}, 0, limit); }

  /// The pause ends early at a wake on `word`, or if its low half is not `expected`.
  void sleep_on(const Shared<std::uint64_t>& word, std::uint32_t expected,
                nanoseconds limit) noexcept {
    futex_wait(word, expected, std::min(pause_, limit));
    pause_ = std::min(2 * pause_, longest_);
  }

 private:
  nanoseconds longest_;
  nanoseconds pause_ = std::chrono::microseconds(20);
};

}  // namespace tensorhop::detail
