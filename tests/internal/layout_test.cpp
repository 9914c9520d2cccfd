// Pins what processes of different builds must agree on. If a figure here has to change, raise
// `layout_version` with it.

#include <cstddef>
#include <string>
#include <vector>

#include "support/tensors.hpp"

namespace layout {
namespace {

using namespace hop::detail;

struct Figure {
  const char* name;
  std::uint64_t actual;
  std::uint64_t pinned;
};

#define FIGURE(expression, pinned) \
  { #expression, expression, pinned }
#define SIZE(Type, pinned) \
  { "sizeof " #Type, sizeof(Type), pinned }
#define AT(Type, member, pinned) \
  { #Type "::" #member, offsetof(Type, member), pinned }

constexpr Layout small(1 << 20);
constexpr Layout largest(max_capacity);

// clang-format off
constexpr Figure figures[] = {
    FIGURE(layout_version, 5), FIGURE(pool_magic, 0x504f4852534e4554),
    FIGURE(hash_of("Tensor"), 0xcb42b9cdc2ad49e4), FIGURE(unit, 256), FIGURE(bucket_of(1000), 190),
    FIGURE(owner::participant(1025), 0x4000000000000401),
    FIGURE(owner::position(owner::anchored(2, 3), 4), 0x80000001800a0004),
    FIGURE(owner::attempt(5, 6), 0xc000000000180005),
    FIGURE(CallState(16).to(CallState::replied, 7).word(), 1811), FIGURE(first_slab_anchor, 3456),
    FIGURE(anchor_count, 4480),

    SIZE(TopicState, 108672), SIZE(Cell, 256), SIZE(Subscription, 16), SIZE(Cursor, 64),
    AT(TopicState, send_lock, 256), AT(TopicState, history, 384), AT(TopicState, subscriptions, 672),
    AT(TopicState, cursors, 13312), AT(TopicState, order, 29696), AT(TopicState, own_cells, 62592),
    AT(TopicState, members, 95624), AT(RingState, temporary, 656), AT(NameIndex, left, 16944),

    SIZE(Identity, 40), AT(Identity, magic, 0), AT(Identity, version, 8), AT(Identity, named, 12),
    AT(Identity, lean, 14), AT(Header, reserve, 304), FIGURE(Layout(1 << 30, lean_tables).payload_arena, 29360128),
    AT(Identity, id, 16), AT(Identity, capacity, 24), AT(Identity, allocate_timeout, 32),

    SIZE(Header, 270912), AT(Header, exits, 270400), AT(ExitsState, recent, 56), AT(Header, identity, 0), AT(Header, room, 448),
    AT(Header, joins, 256),
    AT(Header, slots_used, 264), AT(Header, call_slabs, 268), AT(Header, seats_changed, 272),
    AT(Header, sweep_wanted, 288), AT(Header, lock, 320),
    AT(Header, records, 344), AT(Header, records_committed, 360), AT(Header, remembered, 364),
    AT(Header, further_count, 368), AT(Header, further_committed, 372),
    AT(Header, further_live, 392), AT(Header, further_added, 380), AT(Header, touched_units, 400),
    AT(Header, anchor_serial, 408), AT(Header, arenas, 66048), AT(Header, participants, 130560),
    FIGURE(small.seats, 524288), FIGURE(small.labels, 655360), AT(Header, anchors, 155136), AT(Header, devices, 244352),

    AT(Header, lookout, 64), AT(Header, deaths_swept, 336), AT(Header, ready_set_holders, 245824),

    SIZE(Lookout, 192), AT(Lookout, deaths, 0), AT(Lookout, changes, 8), AT(Lookout, next_probe, 16),
    AT(Lookout, sleeps, 64), SIZE(SharedLock, 16), AT(SharedLock, heir, 8),

    SIZE(ReadySet, 17024), AT(ReadySet, words, 64), SIZE(Signal<1>, 32), AT(Signal<1>, counts, 16),
    AT(Signal<1>, watches, 24), FIGURE(small.ready_sets, 69664768),

    SIZE(RoomState, 65600), AT(RoomState, used, 4), AT(RoomState, tickets, 8), AT(RoomState, first, 16),
    AT(RoomState, waiters, 64), SIZE(RoomWaiter, 64), AT(RoomWaiter, ticket, 8), AT(RoomWaiter, units, 16),
    AT(RoomWaiter, seen, 24), AT(RoomWaiter, watch, 32), AT(RoomWaiter, arena, 40),
    AT(RoomWaiter, called, 44), AT(RoomWaiter, event, 48),

    SIZE(ParticipantSlot, 48), AT(ParticipantSlot, word, 0), AT(ParticipantSlot, pid, 8),
    AT(ParticipantSlot, pins, 12), AT(ParticipantSlot, trims, 14),
    AT(ParticipantSlot, pid_namespace, 16), AT(ParticipantSlot, time_namespace, 20),
    AT(ParticipantSlot, started, 24), AT(ParticipantSlot, described, 32), AT(ParticipantSlot, leaving, 42),

    SIZE(Seat, 128), AT(Seat, host, 0), AT(Seat, born, 8), AT(Seat, life, 16), AT(Seat, group, 24),
    AT(Seat, ready, 92), AT(Seat, serving, 96), AT(Seat, answered, 100), AT(Seat, stopping, 48),
    AT(Seat, heir, 32), AT(Seat, outlived, 40), AT(Seat, outlived_before, 44), AT(Seat, index, 52),
    AT(Seat, restarts, 56), AT(Seat, process, 64), AT(Seat, busy_since, 80), AT(Seat, has_calls, 88),
    AT(Seat, owned_from, 72), AT(Seat, drops, 104), AT(Seat, asked, 112),

    SIZE(Anchor, 16), AT(Anchor, word, 0), AT(Anchor, hash, 8),

    SIZE(ArenaState, 4032), AT(ArenaState, first, 0), AT(ArenaState, used_blocks, 4),
    AT(ArenaState, used_units, 8), AT(ArenaState, words, 16), AT(ArenaState, bits, 24),
    AT(ArenaState, buckets, 144), AT(ArenaState, passed_units, 3984), AT(ArenaState, hold_until, 3992),

    SIZE(Record, 64), AT(Record, owner, 0), AT(Record, state, 8), AT(Record, offset, 16),
    AT(Record, units, 24), AT(Record, bytes, 32), AT(Record, next, 40), AT(Record, previous, 44),
    AT(Record, list_next, 48), AT(Record, list_previous, 52), AT(Record, further, 56),
    AT(Record, keeper, 60), AT(Record, arena, 62),

    SIZE(FurtherLease, 16), AT(FurtherLease, owner, 0), AT(FurtherLease, block, 8),
    AT(FurtherLease, next_added, 12),

    SIZE(RingState, 25600), AT(RingState, name, 0), AT(RingState, send_lock, 256),
    AT(RingState, tail, 272), AT(RingState, head_seen, 280), AT(RingState, receive_lock, 384),
    AT(RingState, taken, 400), AT(RingState, head, 512), AT(RingState, filled, 768),
    AT(RingState, emptied, 4992), AT(RingState, geometry, 640), AT(RingState, removed, 652),
    AT(RingState, own_slots, 9216),

    SIZE(Slot, 256), AT(Slot, sequence, 0), AT(Slot, bytes, 8),

    SIZE(MembersState, 13008), AT(MembersState, status, 0), AT(MembersState, arrivals, 8), AT(MembersState, departures, 24),
    AT(MembersState, reviewed, 32), AT(MembersState, counts, 40), AT(MembersState, taken, 80),
    AT(MembersState, departed, 336), AT(MembersState, drops, 8912),
    AT(MembersState, words, 720), AT(MembersState, losses, 56), AT(MembersState, failed, 464),

    SIZE(Signature, 264), AT(Signature, text, 0), AT(Signature, hash, 256),

    SIZE(ChannelState, 38912), AT(ChannelState, ring, 0), AT(ChannelState, signature, 25600),
    AT(ChannelState, members, 25864),

    SIZE(PublicationState, 520), AT(PublicationState, name, 0),
    AT(PublicationState, signature, 256),

    SIZE(ServiceState, 585088), AT(ServiceState, name, 0), AT(ServiceState, signature, 256),
    AT(ServiceState, members, 520), AT(ServiceState, parts, 13568), AT(ServiceState, removed, 13580),
    AT(ServiceState, roster, 13584), AT(ServiceState, appetite, 13592), AT(ServiceState, max_queue, 13600),
    AT(ServiceState, emptied, 13696), AT(ServiceState, slabs, 13824), AT(ServiceState, counts, 14464),
    AT(ServiceState, desks, 15360), AT(ServiceState, declared, 39936), AT(ServiceState, filled, 56320),
    AT(ServiceState, lane, 60544), AT(LaneState, head, 128), AT(LaneState, entries, 256),
    AT(ServiceCounts, queue_time, 128), AT(ServiceCounts, run_time, 360), AT(ServiceCounts, batch_sizes, 592),
    AT(ServiceState, models, 31744),

    SIZE(RoutesState, 3174528), AT(RoutesState, lock, 64), AT(RoutesState, lists, 128),
    AT(RoutesState, calls, 28800), AT(RoutesState, keys, 2125952),

    SIZE(CallRecord, 768), AT(CallRecord, trace, 640), AT(CallRecord, word, 0), AT(CallRecord, parcel, 8),
    AT(CallRecord, attempt, 448), AT(CallRecord, caller, 456), AT(CallRecord, holder, 464),
    AT(CallRecord, deadline, 472), AT(CallRecord, submitted, 480), AT(CallRecord, started, 488),
    AT(CallRecord, affinity, 496), AT(CallRecord, traits, 504), AT(CallRecord, items, 508),
    AT(CallRecord, answered, 512), AT(CallRecord, emptied, 568), AT(CallRecord, cancelled, 600),
    AT(CallSlab, records, 128), SIZE(StreamState, 128), SIZE(StreamItem, 256),

    FIGURE(small.granule, 65536), FIGURE(small.record_limit, 528384),
    FIGURE(small.further_hints, 338560), FIGURE(small.granule_bits, 480448),
    FIGURE(small.records, 1114112), FIGURE(small.further, 51838976),
    FIGURE(small.system_arena, 104857600), FIGURE(small.payload_arena, 373293056),
    FIGURE(small.size, 374341632),

    FIGURE(largest.granule, 2097152), FIGURE(largest.record_limit, 2621440),
    FIGURE(largest.further_hints, 603840), FIGURE(largest.granule_bits, 745728),
    FIGURE(largest.records, 1441792), FIGURE(largest.further, 253100032),
    FIGURE(largest.system_arena, 306184192), FIGURE(largest.payload_arena, 574619648),
    FIGURE(largest.size, 1100086247424),
};
// clang-format on

#undef FIGURE
#undef SIZE
#undef AT

TEST(Layout, HasThePinnedFigures) {
  for (const Figure& figure : figures) EXPECT_EQ(figure.actual, figure.pinned) << figure.name;
}

/// The start of the slot that the message is sent in, as hexadecimal digits.
template <class T>
std::string parcel_of(const hop::Pool& pool, T message) {
  Attachment& attachment = attachment_of(pool);
  Outgoing out(attachment, "test", message);
  Deadline deadline(attachment.allocate_timeout());
  EXPECT_TRUE(out.prepare(Transfer::move, Slot::room, deadline, OnTimeout::fail));
  std::array<std::byte, Slot::room> slot{};
  out.write(slot.data(), attachment.self());
  ParcelHead head{};
  std::memcpy(&head, slot.data(), sizeof head);
  std::string digits;
  for (const std::byte byte : std::span(slot).first(head.size)) {
    digits += "0123456789abcdef"[std::to_integer<unsigned>(byte >> 4)];
    digits += "0123456789abcdef"[std::to_integer<unsigned>(byte) % 16];
  }
  return digits;
}

// clang-format off
TEST(Layout, ParcelsHaveThePinnedBytes) {
  const hop::Pool pool = support::small_pool();
  const hop::Buffer first = pool.allocate(512);  // record 1; record 2 is the system arena's
  EXPECT_EQ(parcel_of(pool, hop::Tensor(pool, "ab", hop::DType::float32, {2, 3})),
            "01000000" "2600" "0000"                  // one reference, 38 bytes, not spilled
            "03000000" "02000000" "1800000000000000"  // lease, offset, 24 bytes
            "0d" "01" "02" "02"                       // dtype, writable, rank, name
            "02000000" "03000000" "6162");

  const hop::Pool second = support::small_pool();
  hop::Tensor tail = hop::Tensor(second, "", hop::DType::int16, {4}).slice(0, 1, 4).read_only();
  EXPECT_EQ(parcel_of(second, std::move(tail)),
            "01000000" "3400" "0000"
            "01000000" "00000000" "0800000000000000"
            "02" "10" "01" "00"                       // general, so 64 bits each:
            "0300000000000000" "0100000000000000" "0200000000000000");  // extent, stride, offset

  using Plain = std::tuple<bool, std::string, std::optional<std::int16_t>, std::vector<char>>;
  EXPECT_EQ(parcel_of(pool, Plain{true, "x", -2, {'y'}}),
            "00000000" "1e00" "0000"
            "01" "0100000000000000" "78" "01" "feff" "0100000000000000" "79");

  EXPECT_EQ(parcel_of(support::small_pool(), std::string(1000, 'x')),
            "01000000" "1800" "0100"                  // spilled into a block of 1,016 bytes
            "01000000" "00000000" "f803000000000000");
}
// clang-format on

struct Sample {
  enum class Split : std::uint8_t { train, test } split{};
  hop::Tensor image;
  std::optional<std::string> label;

  static auto fields(auto& self) { return std::tie(self.split, self.image, self.label); }
};

TEST(Layout, SignaturesHaveThePinnedText) {
  EXPECT_EQ(signature_of<Sample>(), "(uint8, Tensor, string?)");
  EXPECT_EQ((signature_of<std::tuple<bool, char, long, float, std::monostate>>()),
            "(boolean, char, int64, float32, ())");
  EXPECT_EQ((signature_of<std::vector<std::array<double, 3>>>()), "float64[3][]");
  EXPECT_EQ((signature_of<std::pair<hop::Handle, hop::TensorDescriptor>>()),
            "(Handle, TensorDescriptor)");
  EXPECT_EQ((service_signature<hop::Bundle, hop::Buffer>()), "Bundle -> Buffer");
}

}  // namespace
}  // namespace layout
