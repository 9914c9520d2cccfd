#pragma once

#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/service/lane.hpp>
#include <tensorhop/detail/service/router.hpp>
#include <tensorhop/detail/service/statistics.hpp>

namespace tensorhop::detail {

constexpr std::uint32_t level_of(Priority priority) noexcept {
  return static_cast<std::uint32_t>(priority);
}

/// All the calls that wait for a service's servers: a lane for each priority, and the router. A
/// service that has only ever had plain calls has just the one lane.
class CallQueue {
 public:
  enum class Pushed : std::uint8_t { queued, full, locked_out };

  explicit CallQueue(const Service& service) noexcept : service_(&service) {}

  // For callers.

  /// Makes the blocks that `push` needs for such a call. It may wait for the pool lock.
  void prepare(CallTraits traits, ServerId pinned) const {
    if (traits.keyed || pinned != 0) {
      static_cast<void>(service_->need<RoutesState>(ServicePart::routes));
    } else if (traits.level != normal) {
      static_cast<void>(service_->need<LaneState>(part_for(traits.level)));
    }
  }

  /// Whether it goes into the lane that every service has.
  [[nodiscard]] static bool is_plain(CallTraits traits, ServerId pinned) noexcept {
    return !traits.keyed && pinned == 0 && traits.level == normal;
  }

  /// For such a call. Returns false if the lane is full.
  [[nodiscard, gnu::flatten]] bool push_plain(std::uint32_t call, CallState flags) const {
    return lane_on(service_->state().lane, normal).push(call, flags);
  }

  /// Only a routed call can be locked out.
  [[nodiscard]] Pushed push(std::uint32_t call, CallState flags, CallTraits traits, ServerId pinned,
                            Deadline& deadline, OnTimeout on_timeout) const {
    if (traits.keyed || pinned != 0) [[unlikely]] {
      const Router routes(*service_, service_->need<RoutesState>(ServicePart::routes));
      return routes.push(call, flags, pinned, deadline, on_timeout) ? Pushed::queued
                                                                    : Pushed::locked_out;
    }
    LaneState& state = traits.level == normal ? service_->state().lane
                                              : service_->need<LaneState>(part_for(traits.level));
    if (!lane_on(state, traits.level).push(call, flags)) return Pushed::full;
    if (traits.level != normal) service_->state().counts.queued_aside.fetch_add(1);
    return Pushed::queued;
  }

  /// Whether `max_queue` calls wait.
  [[nodiscard]] bool is_full() const {
    const std::uint64_t limit = service_->state().max_queue.load();
    return limit != 0 && size() >= limit && has_wanted(limit);
  }

  /// For a call that was queued, and that its caller has taken back.
  void note_withdrawal() const noexcept {
    if (service_->state().max_queue.load() == 0) return;
    service_->state().withdrawals.fetch_add(1);
    service_->state().emptied.notify_all();
  }

  // For servers.

  /// How many calls wait at the most.
  [[nodiscard]] std::size_t size() const {
    std::size_t count = 0;
    for (std::uint32_t level = 0; level < priority_levels; ++level) {
      if (const auto found = lane(level)) count += found->size();
    }
    if (const auto routes = router()) count += routes->size();
    return count;
  }

  /// Whether `claim` may find a call. It is cheap, and takes no lock.
  [[nodiscard]] bool has_entry(ServerId server) const noexcept {
    if (has_entry_for_any()) return true;
    if (!service_->has(ServicePart::routes)) [[likely]]
      return false;
    auto* routes = service_->opened<RoutesState>(ServicePart::routes);
    return routes == nullptr || Router(*service_, *routes).has_entry(desk_of(server));
  }

  /// The same, for the calls that any server may take.
  [[nodiscard]] bool has_entry_for_any() const noexcept {
    const auto has_entry_at = [this](std::uint32_t level) {
      if (!service_->has(part_for(level))) [[likely]]
        return false;
      auto* state = service_->opened<LaneState>(part_for(level));
      return state == nullptr || lane_on(*state, level).has_entry();
    };
    return lane_on(service_->state().lane, normal).has_entry() ||
           has_entry_at(level_of(Priority::high)) || has_entry_at(level_of(Priority::low));
  }

  /// Like `has_entry`, but it first skips what is known to be cancelled.
  [[nodiscard]] bool has_call(ServerId server) const;

  /// Makes the call that is next for that server this participant's, and returns its index.
  [[nodiscard]] std::optional<std::uint32_t> claim(ServerId server) {
    const auto call = service_->has_parts() ? claim_by_priority(server)
                                            : lane_on(service_->state().lane, normal).claim();
    if (service_->state().max_queue.load() != 0) service_->state().emptied.notify_all();
    return call;
  }

 private:
  static constexpr std::uint32_t normal = level_of(Priority::normal);
  /// A level that a server has passed over this often in a row gets its next turn.
  static constexpr std::uint32_t most_passes = 16;

  /// The oldest call of one level.
  struct Front {
    bool waits = false;
    bool routed = false;
  };

  static constexpr ServicePart part_for(std::uint32_t level) noexcept {
    return level < normal ? ServicePart::low_lane : ServicePart::high_lane;
  }

  [[nodiscard]] Lane lane_on(LaneState& state, std::uint32_t level) const noexcept {
    return {*service_, state, level, heads_seen_[level]};
  }

  [[nodiscard]] std::optional<Lane> lane(std::uint32_t level) const {
    LaneState* state =
        level == normal ? &service_->state().lane : service_->find<LaneState>(part_for(level));
    return state != nullptr ? std::optional(lane_on(*state, level)) : std::nullopt;
  }

  [[nodiscard]] std::optional<Router> router() const {
    auto* state = service_->find<RoutesState>(ServicePart::routes);
    return state != nullptr ? std::optional(Router(*service_, *state)) : std::nullopt;
  }

  /// Empty also if its lists are out of date, and its lock is not to be had at once.
  [[nodiscard]] std::optional<Router> current_router() const;

  /// Entries may be of cancelled calls, so this counts the records. A flood of calls that are all
  /// refused shares one count for a moment, while nothing is withdrawn.
  [[nodiscard]] bool has_wanted(std::uint64_t limit) const;

  [[nodiscard]] std::optional<std::uint32_t> claim_by_priority(ServerId server);

  const Service* service_;
  mutable std::array<std::atomic<std::uint64_t>, priority_levels> heads_seen_{};
  std::array<std::atomic<std::uint32_t>, priority_levels> passes_{};
  mutable std::atomic<nanoseconds> exact_until_{over};  // Till then every entry counts as wanted,
  mutable std::atomic<std::uint64_t> exact_at_{0};      // while there are this many withdrawals.
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/call_queue_cold.ipp>
#endif
