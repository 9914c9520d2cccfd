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
inline std::string read_text(const std::string& path) {
  const File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(8192, '\0');
  text.resize(file ? file.read_start(text.data(), text.size()) : 0);
  return text;
}

/// The number that a file starts with; else, as for "max", `unlimited`.
inline std::uint64_t read_number(const std::string& path) {
  const std::string text = read_text(path);
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(text.c_str(), &end, 10);
  return end == text.c_str() ? unlimited : number;
}

/// This thread's folder in /proc, which has all that the process's has. Unlike /proc/self, it is
/// still of use once the main thread has exited.
inline std::string own_thread_folder() {
  std::array<char, 64> path{};
  if (::readlink("/proc/thread-self", path.data(), path.size() - 1) < 0) return "/proc/self";
  const std::string_view whole(path.data());
  return join({"/proc/", whole.substr(whole.rfind('/') + 1)});
}

/// What a folder holds, sorted. Empty if it cannot be read, as when its process has just exited.
inline std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> stream(::opendir(folder.c_str()), close);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
  while (const dirent* entry = stream ? ::readdir(stream.get()) : nullptr) {
    names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// Where /proc shows a process's descriptors and mappings: in its `folder`, or in another thread's
/// once the main thread has exited.
inline std::string living_folder(const std::string& folder) {
  const auto lives = [](const std::string& thread) {
    char first = 0;
    return ::readlink((thread + "/exe").c_str(), &first, 1) >= 0 || errno != ENOENT;
  };
  if (lives(folder)) return folder;
  for (const std::string& name : names_in(folder + "/task")) {
    std::string thread = join({folder, "/task/", name});
    if (!name.starts_with('.') && lives(thread)) return thread;
  }
  return folder;
}

/// The least memory limit of this process's cgroups and their ancestors, in version 1 or 2.
inline std::uint64_t cgroup_memory_limit() {
  std::uint64_t limit = unlimited;
  const std::string lines = read_text(own_thread_folder() + "/cgroup");
  for (std::string_view rest = lines; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));  // id:controllers:path
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    const bool unified = controllers.empty();
    if (!unified && controllers.find("memory") == std::string_view::npos) continue;
    for (std::string_view group = line.substr(line.find(':') + 1);;) {
      limit =
          std::min(limit, read_number(join({"/sys/fs/cgroup/", controllers, group,
                                            unified ? "/memory.max" : "/memory.limit_in_bytes"})));
      if (group.find('/') == std::string_view::npos) break;
      group = group.substr(0, group.rfind('/'));
    }
  }
  return limit;
}

inline std::uint64_t page_size() noexcept {
  return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
}

inline std::uint64_t usable_memory() {
  const auto pages = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES));
  return std::min(pages * page_size(), cgroup_memory_limit());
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
inline std::uint32_t own_namespace(const char* kind) {
  struct stat status {};
  const bool found = ::stat(join({"/proc/thread-self/ns/", kind}).c_str(), &status) == 0;
  return found ? static_cast<std::uint32_t>(status.st_ino) : 0;
}

/// This process's folder in /proc, which may be that of another PID namespace.
inline std::string own_proc_folder() {
  std::array<char, 32> pid{};
  if (::readlink("/proc/self", pid.data(), pid.size() - 1) < 0) {
    fail_system(errno, {"cannot read /proc/self"});
  }
  return join({"/proc/", pid.data()});
}

}  // namespace tensorhop::detail
