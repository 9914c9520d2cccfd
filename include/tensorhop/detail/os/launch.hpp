#pragma once

#include <dirent.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <tensorhop/detail/os/file.hpp>
#include <vector>

/// What a child gets from this process, noted once so that a later start gets the same.
namespace tensorhop::detail {

[[noreturn]] inline void fail_to_start(std::string_view program, int error) {
  fail(error == ENOENT ? Errc::not_found : Errc::invalid_argument,
       {"cannot start \"", program, "\": ", std::generic_category().message(error), ". Check ",
        ApiName{"WorkerOptions::command"}, ", the working directory and PATH."});
}

/// A program, as this process finds it now, and the folder that it starts in.
struct Program {
  explicit Program(const std::string& name) {
    if (const char* value = std::getenv("PATH"))  // NOLINT(concurrency-mt-unsafe)
      search_path = value;
    file = name.find('/') != std::string::npos ? name : look_up(name);
    const int here = ::open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (here >= 0 || errno != EACCES) folder = File::checked(here, {"cannot start ", name});
  }

  std::optional<std::string> search_path;
  std::string file;
  File folder;  // Empty if this process may not enter its own.

 private:
  [[nodiscard]] std::string look_up(const std::string& name) const {
    const std::string folders = search_path.value_or("/bin:/usr/bin");
    int error = ENOENT;
    for (std::string_view rest = folders;; rest.remove_prefix(rest.find(':') + 1)) {
      const std::string_view place = rest.substr(0, rest.find(':'));
      std::string candidate = join({place.empty() ? "." : place, "/", name});
      if (struct stat status{};
          ::stat(candidate.c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
        if (::faccessat(AT_FDCWD, candidate.c_str(), X_OK, AT_EACCESS) == 0) return candidate;
        error = EACCES;
      }
      if (place.size() == rest.size()) fail_to_start(name, error);
    }
  }
};

/// The descriptors that a child would inherit now, and which file each is open on. It keeps none of
/// them open.
class Descriptors {
 public:
  static Descriptors inheritable() {
    Descriptors all;
    if (!for_each_inheritable([&](int number) { all.list_.push_back(describe(number)); })) {
      fail_system(errno, {"cannot list this process's file descriptors"});
    }
    return all;
  }

  /// For a child between `vfork` and `exec`. Nothing else will be inherited. A standard stream that
  /// is no longer on its file becomes /dev/null, so that no file of the child's takes its number.
  [[nodiscard]] bool withhold_others() const noexcept {
    const bool listed = for_each_inheritable([this](int number) {
      if (std::ranges::find(list_, describe(number)) == list_.end()) {
        ::fcntl(number, F_SETFD, FD_CLOEXEC);
      }
    });
    for (const Entry& entry : list_) {
      if (entry.number > STDERR_FILENO || ::fcntl(entry.number, F_GETFD) == 0) continue;
      ::dup2(::open("/dev/null", O_RDWR | O_CLOEXEC), entry.number);
      ::fcntl(entry.number, F_SETFD, 0);
    }
    return listed;
  }

 private:
  struct Entry {
    int number;
    dev_t device;
    ino_t inode;
    bool operator==(const Entry&) const = default;
  };

  static Entry describe(int number) noexcept {
    struct stat status {};
    ::fstat(number, &status);
    return {number, status.st_dev, status.st_ino};
  }

  /// It allocates nothing, as a child of `vfork` must not.
  template <class Visit>
  static bool for_each_inheritable(Visit visit) {
    const File folder(::open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder) return false;
    alignas(dirent64) std::array<char, 4096> entries{};
    for (;;) {
      const long size =
          ::syscall(SYS_getdents64, folder.descriptor(), entries.data(), entries.size());
      if (size <= 0) return size == 0;
      for (const char* at = entries.data(); at < entries.data() + size;) {
        const std::string_view name(at + offsetof(dirent64, d_name));
        int number = -1;
        std::from_chars(name.data(), name.data() + name.size(), number);
        if (::fcntl(number, F_GETFD) == 0) visit(number);
        decltype(dirent64::d_reclen) length = 0;
        std::memcpy(&length, at + offsetof(dirent64, d_reclen), sizeof length);
        at += length;
      }
    }
  }

  std::vector<Entry> list_;
};

}  // namespace tensorhop::detail
