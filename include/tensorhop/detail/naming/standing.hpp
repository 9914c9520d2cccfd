#pragma once

#include <tensorhop/detail/naming/member_table.hpp>
#include <tensorhop/detail/pool/attachment.hpp>

namespace tensorhop::detail {

/// What one endpoint means to its peers.
enum class Standing : std::uint8_t {
  finished,  // it has closed, or the line is vacant
  attached,
  due,       // it has gone, and `Workers` is to start another
  relieved,  // its worker was stopped on purpose, and other workers go on
  lost
};

/// Reads a member's standing from its line and its worker's seat. A host writes to its seats only,
/// and makes each promise ahead, since peers may see a death before the host does.
class Standings {
 public:
  Standings(MemberTable table, const Attachment& pool) noexcept : table_(table), pool_(&pool) {}

  [[nodiscard]] bool is_attached(const Member& member) const noexcept {
    return member.state == Member::State::open && !pool_->participants.is_gone(member.participant);
  }

  [[nodiscard]] Standing of(std::uint32_t index, const Member& member) const noexcept {
    if (member.state == Member::State::vacant || member.state == Member::State::closed) {
      return Standing::finished;
    }
    if (is_attached(member)) return Standing::attached;
    return member.seat == Member::relieved ? Standing::relieved : of_departed(index, member);
  }

  /// The seat that a member had, unless that has passed to another worker.
  [[nodiscard]] const Seat* seat_of(const Member& member) const noexcept {
    const Seat* seat = numbered(member.seat);
    return seat != nullptr && member.participant >= seat->born.load() ? seat : nullptr;
  }

  /// Whether its worker has been restarted since, or is about to be.
  [[nodiscard]] bool is_of_earlier_life(const Member& member) const noexcept {
    const Seat* seat = seat_of(member);
    return seat != nullptr && member.participant < seat->life.load() >> Seat::flag_bits;
  }

 private:
  [[nodiscard]] const Seat* numbered(std::uint32_t number) const noexcept {
    return number - 1 < max_seats ? &pool_->region.seat(number - 1) : nullptr;
  }

  [[nodiscard]] Standing of_departed(std::uint32_t index, const Member& member) const noexcept {
    const Seat* seat = numbered(member.seat);
    if (seat == nullptr) return Standing::lost;
    // The host writes these four in the opposite order.
    const bool answered = seat->answered.load() != 0;
    const std::uint64_t life = seat->life.load();
    const std::uint64_t heir = seat->heir.load();
    if (member.participant < seat->born.load()) return Standing::lost;

    const bool replaced = member.participant < life >> Seat::flag_bits;
    if (!replaced && member.participant < seat->owned_from.load()) return Standing::lost;
    const std::uint32_t outlived = (replaced ? seat->outlived_before : seat->outlived).load();
    if (member.state == Member::State::left &&
        static_cast<std::int32_t>(outlived - table_.state().drops[index].load()) >= 0) {
      return Standing::lost;
    }
    const ParticipantId host = seat->host.load();
    const bool awaited = host != 0 && !pool_->participants.is_gone(host) &&
                         (table_.state().status.load() & MembersState::no_restarts) == 0;
    if ((life & Seat::retired) != 0) {
      return awaited && heir != 0 && !has_heir(member.role, heir) ? Standing::due
                                                                  : Standing::relieved;
    }
    if ((life & Seat::stopped) != 0) {
      return has_newer_group(member.role, *seat) ? Standing::relieved : Standing::lost;
    }
    const bool insured = (life & Seat::insured) != 0 || ((life & Seat::renewable) != 0 && answered);
    const bool due = awaited && (life & Seat::occupied) != 0 && (replaced || insured);
    return due ? Standing::due : Standing::lost;
  }

  [[nodiscard]] bool has_heir(Role role, std::uint64_t heir) const noexcept {
    return table_.any(role, [&](std::uint32_t, const Member& other) {
      return other.seat != 0 && other.participant >= heir;
    });
  }

  [[nodiscard]] bool has_newer_group(Role role, const Seat& seat) const noexcept {
    return table_.any(role, [&](std::uint32_t, const Member& other) {
      const Seat* others = seat_of(other);
      return others != nullptr && others->group.load() > seat.group.load() &&
             (others->life.load() & Seat::retired) == 0;
    });
  }

  MemberTable table_;
  const Attachment* pool_;
};

}  // namespace tensorhop::detail
