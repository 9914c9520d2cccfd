#pragma once

#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD ParcelRef
Outgoing::unusual_range_of(const Hold& hold, std::string_view label) const {
  if (cargo_.size() == max_message_buffers) {
    fail(Errc::limit_exceeded, {label, ": a message holds at most ", max_message_buffers,
                                " tensors. Send several messages."});
  }
  hold.attachment->birthplace.check();
  if (!pool_->same_pool(*hold.attachment)) {
    fail(Errc::invalid_argument, {label, ": the message holds a tensor of another pool. Copy ",
                                  "it into this one with ", ApiName{"Tensor::from_memory()"}, "."});
  }
  if (hold.data != nullptr) return range_of(hold);
  hold.attachment->settle(hold);
  const Record& record = hold.attachment->record_of(hold);
  const auto arena = static_cast<std::uint64_t>(LeaseTable::arena_of(record));
  return {0, static_cast<std::uint32_t>(record.offset.load()),
          arena << ParcelRef::arena_shift | hold.size};
}

[[gnu::noinline]] TENSORHOP_COLD bool Outgoing::prepare_the_rest(std::size_t room,
                                                                 Deadline& deadline,
                                                                 OnTimeout on_timeout) {
  if (size_ <= room) return get_leases(deadline, on_timeout);
  if (spill_.lease == 0) spill_.lease = allocate_block(*pool_, size_, deadline, on_timeout);
  if (spill_.lease == 0 || !get_leases(deadline, on_timeout)) return false;
  const std::uint64_t offset = pool_->leases.records().unchecked(spill_.lease).offset.load();
  spill_ = {spill_.lease, static_cast<std::uint32_t>(offset), size_};
  write_parcel(pool_->region.bytes(Arena::payload, offset, size_), pool_->self());
  return true;
}

TENSORHOP_COLD bool Outgoing::get_leases(Deadline& deadline, OnTimeout on_timeout) {
  if (cargo_.size() > 1 || transfer_ == Transfer::move) merge_repeats();
  for (Cargo& cargo : cargo_) {
    if (cargo.ref.lease != 0 || cargo.ref.repeats()) continue;
    const BlockId block = pool_->leases.block_of(cargo.hold->lease);
    cargo.ref.lease = share_or_lock(*pool_, block, deadline, on_timeout);
    if (cargo.ref.lease == 0) return false;
  }
  return true;
}

[[gnu::noinline]] TENSORHOP_COLD void Outgoing::merge_repeats() {
  struct Group {
    std::uint32_t first;  // 1 + an index of `cargo_`, or 0
    std::uint32_t references;
  };
  const bool moved = transfer_ == Transfer::move;
  const std::size_t count = std::bit_ceil(2 * cargo_.size());
  SmallVector<Group, 32> groups;  // a hash table, by hold
  std::fill_n(groups.extend(count), count, Group{});
  for (std::uint32_t index = 0; index < cargo_.size(); ++index) {
    Cargo& cargo = cargo_[index];
    std::size_t at = reinterpret_cast<std::uintptr_t>(cargo.hold) * 0x9e37'79b9'7f4a'7c15 >> 40;
    for (at &= count - 1; groups[at].first != 0; at = (at + 1) & (count - 1)) {
      if (cargo_[groups[at].first - 1].hold == cargo.hold) break;
    }
    if (groups[at].first == 0) {
      groups[at].first = index + 1;
    } else {
      cargo.ref = ParcelRef::repeat_of(groups[at].first - 1);
    }
    // Emptying it for a moment counts a member once that `fields` lists twice.
    if (moved && *cargo.source) {
      ++groups[at].references;
      Access::disown(*cargo.source);
    }
  }
  if (!moved) return;
  for (const Cargo& cargo : cargo_) Access::adopt(*cargo.source, cargo.hold);
  for (const Group& group : groups) {
    if (group.first == 0) continue;
    Cargo& first = cargo_[group.first - 1];
    first.held_elsewhere =
        !claim(first, group.references) && first.hold->holders() != group.references;
  }
  for (Cargo& cargo : cargo_) {
    if (cargo.ref.repeats()) cargo.held_elsewhere = cargo_[cargo.ref.offset].held_elsewhere;
  }
}

[[gnu::noinline]] TENSORHOP_COLD void Outgoing::empty_unclaimed(const Cargo& cargo) const noexcept {
  if (cargo.ref.repeats() && cargo_[cargo.ref.offset].claimed != 0) Access::disown(*cargo.source);
  cargo.source->reset();
}

[[gnu::noinline]] TENSORHOP_COLD void Outgoing::undo() noexcept {
  for (Cargo& cargo : cargo_) {
    const LeaseId lease = std::exchange(cargo.ref.lease, 0);
    if (cargo.claimed != 0) {
      pool_->undo_claim(*cargo.hold, std::exchange(cargo.claimed, 0));
    } else if (lease != 0) {
      pool_->leases.release(lease);
    }
  }
  if (spill_.lease != 0) pool_->leases.release(std::exchange(spill_.lease, 0));
}

}  // namespace tensorhop::detail
