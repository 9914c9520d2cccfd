#pragma once

#include <tensorhop/detail/notify/selector.hpp>

/// A selector as a file descriptor.
///
/// The descriptor is a door, and whoever marks a source knocks on it, unless an earlier knock has
/// not been answered yet. A wait answers. If it finds something ready it knocks again by itself, so
/// nobody else makes a system call for a busy loop.
///
/// A thread, the sentry, knocks for everything else: for a death, for an alarm, for a process that
/// cannot reach the door, and within a tick for one that was killed or stopped before its knock.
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

  /// Answers the descriptor as `Selector::take_news` does, which saves a loop a second turn.
  void take_news(std::vector<std::uint64_t>& keys);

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
