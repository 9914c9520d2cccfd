#pragma once

#include <tensorhop/detail/layout/channels.hpp>
#include <tensorhop/detail/lease/lock.hpp>
#include <tensorhop/detail/queue/directory.hpp>
#include <tensorhop/detail/queue/parcels.hpp>
#include <tensorhop/detail/queue/ready_sets.hpp>

namespace tensorhop::detail {

enum class Outcome : std::uint8_t {
  done,
  blocked,  // full, or empty
  locked,   // the deadline ended while another held the lock
  closed
};

/// A bounded queue whose positions own the leases of their messages. It lives in this layer
/// because any participant must be able to take those back from a sender or receiver that died.
class Ring {
  struct Slots {
    Slot* first;
    std::uint32_t depth;
    std::uint32_t mask;

    Slot& operator[](std::uint64_t position) const noexcept { return first[position & mask]; }
  };

 public:
  Ring(RingState& state, Owner owner, const Region& region, const Participants& participants,
       const LeaseTable& leases, const ReadySets& ready_sets) noexcept
      : state_(&state),
        owner_(owner),
        region_(&region),
        participants_(&participants),
        leases_(&leases),
        ready_sets_(&ready_sets) {}

  [[nodiscard]] RingState& state() const noexcept { return *state_; }
  [[nodiscard]] Owner owner() const noexcept { return owner_; }
  [[nodiscard]] bool removed() const noexcept { return state_->removed.load() != 0; }
  [[nodiscard]] std::uint32_t depth() const { return current_slots().depth; }

  [[nodiscard]] bool depth_is_open() const noexcept {
    return state_->geometry.load() == 0 && state_->tail.load() == 0;
  }

  [[nodiscard]] std::size_t size() const {
    const std::uint64_t head = state_->head.load();
    std::uint64_t tail = state_->tail.load();
    if (is_published(tail)) ++tail;
    return removed() || tail < head ? 0 : std::min<std::uint64_t>(tail - head, depth());
  }

  [[nodiscard]] const Slot* next_message() const {
    const std::uint64_t head = state_->head.load();
    const Slot& slot = current_slots()[head];
    return slot.sequence.load() == head + 1 ? &slot : nullptr;
  }
  [[nodiscard]] bool has_message() const { return next_message() != nullptr; }

  /// The oldest messages, as seen without the lock.
  struct Front {
    Slots places;
    std::uint64_t head;

    [[nodiscard]] bool has_message() const noexcept {
      return places[head].sequence.load() == head + 1;
    }
    /// Starts to fetch later slots. Returns the one after the next, if it has a message.
    [[nodiscard]] const Slot* look_ahead() const noexcept {
      if (places[head + 1].sequence.load() != head + 2) return nullptr;
      prefetch(&places[head + 3]);
      return &places[head + 1];
    }
  };
  [[nodiscard]] Front front() const {
    const std::uint64_t head = state_->head.load();
    return {current_slots(), head};
  }

  [[nodiscard]] bool has_room() const {
    const std::uint64_t tail = state_->tail.load();
    return tail < state_->head.load() + depth();
  }

  /// `fill(slot, owner)` writes the message and gives its leases to the owner, or declines by
  /// returning false. It must not throw.
  template <class Fill>
  Outcome push(Deadline& deadline, Fill fill) const {
    RingState& state = *state_;
    {
      const LockGuard lock(state.send_lock, *participants_, deadline);
      if (!lock) [[unlikely]]
        return Outcome::locked;
      if (lock.needs_repair()) [[unlikely]]
        repair_send();
      if (state.removed.load() != 0) [[unlikely]]
        return Outcome::closed;
      const Slots places = current_slots();
      const std::uint64_t tail = state.tail.load();
      if (tail >= state.head_seen.load() + places.depth) {
        state.head_seen.store(state.head.load());
        if (tail >= state.head_seen.load() + places.depth) return Outcome::blocked;
      }
      Slot& slot = places[tail];
      if (!fill(slot, owner::position(owner_, tail))) [[unlikely]]
        return Outcome::closed;
      slot.sequence.exchange(tail + 1);  // the send itself
      state.tail.store(tail + 1);
      // It fetches a later slot while this message travels, but not the head: the receiver is
      // about to write that.
      if (tail + 2 < state.head_seen.load() + places.depth) prefetch_for_write(&places[tail + 2]);
    }
    ready_sets_->notify_one(state.filled);
    return Outcome::done;
  }

  /// `take(slot, owner)` copies the message and takes its leases from the owner. If it throws, the
  /// message is dropped.
  template <class Take>
  Outcome pop(Deadline& deadline, Take take) const {
    RingState& state = *state_;
    {
      const LockGuard lock(state.receive_lock, *participants_, deadline);
      if (!lock) [[unlikely]]
        return Outcome::locked;
      if (lock.needs_repair()) [[unlikely]]
        repair_receive();
      if (state.removed.load() != 0) [[unlikely]]
        return Outcome::closed;
      const std::uint64_t head = state.head.load();
      const Slot& slot = current_slots()[head];
      if (slot.sequence.load() != head + 1) return Outcome::blocked;
      state.taken.store(head + 1);  // from here on, a death loses the message
      try {
        take(slot, owner::position(owner_, head));
      } catch (...) {
        repair_receive();
        throw;
      }
      state.head.exchange(head + 1);
    }
    ready_sets_->notify_one(state.emptied);
    return Outcome::done;
  }

  /// Chooses the depth, unless it has been chosen or a message has been sent. Slots beyond the
  /// ring's own come in `block`, zeroed. Returns whether it did, and so took the block's lease.
  bool choose_depth(std::uint32_t depth, BlockId block, Deadline& deadline,
                    std::string_view label) const;

  /// After this no lease moves in or out, so the ring's owner may be ended.
  void remove(Deadline& deadline, std::string_view label) const;

  /// Releases the messages and the slots of a ring that has been removed. The caller keeps its
  /// owner from ending meanwhile, by holding the pool lock.
  void discard_all() const;

  /// Repairs each side whose lock is held by a participant that is known to be dead.
  void recover() const;

 private:
  [[nodiscard]] Slots current_slots() const {
    // Pairs with the release in `learn_slots`, which publishes the other word.
    Slot* first = first_.load(std::memory_order_acquire);
    if (first == nullptr) [[unlikely]]
      return learn_slots();
    const std::uint64_t both = depth_and_mask_.load(std::memory_order_relaxed);
    return {first, static_cast<std::uint32_t>(both >> 32), static_cast<std::uint32_t>(both)};
  }

  /// The depth is final once it has been chosen or a message has been sent, so it is kept then.
  Slots learn_slots() const;

  [[nodiscard]] bool is_published(std::uint64_t position) const {
    return current_slots()[position].sequence.load() == position + 1;
  }

  /// Completes a send that was published, and undoes one that was not.
  [[gnu::cold]] void repair_send() const;

  /// Drops a message that was half taken.
  [[gnu::cold]] void repair_receive() const;

  RingState* state_;
  Owner owner_;
  const Region* region_;
  const Participants* participants_;
  const LeaseTable* leases_;
  const ReadySets* ready_sets_;
  mutable std::atomic<Slot*> first_{nullptr};
  mutable std::atomic<std::uint64_t> depth_and_mask_{0};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/queue/ring_cold.ipp>
#endif
