#pragma once

#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

/// The blocks that one participant has used lately, by size, so that it can take an idle one again
/// with one compare-and-swap. That keeps a steady stream off the pool lock.
///
/// It is private to the process and only a guess: the block's record decides. A thread that finds
/// it in use does without.
class BlockCache {
 public:
  explicit BlockCache(const SharedPool& pool)
      : pool_(&pool), bins_(1U << bin_bits, pool.region.is_born_locked()) {}

  /// The record of a block that was just released here is in this core's cache, whoever made it.
  void note_release(LeaseId lease) noexcept {
    released_.store(lease, std::memory_order_relaxed);  // a hint, so it pairs with nothing
  }

  // These two return a block of exactly `units` that is now this participant's, or 0.

  [[gnu::always_inline]] BlockId retake_released(std::uint64_t units) noexcept {
    const LeaseId released = released_.load(std::memory_order_relaxed);
    if (released == 0) return 0;
    released_.store(0, std::memory_order_relaxed);
    const BlockId block = pool_->leases.block_hint(released);
    return block != 0 && try_take(block, units) ? block : 0;
  }

  [[gnu::always_inline]] BlockId retake_binned(std::uint64_t units) noexcept {
    Bin& bin = bin_for(units);
    if (!busy_.replace(0, 1)) return 0;
    BlockId block = 0;
    if (bin.units == units && bin.count != 0) [[likely]] {
      block = bin[0];
      if (units < large && try_take(block, units)) [[likely]] {
        pass_over(bin, 1);
      } else {
        block = units < large ? take_oldest(bin) : take_newest(bin);
      }
    }
    busy_.store(0);
    return block;
  }

  /// Notes a committed block from the allocator. It needs the pool lock. A size that comes only
  /// once is not remembered, so its block merges with its neighbours as soon as it is released.
  void note(BlockId block, std::uint64_t units) {
    if (!busy_.replace(0, 1)) return;
    const ScopeExit done([this] { busy_.store(0); });
    Bin& bin = bin_for(units);
    if (bin.units != units) {
      if (bin.credit != 0) return static_cast<void>(--bin.credit);
      while (bin.count != 0) forget(bin.pop_front(), block);
      bin.units = units;
      bin.misses = 0;
      return;
    }
    // If a binful of blocks went by without one coming back, they live too long for this to pay.
    if (++bin.misses > Bin::room) {
      while (bin.count != 0) forget(bin.pop_front(), block);
      if (bin.misses == 16 * Bin::room) bin.misses = 0;
      return;
    }
    if (bin.count == Bin::room) forget(bin.pop_front(), block);
    bin.push_back(block);
    bin.credit = full_credit;
    pool_->leases.remember(block, keeper());
  }

 private:
  static constexpr unsigned bin_bits = 8;
  static constexpr unsigned looks = 8;            // at the oldest blocks of a bin
  static constexpr std::uint8_t full_credit = 4;  // other sizes' visits that a bin outlasts

  /// From this size on, a queue of blocks outgrows the shared cache, so the newest is the best.
  /// Below it the oldest is: its last reader's own cache has let go of it.
  static constexpr std::uint64_t large = (1 << 20) / unit;

  /// Blocks of one size, oldest first.
  struct Bin {
    static constexpr unsigned room = 256;

    BlockId& operator[](unsigned index) noexcept { return blocks[(first + index) % room]; }
    void push_back(BlockId block) noexcept { (*this)[count++] = block; }
    BlockId pop_front() noexcept {
      --count;
      return blocks[first++];
    }
    void hit() noexcept {
      credit = full_credit;
      misses = 0;
    }

    std::uint64_t units;
    std::uint16_t misses;  // in a row
    std::uint16_t count;
    std::uint8_t first;
    std::uint8_t credit;
    BlockId blocks[room];
  };

  [[nodiscard]] const Records& records() const noexcept { return pool_->leases.records(); }
  [[nodiscard]] std::uint16_t keeper() const noexcept {
    return static_cast<std::uint16_t>(slot_of(pool_->participants.self()) + 1);
  }

  [[nodiscard]] Bin& bin_for(std::uint64_t units) const noexcept {
    return bins_[units * 0x9e37'79b9'7f4a'7c15 >> (64 - bin_bits)];
  }

  void forget(BlockId block, BlockId except) const {
    if (block != except && records()[block].keeper.load() == keeper()) pool_->leases.forget(block);
  }

  /// Whoever remembers a block, it is committed and in the payload.
  [[nodiscard]] static bool suits(const Record& record, std::uint64_t units) noexcept {
    return record.keeper.load() != 0 && record.units.load() == units;
  }
  [[nodiscard]] bool suits(BlockId block, std::uint64_t units) const noexcept {
    return suits(records().unchecked(block), units);
  }

  [[gnu::always_inline]] bool try_take(BlockId block, std::uint64_t units) const noexcept {
    Record& record = records().unchecked(block);
    const Owner self = pool_->self();
    if (record.owner.load() != owner::idle || !suits(record, units) ||
        !record.owner.replace(owner::idle, self)) {
      return false;
    }
    if (suits(record, units)) [[likely]]
      return true;  // only now is it sure to stay as it is
    give_back(block);
    return false;
  }

  [[gnu::cold, gnu::noinline]] void give_back(BlockId block) const noexcept {
    pool_->leases.release(block);
  }

  /// With many blocks in turn, the next few have most likely been released.
  void prefetch_next(Bin& bin) const noexcept {
    prefetch_for_write(&records().unchecked(bin[3]));
    const Record& next = records().unchecked(bin[1]);
    const std::uint64_t offset = next.offset.load() * unit;
    const Region& region = pool_->region;
    if (next.owner.load() == owner::idle && offset < region.layout().capacity) {
      prefetch_for_write(region.payload() + offset);
    }
  }

  /// Notes that the last of the first `count` blocks has been taken. Those before it have outlived
  /// a younger block, so they go to the back as well.
  [[gnu::always_inline]] void pass_over(Bin& bin, unsigned count) const noexcept {
    for (; count != 0; --count) bin.push_back(bin.pop_front());
    bin.hit();
    if (bin.count > looks) prefetch_next(bin);
  }

  BlockId take_oldest(Bin& bin) const noexcept {
    for (unsigned index = 0; index < std::min<unsigned>(bin.count, looks);) {
      const BlockId block = bin[index];
      if (try_take(block, bin.units)) {
        pass_over(bin, index + 1);
        return block;
      }
      if (suits(block, bin.units)) {
        ++index;
      } else {
        bin[index] = bin[0];
        bin.pop_front();
      }
    }
    return 0;
  }

  [[gnu::noinline]] BlockId take_newest(Bin& bin) const noexcept {
    for (unsigned index = bin.count; index-- > 0;) {
      const BlockId block = bin[index];
      const bool taken = try_take(block, bin.units);
      if (!taken && suits(block, bin.units)) continue;
      for (unsigned later = index + 1; later < bin.count; ++later) bin[later - 1] = bin[later];
      --bin.count;
      if (!taken) continue;
      bin.push_back(block);
      bin.hit();
      return block;
    }
    return 0;
  }

  const SharedPool* pool_;
  std::atomic<LeaseId> released_{0};
  LocalCount busy_;
  SparseArray<Bin> bins_;
};

}  // namespace tensorhop::detail
