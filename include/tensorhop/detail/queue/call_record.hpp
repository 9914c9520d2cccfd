#pragma once

#include <tensorhop/detail/layout/calls.hpp>
#include <tensorhop/detail/lease/participants.hpp>
#include <tensorhop/detail/queue/directory.hpp>

namespace tensorhop::detail {

inline CallSlab& call_slab(const Directory& directory, std::uint32_t slab) {
  return directory.content<CallSlab>(directory.at(first_slab_anchor + slab));
}

/// A running call's leases are its server's to see to. At other times they are the caller's. A
/// stream's caller reads while its server writes, so those leases last while either is there.
inline bool attempt_has_ended(const Directory& directory, const Participants& participants,
                              Owner attempt) {
  const std::uint32_t call = owner::call_of(attempt);
  const CallRecord& record =
      call_slab(directory, call / calls_per_slab).records[call % calls_per_slab];
  for (;;) {
    const CallState state = record.state();
    const bool running = state.phase() == CallState::running;
    const bool served = running && !participants.is_gone(state.whose());
    const bool awaited =
        !state.has(CallState::abandoned) && !participants.is_gone(record.caller.load());
    if (owner::attempt(call, record.attempt.load()) != attempt) return true;
    // The state may have moved on before that death.
    if (record.word.load() != state.word()) continue;
    if (state.has(CallState::streaming)) return !served && !awaited;
    return running ? !served : !awaited || state.phase() == CallState::dropped;
  }
}

}  // namespace tensorhop::detail
