#pragma once

#include <map>
#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/pool/pool_lock.hpp>

/// A keeper is a participant that belongs to no process. It lives for as long as its byte is locked
/// through some description of the pool's file, and then its leases are swept.
namespace tensorhop::detail {

/// `serial` is the byte, which is locked already.
inline Owner enter_keeper(const Attachment& pool, std::uint64_t serial) {
  Participants keeper(pool.region);
  keeper.enter_without_process(serial);
  return owner::participant(keeper.self());
}

/// Keepers leave half of the participants to processes, where they can.
inline bool has_crowd(const Attachment& pool) noexcept {
  std::size_t participants = 0;
  pool.participants.refresh();
  pool.participants.for_each([&](ParticipantId) { ++participants; });
  return participants >= max_participants / 2;
}

/// Keeps blocks for the children of `fork`, which inherit views of them and no lease.
///
/// Just before a fork, the parent gives a keeper a lease on each. The keeper's lock hangs on a
/// mapping that only the child and its own children keep, until they exit or call `exec`. So the
/// parent may let go of the blocks, or die, at any time. Only the forking thread uses this.
class ForkKeepers {
 public:
  /// Children that are forked in a row share one keeper, unless the holds have `changed` since.
  void before_fork(std::vector<Hold*> holds, bool changed) noexcept {
    if (changed) last_serials_.clear();
    std::ranges::sort(holds);
    holds.erase(std::ranges::unique(holds).begin(), holds.end());
    std::map<Attachment*, std::vector<Hold*>> by_pool;
    for (Hold* hold : holds) by_pool[hold->attachment].push_back(hold);
    for (const auto& [pool, its_holds] : by_pool) keep(*pool, its_holds);
  }

  void in_parent() noexcept { tokens_.clear(); }

  void in_child() noexcept {
    std::ranges::move(tokens_, std::back_inserter(inherited_tokens_));
    tokens_.clear();
    unkept_.clear();
    last_serials_.clear();
  }

  /// Lets go of what this process has held itself, for children that have ended.
  void drop_unused() noexcept {
    std::erase_if(unkept_, [](const Unkept& unkept) {
      const Attachment& pool = *Access::hold(unkept.buffers.front())->attachment;
      return unkept.serial != 0 && !pool.region.file().is_locked(unkept.serial, 1);
    });
  }

 private:
  /// Where no keeper can be made, the parent holds the blocks.
  struct Unkept {
    std::vector<Buffer> buffers;
    std::uint64_t serial = 0;
  };

  void keep(Attachment& pool, std::span<Hold* const> holds) noexcept {
    std::uint64_t serial = 0;
    try {
      if (share_last_keeper(pool)) return;
      const File own = pool.region.file().reopen();
      const std::uint64_t locked = pool.participants.lock_new_byte(own);
      static_cast<void>(own.try_lock(locked, F_RDLCK));  // so that later children can share it
      tokens_.emplace_back(own, 1);
      last_serials_[&pool] = serial = locked;
      if (is_crowded(pool, holds.size())) return hold_for_child(holds, serial);
      const Owner keeper = enter_keeper(pool, serial);
      Deadline deadline(25 * tick);
      const PoolLock lock(pool, deadline);
      lock.require(pool);
      pool.make_room_for_leases(holds.size());
      for (const Hold* hold : holds)
        pool.leases.add_lease(pool.leases.block_of(hold->lease), keeper);
    } catch (const std::exception&) {
      hold_for_child(holds, serial);
    }
  }

  bool share_last_keeper(Attachment& pool) {
    const auto last = last_serials_.find(&pool);
    if (last == last_serials_.end()) return false;
    const File own = pool.region.file().reopen();
    // If another description has the lock after this one has, nobody can have seen it free.
    if (!own.try_lock(last->second, F_RDLCK) || !own.is_locked(last->second, 1)) return false;
    tokens_.emplace_back(own, 1);
    return true;
  }

  /// They leave half of the leases too.
  static bool is_crowded(const Attachment& pool, std::size_t leases) {
    const bool crowd = has_crowd(pool);
    const auto lacks_leases = [&] {
      return pool.header().further_live.load() + leases >
             pool.region.layout().most.further_leases / 2;
    };
    if (lacks_leases()) {
      Deadline brief(tick);
      if (const PoolLock lock{pool, brief}) pool.reclaim();
    }
    return crowd || lacks_leases();
  }

  void hold_for_child(std::span<Hold* const> holds, std::uint64_t serial) {
    Unkept& unkept = unkept_.emplace_back(Unkept{.buffers = {}, .serial = serial});
    for (Hold* hold : holds) {
      hold->references.increment();
      unkept.buffers.push_back(Access::buffer(hold));
    }
  }

  std::map<const Attachment*, std::uint64_t> last_serials_;
  std::vector<Mapping> tokens_;  // for the child that is being forked
  std::vector<Mapping> inherited_tokens_;
  std::vector<Unkept> unkept_;
};

}  // namespace tensorhop::detail
