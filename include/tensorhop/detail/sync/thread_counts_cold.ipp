#pragma once

#include <tensorhop/detail/sync/thread_counts.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool ThreadCounts::unite() noexcept {
  Mode mode = mode_.load();
  if (mode == Mode::apart && mode_.compare_exchange_strong(mode, Mode::uniting)) add_up();
  for (Backoff backoff; (mode = mode_.load()) == Mode::uniting;) backoff.sleep(tick);
  return mode == Mode::united;
}

[[gnu::noinline]] TENSORHOP_COLD void ThreadCounts::add_up() noexcept {
  // A thread that takes a tally after this look sees the new mode.
  const bool alone = std::all_of(tallies_.begin(), tallies_.end(), [](const Tally& tally) {
    return tally.thread.load() == 0 || tally.thread.load() == thread_key();
  });
  if (!alone && !impose_barrier()) return mode_.store(Mode::stuck);
  std::int64_t sum = 0;
  for (const Tally& tally : tallies_) {
    std::int64_t word = 0;
    for (Backoff backoff; (word = tally.word.load()) % 2 != 0;) backoff.sleep(tick);
    sum += word / 2;
  }
  unite_with(sum);
}

}  // namespace tensorhop::detail
