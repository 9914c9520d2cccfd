#pragma once

#include <span>
#include <tensorhop/buffer.hpp>
#include <tensorhop/detail/layout/parcel.hpp>

namespace tensorhop::detail {

template <class T>
T read_as(const std::byte* from) noexcept {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// Starts to fetch the record and the first bytes of a parcel's first buffer. Garbage is harmless,
/// so the parcel need not be the caller's: another thread may be writing it.
__attribute__((no_sanitize("thread"))) inline void prefetch_parcel(
    const Attachment& pool, const std::byte* parcel) noexcept {
  const auto* ref = reinterpret_cast<const volatile ParcelRef*>(parcel + sizeof(ParcelHead));
  const LeaseId lease = ref->lease;  // read once, so that what is checked is what is used
  const std::uint64_t start = std::uint64_t{ref->offset} * unit;
  if (lease >= pool.leases.records().limit() || start >= pool.region.layout().capacity) return;
  prefetch_for_write(&pool.leases.records().unchecked(lease));
  prefetch_for_write(pool.region.at<std::byte>(pool.region.start_of(Arena::payload) + start));
}

/// A message on its way in: `take` or `borrow` it under a lock, then decode it outside. Nothing in
/// the parcel is trusted. Buffers that decoding did not hand out are released.
class Incoming {
 public:
  /// No parcel is larger, unless it has a block to itself.
  static constexpr std::size_t most_room = 512;

  explicit Incoming(Attachment& pool) noexcept : pool_(&pool) {}  // NOLINT: arrays fill as needed
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  ~Incoming() {
    for (std::size_t index = 0; index < count_; ++index) {
      if (held_[index].uses != 0) Attachment::let_go(held_[index].hold, held_[index].uses);
    }
  }

  /// Copies the parcel at `from`, and takes its leases from `owner`.
  [[gnu::noinline]] void take(const std::byte* from, std::size_t room, Owner owner) {
    const auto lease_from_owner = [&](const ParcelRef& ref) {
      if (!pool_->leases.owner_of(ref.lease).replace(owner, pool_->self())) {
        fail_corrupt("a message does not own its buffer");
      }
      return ref.lease;
    };
    const ParcelHead head = read_as<ParcelHead>(from);
    if (head.size > room) [[unlikely]]
      fail_corrupt("a message overruns its place");
    std::memcpy(copy_.data(), from, head.size);
    open({copy_.data(), head.size}, lease_from_owner);
    if (head.spilled != 0) [[unlikely]] {
      if (count_ != 1 || held_[0].uses != 1 || held_[0].hold->data == nullptr) {
        fail_corrupt("a spilled message has no block");
      }
      block_ = Access::buffer(held_[--count_].hold);
      open({block_.data(), block_.size()}, lease_from_owner);
    }
  }

  /// Shares the buffers of a lasting parcel, which lies `skip` bytes into `block`. It needs the
  /// pool lock. Its tensors decode as read-only.
  void borrow(Buffer block, std::size_t skip) {
    block_ = std::move(block);
    read_only_ = true;
    if (block_.size() < skip + sizeof(ParcelHead)) fail_corrupt("a publication is cut short");
    const std::span<const std::byte> parcel(block_.data() + skip, block_.size() - skip);
    pool_->leases.reserve_leases(read_as<ParcelHead>(parcel.data()).refs);
    open(parcel, [this](const ParcelRef& ref) {
      if (pool_->leases.records()[ref.lease].further.load() == 0) {
        fail_corrupt("a publication does not hold its buffer");
      }
      return pool_->leases.add_lease(ref.lease, pool_->self());
    });
  }

  // Decoding.

  [[nodiscard]] bool read_only() const noexcept { return read_only_; }
  [[nodiscard]] std::size_t left() const noexcept { return body_.size(); }

  [[nodiscard]] const std::byte* bytes(std::size_t count) {
    if (count > body_.size()) [[unlikely]]
      fail_corrupt("a message is cut short");
    return std::exchange(body_, body_.subspan(count)).data();
  }

  template <class T>
  [[nodiscard]] T plain() {
    return read_as<T>(bytes(sizeof(T)));
  }

  [[nodiscard]] Buffer buffer() {
    const auto index = plain<BufferIndex>();
    if (index == 0) return {};
    if (index > count_ || held_[index - 1].uses == 0) [[unlikely]] {
      fail_corrupt("a message names a buffer that it does not hold");
    }
    --held_[index - 1].uses;
    return Access::buffer(held_[index - 1].hold);
  }

  void finish() const {
    if (!body_.empty()) [[unlikely]]
      fail_corrupt("a message has bytes left over");
  }

 private:
  struct Held {
    Hold* hold;
    std::uint32_t uses;  // references not yet handed out
  };

  template <class GetLease>
  void open(std::span<const std::byte> parcel, GetLease get_lease) {
    body_ = parcel;
    const std::size_t refs = plain<ParcelHead>().refs;
    if (refs > max_message_buffers) [[unlikely]]
      fail_corrupt("a message has too many buffers");
    while (count_ < refs) {
      const auto ref = plain<ParcelRef>();
      std::byte* data = pool_->region.bytes(ref.arena(), ref.offset, ref.size());
      if (ref.uses() == 0) [[unlikely]]
        fail_corrupt("a message has a buffer that it does not use");
      if (data != nullptr) [[likely]] {
        prefetch(data);
        prefetch(data + ref.size() - 1);
      }
      const LeaseId lease = get_lease(ref);
      held_[count_++] = {pool_->hold(lease, data, ref.size(), ref.uses()), ref.uses()};
      const Record& record = pool_->leases.records()[pool_->leases.block_of(lease)];
      if (record.offset.load() != ref.offset || record.bytes.load() != ref.size() ||
          LeaseTable::arena_of(record) != ref.arena() || ref.arena() == Arena::system)
          [[unlikely]] {
        fail_corrupt("a message disagrees with its buffer's record");
      }
    }
  }

  Attachment* pool_;
  std::span<const std::byte> body_;
  std::size_t count_ = 0;
  bool read_only_ = false;
  Buffer block_;
  std::array<std::byte, most_room> copy_;
  std::array<Held, max_message_buffers> held_;  // on the stack, as there is no heap under a lock
};

}  // namespace tensorhop::detail
