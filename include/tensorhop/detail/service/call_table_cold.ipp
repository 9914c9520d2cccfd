#pragma once

#include <tensorhop/detail/service/call_table.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD std::optional<std::uint32_t> CallTable::reserve_in(std::uint32_t place,
                                                                  std::uint32_t start) const {
  const auto index = slab_at(place);
  for (std::uint32_t look = 0; index && look < calls_per_slab; ++look) {
    const std::uint32_t call = *index * calls_per_slab + (start + look) % calls_per_slab;
    if (try_reserve(call)) return call;
  }
  return std::nullopt;
}

[[gnu::noinline]] TENSORHOP_COLD std::optional<std::uint32_t> CallTable::reserve_vacant(
    std::uint32_t start) const {
  if (const std::uint64_t deaths = pool_->participants.deaths();
      own_->deaths_seen.load() != deaths) {
    for (std::uint32_t place = 0; place < ServiceSlabs::most; ++place) {
      if (slab_at(place)) mark_vacant(place);
    }
    own_->deaths_seen.store(deaths);
  }
  for (std::uint32_t word = 0; word < std::size(own_->vacant); ++word) {
    for (std::uint64_t bits = own_->vacant[word].load(); bits != 0; bits &= bits - 1) {
      const std::uint32_t place = 64 * word + static_cast<std::uint32_t>(std::countr_zero(bits));
      if (const auto call = reserve_in(place, start)) return call;
      // It looks once more, for a record that was released while the bit was still set.
      own_->vacant[word].fetch_and(~(std::uint64_t{1} << place % 64));
      if (const auto call = reserve_in(place, start)) {
        mark_vacant(place);
        return call;
      }
    }
  }
  return std::nullopt;
}

[[gnu::noinline]] TENSORHOP_COLD std::uint32_t CallTable::search(std::uint32_t start,
                                                                 std::string_view label) const {
  pool_->participants.keep_watch(roughly_now());
  for (bool probed = false;;) {
    if (const auto call = reserve_vacant(start)) return *call;
    const bool at_own_limit = !free_place();
    if (!at_own_limit && add_slab()) {
      start = 0;
    } else if (!std::exchange(probed, true)) {
      pool_->participants.refresh();
    } else {
      fail(Errc::limit_exceeded, {at_own_limit ? label : pool_->label(), " has its limit of ",
                                  at_own_limit ? max_service_calls : max_calls,
                                  " calls in flight. Get or drop some futures, or use map()."});
    }
  }
}

TENSORHOP_COLD std::optional<std::uint32_t> CallTable::free_place() const {
  for (std::uint32_t place = 0; place < ServiceSlabs::most; ++place) {
    if (!slab_at(place)) return place;
  }
  return std::nullopt;
}

TENSORHOP_COLD std::optional<std::uint32_t> CallTable::spare_slab() const {
  const auto is_free = [this](const CallRecord& record) {
    return !is_held(record.holder.load()) && !in_service(record.state());
  };
  for (std::uint32_t index = 0; index < slab_count(pool_->header()); ++index) {
    const Owner service = slab(index).service.load();
    const bool first = service % ServiceSlabs::most == 0;
    if (place_of(index) || (first && service != 0 && pool_->directory.is_current(service))) {
      continue;
    }
    if (std::ranges::all_of(slab(index).records, is_free)) return index;
  }
  return std::nullopt;
}

TENSORHOP_COLD bool CallTable::add_slab() const {
  for (Buffer fresh;; fresh = allocate_system(*pool_, sizeof(CallSlab))) {
    const PoolLock lock(*pool_);
    const auto place = free_place();
    if (!place) return true;
    std::optional<std::uint32_t> index = spare_slab();
    if (const std::uint32_t count = slab_count(pool_->header()); !index) {
      if (count == max_calls / calls_per_slab) return false;
      if (!fresh) continue;
      if (!pool_->directory.at(first_slab_anchor + count)) {  // Its maker may have died here.
        pool_->make_room_for_leases(1);
        bind_named(*pool_, fresh, pool_->directory.prepare(first_slab_anchor + count));
      }
      pool_->header().call_slabs.store(count + 1);
      index = count;
    }
    own_->indices[*place].store(static_cast<std::uint16_t>(*index));
    slab(*index).service.store(service_ + *place);
    mark_vacant(*place);
    return true;
  }
}

}  // namespace tensorhop::detail
