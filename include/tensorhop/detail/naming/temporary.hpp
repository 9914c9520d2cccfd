#pragma once

#include <tensorhop/detail/naming/named_block.hpp>

/// Topics and temporary channels, which go with their last endpoint.
///
/// Each endpoint has a lease on the named block, so the name is abandoned when only its own lease
/// is left. An endpoint that leaves marks the name, and whoever reclaims next looks at the marked
/// ones. A sweep looks at them all.
namespace tensorhop::detail {

/// An endpoint's hold on a channel or topic.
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
