#pragma once

#include <atomic>
#include <tensorhop/detail/channel/peers.hpp>
#include <tensorhop/detail/naming/temporary.hpp>
#include <tensorhop/detail/notify/selector.hpp>
#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// Frees the name and the messages of a channel whose ring has been removed, unless that is done.
inline void unbind_channel(const Attachment& pool, const NamedBlock& block) {
  const PoolLock lock(pool);
  if (!pool.directory.is_current(block.owner)) return;
  pool.ring(block.as<ChannelState>().ring, block.owner).discard_all();
  unbind_named(pool, block.owner);
}

inline void remove_channel(Attachment& pool, const NamedBlock& block, std::string_view label) {
  Deadline deadline(pool.allocate_timeout());
  pool.ring(block.as<ChannelState>().ring, block.owner).remove(deadline, label);
  unbind_channel(pool, block);
}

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
           const Wishes& wishes)
      : pool_((pool.retain(), &pool)),
        label_(label_for("channel", name)),
        block_(open(name, signature, wishes)),
        ring_(pool.ring(block_.as<ChannelState>().ring, block_.owner)),
        members_(block_.as<ChannelState>().members, pool),
        peers_(members_, role == Role::producer ? Role::consumer : Role::producer),
        waiter_(pool.participants, wishes.spin),
        role_(role) {
    check_signature(block_.as<ChannelState>().signature, signature, label_);
    grant(wishes);
    if (wishes.temporary) make_temporary(block_.as<ChannelState>());
    const PoolLock lock(pool);
    index_ = members_.join(role, label_);
    closed_ = index_ == Members::after_the_end;
  }

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() {
    leave_selectors();
    if (pool_->birthplace.inherited() || closed_) return;
    members_.leave(index_);
    tell_other_side();
  }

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
  [[gnu::flatten, gnu::noinline]] bool send(Outgoing& message, Transfer transfer,
                                            Deadline& deadline, OnTimeout on_timeout) {
    if (closed_) [[unlikely]]
      fail_closed();
    if (!message.prepare_at_once(transfer, Slot::room) &&
        !prepare(message, transfer, deadline, on_timeout)) [[unlikely]] {
      return false;
    }
    const Outcome outcome = push(deadline, [&](std::byte* to, Owner owner) {
      message.write(to, owner);
      return true;
    });
    if (outcome == Outcome::done) message.sent();
    return outcome == Outcome::done;
  }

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

  void close() noexcept {
    pool_->mark_ready();
    if (closed_.exchange(true)) return;
    members_.close(index_);
    tell_other_side();
    pool_->ready_sets.notify_all(signal());  // Other threads may be sending.
  }

  void expect_replacement() noexcept { peers_.expect_replacement(); }

  [[nodiscard]] bool done() const {
    return !ring_.removed() && members_.judge(Role::producer).kind == Members::Verdict::ended &&
           drained();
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
                               const Wishes& wishes) const {
    check_range("depth", wishes.depth, max_depth);
    check_range("producers", wishes.producers, max_producers);
    for (;;) {
      OpenBlock block =
          OpenBlock::open<ChannelState, NameKind::channel>(*pool_, name, [&](ChannelState& state) {
            write_signature(state.signature, signature);
            if (wishes.temporary) make_temporary(state);
          });
      if (block.as<ChannelState>().ring.removed.load() == 0) return block;
      unbind_channel(*pool_, block);  // Its remover has not got this far, and may never.
    }
  }

  void make_temporary(ChannelState& state) const noexcept {
    state.ring.temporary.exchange(1);
    Members(state.members, *pool_).ignore_restarts();
  }

  void check_range(const char* option, std::optional<std::size_t> value, std::size_t limit) const {
    if (!value || (*value != 0 && *value <= limit)) return;
    fail(*value == 0 ? Errc::invalid_argument : Errc::limit_exceeded,
         {label_, ": ChannelOptions::", option, " is ", *value, ". Use 1 to ", limit, "."});
  }

  void check_agrees(const char* option, std::optional<std::size_t> wish,
                    std::optional<std::size_t> fixed) const {
    if (!wish || !fixed || *wish == *fixed) return;
    fail(Errc::incompatible, {label_, " has ", option, " ", *fixed, ", not ", *wish,
                              ". Give both ends the same value, or leave one of them unset."});
  }

  void grant(const Wishes& wishes) const {
    check_agrees("producers", wishes.producers, members_.fixed_producers());
    if (wishes.depth && ring_.depth_is_open())
      choose_depth(static_cast<std::uint32_t>(*wishes.depth));
    if (ring_.removed()) return;
    check_agrees("depth", wishes.depth, ring_.depth());
    if (wishes.producers) members_.choose_producers(*wishes.producers);
    check_agrees("producers", wishes.producers, members_.fixed_producers());
  }

  void choose_depth(std::uint32_t depth) const {
    Deadline deadline(pool_->allocate_timeout());
    if (depth <= RingState::default_depth) {
      ring_.choose_depth(depth, 0, deadline, label_);
      return;
    }
    const std::size_t bytes = std::bit_ceil(depth) * sizeof(Slot);
    const BlockId block = Allocation(*pool_, Arena::system, bytes, deadline, OnTimeout::fail).run();
    bool given = false;
    const ScopeExit settle([&] {
      if (!given) pool_->leases.release(block);
    });
    zero_shared(pool_->leases.data_of(pool_->leases.records()[block], bytes), bytes);
    given = ring_.choose_depth(depth, block, deadline, label_);
  }

  [[gnu::noinline]] bool prepare(Outgoing& message, Transfer transfer, Deadline& deadline,
                                 OnTimeout on_timeout) const {
    Deadline for_memory(pool_->allocate_timeout());
    return message.prepare(transfer, Slot::room,
                           on_timeout == OnTimeout::fail ? for_memory : deadline, on_timeout);
  }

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
  void stand_back(Deadline& deadline) const {
    if (ring_.depth() >= 16 && deadline.timeout() != over &&
        !signal().sleepers.last_woken_from_this_cpu()) {
      for (const nanoseconds end = now() + head_start; now() < end;) relax();
    }
  }

  [[gnu::noinline]] bool wait_for_room(Deadline& deadline) {
    stand_back(deadline);
    return waiter_.wait(
        signal().sleepers, deadline, [this] { return ring_.has_room(); },
        [this] {
          if (closed_ || ring_.removed()) fail_closed();
          const Peers::Verdict consumers = peers_.judge();
          if (consumers.kind == Members::Verdict::lost && !ring_.has_room()) {
            peers_.report(consumers, {label_, " is full, and all its consumers have gone. Start ",
                                      "another; the queued messages are kept for it."});
          }
          return false;
        });
  }

  /// Returns false if the deadline or the stream ends first.
  [[gnu::noinline]] bool wait_for_message(Deadline& deadline) {
    if (run_.load(std::memory_order_relaxed) == long_run) stand_back(deadline);
    run_.store(0, std::memory_order_relaxed);
    bool ended = false;
    const auto settled = [&] {
      if (ring_.removed()) fail_closed();
      const Peers::Verdict producers = peers_.judge();
      if (producers.kind == Members::Verdict::lost && !ring_.has_message()) {
        peers_.report(producers,
                      {label_, ": a producer", pool_->participants.describe(producers.who),
                       " died or left without close(), and none remains. Start another, ",
                       "or call close() to end the stream."});
      }
      return ended = producers.kind == Members::Verdict::ended && drained();
    };
    return waiter_.wait(
               signal().sleepers, deadline,
               [this] {
                 const Slot* slot = ring_.next_message();
                 if (slot == nullptr) return false;
                 prefetch_parcel(*pool_, slot->bytes.data());
                 prefetch_for_write(&ring_.state().head);
                 return true;
               },
               settled) &&
           !ended;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_closed() const {
    fail(Errc::closed,
         {label_, ring_.removed() ? " has been removed. Open it again."
                                  : ": this producer is closed. Send before close()."});
  }

  AttachmentRef pool_;
  std::string label_;
  OpenBlock block_;
  Ring ring_;
  Members members_;
  Peers peers_;
  Waiter waiter_;
  Role role_;
  std::uint32_t index_ = 0;
  std::atomic<std::uint32_t> run_{
      0};  // messages since it last waited; a hint, so it pairs with nothing
  std::atomic<bool> closed_{false};
};

}  // namespace tensorhop::detail
