#pragma once

#include <span>
#include <tensorhop/detail/memory/region.hpp>
#include <tensorhop/detail/os/liveness.hpp>
#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

/// Who is attached to a pool. None of it takes a lock.
class Participants {
 public:
  explicit Participants(const Region& region) noexcept
      : region_(&region), header_(&region.header()) {}

  [[nodiscard]] ParticipantId self() const noexcept { return self_; }

  /// No participant so far has an id this high, and all later ones do.
  [[nodiscard]] ParticipantId next_id() const noexcept {
    return (header_->joins.load() + 1) * max_participants;
  }

  /// Locks a byte of this participant's own through `description`, and returns its offset.
  [[nodiscard]] std::uint64_t lock_new_byte(const File& description) const {
    const std::uint64_t serial = header_->joins.fetch_add(1) + 1;
    if (serial == 0 || serial >= (std::uint64_t{1} << participant_id_bits) / max_participants ||
        !description.try_lock(serial, F_WRLCK)) {
      fail_corrupt("the count of participants is wrong");
    }
    return serial;
  }

  /// Publishes the id that goes with the locked byte.
  void enter(std::uint64_t serial) {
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
  [[nodiscard]] bool is_gone(ParticipantId id) const noexcept {
    return (slot(id).word.load() & ~ParticipantSlot::unswept) != id ||
           id >> participant_id_bits != 0;  // garbage, which `probe` could never mark
  }

  /// Like `is_gone`, but asks the kernel, and records a death for everyone.
  bool probe(ParticipantId id) const noexcept {
    if (is_gone(id)) return true;
    if (id == self_ || region_->file().is_locked(id / max_participants, 1)) return false;
    while (!is_gone(id)) {
      const std::uint64_t alive = id | (slot(id).word.load() & ParticipantSlot::unswept);
      slot(id).word.replace(alive, id | ParticipantSlot::gone | ParticipantSlot::unswept);
    }
    return true;
  }

  [[nodiscard]] bool is_gone(ParticipantId id, bool ask_kernel) const noexcept {
    return ask_kernel ? probe(id) : is_gone(id);
  }

  /// Calls `visit(id)` for each that is not known to be gone.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const ParticipantSlot& entry : slots()) {
      const std::uint64_t word = entry.word.load() & ~ParticipantSlot::unswept;
      if (word != 0 && (word & ParticipantSlot::gone) == 0) visit(word);
    }
  }

  /// Changes whenever somebody joins, leaves or is found dead.
  [[nodiscard]] std::uint64_t fingerprint() const noexcept {
    std::uint64_t mixed = 0;
    for (const ParticipantSlot& entry : slots()) {
      mixed = std::rotl(mixed ^ entry.word.load(), 23) * 0x9e37'79b9'7f4a'7c15;
    }
    return mixed;
  }

  void probe_all() const noexcept {
    for_each([this](ParticipantId id) { probe(id); });
  }

  [[nodiscard]] ParticipantSlot& own_slot() const noexcept { return slot(self_); }

  /// Whether a living participant has a count that is not zero.
  [[nodiscard]] bool anyone_has(Shared<std::uint16_t> ParticipantSlot::*count) const noexcept {
    bool found = false;
    for_each(
        [&](ParticipantId id) { found = found || ((slot(id).*count).load() != 0 && !probe(id)); });
    return found;
  }

  [[nodiscard]] std::uint64_t pid_of(ParticipantId id) const noexcept {
    return slot(id).pid.load();
  }

  /// " (pid 4121)", or nothing if its slot has since been reused.
  [[nodiscard]] std::string describe(ParticipantId id) const {
    const bool known = owner::participant_of(slot(id).word.load()) == id;
    return known ? join({" (pid ", pid_of(id), ")"}) : "";
  }

  /// Calls `sweep` if anyone has died since the last one. Only the pool lock's holder may.
  template <class Sweep>
  void sweep_once(Sweep sweep) const {
    std::array<std::uint64_t, max_participants> before;  // NOLINT: filled as far as it is read
    const std::span<ParticipantSlot> entries = slots();
    std::uint64_t flags = 0;
    for (std::size_t i = 0; i < entries.size(); ++i) flags |= before[i] = entries[i].word.load();
    if ((flags & ParticipantSlot::unswept) == 0) return;
    sweep();
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if ((before[i] & ParticipantSlot::unswept) == 0) continue;
      entries[i].word.replace(before[i], before[i] & ~ParticipantSlot::unswept);
    }
  }

 private:
  [[nodiscard]] ParticipantSlot& slot(ParticipantId id) const noexcept {
    return header_->participants[slot_of(id)];
  }
  [[nodiscard]] std::span<ParticipantSlot> slots() const noexcept {
    return {header_->participants, std::min(header_->slots_used.load(), max_participants)};
  }

  bool try_enter(std::uint64_t serial) {
    for (std::uint32_t index = 0; index < max_participants;) {
      ParticipantSlot& entry = header_->participants[index];
      const std::uint64_t word = entry.word.load();
      if (word != 0 && (word & ParticipantSlot::gone) == 0) {
        ++index;
        continue;
      }
      for (std::uint32_t used = 0; (used = header_->slots_used.load()) <= index;) {
        header_->slots_used.replace(used, index + 1);
      }
      const ParticipantId id = serial * max_participants + index;
      if (!entry.word.replace(word, id | (word & ParticipantSlot::unswept))) continue;
      entry.pid.store(own_pid());
      entry.pins.store(0);
      entry.trims.store(0);
      self_ = id;
      return true;
    }
    return false;
  }

  const Region* region_;
  Header* header_;
  ParticipantId self_ = 0;
};

}  // namespace tensorhop::detail
