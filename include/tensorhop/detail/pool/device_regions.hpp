#pragma once

#include <span>
#include <tensorhop/detail/pool/pool_lock.hpp>

/// Arenas in a GPU's memory. The pool hands out their offsets and keeps their leases, and knows
/// nothing else of the device: a `Hold` on such a block has no address.
namespace tensorhop::detail {

class Attachment;
struct Hold;

/// What cuda.hpp adds. Without it a process can still receive, slice and forward device tensors.
struct DeviceDriver {
  /// The region's address in this process. It opens the region on first use.
  std::byte* (*address)(Attachment&, Arena);
  /// Waits for this process's work on the region. It runs before a buffer is sent, published, named
  /// by a handle or released, and throws if that work has failed.
  void (*settle)(const Attachment&, Arena);
  /// This process's number for the region's device.
  std::int32_t (*index)(const Attachment&, Arena) noexcept;
  /// Takes over a lease whose `settle` was refused, and one reference to the attachment. It
  /// releases both after the next wait that succeeds.
  void (*defer)(Attachment&, LeaseId) noexcept = nullptr;
  /// A new buffer in the same region, with a finished copy of `bytes` from `offset` on.
  Hold* (*copy)(const Hold&, std::size_t offset, std::size_t bytes) = nullptr;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_on_device() {
  fail(Errc::invalid_argument, {"these bytes are on a GPU, where the CPU cannot read them. Use ",
                                "cuda::data() or cuda::to_host() of <tensorhop/cuda.hpp>."});
}

/// Throws `peer_lost` once the participant that reserved the region has gone.
inline void check_device_owner(const SharedPool& pool, Arena arena, bool ask_kernel) {
  const DeviceRegion& region = pool.region.device(arena);
  const ParticipantId owner = region.owner.load();
  if (!pool.participants.is_gone(owner, ask_kernel)) return;
  fail(Errc::peer_lost,
       {pool.label(), ": its memory on GPU ", region.index.load(), " went with the process",
        pool.participants.describe(owner), " that reserved it. Release the tensors that were ",
        "there, and reserve the memory again."});
}

/// Adds a region that this participant owns, in the place of a dead and empty one if need be.
/// `describe(region)` says which memory it is, and may throw to refuse; it runs under the lock.
template <class Describe>
Arena add_device_region(const SharedPool& pool, std::uint64_t bytes, Describe describe) {
  pool.participants.probe_all();
  const PoolLock lock(pool);
  pool.reclaim();
  for (auto index = static_cast<std::size_t>(Arena::first_device); index < arena_count; ++index) {
    const auto arena = static_cast<Arena>(index);
    DeviceRegion& region = pool.region.device(arena);
    const ArenaState& state = pool.header().arenas[index];
    const ParticipantId owner = region.owner.load();
    if ((owner != 0 && !pool.participants.is_gone(owner)) || state.used_blocks.load() != 0) {
      continue;
    }
    describe(region);
    region.units.store(std::min(units_for(bytes), max_capacity / unit));
    if (state.first.load() == 0) {
      pool.leases.reserve_records();
      pool.leases.free_lists(arena).initialise(static_cast<std::uint16_t>(index));
    } else {
      pool.leases.rebuild();  // gives its one free block the new size
      pool.leases.collect_all();
    }
    region.owner.store(pool.participants.self());
    return arena;
  }
  fail(Errc::limit_exceeded, {pool.label(), " has its limit of ", max_device_regions,
                              " regions of GPU memory. Release the tensors of dead ones."});
}

}  // namespace tensorhop::detail
