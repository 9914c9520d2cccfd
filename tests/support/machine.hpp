#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TENSORHOP_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TENSORHOP_TEST_SANITIZED
#endif
#endif

namespace support {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

/// Whether AddressSanitizer or ThreadSanitizer is built in.
#ifdef TENSORHOP_TEST_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

/// The command that runs this program, from CMAKE_CROSSCOMPILING_EMULATOR. Empty if it is native.
std::vector<std::string> emulator();
inline bool emulated() { return !emulator().empty(); }

/// A pool name of the running test alone. Its file goes with it, should killed processes leave one.
class PoolName {
 public:
  PoolName();
  PoolName(const PoolName&) = delete;
  PoolName& operator=(const PoolName&) = delete;
  ~PoolName();

  operator std::string_view() const { return name_; }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] std::string path() const { return "/dev/shm/" + name_; }

 private:
  std::string name_;
};

bool file_exists(const std::string& path);
/// Empty if it cannot be read.
std::string read_file(const std::string& path);
/// Creates or replaces the file, and creates the folders above it.
void write_file(const std::string& path, std::string_view bytes);

[[nodiscard]] bool becomes_readable(int descriptor, std::chrono::milliseconds within);

std::size_t open_descriptors();
std::size_t running_threads();
std::size_t address_space_in_use();
/// What the machine and the cgroup of this process could still give.
std::size_t available_memory();
/// The state letter of /proc/ID/stat for a process or a thread; 0 if there is none.
char process_state(pid_t id);
/// Whether the process or thread is gone, or a zombie.
bool has_ended(pid_t id);
/// Waits until the process or thread sleeps in the kernel. False if it never did.
[[nodiscard]] bool falls_asleep(pid_t id);
std::chrono::nanoseconds process_cpu_time();

// These change the calling process for good, so call them in a Child. They return false where the
// privilege is lacking.

/// Covers a folder with an empty tmpfs that only this process and its children see.
[[nodiscard]] bool mount_private_tmpfs(const std::string& folder, std::size_t bytes);
/// Covers a file with another, for this process and its children alone.
[[nodiscard]] bool mount_private_file(const std::string& source, const std::string& target);
/// The next Child is process 1 of a new PID namespace.
[[nodiscard]] bool enter_pid_namespace();
/// Gives up root, to be as any process that this user had started.
[[nodiscard]] bool become_user(uid_t user);

}  // namespace support
