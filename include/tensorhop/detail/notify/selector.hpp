#pragma once

#include <memory>
#include <tensorhop/detail/lease/waiter.hpp>
#include <tensorhop/detail/pool/attachment.hpp>
#include <vector>

/// Waiting for many things at once.
///
/// A selector gives each of its sources an id in its ready set, and whoever changes a source marks
/// that id. A wait asks only the sources that are marked, that were ready last time, or whose alarm
/// has come. A death marks nothing, so after one it asks them all.
///
/// A selector's mutex comes before any lock of a source, and a source's list of selectors last.
namespace tensorhop::detail {

class SourceTable;

/// Something that a selector can wait for. Its functions run under the selector's mutex, so they
/// must not call the user's code.
class Source {
 public:
  Source() noexcept = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  [[nodiscard]] virtual Attachment& pool() const noexcept = 0;
  /// Whether its blocking verb would not wait. An `Error` counts as yes: that verb will report it.
  [[nodiscard]] virtual bool is_ready() = 0;
  /// When to ask again, if it is not ready and no signal will say so.
  [[nodiscard]] virtual nanoseconds alarm() const noexcept { return nanoseconds::max(); }
  /// Puts the watch on each signal that can make it ready. If it throws, it has put none.
  virtual void watch(Watch watch) = 0;
  virtual void unwatch(Watch watch) noexcept = 0;

  /// Tells its selectors of a change that was made in this process. Any lock may be held.
  void announce() const noexcept {
    if (ever_linked_) mark_in_selectors();
  }

 protected:
  ~Source() = default;

  /// The most derived destructor calls this first, with no lock held.
  void leave_selectors() noexcept;

 private:
  friend class SourceTable;

  struct Link {
    std::shared_ptr<SourceTable> table;
    std::uint32_t id;
  };

  void mark_in_selectors() const noexcept;

  std::atomic<bool> ever_linked_{false};  // Most sources never are, and then take no mutex.
  mutable std::mutex links_mutex_;
  std::vector<Link> links_;
};

/// Waits for any of its sources. It starts no thread, and threads may share it.
class Selector {
 public:
  explicit Selector(Attachment& pool);
  Selector(const Selector&) = delete;
  Selector& operator=(const Selector&) = delete;
  ~Selector();

  [[nodiscard]] Attachment& pool() const noexcept;

  /// Throws `invalid_argument` if the key is taken, or the source is of another pool.
  void add(Source& source, std::uint64_t key);

  [[nodiscard]] bool contains(std::uint64_t key) const noexcept;

  /// Adds the source unless its key is there, and asks it now. It is marked only if it is ready.
  void expect(Source& source, std::uint64_t key);

  /// The same for a source that has been added. Does nothing if there is no such key.
  void expect(std::uint64_t key);

  /// Does nothing if there is no such key.
  void remove(std::uint64_t key) noexcept;

  /// Replaces `keys` with those of the ready sources. Returns false if the deadline ends first.
  bool wait(Deadline& deadline, std::vector<std::uint64_t>& keys);

  /// Like a wait with no time, but a source that stays ready does not come up again until it
  /// changes or is expected.
  void take_news(std::vector<std::uint64_t>& keys);

 private:
  friend class Sentry;

  /// Whether a source may be ready. It asks none.
  [[nodiscard]] bool has_news() const noexcept;
  [[nodiscard]] nanoseconds next_alarm() const noexcept;
  [[nodiscard]] ReadySet& ready_set() const noexcept;

  /// Waits until a source may be ready. Returns false if the deadline ends first.
  bool wait_for_news(Deadline& deadline);

  std::shared_ptr<SourceTable> table_;
  Waiter waiter_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/notify/selector_cold.ipp>
#endif
