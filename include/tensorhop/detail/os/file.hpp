#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <tensorhop/detail/basics/fail.hpp>
#include <tensorhop/detail/os/shared.hpp>
#include <utility>

namespace tensorhop::detail {

/// Turns a system call's failure into an `Error`.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail_system(int error, Pieces doing) {
  const std::string text = join(doing) + ": " + std::generic_category().message(error);
  switch (error) {
    case EMFILE:
    case ENFILE:
      fail(Errc::limit_exceeded, {text, ". Close some file descriptors, or raise `ulimit -n`."});
    case EAGAIN:
    case ENOLCK:
      fail(Errc::limit_exceeded, {text, ". Check `ulimit -a` and the container's limits."});
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
      fail(Errc::out_of_memory,
           {text, ". Free some memory, or lower ", ApiName{"PoolOptions::capacity"}, "."});
    case ENOENT:
      fail(Errc::not_found, {text, ". Check that /proc and /dev/shm are mounted."});
    case EACCES:
    case EPERM:
      fail(Errc::invalid_argument,
           {text, ". Run all of a pool's processes as one user, or in one group that ",
            ApiName{"PoolOptions::mode"}, " and the folder let in."});
    default:
      fail(Errc::invalid_argument, {text, "."});
  }
}

/// Past it, the kernel would answer with a fatal signal.
inline std::uint64_t file_size_limit() noexcept {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/// An open file descriptor.
class File {
 public:
  File() noexcept = default;
  explicit File(int descriptor) noexcept : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  /// Takes what a call that makes a descriptor returned. It keeps clear of the standard streams'
  /// numbers, so that a program which closed them cannot print into its pool.
  static File checked(int descriptor, Pieces doing) {
    if (descriptor < 0) fail_system(errno, doing);
    File file(descriptor);
    if (descriptor > STDERR_FILENO) return file;
    File moved(::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (!moved) fail_system(errno, doing);
    return moved;
  }

  /// A file in memory that has no name, and so cannot outlive its users.
  static File create_unnamed() {
    return checked(::memfd_create("tensorhop", MFD_CLOEXEC), {"cannot create a pool"});
  }

  /// Opens `path` if it is a regular file; else the result is empty.
  static File open_regular(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) return {};
    const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0 && (errno == ENOENT || errno == ESRCH)) return {};
    return checked(descriptor, {"cannot open ", path});
  }

  /// Not by /proc/self, whose descriptors are the main thread's and go when that exits.
  static std::string path_of(int descriptor) { return join({"/proc/thread-self/fd/", descriptor}); }

  /// A new open file description of the same file, which has locks of its own.
  [[nodiscard]] File reopen() const {
    const std::string path = path_of(descriptor_);
    return checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), {"cannot open the pool by ", path});
  }

  explicit operator bool() const noexcept { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

  [[nodiscard]] struct stat status() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) fail_system(errno, {"cannot examine the pool's file"});
    return status;
  }
  [[nodiscard]] std::uint64_t size() const { return static_cast<std::uint64_t>(status().st_size); }
  [[nodiscard]] std::uint64_t committed_bytes() const {
    return static_cast<std::uint64_t>(status().st_blocks) * 512;
  }

  /// Whether `committed_bytes` is wrong. gVisor counts a file's holes too.
  [[nodiscard]] bool counts_holes() const {
    if (committed_bytes() < size()) return false;
    const File hole = create_unnamed();
    hole.resize(4096);
    return hole.committed_bytes() != 0;
  }

  /// Whatever the umask.
  void set_mode(mode_t mode) const {
    if (::fchmod(descriptor_, mode) != 0) fail_system(errno, {"cannot set the pool's mode"});
  }

  void resize(std::uint64_t size) const {
    if (const std::uint64_t limit = file_size_limit(); limit < size) {
      fail(Errc::limit_exceeded, {"a pool needs a sparse file of ", Size{size},
                                  ", but the limit is ", Size{limit}, ". Raise `ulimit -f`."});
    }
    if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) {
      fail_system(errno, {"cannot size a pool to ", Size{size}});
    }
    step();
  }

  /// Returns how many bytes there were.
  std::size_t read_start(void* to, std::size_t count) const noexcept {
    const ssize_t got = ::pread(descriptor_, to, count, 0);
    return got < 0 ? 0 : static_cast<std::size_t>(got);
  }

  /// Backs a range with memory. Returns false if there is none to be had.
  [[nodiscard]] bool commit(std::uint64_t offset, std::uint64_t size) const {
    constexpr std::uint64_t least = 4096;
    for (std::uint64_t piece = size; size != 0;) {
      piece = piece < size ? piece : size;
      if (::fallocate(descriptor_, 0, static_cast<off_t>(offset), static_cast<off_t>(piece)) == 0) {
        step();
        offset += piece;
        size -= piece;
      } else if (errno == EINTR) {
        // A signal undoes the whole call, so under frequent signals only short ones finish.
        if (piece > least) piece = (piece / 2 + least - 1) / least * least;
      } else if (errno == ENOSPC || errno == ENOMEM || errno == EDQUOT) {
        return false;
      } else {
        fail_system(errno, {"cannot commit ", Size{size}, " of a pool"});
      }
    }
    return true;
  }

  /// gVisor cannot. This tries past the end of the file, where it has no effect.
  [[nodiscard]] bool can_punch() const {
    return ::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       static_cast<off_t>(size()), 4096) == 0 ||
           (errno != EOPNOTSUPP && errno != ENOSYS);
  }

  /// Gives a range's memory back to the system.
  void punch(std::uint64_t offset, std::uint64_t size) const {
    while (::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
      if (errno != EINTR) fail_system(errno, {"cannot trim ", Size{size}, " of a pool"});
    }
    step();
  }

  /// Locks one byte for this open file description, with F_RDLCK or F_WRLCK. It never waits.
  [[nodiscard]] bool try_lock(std::uint64_t byte, short type) const {
    struct flock lock = range(type, byte, 1);
    if (::fcntl(descriptor_, F_OFD_SETLK, &lock) == 0) {
      step();
      return true;
    }
    if (errno == EINVAL) {
      fail(Errc::incompatible, {"this system has no open file description locks, by which a pool ",
                                "sees deaths. Use Linux, or a gVisor from 2024 or later."});
    }
    if (errno != EAGAIN && errno != EACCES) fail_system(errno, {"cannot lock the pool's file"});
    return false;
  }

  /// Whether another description has a lock in the range; a `count` of 0 runs to the end.
  /// In doubt it says yes: the living must never be taken for dead.
  [[nodiscard]] bool is_locked(std::uint64_t byte, std::uint64_t count) const noexcept {
    struct flock lock = range(F_WRLCK, byte, count);
    return ::fcntl(descriptor_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
  }

 private:
  static struct flock range(short type, std::uint64_t byte, std::uint64_t count) noexcept {
    struct flock lock {};
    lock.l_type = type;
    lock.l_whence = SEEK_SET;
    lock.l_start = static_cast<off_t>(byte);
    lock.l_len = static_cast<off_t>(count);
    return lock;
  }

  int descriptor_ = -1;
};

}  // namespace tensorhop::detail
