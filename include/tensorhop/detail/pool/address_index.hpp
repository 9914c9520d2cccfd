#pragma once

#include <bit>
#include <mutex>
#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/detail/os/mapping.hpp>

namespace tensorhop::detail {

/// Which of this process's leases might cover an address.
///
/// A buffer is filed under its start, in a grid of cells more than half its own size. So an address
/// within it is at most two cells further on. Each cell has a list. Releasing a lease costs nothing
/// here: it leaves its list when it is filed again, or when a search finds that it has gone.
class AddressIndex {
 public:
  enum class Answer : std::uint8_t { found, other, gone };

  AddressIndex(LeaseId limit, bool born_locked)
      : lists_(list_count, born_locked), links_(limit, born_locked) {}

  static std::uint64_t bytes_for(std::uint64_t leases) noexcept {
    return list_count * sizeof(LeaseId) + leases * sizeof(Link);
  }

  [[gnu::noinline]] void file(LeaseId lease, const std::byte* data, std::size_t size) noexcept {
    const auto level = static_cast<unsigned>(63 - std::countl_zero(size | unit));
    LeaseId& first = list_for(reinterpret_cast<std::uintptr_t>(data) >> level, level);
    const std::lock_guard locked(mutex_);
    levels_ |= std::uint64_t{1} << level;
    unlink(lease);
    links_[lease] = {&first, first};
    if (first != 0) links_[first].referrer = &links_[lease].next;
    first = lease;
  }

  /// Asks `offer(lease)` about each candidate. Returns whether one was `found`.
  template <class Offer>
  bool search(std::uintptr_t address, Offer offer) {
    const std::lock_guard locked(mutex_);
    for (std::uintptr_t back = 0; back < 3; ++back) {
      for (std::uint64_t levels = levels_; levels != 0; levels &= levels - 1) {
        const auto level = static_cast<unsigned>(std::countr_zero(levels));
        for (LeaseId next = list_for((address >> level) - back, level); next != 0;) {
          const LeaseId lease = std::exchange(next, links_[next].next);
          const Answer answer = offer(lease);
          if (answer == Answer::found) return true;
          if (answer == Answer::gone) unlink(lease);
        }
      }
    }
    return false;
  }

 private:
  static constexpr std::size_t list_count = std::size_t{1} << 21;

  struct Link {
    LeaseId* referrer;  // null if it is in no list
    LeaseId next;
  };

  [[nodiscard]] LeaseId& list_for(std::uintptr_t cell, unsigned level) const noexcept {
    return lists_[(cell + std::size_t{level} * 648'059) % list_count];
  }

  void unlink(LeaseId lease) const noexcept {
    Link& link = links_[lease];
    if (link.referrer == nullptr) return;
    *link.referrer = link.next;
    if (link.next != 0) links_[link.next].referrer = link.referrer;
    link = {};
  }

  std::mutex mutex_;
  std::uint64_t levels_ = 0;  // the sizes of cell that have been used
  SparseArray<LeaseId> lists_;
  SparseArray<Link> links_;
};

}  // namespace tensorhop::detail
