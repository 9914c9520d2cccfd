#pragma once

#include <tensorhop/detail/queue/ring.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool Ring::choose_depth(std::uint32_t depth, BlockId block, Deadline& deadline,
                                       std::string_view label) const {
  const LockGuard lock(state_->send_lock, *participants_, deadline);
  lock.require(*participants_, label);
  if (lock.needs_repair()) repair_send();
  if (removed() || !depth_is_open()) return false;
  std::uint64_t offset = 0;
  if (block != 0) {
    offset = leases_->records()[block].offset.load();
    state_->slots_block.store(block);
    leases_->owner_of(block).store(owner::slot_block(owner_));
  }
  state_->geometry.store(offset << 32 | depth);
  return true;
}

TENSORHOP_COLD void Ring::remove(Deadline& deadline, std::string_view label) const {
  {
    const LockGuard send(state_->send_lock, *participants_, deadline);
    send.require(*participants_, label);
    if (send.needs_repair()) repair_send();
    const LockGuard receive(state_->receive_lock, *participants_, deadline);
    receive.require(*participants_, label);
    if (receive.needs_repair()) repair_receive();
    state_->removed.exchange(1);
  }
  ready_sets_->notify_all(state_->filled);
  ready_sets_->notify_all(state_->emptied);
}

TENSORHOP_COLD void Ring::discard_all() const {
  const Parcels parcels(*participants_, *leases_);
  const Slots places = current_slots();
  const std::uint64_t head = state_->head.load();
  const std::uint64_t end = std::min(state_->tail.load(), head + places.depth);
  for (std::uint64_t position = head; position < end; ++position) {
    parcels.discard(places[position].bytes.data(), Slot::room, owner::position(owner_, position));
  }
  parcels.release(state_->slots_block.load(), owner::slot_block(owner_));
}

TENSORHOP_COLD void Ring::recover() const {
  if (const LockGuard lock{state_->send_lock, *participants_, LockGuard::FromTheDead{}}) {
    repair_send();
  }
  if (const LockGuard lock{state_->receive_lock, *participants_, LockGuard::FromTheDead{}}) {
    repair_receive();
  }
}

[[gnu::noinline]] TENSORHOP_COLD Ring::Slots Ring::learn_slots() const {
  const bool used = state_->tail.load() != 0;
  const std::uint64_t geometry = state_->geometry.load();
  const auto depth =
      geometry != 0 ? static_cast<std::uint32_t>(geometry) : RingState::default_depth;
  if (depth == 0 || depth > max_depth) fail_corrupt("a channel's depth is out of range");
  const std::uint32_t count = std::bit_ceil(depth);
  Slot* first = depth <= RingState::default_depth
                    ? state_->own_slots
                    : reinterpret_cast<Slot*>(
                          region_->bytes(Arena::system, geometry >> 32, count * sizeof(Slot)));
  if (used || geometry != 0) {
    depth_and_mask_.store(std::uint64_t{depth} << 32 | (count - 1), std::memory_order_relaxed);
    first_.store(first, std::memory_order_release);
  }
  return {first, depth, count - 1};
}

[[gnu::noinline]] TENSORHOP_COLD void Ring::repair_send() const {
  if (removed()) return;
  if (state_->geometry.load() == 0) leases_->release_all(owner::slot_block(owner_));
  const std::uint64_t tail = state_->tail.load();
  if (is_published(tail)) {
    state_->tail.store(tail + 1);
  } else {
    leases_->release_all(owner::position(owner_, tail));
  }
  ready_sets_->notify_all(state_->filled);
}

[[gnu::noinline]] TENSORHOP_COLD void Ring::repair_receive() const {
  if (removed()) return;
  const std::uint64_t head = state_->head.load();
  if (state_->taken.load() == head + 1) {
    leases_->release_all(owner::position(owner_, head));
    state_->head.exchange(head + 1);
  }
  ready_sets_->notify_all(state_->emptied);
}

}  // namespace tensorhop::detail
