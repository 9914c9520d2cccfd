#pragma once

#include <tensorhop/detail/opening/opening.hpp>
#include <tensorhop/detail/room/trim.hpp>

/// The pool that the stand-ins make for themselves, and how its free pages go back to the system.
///
/// Whoever has dropped values calls `shed`, which trims once the free pages pass a small reserve.
/// If the pool then grows again at once, the program is using that memory over and over. So a
/// *warm spell* follows, in which the reserve is larger.
namespace tensorhop::detail {

inline constexpr std::uint64_t cold_reserve = 16 << 20;
inline constexpr std::uint64_t spared_front = 12 << 20;   // A trim leaves this much of the reserve.
inline constexpr std::uint64_t warm_reserve = 128 << 20;  // or as much as is in use
inline constexpr nanoseconds warm_spell = std::chrono::seconds(2);

/// A lean pool that suits this process's limits. Null if they leave no room for one.
inline AttachmentRef create_lean() {
  constexpr std::uint64_t step = 2 << 20;
  const std::uint64_t addresses = free_address_space();
  std::uint64_t capacity = std::min({usable_memory() / 2, addresses / 4, max_capacity});
  const std::uint64_t tables = Layout(capacity, lean_tables).payload_arena;
  const std::uint64_t file = file_size_limit();
  capacity = std::min(capacity, file - std::min(file, tables)) / step * step;
  if (capacity == 0 || address_space_for(capacity, lean_tables) - capacity > addresses / 4) {
    return AttachmentRef();
  }
  return build_pool(File::create_unnamed(), {}, {.capacity = capacity}, true);
}

/// Trims the pool if it has more free pages than its reserve. It waits for no lock. Returns how
/// long after now it should be called again, if it should.
inline std::optional<nanoseconds> shed(const Attachment& pool) {
  constexpr std::uint32_t warm = UINT32_MAX;  // in `trimmed_to`
  const auto pages = [](std::uint64_t bytes) {
    return static_cast<std::uint32_t>(bytes / Layout::page);
  };
  ReserveState& state = pool.header().reserve;
  const File& file = pool.region.file();
  const std::uint64_t committed = file.committed_bytes();
  if (committed <= cold_reserve) return std::nullopt;

  const nanoseconds time = now();
  const auto since = static_cast<std::uint64_t>(state.since.load());
  nanoseconds age(static_cast<std::int64_t>(static_cast<std::uint64_t>(time.count()) - since));
  const bool recent = age > -tick && age < warm_spell;
  if (recent && pages(committed - (cold_reserve - spared_front) / 2) > state.trimmed_to.load()) {
    state.since.store(time.count());
    state.trimmed_to.store(warm);
    age = over;
  }
  const bool is_warm = recent && state.trimmed_to.load() == warm;
  const auto again = is_warm ? std::optional(warm_spell - age) : std::nullopt;
  const auto reserve = [&](std::uint64_t used) {
    const std::uint64_t most = is_warm ? pool.region.layout().capacity / 16 : 0;
    return std::max(cold_reserve, std::min(most, std::max(warm_reserve, used)));
  };
  if (committed <= reserve(0)) return again;

  pool.participants.refresh();
  const ArenaState& arena = pool.leases.free_lists(Arena::payload).state();
  const auto unused = [&](std::uint64_t bytes) {
    return bytes - std::min(bytes, arena.used_units.load() * unit);
  };
  // Each block that is in use keeps at most two granules from being trimmed.
  const auto untrimmable = [&](std::uint64_t free) {
    return pages(std::min(free, arena.used_blocks.load() * 2 * pool.region.layout().granule));
  };
  try {
    Deadline at_once(over);
    if (const PoolLock lock{pool, at_once}) {
      pool.reclaim();
      pool.leases.take_idle();
    } else {
      return tick;
    }
    const std::uint64_t free = unused(committed);
    if (untrimmable(free) < state.untrimmable.load()) state.untrimmable.store(untrimmable(free));
    if (free <= state.untrimmable.load() * Layout::page + reserve(committed - free)) return again;
    if (!file.can_punch()) return std::nullopt;
    trim_arena(pool, Arena::payload, at_once, true, spared_front);
  } catch (const Error& error) {
    if (error.code() != Errc::timeout) throw;
    return tick;
  }
  // What others have allocated or dropped meanwhile must not pass for a piece too small to trim.
  const std::uint64_t left = file.committed_bytes();
  state.untrimmable.store(untrimmable(unused(left)));
  if (is_warm) return again;
  state.trimmed_to.store(pages(left));
  state.since.store(time.count());
  return std::nullopt;
}

}  // namespace tensorhop::detail
