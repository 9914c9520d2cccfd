#pragma once

#include <set>
#include <tensorhop/detail/opening/opening.hpp>

#include "escape.hpp"
#include "processes.hpp"

/// Finding pools' files, and opening them for reading only.
namespace tensorhop::command {

struct PoolFile {
  detail::File file;
  std::string name;  // in /dev/shm, or a path; empty if it has neither
  std::string path;
  detail::Identity identity{};  // not yet checked

  /// What `Pool::open` takes.
  [[nodiscard]] std::string address() const {
    return name.empty() ? detail::join({path, "#", identity.id}) : name;
  }
  [[nodiscard]] bool has_magic() const noexcept { return identity.magic == detail::pool_magic; }
  [[nodiscard]] bool is_live() const noexcept { return detail::LivenessLock::anyone_alive(file); }

  /// Throws `incompatible` or `corrupt`.
  void check() const { detail::check_identity(identity, file.size(), path); }
};

/// Which files are of interest. Only for `anybodys` is it an error if one cannot be read.
enum class Whose : std::uint8_t { own, readable, anybodys };

/// Empty if there is no such regular file. Nothing else is ever opened, since opening a pipe or a
/// device has effects.
inline std::optional<PoolFile> open_file(const std::string& path, const std::string& name,
                                         Whose whose) {
  const int follow = name.empty() ? 0 : O_NOFOLLOW;
  const int descriptor = ::open(path.c_str(), O_PATH | O_CLOEXEC | follow);
  if (descriptor < 0 && (errno == ENOENT || errno == ESRCH || errno == ENOTDIR ||
                         errno == ENAMETOOLONG || (errno == EACCES && whose != Whose::anybodys))) {
    return std::nullopt;
  }
  const auto place = detail::File::checked(descriptor, {"cannot open ", path});
  const struct stat status = place.status();
  const bool own = status.st_uid == ::geteuid();
  if (!S_ISREG(status.st_mode) || (whose == Whose::own && !own)) return std::nullopt;
  const int readable = ::open(detail::File::path_of(place.descriptor()).c_str(),
                              O_RDONLY | O_CLOEXEC | O_NONBLOCK | (own ? O_NOATIME : 0));
  if (readable < 0 && whose != Whose::anybodys && (errno == EACCES || errno == EWOULDBLOCK)) {
    return std::nullopt;
  }
  PoolFile pool{detail::File::checked(readable, {"cannot open ", path}), name, path};
  pool.file.read_start(&pool.identity, sizeof pool.identity);
  return pool;
}

/// Calls `visit(pool)` for each pool in a folder; if that is empty, in /dev/shm.
template <class Visit>
void for_each_named_pool(const std::string& folder, Whose whose, Visit visit) {
  if (!folder.empty() && !detail::File(::open(folder.c_str(), O_DIRECTORY | O_CLOEXEC))) {
    throw std::system_error(errno, std::generic_category(), "cannot read the folder " + folder);
  }
  const std::string start = folder.empty() || folder.ends_with('/') ? folder : folder + "/";
  for (const std::string& entry : names_in(folder.empty() ? detail::named_file::folder : folder)) {
    auto pool = open_file(detail::named_file::path_of(start + entry), start + entry, whose);
    if (pool && pool->has_magic()) visit(*pool);
  }
}

/// Whether a descriptor may be of a pool: an unnamed one, or one whose name has been removed or is
/// in a container's own /dev/shm. Other files are left alone, as they may be on a mount that hangs.
inline bool may_be_pool(const std::string& link) {
  std::array<char, 32> start{};
  if (::readlink(link.c_str(), start.data(), start.size() - 1) < 0) return false;
  const std::string_view target(start.data());
  return target.starts_with("/memfd:tensorhop ") ||
         target.starts_with(detail::named_file::path_of(""));
}

/// Calls `visit(pool)` once for each of this user's pools, the named ones first.
template <class Visit>
void for_each_pool(Visit visit) {
  std::set<std::pair<dev_t, ino_t>> seen;
  const auto once = [&](PoolFile& pool) {
    const struct stat status = pool.file.status();
    if (seen.emplace(status.st_dev, status.st_ino).second) visit(pool);
  };
  for_each_named_pool({}, Whose::own, once);
  const std::string self = detail::own_proc_folder();
  for (const std::uint64_t pid : numbers_in("/proc")) {
    const std::string folder = detail::join({"/proc/", pid});
    struct stat status {};
    if (folder == self || ::stat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid()) {
      continue;
    }
    const std::string descriptors = folder_of(pid) + "/fd/";
    for (const std::uint64_t descriptor : numbers_in(descriptors)) {
      const std::string link = detail::join({descriptors, descriptor});
      if (!may_be_pool(link)) continue;
      if (auto pool = open_file(link, "", Whose::own); pool && pool->has_magic()) once(*pool);
    }
  }
}

/// An address stays good after its own process has gone, as long as another has the pool.
inline std::optional<PoolFile> find_by_address(const std::string& path, std::uint64_t id) {
  std::optional<PoolFile> found;
  std::exception_ptr refusal;
  try {
    found = open_file(path, "", Whose::anybodys);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  if (found && found->has_magic() && found->identity.id == id) return found;
  found.reset();
  for_each_pool([&](PoolFile& pool) {
    if (!found && pool.identity.id == id) found = std::move(pool);
  });
  if (!found && refusal) std::rethrow_exception(refusal);
  return found;
}

inline std::optional<PoolFile> find_by_name(const std::string& name) {
  if (name.empty() || name.find('\0') != std::string::npos ||
      (!name.starts_with('/') && name.find('/') != std::string::npos)) {
    return std::nullopt;
  }
  return open_file(detail::named_file::path_of(name), name, Whose::anybodys);
}

/// Takes an address, a path, a name as `ls` prints it, or a name as it is.
inline std::optional<PoolFile> find_pool(const std::string& text) {
  if (const std::size_t mark = text.rfind('#');
      text.starts_with("/proc/") && mark != std::string::npos) {
    const auto id = number_in(std::string_view(text).substr(mark + 1));
    return id ? find_by_address(text.substr(0, mark), *id) : std::nullopt;
  }
  if (const std::string folder = detail::named_file::path_of("");
      text.starts_with(folder) && text.rfind('/') < folder.size()) {
    return find_by_name(text.substr(folder.size()));
  }
  if (auto pool = find_by_name(unescape(text))) return pool;
  return find_by_name(text);
}

}  // namespace tensorhop::command
