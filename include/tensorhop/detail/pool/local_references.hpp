#pragma once

#include <tensorhop/detail/pool/address_index.hpp>
#include <tensorhop/detail/pool/hold.hpp>
#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

/// A place for each lease that this participant might hold, so that holding one allocates nothing.
class LocalReferences {
 public:
  explicit LocalReferences(const LeaseTable& leases)
      : leases_(&leases),
        holds_(leases.lease_limit(), leases.region().is_born_locked()),
        index_(leases.lease_limit(), leases.region().is_born_locked()) {
    holds_.prefer_huge_pages(1U << 16, leases.records().limit());
  }

  /// `lease` is this participant's, and has been checked.
  Hold* start(Attachment* attachment, LeaseId lease, std::byte* data, std::size_t size,
              std::uint8_t sharing) const {
    Hold& hold = holds_[lease];
    if (hold.references.load() != 0) [[unlikely]]
      fail_corrupt("a buffer was given out while it is held");
    hold.lease = lease;
    hold.sharing.reset(sharing);
    hold.attachment = attachment;
    hold.data = data;
    hold.size = size;
    hold.references.store(1);
    return &hold;
  }

  /// Lets a search find the hold without a walk.
  void file(const Hold& hold) const noexcept { index_.file(hold.lease, hold.data, hold.size); }

  /// A new reference to the hold of any number that is given as a lease; null if there is none.
  [[nodiscard]] Hold* refer_to(LeaseId lease) const noexcept {
    return lease < leases_->lease_limit() && holds_[lease].join() ? &holds_[lease] : nullptr;
  }

  /// Calls `accept(hold)` as a new onlooker of each hold that might contain `address`, until
  /// it has returned true.
  template <class Accept>
  void search(std::uintptr_t address, Accept accept) const {
    const auto offer = [&](LeaseId lease) {
      Hold& hold = holds_[lease];
      if (!hold.references.increment_unless_zero(Hold::onlooker)) return AddressIndex::Answer::gone;
      return accept(hold) ? AddressIndex::Answer::found : AddressIndex::Answer::other;
    };
    if (index_.search(address, offer)) return;
    // Holds are filed only while searches are frequent, so file the rest now.
    leases_->for_each_lease([&](LeaseId lease, Owner) {
      Hold& hold = holds_[lease];
      if (!hold.references.increment_unless_zero(Hold::onlooker)) return;
      file(hold);
      static_cast<void>(accept(hold));
    });
  }

 private:
  const LeaseTable* leases_;
  SparseArray<Hold> holds_;
  mutable AddressIndex index_;
};

}  // namespace tensorhop::detail
