#pragma once

#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

class Attachment;

/// A lease that this process owns, and how many `Buffer`s share it.
struct Hold {
  LocalCount references;  // its store publishes the rest to `LocalReferences::find`
  LeaseId lease;
  Attachment* attachment;
  std::byte* data;  // null on a device
  std::size_t size;
};

/// A place for each lease that this participant might hold, so that holding one allocates nothing.
class LocalReferences {
 public:
  explicit LocalReferences(const LeaseTable& leases)
      : leases_(&leases), holds_(leases.lease_limit()) {
    holds_.prefer_huge_pages(1U << 16, leases.records().limit());
  }

  /// `lease` is this participant's, and has been checked.
  Hold* start(Attachment* attachment, LeaseId lease, std::byte* data, std::size_t size,
              std::uint32_t references) const {
    Hold& hold = holds_[lease];
    if (hold.references.load() != 0) [[unlikely]]
      fail_corrupt("a buffer was given out while it is held");
    hold.lease = lease;
    hold.attachment = attachment;
    hold.data = data;
    hold.size = size;
    hold.references.store(references);
    if (searched_.load(std::memory_order_relaxed)) [[unlikely]]
      file(hold);
    return &hold;
  }

  /// Calls `accept(hold)` with a new reference to each hold that might contain `address`, the
  /// likely ones first, until it returns true.
  template <class Accept>
  void search(std::uintptr_t address, Accept accept) const {
    searched_.store(true, std::memory_order_relaxed);
    const auto offer = [&](LeaseId lease) {
      if (!holds_[lease].references.increment_unless_zero()) return false;
      file(holds_[lease]);
      return accept(&holds_[lease]);
    };
    for (unsigned level = level_of(0); level <= level_of(max_capacity); ++level) {
      for (std::uintptr_t back = 0; back < 3; ++back) {
        if (offer(guess(address - (back << level), level).load(std::memory_order_relaxed))) return;
      }
    }
    bool found = false;
    leases_->for_each_lease([&](LeaseId lease, Owner) { found = found || offer(lease); });
  }

 private:
  static constexpr std::size_t guess_count = std::size_t{1} << 21;

  /// Guesses are checked, so they and `searched_` are relaxed and pair with nothing.
  [[gnu::noinline]] void file(const Hold& hold) const noexcept {
    guess(reinterpret_cast<std::uintptr_t>(hold.data), level_of(hold.size))
        .store(hold.lease, std::memory_order_relaxed);
  }

  /// A buffer is filed under its start, in a grid of cells at least half its own size. So an
  /// address within it is at most two cells further on.
  static unsigned level_of(std::uint64_t size) noexcept {
    return static_cast<unsigned>(63 - std::countl_zero(size | unit));
  }
  [[nodiscard]] std::atomic<LeaseId>& guess(std::uintptr_t address, unsigned level) const noexcept {
    return guesses_[((address >> level) + std::size_t{level} * 648'059) % guess_count];
  }

  const LeaseTable* leases_;
  SparseArray<Hold> holds_;
  mutable std::atomic<bool> searched_{false};  // until then, nothing is filed
  SparseArray<std::atomic<LeaseId>> guesses_{guess_count};
};

}  // namespace tensorhop::detail
