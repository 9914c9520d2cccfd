#pragma once

#include <tensorhop/detail/pool/attachment.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD Attachment::Attachment(File file, const Identity& identity, std::string name)
    : SharedPool(std::move(file), identity, std::move(name)) {
  users_.store(1);
  const std::lock_guard listed(*registry_->guard);
  next_ = std::exchange(registry_->first, this);
}

TENSORHOP_COLD void Attachment::keep(const DeviceDriver& driver, std::shared_ptr<void> resource) {
  driver_ = &driver;
  const std::lock_guard listed(*registry_->guard);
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
  const std::lock_guard listed(*registry_->guard);
  for (Attachment* other = registry_->first; other != nullptr; other = other->next_) {
    if (other->maps(pointer) && same_pool(*other) && !other->birthplace.inherited() &&
        other->references_.increment_unless_zero()) {
      if (!other->users_.increment()) static_cast<void>(other->references_.decrement());
      return other;
    }
  }
  return nullptr;
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::let_go_atomically(Hold& hold) noexcept {
  const LeaseId lease = hold.lease;
  if (!hold.references.decrement()) return;
  if (hold.data != nullptr || settle_or_defer(hold)) release(lease);
  if (references_.decrement()) destroy();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::announce() const noexcept {
  seat()->ready.exchange(1);
  header().seats_changed.notify_all();
}

[[gnu::noinline]] TENSORHOP_COLD void Attachment::destroy() noexcept {
  {
    const std::lock_guard listed(*registry_->guard);
    Attachment** link = &registry_->first;
    while (*link != this) link = &(*link)->next_;
    *link = next_;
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
