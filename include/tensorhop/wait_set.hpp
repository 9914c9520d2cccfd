#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <cstdint>
#include <memory>
#include <tensorhop/detail/notify/pollable.hpp>
#include <tensorhop/pool.hpp>
#include <vector>

namespace tensorhop {

/// Waits for any of many sources in one pool, at a cost by the number that are ready. Threads may
/// share it.
///
/// A source is a `Consumer`, `Subscriber`, `Producer`, `Broadcaster`, `Server`, `Future` or
/// `Stream`. It is ready while its blocking verb would not wait: for a message, room, a call, a
/// reply, the end or a loss. Another process may get there first, so follow with a `try_` verb.
class WaitSet {
 public:
  /// Makes an empty set, for sources of that pool. It can be moved.
  explicit WaitSet(const Pool& pool) : set_(new detail::Pollable(detail::attachment_of(pool))) {}

  /// Adds a source under a key. The source may be moved afterwards, and leaves the set when it is
  /// destroyed. Throws `invalid_argument` if the key is in use, or the source is of another pool.
  template <class Source>
  void add(Source& source, std::uint64_t key) {
    detail::checked(set_).selector().add(detail::Access::source(source), key);
  }

  /// Removes the source of that key, if there is one.
  void remove(std::uint64_t key) { detail::checked(set_).selector().remove(key); }

  /// Waits until a source is ready, and returns the keys of all that are.
  [[nodiscard]] std::vector<std::uint64_t> wait() { return try_wait(Wait::unlimited()); }

  /// Like `wait`, but empty if the wait runs out.
  [[nodiscard]] std::vector<std::uint64_t> try_wait(const Wait& wait = {}) {
    detail::Deadline deadline(wait);
    return detail::checked(set_).wait(deadline);
  }

  /// A descriptor for `poll`, `epoll` or Asio, which is readable while a key may be ready. Answer
  /// it with `try_wait()`, and never read or close it. The first call starts the set's one thread.
  [[nodiscard]] int fd() { return detail::checked(set_).descriptor(); }

 private:
  std::unique_ptr<detail::Pollable, detail::DeleteUnlessInherited> set_;
};

}  // namespace tensorhop

#endif  // C++20
