#pragma once

#include <mutex>
#include <tensorhop/detail/channel/peers.hpp>
#include <tensorhop/detail/channel/topic_end.hpp>
#include <tensorhop/detail/wire/incoming.hpp>

namespace tensorhop::detail {

/// The receiving end of a topic, whatever its message type. Once open, it takes no shared lock.
class SubscribingEnd final : public Source {
 public:
  SubscribingEnd(Attachment& pool, std::string_view name, std::string_view signature,
                 std::size_t depth, bool drops);

  SubscribingEnd(const SubscribingEnd&) = delete;
  SubscribingEnd& operator=(const SubscribingEnd&) = delete;
  ~SubscribingEnd();

  [[nodiscard]] Attachment& pool() const noexcept override { return *open_.pool; }
  [[nodiscard]] const std::string& label() const noexcept { return open_.label; }
  [[nodiscard]] std::size_t size() const noexcept { return open_.topic.lag(index_); }

  [[nodiscard]] std::uint64_t missed() const {
    const std::lock_guard lock(reading_);
    return open_.topic.missed(index_);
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
    while (open_.topic.has_message(index_) || wait_for_message(deadline)) {
      const std::lock_guard lock(reading_);
      if (open_.topic.read_next(index_, read)) [[likely]]
        return true;
    }
    return false;
  }

  void expect_replacement() noexcept { peers_.expect_replacement(); }

  [[nodiscard]] bool done() const {
    return peers_.judge().kind == Peers::Verdict::ended && drained();
  }

  [[nodiscard]] bool is_ready() override {
    return open_.topic.has_message(index_) || peers_.judge().kind == Peers::Verdict::lost || done();
  }

  /// No signal says when a closed broadcaster lets go of the lock, which `drained` waits for.
  [[nodiscard]] nanoseconds alarm() const noexcept override {
    return open_.broadcasters.has_ended() ? now() + tick / 8 : nanoseconds::max();
  }

  void watch(Watch watch) override { pool().ready_sets.watch(state().filled, watch, label()); }
  void unwatch(Watch watch) noexcept override { pool().ready_sets.unwatch(state().filled, watch); }

 private:
  [[nodiscard]] TopicState& state() const noexcept { return open_.topic.state(); }

  void subscribe(std::uint32_t depth, bool drops);

  /// Whether no message is left, nor being written by a broadcaster that another thread has closed.
  [[nodiscard]] bool drained() const noexcept {
    const ParticipantId sender = state().send_lock.holder.load();
    return (sender == 0 || pool().participants.is_gone(sender)) && !open_.topic.has_message(index_);
  }

  bool wait_for_message(Deadline& deadline);

  OpenTopic open_;
  Peers peers_;
  std::uint32_t index_ = Topic::nobody;
  mutable std::mutex reading_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/subscribing_cold.ipp>
#endif
