#pragma once

#include <atomic>
#include <tensorhop/detail/channel/peers.hpp>
#include <tensorhop/detail/naming/named_block.hpp>
#include <tensorhop/detail/notify/selector.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// What differs between the errors of channels and of topics.
struct Words {
  const char* producer;  // one that sends
  ApiName option;        // that says how many of those must close
  const char* on_loss;   // the way out when none remains
  const char* on_end;    // the way to start a stream that has ended again
};

/// What every end of a channel or topic does but move messages: it joins and leaves, watches the
/// other side, and finds the end of the stream.
class End : public Source {
 public:
  [[nodiscard]] Attachment& pool() const noexcept final { return *pool_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }

  void close() noexcept;

  /// Its leaving is then a loss even if another producer replaces it.
  void mark_failed() const noexcept {
    if (!closed_ && index_) members_.mark_failed(*index_);
  }

  void expect_replacement() noexcept { peers_.expect_replacement(); }

  [[nodiscard]] bool done() const {
    return !is_removed() && peers_.judge().kind == Peers::Verdict::ended && drained();
  }

  /// No signal says when a closed producer lets go of the lock, which `drained` waits for.
  [[nodiscard]] nanoseconds alarm() const noexcept final {
    return role_ == Role::consumer && members_.has_ended() ? now() + tick / 8 : nanoseconds::max();
  }

  void watch(Watch watch) final { pool_->ready_sets.watch(signal(), watch, label_); }
  void unwatch(Watch watch) noexcept final { pool_->ready_sets.unwatch(signal(), watch); }

 protected:
  /// The parts of the block that channels and topics both have.
  struct Parts {
    MembersState& members;
    SharedLock& send_lock;
    Signal<max_watches>& filled;
    Signal<max_watches>& emptied;
  };

  End(Attachment& pool, std::string label, OpenBlock block, Parts (*parts_of)(const OpenBlock&),
      Role role, Peers::Past past, const Words& words, std::optional<nanoseconds> spin = {});

  /// The most derived destructor calls `leave_selectors` first.
  ~End();

  [[nodiscard]] virtual bool has_message() const = 0;
  [[nodiscard]] virtual bool is_removed() const noexcept { return false; }

  static void check_range(std::string_view label, Piece option, std::optional<std::size_t> value,
                          std::size_t least, std::size_t most);
  void check_agrees(ApiName option, std::optional<std::size_t> wish,
                    std::optional<std::size_t> fixed) const;
  void choose_producers(std::optional<std::size_t> count) const;

  /// Takes a line among the members.
  void join();

  /// What this end waits for.
  [[nodiscard]] Signal<max_watches>& signal() const noexcept {
    return role_ == Role::producer ? parts_.emptied : parts_.filled;
  }

  /// Returns false if the deadline ends first. With `OnTimeout::fail`, the wait for memory or the
  /// pool lock is the pool's `allocate_timeout` instead.
  [[nodiscard]] bool prepare(Outgoing& message, Transfer transfer, Deadline& deadline,
                             OnTimeout on_timeout) const {
    if (closed_) [[unlikely]]
      fail_closed();
    return message.prepare_at_once(transfer, Slot::room) ||
           wait_to_prepare(message, transfer, deadline, on_timeout);
  }

  /// In a fast stream, two ends that work on the same slot spend their time taking its cache lines
  /// from each other. So the one that has caught up lets the other get ahead, if the queue is long.
  void stand_back(const Deadline& deadline, std::size_t depth, nanoseconds head_start) const;

  /// Whether a receive would not wait.
  [[nodiscard]] bool has_news() const {
    return is_removed() || has_message() || peers_.judge().kind == Peers::Verdict::lost || done();
  }

  /// Waits until `arrived()`. Returns false if the deadline or the stream ends first.
  template <class Arrived>
  [[nodiscard]] bool wait_until(Deadline& deadline, Arrived arrived) {
    bool ended = false;
    return waiter_.wait(signal().sleepers, deadline, arrived, [&] {
      return ended = has_ended();
    }) && !ended;
  }

  [[noreturn, gnu::cold]] void fail_closed() const;

  AttachmentRef pool_;
  std::string label_;
  OpenBlock block_;
  Parts parts_;
  Members members_;
  Peers peers_;
  Waiter waiter_;
  Role role_;
  std::atomic<bool> closed_{false};

 private:
  bool wait_to_prepare(Outgoing& message, Transfer transfer, Deadline& deadline,
                       OnTimeout on_timeout) const;

  /// Throws if the stream is lost, or its channel removed.
  bool has_ended();

  /// Whether no message is left, nor being written by a producer that another thread has closed.
  [[nodiscard]] bool drained() const {
    const ParticipantId sender = parts_.send_lock.holder.load();
    return (sender == 0 || pool_->participants.is_gone(sender)) && !has_message();
  }

  /// This end has left or closed, which matters only if it was the last.
  void tell_other_side() const noexcept;

  const Words* words_;
  std::optional<std::uint32_t> index_;           // of its line; a subscriber has none
  int exceptions_ = std::uncaught_exceptions();  // when it opened
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/end_cold.ipp>
#endif
