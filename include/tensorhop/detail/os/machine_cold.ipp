#pragma once

#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD std::string read_text(const std::string& path) {
  const File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(8192, '\0');
  text.resize(file ? file.read_start(text.data(), text.size()) : 0);
  return text;
}

TENSORHOP_COLD std::uint64_t read_number(const std::string& path) {
  const std::string text = read_text(path);
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(text.c_str(), &end, 10);
  return end == text.c_str() ? unlimited : number;
}

TENSORHOP_COLD std::string own_thread_folder() {
  std::array<char, 64> path{};
  if (::readlink("/proc/thread-self", path.data(), path.size() - 1) < 0) return "/proc/self";
  const std::string_view whole(path.data());
  return join({"/proc/", whole.substr(whole.rfind('/') + 1)});
}

TENSORHOP_COLD std::vector<std::string> names_in(const std::string& folder) {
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

TENSORHOP_COLD std::string living_folder(const std::string& folder) {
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

TENSORHOP_COLD std::uint64_t cgroup_memory_limit(const std::string& proc_folder) {
  std::uint64_t limit = unlimited;
  const std::string lines = read_text(proc_folder + "/cgroup");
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

TENSORHOP_COLD std::uint32_t own_namespace(const char* kind) {
  std::array<char, 64> link{};  // such as "pid:[4026531836]"
  if (::readlink(join({"/proc/thread-self/ns/", kind}).c_str(), link.data(), link.size() - 1) < 0)
    return 0;
  const char* number = std::strchr(link.data(), '[');
  return number != nullptr ? static_cast<std::uint32_t>(std::strtoull(number + 1, nullptr, 10)) : 0;
}

TENSORHOP_COLD std::string own_proc_folder() {
  std::array<char, 32> pid{};
  if (::readlink("/proc/self", pid.data(), pid.size() - 1) < 0) {
    fail_system(errno, {"cannot read /proc/self"});
  }
  return join({"/proc/", pid.data()});
}

}  // namespace tensorhop::detail
