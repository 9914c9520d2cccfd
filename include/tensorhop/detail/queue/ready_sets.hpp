#pragma once

#include <span>
#include <tensorhop/detail/lease/participants.hpp>
#include <tensorhop/detail/lease/waking.hpp>

namespace tensorhop::detail {

/// A pool's ready sets, and the one way to notify. None of it takes a lock.
///
/// A selector reserves a ready set, and puts a watch on each signal that it cares for. Notifying a
/// signal wakes its sleepers and marks the id of each watch. A watch stays until it is removed, so
/// a notifier that is killed or stopped hides nothing from a later one. A set is reused but never
/// freed, so a late notifier can do no more than cause a needless look.
class ReadySets {
 public:
  ReadySets(const Region& region, const Participants& participants) noexcept
      : region_(&region), participants_(&participants) {}

  /// For something that one thread can take, such as a message. If the thread that wakes leaves
  /// without it, that thread calls this again.
  template <std::size_t N>
  void notify_one(Signal<N>& signal) const noexcept {
    if (is_awaited(signal)) [[unlikely]]
      tell_one(signal);
  }

  template <std::size_t N>
  void notify_all(Signal<N>& signal) const noexcept {
    if (is_awaited(signal)) [[unlikely]]
      tell_all(signal);
  }

  /// The selectors' half of a notification, for a notifier that picks among the sleepers itself.
  template <std::size_t N>
  void mark_watchers(Signal<N>& signal) const noexcept {
    if (signal.counts.live.load() != 0) [[unlikely]]
      mark_all(signal.counts, signal.watches);
  }

  /// Look at the condition afterwards. `label` names the signal's owner if it has no place left.
  template <std::size_t N>
  void watch(Signal<N>& signal, Watch watch, std::string_view label) const {
    add(signal.counts, signal.watches, watch, label);
  }

  template <std::size_t N>
  void unwatch(Signal<N>& signal, Watch watch) const noexcept {
    for (Shared<Watch>& place : used(signal.counts, signal.watches)) {
      if (place.load() == watch) return evict(signal.counts, place, watch);
    }
  }

  /// Removes every watch, before the signal's next use.
  template <std::size_t N>
  void clear(Signal<N>& signal) const noexcept {
    if (signal.counts.live.load() == 0) return;
    for (Shared<Watch>& place : used(signal.counts, signal.watches)) {
      if (const Watch watch = place.load()) evict(signal.counts, place, watch);
    }
  }

  /// Reserves a set. The result is the watch for its id 0; add an id to it.
  [[nodiscard]] Watch reserve() const {
    for (const bool last_try : {false, true}) {
      if (last_try) participants_->probe_all();
      for (std::uint32_t index = 0; index < region_->layout().most.selectors; ++index) {
        const std::uint64_t word = holder(index).load();
        if (is_held(word)) continue;
        commit(index);
        const std::uint64_t use = (word + 1) % uses;
        if (holder(index).replace(word, participants_->self() * uses + use)) {
          return present | (use * max_selectors + index) * max_selector_sources;
        }
      }
    }
    fail(Errc::limit_exceeded,
         {region_->label(), " has its limit of ", region_->layout().most.selectors,
          " wait sets, unordered maps, ",
          "batchers and clients with callbacks. Share them between a process's threads."});
  }

  void release(Watch reserved) const noexcept {
    holder(ready_set_of(reserved)).store(use_of(reserved));
  }

 private:
  static bool is_awaited(const auto& signal) noexcept {
    if (signal.sleepers.has_sleepers()) [[unlikely]]
      return true;
    return signal.counts.live.load() != 0;
  }

  [[gnu::noinline]] void tell_one(auto& signal) const noexcept {
    signal.sleepers.notify_one();
    mark_watchers(signal);
  }

  [[gnu::noinline]] void tell_all(auto& signal) const noexcept {
    signal.sleepers.notify_all();
    mark_watchers(signal);
  }

  // A holder's word is a participant, or 0, and then the number of the set's use.
  static constexpr std::uint64_t uses = 1U << 16;
  static constexpr Watch present = Watch{1} << 63;

  static std::uint64_t use_of(Watch watch) noexcept {
    return watch / max_selector_sources / max_selectors % uses;
  }

  static std::span<Shared<Watch>> used(const WatchCounts& counts,
                                       std::span<Shared<Watch>> places) noexcept {
    return places.first(std::min<std::size_t>(counts.used.load(), places.size()));
  }

  static void evict(WatchCounts& counts, Shared<Watch>& place, Watch watch) noexcept {
    if (place.replace(watch, 0)) counts.live.fetch_add(~0U);
  }

  [[nodiscard]] Shared<std::uint64_t>& holder(std::uint32_t index) const noexcept {
    return region_->header().ready_set_holders[index];
  }

  [[nodiscard]] bool is_held(std::uint64_t word) const noexcept {
    return word >= uses && !participants_->is_gone(word / uses);
  }

  /// Whether its selector is still there.
  [[nodiscard]] bool is_current(Watch watch) const noexcept {
    const std::uint64_t word = holder(ready_set_of(watch)).load();
    return word % uses == use_of(watch) && is_held(word);
  }

  /// A set's memory is committed before it first has a holder, and stays.
  void commit(std::uint32_t index) const {
    if (holder(index).load() != 0) return;
    const std::uint64_t start = region_->layout().ready_sets + index * sizeof(ReadySet);
    const std::uint64_t first_page = start - start % Layout::page;
    region_->commit_table(first_page,
                          round_up(start + sizeof(ReadySet), Layout::page) - first_page);
  }

  [[gnu::noinline]] void mark_all(WatchCounts& counts,
                                  std::span<Shared<Watch>> places) const noexcept {
    for (Shared<Watch>& place : used(counts, places)) {
      const Watch watch = place.load();
      if (watch == 0) continue;
      if (is_current(watch)) {
        mark(*region_, watch);
      } else {
        evict(counts, place, watch);
      }
    }
  }

  void add(WatchCounts& counts, std::span<Shared<Watch>> places, Watch watch,
           std::string_view label) const {
    counts.live.fetch_add(1);
    for (const bool last_try : {false, true}) {
      if (last_try) participants_->probe_all();
      for (std::uint32_t index = 0; index < places.size(); ++index) {
        if (const Watch other = places[index].load()) {
          if (is_current(other)) continue;
          evict(counts, places[index], other);
        }
        counts.used.raise_to(index + 1);
        if (places[index].replace(0, watch)) return;
      }
    }
    counts.live.fetch_add(~0U);
    fail(Errc::limit_exceeded, {label, " is in its limit of ", places.size(),
                                " wait sets. Remove it from one of them first."});
  }

  const Region* region_;
  const Participants* participants_;
};

}  // namespace tensorhop::detail
