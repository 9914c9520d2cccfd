#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <optional>
#include <string_view>
#include <tensorhop/detail/cuda/memory.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/tensor.hpp>

/// Tensors in a GPU's memory, which travel like any others. Link the CUDA runtime, 12 or later.
///
/// A process that has a pool's memory on a GPU open waits for its work on that GPU before it sends,
/// publishes, names by handle or releases a buffer there. That covers the primary context, which
/// the runtime uses, and the calling thread's current one.
///
/// A `device` is this process's number for a GPU, and each thread's current device is left as it
/// was. These functions throw `not_found` without a driver or a GPU, and `forked` after a `fork`
/// from a process that had used CUDA.
namespace tensorhop::cuda {

/// Gives the pool memory on a GPU, rounded up to 2 MiB, in which every process can allocate. It
/// lasts as long as this attachment; after that, using it is `peer_lost`. Throws `already_exists`
/// if the pool has some there, or `out_of_memory`.
inline void reserve(const Pool& pool, std::size_t bytes, int device = 0) {
  detail::gpu::reserve(detail::attachment_of(pool), bytes, device);
}

/// A row-major, uninitialised tensor in reserved memory. It waits for room as `Pool::allocate`
/// does. Throws `not_found` if nothing is reserved on that GPU.
[[nodiscard]] inline Tensor allocate(const Pool& pool, std::string_view name, DType dtype,
                                     const Shape& shape, int device = 0) {
  using namespace detail;
  Attachment& attachment = attachment_of(pool);
  return *gpu::allocate(attachment, name, dtype, shape, device,
                        Deadline(attachment.allocate_timeout()), OnTimeout::fail);
}

/// Like `allocate`, but waits as `Pool::try_allocate` does.
[[nodiscard]] inline std::optional<Tensor> try_allocate(const Pool& pool, std::string_view name,
                                                        DType dtype, const Shape& shape,
                                                        int device = 0, const Wait& wait = {}) {
  using namespace detail;
  Attachment& attachment = attachment_of(pool);
  const Deadline deadline(wait);
  if (deadline.stopped()) return std::nullopt;
  return gpu::allocate(attachment, name, dtype, shape, device, deadline, OnTimeout::give_up);
}

/// The device pointer to the first element, at any strides; null without a buffer. It is good while
/// the tensor is held. Throws `invalid_argument` for a host tensor, `not_found` if this process
/// does not see the GPU, and `peer_lost`.
[[nodiscard]] inline std::byte* raw(const Tensor& tensor) {
  return tensor.buffer() ? detail::gpu::first_element(tensor) : nullptr;
}

/// Like `raw`, and checked as by `Tensor::data`.
template <class T>
[[nodiscard]] T* data(const Tensor& tensor) {
  if (!tensor.buffer()) return nullptr;
  const detail::View& view = detail::Access::inside(tensor);
  detail::check_element<T>(view);
  if (!tensor.is_contiguous()) {
    view.refuse(Errc::invalid_argument, {"with strides ", detail::text_of(tensor.strides()),
                                         " it is not contiguous. Use cuda::raw() and strides()."});
  }
  return reinterpret_cast<T*>(raw(tensor));
}

/// Itself if it is not on a GPU; else a finished, row-major copy in its pool's host memory. It
/// first waits for this process's work on that GPU.
[[nodiscard]] inline Tensor to_host(const Tensor& tensor) {
  return tensor.buffer() && tensor.raw() == nullptr ? detail::gpu::download(tensor) : tensor;
}

/// Itself if it is on that GPU, or has no buffer; else a finished, row-major copy in its pool's
/// memory there.
[[nodiscard]] inline Tensor to_device(const Tensor& tensor, int device = 0) {
  if (!tensor.buffer() || (device >= 0 && tensor.device() == Device{Device::cuda, device})) {
    return tensor;
  }
  return detail::gpu::upload(tensor.is_contiguous() ? tensor : to_host(tensor).contiguous(),
                             device);
}

/// Page-locks the pool's whole capacity, for this attachment's copies to and from any GPU. While
/// the attachment lasts, nobody's `trim()` frees anything. A second call does nothing. It makes a
/// context on `device`.
inline void pin(const Pool& pool, int device = 0) {
  detail::Attachment& attachment = detail::attachment_of(pool);
  detail::gpu::Process& process = detail::gpu::start();
  static_cast<void>(process.uuid_of(device));
  process.pin(attachment, device);
}

/// While it exists, this thread does not wait for the GPU. You then vouch that all work on each
/// tensor that it sends, publishes, names, releases or copies has finished.
class NoWait {
 public:
  /// Turns the waits off for this thread. One may be nested in another.
  [[nodiscard]] NoWait() noexcept { ++detail::gpu::no_wait_depth(); }
  NoWait(const NoWait&) = delete;
  NoWait& operator=(const NoWait&) = delete;
  ~NoWait() { --detail::gpu::no_wait_depth(); }
};

}  // namespace tensorhop::cuda

#endif  // C++20
