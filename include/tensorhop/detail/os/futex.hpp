#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <climits>
#include <ctime>
#include <tensorhop/detail/os/clock.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

inline timespec to_timespec(nanoseconds time) noexcept {
  constexpr long second = 1'000'000'000;
  return {time.count() / second, time.count() % second};
}

/// One bit of 32, by which a wake can pick among the sleepers on a word.
enum class FutexTag : std::uint32_t { any = FUTEX_BITSET_MATCH_ANY };

/// It follows from the thread's id, so a forked child does not have its parent's.
TENSORHOP_PER_COPY inline FutexTag own_futex_tag() noexcept {
  static thread_local std::uint32_t tag = 0;
  if (tag == 0) [[unlikely]] {
    [[maybe_unused]] static const int registered =
        ::pthread_atfork(nullptr, nullptr, [] { tag = 0; });
    tag = 1U << (static_cast<std::uint32_t>(::syscall(SYS_gettid)) * 0x9e37'79b9 >> 27);
  }
  return FutexTag{tag};
}

// The kernel looks at the low half of a word, which comes first on both targets.
static_assert(std::endian::native == std::endian::little);

/// Sleeps while the low half of `word` is `expected`, for at most `limit`. It may return early for
/// any reason. Returns true if a wake ended the sleep.
inline bool futex_wait(const Shared<std::uint64_t>& word, std::uint32_t expected, nanoseconds limit,
                       FutexTag tag = FutexTag::any) noexcept {
  const timespec end = to_timespec(std::chrono::steady_clock::now().time_since_epoch() + limit);
  return ::syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, expected, &end, nullptr, tag) == 0;
}

/// Returns false only if nobody was asleep.
inline bool futex_wake_one(const Shared<std::uint64_t>& word) noexcept {
  const long woken = ::syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  step();
  return woken != 0;
}

inline void futex_wake_all(const Shared<std::uint64_t>& word,
                           FutexTag tag = FutexTag::any) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, tag);
  step();
}

}  // namespace tensorhop::detail
