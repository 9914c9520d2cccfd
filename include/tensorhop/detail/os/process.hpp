#pragma once

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <optional>
#include <tensorhop/detail/os/doorbell.hpp>
#include <tensorhop/detail/os/fork.hpp>
#include <tensorhop/detail/os/launch.hpp>
#include <tensorhop/detail/os/thread.hpp>
#include <vector>

namespace tensorhop::detail {

using Environment = std::map<std::string, std::string>;

/// How a process ended. Both are empty if something else in this program reaped it.
struct Exit {
  std::optional<int> code;
  std::optional<int> signal;
};

/// A pipe whose writing end closes with this object or this process. Forked children do not keep
/// it.
class Lifeline {
 public:
  Lifeline() {
    ::pthread_once(&all().once, [] { ::pthread_atfork(nullptr, nullptr, close_all); });
    const std::lock_guard no_fork(ForkGuard::instance());
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_system(errno, {"cannot start a worker"});
    const File first(ends[1]);
    reading_ = File::checked(ends[0], {"cannot start a worker"});
    writing_ = File::checked(::fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
                             {"cannot start a worker"});
    next_ = std::exchange(all().first, this);
  }
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline() {
    const std::lock_guard no_fork(ForkGuard::instance());
    Lifeline** link = &all().first;
    while (*link != nullptr && *link != this) link = &(*link)->next_;
    if (*link == this) *link = next_;
    writing_ = File();
  }

  [[nodiscard]] File take_reading_end() noexcept { return std::move(reading_); }

 private:
  struct All {
    static constexpr const char* part_name = "lifelines";
    static std::uint64_t form() noexcept { return sizeof(Lifeline); }

    pthread_once_t once = PTHREAD_ONCE_INIT;
    Lifeline* first = nullptr;  // The fork guard covers the list.
  };

  static All& all() noexcept { return process_wide<All>(); }

  static void close_all() noexcept {
    for (Lifeline* each = std::exchange(all().first, nullptr); each != nullptr;
         each = each->next_) {
      each->writing_ = File();
    }
  }

  Lifeline* next_ = nullptr;
  File reading_;
  File writing_;
};

/// A child that leads a session of its own, so that a signal reaches the program behind a wrapper
/// script as well. It is killed when the thread that started it ends, and its whole group when
/// this object or process does.
class Process {
 public:
  /// The child gets this process's environment with `added` over it, those of `descriptors` that
  /// are still open on the same files, and the descriptor `passed`.
  Process(const Program& program, std::vector<std::string> command, Environment added,
          const Descriptors& descriptors, int passed) {
    if (program.search_path) added.try_emplace("PATH", *program.search_path);
    std::vector<std::string> variables = merged(added);
    const std::vector<char*> arguments = pointers(command);
    const std::vector<char*> environment = pointers(variables);
    const File watched = lifeline_.take_reading_end();

    const auto blocked = SignalMask::blocking_all();
    volatile int error = 0;
    pid_ = start({&program, arguments.data(), environment.data(), &descriptors, passed,
                  watched.descriptor(), ::getpid(), &error});
    if (pid_ < 0) fail_system(errno, {"cannot start ", command[0]});
    if (error != 0) {
      ::waitpid(pid_, nullptr, 0);
      if (error == EMFILE) fail_system(error, {"cannot start ", command[0]});
      fail_to_start(command[0], error);
    }
    constexpr long pidfd_open = 434;  // Headers before Linux 5.3 have no name for it.
    const File opened(static_cast<int>(::syscall(pidfd_open, pid_, 0)));
    exited_ = File(::fcntl(opened.descriptor(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  /// Becomes readable at the child's exit. It is -1 where the kernel has no such thing.
  [[nodiscard]] int exit_descriptor() const noexcept { return exited_.descriptor(); }

  /// Only until `reap` has returned a result.
  void terminate() const noexcept { signal_group(SIGTERM); }
  void kill() const noexcept { signal_group(SIGKILL); }

  /// Never waits. It kills the rest of the group while the number is still the child's, since the
  /// first process of a PID namespace is deaf to the lifeline.
  [[nodiscard]] std::optional<Exit> reap() const noexcept {
    siginfo_t info{};
    if (::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
      return Exit{};
    }
    if (info.si_pid == 0) return std::nullopt;
    signal_group(SIGKILL);
    ::waitpid(pid_, nullptr, WNOHANG);
    return info.si_code == CLD_EXITED ? Exit{info.si_status, {}} : Exit{{}, info.si_status};
  }

 private:
  struct Orders {
    const Program* program;
    char* const* arguments;
    char* const* environment;
    const Descriptors* descriptors;
    int passed;
    int watched;
    pid_t parent;
    volatile int* error;
  };

  /// A session's leader cannot leave its group. The number is ours only until the child is reaped,
  /// which another part of the program may have done. No child is process 1, whose "group" is all.
  void signal_group(int signal) const noexcept {
    siginfo_t info{};
    if (pid_ > 1 &&
        ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) == 0) {
      ::kill(-pid_, signal);
    }
  }

  static std::vector<std::string> merged(const Environment& added) {
    std::vector<std::string> variables;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (!added.contains(std::string(text.substr(0, text.find('=')))))
        variables.emplace_back(text);
    }
    for (const auto& [name, value] : added) variables.push_back(join({name, "=", value}));
    return variables;
  }

  static std::vector<char*> pointers(std::vector<std::string>& strings) {
    std::vector<char*> list(strings.size() + 1);
    for (std::size_t index = 0; index < strings.size(); ++index)
      list[index] = strings[index].data();
    return list;
  }

  /// With `vfork`, since `fork` would copy a large host's page tables and `posix_spawn` cannot ask
  /// for a signal at the parent's death.
  [[gnu::noinline]] static pid_t start(const Orders& orders) noexcept {
    const pid_t pid = ::vfork();   // NOLINT
    if (pid == 0) become(orders);  // NOLINT
    return pid;
  }

  [[noreturn, gnu::noinline]] static void become(const Orders& orders) noexcept {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != orders.parent) ::_exit(127);
    const File& folder = orders.program->folder;
    if ((!folder || ::fchdir(folder.descriptor()) == 0 || ::access(".", X_OK) != 0) &&
        orders.descriptors->withhold_others()) {
      // When the pipe's other end closes, the kernel sends this signal to the group.
      ::fcntl(orders.watched, F_SETOWN, -::getpid());
      ::fcntl(orders.watched, F_SETSIG, SIGKILL);
      ::fcntl(orders.watched, F_SETFL, O_ASYNC);
      ::fcntl(orders.watched, F_SETFD, 0);
      ::fcntl(orders.passed, F_SETFD, 0);
      reset_signals();
      ::execvpe(orders.program->file.c_str(), orders.arguments, orders.environment);
    }
    *orders.error = errno;
    ::_exit(127);
  }

  static void reset_signals() noexcept {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action {};
      if (::sigaction(signal, nullptr, &action) != 0) continue;
      if (action.sa_handler == SIG_IGN && signal != SIGTERM && signal != SIGPIPE) continue;
      action = {};
      ::sigaction(signal, &action, nullptr);
    }
    sigset_t none;
    ::sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  }

  pid_t pid_ = -1;
  Lifeline lifeline_;
  File exited_;
};

}  // namespace tensorhop::detail
