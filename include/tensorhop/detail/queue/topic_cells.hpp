#pragma once

#include <tensorhop/detail/layout/topics.hpp>
#include <tensorhop/detail/queue/parcels.hpp>
#include <tensorhop/detail/queue/ready_sets.hpp>

/// A topic's messages, as its subscribers see them. None of this takes a lock.
///
/// A message is written once, into any unused cell, which owns its leases. `order` gives the cell
/// of each position. A subscriber moves its cursor on and names the cell that it reads in one swap,
/// which a sender's swap may beat when it drops that message. So a stopped subscriber keeps one
/// cell, and the sender uses the others.
///
/// A message is needed while a cursor is before it or names its cell, or the history has it. No
/// need ever comes back. Whoever ends one looks for the others, and so the last of them empties the
/// cell. After a death, anyone may look at every cell in the same way.
namespace tensorhop::detail {

class TopicCells {
 public:
  static constexpr std::uint32_t nobody = max_subscribers;

  TopicCells(TopicState& state, Owner owner, const Region& region, const Participants& participants,
             const LeaseTable& leases, const ReadySets& ready_sets) noexcept
      : state_(&state),
        owner_(owner),
        region_(&region),
        participants_(&participants),
        leases_(&leases),
        ready_sets_(&ready_sets) {}

  [[nodiscard]] TopicState& state() const noexcept { return *state_; }

  /// Calls `visit(index, subscription)` for each that is taken, until it returns false. Returns
  /// whether it saw them all.
  template <class Visit>
  bool all_subscriptions(Visit visit) const {
    const std::uint32_t used = std::min(state_->used.load(), max_subscribers);
    for (std::uint32_t index = 0; index < used; ++index) {
      Subscription& subscription = state_->subscriptions[index];
      if (subscription.participant.load() != 0 && !visit(index, subscription)) return false;
    }
    return true;
  }

  [[nodiscard]] Mark cursor(std::uint32_t index) const noexcept {
    return Mark::unpack(state_->cursors[index].mark.load());
  }

  [[nodiscard]] bool has_message(std::uint32_t index) const noexcept {
    return is_published(cursor(index).position);
  }

  /// How many messages a subscriber has yet to receive.
  [[nodiscard]] std::size_t lag(std::uint32_t index) const noexcept {
    const std::uint64_t tail = state_->tail.load();
    const std::uint64_t end = is_published(tail) ? tail + 1 : tail;
    return end - std::min(end, cursor(index).position);
  }

  /// How many were dropped for it. It may be one too few while the subscriber is reading.
  [[nodiscard]] std::uint64_t missed(std::uint32_t index) const noexcept {
    const Mark at = cursor(index);
    const std::uint64_t counted =
        state_->cursors[index].counted.load() + (at.cell != Mark::no_cell ? 1 : 0);
    return at.position - std::min(at.position, counted);
  }

  /// Gives a subscriber's next message to `read(parcel, owner)`, if it has one. With an owner, the
  /// reader is the last, and takes that owner's leases; with `owner::none`, it adds its own. If
  /// `read` throws, the subscriber misses the message. One thread at a time may call this.
  template <class Read>
  bool read_next(std::uint32_t index, Read read) const {
    Cursor& own = state_->cursors[index];
    Mark reading;
    for (Mark at = cursor(index);; at = cursor(index)) {
      reading = entry(at.position);
      if (reading.position <= at.position) return false;
      prefetch_for_write(&cell(reading.cell));
      if (reading.position == at.position + 1 && own.mark.replace(at.pack(), reading.pack())) break;
      // Only a sender that has dropped this message may have used its place in the order again.
      if (cursor(index).pack() == at.pack()) fail_corrupt("a topic's order is damaged");
    }
    const Mark message{reading.position - 1, reading.cell};
    Cell& place = cell(message.cell);
    const bool last = !is_needed(message, index);
    if (last) place.state.store(Cell::emptied_by(participants_->self()));
    bool whole = false;
    const ScopeExit finish([&] {
      if (whole) own.counted.increase(1);
      if (last && state_->subscriptions[index].drops.load() == 0) {
        own.mark.store(Mark{reading.position}.pack());  // Nobody else writes it, or waits for it.
      } else {
        own.mark.fetch_or(Mark::no_cell);
      }
      if (last) {
        if (!whole) leases_->release_all(owner_of(message.cell));
        place.state.store(Cell::unused);
      } else {
        retire(message, place);
      }
      if (state_->subscriptions[index].drops.load() == 0) ready_sets_->notify_all(state_->emptied);
    });
    read(place.bytes.data(), last ? owner_of(message.cell) : owner::none);
    return whole = true;
  }

  /// Drops a subscriber, with its queue.
  void unsubscribe(std::uint32_t index) const {
    state_->subscriptions[index].participant.exchange(0);
    tidy();
  }

  /// Drops the subscribers that are known to be dead. Returns whether there were any.
  bool drop_the_dead() const noexcept {  // NOLINT(modernize-use-nodiscard)
    bool dropped = false;
    all_subscriptions([&](std::uint32_t, Subscription& subscription) {
      const ParticipantId id = subscription.participant.load();
      if (id != 0 && participants_->is_gone(id) && subscription.participant.replace(id, 0)) {
        dropped = true;
      }
      return true;
    });
    return dropped;
  }

  /// Empties each cell that is not needed, or that somebody died emptying.
  void tidy() const {
    for (std::uint32_t index = 0, count = cell_count(); index < count; ++index) {
      Cell& place = cell(index);
      const std::uint64_t word = place.state.load();
      if (word % 2 != 0) {
        retire({word / 2, index}, place);
      } else if (word != Cell::unused && participants_->is_gone(word / 2) &&
                 place.state.replace(word, Cell::emptied_by(participants_->self()))) {
        leases_->release_all(owner_of(index));
        place.state.store(Cell::unused);
      }
    }
    ready_sets_->notify_all(state_->emptied);
  }

 protected:
  [[nodiscard]] Mark entry(std::uint64_t position) const noexcept {
    return Mark::unpack(state_->order[position % TopicState::order_size].load());
  }
  [[nodiscard]] bool is_published(std::uint64_t position) const noexcept {
    return entry(position).position > position;
  }
  [[nodiscard]] Owner owner_of(std::uint32_t index) const noexcept {
    return owner::position(owner_, index);
  }
  [[nodiscard]] std::uint32_t shelf_count() const noexcept {
    return std::min(state_->shelf_count.load(), TopicState::max_shelves);
  }
  [[nodiscard]] std::uint32_t cell_count() const noexcept {
    return (shelf_count() + 1) * TopicState::shelf_cells;
  }

  [[nodiscard]] Cell& cell(std::uint32_t index) const {
    return index < TopicState::shelf_cells ? state_->own_cells[index] : shelved_cell(index);
  }

  /// Empties a message's cell, unless it is still needed or another is emptying it.
  void retire(Mark message, Cell& place) const noexcept {
    if (!is_needed(message, nobody)) empty(message, place);
  }

  void empty(Mark message, Cell& place) const noexcept {
    if (!place.state.replace(Cell::holding(message.position),
                             Cell::emptied_by(participants_->self()))) {
      return;
    }
    Parcels(*participants_, *leases_)
        .discard(place.bytes.data(), Slot::room, owner_of(message.cell));
    place.state.store(Cell::unused);
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes): `Topic` is the other half
  TopicState* state_;
  Owner owner_;
  const Region* region_;
  const Participants* participants_;
  const LeaseTable* leases_;
  const ReadySets* ready_sets_;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  /// A new subscriber starts within the history, so that is looked at first.
  [[nodiscard]] bool is_needed(Mark message, std::uint32_t ignored) const noexcept {
    if (state_->history.load() != 0 && message.position >= state_->kept_from.load()) return true;
    return !all_subscriptions([&](std::uint32_t index, const Subscription&) {
      if (index == ignored) return true;
      const Mark at = cursor(index);
      return at.position > message.position && at.cell != message.cell;
    });
  }

  [[nodiscard, gnu::noinline]] Cell& shelved_cell(std::uint32_t index) const {
    if (index >= cell_count()) fail_corrupt("a topic has no such cell");
    const std::uint32_t offset = state_->shelf_offsets[index / TopicState::shelf_cells - 1].load();
    std::byte* shelf = region_->bytes(Arena::system, offset, sizeof state_->own_cells);
    return reinterpret_cast<Cell*>(shelf)[index % TopicState::shelf_cells];
  }
};

}  // namespace tensorhop::detail
