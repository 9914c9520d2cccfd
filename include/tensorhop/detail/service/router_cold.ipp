#pragma once

#include <tensorhop/detail/service/router.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool Router::push(std::uint32_t call, CallState flags, ServerId pinned,
                                 Deadline& deadline, OnTimeout on_timeout) const {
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

TENSORHOP_COLD bool Router::refresh(Deadline& deadline) const {
  if (!is_stale()) return true;
  const LockGuard lock(state_->lock, participants(), deadline);
  if (lock) bring_up_to_date(lock);
  return static_cast<bool>(lock);
}

TENSORHOP_COLD bool Router::claim(ServerId server, std::uint32_t level, Deadline& deadline,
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

TENSORHOP_COLD bool Router::is_wanted(const RoutedCall& entry, CallState state) const {
  return state.phase() == CallState::queued && state.whose() == ticket(entry.order.load()) &&
         service_->is_awaited(service_->calls()[entry.call.load()]);
}

TENSORHOP_COLD void Router::put_back(std::uint32_t link) const noexcept {
  routed(link).order.store(0);
  routed(link).next.store(state_->unused.load());
  state_->unused.store(link);
}

TENSORHOP_COLD void Router::wake(std::uint32_t desk) const noexcept {
  auto& filled = service_->state().filled;
  if (const std::uint32_t tags = service_->state().desks[desk].tags.load()) {
    filled.sleepers.interrupt(FutexTag{tags});
  }
  service_->pool().ready_sets.mark_watchers(filled);
}

TENSORHOP_COLD std::optional<std::uint32_t> Router::add(std::uint32_t call, CallState flags,
                                                        ServerId pinned) const {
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

TENSORHOP_COLD std::int64_t Router::next_order() const noexcept {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(state_->last_order.load()) + 1);
}

TENSORHOP_COLD std::optional<std::uint32_t> Router::enlist(std::uint32_t link) const {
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

TENSORHOP_COLD ServerId Router::least_busy() const noexcept {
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

TENSORHOP_COLD bool Router::is_idle(const AffinityKey& key) const {
  if (key.waiting.load() != 0) return false;
  const CallRecord& last = service_->calls()[key.last_call.load()];
  return last.state().phase() != CallState::running || last.affinity.load() != key.key.load() ||
         !service_->is_serving(key.server.load());
}

TENSORHOP_COLD AffinityKey* Router::place_for(std::uint64_t value) const {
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

TENSORHOP_COLD std::uint32_t Router::remember(std::uint64_t value, std::uint32_t call,
                                              std::int64_t order) const {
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

TENSORHOP_COLD void Router::fail_full(std::uint32_t limit, const char* what) const {
  fail(Errc::limit_exceeded, {service_->label(), " is past its limit of ", limit, what,
                              ". Wait for some to end, or add servers."});
}

TENSORHOP_COLD void Router::bring_up_to_date(const LockGuard& lock) const {
  if (lock.needs_repair() || is_stale()) [[unlikely]]
    rebuild();
}

[[gnu::noinline]] TENSORHOP_COLD void Router::rebuild() const {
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

}  // namespace tensorhop::detail
