#pragma once

#include <set>
#include <tensorhop/detail/pool/labels.hpp>

#include "report.hpp"
#include "snapshot.hpp"

namespace tensorhop::command {

using ParticipantIds = std::set<detail::ParticipantId>;

/// Judges and describes each participant once. Participants are numbered from 1 in the order in
/// which they joined, and no number is used twice.
///
/// One that is not alive may have released everything and left since the snapshot was taken. It
/// counts as dead only if it was known to be gone before that.
class Census {
 public:
  /// It adds to `gone`, for the next look.
  Census(const Snapshot& snapshot, ParticipantIds& gone)
      : snapshot_(&snapshot), gone_before_(gone), gone_(&gone) {}

  /// Mentions all in the pool's table, and finds the processes of the living. The pid of a dead one
  /// may be anybody's by now.
  void take(const Processes& processes, const struct stat& file) {
    snapshot_->pool().participants.for_each([&](detail::ParticipantId id) { mention(id); });
    std::map<std::uint64_t, std::vector<Json*>> by_own_pid;
    for (auto& [number, who] : mentioned_) {
      if (who["state"] == "alive" && !who["own_pid"].is_null()) {
        by_own_pid[number_of(who["own_pid"])].push_back(&who);
      }
    }
    for (const auto& [own_pid, group] : by_own_pid) {
      const auto process = processes.identify(file, own_pid, group.size());
      if (!process) continue;
      for (Json* who : group) {
        who->update({{"pid", process->pid},
                     {"state", process->stopped ? "stopped" : "running"},
                     {"command", process->command},
                     {"program", process->program}});
      }
    }
  }

  [[nodiscard]] bool is_alive(detail::ParticipantId id) {
    const auto [known, fresh] = alive_.try_emplace(id);
    if (fresh) known->second = snapshot_->is_alive(id);
    return known->second;
  }

  /// Null for nobody, and for one that may have gone during this look.
  Json mention(detail::ParticipantId id) {
    const std::uint64_t number = id / detail::max_participants;
    if (number == 0) return nullptr;
    if (!is_alive(id) && !gone_before_.contains(id)) {
      gone_->insert(id);
      return nullptr;
    }
    if (mentioned_.contains(number)) return mentioned_[number];
    const detail::Participants& participants = snapshot_->pool().participants;
    const bool slot_is_still_its = !participants.describe(id).empty();
    const std::string_view label = read_label(snapshot_->pool().region, detail::slot_of(id), id);
    return mentioned_[number] = {
               {"number", number},
               {"pid", nullptr},
               {"own_pid", slot_is_still_its ? Json(participants.pid_of(id)) : Json()},
               {"state", is_alive(id) ? "alive" : "dead"},
               {"command", nullptr},
               {"label", label.empty() ? Json() : Json(label)},
               {"program", nullptr}};
  }

  /// Null unless it has been mentioned.
  [[nodiscard]] Json find(detail::ParticipantId id) const {
    const auto found = mentioned_.find(id / detail::max_participants);
    return found == mentioned_.end() ? Json() : found->second;
  }

  [[nodiscard]] Json all() const {
    Json all = Json::array();
    for (const auto& [number, who] : mentioned_) all.push_back(who);
    return all;
  }

 private:
  const Snapshot* snapshot_;
  ParticipantIds gone_before_;
  ParticipantIds* gone_;
  std::map<detail::ParticipantId, bool> alive_;
  std::map<std::uint64_t, Json> mentioned_;
};

}  // namespace tensorhop::command
