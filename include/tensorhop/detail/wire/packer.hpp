#pragma once

#include <tensorhop/detail/wire/outgoing.hpp>

/// Most messages need none of `Outgoing`'s lists: they fit their place, and each buffer comes once
/// and can have a lease at once. The same two walks then write the same parcel with all their state
/// in registers. A `Glance` stands in for the `Survey`, and a `Packer` is the `Writer`.
namespace tensorhop::detail {

/// Whether a walk comes to each `Buffer` just once. A struct's `fields` may list a member twice.
template <class T>
inline constexpr bool walks_once = false;

/// Measures a message, and says whether a `Packer` can write it. It changes nothing.
class Glance {
 public:
  static constexpr bool checks = true;

  template <class T>
  [[gnu::always_inline]] Glance(const Attachment& pool, const T& message, Transfer transfer)
      : pool_(&pool),
        phase_(transfer == Transfer::move ? pool.phase() : 0),
        transfer_(transfer),
        may_repeat_(transfer == Transfer::share || !walks_once<T>) {
    Codec<T>::encode(*this, message);
  }

  [[nodiscard]] bool fits(std::size_t room) const noexcept { return usual_ && size_ <= room; }
  [[nodiscard]] ParcelHead head() const noexcept {
    return {refs_, static_cast<std::uint16_t>(size_), 0};
  }

  [[nodiscard]] ThreadCounts::Phase phase() const noexcept { return phase_; }

  void give_up() noexcept { usual_ = false; }

  template <class T>
  void plain(const T&) noexcept {
    size_ += sizeof(T);
  }
  void bytes(const void*, std::size_t count) noexcept { size_ += count; }
  static std::uint8_t sharing_of(const Buffer&) noexcept { return 0; }

  [[gnu::always_inline]] void buffer(const Buffer& buffer) noexcept {
    ++refs_;
    size_ += sizeof(ParcelRef);
    const Hold& hold = *Access::hold(buffer);
    const std::uint64_t bit = std::uint64_t{1} << hold.lease % 64;
    if (hold.attachment != pool_ || hold.data == nullptr || (may_repeat_ && (seen_ & bit) != 0) ||
        (transfer_ == Transfer::move && hold.references.load() != 1)) [[unlikely]] {
      give_up();
    }
    seen_ |= bit;
  }

 private:
  const Attachment* pool_;
  std::size_t size_ = sizeof(ParcelHead);
  std::uint64_t seen_ = 0;  // Two buffers with the same bit here may be one.
  std::uint32_t refs_ = 0;
  ThreadCounts::Phase phase_;
  Transfer transfer_;
  bool may_repeat_;
  bool usual_ = true;
};

/// Writes a parcel, and gives each buffer's lease to `owner` as it comes to it.
template <Transfer transfer>
class Packer : public Writer {
 public:
  /// Returns false, with the message and its leases as they were, if an `Outgoing` must do it.
  /// Otherwise a moved message's buffers are empty, and the parcel has to be published.
  template <class T>
  [[nodiscard, gnu::flatten]] static bool pack(Attachment& pool, const T& message,
                                               const Glance& glance, std::byte* to,
                                               Owner owner) noexcept {
    const ParcelHead head = glance.head();
    ThreadCounts::Turn turn;
    if constexpr (transfer == Transfer::move) {
      turn = pool.begin_turn(glance.phase());
      if (!turn) [[unlikely]]
        return false;
    }
    Packer packer(pool, head, to, owner);
    Codec<T>::encode(packer, message);
    step(to, head.size);
    if constexpr (transfer == Transfer::move) turn.end(-std::int64_t{head.refs});
    if (transfer == Transfer::share && packer.crowded_) [[unlikely]] {
      discard(pool, to, head.size, owner);
      return false;
    }
    if constexpr (transfer == Transfer::share) freeze(message);
    return true;
  }

  static std::uint8_t sharing_of(const Buffer& buffer) noexcept {
    return Access::hold(buffer)->sharing.bits() |
           (transfer == Transfer::share ? sharing::frozen : 0);
  }

  [[gnu::always_inline]] void buffer(const Buffer& buffer) noexcept {
    step(start_, size_);
    Hold& hold = *Access::hold(buffer);
    const LeaseTable& leases = pool_->leases;
    const ParcelRef ref{
        transfer == Transfer::move ? hold.lease : leases.try_share_lease(hold.lease, pool_->self()),
        static_cast<std::uint32_t>(pool_->region.payload_offset(hold.data)), hold.size};
    write_shared(std::exchange(ref_, ref_ + sizeof ref), &ref, sizeof ref);
    if constexpr (transfer == Transfer::move) {
      hold.references.store(0);
      Access::disown(const_cast<Buffer&>(buffer));
    } else if (ref.lease == 0) [[unlikely]] {
      crowded_ = true;
      return;
    }
    leases.unchecked_owner_of(ref.lease).store(owner_);
  }

 private:
  Packer(const Attachment& pool, ParcelHead head, std::byte* to, Owner owner) noexcept
      : Writer(to + sizeof head + head.refs * sizeof(ParcelRef)),
        pool_(&pool),
        start_(to),
        ref_(to + sizeof head),
        owner_(owner),
        size_(head.size) {
    std::memcpy(to, &head, sizeof head);
  }

  [[gnu::cold, gnu::noinline]] static void discard(const Attachment& pool, const std::byte* parcel,
                                                   std::size_t size, Owner owner) noexcept {
    pool.parcels.discard(parcel, size, owner);
  }

  const Attachment* pool_;
  std::byte* start_;
  std::byte* ref_;
  Owner owner_;
  std::size_t size_;
  bool crowded_ = false;  // A block had no side lease to give.
};

template <class Out>
inline constexpr bool is_packer = false;
template <Transfer transfer>
inline constexpr bool is_packer<Packer<transfer>> = true;

}  // namespace tensorhop::detail
