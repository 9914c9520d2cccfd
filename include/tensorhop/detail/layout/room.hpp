#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/notification.hpp>

namespace tensorhop::detail {

/// A request that waits for room in an arena.
struct alignas(cache_line) RoomWaiter {
  Shared<ParticipantId> participant;  // 0 if the entry is unused
  Shared<std::uint64_t> ticket;       // lower is older
  Shared<std::uint64_t> units;
  Shared<std::int64_t> seen;  // when it last looked
  Shared<Watch> watch;        // of the selector that waits in place of a thread, or 0
  Shared<std::uint32_t> arena;
  Shared<std::uint32_t> called;  // not 0 once it should try again
  Event event;
};
static_assert(sizeof(RoomWaiter) == 64);

/// Those who wait for room. Every release reads the first line, which changes only while an arena
/// is full.
struct alignas(cache_line) RoomState {
  [[nodiscard]] bool has_waiters(Arena arena) const noexcept {
    return (arenas.load() >> static_cast<unsigned>(arena) & 1) != 0;
  }

  Shared<std::uint32_t> arenas;  // a bit for each that has a first waiter
  Shared<std::uint32_t> used;    // no entry from here on is in use
  Shared<std::uint64_t> tickets;
  Shared<std::uint16_t> first[arena_count];  // 1 + the index of the oldest that runs, or 0
  RoomWaiter waiters[max_room_waiters];
};
static_assert(sizeof(RoomState) == 64 + 64 * max_room_waiters);

}  // namespace tensorhop::detail
