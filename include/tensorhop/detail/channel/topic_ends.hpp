#pragma once

#include <mutex>
#include <tensorhop/detail/channel/end.hpp>
#include <tensorhop/detail/wire/incoming.hpp>

namespace tensorhop::detail {

/// What a broadcaster and a subscriber both have of a topic.
class TopicEnd : public End {
 protected:
  TENSORHOP_PER_COPY static constexpr Words words{
      "broadcaster", ApiName{"BroadcastOptions::broadcasters"},
      "and none remains. Start another, and call expect_replacement() to wait for it.",
      "close its other endpoints"};

  TopicEnd(Attachment& pool, std::string_view name, std::string_view signature, Role role)
      : End(pool, label_for("topic", name),
            OpenBlock::open<TopicState, NameKind::topic>(
                pool, name,
                [&](TopicState& state) { write_signature(state.signature, signature); }),
            parts_of, role, Peers::Past::skipped, words),
        topic_(pool.topic(block_.as<TopicState>(), block_.owner)) {
    check_signature(state().signature, signature, label_);
  }
  ~TopicEnd() = default;

  [[nodiscard]] TopicState& state() const noexcept { return topic_.state(); }

  /// Runs `work(lock)` under the send lock, once there are cells for a queue this long.
  template <class Work>
  void with_cells_for(std::uint32_t length, Work work) const {
    constexpr std::size_t bytes = sizeof topic_.state().own_cells;
    Deadline deadline(pool_->allocate_timeout());
    BlockId shelf = 0;
    const ScopeExit give_back([&] {
      if (shelf != 0) pool_->leases.release(shelf);
    });
    while (!topic_.locked(deadline, label_, [&](const LockGuard& lock) {
      if (shelf != 0 && !topic_.has_cells_for(length))
        topic_.add_shelf(std::exchange(shelf, 0), lock);
      if (!topic_.has_cells_for(length)) return false;
      work(lock);
      return true;
    })) {
      shelf = allocate_afresh(*pool_, Arena::system, bytes, deadline, OnTimeout::fail);
      zero_shared(pool_->leases.data_of(pool_->leases.records()[shelf], bytes), bytes);
    }
  }

  Topic topic_;

 private:
  static Parts parts_of(const OpenBlock& block) noexcept {
    auto& state = block.as<TopicState>();
    return {state.members, state.send_lock, state.filled, state.emptied};
  }
};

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

/// The receiving end of a topic, whatever its message type. Once open, it takes no shared lock.
class SubscribingEnd final : public TopicEnd {
 public:
  SubscribingEnd(Attachment& pool, std::string_view name, std::string_view signature,
                 std::size_t depth, bool drops);

  ~SubscribingEnd();

  [[nodiscard]] std::size_t size() const noexcept { return topic_.lag(subscription_); }

  [[nodiscard]] std::uint64_t missed() const {
    const std::lock_guard lock(reading_);
    return topic_.missed(subscription_);
  }

  /// Returns false if the deadline or the stream ends first.
  bool receive(Incoming& message, Deadline& deadline) {
    const auto read = [&](const std::byte* parcel, Owner owner) {
      if (owner == owner::none) {
        Deadline for_lock(pool().allocate_timeout());
        return message.borrow(parcel, Slot::room, for_lock);
      }
      message.take(parcel, Slot::room, owner, Rivals::none);
      message.make_read_only();
    };
    while (topic_.has_message(subscription_) || wait_for_message(deadline)) {
      const std::lock_guard lock(reading_);
      if (topic_.read_next(subscription_, read)) [[likely]]
        return true;
    }
    return false;
  }

  [[nodiscard]] bool is_ready() override { return has_news(); }

 private:
  [[nodiscard]] bool has_message() const override { return topic_.has_message(subscription_); }

  bool wait_for_message(Deadline& deadline);

  std::uint32_t subscription_ = Topic::nobody;
  mutable std::mutex reading_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/topic_ends_cold.ipp>
#endif
