#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

/// A worker's place, which outlasts its restarts.
struct alignas(cache_line) Seat {
  static constexpr std::uint64_t occupied = 1;   // a worker runs, or is about to
  static constexpr std::uint64_t insured = 2;    // if that one fails, another will follow
  static constexpr std::uint64_t renewable = 4;  // it is insured as well once it has answered
  static constexpr unsigned flag_bits = 3;

  Shared<ParticipantId> host;
  Shared<ParticipantId> born;  // lower ids had nothing to do with this use of the seat
  Shared<std::uint64_t> life;  // the least id that the present worker can have, then the flags

  Shared<std::uint32_t> group;  // the first seat of the same `Workers`
  Shared<std::uint32_t> ready;
  Shared<std::uint32_t> serving;
  Shared<std::uint32_t> answered;
  Shared<std::uint32_t> stopping;
  Shared<std::uint32_t> has_calls;  // how many of its calls wait to write, and so do not count
  Shared<std::int64_t> busy_since;  // when its oldest call began or last wrote; 0 if none counts
};
static_assert(sizeof(Seat) == 64);

}  // namespace tensorhop::detail
