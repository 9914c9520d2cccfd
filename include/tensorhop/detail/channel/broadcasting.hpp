#pragma once

#include <tensorhop/detail/channel/topic_end.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// The sending end of a topic, whatever its message type.
class BroadcastingEnd final : public Source {
 public:
  BroadcastingEnd(Attachment& pool, std::string_view name, std::string_view signature,
                  std::size_t history, std::optional<std::size_t> broadcasters)
      : open_(pool, name, signature) {
    open_.check_range("BroadcastOptions::history", history, 0, max_subscriber_depth);
    if (broadcasters) choose_broadcasters(*broadcasters);
    if (const auto length = static_cast<std::uint32_t>(history); length > state().history.load()) {
      open_.with_cells_for(length,
                           [&](const LockGuard& lock) { open_.topic.raise_history(length, lock); });
    }
    join();
  }

  BroadcastingEnd(const BroadcastingEnd&) = delete;
  BroadcastingEnd& operator=(const BroadcastingEnd&) = delete;
  ~BroadcastingEnd() {
    leave_selectors();
    if (pool().birthplace.inherited() || closed_) return;
    open_.broadcasters.leave(index_);
    pool().ready_sets.notify_all(state().filled);
  }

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

  void close() noexcept {
    pool().mark_ready();
    if (closed_.exchange(true)) return;
    open_.broadcasters.close(index_);
    pool().ready_sets.notify_all(state().filled);
    pool().ready_sets.notify_all(state().emptied);  // Other threads may be sending.
  }

  [[nodiscard]] std::size_t subscribers() const noexcept {
    pool().participants.refresh();
    return known_subscribers();
  }

  /// Whether a wait for this many subscribers is over. Throws `closed`.
  [[nodiscard]] bool has_subscribers(std::size_t count) const {
    check_open();
    open_.check_range("the count of subscribers", count, 0, max_subscribers);
    return known_subscribers() >= count && subscribers() >= count;
  }

  [[nodiscard]] bool wait_for_subscribers(std::size_t count, Deadline& deadline) {
    pool().mark_ready();
    return !deadline.stopped() &&
           (has_subscribers(count) || open_.waiter.wait(
                                          state().emptied.sleepers, deadline, [] { return false; },
                                          [&] { return has_subscribers(count); }));
  }

  [[nodiscard]] std::string held_up_by() const {
    const Topic::Fullest fullest = open_.topic.soonest_full(false);
    if (fullest.position > state().tail.load()) return {};
    const ParticipantId id = state().subscriptions[fullest.index].participant.load();
    return detail::join({"subscriber ", fullest.index, pool().participants.describe(id), " has ",
                         open_.topic.lag(fullest.index), " unread"});
  }

  [[nodiscard]] bool is_ready() override {
    recover_from_deaths();
    return closed_ || open_.topic.has_room();
  }
  void watch(Watch watch) override { pool().ready_sets.watch(state().emptied, watch, label()); }
  void unwatch(Watch watch) noexcept override { pool().ready_sets.unwatch(state().emptied, watch); }

 private:
  static constexpr nanoseconds head_start = std::chrono::microseconds(8);

  [[nodiscard]] TopicState& state() const noexcept { return open_.topic.state(); }

  void choose_broadcasters(std::size_t count) const {
    open_.check_range("BroadcastOptions::broadcasters", count, 1, max_producers);
    open_.broadcasters.choose_producers(count);
    if (const std::size_t fixed = open_.broadcasters.fixed_producers().value_or(count);
        fixed != count) {
      fail(Errc::incompatible, {label(), " has ", fixed, " broadcasters, not ", count,
                                ". Give each the same value, or leave it unset."});
    }
  }

  void join() {
    try {
      const PoolLock lock(pool());
      index_ = open_.broadcasters.join(Role::producer, label());
    } catch (const Error& error) {
      if (error.code() != Errc::closed) throw;
      fail(Errc::closed, {label(), ": its stream has ended. Use another name, or close its other ",
                          "endpoints first; or raise BroadcastOptions::broadcasters."});
    }
    closed_ = index_ == Members::after_the_end;
  }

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

  void recover_from_deaths() {
    const std::uint64_t deaths = pool().participants.deaths();
    if (deaths_seen_ != deaths && deaths_seen_.exchange(deaths) != deaths) open_.topic.recover();
  }

  /// A sender that follows right behind its subscribers takes their cursors' cache lines from them
  /// at each message. So when a long queue is full, it first lets them work some of it off.
  void stand_back(const Deadline& deadline) const {
    const Topic::Fullest fullest = open_.topic.soonest_full(false);
    if (fullest.index == Topic::nobody || deadline.timeout() == over ||
        state().emptied.sleepers.last_woken_from_this_cpu()) {
      return;
    }
    const std::uint32_t depth = state().subscriptions[fullest.index].depth.load();
    if (depth < 16) return;
    for (const nanoseconds end = now() + head_start; now() < end;) relax();
  }

  [[gnu::noinline]] bool wait_for_room(Deadline& deadline) {
    stand_back(deadline);
    return open_.waiter.wait(
        state().emptied.sleepers, deadline, [this] { return open_.topic.has_room(); },
        [this] { return is_ready(); });
  }

  OpenTopic open_;
  std::uint32_t index_ = 0;
  std::atomic<bool> closed_{false};
  std::atomic<std::uint64_t> deaths_seen_{0};
};

}  // namespace tensorhop::detail
