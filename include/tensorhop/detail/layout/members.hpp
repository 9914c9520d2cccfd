#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

enum class Role : std::uint8_t { producer, consumer };

/// An endpoint's line in a member table. It is one word, so that each change to it is whole.
struct Member {
  enum class State : std::uint8_t { vacant, open, closed, left };

  ParticipantId participant = 0;
  std::uint32_t seat = 0;  // 1 + its index
  Role role = Role::producer;
  State state = State::vacant;
  bool counted = false;  // it has closed, or the worker whose place it took had

  static Member unpack(std::uint64_t word) noexcept {
    return {word >> 16, static_cast<std::uint32_t>(word >> 4) % 4096,
            static_cast<Role>(word >> 3 & 1), static_cast<State>(word >> 1 & 3), (word & 1) != 0};
  }
  [[nodiscard]] std::uint64_t pack() const noexcept {
    return participant << 16 | std::uint64_t{seat} << 4 | static_cast<std::uint64_t>(role) << 3 |
           static_cast<std::uint64_t>(state) << 1 | (counted ? 1U : 0U);
  }
};

struct MembersState {
  static constexpr std::uint64_t ended = 1;
  static constexpr std::uint64_t had_consumers = 2;
  static constexpr unsigned producers_shift = 2;      // as chosen; 0 stands for the default of 1
  static constexpr std::uint64_t opening = 1U << 16;  // added by each endpoint that opens

  Shared<std::uint64_t> status;
  Shared<std::uint64_t> used;
  Shared<std::uint64_t> words[max_endpoints];
};
static_assert(sizeof(MembersState) == 8208);

}  // namespace tensorhop::detail
