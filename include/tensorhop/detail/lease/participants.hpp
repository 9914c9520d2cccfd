#pragma once

#include <span>
#include <tensorhop/detail/lease/process_watch.hpp>
#include <tensorhop/detail/memory/region.hpp>
#include <tensorhop/detail/os/liveness.hpp>
#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

/// Who is attached to a pool. None of it takes a lock.
///
/// A participant is dead once its liveness lock has gone, or `ProcessWatch` has seen its process
/// end. Between the second and the first it lingers: it counts as gone, but keeps its slot.
class Participants {
 public:
  explicit Participants(const Region& region) noexcept
      : region_(&region), header_(&region.header()) {}

  [[nodiscard]] ParticipantId self() const noexcept { return self_; }

  /// Locks a byte of this participant's own through `description`, and returns its offset.
  [[nodiscard]] std::uint64_t lock_new_byte(const File& description) const {
    const std::uint64_t serial = header_->joins.fetch_add(1) + 1;
    if (serial == 0 || serial >= (std::uint64_t{1} << participant_id_bits) / max_participants ||
        !description.try_lock(serial, F_WRLCK)) {
      fail_corrupt("the count of participants is wrong");
    }
    return serial;
  }

  /// Publishes the id that goes with the locked byte. It dies with this process.
  void enter(std::uint64_t serial) {
    enter_without_process(serial);
    processes_.enter(own_slot(), self_);
  }

  /// For a participant that lives as long as its lock, whichever processes hold that.
  void enter_without_process(std::uint64_t serial) {
    if (try_enter(serial)) return;
    probe_all();
    if (try_enter(serial)) return;
    fail(Errc::limit_exceeded, {region_->label(), " has its limit of ", max_participants,
                                " participants. Share one Pool object within each process."});
  }

  /// The caller holds no lease and no lock, so nothing needs sweeping.
  void leave() const noexcept {
    if (self_ != 0) slot(self_).word.fetch_or(ParticipantSlot::gone);
  }

  /// Whether it is known to have left or died. That is final.
  [[nodiscard, gnu::always_inline]] bool is_gone(ParticipantId id) const noexcept {
    return (slot(id).word.load() & ~ParticipantSlot::unannounced) != id ||
           id >> participant_id_bits != 0;  // garbage, which `probe` could never mark
  }

  /// Like `is_gone`, but asks the kernel, and records a death for everyone.
  bool probe(ParticipantId id) const noexcept;

  [[nodiscard]] bool is_gone(ParticipantId id, bool ask_kernel) const noexcept {
    return ask_kernel ? probe(id) : is_gone(id);
  }

  /// Calls `visit(id)` for each that is not known to be gone.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const ParticipantSlot& entry : slots_in_use()) {
      const std::uint64_t word = entry.word.load() & ~ParticipantSlot::unannounced;
      if (word != 0 && (word & ParticipantSlot::gone) == 0) visit(word);
    }
  }

  /// Asks the kernel about everyone. That costs by the square of their number, so it is for what is
  /// rare, such as being about to fail.
  void probe_all() const noexcept;

  /// Probes everyone, unless somebody has within the last tick. Whoever waits, or works on for
  /// long, calls this.
  [[gnu::always_inline]] void keep_watch(nanoseconds time) const noexcept {
    if (until_probe(header_->lookout.next_probe.load(), time) == over) [[unlikely]]
      take_turn_to_probe();
    watch_processes(time);
  }

  /// For an answer that a death just before it could change, and that may be asked for often. It
  /// probes at once if that takes only a few system calls, and otherwise keeps watch.
  void refresh() const noexcept {
    constexpr std::size_t few = 8;
    return slots_in_use().size() <= few ? probe_all() : keep_watch(now());
  }

  /// How long a waiter that has kept watch may sleep.
  ///
  /// Any waiter may be the only one left that can run, so each wakes by itself. One wakes in time
  /// to probe, and the others just after it, all at one moment, which costs far less than waking
  /// one by one. That one is the second to fall asleep: the first has just probed, and the work
  /// should pass on. Those of a crowd sleep through every other probe.
  [[nodiscard]] nanoseconds time_to_sleep(nanoseconds time) const noexcept {
    constexpr std::uint32_t crowd = 16;
    constexpr nanoseconds just_after = std::chrono::milliseconds(2);
    const std::uint64_t next = header_->lookout.next_probe.load();
    const nanoseconds pause = std::max(until_probe(next, time), nanoseconds(1));
    if (next % 2 != 0) return pause;
    const std::uint32_t earlier = header_->lookout.sleeps.fetch_add(1);
    return pause + (earlier == 1 ? over : just_after) + (earlier < crowd ? over : tick);
  }

  /// Rises after each death. Leases need sweeping when it has.
  [[nodiscard]] std::uint64_t deaths() const noexcept { return header_->lookout.deaths.load(); }

  /// Rises after each death and each `note_change`. Selectors then ask all their sources.
  [[nodiscard]] std::uint64_t changes() const noexcept { return header_->lookout.changes.load(); }

  /// For a rare change that may end a wait, and that no signal announces.
  void note_change() const noexcept { header_->lookout.changes.fetch_add(1); }

  [[nodiscard]] ParticipantSlot& own_slot() const noexcept { return slot(self_); }

  /// Whether a living participant has a count that is not zero.
  [[nodiscard]] bool anyone_has(Shared<std::uint16_t> ParticipantSlot::*count) const noexcept {
    bool found = false;
    for_each(
        [&](ParticipantId id) { found = found || ((slot(id).*count).load() != 0 && !probe(id)); });
    return found;
  }

  /// Says that this participant is about to leave. Of those who do so together, and then ask
  /// `anyone_stays`, at least one sees all the others.
  void announce_leaving() const noexcept { own_slot().leaving.exchange(1); }

  [[nodiscard]] bool anyone_stays() const noexcept {
    bool found = false;
    for_each(
        [&](ParticipantId id) { found = found || (slot(id).leaving.load() == 0 && !probe(id)); });
    return found;
  }

  /// Whether its process is known to have ended while its lock was still held.
  [[nodiscard]] bool lingers(ParticipantId id) const noexcept {
    const std::uint64_t word = slot(id).word.load();
    return (word & ParticipantSlot::lingering) != 0 && owner::participant_of(word) == id;
  }

  /// Whether a GPU may still be working in this arena for a participant that has died. The driver
  /// stops that work before it lets go of the address space, and the liveness lock goes only then.
  [[nodiscard]] bool may_still_write(ParticipantId id, Arena arena) const noexcept {
    return lingers(id) &&
           (on_device(arena) || (arena == Arena::payload && slot(id).pins.load() != 0));
  }

  /// Whether its pid belongs to another PID namespace than this process's.
  [[nodiscard]] bool is_foreign(ParticipantId id) const noexcept {
    return processes_.is_foreign(slot(id));
  }

  [[nodiscard]] std::uint64_t pid_of(ParticipantId id) const noexcept {
    return slot(id).pid.load();
  }

  /// " (pid 4121)", or nothing if its slot has since been reused.
  [[nodiscard]] std::string describe(ParticipantId id) const;

 private:
  /// A time that is too far ahead to be right has come.
  static nanoseconds until_probe(std::uint64_t next, nanoseconds time) noexcept {
    const nanoseconds ahead(
        static_cast<std::int64_t>(next - static_cast<std::uint64_t>(time.count())));
    return ahead > over && ahead <= 2 * tick ? std::min(ahead, tick) : over;
  }

  /// If the prober is killed or stopped, the probe is due again after a moment.
  void take_turn_to_probe() const noexcept;

  [[nodiscard]] bool holds_lock(ParticipantId id) const noexcept {
    return region_->file().is_locked(id / max_participants, 1);
  }

  void watch_processes(nanoseconds time) const noexcept {
    if (processes_.take_turn(header_->lookout, time)) [[unlikely]]
      look_at_processes();
  }

  void look_at_processes() const noexcept;

  void record_death(ParticipantId id, std::uint64_t flags) const noexcept;

  /// The end of the lock counts as one more death, so that what had to wait for it is swept.
  void end_lingering(ParticipantSlot& entry) const noexcept;

  /// Anyone may finish this for a prober that was killed or stopped. Counting twice is harmless.
  void announce_death(ParticipantSlot& entry) const noexcept;

  [[nodiscard]] ParticipantSlot& slot(ParticipantId id) const noexcept {
    return header_->participants[slot_of(id)];
  }
  [[nodiscard]] std::span<ParticipantSlot> slots_in_use() const noexcept {
    return {header_->participants, std::min(header_->slots_used.load(), max_participants)};
  }

  bool try_enter(std::uint64_t serial);

  const Region* region_;
  Header* header_;
  ParticipantId self_ = 0;
  ProcessWatch processes_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/lease/participants_cold.ipp>
#endif
