#pragma once

#include <tensorhop/detail/channel/topic_end.hpp>

namespace tensorhop::detail {

/// The sending end of a topic, whatever its message type.
class BroadcastingEnd final : public TopicEnd {
 public:
  BroadcastingEnd(Attachment& pool, std::string_view name, std::string_view signature,
                  std::size_t history, std::optional<std::size_t> broadcasters);

  ~BroadcastingEnd() { leave_selectors(); }

  /// It waits as `prepare` does.
  bool send(Outgoing& message, Transfer transfer, Deadline& deadline, OnTimeout on_timeout) {
    if (!prepare(message, transfer, deadline, on_timeout)) [[unlikely]]
      return false;
    for (;;) {
      const Outcome outcome = topic_.push(deadline, [&](Cell& cell, Owner owner) {
        if (closed_) return false;  // perhaps by another thread; a subscriber waits for the lock
        message.write(cell.bytes.destination(), owner);
        return true;
      });
      if (outcome == Outcome::done) [[likely]]
        break;
      if (closed_) fail_closed();
      if (outcome == Outcome::locked || !wait_for_room(deadline)) return false;
    }
    message.sent();
    return true;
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
    return closed_ || topic_.has_room();
  }

 private:
  static constexpr nanoseconds head_start = std::chrono::microseconds(8);

  [[nodiscard]] bool has_message() const override { return false; }

  [[nodiscard]] std::size_t known_subscribers() const noexcept {
    std::size_t count = 0;
    topic_.all_subscriptions([&](std::uint32_t, const Subscription& subscription) {
      const ParticipantId id = subscription.participant.load();
      count += id != 0 && !pool().participants.is_gone(id) ? 1U : 0U;
      return true;
    });
    return count;
  }

  void recover_from_deaths();

  bool wait_for_room(Deadline& deadline);

  std::atomic<std::uint64_t> deaths_seen_{0};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/broadcasting_cold.ipp>
#endif
