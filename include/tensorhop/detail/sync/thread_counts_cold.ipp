#pragma once

#include <tensorhop/detail/sync/thread_counts.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool ThreadCounts::pause() noexcept {
  if (state_ != State::apart) return state_ != State::stuck;
  gate_.store(closed);
  // A thread that takes a tally after this look finds the gate closed.
  const bool alone = std::all_of(tallies_.begin(), tallies_.end(), [](const Tally& tally) {
    return tally.thread.load() == 0 || tally.thread.load() == thread_key();
  });
  state_ = alone || impose_barrier() ? State::paused : State::stuck;
  static_cast<void>(add_up());
  return state_ == State::paused;
}

TENSORHOP_COLD void ThreadCounts::unite() noexcept {
  if (pause() && state_ == State::paused) unite_with(add_up());
}

[[gnu::noinline]] TENSORHOP_COLD std::int64_t ThreadCounts::add_up() const noexcept {
  std::int64_t sum = 0;
  for (const Tally& tally : tallies_) {
    std::int64_t word = 0;
    for (Backoff backoff; (word = tally.word.load()) % 2 != 0;) backoff.sleep(tick);
    sum += word / 2;
  }
  return sum;
}

}  // namespace tensorhop::detail
