#pragma once

#include <tensorhop/detail/wire/reader.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD const std::byte* Reader::open_spill(Buffer& block) {
  Hold* hold = buffer();
  block = Access::buffer(hold);
  finish();
  if (hold->data == nullptr) fail_corrupt("a spilled message has no block");
  return open_block(block, 0);
}

[[gnu::noinline]] TENSORHOP_COLD void Reader::take_spill(Buffer& block, Owner owner,
                                                         Rivals rivals) {
  take_leases(open_spill(block), owner, rivals);
}

[[gnu::noinline]] TENSORHOP_COLD Hold* Reader::unusual_buffer(std::uint8_t bits) {
  const auto ref = read_as<ParcelRef>(next_ref_);
  if (!ref.repeats()) {
    if (!on_device(ref.arena())) fail_corrupt("a buffer lies outside its arena");
    return hold(ref, record_of(ref), ref.arena(),
                pool_->region.bytes(ref.arena(), ref.offset, ref.size()), ref.size(), bits);
  }
  const std::size_t earlier = std::size_t{ref.offset} * sizeof(ParcelRef);
  Hold* hold = earlier < static_cast<std::size_t>(next_ref_ - refs_) && ref.lease == 0
                   ? pool_->local_references.refer_to(read_as<LeaseId>(refs_ + earlier))
                   : nullptr;
  if (hold == nullptr) fail_corrupt("a message names a buffer that it does not hold");
  hold->sharing.reset(hold->sharing.bits() | bits);
  next_ref_ += sizeof(ParcelRef);
  return hold;
}

[[gnu::noinline]] TENSORHOP_COLD void Reader::release(const Attachment& pool, const std::byte* ref,
                                                      const std::byte* end) noexcept {
  for (; ref != end; ref += sizeof(ParcelRef)) {
    pool.parcels.release(read_as<LeaseId>(ref), pool.self());
  }
}

}  // namespace tensorhop::detail
