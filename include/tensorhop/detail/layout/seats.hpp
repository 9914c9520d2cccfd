#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/sync/event.hpp>

namespace tensorhop::detail {

/// A worker's place, which outlasts its restarts. Each start of the worker is a life.
///
/// Uses of a seat, lives and groups are numbered on the scale of participants' ids. Each number is
/// new, and only those who attached after it was drawn have an id as high.
struct alignas(cache_line) Seat {
  // The flags of `life`. The last three stay when the host lets go of the seat.
  static constexpr std::uint64_t occupied = 1;   // a worker runs, or is about to
  static constexpr std::uint64_t insured = 2;    // if that one fails, another will follow
  static constexpr std::uint64_t renewable = 4;  // it is insured as well once it has answered
  static constexpr std::uint64_t stopped = 8;    // its host has stopped the whole group
  static constexpr std::uint64_t retired = 16;   // its host goes on without it
  static constexpr std::uint64_t evicted = 32;   // whatever is left of it must end
  static constexpr unsigned flag_bits = 6;

  /// As `heir`: peers wait until the host says otherwise.
  static constexpr std::uint64_t no_heir_yet = ~std::uint64_t{0};

  // The host writes these.
  Shared<ParticipantId> host;
  Shared<ParticipantId> born;   // lower ids had nothing to do with this use of the seat
  Shared<std::uint64_t> life;   // its number, then the flags
  Shared<std::uint64_t> group;  // the same for the workers that run side by side
  Shared<std::uint64_t> heir;   // if not 0, a retired worker's peers wait for one with such an id
  Shared<std::uint32_t> outlived;         // the last drop that the worker has survived for long
  Shared<std::uint32_t> outlived_before;  // the same, when the present life began
  Shared<std::uint32_t> stopping;
  Shared<std::uint32_t> index;     // in its group
  Shared<std::uint64_t> restarts;  // of this worker

  // The worker writes these.
  alignas(cache_line) Shared<std::uint64_t> process;  // the one that the seat belongs to, or 0
  Shared<ParticipantId> owned_from;  // lower ids of the present life are not the worker's
  Shared<std::int64_t> busy_since;   // when its oldest call began or last wrote; 0 if none counts
  Shared<std::uint32_t> has_calls;   // how many of its calls wait to write, and so do not count
  Shared<std::uint32_t> ready;
  Shared<std::uint32_t> serving;  // how many servers and stop tokens would see `stopping`
  Shared<std::uint32_t> answered;
  Shared<std::uint32_t> drops;  // counts the endpoints that went without a close
  Event asked;                  // to stop
};
static_assert(sizeof(Seat) == 128);

enum class ExitReason : std::uint8_t {
  finished,
  stopped,
  status,
  signal,
  call_timeout,
  start_timeout
};

/// How the pool's workers have ended, as their hosts saw it.
struct ExitsState {
  static constexpr unsigned id_shift = 16;
  static constexpr std::uint64_t by_signal = 256;

  Shared<std::uint64_t> counts[6];  // by reason
  Shared<std::uint32_t> had_workers;
  Shared<std::uint32_t> next;
  /// The last few: a participant, and then its exit status or `by_signal` plus the signal.
  Shared<std::uint64_t> recent[57];
};
static_assert(sizeof(ExitsState) == 512);

}  // namespace tensorhop::detail
