#pragma once

#include <tensorhop/detail/call/call_table.hpp>
#include <tensorhop/detail/naming/members.hpp>
#include <tensorhop/detail/wire/codec.hpp>
#include <vector>

namespace tensorhop::detail {

template <class Request, class Reply>
std::string service_signature() {
  return signature_of<Request>() + " -> " + signature_of<Reply>();
}

/// Frees a service's name and blocks. Whoever has it open keeps them until letting go.
inline void end_service(const Attachment& pool, const Entry& entry, const PoolLock& /*lock*/) {
  ServiceState& state = pool.directory.content<ServiceState>(entry);
  state.removed.exchange(1);
  pool.ready_sets.notify_all(state.filled);
  pool.participants.note_change();
  unbind_named(pool, entry.owner);
  for (const Shared<LeaseId>& part : state.parts) pool.parcels.release(part.load(), entry.owner);
}

inline void remove_service(const Attachment& pool, std::string_view name) {
  static_cast<void>(label_for("service", name));
  const PoolLock lock(pool);
  if (const Entry entry = pool.directory.find(NameKind::service, name)) {
    end_service(pool, entry, lock);
  }
}

/// Whether a service's block has any lease but its name's. It needs the pool lock.
inline bool is_open_anywhere(const Attachment& pool, const Entry& entry) {
  return LeaseTable::lease_count(pool.leases.records()[entry.block]) != 1;
}

/// At the limit of services, ends the oldest one that nobody has open, if there is one.
inline void make_room_for_service(const Attachment& pool, const PoolLock& lock) {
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

/// One opening of a named service: its blocks, its records and its servers.
class Service {
 public:
  Service(Attachment& pool, std::string_view name, std::string_view signature)
      : pool_(&pool),
        label_(label_for("service", name)),
        block_(open(pool, name, signature)),
        state_(&block_.as<ServiceState>()),
        members_(state_->members, pool),
        calls_(pool, state_->slabs, block_.owner) {
    check_signature(state_->signature, signature, label_);
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  [[nodiscard]] ServiceState& state() const noexcept { return *state_; }
  [[nodiscard]] const Members& members() const noexcept { return members_; }
  [[nodiscard]] const CallTable& calls() const noexcept { return calls_; }
  [[nodiscard]] Owner owner() const noexcept { return block_.owner; }

  [[nodiscard]] bool is_same(const Service& other) const noexcept {
    return pool_->same_pool(*other.pool_) && owner() == other.owner();
  }

  [[nodiscard]] bool removed() const noexcept { return state_->removed.load() != 0; }

  void check_present() const {
    if (removed()) [[unlikely]]
      fail(Errc::closed, {label_, " has been removed. Open it again to make a new one."});
  }

  /// Whether it has lost all its servers, and none is due.
  [[nodiscard]] bool orphaned() const noexcept {
    return members_.judge(Role::consumer).kind == Members::Verdict::lost;
  }

  /// What a queued call's word says of its place. It tells the call from an earlier one in the same
  /// record whose entry is still about, in this service or another.
  [[nodiscard]] static std::uint64_t ticket(Owner service, std::uint32_t queue,
                                            std::uint64_t position) noexcept {
    return (service * 0x9e37'79b9'7f4a'7c15 / 0x10'0001 + 4 * position + queue) << 8 >> 8;
  }

  /// Whether the caller of a queued call still waits for it.
  [[nodiscard]] bool is_awaited(const CallRecord& record) const noexcept {
    const std::int64_t deadline = record.deadline.load();
    return !pool_->participants.is_gone(record.caller.load()) &&
           (deadline == 0 || now().count() < deadline);
  }

  // Servers.

  /// Changes whenever a server may have come or gone.
  [[nodiscard]] std::uint64_t roster() const noexcept {
    return state_->roster.load() + pool_->participants.deaths();
  }

  /// Whether that server still takes calls.
  [[nodiscard]] bool is_serving(ServerId server) const noexcept {
    const ParticipantId participant = owner::participant_of(server);
    return participant != 0 && state_->desks[desk_of(server)].server.load() == server &&
           !pool_->participants.is_gone(participant);
  }

  [[nodiscard]] std::uint32_t desks_used() const noexcept {
    return std::min(state_->desks_used.load(), max_endpoints);
  }

  [[nodiscard]] std::vector<ServerId> servers() const {
    std::vector<ServerId> found;
    for (std::uint32_t desk = 0; desk < desks_used(); ++desk) {
      const ServerId server = state_->desks[desk].server.load();
      if (is_serving(server)) found.push_back(server);
    }
    return found;
  }

  /// It counts them only after a change.
  [[nodiscard]] std::size_t server_count() const {
    constexpr std::uint64_t counts = 2 * max_endpoints;
    const std::uint64_t stamp = (roster() + 1) * counts;
    if (const std::uint64_t known = counted_ - stamp; known < counts) return known;
    const std::size_t count = servers().size();
    counted_ = stamp + count;
    return count;
  }

  // Parts.

  [[nodiscard]] bool has(ServicePart part) const noexcept { return lease_of(part).load() != 0; }

  /// Whether any call so far has had a priority or a server of its own.
  [[nodiscard]] bool has_parts() const noexcept {
    return has(ServicePart::low_lane) || has(ServicePart::high_lane) || has(ServicePart::routes);
  }

  /// Null unless it has been opened here.
  template <class State>
  [[nodiscard]] State* opened(ServicePart part) const noexcept {
    return reinterpret_cast<State*>(parts_[static_cast<std::size_t>(part)].data.load());
  }

  /// Null if there is no such part, or the pool lock is not to be had at once.
  template <class State>
  [[nodiscard]] State* find(ServicePart part) const {
    if (opened<State>(part) == nullptr && has(part)) [[unlikely]] {
      Deadline at_once(over);
      if (const PoolLock lock{*pool_, at_once}) open_part(part, sizeof(State), lock);
    }
    return opened<State>(part);
  }

  /// Makes the part if there is none.
  template <class State>
  [[nodiscard]] State& need(ServicePart part) const {
    if (opened<State>(part) == nullptr) [[unlikely]]
      make_part(part, sizeof(State));
    return *opened<State>(part);
  }

 private:
  struct OpenPart {
    Buffer block;  // The pool lock guards it.
    std::atomic<std::byte*> data{nullptr};
  };

  static NamedBlock open(Attachment& pool, std::string_view name, std::string_view signature) {
    const auto initialise = [&](ServiceState& state) {
      write_signature(state.signature, signature);
    };
    for (;;) {
      NamedBlock block = open_named<ServiceState>(pool, NameKind::service, name, initialise,
                                                  make_room_for_service);
      if (block.as<ServiceState>().removed.load() == 0) return block;
      const PoolLock lock(pool);  // Its remover may have died half-way.
      if (pool.directory.is_current(block.owner)) {
        end_service(pool, pool.directory.at(owner::anchor_of(block.owner)), lock);
      }
    }
  }

  [[nodiscard]] Shared<LeaseId>& lease_of(ServicePart part) const noexcept {
    return state_->parts[static_cast<std::size_t>(part)];
  }

  [[gnu::noinline]] void open_part(ServicePart part, std::size_t size,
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

  [[gnu::noinline]] void make_part(ServicePart part, std::size_t size) const {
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

  Attachment* pool_;  // `block_` keeps it alive
  std::string label_;
  NamedBlock block_;
  ServiceState* state_;
  Members members_;
  CallTable calls_;
  mutable std::array<OpenPart, 3> parts_;
  mutable std::atomic<std::uint64_t> counted_{0};  // 1 + a roster, and then its servers
};

}  // namespace tensorhop::detail
