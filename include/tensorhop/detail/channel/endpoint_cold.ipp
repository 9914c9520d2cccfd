#pragma once

#include <tensorhop/detail/channel/endpoint.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD void unbind_channel(const Attachment& pool, const NamedBlock& block) {
  const PoolLock lock(pool);
  if (!pool.directory.is_current(block.owner)) return;
  pool.ring(block.as<ChannelState>().ring, block.owner).discard_all();
  unbind_named(pool, block.owner);
}

TENSORHOP_COLD void remove_channel(Attachment& pool, const NamedBlock& block,
                                   std::string_view label) {
  Deadline deadline(pool.allocate_timeout());
  pool.ring(block.as<ChannelState>().ring, block.owner).remove(deadline, label);
  unbind_channel(pool, block);
}

TENSORHOP_COLD Endpoint::Endpoint(Attachment& pool, std::string_view name, Role role,
                                  std::string_view signature, const Wishes& wishes)
    : End(pool, label_for("channel", name), open(pool, name, signature, wishes), parts_of, role,
          Peers::Past::inherited, words, wishes.spin),
      ring_(pool.ring(block_.as<ChannelState>().ring, block_.owner)) {
  check_signature(block_.as<ChannelState>().signature, signature, label_);
  grant(wishes);
  if (wishes.temporary) make_temporary(pool, block_.as<ChannelState>());
  join();
}

[[gnu::flatten, gnu::noinline]] TENSORHOP_COLD bool Endpoint::send(Outgoing& message,
                                                                   Transfer transfer,
                                                                   Deadline& deadline,
                                                                   OnTimeout on_timeout) {
  if (!prepare(message, transfer, deadline, on_timeout)) [[unlikely]]
    return false;
  const Outcome outcome = push(deadline, [&](std::byte* to, Owner owner) {
    message.write(to, owner);
    return true;
  });
  if (outcome == Outcome::done) message.sent();
  return outcome == Outcome::done;
}

TENSORHOP_COLD OpenBlock Endpoint::open(Attachment& pool, std::string_view name,
                                        std::string_view signature, const Wishes& wishes) {
  const std::string label = label_for("channel", name);
  check_range(label, ApiName{"ChannelOptions::depth"}, wishes.depth, 1, max_depth);
  check_range(label, words.option, wishes.producers, 1, max_producers);
  for (;;) {
    OpenBlock block =
        OpenBlock::open<ChannelState, NameKind::channel>(pool, name, [&](ChannelState& state) {
          write_signature(state.signature, signature);
          if (wishes.temporary) make_temporary(pool, state);
        });
    if (block.as<ChannelState>().ring.removed.load() == 0) return block;
    unbind_channel(pool, block);  // Its remover has not got this far, and may never.
  }
}

TENSORHOP_COLD void Endpoint::make_temporary(Attachment& pool, ChannelState& state) noexcept {
  state.ring.temporary.exchange(1);
  Members(state.members, pool).ignore_restarts();
}

TENSORHOP_COLD void Endpoint::grant(const Wishes& wishes) const {
  check_agrees(words.option, wishes.producers, members_.fixed_producers());
  if (wishes.depth && ring_.depth_is_open())
    choose_depth(static_cast<std::uint32_t>(*wishes.depth));
  if (ring_.removed()) return;
  check_agrees(ApiName{"ChannelOptions::depth"}, wishes.depth, ring_.depth());
  choose_producers(wishes.producers);
}

TENSORHOP_COLD void Endpoint::choose_depth(std::uint32_t depth) const {
  Deadline deadline(pool_->allocate_timeout());
  if (depth <= RingState::default_depth) {
    ring_.choose_depth(depth, 0, deadline, label_);
    return;
  }
  const std::size_t bytes = std::bit_ceil(depth) * sizeof(Slot);
  const BlockId block = allocate_afresh(*pool_, Arena::system, bytes, deadline, OnTimeout::fail);
  bool given = false;
  const ScopeExit settle([&] {
    if (!given) pool_->leases.release(block);
  });
  zero_shared(pool_->leases.data_of(pool_->leases.records()[block], bytes), bytes);
  given = ring_.choose_depth(depth, block, deadline, label_);
}

[[gnu::noinline]] TENSORHOP_COLD bool Endpoint::wait_for_room(Deadline& deadline) {
  stand_back(deadline, ring_.depth(), head_start);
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

[[gnu::noinline]] TENSORHOP_COLD bool Endpoint::wait_for_message(Deadline& deadline) {
  if (run_.load(std::memory_order_relaxed) == long_run)
    stand_back(deadline, ring_.depth(), head_start);
  run_.store(0, std::memory_order_relaxed);
  return wait_until(deadline, [this] {
    const Slot* slot = ring_.next_message();
    if (slot == nullptr) return false;
    prefetch_parcel(*pool_, slot->bytes.data());
    prefetch_for_write(&ring_.state().head);
    return true;
  });
}

}  // namespace tensorhop::detail
