#pragma once

#include <algorithm>
#include <list>
#include <tensorhop/detail/cuda/deferred.hpp>
#include <tensorhop/detail/opening/pinning.hpp>

namespace tensorhop::detail::gpu {

static_assert(sizeof(DeviceRegion::uuid) == sizeof(Uuid));
static_assert(sizeof(DeviceRegion::handle) == sizeof(cudaIpcMemHandle_t));

/// What this process has on its GPUs. All its attachments share it, because a process cannot open
/// a handle that it made itself. It is never destroyed.
class Process {
 public:
  /// Whether CUDA may be called: not in a forked child, nor once the runtime may have shut down.
  [[nodiscard]] bool usable() const noexcept { return !birthplace_.inherited() && !exiting_; }

  void check_usable() const {
    if (birthplace_.inherited()) {
      fail(Errc::forked, {"this process came through fork() from one that had used CUDA, so it ",
                          "cannot use a GPU. Fork sooner, or start it with Workers."});
    }
    if (exiting_) fail(Errc::closed, {"this process is exiting. Use the GPU before main() ends."});
  }

  [[nodiscard]] const Uuid& uuid_of(int device) const {
    if (device < 0 || static_cast<std::size_t>(device) >= uuids_.size()) {
      fail(Errc::invalid_argument,
           {"there is no GPU ", device, ": this process sees ", uuids_.size(),
            ", counted from 0. Check CUDA_VISIBLE_DEVICES."});
    }
    return uuids_[static_cast<std::size_t>(device)];
  }

  /// This process's number for a region's GPU; -1 if it does not see it.
  [[nodiscard]] int device_of(const DeviceRegion& region) const noexcept {
    for (std::size_t device = 0; device < uuids_.size(); ++device) {
      if (std::memcmp(region.uuid.data(), &uuids_[device], sizeof(Uuid)) == 0) {
        return static_cast<int>(device);
      }
    }
    return -1;
  }

  /// Allocates memory that `pool` owns. It is listed here before any thread can find it there.
  cudaIpcMemHandle_t create(Attachment& pool, int device, std::uint64_t bytes) {
    const std::lock_guard guard(mutex_);
    join(pool);
    const OnDevice current(device);
    std::list<Window> fresh(1);
    Window& window = fresh.front();
    check(cudaMalloc(&window.base, bytes),
          {pool.label(), ": cannot reserve ", Size{bytes}, " on GPU ", device});
    if (const cudaError_t status = cudaIpcGetMemHandle(&window.handle, window.base);
        !worked(status)) {
      worked(cudaFree(window.base));
      fail_cuda(status, {pool.label(), ": cannot share the memory of GPU ", device});
    }
    window.pool = id_of(pool);
    window.owner = pool.participants.self();
    window.device = device;
    window.own = true;
    windows_.splice(windows_.end(), fresh);
    return window.handle;
  }

  /// Closes the regions of dead owners in which nothing is left, so that their memory can be had.
  void tidy(Attachment& pool) {
    pool.participants.probe_all();
    Deadline brief(over);
    if (const PoolLock lock{pool, brief}) pool.reclaim();
    const std::lock_guard guard(mutex_);
    join(pool);
    close_unused(pool);
  }

  /// Undoes a `create` whose handle nobody has seen.
  void discard(const cudaIpcMemHandle_t& handle) noexcept {
    const std::lock_guard guard(mutex_);
    windows_.remove_if([&](const Window& window) {
      return std::memcmp(&window.handle, &handle, sizeof handle) == 0 && window.close();
    });
  }

  /// The address of a region in which the caller holds a block.
  std::byte* open(Attachment& pool, Arena arena) {
    const std::lock_guard guard(mutex_);
    join(pool);
    const Window* window = find(pool, arena);
    if (window == nullptr) window = &import_region(pool, arena);
    return static_cast<std::byte*>(window->base);
  }

  /// Waits for this process's work on a region's GPU, if it has the region open.
  void wait(const Attachment& pool, Arena arena) {
    std::unique_lock guard(mutex_);
    const Window* window = find(pool, arena);
    if (window == nullptr) return;
    const int device = window->device;
    guard.unlock();
    const OnDevice current(device);
    check(deferred_.synchronize(device),
          {pool.label(), ": cannot finish the work on GPU ", device});
  }

  [[nodiscard]] DeferredReleases& deferred() noexcept { return deferred_; }

  void pin(Attachment& pool, int device) {
    const std::uint64_t bytes = round_up(pool.region.layout().capacity, Layout::page);
    check_can_pin(bytes, pool.label());
    pin_payload(pool);
    bool kept = false;
    const ScopeExit undo([&] {
      if (!kept) unpin_payload(pool);
    });
    const std::lock_guard guard(mutex_);
    Member& member = join(pool);
    if (member.pinned_on != -1) return;
    const OnDevice current(device);
    check(cudaHostRegister(payload_of(pool), bytes, cudaHostRegisterPortable),
          {pool.label(), ": cannot pin its ", Size{bytes}});
    member.pinned_on = device;
    kept = true;
  }

  /// Runs at exit, before the runtime shuts down. Static tensors are released later still, so this
  /// is the last chance to wait for the work on them.
  void stop() noexcept {
    if (!usable()) return;
    const std::lock_guard guard(mutex_);
    for (const Window& window : windows_) {
      quietly_on(window.device, [&] { return finish_work(window.device); });
    }
    exiting_ = true;
  }

 private:
  /// A region, as this process has it open.
  struct Window {
    std::uint64_t pool = 0;
    ParticipantId owner = 0;
    cudaIpcMemHandle_t handle{};
    void* base = nullptr;
    int device = 0;
    bool own = false;
    LivenessLock in_use;  // keeps the owner from freeing it

    [[nodiscard]] bool shows(const DeviceRegion& region) const noexcept {
      return owner == region.owner.load() &&
             std::memcmp(&handle, region.handle.data(), sizeof handle) == 0;
    }

    [[nodiscard]] bool close() const noexcept {
      quietly_on(device, [this] { return own ? cudaFree(base) : cudaIpcCloseMemHandle(base); });
      return true;
    }
  };

  /// An attachment that has used a GPU.
  struct Member {
    const Attachment* pool;
    int pinned_on = -1;
  };

  static std::uint64_t id_of(const Attachment& pool) noexcept { return pool.region.identity().id; }
  static void* payload_of(const Attachment& pool) noexcept { return pool.region.payload(); }

  /// Whoever has an owner's memory open read-locks this byte of the pool's file. It lies past those
  /// of the participants.
  static std::uint64_t byte_for(ParticipantId owner) noexcept {
    return std::uint64_t{1} << participant_id_bits | owner;
  }

  Member& join(Attachment& pool) {
    const auto found = std::ranges::find(members_, &pool, &Member::pool);
    if (found != members_.end()) return *found;
    members_.reserve(members_.size() + 1);
    // It is armed last, since a failure here would run `leave` under the mutex.
    const auto farewell = std::make_shared<Farewell>();
    pool.keep(farewell);
    farewell->process = this;
    farewell->pool = &pool;
    return members_.emplace_back(Member{&pool});
  }

  struct Farewell {
    Process* process = nullptr;
    const Attachment* pool = nullptr;

    ~Farewell() {
      if (process != nullptr) process->leave(*pool);
    }
  };

  void leave(const Attachment& pool) noexcept {
    const std::lock_guard guard(mutex_);
    const auto member = std::ranges::find(members_, &pool, &Member::pool);
    const int pinned_on = member->pinned_on;
    members_.erase(member);
    if (exiting_) return;
    if (pinned_on != -1) {
      quietly_on(pinned_on, [&] { return cudaHostUnregister(payload_of(pool)); });
    }
    close_unused(pool);
  }

  [[nodiscard]] const Window* find(const Attachment& pool, Arena arena) const noexcept {
    for (const Window& window : windows_) {
      if (window.pool == id_of(pool) && window.shows(pool.region.device(arena))) return &window;
    }
    return nullptr;
  }

  const Window& import_region(const Attachment& pool, Arena arena) {
    close_unused(pool);
    const DeviceRegion& region = pool.region.device(arena);
    std::list<Window> fresh(1);
    Window& window = fresh.front();
    window.pool = id_of(pool);
    window.owner = region.owner.load();
    window.device = device_of(region);
    std::memcpy(&window.handle, region.handle.data(), sizeof window.handle);
    if (window.device == -1) {
      fail(Errc::not_found, {pool.label(), ": the tensor is on ", uuid_text(region.uuid.data()),
                             ", which this process does not see. Add it to CUDA_VISIBLE_DEVICES."});
    }
    // An owner leaves and then looks for this lock, so one of the two sees the other.
    window.in_use.take(pool.region.file(), [&](const File& own) {
      return own.try_lock(byte_for(window.owner), F_RDLCK);
    });
    check_device_owner(pool, arena, true);

    const OnDevice current(window.device);
    const cudaError_t status =
        cudaIpcOpenMemHandle(&window.base, window.handle, cudaIpcMemLazyEnablePeerAccess);
    if (!worked(status)) fail_to_open(pool, arena, status);
    windows_.splice(windows_.end(), fresh);
    return window;
  }

  [[noreturn, gnu::cold]] static void fail_to_open(const Attachment& pool, Arena arena,
                                                   cudaError_t status) {
    check_device_owner(pool, arena, true);
    const ParticipantId owner = pool.region.device(arena).owner.load();
    if (pool.participants.is_foreign(owner) && !is_fatal(status)) {
      fail(Errc::incompatible,
           {pool.label(), ": cannot open the GPU memory of its owner, which is in another PID ",
            "namespace: ", cudaGetErrorString(status), ". CUDA needs them in one: use docker run ",
            "--pid, or shareProcessNamespace in a pod."});
    }
    if (pool.participants.pid_of(owner) == own_pid() && !is_fatal(status)) {
      fail(Errc::incompatible,
           {pool.label(), ": its GPU memory was reserved by a part of this process that was ",
            "built for another standard library. Build both with one, in the same mode."});
    }
    fail_cuda(status, {pool.label(), ": cannot open the GPU memory of its owner",
                       pool.participants.describe(owner)});
  }

  /// Closes what this process can no longer refer to. To free memory that another process has open
  /// is undefined, so that stays.
  void close_unused(const Attachment& pool) noexcept {
    const bool attached = std::ranges::any_of(
        members_, [&](const Member& member) { return member.pool->same_pool(pool); });
    windows_.remove_if([&](const Window& window) {
      if (window.pool != id_of(pool) || (attached && may_have_blocks(pool, window))) return false;
      if (window.own && pool.region.file().is_locked(byte_for(window.owner), 1)) return false;
      return window.close();
    });
  }

  static bool may_have_blocks(const Attachment& pool, const Window& window) noexcept {
    if (!pool.participants.is_gone(window.owner)) return true;
    for (auto index = static_cast<std::size_t>(Arena::first_device); index < arena_count; ++index) {
      if (window.shows(pool.region.device(static_cast<Arena>(index)))) {
        return pool.header().arenas[index].used_blocks.load() != 0;
      }
    }
    return false;
  }

  const Birthplace birthplace_;
  const std::vector<Uuid> uuids_ = visible_devices();
  std::atomic<bool> exiting_{false};
  std::mutex mutex_;  // a buffer may be released under a pool's lock, so take none under this
  std::list<Window> windows_;
  std::vector<Member> members_;
  DeferredReleases deferred_;
};

}  // namespace tensorhop::detail::gpu
