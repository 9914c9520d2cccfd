#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/stamp.hpp>
#include <tensorhop/detail/mailbox/robust_mutex.hpp>
#include <tensorhop/detail/sync/event.hpp>

/// What a mailbox's file holds: a head, and then the log.
namespace tensorhop::detail {

/// The name of the file, which /proc shows.
inline constexpr const char* mailbox_file_name = "tensorhop-queue";

/// One part of a message. Without a lease, its bytes are in the log.
struct Enclosure {
  std::uint64_t size;
  std::uint64_t place;  // in the pool's file
  LeaseId lease;
  std::uint32_t is_value;
};
static_assert(sizeof(Enclosure) == 24);

/// How a message begins in the log. Its enclosures follow, then its own bytes, and then those of
/// the enclosures that have no lease. `bytes` counts both.
struct Envelope {
  static constexpr std::uint64_t withdrawn = std::uint64_t{1} << 62;  // in `tag`

  std::uint64_t tag, weight, enclosures, bytes;

  [[nodiscard]] std::uint64_t size() const noexcept {
    return sizeof(Envelope) + enclosures * sizeof(Enclosure) + bytes;
  }
};
static_assert(sizeof(Envelope) == 32);

struct LogState {
  std::uint64_t first, end;  // offsets in the log
  std::uint64_t count, weight, unfinished, removed;
};
static_assert(sizeof(LogState) == 48);

/// Its plain members are written before another process has it.
struct MailboxHead {
  Stamp stamp;  // Other builds read it, so it stays first.
  RobustMutex mutex;
  Event arrived, left, finished;
  std::array<LogState, 2> states;
  Shared<std::uint64_t> current;
  std::uint64_t max_count, max_weight;
  Shared<std::uint64_t> freed, reached;  // the part of the log that may have pages
  std::uint64_t pool, serial;            // the pool's id or 0, and the keeper's byte
  Shared<Owner> keeper;
  Shared<bool> polled, in_doubt;
  Shared<std::uint32_t> written;    // how much of the log's mapped front has pages for good
  Shared<std::uint64_t> held_back;  // messages that a sender has yet to put, for `tensorhop show`
  SharedBytes<64> label;
  std::array<Shared<std::uint64_t>, 8192> taken;  // the last tag that each reader took
};
static_assert(sizeof(MailboxHead) == 65984);

}  // namespace tensorhop::detail
