#pragma once

#include <cstring>
#include <optional>
#include <tensorhop/detail/lease/lease_table.hpp>

namespace tensorhop::detail {

constexpr std::uint64_t hash_of(std::string_view text) noexcept {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;  // FNV-1a
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100'0000'01b3;
  return hash;
}

constexpr std::uint32_t short_hash_of(std::string_view name) noexcept {
  return static_cast<std::uint32_t>(hash_of(name) * 0x9e37'79b9'7f4a'7c15 >> 32);
}

/// A name's block, and the owner of the leases that last as long as the name refers to it.
struct Entry {
  BlockId block = 0;
  Owner owner = owner::none;
  LeaseId lease = 0;  // the owner's, on the block

  explicit operator bool() const noexcept { return block != 0; }
};

/// The names of a pool's channels, services and the like. Changes need the pool lock.
///
/// An anchor joins the chain for its name's hash before it is bound, and leaves it only when it is
/// taken for another name. Each of those is one write, so the index never needs repair.
class Directory {
 public:
  Directory(const Region& region, const LeaseTable& leases) noexcept
      : region_(&region), leases_(&leases) {}

  [[nodiscard]] Entry at(std::uint32_t index) const noexcept {
    if (index >= anchor_count) return {};
    const std::uint64_t word = anchor(index).word.load();
    const auto lease = static_cast<LeaseId>(word);
    return {leases_->block_of_further(lease),
            owner::anchored(index, static_cast<std::uint32_t>(word >> 32)), lease};
  }

  /// Whether an anchored owner has not ended.
  [[nodiscard]] bool is_current(Owner owner) const noexcept {
    if (owner::anchor_of(owner) >= anchor_count) return false;
    const std::uint64_t word = anchor(owner::anchor_of(owner)).word.load();
    return word != 0 && word >> 32 == owner::serial_of(owner);
  }

  /// The start of an entry's block, as a `T`.
  template <class T>
  [[nodiscard]] T& content(const Entry& entry) const {
    std::byte* data = leases_->data_of(leases_->records()[entry.block], sizeof(T));
    if (data == nullptr) fail_corrupt("a name's block is on a device");
    return *reinterpret_cast<T*>(data);
  }

  template <class Visit>
  void for_each(NameKind kind, Visit visit) const {
    for (std::uint32_t index = first_anchor(kind); index < first_anchor(kind) + name_limit(kind);
         ++index) {
      if (const Entry entry = at(index)) visit(entry);
    }
  }

  [[nodiscard]] Entry find(NameKind kind, std::string_view name) const {
    const std::uint32_t hash = short_hash_of(name);
    Entry found;
    walk_chain(hash, [&](std::uint32_t index) {
      if (anchor(index).hash.load() != hash || !is_anchor_of(kind, index)) return true;
      const Entry entry = at(index);
      if (entry && content<SharedText>(entry).view() == name) found = entry;
      return !found;
    });
    return found;
  }

  /// Whether `prepare` has an anchor for one more name.
  [[nodiscard]] bool has_room(NameKind kind) const noexcept { return unused(kind).has_value(); }

  /// A new owner for the name, in the place of its present one if it has any. Give it its leases
  /// and then `bind` it, all under one holding of the lock.
  [[nodiscard]] Owner prepare(NameKind kind, std::string_view name) const {
    if (const Entry entry = find(kind, name)) return prepare(owner::anchor_of(entry.owner));
    if (const auto index = unused(kind)) {
      move_to_chain(*index, short_hash_of(name));
      return prepare(*index);
    }
    constexpr std::array advice{" channels. Free some with remove_channel().",
                                " published names. Free some with unpublish().",
                                " services. Use fewer names.",
                                " topics. Close the broadcasters and subscribers of some.",
                                " caches. Free some with remove_cache()."};
    fail(Errc::limit_exceeded, {region_->label(), " has no room for \"", name, "\": the limit is ",
                                name_limit(kind), advice[static_cast<std::size_t>(kind)]});
  }

  [[nodiscard]] Owner prepare(std::uint32_t index) const noexcept {
    return owner::anchored(index, region_->header().anchor_serial.fetch_add(1) + 1);
  }

  /// With one write, ends the name's previous owner. A sweep then frees what that one held.
  void bind(const Entry& entry) const noexcept {
    anchor(owner::anchor_of(entry.owner))
        .word.store(std::uint64_t{owner::serial_of(entry.owner)} << 32 | entry.lease);
  }

  void unbind(Owner owner) const noexcept {
    const std::uint32_t index = owner::anchor_of(owner);
    Shared<std::uint64_t>& bound = names().bound[index / 64];
    bound.store(bound.load() & ~(std::uint64_t{1} << index % 64));
    anchor(index).word.store(0);
  }

  /// Notes that an endpoint has let go of the anchor's block. It needs no lock.
  void mark_left(std::uint32_t index) const noexcept {
    names().left[index / 64].fetch_or(std::uint64_t{1} << index % 64);
    names().any_left.exchange(1);
  }

  /// Clears each such note, and calls `visit(entry)` if the anchor is in use.
  template <class Visit>
  void drain_left(Visit visit) const {
    if (names().any_left.load() == 0 || names().any_left.exchange(0) == 0) return;
    for (std::uint32_t first = 0; first < anchor_count; first += 64) {
      Shared<std::uint64_t>& word = names().left[first / 64];
      for (std::uint64_t bits = word.load() != 0 ? word.exchange(0) : 0; bits != 0;
           bits &= bits - 1) {
        if (const Entry entry = at(first + static_cast<std::uint32_t>(std::countr_zero(bits))))
          visit(entry);
      }
    }
  }

 private:
  [[nodiscard]] Anchor& anchor(std::uint32_t index) const noexcept {
    return region_->header().anchors[index];
  }
  [[nodiscard]] NameIndex& names() const noexcept { return region_->header().names; }
  [[nodiscard]] Shared<std::uint16_t>& chain(std::uint32_t hash) const noexcept {
    return names().chains[hash % NameIndex::chain_count];
  }

  /// Calls `visit(index)` for each anchor in the chain, until it returns false.
  template <class Visit>
  void walk_chain(std::uint32_t hash, Visit visit) const {
    std::uint32_t left = anchor_count;
    for (std::uint32_t link = chain(hash).load(); link != 0; link = anchor(link - 1).next.load()) {
      if (link > anchor_count || left-- == 0) fail_corrupt("the index of names is damaged");
      if (!visit(link - 1)) return;
    }
  }

  void move_to_chain(std::uint32_t index, std::uint32_t hash) const {
    Anchor& moved = anchor(index);
    Anchor* before = nullptr;
    walk_chain(moved.hash.load(), [&](std::uint32_t other) {
      if (other != index) {
        before = &anchor(other);
      } else if (before != nullptr) {
        before->next.store(moved.next.load());
      } else {
        chain(moved.hash.load()).store(static_cast<std::uint16_t>(moved.next.load()));
      }
      return other != index;
    });
    moved.hash.store(hash);
    moved.next.store(chain(hash).load());
    chain(hash).store(static_cast<std::uint16_t>(index + 1));
  }

  /// The first unused anchor. It marks those that it finds in use, so as to pass them only once.
  [[nodiscard]] std::optional<std::uint32_t> unused(NameKind kind) const noexcept {
    const std::uint32_t end = first_anchor(kind) + name_limit(kind);
    for (std::uint32_t index = first_anchor(kind); index < end;) {
      Shared<std::uint64_t>& bound = names().bound[index / 64];
      const std::uint64_t bits = bound.load();
      if (const int marked = std::countr_one(bits >> index % 64)) {
        index += static_cast<std::uint32_t>(marked);
      } else if (at(index)) {
        bound.store(bits | std::uint64_t{1} << index++ % 64);
      } else {
        return index;
      }
    }
    return std::nullopt;
  }

  const Region* region_;
  const LeaseTable* leases_;
};

}  // namespace tensorhop::detail
