#pragma once

#include <tensorhop/detail/room/allocation.hpp>

namespace tensorhop::detail {

inline void write_signature(Signature& stored, std::string_view signature) noexcept {
  stored.text.write(signature);
  stored.hash.store(hash_of(signature));
}

inline void check_signature(const Signature& stored, std::string_view signature,
                            std::string_view label) {
  if (stored.hash.load() == hash_of(signature)) return;
  fail(Errc::type_mismatch, {label, " is for ", stored.text.view(), ", not ", signature,
                             ". Use the same message type on both sides, or another name."});
}

/// Checks a name, and returns how errors refer to it.
inline std::string label_for(const char* kind, std::string_view name) {
  check_name_length(kind, name);
  if (name.empty()) fail(Errc::invalid_argument, {"a ", kind, " needs a name that is not empty."});
  return join({kind, " \"", name, "\""});
}

/// A named block, held so that it stays even if its name is removed.
struct NamedBlock {
  Buffer buffer;
  Owner owner = owner::none;

  template <class State>
  [[nodiscard]] State& as() const {
    if (buffer.size() < sizeof(State)) fail_corrupt("a named block is too small");
    return *reinterpret_cast<State*>(buffer.data());
  }
};

/// The buffer is empty if there is no such name. It needs the pool lock.
inline NamedBlock find_named(Attachment& pool, NameKind kind, std::string_view name) {
  const Entry entry = pool.directory.find(kind, name);
  if (!entry) return {};
  pool.make_room_for_leases(1);
  return {share_block(pool, entry.block), entry.owner};
}

/// Gives a block to a prepared owner, and binds its name. It needs the pool lock, and room for one
/// more lease.
inline void bind_named(const Attachment& pool, const Buffer& buffer, Owner owner) {
  const BlockId block = pool.leases.block_of(Access::hold(buffer)->lease);
  const Entry replaced = pool.directory.at(owner::anchor_of(owner));
  pool.directory.bind({block, owner, pool.leases.add_lease(block, owner)});
  if (replaced) pool.parcels.release(replaced.lease, replaced.owner);
}

/// Finds the name, or binds it to a zeroed `State` that `initialise` has filled in. If all the
/// names of its kind are taken, it first calls `make_room(lock)`.
template <class State, class Initialise>
NamedBlock open_named(Attachment& pool, NameKind kind, std::string_view name, Initialise initialise,
                      void (*make_room)(const Attachment&, const PoolLock&) = nullptr) {
  NamedBlock fresh;
  for (;;) {
    {
      const PoolLock lock(pool);
      if (NamedBlock found = find_named(pool, kind, name); found.buffer) return found;
      if (fresh.buffer) {
        if (make_room != nullptr) make_room(pool, lock);
        pool.make_room_for_leases(1);
        fresh.owner = pool.directory.prepare(kind, name);
        bind_named(pool, fresh.buffer, fresh.owner);
        return fresh;
      }
    }
    fresh.buffer = allocate_system(pool, sizeof(State));
    fresh.as<SharedText>().write(name);
    initialise(fresh.as<State>());
  }
}

/// Frees a name and its block, unless that has been done. It needs the pool lock, under which the
/// caller also ends any other leases of this owner.
inline void unbind_named(const Attachment& pool, Owner owner) {
  if (!pool.directory.is_current(owner)) return;
  const LeaseId lease = pool.directory.at(owner::anchor_of(owner)).lease;
  pool.directory.unbind(owner);
  pool.parcels.release(lease, owner);
}

/// An endpoint's hold on a channel or topic. Topics and temporary channels go with their
/// last endpoint.
///
/// Each endpoint has a lease on the named block, so the name is abandoned when only its own lease
/// is left. An endpoint that leaves marks the name, and whoever reclaims next looks at the marked
/// ones. A sweep looks at them all.
class OpenBlock : public NamedBlock {
 public:
  /// Like `open_named`, but never gives a temporary block whose endpoints have all gone.
  template <class State, NameKind kind, class Initialise>
  static OpenBlock open(Attachment& pool, std::string_view name, Initialise initialise) {
    drop_if_abandoned(pool, kind, name);
    const auto make_room = [](const Attachment& in, const PoolLock&) {
      if (in.directory.has_room(kind)) return;
      in.participants.probe_all();
      in.reclaim();
    };
    return {pool, open_named<State>(pool, kind, name, initialise, make_room)};
  }

  OpenBlock(OpenBlock&&) noexcept = default;
  OpenBlock& operator=(OpenBlock&&) = delete;
  ~OpenBlock() {
    if (buffer && !pool_->birthplace.inherited()) leave();
  }

 private:
  OpenBlock(Attachment& pool, NamedBlock block) noexcept
      : NamedBlock(std::move(block)), pool_(&pool) {}

  static void drop_if_abandoned(const Attachment& pool, NameKind kind, std::string_view name) {
    const PoolLock lock(pool);
    const Entry entry = pool.directory.find(kind, name);
    if (!entry || !pool.is_temporary(entry)) return;
    pool.participants.refresh();
    pool.reclaim();
    pool.remove_if_abandoned(entry);
  }

  /// It marks a lasting channel too, since another endpoint may be making that temporary.
  void leave() noexcept {
    Attachment& pool = *pool_;
    pool.retain();
    const AttachmentRef kept(&pool);
    try {
      const std::uint32_t anchor = owner::anchor_of(owner);
      const bool temporary =
          is_anchor_of(NameKind::topic, anchor) || as<RingState>().temporary.load() != 0;
      buffer.reset();
      pool.directory.mark_left(anchor);
      if (!temporary) return;
      if (const PoolLock lock{pool, LockGuard::IfFree{}}) pool.remove_abandoned_names();
      wake_first_waiters(pool.region);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the pool's next use reports damage
    }
  }

  Attachment* pool_;  // `buffer` keeps it alive
};

}  // namespace tensorhop::detail
