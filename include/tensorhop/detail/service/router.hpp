#pragma once

#include <algorithm>
#include <tensorhop/detail/service/service.hpp>

namespace tensorhop::detail {

/// The calls that must go to one server in particular, and which server each key belongs to.
///
/// Each such call waits in a list at its server's desk. When a server comes or goes, the next user
/// builds all lists anew, in the order of submission. That moves the keys of a server that has gone
/// and keeps their calls in order, and it is also the repair after a death under the lock.
/// Cancelling takes no lock: it changes only the call's record.
class Router {
 public:
  /// The number that its tickets have in the place of a priority.
  static constexpr std::uint32_t queue = priority_levels;

  Router(const Service& service, RoutesState& state) noexcept
      : service_(&service), state_(&state) {}

  // Without the lock.

  /// With the cancelled calls.
  [[nodiscard]] std::size_t size() const noexcept { return state_->waiting.load(); }

  [[nodiscard]] bool is_stale() const noexcept {
    return state_->roster.load() != service_->roster() + 1;
  }

  [[nodiscard]] bool has_entry(std::uint32_t desk) const noexcept {
    return state_->lists[desk].size.load() != 0 || (size() != 0 && is_stale());
  }

  /// When the first call of that level at that desk was queued, if there is one.
  [[nodiscard]] std::optional<nanoseconds> oldest(std::uint32_t desk,
                                                  std::uint32_t level) const noexcept {
    const std::uint32_t first = state_->lists[desk].first[level].load();
    if (first == 0) return std::nullopt;
    return nanoseconds(routed(first).order.load());
  }

  // These take the lock, and do nothing if the deadline ends first.

  /// Queues a call whose record is filled in: for the server `pinned`, or else for its key's.
  [[nodiscard]] bool push(std::uint32_t call, CallState flags, ServerId pinned, Deadline& deadline,
                          OnTimeout on_timeout) const;

  /// Moves the calls on if a server has come or gone.
  bool refresh(Deadline& deadline) const;

  /// Takes the first entry of that level at that desk. Sets `call` if that was still wanted, and is
  /// now this participant's.
  [[nodiscard]] bool claim(ServerId server, std::uint32_t level, Deadline& deadline,
                           std::optional<std::uint32_t>& call) const;

 private:
  /// A key may lie in either of two groups of this many places.
  static constexpr std::uint32_t group = 16;

  [[nodiscard]] const Participants& participants() const noexcept {
    return service_->pool().participants;
  }
  /// `link` is 1 + an index.
  [[nodiscard]] RoutedCall& routed(std::uint32_t link) const noexcept {
    return state_->calls[(link - 1) % max_service_calls];
  }
  [[nodiscard]] AffinityKey& key_of(const RoutedCall& entry) const noexcept {
    return state_->keys[entry.key.load() % std::size(state_->keys)];
  }
  [[nodiscard]] std::uint64_t ticket(std::int64_t order) const noexcept {
    return Service::ticket(service_->owner(), queue, static_cast<std::uint64_t>(order));
  }

  [[nodiscard]] bool is_wanted(const RoutedCall& entry, CallState state) const;

  void put_back(std::uint32_t link) const noexcept;

  void wake(std::uint32_t desk) const noexcept;

  /// Returns the desk at which the call waits, unless there is no server for it.
  std::optional<std::uint32_t> add(std::uint32_t call, CallState flags, ServerId pinned) const;

  [[nodiscard]] std::int64_t next_order() const noexcept;

  /// A call that has no server is in no list. It is found again when the lists are rebuilt.
  std::optional<std::uint32_t> enlist(std::uint32_t link) const;

  [[nodiscard]] ServerId least_busy() const noexcept;

  [[nodiscard]] bool is_idle(const AffinityKey& key) const;

  /// The key's place; or else an unused one in its emptier group, or the idle one used longest ago.
  [[nodiscard]] AffinityKey* place_for(std::uint64_t value) const;

  /// Returns the key's index.
  std::uint32_t remember(std::uint64_t value, std::uint32_t call, std::int64_t order) const;

  [[noreturn, gnu::cold]] void fail_full(std::uint32_t limit, const char* what) const;

  void bring_up_to_date(const LockGuard& lock) const;

  [[gnu::cold]] void rebuild() const;

  const Service* service_;
  RoutesState* state_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/router_cold.ipp>
#endif
