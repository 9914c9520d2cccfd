#pragma once

#include <tensorhop/detail/notify/selector.hpp>

/// A selector as a file descriptor.
///
/// No system call waits for both a futex and a descriptor, so a thread sleeps on the selector and
/// raises a flag. It then rests until a wait finds nothing ready, which lowers the flag. A wait
/// that finds something raises the flag again by itself, so a busy loop never wakes the thread.
namespace tensorhop::detail {

class Sentry;

/// A selector that has a descriptor once it is asked for one. Threads may share it.
class Pollable {
 public:
  explicit Pollable(Attachment& pool);
  ~Pollable();

  [[nodiscard]] Attachment& pool() const noexcept { return selector_.pool(); }
  [[nodiscard]] Selector& selector() noexcept { return selector_; }

  /// The keys of the ready sources, or none if the deadline ends first.
  [[nodiscard]] std::vector<std::uint64_t> wait(Deadline& deadline);

  [[nodiscard]] int descriptor();

 private:
  Selector selector_;
  std::mutex starting_;
  std::unique_ptr<Sentry> sentry_;
  std::atomic<bool> has_sentry_{false};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/notify/pollable_cold.ipp>
#endif
