#pragma once

#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <tensorhop/detail/os/machine.hpp>
#include <vector>

/// What /proc says about the processes behind a pool's participants.
namespace tensorhop::command {

/// The whole text as a decimal number.
inline std::optional<std::uint64_t> number_in(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

using detail::names_in;

/// The pids in /proc, or the descriptors of a process, in rising order.
inline std::vector<std::uint64_t> numbers_in(const std::string& folder) {
  std::vector<std::uint64_t> numbers;
  for (const std::string& name : names_in(folder)) {
    if (const auto number = number_in(name)) numbers.push_back(*number);
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

inline std::string folder_of(std::uint64_t pid) {
  return detail::living_folder(detail::join({"/proc/", pid}));
}

struct Process {
  std::uint64_t pid = 0;  // as /proc numbers it here
  bool stopped = false;
  std::string command{};
  std::string program{};  // the name of its file, which no argument or title can change
};

/// The processes that are visible at one moment.
///
/// A participant records the pid that it has in its own PID namespace, which here may be another
/// process's. So a process is named only if it knows itself by that pid, and it alone accounts for
/// all the live participants that recorded it.
class Processes {
 public:
  Processes() {
    for (const std::uint64_t pid : numbers_in("/proc")) {
      const std::string status = whole_file(detail::join({"/proc/", pid, "/status"}));
      const std::string_view pids = field(status, "\nNSpid:\t");
      const std::string_view state = field(status, "\nState:\t");
      by_own_pid_.emplace(number_in(pids.substr(pids.rfind('\t') + 1)).value_or(pid),
                          Process{pid, state.starts_with('T') || state.starts_with('t')});
    }
  }

  /// The process that is all `participants` of the pool which recorded `own_pid`, if that is sure.
  [[nodiscard]] std::optional<Process> identify(const struct stat& pool, std::uint64_t own_pid,
                                                std::size_t participants) const {
    std::optional<Process> found;
    for (auto [at, end] = by_own_pid_.equal_range(own_pid); at != end; ++at) {
      const std::size_t count = attachments(at->second.pid, pool);
      if (count == 0) continue;
      if (found || count < participants) return std::nullopt;
      found = at->second;
    }
    if (found) {
      found->command = command_of(found->pid);
      std::error_code gone;
      found->program =
          std::filesystem::read_symlink(folder_of(found->pid) + "/exe", gone).filename();
    }
    return found;
  }

 private:
  static std::string whole_file(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  static std::string_view field(std::string_view status, std::string_view label) {
    const std::size_t at = status.find(label);
    if (at == std::string_view::npos) return {};
    status.remove_prefix(at + label.size());
    return status.substr(0, status.find('\n'));
  }

  /// Counts its `LivenessLock`s by their one-page mappings, which no forked child inherits.
  static std::size_t attachments(std::uint64_t pid, const struct stat& pool) {
    std::ifstream maps(folder_of(pid) + "/maps");
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
      unsigned long long begin = 0;
      unsigned long long end = 0;
      unsigned long long inode = 0;
      unsigned high = 0;
      unsigned low = 0;
      if (std::sscanf(line.c_str(), "%llx-%llx %*s %*x %x:%x %llu", &begin, &end, &high, &low,
                      &inode) == 5 &&
          inode == pool.st_ino && makedev(high, low) == pool.st_dev &&
          end - begin == detail::page_size()) {
        ++count;
      }
    }
    return count;
  }

  static std::string command_of(std::uint64_t pid) {
    std::string line = detail::read_text(folder_of(pid) + "/cmdline");
    line.erase(line.find_last_not_of('\0') + 1);
    std::replace(line.begin(), line.end(), '\0', ' ');
    return line;
  }

  std::multimap<std::uint64_t, Process> by_own_pid_;
};

}  // namespace tensorhop::command
