#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

// All copies of dlpack.h share one guard, so the first is the only one. PyTorch needs its own.
#if defined(DLPACK_DLPACK_H_)
#elif __has_include(<ATen/dlpack.h>) && !defined(TORCH_STABLE_ONLY) && !defined(TORCH_TARGET_VERSION)
#include <ATen/dlpack.h>
#elif __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#error \
    "tensorhop/dlpack.hpp needs <dlpack/dlpack.h>: install libdlpack-dev, or conda-forge's dlpack"
#endif

#include <concepts>
#include <optional>
#include <string_view>
#include <tensorhop/detail/basics/scope_exit.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/tensor.hpp>

#ifdef DLPACK_MAJOR_VERSION
#define TENSORHOP_DLPACK_VERSION (DLPACK_MAJOR_VERSION * 100 + DLPACK_MINOR_VERSION * 10)
#else
#define TENSORHOP_DLPACK_VERSION DLPACK_VERSION
#endif

/// Tensors to and from other libraries, through <dlpack/dlpack.h> 0.6 or later.
namespace tensorhop {
namespace detail::dlpack {

#ifdef DLPACK_MAJOR_VERSION
template <class T>
concept Versioned = std::same_as<T, DLManagedTensorVersioned>;
#else
template <class T>
concept Versioned = false;
#endif

template <class T>
concept Managed = std::same_as<T, DLManagedTensor> || Versioned<T>;

}  // namespace detail::dlpack

/// Shares a tensor's bytes, as a `DLManagedTensor` or a `DLManagedTensorVersioned`. They stay until
/// its `deleter` is called, once, on any thread. `data` points at the first element.
///
/// Throws `type_mismatch` for a dtype that this dlpack.h lacks, and `invalid_argument` for a
/// read-only tensor unless `Managed` is versioned. A tensor on a GPU needs cuda.hpp in the program;
/// else it is `not_found`.
template <detail::dlpack::Managed Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(Tensor tensor);

/// A view if the elements are aligned and lie in a buffer that this process holds; else a writable,
/// row-major copy. A view of a read-only buffer is read-only. `source` stays the caller's, and may
/// go at once.
///
/// Throws `type_mismatch` for a dtype that no tensor has, and `invalid_argument` for device memory
/// that is not the pool's.
[[nodiscard]] inline Tensor from_dlpack(const Pool& pool, std::string_view name,
                                        const DLTensor& source);

/// The same, and consumes `source`: its `deleter` has run when this returns, and when it throws.
/// A view of a read-only tensor is read-only. Another major version is `incompatible`.
template <detail::dlpack::Managed Managed>
[[nodiscard]] Tensor from_dlpack(const Pool& pool, std::string_view name, Managed* source);

namespace detail::dlpack {

struct Code {
  DType dtype;
  DLDataTypeCode code;
};

TENSORHOP_PER_COPY inline constexpr Code codes[] = {
    {DType::int8, kDLInt},
    {DType::int16, kDLInt},
    {DType::int32, kDLInt},
    {DType::int64, kDLInt},
    {DType::uint8, kDLUInt},
    {DType::uint16, kDLUInt},
    {DType::uint32, kDLUInt},
    {DType::uint64, kDLUInt},
    {DType::float16, kDLFloat},
    {DType::float32, kDLFloat},
    {DType::float64, kDLFloat},
    {DType::bfloat16, kDLBfloat},
    {DType::complex64, kDLComplex},
    {DType::complex128, kDLComplex},
#if TENSORHOP_DLPACK_VERSION >= 80
    {DType::boolean, kDLBool},
#endif
#if TENSORHOP_DLPACK_VERSION >= 110
    {DType::float8_e4m3fn, kDLFloat8_e4m3fn},
    {DType::float8_e5m2, kDLFloat8_e5m2},
#endif
};

inline constexpr const char* newer_codes = "boolean needs dlpack.h 0.8, and float8 needs 1.1.";

inline DLDataType type_of(const View& view) {
  for (const auto [dtype, code] : codes) {
    if (dtype != view.dtype) continue;
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(size_of(dtype) * 8), 1};
  }
  if (view.dtype == DType::string) {
    view.refuse(Errc::type_mismatch, {"DLPack has no strings. Read them with string_at()."});
  }
  view.refuse(Errc::type_mismatch, {"this dlpack.h lacks its dtype: ", newer_codes,
                                    " Use a newer one, or keep the elements in a uint8 tensor."});
}

inline DType dtype_of(DLDataType type, std::string_view name) {
  for (const auto [dtype, code] : codes) {
    if (type.code == code && type.bits == size_of(dtype) * 8 && type.lanes == 1) return dtype;
  }
  fail(Errc::type_mismatch,
       {"DLPack tensor \"", name, "\": no DType has type code ", type.code, " with ", type.bits,
        " bits and ", type.lanes, " lanes. Convert it first; ", newer_codes});
}

/// The first element of a tensor that has a buffer, in host memory or on a GPU.
inline std::byte* first_element(const View& view) {
  const Hold& hold = *Access::hold(view.buffer);
  if (hold.data != nullptr) return view.first();
  Attachment& pool = *hold.attachment;
  pool.birthplace.check();
  if (pool.driver() == nullptr) {
    view.refuse(Errc::not_found, {"it is on a GPU, which this program cannot open. Include ",
                                  "<tensorhop/cuda.hpp> in it, and link the CUDA runtime."});
  }
  const Record& record = pool.record_of(hold);
  const Arena arena = LeaseTable::arena_of(record);
  const std::uint64_t offset = record.offset.load();
  if (!on_device(arena) || pool.region.bytes(arena, offset, hold.size) != nullptr) {
    fail_corrupt("a buffer has changed its arena");
  }
  return pool.driver()->address(pool, arena) + offset * unit + view.byte_offset;
}

/// It points into `tensor`.
inline DLTensor describe(Tensor& tensor) {
  View& view = Access::inside(tensor);
  if (!view.buffer) {
    fail(Errc::invalid_argument, {"this Tensor has no buffer: it is default-made, moved from or ",
                                  "sent. Export it before it goes."});
  }
  const DLDataType type = type_of(view);
  std::byte* first = first_element(view);
  const Device device = tensor.device();
  return {.data = view.count != 0 ? first : nullptr,
          .device = {device.kind == Device::cuda ? kDLCUDA : kDLCPU, device.index},
          .ndim = static_cast<std::int32_t>(view.shape.size()),
          .dtype = type,
          .shape = &view.shape[0],
          .strides = &view.strides[0],
          .byte_offset = 0};
}

/// Gives the view the buffer that is `offset` bytes into a GPU's region, if anybody holds one. This
/// attachment's own hold comes first.
inline bool find_in_region(Attachment& pool, Arena arena, std::uint64_t offset, View& view) {
  pool.search(0, [&](Hold& hold) {
    if (!view.buffer && hold.data == nullptr && pool.arena_of(hold) == arena) {
      const std::uint64_t inside = offset - pool.record_of(hold).offset.load() * unit;
      if (inside < hold.size && hold.join()) {
        Access::adopt(view.buffer, &hold);
        view.byte_offset = inside;
      }
    }
    return static_cast<bool>(view.buffer);
  });
  if (view.buffer) return true;
  const PoolLock lock(pool);
  pool.reclaim();
  const Records& records = pool.leases.records();
  BlockId block = pool.leases.free_lists(arena).state().first.load();
  for (std::uint32_t left = records.count(); block != 0 && left != 0; --left) {
    const Record& record = records[block];
    const std::uint64_t inside = offset - record.offset.load() * unit;
    if (inside < record.units.load() * unit) {
      view.buffer = acquire_block(pool, block, record.state.load() / Record::generation_step, lock);
      if (!view.buffer) return false;
      view.byte_offset = inside;
      return true;
    }
    block = record.next.load();
  }
  return false;
}

inline bool find_on_gpu(Attachment& pool, std::int32_t device, const std::byte* first, View& view) {
  const DeviceDriver* driver = pool.driver();
  if (driver == nullptr) return false;
  for (auto index = static_cast<std::size_t>(Arena::first_device); index < arena_count; ++index) {
    const auto arena = static_cast<Arena>(index);
    const ParticipantId owner = pool.region.device(arena).owner.load();
    if (owner == 0 || pool.participants.probe(owner) || driver->index(pool, arena) != device) {
      continue;
    }
    const auto offset = reinterpret_cast<std::uintptr_t>(first) -
                        reinterpret_cast<std::uintptr_t>(driver->address(pool, arena));
    if (offset < pool.region.size_of(arena)) return find_in_region(pool, arena, offset, view);
  }
  return false;
}

inline Tensor view_or_copy(const Pool& pool, std::string_view name, const DLTensor& source,
                           bool writable) {
  Attachment& attachment = attachment_of(pool);
  if (source.ndim < 0 || (source.ndim != 0 && source.shape == nullptr)) {
    fail(Errc::invalid_argument, {"DLPack tensor \"", name, "\": its ndim is ", source.ndim,
                                  " and its shape is unusable. Give an extent for each axis."});
  }
  const auto rank = static_cast<std::size_t>(source.ndim);
  Tensor tensor;
  View& view = Access::inside(tensor);
  view.name.assign(name);
  view.dtype = dtype_of(source.dtype, name);
  view.shape = std::span(source.shape, rank);
  if (source.strides != nullptr) view.strides = std::span(source.strides, rank);
  view.writable = writable;
  const std::size_t bytes = view.measure();
  if (bytes == 0) return {pool, name, view.dtype, view.shape};
  if (source.data == nullptr) view.refuse(Errc::invalid_argument, {"its data is null."});

  const std::byte* first = static_cast<const std::byte*>(source.data) + source.byte_offset;
  // As a number, since the producer may know of more devices than this enumeration can hold.
  std::int32_t kind = 0;
  std::memcpy(&kind, &source.device.device_type, sizeof kind);
  if (kind == kDLCUDA) {
    if (!find_on_gpu(attachment, source.device.device_id, first, view)) {
      view.refuse(Errc::invalid_argument,
                  {"it is on GPU ", source.device.device_id, ", but in no buffer of ",
                   attachment.label(), ". Make a tensor with cuda::allocate() of ",
                   "<tensorhop/cuda.hpp>, and compute or copy into that."});
    }
  } else if (kind != kDLCPU && kind != kDLCUDAHost && kind != kDLROCMHost) {
    view.refuse(Errc::invalid_argument,
                {"it is on a device of DLPack's type ", kind, ". Copy it to the CPU first."});
  } else {
    if (reinterpret_cast<std::uintptr_t>(first) % facts_of(view.dtype).alignment == 0) {
      view.buffer = find_buffer(attachment, first, Rows::right);
    }
    if (!view.buffer) {
      Tensor copy(pool, name, view.dtype, view.shape);
      view.gather(copy.raw(), first);
      return copy;
    }
    view.byte_offset = static_cast<std::size_t>(first - view.buffer.data());
  }
  view.place();
  return tensor;
}

}  // namespace detail::dlpack

template <detail::dlpack::Managed Managed>
Managed* to_dlpack(Tensor tensor) {
  struct Export {
    Tensor tensor;
    Managed managed{};
  };
  auto kept = std::make_unique<Export>();
  kept->tensor = std::move(tensor);
  Managed& managed = kept->managed;
  managed.dl_tensor = detail::dlpack::describe(kept->tensor);
  if constexpr (detail::dlpack::Versioned<Managed>) {
#ifdef DLPACK_MAJOR_VERSION
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = kept->tensor.writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
#endif
  } else if (!kept->tensor.writable()) {
    detail::Access::inside(kept->tensor)
        .refuse(
            Errc::invalid_argument,
            {"it is read-only, which a DLManagedTensor cannot say. Call make_writable() first, ",
             "or use to_dlpack<DLManagedTensorVersioned>() with dlpack.h 1.0 or later."});
  }
  managed.deleter = [](Managed* self) {
    if (self != nullptr) delete static_cast<Export*>(self->manager_ctx);
  };
  managed.manager_ctx = kept.release();
  return &managed;
}

inline Tensor from_dlpack(const Pool& pool, std::string_view name, const DLTensor& source) {
  return detail::dlpack::view_or_copy(pool, name, source, true);
}

template <detail::dlpack::Managed Managed>
Tensor from_dlpack(const Pool& pool, std::string_view name, Managed* source) {
  if (source == nullptr) {
    detail::fail(Errc::invalid_argument, {"DLPack tensor \"", name, "\" is null. If it came from ",
                                          "a capsule, check that nobody has consumed that."});
  }
  const detail::ScopeExit release([source] {
    if (source->deleter != nullptr) source->deleter(source);
  });
  bool writable = true;
#ifdef DLPACK_MAJOR_VERSION
  if constexpr (detail::dlpack::Versioned<Managed>) {
    if (source->version.major != DLPACK_MAJOR_VERSION) {
      detail::fail(Errc::incompatible,
                   {"DLPack tensor \"", name, "\" is of major version ", source->version.major,
                    ". Ask its producer for version ", DLPACK_MAJOR_VERSION, "."});
    }
    writable = (source->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  }
#endif
  return detail::dlpack::view_or_copy(pool, name, source->dl_tensor, writable);
}

}  // namespace tensorhop

#undef TENSORHOP_DLPACK_VERSION

#endif  // C++20
