#pragma once

#include <atomic>
#include <tensorhop/detail/channel/peers.hpp>
#include <tensorhop/detail/naming/temporary.hpp>
#include <tensorhop/detail/notify/selector.hpp>
#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// Frees the name and the messages of a channel whose ring has been removed, unless that is done.
void unbind_channel(const Attachment& pool, const NamedBlock& block);

void remove_channel(Attachment& pool, const NamedBlock& block, std::string_view label);

/// One end of a channel, whatever its message type.
class Endpoint final : public Source {
 public:
  struct Wishes {
    std::optional<std::size_t> depth;
    std::optional<std::size_t> producers;
    std::optional<nanoseconds> spin;
    bool temporary = false;
  };

  Endpoint(Attachment& pool, std::string_view name, Role role, std::string_view signature,
           const Wishes& wishes);

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  [[nodiscard]] Attachment& pool() const noexcept override { return *pool_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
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

  /// Returns false if the deadline ends first. With `OnTimeout::fail`, the wait for memory or the
  /// pool lock is the pool's `allocate_timeout` instead.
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

  void close() noexcept;

  /// Its leaving is then a loss even if another producer replaces it.
  void mark_failed() const noexcept {
    if (!closed_) members_.mark_failed(index_);
  }

  void expect_replacement() noexcept { peers_.expect_replacement(); }

  [[nodiscard]] bool done() const {
    return !ring_.removed() && peers_.judge().kind == Members::Verdict::ended && drained();
  }

  [[nodiscard]] bool is_ready() override {
    if (role_ == Role::producer) {
      return closed_ || ring_.removed() || ring_.has_room() ||
             peers_.judge().kind == Members::Verdict::lost;
    }
    return ring_.removed() || ring_.has_message() ||
           peers_.judge().kind == Members::Verdict::lost || done();
  }

  /// No signal says when a closed producer lets go of the lock, which `drained` waits for.
  [[nodiscard]] nanoseconds alarm() const noexcept override {
    return role_ == Role::consumer && members_.has_ended() ? now() + tick / 8 : nanoseconds::max();
  }

  void watch(Watch watch) override { pool_->ready_sets.watch(signal(), watch, label_); }
  void unwatch(Watch watch) noexcept override { pool_->ready_sets.unwatch(signal(), watch); }

 private:
  static constexpr std::uint32_t long_run = 3;
  static constexpr nanoseconds head_start{1500};

  [[nodiscard]] OpenBlock open(std::string_view name, std::string_view signature,
                               const Wishes& wishes) const;

  void make_temporary(ChannelState& state) const noexcept;

  void check_range(ApiName option, std::optional<std::size_t> value, std::size_t limit) const;

  void check_agrees(const char* option, std::optional<std::size_t> wish,
                    std::optional<std::size_t> fixed) const;

  void grant(const Wishes& wishes) const;

  void choose_depth(std::uint32_t depth) const;

  bool prepare(Outgoing& message, Transfer transfer, Deadline& deadline,
               OnTimeout on_timeout) const;

  /// What this end waits for.
  [[nodiscard]] Signal<max_watches>& signal() const noexcept {
    return role_ == Role::producer ? ring_.state().emptied : ring_.state().filled;
  }

  /// This end has left or closed, which matters only if it was the last.
  void tell_other_side() const noexcept {
    if (members_.judge(role_).kind == Members::Verdict::awaited) return;
    pool_->ready_sets.notify_all(role_ == Role::producer ? ring_.state().filled
                                                         : ring_.state().emptied);
  }

  /// For a thread that gives up, and may have been woken for a message or a slot. Returns false.
  [[gnu::noinline]] bool pass_wake_on() const noexcept {
    signal().sleepers.notify_one();
    return false;
  }

  /// Whether no message is left, nor being written by a producer that another thread has closed.
  [[nodiscard]] bool drained() const {
    const ParticipantId sender = ring_.state().send_lock.holder.load();
    return (sender == 0 || pool_->participants.is_gone(sender)) && !ring_.has_message();
  }

  /// In a fast stream, two ends that work on the same slot spend their time taking its cache lines
  /// from each other. So the one that has caught up lets the other get ahead.
  void stand_back(Deadline& deadline) const;

  bool wait_for_room(Deadline& deadline);

  /// Returns false if the deadline or the stream ends first.
  bool wait_for_message(Deadline& deadline);

  [[noreturn, gnu::cold]] void fail_closed() const;

  AttachmentRef pool_;
  std::string label_;
  OpenBlock block_;
  Ring ring_;
  Members members_;
  Peers peers_;
  Waiter waiter_;
  Role role_;
  std::uint32_t index_ = 0;
  int exceptions_ = std::uncaught_exceptions();  // when it opened
  std::atomic<std::uint32_t> run_{
      0};  // messages since it last waited; a hint, so it pairs with nothing
  std::atomic<bool> closed_{false};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/channel/endpoint_cold.ipp>
#endif
