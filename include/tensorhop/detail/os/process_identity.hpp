#pragma once

#include <sys/syscall.h>

#include <csignal>
#include <optional>
#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

/// Tells a process from every other, to those who share its PID namespace. 0 is "unknown".
struct ProcessIdentity {
  std::uint32_t pid = 0;
  std::uint32_t pid_namespace = 0;
  std::uint32_t time_namespace = 0;  // which shifts the start times that a process reads
  std::uint64_t started = 0;

  static ProcessIdentity own() {
    // The /proc of an outer namespace has another number for it. QEMU makes up /proc/self/stat.
    const std::string folder = own_proc_folder();
    const auto listed_as = std::strtoul(folder.c_str() + folder.rfind('/') + 1, nullptr, 10);
    const std::optional<Facts> facts = facts_of(static_cast<std::uint32_t>(listed_as));
    return {own_pid(), own_namespace("pid"), own_namespace("time"), facts ? facts->started : 0};
  }

  [[nodiscard]] bool shares_pids_with(const ProcessIdentity& other) const noexcept {
    return pid_namespace != 0 && pid_namespace == other.pid_namespace;
  }

  /// Whether a process with this pid has a list of robust futexes, which glibc sets at its start
  /// and the kernel clears at its end. That takes a fraction of the time of `has_outlived`. It
  /// cannot tell a pid that is in use again, and a "no" proves nothing.
  [[nodiscard]] bool seems_to_run() const noexcept {
    void* list = nullptr;
    std::size_t size = 0;
    return ::syscall(SYS_get_robust_list, pid, &list, &size) == 0 && list != nullptr;
  }

  /// Whether this process can prove that `other` has ended. In doubt it says no.
  [[nodiscard]] bool has_outlived(const ProcessIdentity& other) const {
    const auto other_pid = static_cast<pid_t>(other.pid);
    if (!shares_pids_with(other) || other_pid <= 0 || other.pid == pid) return false;
    const std::optional<Facts> facts = facts_of(other.pid);
    const bool zombie = facts && facts->state == 'Z' && facts->threads == 1;
    if (facts && !zombie && facts->started == other.started) return false;
    // A missing file proves nothing, since /proc may hide other users.
    if (::kill(other_pid, 0) != 0 && errno == ESRCH) return true;
    if (zombie) return proc_is_own();
    // The pid is in use again, unless start times have moved, as a restore from a checkpoint does.
    return facts && other.started != 0 && started != 0 && time_namespace == other.time_namespace &&
           proc_is_own() && own().started == started;
  }

  /// Whether /proc numbers processes as this process does. An outer one lists several pids for it.
  static bool proc_is_own() {
    return read_text("/proc/thread-self/status").find(join({"\nNStgid:\t", own_pid(), "\n"})) !=
           std::string::npos;
  }

 private:
  struct Facts {
    char state = 0;
    long threads = 0;
    unsigned long long started = 0;
  };

  /// The main thread's file is quicker to read than the process's, and outlasts that thread.
  static std::optional<Facts> facts_of(std::uint32_t pid) {
    const std::string text = read_text(join({"/proc/", pid, "/task/", pid, "/stat"}));
    const std::size_t name_end = text.rfind(')');
    if (name_end == std::string::npos) return std::nullopt;
    Facts facts;
    // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers
    const int found = std::sscanf(
        text.c_str() + name_end,
        ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %*s %llu",
        &facts.state, &facts.threads, &facts.started);
    return found == 3 ? std::optional(facts) : std::nullopt;
  }
};

}  // namespace tensorhop::detail
