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
    : pool_((pool.retain(), &pool)),
      label_(label_for("channel", name)),
      block_(open(name, signature, wishes)),
      ring_(pool.ring(block_.as<ChannelState>().ring, block_.owner)),
      members_(block_.as<ChannelState>().members, pool),
      peers_(members_, role == Role::producer ? Role::consumer : Role::producer,
             Peers::Past::inherited),
      waiter_(pool.participants, wishes.spin),
      role_(role) {
  check_signature(block_.as<ChannelState>().signature, signature, label_);
  grant(wishes);
  if (wishes.temporary) make_temporary(block_.as<ChannelState>());
  const PoolLock lock(pool);
  const std::uint64_t losses = members_.state().losses.load();
  index_ = members_.join(role, label_);
  if (members_.state().losses.load() != losses) pool.ready_sets.notify_all(ring_.state().filled);
  closed_ = index_ == Members::after_the_end;
}

TENSORHOP_COLD Endpoint::~Endpoint() {
  leave_selectors();
  if (pool_->birthplace.inherited() || closed_) return;
  if (std::uncaught_exceptions() > exceptions_) mark_failed();
  members_.leave(index_);
  tell_other_side();
}

[[gnu::flatten, gnu::noinline]] TENSORHOP_COLD bool Endpoint::send(Outgoing& message,
                                                                   Transfer transfer,
                                                                   Deadline& deadline,
                                                                   OnTimeout on_timeout) {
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

TENSORHOP_COLD void Endpoint::close() noexcept {
  pool_->mark_ready();
  if (closed_.exchange(true)) return;
  members_.close(index_);
  tell_other_side();
  pool_->ready_sets.notify_all(signal());  // Other threads may be sending.
}

TENSORHOP_COLD OpenBlock Endpoint::open(std::string_view name, std::string_view signature,
                                        const Wishes& wishes) const {
  check_range(ApiName{"ChannelOptions::depth"}, wishes.depth, max_depth);
  check_range(ApiName{"ChannelOptions::producers"}, wishes.producers, max_producers);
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

TENSORHOP_COLD void Endpoint::make_temporary(ChannelState& state) const noexcept {
  state.ring.temporary.exchange(1);
  Members(state.members, *pool_).ignore_restarts();
}

TENSORHOP_COLD void Endpoint::check_range(ApiName option, std::optional<std::size_t> value,
                                          std::size_t limit) const {
  if (!value || (*value != 0 && *value <= limit)) return;
  fail(*value == 0 ? Errc::invalid_argument : Errc::limit_exceeded,
       {label_, ": ", option, " is ", *value, ". Use 1 to ", limit, "."});
}

TENSORHOP_COLD void Endpoint::check_agrees(const char* option, std::optional<std::size_t> wish,
                                           std::optional<std::size_t> fixed) const {
  if (!wish || !fixed || *wish == *fixed) return;
  fail(Errc::incompatible, {label_, " has ", option, " ", *fixed, ", not ", *wish,
                            ". Give both ends the same value, or leave one of them unset."});
}

TENSORHOP_COLD void Endpoint::grant(const Wishes& wishes) const {
  check_agrees("producers", wishes.producers, members_.fixed_producers());
  if (wishes.depth && ring_.depth_is_open())
    choose_depth(static_cast<std::uint32_t>(*wishes.depth));
  if (ring_.removed()) return;
  check_agrees("depth", wishes.depth, ring_.depth());
  if (wishes.producers) members_.choose_producers(*wishes.producers);
  check_agrees("producers", wishes.producers, members_.fixed_producers());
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

[[gnu::noinline]] TENSORHOP_COLD bool Endpoint::prepare(Outgoing& message, Transfer transfer,
                                                        Deadline& deadline,
                                                        OnTimeout on_timeout) const {
  Deadline for_memory(pool_->allocate_timeout());
  return message.prepare(transfer, Slot::room,
                         on_timeout == OnTimeout::fail ? for_memory : deadline, on_timeout);
}

TENSORHOP_COLD void Endpoint::stand_back(Deadline& deadline) const {
  if (ring_.depth() >= 16 && deadline.timeout() != over &&
      !signal().sleepers.last_woken_from_this_cpu()) {
    for (const nanoseconds end = now() + head_start; now() < end;) relax();
  }
}

[[gnu::noinline]] TENSORHOP_COLD bool Endpoint::wait_for_room(Deadline& deadline) {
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

[[gnu::noinline]] TENSORHOP_COLD bool Endpoint::wait_for_message(Deadline& deadline) {
  if (run_.load(std::memory_order_relaxed) == long_run) stand_back(deadline);
  run_.store(0, std::memory_order_relaxed);
  bool ended = false;
  const auto settled = [&] {
    if (ring_.removed()) fail_closed();
    const Peers::Verdict producers = peers_.judge();
    if (producers.kind == Members::Verdict::lost && !ring_.has_message()) {
      peers_.report(producers,
                    {label_, ": a producer", pool_->participants.describe(producers.who),
                     " died or left without close(), ",
                     producers.replaced
                         ? Peers::after_replacement
                         : "and none remains. Start another, or call close() to end the stream."});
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

[[gnu::noinline]] TENSORHOP_COLD void Endpoint::fail_closed() const {
  fail(Errc::closed, {label_, ring_.removed() ? " has been removed. Open it again."
                                              : ": this producer is closed. Send before close()."});
}

}  // namespace tensorhop::detail
