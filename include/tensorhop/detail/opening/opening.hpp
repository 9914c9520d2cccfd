#pragma once

#include <cstdlib>
#include <tensorhop/detail/opening/own_seat.hpp>
#include <tensorhop/detail/pool/attachment.hpp>
#include <tensorhop/pool_options.hpp>

/// Creating pools and attaching to them.
namespace tensorhop::detail {

/// A plain file name, or a path from the root that ends in one.
inline void check_pool_name(std::string_view name) {
  const std::string_view file = name.starts_with('/') ? name.substr(name.rfind('/') + 1) : name;
  check_name_length("pool", file);
  if (file.empty() || file == "." || file == ".." || file.find('/') != std::string_view::npos ||
      name.find('\0') != std::string_view::npos) {
    fail(Errc::invalid_argument,
         {"\"", name, "\" cannot name a pool. Use a plain file name, with no slash, or a file's ",
          "path that starts with one. Leave the name out for an unnamed pool."});
  }
}

inline void check_options(std::string_view name, const PoolOptions& options) {
  if (options.capacity > max_capacity) {
    fail(Errc::limit_exceeded,
         {pool_label(name), ": a capacity of ", options.capacity, " bytes is past the limit of ",
          Size{max_capacity}, ". Lower ", ApiName{"PoolOptions::capacity"}, "."});
  }
  if (options.allocate_timeout < over) {
    fail(Errc::invalid_argument, {pool_label(name), ": ", ApiName{"PoolOptions::allocate_timeout"},
                                  " is negative. Use zero for no wait."});
  }
  if (options.mode > 0777 || (options.mode & 0600) != 0600) {
    fail(Errc::invalid_argument,
         {pool_label(name), ": ", ApiName{"PoolOptions::mode"}, " is ", options.mode,
          " in decimal. Write it in octal, and let the owner read and write: ",
          "0600, or 0660 for the group too."});
  }
}

/// Checks a file's first bytes against its size. `what` names the file.
inline void check_identity(const Identity& identity, std::uint64_t file_size,
                           std::string_view what) {
  if (file_size < sizeof identity.magic || identity.magic != pool_magic) {
    fail(Errc::incompatible,
         {what, file_size == 0 ? " is empty, and so" : "",
          " is not a tensorhop pool. Choose another name, or remove the file."});
  }
  if (file_size >= sizeof identity && !identity.is_of_this_build()) {
    fail_other_build(what, identity.maker(), pool_stamp(),
                     identity.named != 0 ? ", or remove the file if none is running" : "");
  }
  const bool sane = identity.capacity != 0 && identity.capacity <= max_capacity &&
                    identity.capacity % unit == 0 && identity.lean <= (identity.named == 0 ? 1 : 0);
  if (file_size >= sizeof identity && !sane) {
    fail(Errc::corrupt, {what, " is a pool with a damaged header. Remove the file."});
  }
  if (file_size < sizeof identity || file_size < Layout(identity).size) {
    fail(Errc::corrupt,
         {what, " is a pool that was cut off after ", file_size, " bytes. Remove the file."});
  }
}

/// Whether it is a pool that another build has left behind. Builds of one layout version show in
/// the same way that they are alive, so an upgrade after a crash leaves nothing to clean up.
inline bool is_left_by_other_build(const Identity& identity, const File& file) {
  return identity.magic == pool_magic && identity.version == layout_version &&
         identity.stamp != pool_stamp() && file.size() >= sizeof identity &&
         !LivenessLock::anyone_alive(file);
}

/// Empty for a pool that another build has left behind.
inline std::optional<Identity> read_identity(const File& file, std::string_view what) {
  Identity identity{};
  file.read_start(&identity, sizeof identity);
  if (is_left_by_other_build(identity, file)) return std::nullopt;
  check_identity(identity, file.size(), what);
  return identity;
}

/// What one attachment reserves: the pool's file, and its own tables.
inline std::uint64_t address_space_for(std::uint64_t capacity,
                                       TableSizes sizes = full_tables) noexcept {
  const Layout layout(capacity, sizes);
  const std::uint64_t leases =
      std::uint64_t{layout.record_limit} * (1 + side_leases) + sizes.further_entries;
  return layout.size + leases * sizeof(Hold) + AddressIndex::bytes_for(leases);
}

/// A cgroup limit kills where a full pool only throws, so the default stays well within it.
inline std::uint64_t default_capacity(const std::string& name) {
  constexpr std::uint64_t least = 1 << 20;
  constexpr std::uint64_t tables = 2 * system_arena_bytes;
  const std::uint64_t addresses = free_address_space();
  std::uint64_t capacity =
      std::min({usable_memory() / 2, (addresses - std::min(addresses, tables)) / 2, max_capacity});
  while (capacity > least && address_space_for(capacity) + capacity / 2 > addresses) {
    capacity -= capacity / 16;
  }
  if (!name.empty()) {
    const std::uint64_t room = named_file::free_bytes(name);
    capacity = std::min(capacity, room - std::min(room, least + room / 64));
  }
  return std::max(capacity - capacity % least, least);
}

/// Makes a pool in a file that nobody else can see yet, and joins it.
inline AttachmentRef build_pool(File file, const std::string& name, const PoolOptions& options,
                                bool lean = false) {
  const Identity identity{
      pool_magic,
      layout_version,
      !name.empty(),
      lean,
      random_number(),
      options.capacity == 0 ? default_capacity(name) : round_up(options.capacity, unit),
      options.allocate_timeout.count(),
      pool_stamp()};
  file.set_mode(options.mode);
  file.resize(Layout(identity).size);
  AttachmentRef pool(new Attachment(std::move(file), identity, name));
  pool->region.commit_header();
  write_shared(&pool->header().identity, &identity, sizeof identity);
  pool->leases.reserve_records();
  for (const Arena arena : {Arena::payload, Arena::system}) {
    pool->leases.free_lists(arena).initialise(static_cast<std::uint16_t>(arena));
  }
  pool->join([] { return true; });
  return pool;
}

/// A worker gets its pool by a descriptor, and in a mount namespace of its own may not see the
/// name.
enum class FoundBy : bool { descriptor, name };

/// Returns null if the pool is dead or is being removed.
inline AttachmentRef attach(File file, const Identity& identity, const std::string& name,
                            FoundBy way) {
  AttachmentRef pool(new Attachment(std::move(file), identity, name));
  const File& own = pool->region.file();
  if (!pool->join([&] {
        if (way == FoundBy::name && !named_file::has_name(own, name)) return false;
        return name.empty() || LivenessLock::anyone_alive(own);
      })) {
    return AttachmentRef();
  }
  if (const auto worker = Inheritance::find(); worker && worker->pool == identity.id) {
    take_seat(*pool, *worker);
  }
  return pool;
}

enum class NameIs : std::uint8_t { free, in_use, changing_hands };

/// Removes a dead pool of that name. Throws if anything but a pool has it.
inline NameIs clear_name(const std::string& name) {
  const std::string path = named_file::path_of(name);
  if (named_file::is_out_of_reach(name)) {
    fail(Errc::already_exists,
         {path, " exists, and is another user's or no plain file. Choose another name."});
  }
  const File other = named_file::open(name);
  if (!other) return NameIs::free;
  std::uint64_t magic = 0;
  other.read_start(&magic, sizeof magic);
  if (magic != pool_magic) {
    fail(Errc::already_exists, {path, other.size() == 0 ? " exists, is empty," : " exists",
                                " and is not a tensorhop pool. Choose another name."});
  }
  read_identity(other, path);
  if (LivenessLock::anyone_alive(other)) return NameIs::in_use;
  return named_file::remove_if_unused(other, name) ? NameIs::free : NameIs::changing_hands;
}

/// Returns null if a live pool has the name.
inline AttachmentRef try_create_named(const std::string& name, const PoolOptions& options) {
  // This comes first, since a dead pool may be what fills the folder.
  if (clear_name(name) == NameIs::in_use) return AttachmentRef();
  if (name.starts_with('/')) named_file::require_tmpfs(name);
  named_file::Draft draft(name);
  AttachmentRef pool = build_pool(draft.create(), name, options);
  Deadline deadline(std::max<nanoseconds>(options.allocate_timeout, std::chrono::seconds(1)));
  for (Backoff backoff; !draft.link(pool->region.file());) {
    const NameIs state = clear_name(name);
    if (state == NameIs::in_use) return AttachmentRef();
    if (state == NameIs::free) continue;
    if (deadline.expired()) {
      fail(Errc::timeout, {named_file::path_of(name),
                           " is a dead pool, but a stopped process is half-way through ",
                           "opening or removing it. Resume that process or kill it."});
    }
    backoff.sleep(tick);
  }
  return pool;
}

inline AttachmentRef open_by_path(const std::string& path, std::uint64_t id,
                                  const std::string& name, bool maps_payload = true) {
  File file = File::open_regular(path);
  Identity identity{};
  if (file) file.read_start(&identity, sizeof identity);
  if (identity.magic != pool_magic || identity.id != id) return AttachmentRef();
  check_identity(identity, file.size(), name.empty() ? "the pool at " + path : pool_label(name));
  AttachmentRef pool = attach(std::move(file), identity, name, FoundBy::descriptor);
  if (pool && maps_payload) pool->region.map_payload();
  return pool;
}

inline std::string octal(unsigned mode) {
  return join({"0", mode >> 6 & 7, mode >> 3 & 7, mode & 7});
}

/// Anybody can take a name first, so a pool is shared with other users only as far as this process
/// has said: by the `mode` that it would create it with, or else with a group.
inline void check_openness(const File& file, const std::string& name,
                           std::optional<unsigned> mode) {
  const struct stat status = file.status();
  const bool foreign = status.st_uid != ::geteuid();
  const bool too_open =
      mode ? (status.st_mode & ~*mode & 0066) != 0 || (foreign && (*mode & 0066) == 0)
           : foreign && (status.st_mode & 0006) != 0;
  if (!too_open) return;
  const std::string has = join({named_file::path_of(name), " belongs to user ", status.st_uid,
                                " and has mode ", octal(status.st_mode)});
  if (!mode) {
    fail(Errc::incompatible,
         {has, ", so anybody could have made it, and could read your tensors there. Share it ",
          "through a group with mode 0660, or agree to this with open_or_create() and mode 0666."});
  }
  fail(Errc::incompatible,
       {has, ", so it is open to users whom ", ApiName{"PoolOptions::mode"}, " ", octal(*mode),
        " leaves out. Choose another name, or give both sides a mode that lets the other in."});
}

/// Returns null if there is no such pool at present.
inline AttachmentRef open_pool(std::string_view address, std::optional<unsigned> mode = {}) {
  const std::size_t mark = address.rfind('#');
  if (address.starts_with("/proc/") && mark != std::string_view::npos) {
    const std::string id(address.substr(mark + 1));
    const std::size_t slash = std::min(address.find("/fd/"), mark);
    return open_by_path(join({living_folder(std::string(address.substr(0, slash))),
                              address.substr(slash, mark - slash)}),
                        std::strtoull(id.c_str(), nullptr, 10), {});
  }
  check_pool_name(address);
  const std::string name(address);
  File file = named_file::open(name);
  if (!file) return AttachmentRef();
  const std::optional<Identity> identity = read_identity(file, named_file::path_of(name));
  if (!identity) return AttachmentRef();
  AttachmentRef pool = attach(std::move(file), *identity, name, FoundBy::name);
  if (pool) check_openness(pool->region.file(), name, mode);  // A dead one is replaced instead.
  return pool;
}

inline AttachmentRef inherit_pool() {
  const Inheritance worker = Inheritance::require();
  AttachmentRef pool = open_by_path(File::path_of(worker.descriptor), worker.pool, worker.name);
  if (!pool) {
    fail(Errc::not_found, {"the host's pool is gone, or its file descriptor ", worker.descriptor,
                           " was closed on the way to this process. Pass ",
                           ApiName{"Pool::address()"}, " instead."});
  }
  return pool;
}

}  // namespace tensorhop::detail
