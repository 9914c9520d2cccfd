#pragma once

#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

struct SharedLock {
  Shared<ParticipantId> holder;  // or 0
  Shared<std::int64_t> heir;     // when the waiter whose turn is next began to wait, or 0
};
static_assert(sizeof(SharedLock) == 16);

struct ParticipantSlot {
  static constexpr std::uint64_t gone = std::uint64_t{1} << 63;
  /// Someone died in this slot, and the count of deaths may not say so yet.
  static constexpr std::uint64_t unannounced = std::uint64_t{1} << 62;
  /// Its process has ended, but something still holds its address space, and so its liveness lock.
  static constexpr std::uint64_t lingering = std::uint64_t{1} << 61;

  Shared<std::uint64_t> word;   // an id and the flags
  Shared<std::uint32_t> pid;    // in its own PID namespace
  Shared<std::uint16_t> pins;   // while anyone has pinned the payload, nobody trims it
  Shared<std::uint16_t> trims;  // that are under way
  Shared<std::uint32_t> pid_namespace;
  Shared<std::uint32_t> time_namespace;
  Shared<std::uint64_t> started;
  Shared<ParticipantId> described;  // whose process the pid and the three words above describe
  Shared<std::uint16_t> adders;     // its threads that are adding a further lease without the lock
  Shared<std::uint16_t> leaving;    // 1 once nobody may count on it to keep the pool
};
static_assert(sizeof(ParticipantSlot) == 48);

/// What the pool has learnt of deaths, and when it asks the kernel next.
struct Lookout {
  Shared<std::uint64_t> deaths;
  Shared<std::uint64_t> changes;     // deaths, and other changes that no signal announces
  Shared<std::uint64_t> next_probe;  // on the monotonic clock; odd while a probe is under way
  alignas(cache_line) Shared<std::uint32_t> sleeps;  // that have begun since the last probe
  Shared<std::uint64_t> looks[15];  // a PID namespace, and the millisecond of the last look at it
};
static_assert(sizeof(Lookout) == 192);

}  // namespace tensorhop::detail
