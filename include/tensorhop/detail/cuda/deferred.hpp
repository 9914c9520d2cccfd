#pragma once

#include <algorithm>
#include <list>
#include <tensorhop/detail/cuda/runtime.hpp>
#include <tensorhop/detail/pool/attachment.hpp>

namespace tensorhop::detail::gpu {

/// Blocks that were let go while CUDA refused to wait, as it does during a graph's capture. Kernels
/// may still use them, so each keeps its lease until a later wait for its GPU has succeeded.
class DeferredReleases {
 public:
  /// It takes over one reference to `pool`.
  void add(Attachment& pool, LeaseId lease, int device) {
    const std::lock_guard guard(mutex_);
    blocks_.push_back({&pool, lease, device});
  }

  [[nodiscard]] bool has_any_on(int device) {
    const std::lock_guard guard(mutex_);
    return std::ranges::find(blocks_, device, &Block::device) != blocks_.end();
  }

  /// Waits for the current GPU, which is `device`. That covers the blocks added before it began.
  [[nodiscard]] cudaError_t synchronize(int device) {
    std::list<Block> covered;
    std::unique_lock guard(mutex_);
    for (auto block = blocks_.begin(); block != blocks_.end();) {
      const auto each = block++;
      if (each->device == device) covered.splice(covered.end(), blocks_, each);
    }
    guard.unlock();
    const cudaError_t status = finish_work(device);
    if (status != cudaSuccess && !is_fatal(status)) {
      guard.lock();
      blocks_.splice(blocks_.end(), covered);
    }
    for (const Block& block : covered) {
      block.pool->leases.release(block.lease);
      block.pool->drop();
    }
    return status;
  }

 private:
  struct Block {
    Attachment* pool;
    LeaseId lease;
    int device;
  };

  std::mutex mutex_;
  std::list<Block> blocks_;
};

}  // namespace tensorhop::detail::gpu
