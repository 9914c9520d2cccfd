#pragma once

#include <mutex>
#include <tensorhop/detail/channel/topic_end.hpp>
#include <tensorhop/detail/wire/incoming.hpp>

namespace tensorhop::detail {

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

  void subscribe(std::uint32_t depth, bool drops);

  bool wait_for_message(Deadline& deadline);

  std::uint32_t subscription_ = Topic::nobody;
  mutable std::mutex reading_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/subscribing_cold.ipp>
#endif
