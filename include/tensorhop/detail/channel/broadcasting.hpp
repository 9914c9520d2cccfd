#pragma once

#include <tensorhop/detail/channel/topic_end.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// The sending end of a topic, whatever its message type.
class BroadcastingEnd final : public Source {
 public:
  BroadcastingEnd(Attachment& pool, std::string_view name, std::string_view signature,
                  std::size_t history, std::optional<std::size_t> broadcasters);

  BroadcastingEnd(const BroadcastingEnd&) = delete;
  BroadcastingEnd& operator=(const BroadcastingEnd&) = delete;
  ~BroadcastingEnd();

  [[nodiscard]] Attachment& pool() const noexcept override { return *open_.pool; }
  [[nodiscard]] const std::string& label() const noexcept { return open_.label; }

  /// As `Endpoint::send`.
  bool send(Outgoing& message, Transfer transfer, Deadline& deadline, OnTimeout on_timeout) {
    check_open();
    if (!message.prepare_at_once(transfer, Slot::room)) [[unlikely]] {
      Deadline for_memory(pool().allocate_timeout());
      if (!message.prepare(transfer, Slot::room,
                           on_timeout == OnTimeout::fail ? for_memory : deadline, on_timeout)) {
        return false;
      }
    }
    for (;;) {
      const Outcome outcome = open_.topic.push(deadline, [&](Cell& cell, Owner owner) {
        if (closed_) return false;  // perhaps by another thread; a subscriber waits for the lock
        message.write(cell.bytes.destination(), owner);
        return true;
      });
      if (outcome == Outcome::done) [[likely]]
        break;
      check_open();
      if (outcome == Outcome::locked || !wait_for_room(deadline)) return false;
    }
    message.sent();
    return true;
  }

  void close() noexcept;

  /// As `Endpoint::mark_failed`.
  void mark_failed() const noexcept {
    if (!closed_) open_.broadcasters.mark_failed(index_);
  }

  [[nodiscard]] std::size_t subscribers() const noexcept {
    pool().participants.refresh();
    return known_subscribers();
  }

  /// Whether a wait for this many subscribers is over. Throws `closed`.
  [[nodiscard]] bool has_subscribers(std::size_t count) const;

  [[nodiscard]] bool wait_for_subscribers(std::size_t count, Deadline& deadline);

  [[nodiscard]] std::string held_up_by() const;

  [[nodiscard]] bool is_ready() override {
    recover_from_deaths();
    return closed_ || open_.topic.has_room();
  }
  void watch(Watch watch) override { pool().ready_sets.watch(state().emptied, watch, label()); }
  void unwatch(Watch watch) noexcept override { pool().ready_sets.unwatch(state().emptied, watch); }

 private:
  static constexpr nanoseconds head_start = std::chrono::microseconds(8);

  [[nodiscard]] TopicState& state() const noexcept { return open_.topic.state(); }

  void choose_broadcasters(std::size_t count) const;

  void join();

  void check_open() const {
    if (closed_) [[unlikely]]
      fail(Errc::closed, {label(), ": this broadcaster is closed. Send before close()."});
  }

  [[nodiscard]] std::size_t known_subscribers() const noexcept {
    std::size_t count = 0;
    open_.topic.all_subscriptions([&](std::uint32_t, const Subscription& subscription) {
      const ParticipantId id = subscription.participant.load();
      count += id != 0 && !pool().participants.is_gone(id) ? 1U : 0U;
      return true;
    });
    return count;
  }

  void recover_from_deaths();

  /// A sender that follows right behind its subscribers takes their cursors' cache lines from them
  /// at each message. So when a long queue is full, it first lets them work some of it off.
  void stand_back(const Deadline& deadline) const;

  bool wait_for_room(Deadline& deadline);

  OpenTopic open_;
  std::uint32_t index_ = 0;
  int exceptions_ = std::uncaught_exceptions();  // when it opened
  std::atomic<bool> closed_{false};
  std::atomic<std::uint64_t> deaths_seen_{0};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/broadcasting_cold.ipp>
#endif
