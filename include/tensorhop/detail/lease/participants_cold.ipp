#pragma once

#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool Participants::probe(ParticipantId id) const noexcept {
  if (is_gone(id)) return true;
  if (id == self_) return false;
  if (holds_lock(id)) {
    watch_processes(now());
  } else {
    record_death(id, 0);
  }
  return is_gone(id);
}

TENSORHOP_COLD void Participants::probe_all() const noexcept {
  for_each([this](ParticipantId id) { probe(id); });
  for (ParticipantSlot& entry : slots_in_use()) {
    end_lingering(entry);
    announce_death(entry);
  }
}

TENSORHOP_COLD std::string Participants::describe(ParticipantId id) const {
  const bool known = owner::participant_of(slot(id).word.load()) == id;
  return known ? join({" (pid ", pid_of(id), ")"}) : "";
}

[[gnu::noinline]] TENSORHOP_COLD void Participants::take_turn_to_probe() const noexcept {
  constexpr nanoseconds moment = std::chrono::milliseconds(5);
  Lookout& lookout = header_->lookout;
  const std::uint64_t next = lookout.next_probe.load();
  const nanoseconds time = now();
  const std::uint64_t under_way = static_cast<std::uint64_t>((time + moment).count()) | 1;
  if (until_probe(next, time) != over || !lookout.next_probe.replace(next, under_way)) return;
  probe_all();
  lookout.sleeps.store(0);
  lookout.next_probe.replace(under_way, static_cast<std::uint64_t>((time + tick).count()) / 2 * 2);
}

[[gnu::noinline]] TENSORHOP_COLD void Participants::look_at_processes() const noexcept {
  const std::size_t chosen = ProcessWatch::slot_to_look_closely_at(now(), slots_in_use().size());
  for_each([&](ParticipantId id) {
    if (!processes_.has_ended(slot(id), id, slot_of(id) == chosen)) return;
    record_death(id, holds_lock(id) ? ParticipantSlot::lingering : 0);
  });
}

TENSORHOP_COLD void Participants::record_death(ParticipantId id,
                                               std::uint64_t flags) const noexcept {
  while (!is_gone(id)) {
    const std::uint64_t alive = id | (slot(id).word.load() & ParticipantSlot::unannounced);
    slot(id).word.replace(alive, id | flags | ParticipantSlot::gone | ParticipantSlot::unannounced);
  }
  announce_death(slot(id));
}

TENSORHOP_COLD void Participants::end_lingering(ParticipantSlot& entry) const noexcept {
  const std::uint64_t word = entry.word.load();
  if ((word & ParticipantSlot::lingering) == 0 || holds_lock(owner::participant_of(word))) return;
  entry.word.replace(word, (word & ~ParticipantSlot::lingering) | ParticipantSlot::unannounced);
}

TENSORHOP_COLD void Participants::announce_death(ParticipantSlot& entry) const noexcept {
  const std::uint64_t word = entry.word.load();
  if ((word & ParticipantSlot::unannounced) == 0) return;
  header_->lookout.deaths.fetch_add(1);
  note_change();
  entry.word.replace(word, word & ~ParticipantSlot::unannounced);
}

TENSORHOP_COLD bool Participants::try_enter(std::uint64_t serial) {
  for (std::uint32_t index = 0; index < max_participants;) {
    ParticipantSlot& entry = header_->participants[index];
    const std::uint64_t word = entry.word.load();
    const bool left = (word & ParticipantSlot::gone) != 0;
    if (word != 0 && (!left || (word & ParticipantSlot::lingering) != 0)) {
      ++index;
      continue;
    }
    header_->slots_used.raise_to(index + 1);
    const ParticipantId id = serial * max_participants + index;
    if (!entry.word.replace(word, id | (word & ParticipantSlot::unannounced))) continue;
    self_ = id;
    entry.pid.store(own_pid());
    entry.pins.store(0);
    entry.trims.store(0);
    entry.adders.store(0);
    entry.leaving.store(0);
    return true;
  }
  return false;
}

}  // namespace tensorhop::detail
