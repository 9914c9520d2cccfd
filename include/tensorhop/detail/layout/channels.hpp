#pragma once

#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/layout/members.hpp>
#include <tensorhop/detail/layout/names.hpp>
#include <tensorhop/detail/layout/notification.hpp>
#include <tensorhop/detail/layout/participants.hpp>

namespace tensorhop::detail {

/// One message's place in a ring. A small message lies wholly in the first cache line.
struct alignas(cache_line) Slot {
  static constexpr std::size_t room = 248;

  Shared<std::uint64_t> sequence;  // 1 + the position of the message that it holds
  SharedBytes<room> bytes;
};
static_assert(sizeof(Slot) == 256);

/// The start of a channel's block. Each side's lines stay in its own core's cache.
struct RingState {
  static constexpr std::uint32_t default_depth = 64;

  SharedText name;

  alignas(2 * cache_line) SharedLock send_lock;
  Shared<std::uint64_t> tail;
  Shared<std::uint64_t> head_seen;  // by the senders, who look again only when the ring seems full

  alignas(2 * cache_line) SharedLock receive_lock;
  Shared<std::uint64_t> taken;  // is `head` + 1 while a message's leases change hands

  alignas(2 * cache_line) Shared<std::uint64_t> head;

  alignas(2 * cache_line) Shared<std::uint64_t> geometry;  // the slots' offset in units, then a
                                                           // chosen depth; else zeros
  Shared<BlockId> slots_block;                             // if they are not its own
  Shared<std::uint32_t> removed;                           // set under both locks
  Shared<std::uint32_t> temporary;

  alignas(2 * cache_line) Signal<max_watches> filled;
  alignas(2 * cache_line) Signal<max_watches> emptied;
  alignas(2 * cache_line) Slot own_slots[default_depth];
};
static_assert(sizeof(RingState) == 25'600);

struct ChannelState {
  RingState ring;
  Signature signature;
  MembersState members;
};
static_assert(sizeof(ChannelState) == 38'912);

}  // namespace tensorhop::detail
