#pragma once

#include <algorithm>
#include <tensorhop/detail/basics/per_copy.hpp>
#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/names.hpp>
#include <tensorhop/detail/layout/notification.hpp>

namespace tensorhop::detail {

inline constexpr std::uint32_t priority_levels = 3;

/// Where a call stands, in one word.
class CallState {
 public:
  enum Phase : std::uint8_t {
    idle,      // It is with the caller.
    queued,    // A server may claim it.
    running,   // One server has it, and the record cannot be reused while that one lives.
    replied,   // From here on it is with the caller again. The parcel is the reply.
    failed,    // The parcel is an error.
    dropped,   // It was cancelled or late, and has no answer.
    lost,      // Its server gave it up, as if by dying.
    finished,  // A stream has ended, with no parcel.
  };
  static constexpr std::uint64_t abandoned = 8;   // The caller will not look again.
  static constexpr std::uint64_t streaming = 16;  // The caller takes any number of replies.

  explicit constexpr CallState(std::uint64_t word) noexcept : word_(word) {}

  /// `whose` is a place in a queue while it is queued, and the server from then on.
  [[nodiscard]] constexpr CallState to(Phase phase, std::uint64_t whose) const noexcept {
    return CallState(whose << 8 | (word_ & (abandoned | streaming)) | phase);
  }

  [[nodiscard]] constexpr std::uint64_t word() const noexcept { return word_; }
  [[nodiscard]] constexpr Phase phase() const noexcept { return static_cast<Phase>(word_ & 7); }
  [[nodiscard]] constexpr std::uint64_t whose() const noexcept { return word_ >> 8; }
  [[nodiscard]] constexpr bool has(std::uint64_t flag) const noexcept {
    return (word_ & flag) != 0;
  }
  [[nodiscard]] constexpr bool has_answer() const noexcept {
    return phase() == replied || phase() == failed;
  }

 private:
  std::uint64_t word_;
};

/// A call's smaller options, which share a word.
struct CallTraits {
  std::uint32_t window = 0;  // of a stream
  std::uint32_t level = 0;   // its priority, from 0 for the lowest
  bool keyed = false;        // It has an affinity.
  bool patient = false;      // It belongs to a map, which waits where another call is refused.
  std::uint8_t marks = 0;

  static constexpr std::uint8_t annotated = 16;  // Its parcel starts with parameters and a trace.
  static constexpr std::uint8_t repeated = 32;   // An earlier attempt's server died.

  [[nodiscard]] constexpr bool is(std::uint8_t mark) const noexcept { return (marks & mark) != 0; }

  static constexpr CallTraits unpack(std::uint32_t word) noexcept {
    return {word >> 6, std::min(word % 4, priority_levels - 1), (word & 4) != 0, (word & 8) != 0,
            static_cast<std::uint8_t>(word & (annotated | repeated))};
  }
  [[nodiscard]] constexpr std::uint32_t pack() const noexcept {
    return window << 6 | marks | (patient ? 8U : 0U) | (keyed ? 4U : 0U) | level;
  }
};

/// One call in flight. Times are on the monotonic clock.
struct alignas(2 * cache_line) CallRecord {
  static constexpr std::size_t room = 440;
  TENSORHOP_PER_COPY static constexpr std::size_t trace_room = 127;
  /// As `started`: its server has put it in a queue of its own, so it still counts as waiting.
  static constexpr std::int64_t set_aside = -1;
  /// The same, but no handler has seen it, so its server's death cannot be its doing.
  static constexpr std::int64_t not_begun = -2;

  [[nodiscard]] CallState state() const noexcept { return CallState(word.load()); }

  /// Whether it waits for a server, or in one.
  [[nodiscard]] bool is_waiting() const noexcept {
    const CallState now = state();
    return now.phase() == CallState::queued ||
           (now.phase() == CallState::running && started.load() < 0);
  }

  // A small answer arrives in the line that its caller is watching.
  Shared<std::uint64_t> word;
  SharedBytes<room> parcel;  // the request, and then the answer

  alignas(cache_line) Shared<std::uint64_t> attempt;  // counts the record's uses
  Shared<ParticipantId> caller;                       // of this attempt
  Shared<ParticipantId> holder;                       // whoever has reserved the record, or 0
  Shared<std::int64_t> deadline;                      // 0 if there is none
  Shared<std::int64_t> submitted;
  Shared<std::int64_t> started;  // when a server took it, if one has
  Shared<std::uint64_t> affinity;
  Shared<std::uint32_t> traits;
  Shared<BlockId> items;  // a stream's `StreamState`, from its first write on

  alignas(cache_line) Signal<4> answered;  // The server has ended the call, or written an item.
  Signal<1> emptied;                       // The caller has read an item, or abandoned the call.
  Signal<2> cancelled;                     // The caller has abandoned the call.

  /// If it is annotated, for onlookers: a size, and then the start of its trace.
  alignas(cache_line) SharedBytes<1 + trace_room> trace;
};
static_assert(sizeof(CallRecord) == 768);

/// Records come in slabs, which pass from one service to another and are never freed. So a server
/// that is late can do no more to a record than cause a needless look.
struct CallSlab {
  Shared<Owner> service;  // that service's owner, plus the slab's place among its slabs
  CallRecord records[calls_per_slab];
};
static_assert(sizeof(CallSlab) == 196'736);

/// One item's place in a stream.
struct alignas(cache_line) StreamItem {
  static constexpr std::size_t room = 248;

  Shared<std::uint64_t> sequence;  // 1 + the position of the item that it holds
  SharedBytes<room> parcel;
};
static_assert(sizeof(StreamItem) == 256);

/// The start of a stream's block. A power of two of `StreamItem`s follows it.
struct alignas(2 * cache_line) StreamState {
  Shared<std::uint64_t> read;  // how many items the caller has taken
};
static_assert(sizeof(StreamState) == 128);

}  // namespace tensorhop::detail
