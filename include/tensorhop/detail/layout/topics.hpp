#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/channels.hpp>

namespace tensorhop::detail {

/// A position in a topic's order, and a cell. Both fit one word.
struct Mark {
  static constexpr unsigned cell_bits = 13;
  static constexpr std::uint32_t no_cell = (1U << cell_bits) - 1;

  std::uint64_t position = 0;
  std::uint32_t cell = no_cell;

  static Mark unpack(std::uint64_t word) noexcept {
    return {word >> cell_bits, static_cast<std::uint32_t>(word & no_cell)};
  }
  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return position << cell_bits | cell;
  }
};

/// The place of one broadcast message.
struct alignas(cache_line) Cell {
  static constexpr std::uint64_t unused = 0;
  static constexpr std::uint64_t holding(std::uint64_t position) noexcept {
    return position * 2 + 1;
  }
  static constexpr std::uint64_t emptied_by(ParticipantId id) noexcept { return id * 2; }

  Shared<std::uint64_t> state;  // one of the three above
  SharedBytes<Slot::room> bytes;
};
static_assert(sizeof(Cell) == 256);

/// What a subscriber asked for. It changes only when one comes or goes.
struct Subscription {
  Shared<ParticipantId> participant;  // 0 if it is vacant
  Shared<std::uint32_t> depth;
  Shared<std::uint32_t> drops;  // 1 for `WhenFull::drop_oldest`
};
static_assert(sizeof(Subscription) == 16);

/// How far a subscriber has got.
struct alignas(cache_line) Cursor {
  Shared<std::uint64_t> mark;     // its next position, and the cell that it is reading
  Shared<std::uint64_t> counted;  // its first position, plus the messages that it has received
};
static_assert(sizeof(Cursor) == 64);

/// The block of a topic. More cells come in blocks of their own, which are called shelves.
struct TopicState {
  static constexpr std::uint32_t shelf_cells = 128;
  static constexpr std::uint32_t order_size = max_subscriber_depth + 8;
  /// For those who are emptying a cell, and are no subscriber.
  static constexpr std::uint32_t spare_cells = 32;
  TENSORHOP_PER_COPY static constexpr std::uint32_t max_shelves =
      (max_subscriber_depth + max_subscribers + spare_cells) / shelf_cells;
  static_assert((max_shelves + 1) * shelf_cells < Mark::no_cell);

  SharedText name;

  alignas(2 * cache_line) SharedLock send_lock;
  Shared<std::uint64_t> tail;
  Shared<std::uint64_t> room_until;  // No `block` subscriber is full before this tail.
  Shared<std::uint64_t> keep_until;  // Nothing needs dropping up to this tail.
  Shared<std::uint64_t> kept_from;   // the first position of the history, if there is one
  Shared<std::uint32_t> last_cell;   // the one that was last written, perhaps in part

  alignas(2 * cache_line) Shared<std::uint32_t> history;
  Shared<std::uint32_t> used;  // No subscription from here on has been taken.
  Shared<std::uint32_t> shelf_count;
  Shared<std::uint32_t> shelf_offsets[max_shelves];  // in units
  Shared<BlockId> shelf_blocks[max_shelves];
  Subscription subscriptions[max_subscribers];

  alignas(2 * cache_line) Signal<max_watches> filled;
  alignas(2 * cache_line) Signal<max_watches> emptied;
  alignas(2 * cache_line) Cursor cursors[max_subscribers];
  Shared<std::uint64_t> order[order_size];  // the `Mark` of 1 + each position, and of its cell
  alignas(2 * cache_line) Cell own_cells[shelf_cells];

  Signature signature;
  MembersState members;  // the broadcasters
};

}  // namespace tensorhop::detail
