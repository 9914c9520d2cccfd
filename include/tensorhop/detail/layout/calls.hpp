#pragma once

#include <tensorhop/detail/layout/members.hpp>
#include <tensorhop/detail/layout/names.hpp>
#include <tensorhop/detail/sync/dirty_set.hpp>
#include <tensorhop/detail/sync/event.hpp>

namespace tensorhop::detail {

/// Where a call stands, in one word.
class CallState {
 public:
  enum Phase : std::uint8_t {
    idle,     // with the caller
    queued,   // any server may claim it
    running,  // one server has it, and the record cannot be reused while that one lives
    replied,  // these three are with the caller again
    failed,
    dropped  // cancelled or late: it has no answer
  };
  static constexpr std::uint64_t abandoned = 8;  // the caller will not look again
  static constexpr std::uint64_t watched = 16;   // the caller wants a hint in its mailbox

  explicit constexpr CallState(std::uint64_t word) noexcept : word_(word) {}

  /// `whose` is a place in a queue while it is queued, and the server from then on.
  [[nodiscard]] constexpr CallState to(Phase phase, std::uint64_t whose) const noexcept {
    return CallState(whose << 8 | (word_ & watched) | phase);
  }

  [[nodiscard]] constexpr std::uint64_t word() const noexcept { return word_; }
  [[nodiscard]] constexpr Phase phase() const noexcept { return static_cast<Phase>(word_ & 7); }
  [[nodiscard]] constexpr std::uint64_t whose() const noexcept { return word_ >> 8; }
  [[nodiscard]] constexpr bool has(std::uint64_t flag) const noexcept {
    return (word_ & flag) != 0;
  }

 private:
  std::uint64_t word_;
};

/// One call in flight.
struct alignas(cache_line) CallRecord {
  static constexpr std::size_t room = 440;

  [[nodiscard]] CallState state() const noexcept { return CallState(word.load()); }

  // A small answer arrives in the line that its caller is watching.
  Shared<std::uint64_t> word;
  SharedBytes<room> parcel;  // the request, and then the answer

  alignas(cache_line) Shared<std::uint64_t> attempt;  // counts the record's uses
  Shared<ParticipantId> caller;                       // of this attempt
  Shared<ParticipantId> holder;                       // whoever has reserved the record, or 0
  Shared<std::int64_t> deadline;                      // on the monotonic clock; 0 if there is none
  Shared<std::int64_t> started;                       // when a server took it, if one has
  Shared<std::uint32_t> seat;                         // 1 + that server's, if it is a worker
  Shared<std::uint32_t> mailbox;
  Shared<std::uint32_t> service;  // its anchor
};
static_assert(sizeof(CallRecord) == 512);

/// Records come in slabs, which are never freed.
struct CallSlab {
  CallRecord records[calls_per_slab];
};
static_assert(sizeof(CallSlab) == 65'536);

/// How servers reach one client. Like a call's record it is reused but never freed, so a late
/// server can do no more than cause a needless look.
struct Mailbox {
  [[nodiscard]] DirtySet answers() noexcept { return {words, max_calls}; }

  alignas(cache_line) Shared<ParticipantId> holder;
  Event event;
  alignas(cache_line) Shared<std::uint64_t> words[DirtySet::words_for(max_calls)];
};
static_assert(sizeof(Mailbox) == 8832);

struct ServiceState {
  SharedText name;
  Signature signature;
  MembersState members;  // its servers, as consumers

  alignas(2 * cache_line) Shared<std::uint64_t> tail;
  alignas(2 * cache_line) Shared<std::uint64_t> head;
  alignas(2 * cache_line) Event filled;
  Shared<std::uint64_t> appetite;  // calls that a server would like in flight, if it is many

  /// 1 + a position, then the index of a call's record.
  alignas(2 * cache_line) Shared<std::uint64_t> queue[max_calls];
};
static_assert(sizeof(ServiceState) == 533'504);

}  // namespace tensorhop::detail
