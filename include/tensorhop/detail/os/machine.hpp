#pragma once

#include <dirent.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <tensorhop/detail/os/file.hpp>
#include <vector>

namespace tensorhop::detail {

inline constexpr std::uint64_t unlimited = ~std::uint64_t{0};

/// The start of a small text file; empty if it cannot be read.
std::string read_text(const std::string& path);

/// The number that a file starts with; else, as for "max", `unlimited`.
std::uint64_t read_number(const std::string& path);

/// This thread's folder in /proc, which has all that the process's has. Unlike /proc/self, it is
/// still of use once the main thread has exited.
std::string own_thread_folder();

/// What a folder holds, sorted. Empty if it cannot be read, as when its process has just exited.
std::vector<std::string> names_in(const std::string& folder);

/// Where /proc shows a process's descriptors and mappings: in its `folder`, or in another thread's
/// once the main thread has exited.
std::string living_folder(const std::string& folder);

/// The least memory limit of a process's cgroups and their ancestors, in version 1 or 2.
std::uint64_t cgroup_memory_limit(const std::string& proc_folder);

inline std::uint64_t page_size() noexcept {
  return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
}

inline std::uint64_t usable_memory() {
  const auto pages = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES));
  return std::min(pages * page_size(), cgroup_memory_limit(own_thread_folder()));
}

/// What RLIMIT_AS leaves this process.
inline std::uint64_t free_address_space() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  const std::uint64_t pages = read_number("/proc/thread-self/statm");
  const std::uint64_t used = pages == unlimited ? 0 : pages * page_size();
  return limit.rlim_cur - std::min<std::uint64_t>(used, limit.rlim_cur);
}

inline std::uint64_t random_number() {
  std::uint64_t number = 0;
  while (::getrandom(&number, sizeof number, 0) < 0) {
    if (errno != EINTR) fail_system(errno, {"cannot draw a pool's id"});
  }
  return number;
}

inline std::uint32_t own_pid() noexcept { return static_cast<std::uint32_t>(::getpid()); }

/// The number of one of this thread's namespaces, such as "pid"; 0 if there is no telling.
std::uint32_t own_namespace(const char* kind);

/// This process's folder in /proc, which may be that of another PID namespace.
std::string own_proc_folder();

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/os/machine_cold.ipp>
#endif
