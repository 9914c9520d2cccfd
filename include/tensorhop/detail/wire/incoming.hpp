#pragma once

#include <span>
#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/pool/pool_lock.hpp>

namespace tensorhop::detail {

/// Starts to fetch the record and the first bytes of a parcel's first buffer. Garbage is harmless,
/// so the parcel need not be the caller's: another thread may be writing it.
__attribute__((no_sanitize("thread"))) inline void prefetch_parcel(
    const Attachment& pool, const std::byte* parcel) noexcept {
  const auto* ref = reinterpret_cast<const volatile ParcelRef*>(parcel + sizeof(ParcelHead));
  const LeaseId lease = ref->lease;  // read once, so that what is checked is what is used
  const std::uint64_t start = std::uint64_t{ref->offset} * unit;
  if (lease >= pool.leases.records().limit() || start >= pool.region.layout().capacity) return;
  prefetch_for_write(&pool.leases.records().unchecked(lease));
  prefetch_for_write(pool.region.payload() + start);
}

/// Whether something else, such as a sweep, may take a parcel's leases at the same moment.
enum class Rivals : bool { none, possible };

/// A message on its way in: `take` or `borrow` it under a lock, then decode it outside. Nothing in
/// the parcel is trusted. Leases that decoding did not hand out are released.
class Incoming {
 public:
  /// No parcel is larger, unless it has a block to itself.
  static constexpr std::size_t most_room = 512;

  explicit Incoming(Attachment& pool) noexcept : pool_(&pool) {}  // NOLINT: `open` sets the rest
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  ~Incoming() {
    if (next_ref_ != refs_end_) [[unlikely]]
      release_the_rest();
  }

  /// Copies the parcel at `from`, and takes its leases from `owner`.
  void take(const std::byte* from, std::size_t room, Owner owner,
            Rivals rivals = Rivals::possible) {
    const ParcelHead head = copy(from, room);
    take_leases(open(copy_.data(), head.size, head.refs), owner, rivals);
    if (head.spilled != 0) [[unlikely]]
      take_leases(open_spill(), owner, rivals);
  }

  /// Like `take`, but it leaves the parcel its leases, which must last meanwhile, and adds its own.
  /// Tensors decode as read-only. `lock` is the pool lock; or a `Deadline` for taking it, which
  /// happens only at the pool's limit of leases.
  void borrow(const std::byte* from, std::size_t room, auto& lock) {
    const ParcelHead head = copy(from, room);
    share_leases(open(copy_.data(), head.size, head.refs), lock);
    if (head.spilled != 0) share_leases(open_spill(), lock);
  }

  /// The same for a parcel that fills `block` from `skip` on.
  void borrow(Buffer block, std::size_t skip, auto& lock) {
    block_ = std::move(block);
    share_leases(open_block(skip), lock);
  }

  void make_read_only() noexcept { read_only_ = true; }

  // Decoding.

  [[nodiscard]] bool read_only() const noexcept { return read_only_; }
  [[nodiscard]] std::size_t left() const noexcept { return static_cast<std::size_t>(end_ - body_); }

  [[nodiscard]] const std::byte* bytes(std::size_t count) {
    if (count > left()) [[unlikely]]
      fail_corrupt("a message is cut short");
    return std::exchange(body_, body_ + count);
  }

  template <class T>
  [[nodiscard]] T plain() {
    return read_as<T>(bytes(sizeof(T)));
  }

  /// A reference to the parcel's next buffer.
  [[nodiscard]] Hold* buffer() {
    if (next_ref_ == refs_end_) [[unlikely]]
      fail_corrupt("a message names a buffer that it does not hold");
    const auto ref = read_as<ParcelRef>(next_ref_);
    const std::uint64_t start = std::uint64_t{ref.offset} * unit;
    const std::uint64_t size = ref.arena_and_size;  // It is huge unless it is in the payload.
    const Region& region = pool_->region;
    if (start >= region.layout().capacity || size > region.layout().capacity - start) [[unlikely]]
      return unusual_buffer();
    std::byte* data = region.payload() + start;
    if (pool_->leases.is_first(ref.lease)) [[likely]] {
      // A receiver often works in place, or takes the block again for its reply.
      prefetch_for_write(data);
      prefetch_for_write(data + size - 1);
    } else {
      prefetch(data);
    }
    return hold(ref, Arena::payload, data, size);
  }

  void finish() const {
    if (body_ != end_ || next_ref_ != refs_end_) [[unlikely]]
      fail_corrupt("a message has parts left over");
  }

 private:
  ParcelHead copy(const std::byte* from, std::size_t room) {
    constexpr std::size_t usual = 56;  // A copy of a fixed size needs no call.
    const auto head = read_as<ParcelHead>(from);
    if (head.size <= usual && room >= usual) [[likely]] {
      std::memcpy(copy_.data(), from, usual);
    } else {
      if (head.size > std::min(room, most_room)) fail_corrupt("a message overruns its place");
      std::memcpy(copy_.data(), from, head.size);
    }
    return head;
  }

  /// Returns the end of the references. None of their leases is this process's yet.
  const std::byte* open(const std::byte* parcel, std::size_t size, std::size_t refs) {
    const std::size_t before_body = sizeof(ParcelHead) + refs * sizeof(ParcelRef);
    if (before_body > size) [[unlikely]]
      fail_corrupt("a message is cut short");
    refs_ = next_ref_ = refs_end_ = parcel + sizeof(ParcelHead);
    end_ = parcel + size;
    return body_ = parcel + before_body;
  }

  const std::byte* open_block(std::size_t skip) {
    if (block_.size() < skip + sizeof(ParcelHead)) fail_corrupt("a message is cut short");
    const std::byte* parcel = block_.data() + skip;
    return open(parcel, block_.size() - skip, read_as<ParcelHead>(parcel).refs);
  }

  void take_leases(const std::byte* end, Owner owner, Rivals rivals) {
    const Owner self = pool_->self();
    for (const std::byte* at = refs_end_; at != end; refs_end_ = at += sizeof(ParcelRef)) {
      const auto lease = read_as<LeaseId>(at);
      if (lease == 0) [[unlikely]]
        continue;
      Shared<Owner>& word = pool_->leases.owner_of(lease);
      if (rivals == Rivals::none ? word.load() != owner : !word.replace(owner, self)) [[unlikely]]
        fail_corrupt("a message does not own its buffer");
      if (rivals == Rivals::none) word.store(self);
    }
  }

  [[gnu::noinline]] const std::byte* open_spill() {
    Hold* block = buffer();
    block_ = Access::buffer(block);
    finish();
    if (block->data == nullptr) fail_corrupt("a spilled message has no block");
    return open_block(0);
  }

  /// It goes on with a copy of the references, in which the leases are its own.
  void share_leases(const std::byte* end, auto& lock) {
    make_read_only();
    const std::byte* lasting = refs_;
    const auto size = static_cast<std::size_t>(end - lasting);
    std::byte* own = copy_.data() + sizeof(ParcelHead);
    if (size > most_room - sizeof(ParcelHead)) {
      borrowed_ = std::make_unique_for_overwrite<std::byte[]>(size);
      own = borrowed_.get();
    }
    refs_ = next_ref_ = refs_end_ = own;
    for (; lasting != end; lasting += sizeof(ParcelRef), refs_end_ = own += sizeof(ParcelRef)) {
      auto ref = read_as<ParcelRef>(lasting);
      if (ref.lease != 0) ref.lease = share(ref.lease, lock);
      std::memcpy(own, &ref, sizeof ref);
    }
  }

  [[nodiscard]] LeaseId share(LeaseId lasting, auto& lock) const {
    const LeaseTable& leases = pool_->leases;
    if (!leases.is_lease(lasting) || !LeaseTable::is_held(leases.owner_of(lasting).load())) {
      fail_corrupt("a lasting message does not hold its buffer");
    }
    const BlockId block = leases.block_of(lasting);
    const LeaseId lease = leases.try_share(block, pool_->self());
    return lease != 0 ? lease : add_lease(block, lock);
  }

  [[nodiscard]] LeaseId add_lease(BlockId block, const PoolLock&) const {
    pool_->make_room_for_leases(1, LeaseUse::tensors);
    return pool_->leases.add_lease(block, pool_->self());
  }

  [[nodiscard]] LeaseId add_lease(BlockId block, Deadline& deadline) const {
    const LeaseId lease =
        pool_->leases.try_share_further(block, pool_->self(), pool_->participants.own_slot());
    if (lease != 0) return lease;
    const PoolLock lock(*pool_, deadline);
    lock.require(*pool_);
    return add_lease(block, lock);
  }

  Hold* hold(const ParcelRef& ref, Arena arena, std::byte* data, std::uint64_t size) {
    const Record& record = pool_->leases.records()[pool_->leases.block_of(ref.lease)];
    if (record.offset.load() != ref.offset || record.bytes.load() != size ||
        record.arena.load() != static_cast<std::uint16_t>(arena)) [[unlikely]] {
      fail_corrupt("a message disagrees with its buffer's record");
    }
    next_ref_ += sizeof(ParcelRef);
    return pool_->hold(ref.lease, data, size);
  }

  /// For one on a device, and one that the message has had before.
  [[gnu::noinline]] Hold* unusual_buffer() {
    const auto ref = read_as<ParcelRef>(next_ref_);
    if (!ref.repeats()) {
      if (!on_device(ref.arena())) fail_corrupt("a buffer lies outside its arena");
      return hold(ref, ref.arena(), pool_->region.bytes(ref.arena(), ref.offset, ref.size()),
                  ref.size());
    }
    const std::size_t earlier = std::size_t{ref.offset} * sizeof(ParcelRef);
    Hold* hold = earlier < static_cast<std::size_t>(next_ref_ - refs_) && ref.lease == 0
                     ? pool_->local_references.refer_to(read_as<LeaseId>(refs_ + earlier))
                     : nullptr;
    if (hold == nullptr) fail_corrupt("a message names a buffer that it does not hold");
    next_ref_ += sizeof(ParcelRef);
    return hold;
  }

  [[gnu::cold, gnu::noinline]] void release_the_rest() noexcept {
    for (; next_ref_ != refs_end_; next_ref_ += sizeof(ParcelRef)) {
      pool_->parcels.release(read_as<LeaseId>(next_ref_), pool_->self());
    }
  }

  Attachment* pool_;
  const std::byte* refs_;
  const std::byte* next_ref_ = nullptr;  // The leases from here to `refs_end_` have no `Hold` yet.
  const std::byte* refs_end_ = nullptr;
  const std::byte* body_;
  const std::byte* end_;
  Buffer block_;
  std::unique_ptr<std::byte[]> borrowed_;  // the references, if `copy_` is too small for them
  bool read_only_ = false;
  std::array<std::byte, most_room> copy_;
};

}  // namespace tensorhop::detail
