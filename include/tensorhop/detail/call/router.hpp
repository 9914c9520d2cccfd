#pragma once

#include <algorithm>
#include <tensorhop/detail/call/service.hpp>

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
                          OnTimeout on_timeout) const {
    std::optional<std::uint32_t> desk;
    {
      const LockGuard lock(state_->lock, service_->pool().participants, deadline);
      if (on_timeout == OnTimeout::fail) lock.require(participants(), service_->label());
      if (!lock) return false;
      bring_up_to_date(lock);
      desk = add(call, flags, pinned);
    }
    if (desk) wake(*desk);
    return true;
  }

  /// Moves the calls on if a server has come or gone.
  bool refresh(Deadline& deadline) const {
    if (!is_stale()) return true;
    const LockGuard lock(state_->lock, participants(), deadline);
    if (lock) bring_up_to_date(lock);
    return static_cast<bool>(lock);
  }

  /// Takes the first entry of that level at that desk. Sets `call` if that was still wanted, and is
  /// now this participant's.
  [[nodiscard]] bool claim(ServerId server, std::uint32_t level, Deadline& deadline,
                           std::optional<std::uint32_t>& call) const {
    const LockGuard lock(state_->lock, participants(), deadline);
    if (!lock) return false;
    bring_up_to_date(lock);
    RouteList& list = state_->lists[desk_of(server)];
    const std::uint32_t first = list.first[level].load();
    if (first == 0 || !service_->is_serving(server)) return service_->is_serving(server);
    RoutedCall& entry = routed(first);
    if (entry.order.load() == 0) fail_corrupt("a routed call is both queued and unused");
    CallRecord& record = service_->calls()[entry.call.load()];
    if (const CallState state = record.state(); is_wanted(entry, state)) {
      const CallState mine = state.to(CallState::running, participants().self());
      if (record.word.replace(state.word(), mine.word())) call = entry.call.load() % max_calls;
    }
    list.first[level].store(entry.next.load());
    list.size.decrease(1);
    state_->waiting.decrease(1);
    if (entry.pinned.load() == 0) key_of(entry).waiting.decrease(1);
    put_back(first);
    return true;
  }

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

  [[nodiscard]] bool is_wanted(const RoutedCall& entry, CallState state) const {
    return state.phase() == CallState::queued && state.whose() == ticket(entry.order.load()) &&
           service_->is_awaited(service_->calls()[entry.call.load()]);
  }

  void put_back(std::uint32_t link) const noexcept {
    routed(link).order.store(0);
    routed(link).next.store(state_->unused.load());
    state_->unused.store(link);
  }

  void wake(std::uint32_t desk) const noexcept {
    auto& filled = service_->state().filled;
    if (const std::uint32_t tags = service_->state().desks[desk].tags.load()) {
      filled.sleepers.interrupt(FutexTag{tags});
    }
    service_->pool().ready_sets.mark_watchers(filled);
  }

  /// Returns the desk at which the call waits, unless there is no server for it.
  std::optional<std::uint32_t> add(std::uint32_t call, CallState flags, ServerId pinned) const {
    CallRecord& record = service_->calls()[call];
    // There are as many entries as the service has records, so at least one is no longer wanted.
    if (state_->unused.load() == 0 && state_->used.load() >= max_service_calls) rebuild();
    const std::int64_t order = std::max(record.submitted.load(), next_order());
    state_->last_order.store(order);
    const std::uint32_t key = pinned == 0 ? remember(record.affinity.load(), call, order) : 0;
    std::uint32_t link = state_->unused.load();
    if (link != 0) {
      state_->unused.store(routed(link).next.load());
    } else {
      if (state_->used.load() >= max_service_calls) fail_full(max_service_calls, " routed calls");
      link = state_->used.load() + 1;
      state_->used.store(link);
    }
    RoutedCall& entry = routed(link);
    entry.pinned.store(pinned);
    entry.key.store(key);
    entry.call.store(call);
    entry.level.store(CallTraits::unpack(record.traits.load()).level);
    record.word.store(flags.to(CallState::queued, ticket(order)).word());
    entry.order.store(order);
    service_->state().counts.queued_aside.fetch_add(1);
    return enlist(link);
  }

  [[nodiscard]] std::int64_t next_order() const noexcept {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(state_->last_order.load()) + 1);
  }

  /// A call that has no server is in no list. It is found again when the lists are rebuilt.
  std::optional<std::uint32_t> enlist(std::uint32_t link) const {
    RoutedCall& entry = routed(link);
    ServerId server = entry.pinned.load();
    if (server == 0) {
      AffinityKey& key = key_of(entry);
      key.waiting.increase(1);
      // Only a rebuild moves a key with calls in a list, or a later call could pass those.
      if (key.waiting.load() == 1 && !service_->is_serving(key.server.load())) {
        key.server.store(least_busy());
      }
      server = key.server.load();
    }
    state_->waiting.fetch_add(1);
    if (!service_->is_serving(server)) return std::nullopt;
    RouteList& list = state_->lists[desk_of(server)];
    const std::uint32_t level = entry.level.load() % priority_levels;
    entry.next.store(0);
    (list.first[level].load() == 0 ? list.first[level] : routed(list.last[level].load()).next)
        .store(link);
    list.last[level].store(link);
    list.size.fetch_add(1);  // It pairs with the look of a server that is going to sleep.
    return desk_of(server);
  }

  [[nodiscard]] ServerId least_busy() const noexcept {
    const std::uint32_t desks = service_->desks_used();
    ServerId best = 0;
    std::uint64_t least = ~std::uint64_t{0};
    for (std::uint32_t look = 0; look < desks && least != 0; ++look) {
      const std::uint32_t index = (state_->next_desk.load() + look) % desks;
      const Desk& desk = service_->state().desks[index];
      const ServerId server = desk.server.load();
      const std::uint64_t load =
          std::uint64_t{desk.running.load()} + state_->lists[index].size.load();
      if (!service_->is_serving(server) || load >= least) continue;
      best = server;
      least = load;
    }
    state_->next_desk.store(desk_of(best) + 1);
    return best;
  }

  [[nodiscard]] bool is_idle(const AffinityKey& key) const {
    if (key.waiting.load() != 0) return false;
    const CallRecord& last = service_->calls()[key.last_call.load()];
    return last.state().phase() != CallState::running || last.affinity.load() != key.key.load() ||
           !service_->is_serving(key.server.load());
  }

  /// The key's place; or else an unused one in its emptier group, or the idle one used longest ago.
  [[nodiscard]] AffinityKey* place_for(std::uint64_t value) const {
    AffinityKey* vacant = nullptr;
    AffinityKey* oldest = nullptr;
    std::uint32_t most_vacant = 0;
    std::uint64_t mixed = value;
    for (int choice = 0; choice < 2; ++choice) {
      mixed = (mixed ^ mixed >> 31 ^ 1) * 0x9e37'79b9'7f4a'7c15;
      mixed = (mixed ^ mixed >> 29) * 0x9e37'79b9'7f4a'7c15;
      const std::size_t start = (mixed >> 32) * group % std::size(state_->keys);
      std::uint32_t vacancies = 0;
      for (AffinityKey& key : std::span(state_->keys + start, group)) {
        if (key.used.load() == 0) {
          if (++vacancies > most_vacant) std::tie(vacant, most_vacant) = std::pair(&key, vacancies);
        } else if (key.key.load() == value) {
          return &key;
        } else if ((oldest == nullptr || key.used.load() < oldest->used.load()) && is_idle(key)) {
          oldest = &key;
        }
      }
    }
    return vacant != nullptr ? vacant : oldest;
  }

  /// Returns the key's index.
  std::uint32_t remember(std::uint64_t value, std::uint32_t call, std::int64_t order) const {
    AffinityKey* key = place_for(value);
    if (key == nullptr) {
      rebuild();  // Cancelled calls may be all that keeps some keys.
      key = place_for(value);
      if (key == nullptr) fail_full(max_affinity_keys, " affinity keys with calls in flight");
    }
    if (key->used.load() == 0 || key->key.load() != value) {
      key->used.store(0);
      key->key.store(value);
      key->server.store(0);
    }
    key->last_call.store(call);
    key->used.store(order);
    return static_cast<std::uint32_t>(key - state_->keys);
  }

  [[noreturn, gnu::cold]] void fail_full(std::uint32_t limit, const char* what) const {
    fail(Errc::limit_exceeded, {service_->label(), " is past its limit of ", limit, what,
                                ". Wait for some to end, or add servers."});
  }

  void bring_up_to_date(const LockGuard& lock) const {
    if (lock.needs_repair() || is_stale()) [[unlikely]]
      rebuild();
  }

  [[gnu::cold, gnu::noinline]] void rebuild() const {
    const std::uint64_t roster = service_->roster();
    state_->roster.store(0);
    const std::uint32_t used = std::min(state_->used.load(), max_service_calls);
    std::vector<std::pair<std::int64_t, std::uint32_t>> wanted;
    wanted.reserve(used);
    state_->unused.store(0);
    for (std::uint32_t link = used; link != 0; --link) {
      const RoutedCall& entry = routed(link);
      const ServerId pinned = entry.pinned.load();
      if (key_of(entry).waiting.load() != 0) key_of(entry).waiting.store(0);
      // The caller of a pinned call sees for itself that its server has gone.
      if (entry.order.load() != 0 && (pinned == 0 || service_->is_serving(pinned)) &&
          is_wanted(entry, service_->calls()[entry.call.load()].state())) {
        wanted.emplace_back(entry.order.load(), link);
      } else {
        put_back(link);
      }
    }
    for (RouteList& list : std::span(state_->lists, service_->desks_used())) {
      for (auto& first : list.first) first.store(0);
      list.size.store(0);
    }
    std::sort(wanted.begin(), wanted.end());
    // The count stays above 0 meanwhile, so that the servers know that there is work for them.
    const std::uint32_t before = state_->waiting.load();
    for (const auto& [order, link] : wanted) enlist(link);
    state_->waiting.decrease(before);
    state_->roster.exchange(roster + 1);
    if (!wanted.empty()) service_->pool().ready_sets.notify_all(service_->state().filled);
  }

  const Service* service_;
  RoutesState* state_;
};

}  // namespace tensorhop::detail
