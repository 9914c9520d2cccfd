#pragma once

#include <csignal>
#include <cstring>
#include <optional>
#include <tensorhop/detail/pool/shared_pool.hpp>

/// Only a worker's host learns how it ended. The host notes that in the pool, for its callers.
namespace tensorhop::detail {

/// As in "signal 9 (Killed)".
inline std::string text_of_signal(int signal) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's has a buffer for each thread
  return join({"signal ", signal, " (", ::strsignal(signal), ")"});
}

/// For each participant of the process `pid` from the id `first` on. `how` is as in `recent`.
inline void note_exit(const SharedPool& pool, std::uint64_t pid, ParticipantId first,
                      std::uint64_t how) noexcept {
  ExitsState& exits = pool.header().exits;
  for (const ParticipantSlot& slot : pool.header().participants) {
    const ParticipantId id = owner::participant_of(slot.word.load());
    if (id < first || slot.pid.load() != pid ||
        slot.pid_namespace.load() != pool.participants.own_slot().pid_namespace.load()) {
      continue;
    }
    exits.recent[exits.next.fetch_add(1) % std::size(exits.recent)].store(
        id << ExitsState::id_shift | how);
  }
}

/// As in "exited with status 3". Empty if no host has noted it.
inline std::optional<std::string> text_of_exit(const SharedPool& pool, ParticipantId id) {
  for (const Shared<std::uint64_t>& entry : pool.header().exits.recent) {
    const std::uint64_t word = entry.load();
    if (word >> ExitsState::id_shift != id) continue;
    const auto number = static_cast<int>(word % ExitsState::by_signal);
    return (word & ExitsState::by_signal) != 0 ? "was killed by " + text_of_signal(number)
                                               : join({"exited with status ", number});
  }
  return std::nullopt;
}

}  // namespace tensorhop::detail
