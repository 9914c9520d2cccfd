#pragma once

#include <linux/magic.h>
#include <sys/statfs.h>

#include <ctime>
#include <tensorhop/detail/os/liveness.hpp>
#include <tensorhop/detail/os/machine.hpp>

/// A pool's file. A name that starts with a slash is its path, and any other is in /dev/shm.
namespace tensorhop::detail::named_file {

inline constexpr const char* folder = "/dev/shm";

inline std::string path_of(const std::string& name) {
  return name.starts_with('/') ? name : join({folder, "/", name});
}

inline std::string folder_of(const std::string& name) {
  const std::string path = path_of(name);
  return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
}

inline struct statfs file_system_of(const std::string& name) {
  struct statfs status {};
  if (::statfs(folder_of(name).c_str(), &status) == 0) return status;
  if (errno != ENOENT) fail_system(errno, {"cannot examine ", folder_of(name)});
  fail(Errc::not_found, {"cannot create ", path_of(name), ": there is no folder ", folder_of(name),
                         ". Make it, or mount a tmpfs there."});
}

inline std::uint64_t free_bytes(const std::string& name) {
  const struct statfs status = file_system_of(name);
  const auto block = static_cast<std::uint64_t>(status.f_bsize);
  // A tmpfs without a limit reports no blocks at all.
  if (status.f_blocks == 0 || status.f_bavail > max_capacity / block) return max_capacity;
  return status.f_bavail * block;
}

/// On a disk a pool would work, but the kernel would keep writing its tensors out.
inline void require_tmpfs(const std::string& name) {
  if (file_system_of(name).f_type == TMPFS_MAGIC) return;
  fail(Errc::invalid_argument,
       {"cannot create ", path_of(name), ": ", folder_of(name), " is not on a tmpfs. Use a folder ",
        "that is, such as /dev/shm or an emptyDir with `medium: Memory`."});
}

/// Whether the name is taken by something that this user could not open as a pool.
inline bool is_out_of_reach(const std::string& name) {
  const std::string path = path_of(name);
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return false;
  return !S_ISREG(status.st_mode) ||
         (::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0 && errno == EACCES);
}

/// The result is empty if there is no such file.
inline File open(const std::string& name) {
  const std::string path = path_of(name);
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail(Errc::incompatible, {path, " is not a tensorhop pool. Choose another name."});
  }
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW);
  if (descriptor < 0 && errno == ENOENT) return {};
  return File::checked(descriptor, {"cannot open ", path});
}

/// Whether `name` still refers to this file.
inline bool has_name(const File& file, const std::string& name) {
  struct stat named {};
  const struct stat own = file.status();
  return ::lstat(path_of(name).c_str(), &named) == 0 && named.st_ino == own.st_ino &&
         named.st_dev == own.st_dev;
}

/// Unlinks the file unless somebody uses it. Returns whether the name is rid of it, and throws if
/// this user may not unlink it.
inline bool remove_if_unused(const File& file, const std::string& name) {
  const std::lock_guard no_fork(ForkGuard::instance());
  const File own = file.reopen();
  if (!own.try_lock(LivenessLock::name_byte, F_WRLCK)) return false;
  if (!has_name(file, name)) return true;
  if (::unlink(path_of(name).c_str()) != 0 && errno != ENOENT) {
    if (errno != EPERM && errno != EACCES) fail_system(errno, {"cannot remove ", path_of(name)});
    fail(Errc::already_exists,
         {path_of(name), " is a dead pool of user ", file.status().st_uid,
          ", which this user may not remove. Start that user's program first, or keep the pool ",
          "in a folder that the group may write and that has no sticky bit (mkdir -m 2770)."});
  }
  step();
  return true;
}

/// A file that is to become a named pool. Nobody can open it by that name until `link`.
///
/// It has no name at all where the system has O_TMPFILE. gVisor has not, so there it has a random
/// one for the moment, and each creator removes those that killed creators left.
class Draft {
 public:
  explicit Draft(std::string name) : name_(std::move(name)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!path_.empty()) ::unlink(path_.c_str());
  }

  [[nodiscard]] File create() {
    const std::string place = folder_of(name_);
    int descriptor = ::open(place.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
      remove_abandoned(place);
      path_ = join({place, "/", prefix, random_number()});
      descriptor = ::open(path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    }
    return File::checked(descriptor, {"cannot create a pool in ", place});
  }

  /// Returns false if the name is taken.
  [[nodiscard]] bool link(const File& file) const {
    const bool nameless = path_.empty();
    const std::string from = nameless ? File::path_of(file.descriptor()) : path_;
    if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, path_of(name_).c_str(),
                 nameless ? AT_SYMLINK_FOLLOW : 0) == 0) {
      step();
      return true;
    }
    if (errno != EEXIST) fail_system(errno, {"cannot create ", path_of(name_)});
    return false;
  }

 private:
  TENSORHOP_PER_COPY static constexpr std::string_view prefix = ".tensorhop-draft-";

  /// A creator locks its draft soon after making it, so a young one may be in use without a lock.
  static void remove_abandoned(const std::string& place) {
    constexpr std::time_t young = 60;
    for (const std::string& entry : names_in(place)) {
      if (!entry.starts_with(prefix)) continue;
      const std::string path = join({place, "/", entry});
      try {
        const File file = open(path);
        if (file && file.status().st_mtime + young < std::time(nullptr)) {
          remove_if_unused(file, path);
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is another user's
      }
    }
  }

  std::string name_;
  std::string path_;
};

}  // namespace tensorhop::detail::named_file
