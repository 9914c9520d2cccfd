#pragma once

#include <algorithm>
#include <atomic>
#include <tensorhop/detail/layout/participants.hpp>
#include <tensorhop/detail/os/process_identity.hpp>
#include <tensorhop/detail/sync/deadline.hpp>

namespace tensorhop::detail {

/// The second proof of a participant's death: its process has ended.
///
/// A liveness lock goes with its address space, and a driver may hold on to that. NVIDIA's does,
/// for as long as a forked child of the dead process has its descriptor. A pid means something only
/// within one PID namespace, so the participants of each take turns to look at each other.
class ProcessWatch {
 public:
  /// Describes this process in a slot that participant `id` has just taken.
  void enter(ParticipantSlot& slot, ParticipantId id) {
    own_ = ProcessIdentity::own();
    slot.pid_namespace.store(own_.pid_namespace);
    slot.time_namespace.store(own_.time_namespace);
    slot.started.store(own_.started);
    slot.described.store(id);
    next_look_ = now() + pause;
  }

  /// Whether it falls to the caller to look at the processes of its namespace now.
  [[nodiscard]] bool take_turn(Lookout& lookout, nanoseconds time) const noexcept {
    // The time only spaces out the looks, so it is relaxed and pairs with nothing.
    if (time < next_look_.load(std::memory_order_relaxed)) [[likely]]
      return false;
    next_look_.store(time + pause, std::memory_order_relaxed);
    if (own_.pid_namespace == 0) return false;
    // Namespaces that share a word only look more often.
    Shared<std::uint64_t>& turn = lookout.looks[own_.pid_namespace % std::size(lookout.looks)];
    const std::uint64_t last = turn.load();
    const auto millisecond = static_cast<std::uint32_t>(time / std::chrono::milliseconds(1));
    const std::chrono::milliseconds since(millisecond - static_cast<std::uint32_t>(last));
    if (last >> 32 == own_.pid_namespace && since < pause) return false;
    return turn.replace(last, std::uint64_t{own_.pid_namespace} << 32 | millisecond);
  }

  /// A close look is slow, so a turn takes one at no more than one slot. The time picks it, and is
  /// scrambled first, since some clocks move in whole milliseconds.
  [[nodiscard]] static std::size_t slot_to_look_closely_at(nanoseconds time,
                                                           std::size_t count) noexcept {
    const std::uint64_t mixed = static_cast<std::uint64_t>(time.count()) * 0x9e37'79b9'7f4a'7c15;
    return (mixed >> 32) % std::max<std::size_t>(count, 8);
  }

  /// If the slot passes on meanwhile, the answer may be wrong, but then `id` has gone anyway. Only
  /// a `close` look finds an ended process whose pid is in use again.
  [[nodiscard]] bool has_ended(const ParticipantSlot& slot, ParticipantId id,
                               bool close) const noexcept {
    try {
      if (slot.described.load() != id) return false;
      const ProcessIdentity other{slot.pid.load(), slot.pid_namespace.load(),
                                  slot.time_namespace.load(), slot.started.load()};
      if (!own_.shares_pids_with(other)) return false;
      return (close || !other.seems_to_run()) && own_.has_outlived(other);
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Whether the slot's process is known to be in another PID namespace.
  [[nodiscard]] bool is_foreign(const ParticipantSlot& slot) const noexcept {
    return slot.pid_namespace.load() != own_.pid_namespace;
  }

 private:
  static constexpr nanoseconds pause = tick * 3 / 4;  // so that whoever wakes each tick looks

  ProcessIdentity own_;
  mutable std::atomic<nanoseconds> next_look_{nanoseconds::max()};
};

}  // namespace tensorhop::detail
