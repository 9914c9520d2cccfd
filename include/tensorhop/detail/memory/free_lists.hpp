#pragma once

#include <tensorhop/detail/memory/records.hpp>

namespace tensorhop::detail {

/// Best fit with split and merge over one arena. It works on plain memory, never touches the
/// payload, and leaves locking to its caller. The blocks tile the arena after every write.
class FreeLists {
 public:
  FreeLists(ArenaState& state, Records records, std::uint64_t units) noexcept
      : state_(&state), records_(records), units_(units) {}

  /// Makes a zeroed arena one free block.
  void initialise(std::uint16_t arena) const {
    const BlockId id = records_.take();
    records_[id].arena.store(arena);
    records_[id].offset.store(0);  // the record may have been used before
    records_[id].next.store(0);
    records_[id].previous.store(0);
    state_->first.store(id);
    list_free(id, units_);
  }

  [[nodiscard]] const ArenaState& state() const noexcept { return *state_; }
  [[nodiscard]] std::uint64_t units() const noexcept { return units_; }

  /// The smallest free block of at least `units`, or 0. To bound the cost it compares only the
  /// 16 most recently freed blocks of a bucket. If none in the request's own fits, it takes one
  /// from the next bucket that has any, within 1 part in 32 of the smallest there.
  [[nodiscard]] BlockId find(std::uint64_t units) const {
    constexpr std::uint32_t few = 16;
    const unsigned own = checked_bucket(units);
    if (const BlockId id = best_in(own, units, few)) return id;
    const unsigned larger = next_bucket(own + 1);
    if (larger == bucket_count) return best_in(own, units, records_.limit());
    return best_in(larger, units, few);
  }

  /// Gives the start of a free block to `owner`. It may use one more record.
  void take(BlockId id, std::uint64_t units, Owner owner) const {
    Record& record = records_[id];
    const std::uint64_t whole = record.units.load();
    if (record.owner.load() != owner::none || whole < units) fail_corrupt("a free list is wrong");
    unlist(record);
    if (whole > units) split(id, units);
    record.owner.store(owner);
    state_->used_units.increase(units);
    state_->used_blocks.increase(1);
  }

  /// Like `take`, but `skip` units into the block. It may use two more records.
  [[nodiscard]] BlockId take_within(BlockId id, std::uint64_t skip, std::uint64_t units,
                                    Owner owner) const {
    if (skip != 0) {
      unlist(records_[id]);
      split(id, skip);
      list_free(id, skip);
      id = records_[id].next.load();
    }
    take(id, units, owner);
    return id;
  }

  /// Lists a block whose owner has just become `none`, merged with its free neighbours.
  void give_back(BlockId id) const {
    const Record& record = records_[id];
    std::uint64_t units = record.units.load();
    state_->used_units.decrease(units);
    state_->used_blocks.decrease(1);
    if (const BlockId next = record.next.load(); is_free(next)) {
      units += unlist(records_[next]);
      absorb_next(id);
    }
    if (const BlockId previous = record.previous.load(); is_free(previous)) {
      units += unlist(records_[previous]);
      absorb_next(previous);
      id = previous;
    }
    list_free(id, units);
  }

  /// Repair: derives all else from the chain of blocks. Call it through `Records::rebuild`.
  void rebuild() const {
    zero_shared(state_->bits, sizeof state_->bits);
    zero_shared(state_->buckets, sizeof state_->buckets);
    state_->words.store(0);
    std::uint64_t used_units = 0;
    std::uint32_t used_blocks = 0;
    BlockId previous = 0;
    for (BlockId id = state_->first.load(); id != 0; id = records_[previous = id].next.load()) {
      Record& record = records_[id];
      record.previous.store(previous);
      while (is_free(id) && is_free(record.next.load())) {
        const Record& next = records_[record.next.load()];
        static_cast<void>(extent_of(next));  // offsets that rise rule out a circle
        record.next.store(next.next.load());
      }
      const std::uint64_t units = extent_of(record);
      if (is_free(id)) {
        list_free(id, units);
      } else {
        record.units.store(units);
        used_units += units;
        ++used_blocks;
      }
    }
    state_->used_units.store(used_units);
    state_->used_blocks.store(used_blocks);
  }

 private:
  [[nodiscard]] unsigned checked_bucket(std::uint64_t units) const {
    if (units > units_) [[unlikely]]
      fail_corrupt("a block is larger than its arena");
    return bucket_of(units);
  }

  [[nodiscard]] bool is_free(BlockId id) const {
    return id != 0 && records_[id].owner.load() == owner::none;
  }

  [[nodiscard]] std::uint64_t extent_of(const Record& record) const {
    const BlockId next = record.next.load();
    const std::uint64_t begin = record.offset.load();
    const std::uint64_t end = next == 0 ? units_ : records_[next].offset.load();
    if (begin >= end || end > units_) fail_corrupt("the blocks are out of order");
    return end - begin;
  }

  /// The first bucket from `bucket` on that has a block, or `bucket_count`.
  [[nodiscard]] unsigned next_bucket(unsigned bucket) const noexcept {
    unsigned word = bucket / 64;
    std::uint64_t bits = state_->bits[word].load() & ~std::uint64_t{0} << bucket % 64;
    if (bits == 0) {
      word =
          static_cast<unsigned>(std::countr_zero(state_->words.load() & ~std::uint64_t{1} << word));
      if (word >= bucket_words) return bucket_count;
      bits = state_->bits[word].load();
    }
    return 64 * word + static_cast<unsigned>(std::countr_zero(bits));
  }

  [[nodiscard]] BlockId best_in(unsigned bucket, std::uint64_t units, std::uint32_t looks) const {
    BlockId id = state_->buckets[bucket].load();
    if (bucket < 2U << bucket_bits) return id;  // all are of one size
    BlockId best = 0;
    std::uint64_t best_units = ~std::uint64_t{0};
    for (; id != 0 && looks != 0 && best_units != units; --looks) {
      const Record& record = records_[id];
      const std::uint64_t have = record.units.load();
      if (have >= units && have < best_units) {
        best = id;
        best_units = have;
      }
      id = record.list_next.load();
    }
    return best;
  }

  void list_free(BlockId id, std::uint64_t units) const {
    const unsigned bucket = checked_bucket(units);
    records_[id].units.store(units);
    records_.push(state_->buckets[bucket], id);
    Shared<std::uint64_t>& bits = state_->bits[bucket / 64];
    bits.store(bits.load() | std::uint64_t{1} << bucket % 64);
    state_->words.store(state_->words.load() | std::uint64_t{1} << bucket / 64);
  }

  /// Returns the block's size.
  std::uint64_t unlist(const Record& record) const {
    const std::uint64_t units = record.units.load();
    const unsigned bucket = checked_bucket(units);
    records_.unlink(state_->buckets[bucket], record);
    const std::uint64_t emptied = state_->buckets[bucket].load() == 0 ? 1 : 0;
    const std::uint64_t bits = state_->bits[bucket / 64].load() & ~(emptied << bucket % 64);
    state_->bits[bucket / 64].store(bits);
    state_->words.store(state_->words.load() & ~(std::uint64_t{bits == 0} << bucket / 64));
    return units;
  }

  /// Cuts an unlisted free block after `units`, and lists the rest.
  void split(BlockId id, std::uint64_t units) const {
    Record& record = records_[id];
    const BlockId next = record.next.load();
    const BlockId rest_id = records_.take();
    Record& rest = records_[rest_id];
    rest.offset.store(record.offset.load() + units);
    rest.arena.store(record.arena.load());
    rest.next.store(next);
    record.next.store(rest_id);  // the split itself
    rest.previous.store(id);
    if (next != 0) records_[next].previous.store(rest_id);
    list_free(rest_id, record.units.load() - units);
    record.units.store(units);
  }

  void absorb_next(BlockId id) const {
    Record& record = records_[id];
    const BlockId absorbed = record.next.load();
    const BlockId next = records_[absorbed].next.load();
    record.next.store(next);  // the merge itself
    if (next != 0) records_[next].previous.store(id);
    records_.put_back(absorbed);
  }

  ArenaState* state_;
  Records records_;
  std::uint64_t units_;
};

}  // namespace tensorhop::detail
