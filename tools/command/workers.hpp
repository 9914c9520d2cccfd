#pragma once

#include "census.hpp"

/// What a pool's seats say about its workers.
namespace tensorhop::command {

inline std::string_view state_of(const detail::Seat& seat) {
  using detail::Seat;
  const std::uint64_t life = seat.life.load();
  const bool ended = (life & Seat::evicted) != 0;
  if ((life & Seat::occupied) != 0) return seat.ready.load() != 0 ? "ready" : "starting";
  if ((life & (Seat::stopped | Seat::retired)) != 0) return ended ? "stopped" : "stopping";
  return ended ? "failed" : "exited";
}

/// The first living participant of the process that has the seat.
inline Json holder_of(const detail::Seat& seat, const detail::Attachment& pool, Census& census) {
  using namespace detail;
  std::optional<ParticipantId> first;
  pool.participants.for_each([&](ParticipantId id) {
    const ParticipantSlot& slot = pool.header().participants[slot_of(id)];
    const std::uint64_t process = std::uint64_t{slot.pid_namespace.load()} << 32 | slot.pid.load();
    if (process == seat.process.load() && id >= seat.life.load() >> Seat::flag_bits &&
        census.is_alive(id)) {
      first = std::min(id, first.value_or(id));
    }
  });
  return census.mention(first.value_or(0));
}

/// Null in a pool that has had no workers.
inline Json count_exits(const detail::Attachment& pool) {
  const detail::ExitsState& exits = pool.header().exits;
  if (exits.had_workers.load() == 0) return nullptr;
  Json counts;
  for (const char* reason :
       {"finished", "stopped", "status", "signal", "call_timeout", "start_timeout"}) {
    const std::uint64_t count = exits.counts[counts.size()].load();
    counts[reason] = count;
  }
  return counts;
}

/// It leaves out those of a host that has gone, and those that have retired and exited.
inline Json list_workers(const detail::Attachment& pool, Census& census) {
  using namespace detail;
  Json::array_t workers;
  for (std::uint32_t index = 0; index < max_seats; ++index) {
    const Seat& seat = pool.region.seat(index);
    const std::uint64_t life = seat.life.load();
    constexpr std::uint64_t departed = Seat::retired | Seat::evicted;
    if (life < std::uint64_t{1} << Seat::flag_bits || (life & departed) == departed) continue;
    const ParticipantId host = seat.host.load();
    if (host == 0 || !census.is_alive(host)) continue;
    workers.push_back(
        {{"label", read_label(pool.region, max_participants + index, seat.born.load())},
         {"group", seat.group.load() / max_participants},
         {"index", seat.index.load()},
         {"state", state_of(seat)},
         {"restarts", seat.restarts.load()},
         {"host", census.mention(host)},
         {"participant", holder_of(seat, pool, census)}});
  }
  sort_by(workers, "index");
  sort_by(workers, "group");
  return workers;
}

}  // namespace tensorhop::command
