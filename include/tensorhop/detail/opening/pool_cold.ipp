#pragma once

#include <tensorhop/detail/opening/opening.hpp>
#include <tensorhop/detail/pool/labels.hpp>
#include <tensorhop/detail/room/trim.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

TENSORHOP_COLD Pool Pool::open(std::string_view address) {
  if (auto pool = detail::open_pool(address)) return Pool(std::move(pool));
  detail::fail(Errc::not_found,
               {"no live pool at \"", address, "\". Start the program that creates ",
                "it first, or wait for it with ", detail::ApiName{"Pool::try_open()"}, "."});
}

TENSORHOP_COLD std::optional<Pool> Pool::try_open(std::string_view address, const Wait& wait) {
  detail::Deadline deadline(wait);
  for (detail::Backoff backoff; !deadline.stopped(); backoff.sleep(deadline.left(detail::now()))) {
    if (auto pool = detail::open_pool(address)) return Pool(std::move(pool));
    if (deadline.expired()) break;
  }
  return std::nullopt;
}

TENSORHOP_COLD Buffer Pool::acquire(const Handle& handle) const {
  using namespace detail;
  Attachment& pool = inside_.checked();
  if (handle.pool != pool.region.identity().id) {
    fail(Errc::invalid_argument,
         {pool.label(), ": the handle is empty, or belongs to another pool. ",
          "Acquire it from the pool that it was allocated in."});
  }
  if (const PoolLock lock(pool);
      handle.record != 0 && handle.record < pool.leases.records().count()) {
    pool.reclaim();
    const auto block = static_cast<BlockId>(handle.record);
    const Record& record = pool.leases.records()[block];
    if (LeaseTable::arena_of(record) != Arena::system &&
        record.offset.load() * unit == handle.offset && record.bytes.load() == handle.size) {
      if (Buffer buffer = acquire_block(pool, block, handle.generation, lock)) return buffer;
    }
  }
  fail(Errc::stale_handle, {pool.label(), ": nobody holds ", Size{handle.size}, " at offset ",
                            handle.offset, " any more. Keep a buffer until its handle has been ",
                            "acquired, or send the buffer itself."});
}

TENSORHOP_COLD PoolStats Pool::stats() const {
  using namespace detail;
  const Attachment& pool = inside_.checked();
  PoolStats stats{.capacity = pool.region.layout().capacity,
                  .committed_bytes = pool.region.committed_bytes()};
  pool.participants.probe_all();
  pool.participants.for_each([&](ParticipantId) { ++stats.participants; });
  const PoolLock lock(pool);
  pool.reclaim();
  pool.leases.take_idle();
  const ArenaState& arena = pool.leases.free_lists(Arena::payload).state();
  stats.used_bytes = arena.used_units.load() * unit;
  stats.buffers = arena.used_blocks.load();
  return stats;
}

TENSORHOP_COLD Pool Pool::create(PoolOptions options) {
  detail::check_options({}, options);
  return Pool(detail::build_pool(detail::File::create_unnamed(), {}, options));
}

TENSORHOP_COLD Pool Pool::create_named(std::string_view name, const PoolOptions& options) {
  using namespace detail;
  check_pool_name(name);
  check_options(name, options);
  if (auto pool = try_create_named(std::string(name), options)) return Pool(std::move(pool));
  fail(Errc::already_exists, {pool_label(name), " exists and is in use. Use ",
                              ApiName{"Pool::open()"}, ", or choose another name."});
}

/// It goes round again only if another process has made the pool or left it meanwhile.
TENSORHOP_COLD Pool Pool::open_or_create(std::string_view name, PoolOptions options) {
  using namespace detail;
  check_pool_name(name);
  check_options(name, options);
  for (;;) {
    if (auto pool = open_pool(name, options.mode)) return Pool(std::move(pool));
    if (auto pool = try_create_named(std::string(name), options)) return Pool(std::move(pool));
  }
}

TENSORHOP_COLD Pool Pool::inherit() { return Pool(detail::inherit_pool()); }

/// "/proc/PID/fd/N#ID" for an unnamed pool. The id guards against a reused pid or descriptor.
TENSORHOP_COLD std::string Pool::address() const {
  using namespace detail;
  const Region& region = inside_.checked().region;
  if (!region.name().empty()) return region.name();
  return join({own_proc_folder(), "/fd/", region.file().descriptor(), "#", region.identity().id});
}

TENSORHOP_COLD void Pool::set_label(std::string_view label) const {
  const detail::Attachment& pool = inside_.checked();
  const detail::ParticipantId self = pool.participants.self();
  detail::write_label(pool.region, detail::slot_of(self), self, label);
}

TENSORHOP_COLD std::size_t Pool::trim() const {  // NOLINT(modernize-use-nodiscard)
  const detail::Attachment& pool = inside_.checked();
  return detail::trim(pool, detail::Deadline(pool.allocate_timeout()), true);
}

}  // namespace tensorhop
