#pragma once

#include <span>
#include <tensorhop/detail/layout/parcel.hpp>
#include <tensorhop/detail/lease/lease_table.hpp>
#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

template <class T>
T read_as(const std::byte* from) noexcept {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// What can be done with a parcel without knowing its message's type. Nothing here takes a lock or
/// trusts the parcel.
class Parcels {
 public:
  Parcels(const Participants& participants, const LeaseTable& leases) noexcept
      : participants_(&participants), leases_(&leases) {}

  /// Ends a lease if it is still `owner`'s.
  void release(LeaseId lease, Owner owner) const noexcept {
    if (take(lease, owner)) leases_->release(lease);
  }

  /// Ends each lease of the parcel that is still `owner`'s. A sweep or another `discard` may be
  /// doing the same.
  void discard(const std::byte* from, std::size_t room, Owner owner) const noexcept {
    const bool spilled = room >= sizeof(ParcelHead) && read_as<ParcelHead>(from).spilled != 0;
    for_each_lease({from, room}, [&](LeaseId lease) {
      if (!take(lease, owner)) return;
      if (spilled) for_each_lease(block_of(lease), [&](LeaseId inner) { release(inner, owner); });
      leases_->release(lease);
    });
  }

  /// Whether a buffer of this parcel, which has not spilled, has another lease as well.
  [[nodiscard]] bool held_elsewhere(const std::byte* from, std::size_t room) const {
    bool found = false;
    for_each_lease({from, room}, [&](LeaseId lease) {
      found = found || LeaseTable::lease_count(leases_->records()[leases_->block_of(lease)]) > 1;
    });
    return found;
  }

  /// The most that discarding a parcel could free in an arena. One that has spilled could free all.
  [[nodiscard]] static std::uint64_t bytes_in(Arena arena,
                                              std::span<const std::byte> parcel) noexcept {
    if (read_as<ParcelHead>(parcel.data()).spilled != 0) return max_capacity;
    std::uint64_t bytes = 0;
    for_each_ref(parcel, [&](const ParcelRef& ref) {
      if (ref.arena() == arena) bytes += units_for(ref.size()) * unit;
    });
    return bytes;
  }

  /// Calls `visit(lease)` with each id in the parcel's table, unchecked.
  template <class Visit>
  static void for_each_lease(std::span<const std::byte> parcel, Visit visit) {
    for_each_ref(parcel, [&](const ParcelRef& ref) { visit(ref.lease); });
  }

 private:
  template <class Visit>
  static void for_each_ref(std::span<const std::byte> parcel, Visit visit) {
    if (parcel.size() < sizeof(ParcelHead)) return;
    const std::span<const std::byte> refs = parcel.subspan(sizeof(ParcelHead));
    const std::size_t count = std::min<std::size_t>(read_as<ParcelHead>(parcel.data()).refs,
                                                    refs.size() / sizeof(ParcelRef));
    for (std::size_t index = 0; index < count; ++index) {
      const auto ref = read_as<ParcelRef>(&refs[index * sizeof(ParcelRef)]);
      if (!ref.repeats()) visit(ref);
    }
  }

  /// The lease becomes this participant's, so that a death before its release is swept.
  [[nodiscard]] bool take(LeaseId lease, Owner owner) const noexcept {
    return leases_->is_lease(lease) && leases_->unchecked_owner_of(lease).replace(
                                           owner, owner::participant(participants_->self()));
  }

  /// The bytes under a lease that this participant has; none if its record is damaged.
  [[nodiscard]] std::span<const std::byte> block_of(LeaseId lease) const noexcept {
    try {
      const Record& record = leases_->records()[leases_->block_of(lease)];
      const std::uint64_t size = record.bytes.load();
      if (const std::byte* data = leases_->data_of(record, size)) return {data, size};
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its next user reports it
    }
    return {};
  }

  const Participants* participants_;
  const LeaseTable* leases_;
};

}  // namespace tensorhop::detail
