#pragma once

#include <tensorhop/detail/cuda/driver.hpp>
#include <tensorhop/tensor.hpp>

/// Regions, and the tensors in them.
namespace tensorhop::detail::gpu {

/// CUDA serves other sizes from larger blocks, and a handle would share the whole block.
inline constexpr std::uint64_t region_granule = 2 << 20;

/// The pool's live region on a GPU; failing that, a dead one.
inline std::optional<Arena> find_region(const Attachment& pool, const Uuid& uuid) noexcept {
  std::optional<Arena> found;
  for (auto index = static_cast<std::size_t>(Arena::first_device); index < arena_count; ++index) {
    const DeviceRegion& region = pool.region.device(static_cast<Arena>(index));
    const ParticipantId owner = region.owner.load();
    if (owner == 0 || std::memcmp(region.uuid.data(), &uuid, sizeof uuid) != 0) continue;
    found = static_cast<Arena>(index);
    if (!pool.participants.probe(owner)) break;
  }
  return found;
}

inline void refuse_second_region(const Attachment& pool, const Uuid& uuid, int device) {
  const std::optional<Arena> arena = find_region(pool, uuid);
  if (!arena) return;
  const ParticipantId owner = pool.region.device(*arena).owner.load();
  if (pool.participants.is_gone(owner)) return;
  fail(Errc::already_exists,
       {pool.label(), " has ", Size{pool.region.size_of(*arena)}, " on GPU ", device,
        " already, from one process", pool.participants.describe(owner),
        ". Reserve once for each GPU: every process can allocate there."});
}

inline void reserve(Attachment& pool, std::uint64_t bytes, int device) {
  if (bytes == 0 || bytes > max_capacity) {
    fail(Errc::invalid_argument, {pool.label(), ": cannot reserve ", Size{bytes}, " on a GPU. Ask ",
                                  "for more than 0, and at most ", Size{max_capacity}, "."});
  }
  bytes = round_up(bytes, region_granule);
  Process& process = start();
  const Uuid& uuid = process.uuid_of(device);
  refuse_second_region(pool, uuid, device);
  process.tidy(pool);

  const cudaIpcMemHandle_t handle = process.create(pool, device, bytes);
  bool added = false;
  const ScopeExit undo([&] {
    if (!added) process.discard(handle);
  });
  add_device_region(pool, bytes, [&](DeviceRegion& region) {
    refuse_second_region(pool, uuid, device);
    region.index.store(device);
    region.uuid.write(0, &uuid, sizeof uuid);
    region.handle.write(0, &handle, sizeof handle);
  });
  added = true;
}

/// Empty only if the deadline ends and that is not to throw.
inline std::optional<Tensor> allocate(Attachment& pool, std::string_view name, DType dtype,
                                      const Shape& shape, int device, Deadline deadline,
                                      OnTimeout on_timeout) {
  std::optional<Tensor> tensor(std::in_place);
  View& view = Access::inside(*tensor);
  view.name.assign(name);
  view.dtype = dtype;
  view.shape = shape;
  const std::size_t bytes = view.measure();
  if (dtype == DType::string) {
    view.refuse(Errc::invalid_argument, {"strings cannot be on a GPU. Keep them on the host."});
  }
  const Uuid& uuid = start().uuid_of(device);
  const std::optional<Arena> arena = find_region(pool, uuid);
  if (!arena) {
    fail(Errc::not_found, {pool.label(), " has no memory on GPU ", device,
                           ". Call cuda::reserve() first, in a process that outlasts its use."});
  }
  if (pool.participants.is_gone(pool.region.device(*arena).owner.load())) {
    start().tidy(pool);  // its successor may need the room
  }
  if (DeferredReleases& deferred = start().deferred(); deferred.has_any_on(device)) {
    // A wait would spoil a capture that is under way, so it comes only if the room is needed.
    Deadline brief(over);
    view.buffer = allocate_on_device(pool, *arena, bytes, brief, OnTimeout::give_up);
    if (!view.buffer) quietly_on(device, [&] { return deferred.synchronize(device); });
  }
  if (!view.buffer) view.buffer = allocate_on_device(pool, *arena, bytes, deadline, on_timeout);
  // Until a block was held there, a dead region's place could go to one on another GPU.
  if (view.buffer && std::memcmp(pool.region.device(*arena).uuid.data(), &uuid, sizeof uuid) != 0) {
    fail(Errc::peer_lost, {pool.label(), ": its memory on GPU ", device,
                           " went with the process that reserved it. Reserve the memory again."});
  }
  if (!view.buffer) tensor.reset();
  return tensor;
}

/// The hold of a tensor that has a buffer.
inline const Hold& hold_of(const Tensor& tensor) {
  const Hold& hold = *Access::hold(tensor.buffer());
  hold.attachment->birthplace.check();
  return hold;
}

/// The first element of a tensor that has a buffer.
inline std::byte* first_element(const Tensor& tensor) {
  const View& view = Access::inside(tensor);
  const Hold& hold = hold_of(tensor);
  if (hold.data != nullptr) {
    view.refuse(Errc::invalid_argument,
                {"it is in host memory. Use Tensor::data(), or cuda::to_device() first."});
  }
  return address_of(hold) + view.byte_offset;
}

/// Copies from a GPU tensor, starting `offset` bytes from its first element.
inline void read(const Tensor& tensor, std::int64_t offset, void* to, std::size_t bytes) {
  const std::byte* first = first_element(tensor);
  const Hold& hold = hold_of(tensor);
  const Attachment& pool = *hold.attachment;
  pool.settle(hold);
  copy(tensor.device().index, to, first + offset, bytes);
  check_device_owner(pool, pool.arena_of(hold), true);  // it may have gone during the copy
}

/// A row-major copy of a GPU tensor. For one with gaps, all that it spans is copied first.
inline Tensor download(const Tensor& tensor) {
  const View& view = Access::inside(tensor);
  const auto [begin, end] = view.extent();
  const std::size_t bytes = end - begin;
  const auto low = bytes == 0 ? 0 : -static_cast<std::int64_t>(view.byte_offset - begin);
  Buffer buffer = allocate_buffer(*hold_of(tensor).attachment, bytes);
  read(tensor, low, buffer.data(), bytes);
  if (tensor.is_contiguous()) {
    return {tensor.name(), tensor.dtype(), tensor.shape(), std::move(buffer)};
  }
  Tensor spanned = tensor;
  Access::inside(spanned).buffer = std::move(buffer);
  Access::inside(spanned).byte_offset = static_cast<std::size_t>(-low);
  return spanned.clone();
}

/// A copy of a contiguous tensor, from the host or from another GPU.
inline Tensor upload(const Tensor& tensor, int device) {
  Attachment& pool = *hold_of(tensor).attachment;
  Tensor result = *allocate(pool, tensor.name(), tensor.dtype(), tensor.shape(), device,
                            Deadline(pool.allocate_timeout()), OnTimeout::fail);
  if (tensor.raw() != nullptr) {
    copy(device, first_element(result), tensor.raw(), tensor.nbytes());
  } else {
    read(tensor, 0, first_element(result), tensor.nbytes());
  }
  return result;
}

}  // namespace tensorhop::detail::gpu
