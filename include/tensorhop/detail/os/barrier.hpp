#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

/// A memory barrier that one thread imposes on all the others of its process, so that they need
/// none of their own. Linux has had it since 4.14.
namespace tensorhop::detail {

// These are the commands of membarrier(2), which old kernel headers lack.
inline constexpr int barrier_query = 0;
inline constexpr int barrier_impose = 1 << 3;
inline constexpr int barrier_register = 1 << 4;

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

}  // namespace tensorhop::detail
