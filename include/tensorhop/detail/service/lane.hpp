#pragma once

#include <tensorhop/detail/service/service.hpp>

namespace tensorhop::detail {

/// The calls of one priority that any server may take, in their order. It has no lock: whoever
/// finds `head` or `tail` behind moves it on, so a process that is killed or stopped half-way holds
/// up nobody. A cancelled call's entry stays until it is at the head.
class Lane {
 public:
  /// `head_seen` is the user's own, for each lane. It saves reading the servers' cache line.
  Lane(const Service& service, LaneState& state, std::uint32_t level,
       std::atomic<std::uint64_t>& head_seen) noexcept
      : service_(&service), state_(&state), head_seen_(&head_seen), level_(level) {}

  /// Queues a call whose record is filled in. False if the lane is full, which takes tens of
  /// thousands of cancelled calls behind one that still waits.
  [[nodiscard]] bool push(std::uint32_t call, CallState flags) const {
    for (;;) {
      const std::uint64_t tail = state_->tail.load();
      prefetch_for_write(&place(tail));
      const std::uint64_t entry = place(tail).load();
      if (!is_at(entry, tail)) {
        if (!has_room(tail)) return false;
        // It queues the record first, which no server can see without the entry.
        service_->calls()[call].word.store(flags.to(CallState::queued, ticket(tail)).word());
        if (state_->tail.load() != tail ||
            !place(tail).replace(entry, (tail + 1) * max_calls + call)) {
          continue;
        }
        service_->pool().ready_sets.notify_one(service_->state().filled);
        state_->tail.replace(tail, tail + 1);
        return true;
      }
      state_->tail.replace(tail, tail + 1);
    }
  }

  [[nodiscard]] bool has_entry() const noexcept {
    const std::uint64_t head = state_->head.load();
    return is_at(place(head).load(), head);
  }

  /// With the cancelled calls.
  [[nodiscard]] std::size_t size() const noexcept {
    const std::uint64_t head = state_->head.load();
    return std::max(state_->tail.load(), head) - head;
  }

  /// When the next call that is still wanted was submitted, if there is one.
  [[nodiscard]] std::optional<nanoseconds> oldest() const {
    for (std::uint64_t head = 0; const auto call = front(head);) {
      const CallRecord& record = service_->calls()[*call];
      if (is_wanted(record, record.state(), head)) return nanoseconds(record.submitted.load());
      state_->head.replace(head, head + 1);
    }
    return std::nullopt;
  }

  /// Makes the next call that is still wanted this participant's, and returns its index.
  [[nodiscard]] std::optional<std::uint32_t> claim() const {
    for (std::uint64_t head = 0; const auto call = front(head);) {
      CallRecord& record = service_->calls()[*call];
      prefetch_for_write(&record);
      prefetch_for_write(&record.attempt);
      const CallState state = record.state();
      prefetch_parcel(service_->pool(), record.parcel.data());
      const bool wanted = is_wanted(record, state, head);
      // Claim first: a server that dies in between then fails this call, and loses none.
      const CallState mine = state.to(CallState::running, service_->pool().participants.self());
      if (wanted && !record.word.replace(state.word(), mine.word())) continue;
      state_->head.replace(head, head + 1);
      if (wanted) return call;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] Shared<std::uint64_t>& place(std::uint64_t position) const noexcept {
    return state_->entries[position % max_service_calls];
  }
  static bool is_at(std::uint64_t entry, std::uint64_t position) noexcept {
    return entry - entry % max_calls == (position + 1) * max_calls;
  }
  [[nodiscard]] std::uint64_t ticket(std::uint64_t position) const noexcept {
    return Service::ticket(service_->owner(), level_, position);
  }

  /// The record that the first entry names. It sets `head` to that entry's position.
  [[nodiscard]] std::optional<std::uint32_t> front(std::uint64_t& head) const noexcept {
    for (;;) {
      head = state_->head.load();
      const std::uint64_t entry = place(head).load();
      if (is_at(entry, head)) return static_cast<std::uint32_t>(entry % max_calls);
      if (state_->head.load() == head) return std::nullopt;
    }
  }

  [[nodiscard]] bool is_wanted(const CallRecord& record, CallState state,
                               std::uint64_t position) const noexcept {
    return state.phase() == CallState::queued && state.whose() == ticket(position) &&
           service_->is_awaited(record);
  }

  [[nodiscard]] bool has_room(std::uint64_t tail) const {
    // Pairs with the store below, to pass on that the servers have read those entries.
    if (tail < head_seen_->load(std::memory_order_acquire) + max_service_calls) return true;
    for (;;) {
      const std::uint64_t head = state_->head.load();
      head_seen_->store(head, std::memory_order_release);
      if (tail < head + max_service_calls) return true;
      if (tail - head != max_service_calls) {
        fail_corrupt("a service's queue is longer than its room");
      }
      const CallRecord& first = service_->calls()[place(head).load() % max_calls];
      if (is_wanted(first, first.state(), head)) return false;
      state_->head.replace(head, head + 1);
    }
  }

  const Service* service_;
  LaneState* state_;
  std::atomic<std::uint64_t>* head_seen_;
  std::uint32_t level_;
};

}  // namespace tensorhop::detail
