#pragma once

#include <tensorhop/detail/basics/limits.hpp>
#include <tensorhop/detail/sync/dirty_set.hpp>
#include <tensorhop/detail/sync/event.hpp>

namespace tensorhop::detail {

/// Which sources of one selector have news, and the event that tells it to look.
struct ReadySet {
  [[nodiscard]] DirtySet ids() noexcept { return {words, max_selector_sources}; }

  /// Whether the door has had a knock that its owner has yet to answer.
  [[nodiscard]] bool has_knock() const noexcept { return turn.load() % 2 != 0; }

  alignas(cache_line) Event event;
  Event sentry;                // wakes the thread that knocks for those who cannot
  Shared<std::uint64_t> door;  // 0 if the selector has no descriptor
  Shared<std::uint64_t> turn;  // A knock makes it odd, and an answer moves it on to an even number.
  alignas(cache_line) Shared<std::uint64_t> words[DirtySet::words_for(max_selector_sources)];
};
static_assert(sizeof(ReadySet) == 17'024);

/// Asks for one id to be marked in one use of a ready set. It is never 0.
using Watch = std::uint64_t;

constexpr std::uint32_t ready_set_of(Watch watch) noexcept {
  return watch / max_selector_sources % max_selectors;
}

/// How many places of a `Signal` have a watch.
struct WatchCounts {
  Shared<std::uint32_t> live;  // too high after a death, and never too low
  Shared<std::uint32_t> used;  // no place from here on has had one
};

/// A change that can be waited for, by threads that sleep on it and by up to `N` selectors.
template <std::size_t N>
struct Signal {
  Event sleepers;
  WatchCounts counts;
  Shared<Watch> watches[N];
};
static_assert(sizeof(Signal<1>) == 32);

}  // namespace tensorhop::detail
