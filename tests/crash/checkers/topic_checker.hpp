#pragma once

// The invariants of a topic, for a pool in which nothing is going on.

#include <algorithm>
#include <set>

#include "crash/checkers/checker.hpp"

namespace crash {

class TopicInspection {
 public:
  TopicInspection(const hop::detail::Region& region, const hop::detail::TopicState& state)
      : region_(&region), state_(&state) {}

  /// `is_alive(id)` says whether a participant is.
  template <class IsAlive>
  void run(IsAlive is_alive) const {
    require(state_->send_lock.holder.load() == 0, "a topic's lock is free");
    const std::uint64_t tail = state_->tail.load();
    require(order(tail) >> cell_bits <= tail, "no broadcast is half sent");
    std::uint64_t oldest = tail;
    if (const std::uint64_t history = state_->history.load()) {
      oldest = state_->kept_from.load();
      require(oldest <= tail && tail - oldest <= history, "a history is no longer than asked");
    }
    for (std::uint32_t index = 0; index < hop::detail::max_subscribers; ++index) {
      const hop::detail::Subscription& each = state_->subscriptions[index];
      if (each.participant.load() == 0) continue;
      require(index < state_->used.load() && is_alive(each.participant.load()),
              "each subscriber is alive, and listed");
      const std::uint64_t mark = state_->cursors[index].mark.load();
      const std::uint64_t next = mark >> cell_bits;
      require(mark % cells == cells - 1, "no broadcast is half received");
      const bool drops = each.drops.load() != 0;
      const std::uint64_t most = std::max(each.depth.load(), drops ? 0 : state_->history.load());
      require(next <= tail && tail - next <= most, "a subscriber's queue is within its depth");
      require((drops ? state_->keep_until : state_->room_until).load() <= next + each.depth.load(),
              "a sender looks again before a subscriber is full");
      require(state_->cursors[index].counted.load() <= next, "no more is received than was sent");
      oldest = std::min(oldest, next);
    }

    std::set<std::uint64_t> needed;
    for (std::uint64_t position = oldest; position < tail; ++position) {
      const std::uint64_t entry = order(position);
      require(entry >> cell_bits == position + 1 && cell_state(entry % cells) == 2 * position + 1,
              "each message that is needed has its cell");
      needed.insert(entry % cells);
    }
    for (std::uint64_t index = 0; index < cell_count(); ++index) {
      require(needed.contains(index) || cell_state(index) == 0, "every other cell is unused");
    }
  }

  [[nodiscard]] bool has_message_in(std::uint64_t cell) const { return cell_state(cell) % 2 != 0; }
  [[nodiscard]] bool has_shelf(std::uint64_t number) const {
    return number <= state_->shelf_count.load();
  }

 private:
  static constexpr unsigned cell_bits = 13;
  static constexpr std::uint64_t cells = 1U << cell_bits;

  static void require(bool holds, const char* invariant) {
    if (!holds) throw Violation(std::string("violated: ") + invariant);
  }

  [[nodiscard]] std::uint64_t order(std::uint64_t position) const {
    return state_->order[position % std::size(state_->order)].load();
  }
  [[nodiscard]] std::uint64_t cell_count() const {
    return (std::uint64_t{state_->shelf_count.load()} + 1) * 128;
  }
  [[nodiscard]] std::uint64_t cell_state(std::uint64_t index) const {
    require(index < cell_count(), "a message lies in one of its topic's cells");
    if (index < 128) return state_->own_cells[index].state.load();
    const std::uint64_t shelf = state_->shelf_offsets[index / 128 - 1].load();
    return region_->at<hop::detail::Cell>(region_->layout().system_arena + shelf * 256)[index % 128]
        .state.load();
  }

  const hop::detail::Region* region_;
  const hop::detail::TopicState* state_;
};

}  // namespace crash
