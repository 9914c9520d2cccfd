#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/opening/finding.hpp>
#include <tensorhop/detail/room/allocation.hpp>
#include <tensorhop/error.hpp>
#include <tensorhop/pool_options.hpp>
#include <tensorhop/version.hpp>
#include <tensorhop/wait.hpp>

namespace tensorhop {

/// A pool's figures, for all its processes together.
struct PoolStats {
  std::size_t capacity = 0;         ///< As `PoolOptions::capacity`, once it has been chosen.
  std::size_t committed_bytes = 0;  ///< The memory that it takes, its own tables too.
  std::size_t used_bytes = 0;  ///< Bytes held, queued or published, each buffer rounded up to 256.
  std::size_t buffers = 0;     ///< The buffers that make up `used_bytes`.
  std::size_t participants = 0;  ///< Its live attachments.
};

/// Memory that several processes share. It lasts until the last of them has let go or died.
///
/// Each `create`, `open` or `inherit` makes an attachment, which the copies of that `Pool` share.
/// Copies are cheap, and any thread may use one. Two attachments to one pool are the same pool.
class Pool {
 public:
  /// Creates an unnamed pool, for `Workers` or for those who are told its `address()`.
  [[nodiscard]] static Pool create(PoolOptions options = {});

  /// Creates the file /dev/shm/`name`, in the place of a dead pool if need be. A live pool or
  /// another file there is `already_exists`. A name has no slash, unless it starts with one: then
  /// it is a path, on any tmpfs.
  template <class = void>  // so that create({}) means the overload above
  [[nodiscard]] static Pool create(std::string_view name, PoolOptions options = {}) {
    return create_named(name, options);
  }

  /// Opens the pool of that name, or creates it if none is alive, so either side may start first.
  /// The options are those of whoever creates it. Throws `incompatible` if it is open to users whom
  /// `mode` leaves out. The last process to leave waits up to `allocate_timeout` for the first
  /// consumer of a channel that has messages.
  [[nodiscard]] static Pool open_or_create(std::string_view name, PoolOptions options = {});

  /// Opens a pool by its name or `address()`. Throws `not_found`, `incompatible` or `corrupt`.
  /// Another user's pool that is open to all is `incompatible`.
  [[nodiscard]] static Pool open(std::string_view address);

  /// Like `open`, but waits for the pool to appear. It is empty if the wait runs out.
  [[nodiscard]] static std::optional<Pool> try_open(std::string_view address,
                                                    const Wait& wait = {});

  /// Opens the host's pool, in a process that `Workers` started. Else throws `not_found`.
  [[nodiscard]] static Pool inherit();

  /// What `open` takes. An unnamed pool's is good while this attachment lives.
  [[nodiscard]] std::string address() const;

  /// Names this attachment in `tensorhop show`, where a pid may say little. It takes up to 255
  /// bytes, and an empty label removes it.
  void set_label(std::string_view label) const;

  /// Allocates uninitialised bytes. Waits `allocate_timeout` for room, then throws `out_of_memory`;
  /// at once if `bytes` is above the capacity.
  [[nodiscard]] Buffer allocate(std::size_t bytes) const {
    return detail::allocate_buffer(inside_.checked(), bytes);
  }

  /// The same, at an address that is a multiple of `alignment` in every process. That is a power of
  /// two up to 2 MiB. Every buffer is aligned to 256.
  [[nodiscard]] Buffer allocate(std::size_t bytes, std::size_t alignment) const;

  /// Like `allocate`, but empty if the wait runs out. It still throws `out_of_memory` for more than
  /// the capacity, or than the system can give.
  [[nodiscard]] std::optional<Buffer> try_allocate(std::size_t bytes, const Wait& wait = {}) const;
  [[nodiscard]] std::optional<Buffer> try_allocate(std::size_t bytes, std::size_t alignment,
                                                   const Wait& wait) const;

  /// Shares a buffer that somebody holds. Throws `stale_handle` once nobody does, and
  /// `invalid_argument` for a handle of another pool.
  [[nodiscard]] Buffer acquire(const Handle& handle) const;

  /// The buffer that this process holds at `pointer`, if any.
  [[nodiscard]] std::optional<Buffer> find(const void* pointer) const;

  /// Gives free pages back to the system, those of removed channels too, and returns their bytes.
  /// An unnamed pool also gives back the unused end of its tables. A named one keeps them, at 96
  /// bytes for each buffer of its peak, so that a full folder cannot cause a bus error.
  std::size_t trim() const;

  /// The pool's figures, after reclaiming what dead processes held.
  [[nodiscard]] PoolStats stats() const;

 private:
  friend struct detail::Access;

  explicit Pool(detail::AttachmentRef attachment) noexcept : inside_(std::move(attachment)) {}

  static Pool create_named(std::string_view name, const PoolOptions& options);

  detail::AttachmentRef inside_;
};

inline std::optional<Buffer> Pool::try_allocate(std::size_t bytes, const Wait& wait) const {
  detail::Attachment& pool = inside_.checked();
  detail::Deadline deadline(wait);
  if (deadline.stopped()) return std::nullopt;
  detail::Hold* hold = detail::allocate(pool, bytes, deadline, detail::OnTimeout::give_up);
  if (hold == nullptr) return std::nullopt;
  return detail::Access::buffer(hold);
}

inline Buffer Pool::allocate(std::size_t bytes, std::size_t alignment) const {
  detail::Attachment& pool = inside_.checked();
  detail::Deadline deadline(pool.allocate_timeout());
  return detail::allocate_aligned(pool, bytes, alignment, deadline, detail::OnTimeout::fail);
}

inline std::optional<Buffer> Pool::try_allocate(std::size_t bytes, std::size_t alignment,
                                                const Wait& wait) const {
  detail::Attachment& pool = inside_.checked();
  detail::Deadline deadline(wait);
  if (deadline.stopped()) return std::nullopt;
  Buffer buffer = allocate_aligned(pool, bytes, alignment, deadline, detail::OnTimeout::give_up);
  return buffer ? std::optional(std::move(buffer)) : std::nullopt;
}

inline std::optional<Buffer> Pool::find(const void* pointer) const {
  Buffer found = detail::find_buffer(inside_.checked(), pointer, detail::Rows::any);
  return found ? std::optional(std::move(found)) : std::nullopt;
}

namespace detail {

inline Attachment& attachment_of(const Pool& pool) { return Access::inside(pool).checked(); }

}  // namespace detail
}  // namespace tensorhop

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/opening/pool_cold.ipp>
#endif

#endif  // C++20
