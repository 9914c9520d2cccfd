#pragma once

#include <array>
#include <atomic>
#include <tensorhop/detail/os/cpu.hpp>
#include <tensorhop/detail/sync/deadline.hpp>

namespace tensorhop::detail {

/// A count of references that threads change without locked instructions.
///
/// Each thread keeps a tally of its own, and nobody knows the sum, so it cannot reach zero. `pause`
/// has all use one atomic count instead, until `resume`. `unite` does so for good, and adds the
/// tallies to that count.
///
/// A thread changes its tally in a `Turn`: it marks the tally as busy, and then reads the gate.
/// `pause` closes the gate, imposes a barrier on every thread, and then waits for each busy tally.
/// So a turn either does not begin, or has ended by the time that `pause` returns. Whatever happens
/// only during a pause therefore cannot race with a turn.
class ThreadCounts {
  struct alignas(cache_line) Tally {
    std::atomic<std::uintptr_t> thread{0};
    std::atomic<std::int64_t> word{0};  // twice its count, plus 1 while it is busy
  };

 public:
  class Turn {
   public:
    explicit operator bool() const noexcept { return tally_ != nullptr; }

    /// The counted object may be gone once this has returned.
    void end(std::int64_t change) const noexcept {
      tally_->word.store(word_ + 2 * change, std::memory_order_release);  // pairs with `add_up`
    }

   private:
    friend ThreadCounts;
    Tally* tally_ = nullptr;
    std::int64_t word_ = 0;
  };

  /// It moves on at the end of each pause.
  using Phase = std::uint32_t;

  /// It starts with one reference.
  ThreadCounts() noexcept {
    if (!can_impose_barrier()) unite_with(0);
  }

  /// Test it: there is none during a pause, nor for a thread whose tally another has. A turn is
  /// brief, and does not nest.
  [[nodiscard, gnu::always_inline]] Turn begin() noexcept {
    return begin_if([](Phase phase) { return phase != closed; });
  }

  /// The same if there has been no pause since `since` was read.
  [[nodiscard, gnu::always_inline]] Turn begin(Phase since) noexcept {
    return begin_if([since](Phase phase) { return phase == since; });
  }

  [[nodiscard]] Phase phase() const noexcept { return phase_.load(); }
  [[nodiscard]] bool is_paused() const noexcept { return gate_.load() == closed; }

  /// For use outside a turn, by a caller that has a reference already.
  void increment() noexcept { count_.fetch_add(1); }

  /// For use outside a turn. Returns whether that was the last reference.
  [[nodiscard]] bool decrement() noexcept { return count_.fetch_sub(1) == 1; }

  [[nodiscard]] bool increment_unless_zero() noexcept {
    for (std::int64_t count = count_.load(); count != 0;) {
      if (count_.compare_exchange_weak(count, count + 1)) return true;
    }
    return false;
  }

  // One thread at a time calls the next three, and it has a reference.

  /// Returns false if the system has withdrawn its barrier; then the count never reaches zero.
  bool pause() noexcept;

  void resume() noexcept {
    if (state_ != State::paused) return;
    state_ = State::apart;
    gate_.store(phase_.fetch_add(2) + 2);
  }

  void unite() noexcept;

 private:
  enum class State : std::uint8_t { apart, paused, united, stuck };

  static constexpr std::int64_t unknown = std::int64_t{1} << 62;  // stands in for the tallies
  static constexpr Phase closed = 1;                              // Each phase is even.
  /// It gives 64 threads a tally each, for the usual sizes of their stacks.
  static constexpr std::uint32_t spread = 0x7'e241;

  /// It is inlined, since a call would have each turn save registers.
  [[gnu::always_inline]] static void try_to_take(Tally& tally) noexcept {
    std::uintptr_t thread = tally.thread.load();
    if (thread == 0) tally.thread.compare_exchange_strong(thread, thread_key());
  }

  [[gnu::always_inline]] Turn begin_if(auto allows) noexcept {
    const std::uintptr_t thread = thread_key();
    Tally& tally = tallies_[static_cast<std::uint32_t>(thread) * spread >> 25];
    Turn turn;
    // Only this thread writes either word once it has the tally, so they pair with nothing here.
    if (tally.thread.load(std::memory_order_relaxed) != thread) [[unlikely]] {
      try_to_take(tally);
      return turn;
    }
    const std::int64_t word = tally.word.load(std::memory_order_relaxed);
    tally.word.store(word + 1, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // pairs with the imposed barrier
    if (!allows(gate_.load())) [[unlikely]] {
      tally.word.store(word, std::memory_order_release);
      return turn;
    }
    turn.tally_ = &tally;
    turn.word_ = word;
    return turn;
  }

  /// The sum of the tallies, once no turn is under way.
  [[nodiscard]] std::int64_t add_up() const noexcept;

  void unite_with(std::int64_t sum) noexcept {
    gate_.store(closed);
    count_.fetch_add(sum - unknown);
    state_ = State::united;
  }

  std::array<Tally, 128> tallies_;
  std::atomic<Phase> phase_{0};
  std::atomic<Phase> gate_{0};  // the phase, or `closed` during a pause
  State state_ = State::apart;
  alignas(cache_line) std::atomic<std::int64_t> count_{unknown + 1};
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/sync/thread_counts_cold.ipp>
#endif
