#pragma once

#include <span>
#include <tensorhop/detail/pool/sharing.hpp>
#include <tensorhop/detail/wire/reader.hpp>

namespace tensorhop::detail {

/// Comes before the `Reader` in an `Incoming`, and so outlasts it.
struct IncomingStore : ParcelStore {
  std::unique_ptr<std::byte[]> borrowed;  // the references, if `copy` is too small for them
};

/// A message on its way in: `take` or `borrow` it under a lock, then decode it outside.
class Incoming : IncomingStore, public Reader {
 public:
  using ParcelStore::most_room;

  explicit Incoming(Attachment& pool) noexcept : Reader(pool) {}
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  ~Incoming() = default;

  /// Copies the parcel at `from`, and takes its leases from `owner`.
  void take(const std::byte* from, std::size_t room, Owner owner,
            Rivals rivals = Rivals::possible) {
    Reader::take(*this, from, room, owner, rivals);
  }

  /// Like `take`, but it leaves the parcel its leases, which must last meanwhile, and adds its own.
  /// Tensors decode as read-only. `lock` is the pool lock; or a `Deadline` for taking it, which
  /// happens only at the pool's limit of leases.
  void borrow(const std::byte* from, std::size_t room, auto& lock) {
    const ParcelHead head = copy_in(*this, from, room);
    share_leases(open(copy.data(), head.size, head.refs), lock);
    if (head.spilled != 0) share_leases(open_spill(own_block), lock);
  }

  /// The same for a parcel that fills `whole` from `skip` on.
  void borrow(Buffer whole, std::size_t skip, auto& lock) {
    own_block = std::move(whole);
    share_leases(open_block(own_block, skip), lock);
  }

 private:
  /// It goes on with a copy of the references, in which the leases are its own.
  void share_leases(const std::byte* end, auto& lock) {
    make_read_only();
    const std::byte* lasting = refs_;
    const auto size = static_cast<std::size_t>(end - lasting);
    std::byte* own = copy.data() + sizeof(ParcelHead);
    if (size > most_room - sizeof(ParcelHead)) {
      borrowed = std::make_unique_for_overwrite<std::byte[]>(size);
      own = borrowed.get();
    }
    refs_ = next_ref_ = refs_end_ = own;
    for (; lasting != end; lasting += sizeof(ParcelRef), refs_end_ = own += sizeof(ParcelRef)) {
      auto ref = read_as<ParcelRef>(lasting);
      if (ref.lease != 0) ref.lease = share_lasting(ref.lease, lock);
      std::memcpy(own, &ref, sizeof ref);
    }
  }

  [[nodiscard]] LeaseId share_lasting(LeaseId lasting, auto& lock) const {
    const LeaseTable& leases = pool_->leases;
    if (!leases.is_lease(lasting) || !LeaseTable::is_held(leases.owner_of(lasting).load())) {
      fail_corrupt("a lasting message does not hold its buffer");
    }
    return share(*pool_, leases.block_of(lasting), lock);
  }
};

}  // namespace tensorhop::detail
