#pragma once

#include <tensorhop/detail/queue/ring.hpp>
#include <tensorhop/detail/queue/topic_cells.hpp>

/// What a topic's send lock guards: sending, subscribing, and growing.
///
/// One write to `order` gives a message to every subscriber. Before it, repair takes the message
/// back. After it, repair does the rest: it moves the tail, and drops what has become too old.
namespace tensorhop::detail {

class Topic : public TopicCells {
 public:
  using TopicCells::TopicCells;

  /// As `Ring::push`.
  template <class Fill>
  Outcome push(Deadline& deadline, Fill fill) const {
    {
      const LockGuard lock(state_->send_lock, *participants_, deadline);
      if (!lock) [[unlikely]]
        return Outcome::locked;
      if (lock.needs_repair()) [[unlikely]]
        repair();
      const std::uint64_t tail = state_->tail.load();
      if (tail >= state_->room_until.load()) {
        state_->room_until.store(soonest_full(false).position);
        if (tail >= state_->room_until.load()) return Outcome::blocked;
      }
      const Mark message{tail, unused_cell()};
      if (message.cell == Mark::no_cell) [[unlikely]]
        return Outcome::blocked;
      Cell& place = cell(message.cell);
      state_->last_cell.store(message.cell);
      if (!fill(place, owner_of(message.cell))) [[unlikely]]
        return Outcome::closed;
      place.state.store(Cell::holding(tail));
      state_->order[tail % TopicState::order_size].exchange(Mark{tail + 1, message.cell}.pack());
      follow_send(message, place);
      prefetch_for_write(&cell(after(message.cell)));
    }
    ready_sets_->notify_all(state_->filled);
    return Outcome::done;
  }

  /// A subscriber, and the tail at which its queue is full.
  struct Fullest {
    std::uint32_t index = nobody;
    std::uint64_t position = ~std::uint64_t{0};
  };

  /// Among the subscribers that drop messages, or among those that do not.
  [[nodiscard]] Fullest soonest_full(bool drops) const noexcept {
    Fullest fullest;
    all_subscriptions([&](std::uint32_t index, const Subscription& subscription) {
      if ((subscription.drops.load() != 0) != drops) return true;
      const std::uint64_t position = cursor(index).position + subscription.depth.load();
      if (position < fullest.position) fullest = {index, position};
      return true;
    });
    return fullest;
  }

  [[nodiscard]] bool has_room() const {
    const std::uint64_t tail = state_->tail.load();
    return (tail < state_->room_until.load() || tail < soonest_full(false).position) &&
           unused_cell() != Mark::no_cell;
  }

  /// Takes the send lock, runs `work()`, and returns its result. `label` names the topic.
  template <class Work>
  auto locked(Deadline& deadline, std::string_view label, Work work) const {
    const LockGuard lock(state_->send_lock, *participants_, deadline);
    lock.require(*participants_, label);
    if (lock.needs_repair()) repair();
    return work(lock);
  }

  /// Whether there are cells for a queue or history this long, and for one more subscriber.
  [[nodiscard]] bool has_cells_for(std::uint32_t length) const noexcept {
    return shelf_count() == TopicState::max_shelves || cell_count() >= std::max(length, longest()) +
                                                                           state_->used.load() + 2 +
                                                                           TopicState::spare_cells;
  }

  /// Takes over the lease of a zeroed block. There must be too few cells.
  void add_shelf(BlockId block, const LockGuard& /*lock*/) const {
    const std::uint32_t count = shelf_count();
    state_->shelf_blocks[count].store(block);
    state_->shelf_offsets[count].store(
        static_cast<std::uint32_t>(leases_->records()[block].offset.load()));
    leases_->owner_of(block).store(shelf_owner(count));
    state_->shelf_count.store(count + 1);
  }

  void raise_history(std::uint32_t history, const LockGuard& /*lock*/) const noexcept {
    if (state_->history.load() == 0) state_->kept_from.store(state_->tail.load());
    state_->history.raise_to(history);
  }

  /// Returns the new subscriber's index, or `nobody` if there is no place.
  [[nodiscard]] std::uint32_t subscribe(std::uint32_t depth, bool drops,
                                        const LockGuard& /*lock*/) const noexcept {
    std::uint32_t index = 0;
    while (index < nobody && state_->subscriptions[index].participant.load() != 0) ++index;
    if (index == nobody) return nobody;
    const std::uint64_t tail = state_->tail.load();
    std::uint64_t first = state_->history.load() != 0 ? state_->kept_from.load() : tail;
    if (drops && first + depth < tail) first = tail - depth;
    state_->room_until.store(0);
    state_->keep_until.store(0);
    state_->cursors[index].mark.store(Mark{first}.pack());
    state_->cursors[index].counted.store(first);
    Subscription& subscription = state_->subscriptions[index];
    subscription.depth.store(depth);
    subscription.drops.store(drops ? 1 : 0);
    state_->used.raise_to(index + 1);
    subscription.participant.exchange(participants_->self());
    return index;
  }

  /// The bytes of an arena in the messages that only lossy subscribers need, counted up to
  /// `enough`.
  [[nodiscard]] std::uint64_t spare_bytes(Arena arena, std::uint64_t enough) const {
    std::uint64_t sum = 0;
    any_spare(arena, [&](std::uint64_t, std::uint64_t bytes) { return (sum += bytes) >= enough; });
    return sum;
  }

  /// Drops those messages, up to the first with such bytes. Returns whether there was one.
  [[nodiscard]] bool give_way(Arena arena) const {
    return any_spare(arena, [this](std::uint64_t position, std::uint64_t) {
      return all_subscriptions([&](std::uint32_t index, const Subscription& subscription) {
        if (subscription.drops.load() != 0) drop_before(position + 1, index);
        return true;
      });
    });
  }

  /// Takes back whatever those who are known to be dead had of it. It waits for no lock.
  void recover() const {
    if (const LockGuard lock{state_->send_lock, *participants_, LockGuard::FromTheDead{}}) repair();
    drop_the_dead();
    tidy();
  }

  /// Releases all that it owns, once it has no endpoint and has been recovered.
  void discard_all() const {
    for (std::uint32_t index = 0, count = cell_count(); index < count; ++index) {
      const std::uint64_t word = cell(index).state.load();
      if (word % 2 != 0) empty({word / 2, index}, cell(index));
    }
    // A shelf leaves the count first, so that nobody reads it once it is free. So after a death
    // here, the one past the count may still be the topic's.
    for (std::uint32_t shelf = std::min(shelf_count() + 1, TopicState::max_shelves);
         shelf-- != 0;) {
      state_->shelf_count.store(shelf);
      Parcels(*participants_, *leases_)
          .release(state_->shelf_blocks[shelf].load(), shelf_owner(shelf));
    }
  }

 private:
  /// Under the send lock, calls `test(position, bytes)` for each message that only lossy
  /// subscribers need and that has bytes in the arena, until that is true. It waits for no stopped
  /// sender.
  template <class Test>
  bool any_spare(Arena arena, Test test) const {
    if (soonest_full(true).index == nobody) return false;
    Deadline brief(over);
    const LockGuard lock(state_->send_lock, *participants_, brief);
    if (!lock) return false;
    if (lock.needs_repair()) repair();
    std::uint64_t oldest = state_->tail.load();
    std::uint64_t needed = state_->history.load() != 0 ? state_->kept_from.load() : oldest;
    all_subscriptions([&](std::uint32_t index, const Subscription& subscription) {
      std::uint64_t& bound = subscription.drops.load() != 0 ? oldest : needed;
      bound = std::min(bound, cursor(index).position);
      return true;
    });
    if (oldest + TopicState::order_size < needed) fail_corrupt("a subscriber is lost");
    for (; oldest < needed; ++oldest) {
      const std::uint64_t bytes =
          Parcels::bytes_in(arena, {cell(entry(oldest).cell).bytes.data(), Slot::room});
      if (bytes != 0 && test(oldest, bytes)) return true;
    }
    return false;
  }

  [[nodiscard]] Owner shelf_owner(std::uint32_t shelf) const noexcept {
    return owner_ | (shelf + 1);
  }

  [[nodiscard]] std::uint32_t after(std::uint32_t index) const noexcept {
    return index + 1 < cell_count() ? index + 1 : 0;
  }

  [[nodiscard]] std::uint32_t longest() const noexcept {
    std::uint32_t length = state_->history.load();
    all_subscriptions([&](std::uint32_t, const Subscription& subscription) {
      length = std::max(length, subscription.depth.load());
      return true;
    });
    return length;
  }

  [[nodiscard]] std::uint32_t unused_cell() const {
    std::uint32_t index = state_->last_cell.load();
    for (std::uint32_t left = cell_count(); left != 0; --left) {
      index = after(index);
      if (cell(index).state.load() == Cell::unused) return index;
    }
    return Mark::no_cell;
  }

  /// It may be done again after a death half-way.
  void follow_send(Mark message, Cell& place) const {
    const std::uint64_t tail = message.position + 1;
    if (const std::uint32_t history = state_->history.load()) {
      if (const std::uint64_t oldest = state_->kept_from.load(); oldest + history < tail) {
        state_->kept_from.exchange(oldest + 1);
        retire_position(oldest);
      }
    } else if (all_subscriptions([](std::uint32_t, const Subscription&) { return false; })) {
      empty(message, place);  // One that leaves after this look sees to the cell itself.
    }
    if (tail > state_->keep_until.load()) drop_oldest(tail);
    state_->tail.store(tail);
  }

  void drop_oldest(std::uint64_t tail) const {
    all_subscriptions([&](std::uint32_t index, const Subscription& subscription) {
      const std::uint32_t depth = subscription.depth.load();
      if (subscription.drops.load() != 0 && depth < tail) drop_before(tail - depth, index);
      return true;
    });
    state_->keep_until.store(soonest_full(true).position);
  }

  void drop_before(std::uint64_t position, std::uint32_t index) const {
    for (Mark at = cursor(index); at.position < position; at = cursor(index)) {
      if (at.position + TopicState::order_size < position) fail_corrupt("a subscriber is lost");
      if (state_->cursors[index].mark.replace(at.pack(), Mark{at.position + 1, at.cell}.pack())) {
        retire_position(at.position);
      }
    }
  }

  void retire_position(std::uint64_t position) const {
    const std::uint32_t index = entry(position).cell;
    retire({position, index}, cell(index));
  }

  [[gnu::cold, gnu::noinline]] void repair() const {
    leases_->release_all(shelf_owner(shelf_count()));
    const Mark message{state_->tail.load(), state_->last_cell.load()};
    Cell& place = cell(message.cell);
    if (is_published(message.position)) {
      follow_send(message, place);
    } else {
      empty(message, place);
      if (place.state.load() == Cell::unused) leases_->release_all(owner_of(message.cell));
    }
    tidy();
    ready_sets_->notify_all(state_->filled);
  }
};

}  // namespace tensorhop::detail
