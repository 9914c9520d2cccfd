#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

enum class Role : std::uint8_t { producer, consumer };

/// An endpoint's line in a member table. It is one word, so that each change to it is whole.
struct Member {
  enum class State : std::uint8_t { vacant, open, closed, left };

  /// As `seat`: its worker was stopped on purpose, and others have taken over its work.
  static constexpr std::uint32_t relieved = 4095;
  static_assert(relieved > max_seats);

  ParticipantId participant = 0;
  std::uint32_t seat = 0;  // 1 + its index
  Role role = Role::producer;
  State state = State::vacant;
  bool counted = false;  // it has closed, or the worker whose place it took had

  static Member unpack(std::uint64_t word) noexcept {
    return {word >> 16, static_cast<std::uint32_t>(word >> 4) % 4096,
            static_cast<Role>(word >> 3 & 1), static_cast<State>(word >> 1 & 3), (word & 1) != 0};
  }
  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return participant << 16 | std::uint64_t{seat} << 4 | static_cast<std::uint64_t>(role) << 3 |
           static_cast<std::uint64_t>(state) << 1 | (counted ? 1U : 0U);
  }
};

struct MembersState {
  // The parts of `status`.
  static constexpr std::uint64_t ended = 1;
  static constexpr std::uint64_t had_consumers = 2;
  static constexpr std::uint64_t had_close = 4;
  static constexpr std::uint64_t unlisted_loss = 8;   // a lost producer gave way in a full table
  static constexpr std::uint64_t no_restarts = 16;    // nobody waits for a worker's restart
  static constexpr unsigned producers_shift = 5;      // as chosen; 0 stands for the default of 1
  static constexpr std::uint64_t opening = 1U << 16;  // added by each endpoint that opens

  using Bits = Shared<std::uint64_t>[max_endpoints / 64];

  Shared<std::uint64_t> status;
  Shared<std::uint64_t> arrivals[2];  // for each role, counts those who have joined
  Shared<std::uint64_t> departures;   // counts those who have closed or left
  Shared<std::uint64_t> reviewed;     // the pool's count of changes at the last review
  Shared<std::uint64_t> counts[2];    // for each role, when it was counted and then the count
  Shared<std::uint64_t> losses;       // counts the producers that were cut short
  Shared<std::uint64_t> losses_told;  // the most that any consumer has been told of
  Shared<ParticipantId> last_lost;    // of those that `losses` counts
  Bits taken[2];                      // for each role, the lines that may be in use
  Bits departed;                      // the lines whose member may no longer be attached
  Bits failed;   // the lines whose member is leaving, or has left, because of an exception
  Bits weighed;  // the lines of lost producers that `losses` has counted, or never will
  Shared<std::uint64_t> words[max_endpoints];
  Shared<std::uint32_t> drops[max_endpoints];  // for a worker that has left: which of its drops
};
static_assert(sizeof(MembersState) == 13'008);

}  // namespace tensorhop::detail
