#pragma once

#include <algorithm>
#include <bit>
#include <tensorhop/detail/basics/round_up.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

/// Which entries of a table to look at next: a bitmap with two levels of summary.
///
/// Anyone adds to it without a lock, and one thread at a time drains it. A stale or stray hint is
/// harmless, and one that a death loses is made up for by the sweep that follows every death.
class DirtySet {
 public:
  /// The words that a set takes for this many entries.
  static constexpr std::uint64_t words_for(std::uint64_t entries) noexcept {
    const std::uint64_t tops = (entries + (1U << 18) - 1) >> 18;
    return round_up(tops, 8) + 64 * tops + round_up(entries, 4096) / 64;
  }

  /// How many of those words, from the first, a set uses while no index reaches `used`.
  static constexpr std::uint64_t words_in_use(std::uint32_t entries, std::uint32_t used) noexcept {
    return round_up(top_words(entries), 8) + 64 * top_words(entries) + round_up(used, 64) / 64;
  }

  DirtySet(Shared<std::uint64_t>* words, std::uint32_t entries) noexcept
      : entries_(entries),
        tops_(words),
        middles_(tops_ + round_up(top_words(entries), 8)),
        leaves_(middles_ + 64 * top_words(entries)) {}

  /// Upwards, while `drain` clears downwards: so a bit that is seen set will still be followed.
  void add(std::uint32_t index) const noexcept {
    set(leaves_, index);
    set(middles_, index >> 6);
    set(tops_, index >> 12);
  }

  /// For a table that one summary word covers.
  [[nodiscard]] bool any() const noexcept { return tops_[0].load() != 0; }

  /// Calls `visit(index)` for each hint. No entry from `used` on has one.
  template <class Visit>
  void drain(std::uint32_t used, Visit visit) const {
    for (std::uint32_t top = 0; top < top_words(std::min(used, entries_)); ++top) {
      if (tops_[top].load() == 0) continue;
      take(tops_, top, [&](std::uint32_t middle) {
        take(middles_, middle, [&](std::uint32_t leaf) {
          if (leaf * 64 < entries_) take(leaves_, leaf, visit);
        });
      });
    }
  }

 private:
  static constexpr std::uint64_t top_words(std::uint32_t entries) noexcept {
    return (std::uint64_t{entries} + (1U << 18) - 1) >> 18;
  }

  static void set(Shared<std::uint64_t>* level, std::uint32_t index) noexcept {
    const std::uint64_t bit = std::uint64_t{1} << index % 64;
    if ((level[index / 64].load() & bit) == 0) level[index / 64].fetch_or(bit);
  }

  template <class Visit>
  static void take(Shared<std::uint64_t>* level, std::uint32_t word, const Visit& visit) {
    for (std::uint64_t bits = level[word].exchange(0); bits != 0; bits &= bits - 1) {
      visit(64 * word + static_cast<std::uint32_t>(std::countr_zero(bits)));
    }
  }

  std::uint32_t entries_;
  Shared<std::uint64_t>* tops_;
  Shared<std::uint64_t>* middles_;
  Shared<std::uint64_t>* leaves_;
};

}  // namespace tensorhop::detail
