#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace tensorhop::detail {

/// One turn of a spin loop.
inline void relax() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb" ::: "memory");
#endif
}

inline void prefetch(const void* address) noexcept { __builtin_prefetch(address); }

inline void prefetch_for_write(const void* address) noexcept {
#ifdef __x86_64__
  // The builtin falls back to a prefetch for reading unless the user passes -march.
  __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void yield_cpu() noexcept { ::sched_yield(); }

/// The number of the current core, counted from 1. It takes no system call.
inline std::uint32_t current_cpu() noexcept {
  return static_cast<std::uint32_t>(::sched_getcpu() + 1);
}

// These are the commands of membarrier(2), which old kernel headers lack.
inline constexpr int barrier_query = 0;
inline constexpr int barrier_impose = 1 << 3;
inline constexpr int barrier_register = 1 << 4;

/// One thread can impose a memory barrier on all the others of its process, so that they need none
/// of their own. Linux has had it since 4.14.
inline bool can_impose_barrier() noexcept {
  const long commands = ::syscall(SYS_membarrier, barrier_query, 0, 0);
  return commands > 0 && (commands & barrier_impose) != 0;
}

/// Returns false if the system refuses. The first one in a process may take some milliseconds.
[[nodiscard]] inline bool impose_barrier() noexcept {
  return ::syscall(SYS_membarrier, barrier_register, 0, 0) == 0 &&
         ::syscall(SYS_membarrier, barrier_impose, 0, 0) == 0;
}

/// A number that no other live thread of the process has, and that is not 0. It takes no call.
inline std::uintptr_t thread_key() noexcept {
  return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer());
}

inline bool single_threaded() noexcept {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

/// A count private to one process. Like `std::shared_ptr`, it does without locked instructions
/// until the process starts a thread. Each release pairs with the acquire of the next change.
template <class Word>
class BasicLocalCount {
 public:
  [[nodiscard]] Word load() const noexcept { return count_.load(std::memory_order_acquire); }
  void store(Word count) noexcept { count_.store(count, std::memory_order_release); }

  /// Returns whether it was zero.
  bool increment(Word step = 1) noexcept {
    if (!single_threaded()) return count_.fetch_add(step) == 0;
    const Word count = load();
    store(count + step);
    return count == 0;
  }

  /// Returns whether that made it zero.
  bool decrement(Word step = 1) noexcept {
    if (!single_threaded()) return count_.fetch_sub(step) == step;
    const Word left = load() - step;
    store(left);
    return left == 0;
  }

  bool replace(Word expected, Word count) noexcept {
    if (!single_threaded()) return count_.compare_exchange_strong(expected, count);
    if (load() != expected) return false;
    store(count);
    return true;
  }

  /// Does nothing, and returns false, if the bits in `mask` are all zero.
  bool increment_unless_zero(Word step = 1, Word mask = ~Word{0}) noexcept {
    for (Word count = load(); (count & mask) != 0; count = load()) {
      if (replace(count, count + step)) return true;
    }
    return false;
  }

 private:
  std::atomic<Word> count_{0};
};

using LocalCount = BasicLocalCount<std::uint32_t>;

}  // namespace tensorhop::detail
