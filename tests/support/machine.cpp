#include "support/machine.hpp"

#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>
#include <stdexcept>

#include "support/checks.hpp"

#ifndef TENSORHOP_TEST_EMULATOR
#define TENSORHOP_TEST_EMULATOR ""
#endif

namespace support {
namespace {

std::size_t count_entries(const char* folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

std::size_t kib_field(const std::string& path, const std::string& label) {
  const std::string text = read_file(path);
  return std::stoull(text.substr(text.find(label) + label.size())) * kib;
}

bool try_write(const std::string& path, std::string_view bytes) {
  return static_cast<bool>(std::ofstream(path, std::ios::binary) << bytes << std::flush);
}

// Root needs no user namespace; anyone else is root inside one.
bool enter_namespace(int kind) {
  if (unshare(kind) == 0) return true;
  const std::string user = "0 " + std::to_string(geteuid()) + " 1";
  const std::string group = "0 " + std::to_string(getegid()) + " 1";
  return unshare(CLONE_NEWUSER | kind) == 0 && try_write("/proc/self/setgroups", "deny") &&
         try_write("/proc/self/uid_map", user) && try_write("/proc/self/gid_map", group);
}

bool enter_mount_namespace() {
  // Without MS_PRIVATE, mounts could spread back to the machine.
  return enter_namespace(CLONE_NEWNS) &&
         mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

}  // namespace

std::vector<std::string> emulator() {
  std::istringstream words(TENSORHOP_TEST_EMULATOR);
  return {std::istream_iterator<std::string>(words), {}};
}

PoolName::PoolName()
    : name_("tensorhop-test-" + std::to_string(getpid()) + "-" +
            std::to_string(std::random_device()())) {}

PoolName::~PoolName() { unlink(path().c_str()); }

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  if (!try_write(path, bytes)) throw std::runtime_error("cannot write " + path);
}

bool becomes_readable(int descriptor, std::chrono::milliseconds within) {
  pollfd watched{descriptor, POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(within.count())) == 1;
}

std::size_t open_descriptors() { return count_entries("/proc/self/fd"); }

std::size_t running_threads() { return count_entries("/proc/self/task"); }

std::size_t address_space_in_use() { return kib_field("/proc/self/status", "VmSize:"); }

std::size_t available_memory() {
  std::size_t bytes = kib_field("/proc/meminfo", "MemAvailable:");
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::size_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

char process_state(pid_t id) {
  // By way of task/, since qemu-user makes up the contents of its own /proc/ID/stat.
  const std::string number = std::to_string(id);
  const std::string stat = read_file("/proc/" + number + "/task/" + number + "/stat");
  const std::size_t name_end = stat.rfind(") ");
  return name_end == std::string::npos ? '\0' : stat[name_end + 2];
}

bool has_ended(pid_t id) {
  const char state = process_state(id);
  return state == '\0' || state == 'Z' || state == 'X';
}

bool falls_asleep(pid_t id) {
  return eventually([id] { return process_state(id) == 'S'; });
}

std::chrono::nanoseconds process_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool mount_private_tmpfs(const std::string& folder, std::size_t bytes) {
  const std::string options = "mode=1777,size=" + std::to_string(bytes);
  return enter_mount_namespace() &&
         mount("tmpfs", folder.c_str(), "tmpfs", 0, options.c_str()) == 0;
}

bool mount_private_file(const std::string& source, const std::string& target) {
  return enter_mount_namespace() &&
         mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr) == 0;
}

bool enter_pid_namespace() { return enter_namespace(CLONE_NEWPID); }

bool become_user(uid_t user) {
  if (setgroups(0, nullptr) != 0 || setgid(user) != 0 || setuid(user) != 0) return false;
  // A change of user clears both of these.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return true;
}

}  // namespace support
