#pragma once

#include <atomic>
#include <tensorhop/detail/layout/services.hpp>
#include <tensorhop/detail/naming/named_block.hpp>

namespace tensorhop::detail {

/// A pool's call records, as one service uses them.
///
/// A service reserves records only in slabs of its own, and has a limited number of those. So its
/// calls need no count that a death could spoil, and a flood of them leaves other services room.
class CallTable {
 public:
  CallTable(Attachment& pool, ServiceSlabs& slabs, Owner service) noexcept
      : pool_(&pool), own_(&slabs), service_(service) {}

  /// How many slabs the pool has so far.
  [[nodiscard]] static std::uint32_t slab_count(const Header& header) noexcept {
    return std::min(header.call_slabs.load(), max_calls / calls_per_slab);
  }

  CallRecord& operator[](std::uint32_t call) const {
    return slab(call % max_calls / calls_per_slab).records[call % calls_per_slab];
  }

  /// Reserves a record, if that takes no more than a look at those known to be vacant.
  [[nodiscard]] std::optional<std::uint32_t> try_reserve() const {
    // Relaxed, and pairs with nothing: it only says where to look first.
    const std::uint32_t last = last_.load(std::memory_order_relaxed);
    if (last != max_calls && place_of(last / calls_per_slab) && try_reserve(last)) [[likely]] {
      return last;
    }
    const std::optional<std::uint32_t> call = reserve_vacant(last + 1);
    if (call) last_.store(*call, std::memory_order_relaxed);
    return call;
  }

  /// Reserves a record. `label` names the service.
  [[nodiscard]] std::uint32_t reserve(std::string_view label) const {
    if (const auto call = try_reserve()) return *call;
    const std::uint32_t call = search(last_.load(std::memory_order_relaxed) + 1, label);
    last_.store(call, std::memory_order_relaxed);
    return call;
  }

  /// Gives back a record that this participant has reserved.
  void release(std::uint32_t call) const noexcept {
    (*this)[call].holder.exchange(0);  // It comes before the look at the slab's mark.
    last_.store(call, std::memory_order_relaxed);
    note_vacancy(call);
  }

  /// For a record that its caller or its server has just done with.
  void note_vacancy(std::uint32_t call) const noexcept {
    if (const auto place = place_of(call / calls_per_slab)) mark_vacant(*place);
  }

  /// Calls `visit(record)` for each record of this service.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::uint32_t place = 0; place < ServiceSlabs::most; ++place) {
      if (const auto index = slab_at(place)) {
        for (const CallRecord& record : slab(*index).records) visit(record);
      }
    }
  }

 private:
  CallSlab& slab(std::uint32_t index) const {
    // Pairs with the store below, to pass on what that thread saw of the block.
    CallSlab* block = slabs_[index].load(std::memory_order_acquire);
    if (block == nullptr) [[unlikely]]
      return find_slab(index);
    return *block;
  }

  [[gnu::cold, gnu::noinline]] CallSlab& find_slab(std::uint32_t index) const {
    CallSlab& block = call_slab(pool_->directory, index);
    slabs_[index].store(&block, std::memory_order_release);
    return block;
  }

  /// A slab's place among this service's, if it is one of them.
  [[nodiscard]] std::optional<std::uint32_t> place_of(std::uint32_t index) const {
    const Owner place = slab(index).service.load() - service_;
    if (place >= ServiceSlabs::most) return std::nullopt;
    return static_cast<std::uint32_t>(place);
  }

  [[nodiscard]] std::optional<std::uint32_t> slab_at(std::uint32_t place) const {
    const std::uint32_t index = own_->indices[place].load();
    if (index >= slab_count(pool_->header()) || place_of(index) != place) return std::nullopt;
    return index;
  }

  void mark_vacant(std::uint32_t place) const noexcept {
    const std::uint64_t bit = std::uint64_t{1} << place % 64;
    if ((own_->vacant[place / 64].load() & bit) == 0) own_->vacant[place / 64].fetch_or(bit);
  }

  [[nodiscard]] bool in_service(CallState state) const noexcept {
    return state.phase() == CallState::running && !pool_->participants.is_gone(state.whose());
  }

  [[nodiscard]] bool is_held(ParticipantId holder) const noexcept {
    return holder != 0 && !pool_->participants.is_gone(holder);
  }

  /// Reserves a record that both its last caller and its last server have done with.
  [[nodiscard]] bool try_reserve(std::uint32_t call) const {
    CallRecord& record = (*this)[call];
    const ParticipantId last = record.holder.load();
    if (is_held(last) || in_service(record.state()) ||
        !record.holder.replace(last, pool_->participants.self())) {
      return false;
    }
    for (CallState state = record.state(); !in_service(state); state = record.state()) {
      // A dead caller's call may still be queued, and a server may be about to claim it.
      if (state.phase() != CallState::queued || record.word.replace(state.word(), 0)) return true;
    }
    record.holder.store(0);
    return false;
  }

  [[nodiscard]] std::optional<std::uint32_t> reserve_in(std::uint32_t place,
                                                        std::uint32_t start) const;

  [[nodiscard]] std::optional<std::uint32_t> reserve_vacant(std::uint32_t start) const;

  [[nodiscard]] std::uint32_t search(std::uint32_t start, std::string_view label) const;

  [[nodiscard]] std::optional<std::uint32_t> free_place() const;

  /// A slab with no call in it, that its service can do without. A service keeps its first one.
  [[nodiscard]] std::optional<std::uint32_t> spare_slab() const;

  /// Returns false if the pool has no slab to give. A call that another service has just begun in a
  /// slab that it loses here comes to no harm.
  [[nodiscard]] bool add_slab() const;

  Attachment* pool_;
  ServiceSlabs* own_;
  Owner service_;
  mutable std::atomic<std::uint32_t> last_{max_calls};  // the record that was last used here
  mutable std::array<std::atomic<CallSlab*>, max_calls / calls_per_slab> slabs_{};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/call_table_cold.ipp>
#endif
