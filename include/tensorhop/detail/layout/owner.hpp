#pragma once

#include <cstdint>
#include <tensorhop/detail/basics/limits.hpp>

namespace tensorhop::detail {

/// A participant's id: a serial number that never repeats, then its slot in the table.
using ParticipantId = std::uint64_t;

inline constexpr unsigned participant_id_bits = 46;

constexpr std::uint32_t slot_of(ParticipantId id) noexcept { return id % max_participants; }

/// Who holds a lease, in one word. An owner that has ended never returns.
using Owner = std::uint64_t;

namespace owner {

inline constexpr Owner none = 0;      // a free block, or an unused entry
inline constexpr Owner idle = 1;      // a block that nobody holds; whoever swaps this out has it
inline constexpr Owner released = 2;  // a lease on a shared block that awaits collection

enum class Kind : std::uint8_t { nobody, participant, anchored, attempt };

inline constexpr unsigned kind_shift = 62;
inline constexpr unsigned part_bits = 18;  // enough to tell a full ring's positions apart
inline constexpr unsigned anchor_bits = 13;

constexpr Owner make(Kind kind, std::uint64_t value) noexcept {
  return std::uint64_t{static_cast<std::uint8_t>(kind)} << kind_shift | value;
}
constexpr Kind kind_of(Owner owner) noexcept { return static_cast<Kind>(owner >> kind_shift); }

constexpr Owner participant(ParticipantId id) noexcept { return make(Kind::participant, id); }

/// A participant that never was, and so has ended.
inline constexpr Owner orphan = participant(max_participants - 1);

/// One use of a call's record. It owns the request, and later the reply, while they travel.
constexpr Owner attempt(std::uint32_t call, std::uint64_t serial) noexcept {
  return make(Kind::attempt, (serial * max_calls + call) % (std::uint64_t{1} << kind_shift));
}
constexpr std::uint32_t call_of(Owner owner) noexcept { return owner % max_calls; }
constexpr ParticipantId participant_of(Owner owner) noexcept {
  return owner % (std::uint64_t{1} << participant_id_bits);
}

/// A named thing: it ends when its anchor no longer has this serial number.
constexpr Owner anchored(std::uint32_t anchor, std::uint32_t serial) noexcept {
  const std::uint64_t value = (std::uint64_t{serial} << anchor_bits | anchor) << part_bits;
  return make(Kind::anchored, value % (std::uint64_t{1} << kind_shift));
}
constexpr std::uint32_t anchor_of(Owner owner) noexcept {
  return (owner >> part_bits) % (1U << anchor_bits);
}
constexpr std::uint32_t serial_of(Owner owner) noexcept {
  return static_cast<std::uint32_t>(owner % (std::uint64_t{1} << kind_shift) >>
                                    (part_bits + anchor_bits));
}

/// The message at one position of the named ring.
constexpr Owner position(Owner ring, std::uint64_t position) noexcept {
  constexpr std::uint64_t flag = std::uint64_t{1} << (part_bits - 1);
  static_assert(flag > max_depth);
  return ring | flag | position % flag;
}

/// The block of slots of the named ring.
constexpr Owner slot_block(Owner ring) noexcept { return ring | 1; }

}  // namespace owner
}  // namespace tensorhop::detail
