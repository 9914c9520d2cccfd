#pragma once

#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/pool/sharing.hpp>

namespace tensorhop::detail {

/// A committed block that is this participant's, past the block cache. Returns 0 only if the
/// deadline ends and that is not to throw.
BlockId allocate_afresh(Attachment& pool, Arena arena, std::size_t bytes, Deadline& deadline,
                        OnTimeout on_timeout, std::uint64_t aligned_units = 1);

/// An idle block of the right size, or 0. While others wait for room, it is theirs first.
inline BlockId retake(Attachment& pool, std::size_t bytes) noexcept {
  if (pool.header().room.has_waiters(Arena::payload)) [[unlikely]]
    return 0;
  BlockId block = pool.block_cache.retake_released(units_for(bytes));
  if (block == 0) block = pool.block_cache.retake_binned(units_for(bytes));
  if (block != 0) [[likely]]
    pool.leases.records().unchecked(block).bytes.store(bytes);
  return block;
}

/// A block with no `Hold`, for a lease that is to be given away: `Pool::find` may refer to any hold
/// at any moment. Returns 0 only if the deadline ends and that is not to throw.
inline BlockId allocate_block(Attachment& pool, std::size_t bytes, Deadline& deadline,
                              OnTimeout on_timeout) {
  const BlockId block = retake(pool, bytes);
  return block != 0 ? block : allocate_afresh(pool, Arena::payload, bytes, deadline, on_timeout);
}

/// Starts to hold a block of the payload that has just been allocated.
inline Hold* hold_new(Attachment& pool, BlockId block, std::size_t bytes) {
  const std::uint64_t offset = pool.leases.records().unchecked(block).offset.load();
  std::byte* data = pool.region.bytes(Arena::payload, offset, bytes);
  return pool.hold(block, data, bytes);
}

/// Returns null only if the deadline ends and that is not to throw.
inline Hold* allocate(Attachment& pool, std::size_t bytes, Deadline& deadline,
                      OnTimeout on_timeout) {
  const BlockId block = allocate_block(pool, bytes, deadline, on_timeout);
  return block != 0 ? hold_new(pool, block, bytes) : nullptr;
}

[[gnu::noinline]] inline Hold* wait_for_hold(Attachment& pool, std::size_t bytes) {
  Deadline deadline(pool.allocate_timeout());
  const BlockId block = allocate_afresh(pool, Arena::payload, bytes, deadline, OnTimeout::fail);
  return hold_new(pool, block, bytes);
}

/// Waits `allocate_timeout`, then throws.
[[gnu::flatten, gnu::noinline]] inline Hold* allocate_or_fail(Attachment& pool, std::size_t bytes) {
  const BlockId block = retake(pool, bytes);
  return block != 0 ? hold_new(pool, block, bytes) : wait_for_hold(pool, bytes);
}

inline Buffer allocate_buffer(Attachment& pool, std::size_t bytes) {
  return Access::buffer(allocate_or_fail(pool, bytes));
}

/// Like `allocate_block`. `aligned_units` is a power of two.
inline BlockId allocate_aligned_block(Attachment& pool, std::size_t bytes,
                                      std::uint64_t aligned_units, Deadline& deadline,
                                      OnTimeout on_timeout) {
  if (const BlockId block = retake(pool, bytes)) {
    const std::uint64_t offset = pool.leases.records().unchecked(block).offset.load();
    if ((offset & (aligned_units - 1)) == 0) return block;
    pool.leases.release(block);
  }
  return allocate_afresh(pool, Arena::payload, bytes, deadline, on_timeout, aligned_units);
}

/// It is empty only if the deadline ends and that is not to throw.
inline Buffer allocate_aligned(Attachment& pool, std::size_t bytes, std::size_t alignment,
                               Deadline& deadline, OnTimeout on_timeout) {
  if (!std::has_single_bit(alignment) || alignment > max_alignment) {
    fail(Errc::invalid_argument, {pool.label(), ": cannot align a buffer to ", alignment,
                                  " bytes. Use a power of two, up to ", Size{max_alignment}, "."});
  }
  const BlockId block =
      allocate_aligned_block(pool, bytes, units_for(alignment), deadline, on_timeout);
  return block != 0 ? Access::buffer(hold_new(pool, block, bytes)) : Buffer();
}

/// A block of a device's arena. It is empty only if the deadline ends and that is not to throw.
inline Buffer allocate_on_device(Attachment& pool, Arena arena, std::size_t bytes,
                                 Deadline& deadline, OnTimeout on_timeout) {
  const BlockId block = allocate_afresh(pool, arena, bytes, deadline, on_timeout);
  if (block == 0) return {};
  LeaseTable::name(pool.leases.records()[block]);  // Its address serves as a handle too.
  return Access::buffer(pool.hold(block));
}

/// A zeroed block for the library's own use.
inline Buffer allocate_system(Attachment& pool, std::size_t bytes) {
  Deadline deadline(pool.allocate_timeout());
  Hold* hold = pool.hold(allocate_afresh(pool, Arena::system, bytes, deadline, OnTimeout::fail));
  zero_shared(hold->data, hold->size);
  return Access::buffer(hold);
}

/// A further lease on a block that cannot go away meanwhile. It needs the pool lock.
inline Buffer share_block(Attachment& pool, BlockId block) {
  pool.leases.reserve_leases(1);
  return Access::buffer(pool.hold(pool.leases.add_lease(block, pool.self())));
}

/// The same for a block that may be released at any moment. The buffer is empty unless somebody
/// holds the block in this generation.
inline Buffer acquire_block(Attachment& pool, BlockId block, std::uint64_t generation,
                            const PoolLock&) {
  pool.leases.reserve_leases(1, LeaseUse::tensors);
  return LeaseTable::pin(pool.leases.records()[block], generation) ? share_block(pool, block)
                                                                   : Buffer();
}

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/room/allocation_cold.ipp>
#endif
