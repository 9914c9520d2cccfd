#pragma once

#include <tensorhop/detail/layout/calls.hpp>
#include <tensorhop/detail/wire/codec.hpp>

namespace tensorhop::detail {

/// One end of a stream's unread items. One thread at a time writes and one reads, so it needs no
/// lock. The call's attempt owns the items and their block, which the server makes at its first
/// write. Whichever end is the last to let go of the call frees them.
class StreamRing {
 public:
  [[nodiscard]] bool is_open() const noexcept { return state_ != nullptr; }
  /// How many items this end has written or read.
  [[nodiscard]] std::uint64_t position() const noexcept { return position_; }

  /// The word that is 1 + `position()` once the next item is there.
  [[nodiscard]] const Shared<std::uint64_t>& next_sequence() const noexcept {
    return item(position_).sequence;
  }

  // The server's end.

  /// Returns false if the deadline ends first.
  [[nodiscard, gnu::noinline]] bool create(Attachment& pool, CallRecord& record, Owner attempt,
                                           Deadline& deadline, OnTimeout on_timeout) {
    const std::size_t bytes = measure(record);
    if (!leaves_reserve(pool, bytes)) [[unlikely]] {
      pool.participants.refresh();
      const PoolLock lock(pool, deadline);
      if (!lock && on_timeout == OnTimeout::give_up) return false;
      lock.require(pool);
      reclaim_or_fail(pool, bytes);
    }
    const BlockId block = allocate_afresh(pool, Arena::system, bytes, deadline, on_timeout);
    if (block == 0) return false;
    attach(pool, block, attempt, bytes);
    zero_shared(state_, bytes);
    pool.leases.owner_of(block).store(attempt);
    record.items.exchange(block);
    return true;
  }

  [[nodiscard]] bool has_room() noexcept {
    if (!is_open() || position_ - read_seen_ < window_) return true;
    read_seen_ = state_->read.load();
    return position_ - read_seen_ < window_;
  }

  /// Writes a prepared item, for which there is room.
  void push(auto& out) noexcept {
    StreamItem& place = item(position_);
    out.write(place.parcel.destination(), attempt_);
    place.sequence.exchange(++position_);
    if (position_ + 1 - read_seen_ < window_) prefetch_for_write(&item(position_ + 1));
  }

  /// How many items the caller has read. It stays readable as long as the server has the call.
  [[nodiscard]] const Shared<std::uint64_t>& read() const noexcept { return state_->read; }
  [[nodiscard]] std::uint32_t window() const noexcept { return window_; }

  // The caller's end.

  /// It opens the ring, if the server has made one by now.
  [[nodiscard]] bool has_item(Attachment& pool, const CallRecord& record, Owner attempt) {
    if (!is_open()) [[unlikely]] {
      const BlockId block = record.items.load();
      if (block == 0) return false;
      if (pool.leases.owner_of(block).load() != attempt) fail_corrupt("a stream has no block");
      attach(pool, block, attempt, measure(record));
    }
    return next_sequence().load() == position_ + 1;
  }

  /// Takes the item that is there. If it throws, that item is dropped.
  template <class T>
  void pop(T& message) {
    const ScopeExit done([this] { state_->read.exchange(++position_); });
    if (item(position_ + 1).sequence.load() == position_ + 2) {
      prefetch(&item(position_ + 3));
      prefetch_parcel(*pool_, item(position_ + 1).parcel.data());
    }
    take_message(*pool_, item(position_).parcel.data(), StreamItem::room, attempt_, message);
  }

  /// Drops the items that are there now, while the server may write on.
  void drain() noexcept {
    if (!is_open()) return;
    const std::uint64_t first = state_->read.load();
    std::uint64_t next = first;
    for (; next - first < window_ && item(next).sequence.load() == next + 1; ++next) {
      pool_->parcels.discard(item(next).parcel.data(), StreamItem::room, attempt_);
    }
    if (next != first) state_->read.store(next);
  }

  // Either end.

  /// Frees the unread items and the block. The other end has done with them.
  void destroy() noexcept {
    if (!is_open()) return;
    drain();
    pool_->leases.release(block_);
    *this = {};
  }

 private:
  /// Streams come with the load, so they leave an eighth for the things that have names.
  static std::uint64_t most_bytes(const Attachment& pool) noexcept {
    return pool.region.size_of(Arena::system) / 8 * 7;
  }

  static bool leaves_reserve(const Attachment& pool, std::size_t bytes) noexcept {
    const std::uint64_t used = pool.leases.free_lists(Arena::system).state().used_units.load();
    return used * unit + bytes <= most_bytes(pool);
  }

  [[gnu::cold, gnu::noinline]] void reclaim_or_fail(const Attachment& pool,
                                                    std::size_t bytes) const {
    pool.reclaim();
    if (leaves_reserve(pool, bytes)) return;
    fail(Errc::limit_exceeded,
         {pool.label(), ": no room for a stream with a window of ", window_, ", which takes ",
          Size{bytes}, ". Streams may fill its tables up to ", Size{most_bytes(pool)}, ". Lower ",
          ApiName{"CallOptions::window"}, ", or open fewer streams at a time."});
  }

  [[nodiscard]] StreamItem& item(std::uint64_t position) const noexcept {
    return reinterpret_cast<StreamItem*>(state_ + 1)[position & mask_];
  }

  /// Reads the window, and returns the size of the block.
  std::size_t measure(const CallRecord& record) {
    window_ = CallTraits::unpack(record.traits.load()).window;
    if (window_ == 0 || window_ > max_depth) fail_corrupt("a stream's window is out of range");
    mask_ = std::bit_ceil(window_) - 1;
    return sizeof(StreamState) + (mask_ + 1) * sizeof(StreamItem);
  }

  void attach(Attachment& pool, BlockId block, Owner attempt, std::size_t bytes) {
    const Record& record = pool.leases.records()[block];
    if (LeaseTable::arena_of(record) != Arena::system) fail_corrupt("a stream has no block");
    state_ = reinterpret_cast<StreamState*>(pool.leases.data_of(record, bytes));
    pool_ = &pool;
    attempt_ = attempt;
    block_ = block;
  }

  StreamState* state_ = nullptr;
  Attachment* pool_ = nullptr;
  Owner attempt_ = owner::none;
  std::uint64_t position_ = 0;
  std::uint64_t read_seen_ = 0;
  BlockId block_ = 0;
  std::uint32_t window_ = 0;
  std::uint32_t mask_ = 0;
};

}  // namespace tensorhop::detail
