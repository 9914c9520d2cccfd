#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

/// One word that names its holder.
struct SharedLock {
  Shared<ParticipantId> holder;
};
static_assert(sizeof(SharedLock) == 8);

struct ParticipantSlot {
  static constexpr std::uint64_t gone = std::uint64_t{1} << 63;
  static constexpr std::uint64_t unswept = std::uint64_t{1} << 62;  // someone died in this slot

  Shared<std::uint64_t> word;   // an id and the two flags
  Shared<std::uint32_t> pid;    // for messages only
  Shared<std::uint16_t> pins;   // while anyone has pinned the payload, nobody trims it
  Shared<std::uint16_t> trims;  // that are under way
};
static_assert(sizeof(ParticipantSlot) == 16);

}  // namespace tensorhop::detail
