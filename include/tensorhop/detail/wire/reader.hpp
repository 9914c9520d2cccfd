#pragma once

#include <tensorhop/buffer.hpp>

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

/// Where a parcel lies while it is decoded.
struct ParcelStore {
  /// No parcel is larger, unless it has a block to itself.
  TENSORHOP_PER_COPY static constexpr std::size_t most_room = 512;

  ParcelStore() noexcept {}  // NOLINT: "= default" would let `{}` zero the copy

  Buffer own_block;
  std::array<std::byte, most_room> copy;
};

/// A place in a parcel that is being decoded. Nothing in the parcel is trusted. Leases that
/// decoding did not hand out are released, so a reader must end before its `ParcelStore`.
///
/// Only a copy of it is passed to a function that is not inlined, so it can stay in registers.
class Reader {
 public:
  explicit Reader(Attachment& pool) noexcept : pool_(&pool) {}
  [[gnu::always_inline]] ~Reader() {
    if (next_ref_ != refs_end_) [[unlikely]]
      release(*pool_, next_ref_, refs_end_);
  }

  /// Copies the parcel at `from`, and takes its leases from `owner`.
  void take(ParcelStore& store, const std::byte* from, std::size_t room, Owner owner,
            Rivals rivals) {
    const ParcelHead head = copy_in(store, from, room);
    take_leases(open(store.copy.data(), head.size, head.refs), owner, rivals);
    if (head.spilled != 0) [[unlikely]]
      aside([&](Reader& in) { in.take_spill(store.own_block, owner, rivals); });
  }

  /// Calls `use` with a reader that stands in for this one.
  [[gnu::always_inline]] void aside(auto use) {
    Reader other = *this;
    next_ref_ = refs_end_;
    use(other);
    // The rest stays as it is, and so the compiler still knows it.
    refs_ = other.refs_;
    next_ref_ = other.next_ref_;
    refs_end_ = other.refs_end_;
    body_ = other.body_;
    end_ = other.end_;
    other.next_ref_ = other.refs_end_;
  }

  void make_read_only() noexcept { sharing_ = sharing::frozen; }
  /// What each tensor's buffer gets beside the bits that it comes with.
  [[nodiscard]] std::uint8_t sharing() const noexcept { return sharing_; }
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

  /// A reference to the parcel's next buffer, which gets these `sharing` bits.
  [[nodiscard]] Hold* buffer(std::uint8_t bits = 0) {
    if (next_ref_ == refs_end_) [[unlikely]]
      fail_corrupt("a message names a buffer that it does not hold");
    const auto ref = read_as<ParcelRef>(next_ref_);
    const std::uint64_t start = std::uint64_t{ref.offset} * unit;
    const std::uint64_t size = ref.arena_and_size;  // It is huge unless it is in the payload.
    const Region& region = pool_->region;
    if (start >= region.layout().capacity || size > region.layout().capacity - start) [[unlikely]] {
      Hold* unusual = nullptr;
      aside([&](Reader& in) { unusual = in.unusual_buffer(bits); });
      return unusual;
    }
    std::byte* data = region.payload() + start;
    const Records& records = pool_->leases.records();
    const Record* record = nullptr;
    if (records.has(ref.lease)) [[likely]] {  // It is a block's first lease.
      record = &records.unchecked(ref.lease);
      // A receiver often works in place, or takes the block again for its reply.
      prefetch_for_write(data);
      prefetch_for_write(data + size - 1);
    } else {
      prefetch(data);
      record = &record_of(ref);
    }
    return hold(ref, *record, Arena::payload, data, size, bits);
  }

  void finish() const {
    if (body_ != end_ || next_ref_ != refs_end_) [[unlikely]]
      fail_corrupt("a message has parts left over");
  }

 private:
  friend class Incoming;

  Reader(const Reader&) = default;

  static ParcelHead copy_in(ParcelStore& store, const std::byte* from, std::size_t room) {
    // A copy of a fixed size needs no call. These end where a slot's cache lines do.
    constexpr std::size_t usual = cache_line - 8;
    constexpr std::size_t longer = usual + cache_line;
    const auto head = read_as<ParcelHead>(from);
    if (head.size <= usual && room >= usual) [[likely]] {
      std::memcpy(store.copy.data(), from, usual);
    } else if (head.size <= longer && room >= longer) {
      std::memcpy(store.copy.data(), from, longer);
    } else {
      if (head.size > std::min(room, ParcelStore::most_room))
        fail_corrupt("a message overruns its place");
      std::memcpy(store.copy.data(), from, head.size);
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

  const std::byte* open_block(const Buffer& block, std::size_t skip) {
    if (block.size() < skip + sizeof(ParcelHead)) fail_corrupt("a message is cut short");
    const std::byte* parcel = block.data() + skip;
    return open(parcel, block.size() - skip, read_as<ParcelHead>(parcel).refs);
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

  const std::byte* open_spill(Buffer& block);

  void take_spill(Buffer& block, Owner owner, Rivals rivals);

  [[nodiscard]] const Record& record_of(const ParcelRef& ref) const {
    return pool_->leases.records()[pool_->leases.block_of(ref.lease)];
  }

  Hold* hold(const ParcelRef& ref, const Record& record, Arena arena, std::byte* data,
             std::uint64_t size, std::uint8_t bits) {
    if (record.offset.load() != ref.offset || record.bytes.load() != size ||
        record.arena.load() != static_cast<std::uint16_t>(arena)) [[unlikely]] {
      fail_corrupt("a message disagrees with its buffer's record");
    }
    next_ref_ += sizeof(ParcelRef);
    return pool_->hold(ref.lease, data, size, bits);
  }

  /// For one on a device, and one that the message has had before.
  Hold* unusual_buffer(std::uint8_t bits);

  [[gnu::cold]] static void release(const Attachment& pool, const std::byte* ref,
                                    const std::byte* end) noexcept;

  Attachment* pool_;
  const std::byte* refs_ = nullptr;
  const std::byte* next_ref_ = nullptr;  // The leases from here to `refs_end_` have no `Hold` yet.
  const std::byte* refs_end_ = nullptr;
  const std::byte* body_ = nullptr;
  const std::byte* end_ = nullptr;
  std::uint8_t sharing_ = 0;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/wire/reader_cold.ipp>
#endif
