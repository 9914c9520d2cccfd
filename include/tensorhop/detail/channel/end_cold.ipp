#pragma once

#include <tensorhop/detail/channel/end.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD End::End(Attachment& pool, std::string label, OpenBlock block,
                        Parts (*parts_of)(const OpenBlock&), Role role, Peers::Past past,
                        const Words& words, std::optional<nanoseconds> spin)
    : pool_((pool.retain(), &pool)),
      label_(std::move(label)),
      block_(std::move(block)),
      parts_(parts_of(block_)),
      members_(parts_.members, pool),
      peers_(members_, role == Role::producer ? Role::consumer : Role::producer, past),
      waiter_(pool.participants, spin),
      role_(role),
      words_(&words) {}

TENSORHOP_COLD End::~End() {
  if (pool_->birthplace.inherited() || closed_ || !index_) return;
  if (std::uncaught_exceptions() > exceptions_) mark_failed();
  members_.leave(*index_);
  tell_other_side();
}

TENSORHOP_COLD void End::join() {
  const PoolLock lock(*pool_);
  const std::uint64_t losses = members_.state().losses.load();
  try {
    index_ = members_.join(role_, label_);
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
    fail(Errc::closed, {label_, ": its stream has ended. Use another name, or ", words_->on_end,
                        " first; or raise ", words_->option, " before the first close()."});
  }
  if (members_.state().losses.load() != losses) pool_->ready_sets.notify_all(parts_.filled);
  closed_ = index_ == Members::after_the_end;
}

TENSORHOP_COLD void End::close() noexcept {
  pool_->mark_ready();
  if (!index_ || closed_.exchange(true)) return;
  members_.close(*index_);
  tell_other_side();
  pool_->ready_sets.notify_all(signal());  // Other threads may be sending.
}

TENSORHOP_COLD void End::tell_other_side() const noexcept {
  if (members_.judge(role_).kind == Members::Verdict::awaited) return;
  pool_->ready_sets.notify_all(role_ == Role::producer ? parts_.filled : parts_.emptied);
}

TENSORHOP_COLD void End::check_range(std::string_view label, Piece option,
                                     std::optional<std::size_t> value, std::size_t least,
                                     std::size_t most) {
  if (!value || (*value >= least && *value <= most)) return;
  fail(*value < least ? Errc::invalid_argument : Errc::limit_exceeded,
       {label, ": ", option, " is ", *value, ". Use ", least, " to ", most, "."});
}

TENSORHOP_COLD void End::check_agrees(ApiName option, std::optional<std::size_t> wish,
                                      std::optional<std::size_t> fixed) const {
  if (!wish || !fixed || *wish == *fixed) return;
  fail(Errc::incompatible, {label_, ": ", option, " is ", *fixed, " already, not ", *wish,
                            ". Give each end the same value, or leave it unset."});
}

TENSORHOP_COLD void End::choose_producers(std::optional<std::size_t> count) const {
  if (count) members_.choose_producers(*count);
  check_agrees(words_->option, count, members_.fixed_producers());
}

[[gnu::noinline]] TENSORHOP_COLD bool End::wait_to_prepare(Outgoing& message, Transfer transfer,
                                                           Deadline& deadline,
                                                           OnTimeout on_timeout) const {
  Deadline for_memory(pool_->allocate_timeout());
  return message.prepare(transfer, Slot::room,
                         on_timeout == OnTimeout::fail ? for_memory : deadline, on_timeout);
}

TENSORHOP_COLD void End::stand_back(const Deadline& deadline, std::size_t depth,
                                    nanoseconds head_start) const {
  if (depth >= 16 && deadline.timeout() != over && !signal().sleepers.last_woken_from_this_cpu()) {
    for (const nanoseconds end = now() + head_start; now() < end;) relax();
  }
}

TENSORHOP_COLD bool End::has_ended() {
  if (is_removed()) fail_closed();
  const Peers::Verdict producers = peers_.judge();
  if (producers.kind == Peers::Verdict::lost && !has_message()) {
    peers_.report(
        producers,
        {label_, ": a ", words_->producer, pool_->participants.describe(producers.who),
         " died or left without close(), ",
         producers.replaced ? "so the rest of its messages never came. Another has opened "
                              "since: receive again to go on."
                            : words_->on_loss});
  }
  return producers.kind == Peers::Verdict::ended && drained();
}

[[gnu::noinline]] TENSORHOP_COLD void End::fail_closed() const {
  if (is_removed()) fail(Errc::closed, {label_, " has been removed. Open it again."});
  fail(Errc::closed, {label_, ": this ", words_->producer, " is closed. Send before close()."});
}

}  // namespace tensorhop::detail
