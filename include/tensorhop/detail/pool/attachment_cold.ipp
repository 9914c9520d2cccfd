#pragma once

#include <cstdlib>
#include <tensorhop/detail/pool/attachment.hpp>
#include <tensorhop/detail/pool/last_out.hpp>
#include <tensorhop/detail/pool/sharing.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD Attachment::Attachment(File file, const Identity& identity, std::string name)
    : SharedPool(std::move(file), identity, std::move(name)) {
  users_.store(1);
  const std::lock_guard listed(ForkGuard::instance());
  next_ = std::exchange(registry().first, this);
  if (!region.name().empty() && !std::exchange(registry().watches_exit, true)) {
    static_cast<void>(std::atexit(wait_at_exit));
  }
}

TENSORHOP_COLD void Attachment::wait_at_exit() noexcept {
  const std::lock_guard listed(ForkGuard::instance());
  for (const Attachment* each = registry().first; each != nullptr; each = each->next_) {
    if (each->owes_a_wait()) each->participants.announce_leaving();
  }
  for (Attachment* each = registry().first; each != nullptr; each = each->next_) {
    if (!each->owes_a_wait()) continue;
    wait_for_first_consumers(*each);
    for (Attachment* same = each; same != nullptr; same = same->next_) {
      if (same->owes_a_wait() && same->same_pool(*each)) same->waited_ = true;
    }
  }
}

TENSORHOP_COLD void Attachment::keep(std::shared_ptr<void> resource) {
  const std::lock_guard listed(ForkGuard::instance());
  resources_.push_back(std::move(resource));
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::settle(const Hold& hold) const {
  const Arena arena = arena_of(hold);
  if (driver() != nullptr && on_device(arena)) driver()->settle(*this, arena);
}

[[gnu::noinline]] TENSORHOP_COLD bool Attachment::settle_or_defer(const Hold& hold) noexcept {
  try {
    settle(hold);
  } catch (const Error& error) {
    // After a fatal error nothing runs on that GPU any more, and the next use reports it.
    if (error.code() == Errc::corrupt || driver()->defer == nullptr) return true;
    retain();
    driver()->defer(*this, hold.lease);
    return false;
  } catch (const std::exception&) {
    retain();
    return false;  // with no memory to note it in, the block stays until this process ends
  }
  return true;
}

TENSORHOP_COLD Attachment* Attachment::find_mapper(const void* pointer) {
  if (maps(pointer)) {
    retain();
    return this;
  }
  const std::lock_guard listed(ForkGuard::instance());
  for (Attachment* other = registry().first; other != nullptr; other = other->next_) {
    if (other->maps(pointer) && same_pool(*other) && !other->birthplace.inherited() &&
        other->references_.increment_unless_zero()) {
      if (!other->users_.increment()) static_cast<void>(other->references_.decrement());
      return other;
    }
  }
  return nullptr;
}

TENSORHOP_COLD bool Attachment::has_only_lease(const Hold& hold) const {
  const Record& record = record_of(hold);
  if ((record.state.load() & Record::further_bit) == 0) return leases.is_only_lease(hold.lease);
  const PoolLock lock(*this);
  reclaim();
  return leases.is_only_counted_lease(hold.lease);
}

TENSORHOP_COLD Hold* Attachment::hold_again(const Hold& other) {
  Deadline deadline(allocate_timeout());
  const LeaseId lease =
      share_or_lock(*this, leases.block_of(other.lease), deadline, OnTimeout::fail);
  return hold(lease, other.data, other.size, other.sharing.bits());
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::count_atomically(const Hold& hold) noexcept {
  references_.increment();
  const std::uint32_t left = holds_to_pause_.load(std::memory_order_relaxed);
  if (left != 0) {
    holds_to_pause_.store(left - 1, std::memory_order_relaxed);
    return local_references.file(hold);
  }
  if (!references_.is_paused()) return;
  const std::unique_lock lock(searching_, std::try_to_lock);
  if (lock && holds_to_pause_.load(std::memory_order_relaxed) == 0) references_.resume();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::unite() noexcept {
  const std::lock_guard lock(searching_);
  references_.unite();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::let_go_atomically(
    Hold& hold, std::uint64_t reference) noexcept {
  const LeaseId lease = hold.lease;
  if (!hold.references.decrement(reference)) return;
  if (hold.data != nullptr || settle_or_defer(hold)) release(lease);
  if (references_.decrement()) destroy();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::announce() const noexcept {
  seat()->ready.exchange(1);
  header().seats_changed.notify_all();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::destroy() noexcept {
  {
    const std::lock_guard listed(ForkGuard::instance());
    Attachment** link = &registry().first;
    while (*link != this) link = &(*link)->next_;
    *link = next_;
  }
  if (owes_a_wait()) {
    participants.announce_leaving();
    wait_for_first_consumers(*this);
  }
  participants.leave();
  liveness_.drop();
  try {
    if (!region.name().empty()) named_file::remove_if_unused(region.file(), region.name());
  } catch (const std::exception&) {  // NOLINT: the next `create` or `open` removes it instead
  }
  delete this;
}

}  // namespace tensorhop::detail
