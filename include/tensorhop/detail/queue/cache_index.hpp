#pragma once

#include <tensorhop/detail/queue/parcels.hpp>
#include <tensorhop/detail/queue/slot_table.hpp>

/// Which entries a cache has.
///
/// An entry is a block of the payload with a key and a parcel. It is in the cache exactly while its
/// block's lease has the owner `CachePart::entry`, so one write adds it and one removes it. All
/// else follows from that: a table of the keys, a table that counts the cache's leases on each
/// buffer, and the totals. Whoever takes the lock from a holder that died during a change works
/// them out again, and frees the leases that no entry lists.
///
/// A hit writes the cache's clock beside the key's tag, and touches no list. Eviction takes the
/// oldest of the next few entries in the table, whose order is as good as random.
namespace tensorhop::detail {

/// An entry's block, with its sizes checked.
struct CacheEntry {
  static constexpr std::size_t parcel_start(std::size_t key_size) noexcept {
    return sizeof(CacheEntryHead) + round_up(key_size, std::size_t{8});
  }

  [[nodiscard]] std::string_view key() const noexcept {
    return {reinterpret_cast<const char*>(data + sizeof head), head.key_size};
  }
  [[nodiscard]] const std::byte* parcel() const noexcept {
    return data + parcel_start(head.key_size);
  }
  [[nodiscard]] std::size_t size() const noexcept {
    return parcel_start(head.key_size) + head.parcel_size;
  }

  CacheEntryHead head;
  const std::byte* data;
};

/// While the result lasts, the next holder of the cache's lock would find something to repair.
[[nodiscard]] inline auto begin_change(CacheGate& gate) noexcept {
  gate.changing.store(1);
  return ScopeExit([&gate] { gate.changing.store(0); });
}

/// All of it needs the cache's lock. It allocates nothing, and never takes the pool lock.
class CacheIndex {
 public:
  TENSORHOP_PER_COPY static constexpr std::size_t least_places = 64;

  CacheIndex(const Region& region, const LeaseTable& leases, CacheState& state, Owner owner)
      : region_(&region),
        leases_(&leases),
        gate_(&gate_of(region, owner)),
        state_(&state),
        owner_(owner) {
    map_tables();
  }

  static CacheGate& gate_of(const Region& region, Owner cache) noexcept {
    return region.header().cache_gates[(owner::anchor_of(cache) - first_cache_anchor) % max_caches];
  }

  /// An odd factor maps no two ids to one tag, and none to 0.
  static std::uint32_t tag_of(BlockId block) noexcept {
    return std::rotl(block * 0x9e37'79b1U, 19);
  }

  [[nodiscard]] Owner owner() const noexcept { return owner_; }
  [[nodiscard]] CacheState& state() const noexcept { return *state_; }
  [[nodiscard]] std::size_t entries() const noexcept { return gate_->entries.load(); }
  [[nodiscard]] const SlotTable& keys() const noexcept { return keys_; }
  [[nodiscard]] const SlotTable& blocks() const noexcept { return blocks_; }

  [[nodiscard]] CacheEntry entry_at(std::uint32_t offset) const {
    const std::byte* data = region_->bytes(Arena::payload, offset, sizeof(CacheEntryHead));
    CacheEntry entry{{}, data};
    std::memcpy(&entry.head, data, sizeof entry.head);
    if ((entry.head.key_size | entry.head.parcel_size) > max_capacity) [[unlikely]]
      fail_corrupt("a cache's entry is too large");
    static_cast<void>(region_->bytes(Arena::payload, offset, entry.size()));
    return entry;
  }

  [[nodiscard]] CacheSlot* find(std::uint32_t tag, std::string_view key) const {
    return keys_.find(
        tag, [&](const CacheSlot& slot) { return entry_at(slot.value.load()).key() == key; });
  }

  /// Moves the cache's clock on, and reads it.
  [[nodiscard]] std::uint64_t next_stamp() const noexcept {
    state_->clock.increase(1);
    return state_->clock.load();
  }

  /// Calls `visit(lease)` for each of the entry's buffers.
  template <class Visit>
  static void for_each_buffer(const CacheEntry& entry, Visit visit) {
    Parcels::for_each_lease({entry.parcel(), entry.head.parcel_size}, visit);
  }

  /// How many places each table should have before an entry with so many buffers is added.
  [[nodiscard]] std::size_t places_for(std::size_t buffers) const noexcept {
    const std::size_t most = std::max(entries() + 1, state_->leases.load() + buffers);
    const std::size_t needed =
        std::max(std::bit_ceil(2 * std::min<std::size_t>(most, max_cache_entries)), least_places);
    return keys_.size() < needed || keys_.size() >= 16 * needed ? needed : keys_.size();
  }

  /// Moves to new tables, in a zeroed block of this participant's that the cache takes over.
  void adopt_tables(BlockId block) {
    const auto change = begin_change(*gate_);
    const BlockId old = state_->tables.load();
    const SlotTable old_keys = keys_;
    const SlotTable old_blocks = blocks_;
    leases_->owner_of(block).store(as(CachePart::tables));
    state_->tables.store(block);
    map_tables();
    old_keys.copy_to(keys_);
    old_blocks.copy_to(blocks_);
    if (old != 0) leases_->release(old);
  }

  /// Takes over an entry whose leases are this participant's. The tables must have room for it.
  void add(const CacheEntry& entry) const {
    const auto change = begin_change(*gate_);
    for_each_buffer(
        entry, [this](LeaseId lease) { leases_->owner_of(lease).store(as(CachePart::buffer)); });
    leases_->owner_of(entry.head.block).store(as(CachePart::entry));
    enter(entry);
    state_->added.increase(1);
    state_->newest[state_->added.load() % std::size(state_->newest)].store(entry.head.tag);
  }

  void remove(CacheSlot& slot) const {
    const auto change = begin_change(*gate_);
    const CacheEntry entry = entry_at(slot.value.load());
    if (!leases_->owner_of(entry.head.block).replace(as(CachePart::entry), as(CachePart::doomed))) {
      fail_corrupt("a cache does not own its entry");
    }
    keys_.erase(slot);
    gate_->entries.decrease(1);
    state_->bytes.decrease(bytes_of(entry.head.block));
    for_each_buffer(entry, [this](LeaseId lease) {
      const BlockId block = leases_->block_of(lease);
      CacheSlot* count = blocks_.find(tag_of(block));
      if (count == nullptr || leases_->owner_of(lease).load() != as(CachePart::buffer)) {
        fail_corrupt("a cache does not own its buffer");
      }
      count->value.decrease(1);
      state_->leases.decrease(1);
      if (count->value.load() == 0) {
        blocks_.erase(*count);
        state_->bytes.decrease(bytes_of(block));
      }
      leases_->release(lease);
    });
    leases_->release(entry.head.block);
  }

  void evict(CacheSlot& slot) const {
    remove(slot);
    state_->evictions.increase(1);
  }

  template <class Test>
  void remove_if(Test test) const {
    for (std::size_t index = 0; index < keys_.size(); ++index) {
      CacheSlot& slot = keys_.at(index);
      while (slot.tag.load() != 0 && test(entry_at(slot.value.load()))) remove(slot);
    }
  }

  /// Removes every entry, and gives the tables back.
  void clear() {
    remove_if([](const CacheEntry&) { return true; });
    const auto change = begin_change(*gate_);
    if (const BlockId tables = state_->tables.exchange(0)) leases_->release(tables);
    map_tables();
  }

  /// The least recently used of the next few entries that `may_go`. It is null if there is none in
  /// so many places.
  template <class MayGo>
  [[nodiscard]] CacheSlot* choose_victim(MayGo may_go, std::size_t most_places = SIZE_MAX) const {
    constexpr std::size_t enough_entries = 32;
    constexpr std::size_t enough_places = 512;
    const std::size_t start = state_->hand.load();
    CacheSlot* oldest = nullptr;
    std::size_t places = 0;
    most_places = std::min(most_places, keys_.size());
    for (std::size_t seen = 0; places < most_places && seen < entries(); ++places) {
      if (oldest != nullptr && (seen >= enough_entries || places >= enough_places)) break;
      CacheSlot& slot = keys_.at(start + places);
      if (slot.tag.load() == 0) continue;
      ++seen;
      if (is_older(slot, oldest) && may_go(slot)) oldest = &slot;
    }
    state_->hand.store(static_cast<std::uint32_t>(start + places));
    return oldest;
  }

  /// The same among the entries that were added last.
  template <class MayGo>
  [[nodiscard]] CacheSlot* choose_new_victim(MayGo may_go) const {
    CacheSlot* oldest = nullptr;
    for (const Shared<std::uint32_t>& tag : state_->newest) {
      CacheSlot* slot = keys_.find(tag.load());
      if (slot != nullptr && is_older(*slot, oldest) && may_go(*slot)) oldest = slot;
    }
    return oldest;
  }

  /// For the lock's next holder after a death. It may be cut short, and done again.
  void repair() const {
    if (gate_->changing.load() == 0) return;
    keys_.clear();
    blocks_.clear();
    gate_->entries.store(0);
    state_->leases.store(0);
    state_->bytes.store(0);
    leases_->for_each_lease([this](LeaseId lease, Owner owner) {
      const bool stray = owner == as(CachePart::tables) && lease != state_->tables.load();
      if (stray || owner == as(CachePart::buffer)) {
        leases_->owner_of(lease).store(as(CachePart::doomed));
      }
    });
    leases_->for_each_lease([this](LeaseId lease, Owner owner) {
      if (owner != as(CachePart::entry)) return;
      const CacheEntry entry =
          entry_at(static_cast<std::uint32_t>(leases_->records()[lease].offset.load()));
      for_each_buffer(entry, [this](LeaseId listed) {
        leases_->owner_of(listed).replace(as(CachePart::doomed), as(CachePart::buffer));
      });
      enter(entry);
    });
    leases_->release_all(as(CachePart::doomed));
    gate_->changing.store(0);
  }

  [[nodiscard]] std::uint64_t bytes_of(BlockId block) const {
    return units_for(leases_->records()[block].bytes.load()) * unit;
  }

 private:
  [[nodiscard]] Owner as(CachePart part) const noexcept { return owner_for(owner_, part); }

  static bool is_older(const CacheSlot& slot, const CacheSlot* other) noexcept {
    return other == nullptr || slot.stamp.load() < other->stamp.load();
  }

  void map_tables() {
    keys_ = blocks_ = {};
    const BlockId block = state_->tables.load();
    if (block == 0) return;
    const Record& record = leases_->records()[block];
    const std::size_t places = std::bit_floor(record.bytes.load() / (2 * sizeof(CacheSlot)));
    auto* first = reinterpret_cast<CacheSlot*>(
        region_->bytes(Arena::system, record.offset.load(), 2 * places * sizeof(CacheSlot)));
    keys_ = SlotTable({first, places});
    blocks_ = SlotTable({first + places, places});
  }

  /// Puts an entry that the cache owns into the tables and totals.
  void enter(const CacheEntry& entry) const {
    keys_.insert(entry.head.tag, static_cast<std::uint32_t>(region_->payload_offset(entry.data)),
                 next_stamp());
    gate_->entries.increase(1);
    state_->bytes.increase(bytes_of(entry.head.block));
    for_each_buffer(entry, [this](LeaseId lease) {
      const BlockId block = leases_->block_of(lease);
      state_->leases.increase(1);
      if (CacheSlot* count = blocks_.find(tag_of(block))) return count->value.increase(1);
      blocks_.insert(tag_of(block), 1, 0);
      state_->bytes.increase(bytes_of(block));
    });
  }

  const Region* region_;
  const LeaseTable* leases_;
  CacheGate* gate_;
  CacheState* state_;
  Owner owner_;
  SlotTable keys_;
  SlotTable blocks_;
};

}  // namespace tensorhop::detail
