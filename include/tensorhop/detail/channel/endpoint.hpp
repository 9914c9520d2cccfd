#pragma once

#include <tensorhop/detail/channel/end.hpp>
#include <tensorhop/detail/wire/incoming.hpp>

namespace tensorhop::detail {

/// Frees the name and the messages of a channel whose ring has been removed, unless that is done.
void unbind_channel(const Attachment& pool, const NamedBlock& block);

void remove_channel(Attachment& pool, const NamedBlock& block, std::string_view label);

/// One end of a channel, whatever its message type.
class Endpoint final : public End {
 public:
  struct Wishes {
    std::optional<std::size_t> depth;
    std::optional<std::size_t> producers;
    std::optional<nanoseconds> spin;
    bool temporary = false;
  };

  Endpoint(Attachment& pool, std::string_view name, Role role, std::string_view signature,
           const Wishes& wishes);

  ~Endpoint() { leave_selectors(); }

  [[nodiscard]] std::size_t size() const { return ring_.size(); }

  /// Waits for a slot, and publishes it unless `fill(bytes, owner)` declines by returning false.
  /// The result is `done`, `closed` if it declined, or else the deadline has ended.
  template <class Fill>
  Outcome push(Deadline& deadline, Fill fill) {
    for (;;) {
      if (closed_) [[unlikely]]
        fail_closed();
      const Outcome outcome = ring_.push(deadline, [&](Slot& slot, Owner owner) {
        // Another thread may have closed it; `drained` is the other half.
        return !closed_ && fill(slot.bytes.destination(), owner);
      });
      if (outcome == Outcome::done) [[likely]]
        return outcome;
      if (outcome == Outcome::closed && (closed_ || ring_.removed())) fail_closed();
      if (outcome != Outcome::blocked) pass_wake_on();
      if (outcome != Outcome::blocked || !wait_for_room(deadline)) return outcome;
    }
  }

  /// It waits as `prepare` does.
  bool send(Outgoing& message, Transfer transfer, Deadline& deadline, OnTimeout on_timeout);

  /// Returns false if the deadline or the stream ends first.
  bool receive(Reader& message, ParcelStore& store, Deadline& deadline) {
    for (;;) {
      const Ring::Front front = ring_.front();
      if (!front.has_message()) {
        if (!wait_for_message(deadline)) return false;
      } else if (const std::uint32_t run = run_.load(std::memory_order_relaxed); run < long_run) {
        run_.store(run + 1, std::memory_order_relaxed);
      } else if (const Slot* later = front.look_ahead()) {
        prefetch_parcel(*pool_, later->bytes.data());
      }
      const Outcome outcome = ring_.pop(deadline, [&](const Slot& slot, Owner owner) {
        message.take(store, slot.bytes.data(), Slot::room, owner, Rivals::none);
      });
      if (outcome == Outcome::done) [[likely]]
        return true;
      if (outcome == Outcome::closed) fail_closed();
      if (outcome == Outcome::locked) return pass_wake_on();
    }
  }

  [[nodiscard]] bool is_ready() override {
    if (role_ == Role::consumer) return has_news();
    return closed_ || ring_.removed() || ring_.has_room() ||
           peers_.judge().kind == Members::Verdict::lost;
  }

 private:
  static constexpr std::uint32_t long_run = 3;
  static constexpr nanoseconds head_start{1500};
  TENSORHOP_PER_COPY static constexpr Words words{
      "producer", ApiName{"ChannelOptions::producers"},
      "and none remains. Start another, or have each producer close() when it is done.",
      "remove_channel()"};

  [[nodiscard]] static OpenBlock open(Attachment& pool, std::string_view name,
                                      std::string_view signature, const Wishes& wishes);

  static Parts parts_of(const OpenBlock& block) noexcept {
    auto& state = block.as<ChannelState>();
    return {state.members, state.ring.send_lock, state.ring.filled, state.ring.emptied};
  }

  static void make_temporary(Attachment& pool, ChannelState& state) noexcept;

  [[nodiscard]] bool has_message() const override { return ring_.has_message(); }
  [[nodiscard]] bool is_removed() const noexcept override { return ring_.removed(); }

  void grant(const Wishes& wishes) const;

  void choose_depth(std::uint32_t depth) const;

  /// For a thread that gives up, and may have been woken for a message or a slot. Returns false.
  [[gnu::noinline]] bool pass_wake_on() const noexcept {
    signal().sleepers.notify_one();
    return false;
  }

  bool wait_for_room(Deadline& deadline);

  /// Returns false if the deadline or the stream ends first.
  bool wait_for_message(Deadline& deadline);

  Ring ring_;
  // Messages since it last waited. It is a hint, so it pairs with nothing.
  std::atomic<std::uint32_t> run_{0};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/endpoint_cold.ipp>
#endif
