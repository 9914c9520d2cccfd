#pragma once

#include <cstdlib>
#include <tensorhop/detail/cuda/process.hpp>
#include <tensorhop/detail/room/allocation.hpp>

/// Plugs CUDA into the pool.
namespace tensorhop::detail::gpu {

struct Started {
  static constexpr const char* part_name = "GPUs";
  static std::uint64_t form() noexcept { return Attachment::form() + sizeof(Process); }

  std::atomic<Process*> process{nullptr};
};

/// Null until this process first uses a GPU.
inline std::atomic<Process*>& started() noexcept { return process_wide<Started>().process; }

struct NoWaits {
  static constexpr const char* part_name = "no waits";
  unsigned depth;
};

/// How many `cuda::NoWait`s this thread is inside.
inline unsigned& no_wait_depth() noexcept { return per_thread<NoWaits>().depth; }

inline Process& start() {
  Process* process = started().load();
  if (process == nullptr) [[unlikely]] {
    auto fresh = std::make_unique<Process>();
    if (started().compare_exchange_strong(process, fresh.get())) {
      process = fresh.release();
      // CUDA has registered its own handler by now, so this one runs first.
      static_cast<void>(std::atexit([] { started().load()->stop(); }));
    }
  }
  process->check_usable();
  return *process;
}

inline std::byte* region_address(Attachment& pool, Arena arena) {
  check_device_owner(pool, arena, true);
  return start().open(pool, arena);
}

inline void settle_region(const Attachment& pool, Arena arena) {
  Process* process = started().load();
  if (process != nullptr && process->usable() && no_wait_depth() == 0) process->wait(pool, arena);
}

inline std::int32_t region_index(const Attachment& pool, Arena arena) noexcept {
  try {
    return start().device_of(pool.region.device(arena));
  } catch (const std::exception&) {
    return -1;
  }
}

inline void defer_release(Attachment& pool, LeaseId lease) noexcept {
  try {
    const Arena arena = LeaseTable::arena_of(pool.leases.records()[pool.leases.block_of(lease)]);
    start().deferred().add(pool, lease, region_index(pool, arena));
  } catch (
      const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays until the process ends
  }
}

/// The device pointer to the start of a buffer.
inline std::byte* address_of(const Hold& hold) {
  Attachment& pool = *hold.attachment;
  const Record& record = pool.record_of(hold);
  const Arena arena = LeaseTable::arena_of(record);
  const std::uint64_t offset = record.offset.load();
  if (!on_device(arena) || pool.region.bytes(arena, offset, hold.size) != nullptr) {
    fail_corrupt("a buffer has changed its arena");
  }
  return region_address(pool, arena) + offset * unit;
}

inline Hold* copy_in_region(const Hold& hold, std::size_t offset, std::size_t bytes) {
  Attachment& pool = *hold.attachment;
  const std::byte* from = address_of(hold) + offset;
  const Arena arena = pool.arena_of(hold);
  Deadline deadline(pool.allocate_timeout());
  Buffer buffer = allocate_on_device(pool, arena, bytes, deadline, OnTimeout::fail);
  Hold* fresh = Access::hold(buffer);
  pool.settle(hold);
  copy(region_index(pool, arena), address_of(*fresh), from, bytes);
  check_device_owner(pool, arena, true);  // It may have gone during the copy.
  Access::disown(buffer);
  return fresh;
}

TENSORHOP_PER_COPY inline constexpr DeviceDriver own_driver{
    region_address, settle_region, region_index, defer_release, copy_in_region};
TENSORHOP_PER_COPY inline const DeviceDriver* const earlier_driver = Attachment::link(&own_driver);

}  // namespace tensorhop::detail::gpu
