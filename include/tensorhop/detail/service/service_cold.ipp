#pragma once

#include <tensorhop/detail/service/service.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD void end_service(const Attachment& pool, const Entry& entry,
                                const PoolLock& /*lock*/) {
  ServiceState& state = pool.directory.content<ServiceState>(entry);
  state.removed.exchange(1);
  pool.ready_sets.notify_all(state.filled);
  pool.participants.note_change();
  unbind_named(pool, entry.owner);
  for (const Shared<LeaseId>& part : state.parts) pool.parcels.release(part.load(), entry.owner);
}

TENSORHOP_COLD void remove_service(const Attachment& pool, std::string_view name) {
  static_cast<void>(label_for("service", name));
  const PoolLock lock(pool);
  if (const Entry entry = pool.directory.find(NameKind::service, name)) {
    end_service(pool, entry, lock);
  }
}

TENSORHOP_COLD bool is_open_anywhere(const Attachment& pool, const Entry& entry) {
  return LeaseTable::lease_count(pool.leases.records()[entry.block]) != 1;
}

TENSORHOP_COLD void make_room_for_service(const Attachment& pool, const PoolLock& lock) {
  if (pool.directory.has_room(NameKind::service)) return;
  for (const bool last_try : {false, true}) {
    if (last_try) pool.participants.probe_all();
    pool.reclaim();
    Entry oldest;
    pool.directory.for_each(NameKind::service, [&](const Entry& entry) {
      const bool older = !oldest || owner::serial_of(entry.owner) < owner::serial_of(oldest.owner);
      if (older && !is_open_anywhere(pool, entry)) oldest = entry;
    });
    if (oldest) return end_service(pool, oldest, lock);
  }
}

TENSORHOP_COLD Service::Service(Attachment& pool, std::string_view name, std::string_view signature)
    : pool_(&pool),
      label_(label_for("service", name)),
      block_(open(pool, name, signature)),
      state_(&block_.as<ServiceState>()),
      members_(state_->members, pool),
      calls_(pool, state_->slabs, block_.owner) {
  check_signature(state_->signature, signature, label_);
}

TENSORHOP_COLD std::vector<ServerId> Service::servers() const {
  std::vector<ServerId> found;
  for (std::uint32_t desk = 0; desk < desks_used(); ++desk) {
    const ServerId server = state_->desks[desk].server.load();
    if (is_serving(server)) found.push_back(server);
  }
  return found;
}

TENSORHOP_COLD std::size_t Service::able_servers() const {
  const auto state_of = [this](Owner service) {
    const Directory& names = pool_->directory;
    return names.is_current(service)
               ? &names.content<ServiceState>(names.at(owner::anchor_of(service)))
               : nullptr;
  };
  const auto is_alive = [this](ParticipantId id) { return !pool_->participants.is_gone(id); };
  return static_cast<std::size_t>(std::ranges::count_if(servers(), [&](ServerId server) {
    const Owner model = state_->models[desk_of(server)].load();
    if (model == owner::none) return true;
    Deadline brief(tick);
    const PoolLock lock(*pool_, brief);  // It keeps the model's service from being removed.
    return !lock || can_answer(model, state_of, is_alive);
  }));
}

TENSORHOP_COLD NamedBlock Service::open(Attachment& pool, std::string_view name,
                                        std::string_view signature) {
  const auto initialise = [&](ServiceState& state) { write_signature(state.signature, signature); };
  for (;;) {
    NamedBlock block =
        open_named<ServiceState>(pool, NameKind::service, name, initialise, make_room_for_service);
    if (block.as<ServiceState>().removed.load() == 0) return block;
    const PoolLock lock(pool);  // Its remover may have died half-way.
    if (pool.directory.is_current(block.owner)) {
      end_service(pool, pool.directory.at(owner::anchor_of(block.owner)), lock);
    }
  }
}

[[gnu::noinline]] TENSORHOP_COLD void Service::open_part(ServicePart part, std::size_t size,
                                                         const PoolLock& /*lock*/) const {
  OpenPart& own = parts_[static_cast<std::size_t>(part)];
  if (own.block || removed()) return;
  const LeaseId lease = lease_of(part).load();
  if (pool_->leases.owner_of(lease).load() != owner()) fail_corrupt("a service has lost a block");
  pool_->make_room_for_leases(1);
  Buffer block = share_block(*pool_, pool_->leases.block_of(lease));
  if (block.size() != size || block.data() == nullptr) fail_corrupt("a service's block is wrong");
  own.block = std::move(block);
  own.data = own.block.data();
}

[[gnu::noinline]] TENSORHOP_COLD void Service::make_part(ServicePart part, std::size_t size) const {
  const Buffer fresh = has(part) ? Buffer() : allocate_system(*pool_, size);
  const PoolLock lock(*pool_);
  check_present();
  if (!has(part)) {
    if (!fresh) fail_corrupt("a service has lost a block");
    pool_->make_room_for_leases(1);
    const BlockId block = pool_->leases.block_of(Access::hold(fresh)->lease);
    // The service gets the lease only once it is whole. A death before that must end it.
    const LeaseId lease = pool_->leases.add_lease(block, pool_->self());
    pool_->leases.owner_of(lease).store(owner());
    lease_of(part).exchange(lease);
  }
  open_part(part, size, lock);
}

}  // namespace tensorhop::detail
