#pragma once

#include <set>
#include <tensorhop/detail/pool/labels.hpp>

#include "report.hpp"
#include "snapshot.hpp"

namespace tensorhop::command {

using ParticipantIds = std::set<detail::ParticipantId>;

/// Judges each participant once, and lists in the report every one that is mentioned.
///
/// One that is not alive may have released everything and left since the snapshot was taken. It
/// counts as dead only if it was known to be gone before that.
class Census {
 public:
  /// It adds to `gone`, for the next look.
  Census(const Snapshot& snapshot, Report& report, ParticipantIds& gone)
      : snapshot_(&snapshot), report_(&report), gone_before_(gone), gone_(&gone) {}

  [[nodiscard]] bool is_alive(detail::ParticipantId id) {
    const auto [known, fresh] = alive_.try_emplace(id);
    if (fresh) known->second = snapshot_->is_alive(id);
    return known->second;
  }

  /// Empty for nobody, and for one that may have gone during this look.
  std::optional<ParticipantNumber> mention(detail::ParticipantId id) {
    const ParticipantNumber number = id / detail::max_participants;
    if (number == 0) return std::nullopt;
    if (!is_alive(id) && !gone_before_.contains(id)) {
      gone_->insert(id);
      return std::nullopt;
    }
    const auto [place, fresh] = report_->participants.try_emplace(number);
    if (fresh) {
      const detail::Participants& participants = snapshot_->pool().participants;
      place->second.state = is_alive(id) ? "alive" : "dead";
      const bool slot_is_still_its = !participants.describe(id).empty();
      if (slot_is_still_its) place->second.own_pid = participants.pid_of(id);
      const std::string_view label = read_label(snapshot_->pool().region, detail::slot_of(id), id);
      if (!label.empty()) place->second.label = label;
    }
    return number;
  }

  /// Finds the processes of the living. The pid of a dead one may be anybody's by now.
  void identify(const Processes& processes, const struct stat& file) const {
    std::map<std::uint64_t, std::vector<Participant*>> by_own_pid;
    for (auto& [number, participant] : report_->participants) {
      if (participant.state == "alive" && participant.own_pid) {
        by_own_pid[*participant.own_pid].push_back(&participant);
      }
    }
    for (const auto& [own_pid, group] : by_own_pid) {
      const auto process = processes.identify(file, own_pid, group.size());
      if (!process) continue;
      for (Participant* participant : group) {
        participant->state = process->stopped ? "stopped" : "running";
        participant->pid = process->pid;
        participant->command = process->command;
        participant->program = process->program;
      }
    }
  }

 private:
  const Snapshot* snapshot_;
  Report* report_;
  ParticipantIds gone_before_;
  ParticipantIds* gone_;
  std::map<detail::ParticipantId, bool> alive_;
};

}  // namespace tensorhop::command
