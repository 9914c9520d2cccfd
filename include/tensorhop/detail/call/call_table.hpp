#pragma once

#include <atomic>
#include <tensorhop/detail/naming/named_block.hpp>

namespace tensorhop::detail {

/// A pool's call records and mailboxes.
class CallTable {
 public:
  explicit CallTable(Attachment& pool) noexcept : pool_(&pool) {}

  /// How many records there are so far.
  [[nodiscard]] std::uint32_t size() const noexcept {
    return std::min(pool_->header().call_slabs.load(), max_calls / calls_per_slab) * calls_per_slab;
  }

  CallRecord& operator[](std::uint32_t call) const {
    const std::uint32_t slab = call % max_calls / calls_per_slab;
    return cached(slabs_[slab], first_slab_anchor + slab).records[call % calls_per_slab];
  }

  [[nodiscard]] Mailbox& mailbox(std::uint32_t index) const {
    if (index >= max_clients) fail_corrupt("a call's mailbox is out of range");
    return cached(mailboxes_[index], first_mailbox_anchor + index);
  }

  /// Reserves a record that both its last caller and its last server have done with.
  [[nodiscard]] bool try_reserve(std::uint32_t call) const {
    CallRecord& record = (*this)[call];
    if (in_service(record.state()) || !try_hold(record.holder, false)) return false;
    for (CallState state = record.state(); !in_service(state); state = record.state()) {
      // A dead caller's call may still be queued, and a server may be about to claim it.
      if (state.phase() != CallState::queued || record.word.replace(state.word(), 0)) return true;
    }
    record.holder.store(0);
    return false;
  }

  /// Reserves any record.
  [[nodiscard, gnu::noinline]] std::uint32_t reserve() const {
    for (bool probed = false;; probed = true) {
      const std::uint32_t count = size();
      const std::uint32_t looks =
          probed && count == max_calls ? count : std::min(count, calls_per_slab);
      Shared<std::uint32_t>& cursor = pool_->header().call_cursor;
      const std::uint32_t first = cursor.load();
      for (std::uint32_t look = 0; look < looks; ++look) {
        const std::uint32_t call = (first + look) % count;
        if (!try_reserve(call)) continue;
        cursor.store(call + 1);
        return call;
      }
      if (!probed) {
        pool_->participants.probe_all();
      } else if (count != max_calls) {
        add<CallSlab>(first_slab_anchor + count / calls_per_slab);
        pool_->header().call_slabs.replace(count / calls_per_slab, count / calls_per_slab + 1);
        cursor.store(count);
      } else {
        fail(Errc::limit_exceeded, {pool_->label(), " has its limit of ", max_calls,
                                    " calls in flight. Get or drop some futures, or use map()."});
      }
    }
  }

  [[nodiscard]] std::uint32_t reserve_mailbox() const {
    for (const bool probe : {false, true}) {
      for (std::uint32_t index = 0; index < max_clients; ++index) {
        if (!pool_->directory.at(first_mailbox_anchor + index))
          add<Mailbox>(first_mailbox_anchor + index);
        if (try_hold(mailbox(index).holder, probe)) return index;
      }
    }
    fail(Errc::limit_exceeded, {pool_->label(), " has its limit of ", max_clients,
                                " clients. Share one Client between a process's threads."});
  }

 private:
  template <class T>
  T& cached(std::atomic<T*>& place, std::uint32_t anchor) const {
    // Pairs with the store below, to pass on what that thread saw of the block.
    T* block = place.load(std::memory_order_acquire);
    if (block == nullptr) [[unlikely]] {
      block = &pool_->directory.content<T>(pool_->directory.at(anchor));
      place.store(block, std::memory_order_release);
    }
    return *block;
  }

  [[nodiscard]] bool in_service(CallState state) const noexcept {
    return state.phase() == CallState::running && !pool_->participants.is_gone(state.whose());
  }

  [[nodiscard]] bool try_hold(Shared<ParticipantId>& holder, bool probe) const noexcept {
    const ParticipantId last = holder.load();
    return (last == 0 || pool_->participants.is_gone(last, probe)) &&
           holder.replace(last, pool_->participants.self());
  }

  /// Binds the anchor to a zeroed block, unless somebody else does.
  template <class T>
  void add(std::uint32_t anchor) const {
    const Buffer block = allocate_system(*pool_, sizeof(T));
    const PoolLock lock(*pool_);
    if (pool_->directory.at(anchor)) return;
    pool_->make_room_for_leases(1);
    bind_named(*pool_, block, pool_->directory.prepare(anchor));
  }

  Attachment* pool_;
  mutable std::array<std::atomic<CallSlab*>, max_calls / calls_per_slab> slabs_{};
  mutable std::array<std::atomic<Mailbox*>, max_clients> mailboxes_{};
};

}  // namespace tensorhop::detail
