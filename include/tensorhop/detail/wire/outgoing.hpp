#pragma once

#include <tensorhop/detail/basics/small_vector.hpp>
#include <tensorhop/detail/layout/parcel.hpp>
#include <tensorhop/detail/pool/allocation.hpp>

namespace tensorhop::detail {

/// Whether the sender keeps its message.
enum class Transfer : bool { share, move };

/// A message on its way out: encode it, `prepare`, `write`, publish, then `sent`. If it is
/// destroyed before `sent`, the message is as it was.
class Outgoing {
 public:
  Outgoing(Attachment& pool, std::string_view label) noexcept : pool_(&pool), label_(label) {}
  Outgoing(const Outgoing&) = delete;
  Outgoing& operator=(const Outgoing&) = delete;
  ~Outgoing() {
    for (const Cargo& cargo : cargo_) {
      if (cargo.claimed) cargo.hold->references.store(cargo.ref.uses());
      if (!cargo.claimed && cargo.ref.lease != 0) pool_->leases.release(cargo.ref.lease);
    }
    if (spill_.lease != 0) pool_->leases.release(spill_.lease);
  }

  // Encoding.

  [[nodiscard]] std::byte* extend(std::size_t count) { return body_.extend(count); }

  void bytes(const void* from, std::size_t count) {
    if (count != 0) std::memcpy(extend(count), from, count);
  }

  template <class T>
  void plain(const T& value) {
    std::memcpy(extend(sizeof value), &value, sizeof value);
  }

  void buffer(const Buffer& buffer) {
    Hold* hold = Access::hold(buffer);
    if (hold == nullptr) return plain(BufferIndex{0});
    if (sources_.size() == max_message_buffers) [[unlikely]] {
      fail(Errc::limit_exceeded, {label_, ": a message holds at most ", max_message_buffers,
                                  " tensors. Send several messages."});
    }
    sources_.push_back(&buffer);
    std::size_t index = 0;
    while (index < cargo_.size() && cargo_[index].hold != hold) ++index;
    if (index == cargo_.size()) cargo_.push_back(cargo_for(*hold));
    cargo_[index].ref.uses_and_size += std::uint64_t{1} << ParcelRef::size_bits;
    plain(static_cast<BufferIndex>(index + 1));
  }

  // Sending.

  [[nodiscard]] std::size_t size() const noexcept {
    return sizeof(ParcelHead) + cargo_.size() * sizeof(ParcelRef) + body_.size();
  }

  /// Gets a lease for each buffer, and spills if the parcel needs more than `room`. Returns false
  /// if the deadline ends first.
  [[nodiscard]] bool prepare(Transfer transfer, std::size_t room, Deadline& deadline,
                             OnTimeout on_timeout) {
    if (size() > room) [[unlikely]] {
      if (!allocate_spill(deadline, on_timeout)) return false;
    }
    std::size_t shared = 0;
    for (Cargo& cargo : cargo_) {
      cargo.claimed =
          transfer == Transfer::move && cargo.hold->references.replace(cargo.ref.uses(), 0);
      if (cargo.claimed) {
        cargo.ref.lease = cargo.hold->lease;
      } else {
        ++shared;
      }
    }
    if (shared != 0 && !share(shared, deadline, on_timeout)) return false;
    if (spill_.lease != 0) [[unlikely]]
      write_parcel(pool_->region.bytes(Arena::payload, spill_.offset, size()));
    transfer_ = transfer;
    return true;
  }

  /// Writes the parcel at `to`, and gives its leases to `owner`.
  void write(std::byte* to, Owner owner) const noexcept {
    if (spill_.lease != 0) [[unlikely]] {
      const ParcelHead head{1, 1, sizeof(ParcelHead) + sizeof(ParcelRef)};
      write_shared(to, &head, sizeof head);
      write_shared(to + sizeof head, &spill_, sizeof spill_);
      give(spill_.lease, owner);
    } else {
      write_parcel(to);
    }
    for (const Cargo& cargo : cargo_) give(cargo.ref.lease, owner);
  }

  /// The leases are gone for good. A moved message's buffers become empty.
  void sent() noexcept {
    spill_.lease = 0;
    if (transfer_ == Transfer::move) {
      for (const Buffer* source : sources_) {
        auto& buffer = const_cast<Buffer&>(*source);  // NOLINT: the message came as an rvalue
        const Cargo* cargo = cargo_.begin();
        while (cargo != cargo_.end() && cargo->hold != Access::hold(buffer)) ++cargo;
        if (cargo != cargo_.end() && cargo->claimed) Access::disown(buffer);
        buffer.reset();
      }
      for (const Cargo& cargo : cargo_) {
        if (cargo.claimed) cargo.attachment->drop();
      }
    }
    cargo_.clear();
  }

  /// For a parcel that stays: writes it at `to` with blocks in the place of leases, and gives
  /// `owner` a lease on each. It needs the pool lock, and room for `buffers()` leases.
  void write_lasting(std::byte* to, Owner owner) {
    for (Cargo& cargo : cargo_) {
      cargo.ref.lease = pool_->leases.block_of(cargo.hold->lease);
      pool_->leases.add_lease(cargo.ref.lease, owner);
    }
    write_refs(to);
    cargo_.clear();
  }

  /// The part of `write_lasting` that needs no lock.
  void write_body(std::byte* to) const noexcept {
    write_shared(to + size() - body_.size(), body_.begin(), body_.size());
  }

  [[nodiscard]] std::size_t buffers() const noexcept { return cargo_.size(); }

 private:
  struct Cargo {
    Hold* hold;
    ParcelRef ref;
    bool claimed;  // the hold's own lease goes, so the hold has been emptied
    Attachment* attachment;
  };

  [[gnu::noinline]] static ParcelRef range_on_device(const Hold& hold) {
    hold.attachment->settle(hold);
    const Record& record = hold.attachment->record_of(hold);
    const auto arena = static_cast<std::uint64_t>(LeaseTable::arena_of(record));
    return {0, static_cast<std::uint32_t>(record.offset.load()),
            arena << ParcelRef::arena_shift | hold.size};
  }

  static ParcelRef range_of(const Hold& hold) noexcept {
    return {0, static_cast<std::uint32_t>(hold.attachment->region.payload_offset(hold.data)),
            hold.size};
  }

  [[nodiscard]] Cargo cargo_for(Hold& hold) const {
    if (hold.attachment != pool_) [[unlikely]] {
      hold.attachment->birthplace.check();
      if (!pool_->same_pool(*hold.attachment)) {
        fail(Errc::invalid_argument, {label_, ": the message holds a tensor of another pool. Copy ",
                                      "it into this one with Tensor::from_memory()."});
      }
    }
    return {&hold, hold.data != nullptr ? range_of(hold) : range_on_device(hold), false,
            hold.attachment};
  }

  [[gnu::noinline]] bool allocate_spill(Deadline& deadline, OnTimeout on_timeout) {
    const BlockId block = allocate_block(*pool_, size(), deadline, on_timeout);
    if (block == 0) return false;
    const std::uint64_t offset = pool_->leases.records().unchecked(block).offset.load();
    spill_ = {block, static_cast<std::uint32_t>(offset),
              std::uint64_t{1} << ParcelRef::size_bits | size()};
    return true;
  }

  [[gnu::noinline]] bool share(std::size_t count, Deadline& deadline, OnTimeout on_timeout) {
    const PoolLock lock(*pool_, deadline);
    if (on_timeout == OnTimeout::fail) lock.require(*pool_);
    if (!lock) return false;
    pool_->make_room_for_leases(count);
    for (Cargo& cargo : cargo_) {
      if (cargo.claimed) continue;
      cargo.ref.lease =
          pool_->leases.add_lease(pool_->leases.block_of(cargo.hold->lease), pool_->self());
    }
    return true;
  }

  void give(LeaseId lease, Owner owner) const noexcept {
    pool_->leases.unchecked_owner_of(lease).store(owner);
  }

  void write_refs(std::byte* to) const noexcept {
    const ParcelHead head{static_cast<std::uint16_t>(cargo_.size()), 0,
                          static_cast<std::uint32_t>(size())};
    write_shared(to, &head, sizeof head);
    to += sizeof head;
    for (const Cargo& cargo : cargo_) {
      write_shared(to, &cargo.ref, sizeof cargo.ref);
      to += sizeof cargo.ref;
    }
  }

  void write_parcel(std::byte* to) const noexcept {
    write_refs(to);
    write_body(to);
  }

  Attachment* pool_;
  std::string_view label_;
  Transfer transfer_ = Transfer::share;
  ParcelRef spill_{};
  SmallVector<Cargo, 16> cargo_;
  SmallVector<const Buffer*, 16> sources_;
  SmallVector<std::byte, 1024> body_;
};

}  // namespace tensorhop::detail
