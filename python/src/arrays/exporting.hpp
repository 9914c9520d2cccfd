#pragma once

#include "importing.hpp"
#include "readers.hpp"

/// Tensors as Python's arrays, through the buffer protocol and DLPack.
namespace tensorhop::python {

/// Throws in a forked child, and for a tensor that C++ made with no buffer.
inline detail::Attachment& attachment_of(const Tensor& tensor) {
  const detail::Hold* hold = detail::Access::hold(tensor.buffer());
  if (hold == nullptr) {
    fail(Errc::invalid_argument, {"this tensor has no buffer: its sender never gave it one."});
  }
  hold->attachment->birthplace.check();
  return *hold->attachment;
}

inline void check_on_cpu(const Tensor& tensor) {
  attachment_of(tensor);
  if (tensor.device() == Device{}) return;
  detail::Access::inside(tensor).refuse(
      Errc::invalid_argument, {"it is on a GPU, so the CPU cannot read it. Forward it as it is."});
}

/// It takes the object by value, since another thread may change the original during the copy.
inline TensorObject clone(TensorObject object) {
  const Tensor& tensor = object.checked();
  if (!tensor.buffer() || tensor.device() != Device{}) {
    return {unlocked([&] { return tensor.clone(); })};
  }
  Deadline never = Deadline::never();
  return {Importer(attachment_of(tensor), tensor.name(), never).copy(object)};
}

[[noreturn]] inline void refuse_export(const Tensor& tensor, const char* why) {
  const std::string text = "tensor " + detail::Access::inside(tensor).text() + ": " + why;
  PyErr_SetObject(PyExc_BufferError, to_str(text).ptr());
  throw nb::python_error();
}

/// What a `Py_buffer` points into.
struct Lent {
  explicit Lent(const TensorObject& lender) : object(lender), source(strided_of(lender)) {
    if (!object.pages) opening.emplace(object.tensor.buffer());
  }

  TensorObject object;
  Strided source;
  std::optional<Opening> opening;
};

inline void fill_buffer(const TensorObject& object, Py_buffer& view, int flags) {
  const Tensor& tensor = object.checked();
  const auto wants = [flags](int flag) { return (flags & flag) == flag; };
  check_on_cpu(tensor);
  const char* format = format_of(tensor.dtype());
  if (format == nullptr) refuse_export(tensor, "a buffer has no such format. Use numpy().");
  if (wants(PyBUF_WRITABLE) && !object.writable()) {
    refuse_export(tensor, "it is read-only. Call make_writable() first.");
  }
  if (!wants(PyBUF_FORMAT) && called_from<5>("libtorch")) {
    refuse_export(tensor, "PyTorch would take its bytes for other values. Use torch().");
  }
  auto lent = std::make_unique<Lent>(object);
  view = {.buf = object.first(),
          .obj = nullptr,
          .len = static_cast<Py_ssize_t>(tensor.nbytes()),
          .itemsize = static_cast<Py_ssize_t>(size_of(tensor.dtype())),
          .readonly = object.writable() ? 0 : 1,
          .ndim = static_cast<int>(tensor.shape().size()),
          .format = wants(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
          .shape = &lent->source.shape[0],
          .strides = &lent->source.steps[0],
          .suboffsets = nullptr,
          .internal = nullptr};
  const char order = !wants(PyBUF_STRIDES) || wants(PyBUF_C_CONTIGUOUS) ? 'C'
                     : wants(PyBUF_F_CONTIGUOUS)                        ? 'F'
                     : wants(PyBUF_ANY_CONTIGUOUS)                      ? 'A'
                                                                        : '\0';
  if (order != '\0' && PyBuffer_IsContiguous(&view, order) == 0) {
    refuse_export(tensor, "it is not contiguous. Call contiguous() first.");
  }
  if (!wants(PyBUF_STRIDES) || view.ndim == 0) view.strides = nullptr;
  if (!wants(PyBUF_ND) || view.ndim == 0) view.shape = nullptr;
  if (!wants(PyBUF_ND)) view.ndim = 1;
  view.internal = lent.release();
}

inline int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  const Alone alone;
  view->obj = nullptr;
  try {
    const auto& object = nb::cast<const TensorObject&>(nb::handle(self));
    fill_buffer(object, *view, flags);
    ShownBuffers::add(self, object.tensor.buffer());
    view->obj = Py_NewRef(self);
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_BufferError, "%s", error.what());
  }
  return -1;
}

inline void release_buffer(PyObject* /*self*/, Py_buffer* view) noexcept {
  delete static_cast<Lent*>(view->internal);
}

/// The view is in the CPU's memory. Its dtype has a buffer format, or NumPy's is `described`.
inline nb::object array_at(std::byte* first, const detail::View& view, bool writable,
                           nb::object base, nb::handle described = {}) {
  std::array<std::int64_t, detail::max_rank> steps;  // NOLINT(*-member-init): one for each axis
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    steps[axis] = view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
  }
  return numpy_api.view(first, view.dtype, view.shape, steps.data(), writable, std::move(base),
                        described);
}

/// The same in the pool. `buffer` is the view's.
inline nb::object array_over(const detail::View& view, Buffer buffer, nb::handle described = {}) {
  std::byte* first = buffer.data() + view.byte_offset;
  const bool writable = view.writable && !detail::Access::hold(buffer)->sharing.is_read_only();
  return ArrayBase::make_array(std::move(buffer), writable, [&](nb::object base) {
    return array_at(first, view, writable, std::move(base), described);
  });
}

inline nb::object to_numpy(const TensorObject& object) {
  const Tensor& tensor = object.checked();
  check_on_cpu(tensor);
  if (tensor.dtype() == DType::string)
    return call(imports.arrays.attr("strings_of"), nb::cast(object));
  nb::object described;
  if (format_of(tensor.dtype()) == nullptr) {
    described = call(imports.arrays.attr("narrow_float"), to_str(name_of(tensor.dtype())));
  }
  const detail::View& view = detail::Access::inside(tensor);
  return object.pages ? array_at(object.first(), view, false, nb::cast(object), described)
                      : array_over(view, tensor.buffer(), described);
}

/// An array for PyTorch to take, and so one that may be written.
inline nb::object to_numpy_for_torch(TensorObject& object) {
  check_on_cpu(object.checked());
  object.make_private_if_read_only();
  if (!object.pages) return to_numpy(object);
  return array_at(object.first(), detail::Access::inside(object.tensor), true, nb::cast(object));
}

inline nb::dlpack::device dlpack_device(const Tensor& tensor) {
  if (tensor.device().kind == Device::cpu) return {nb::device::cpu::value, 0};
  return {nb::device::cuda::value, tensor.device().index};
}

inline void check_can_export(const Tensor& tensor) {
  attachment_of(tensor);
  if (tensor.dtype() == DType::string) refuse_export(tensor, "DLPack has no strings. Use numpy().");
  if (tensor.raw() == nullptr) {
    refuse_export(tensor, "it is on a GPU that this process has not opened. Forward it as it is.");
  }
}

template <class Capsule>
nb::object to_capsule(TensorObject object, std::uint64_t flags) {
  auto owner = std::make_unique<Export<Capsule>>(std::move(object));
  const Tensor& kept = owner->object.tensor;
  const Code code = spellings[static_cast<std::size_t>(kept.dtype())].code;
  Capsule& capsule = owner->capsule;
  capsule.tensor = {.data = owner->object.first(),
                    .device = dlpack_device(kept),
                    .ndim = static_cast<std::int32_t>(kept.shape().size()),
                    .dtype = {static_cast<std::uint8_t>(code),
                              static_cast<std::uint8_t>(size_of(kept.dtype()) * 8), 1},
                    .shape = const_cast<std::int64_t*>(kept.shape().data()),
                    .strides = const_cast<std::int64_t*>(kept.strides().data())};
  if constexpr (std::same_as<Capsule, VersionedCapsule>) capsule.flags = flags;
  capsule.deleter = Export<Capsule>::release;
  nb::object result = owned(PyCapsule_New(&capsule, Capsule::name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Capsule::name) == 0) return;  // its consumer renamed it
    auto* unused = static_cast<Capsule*>(PyCapsule_GetPointer(self, Capsule::name));
    unused->deleter(unused);
  }));
  capsule.owner = owner.release();
  return result;
}

/// A capsule that any version of PyTorch takes, and may write to. With `as_bits`, it has `bool` and
/// the narrow floats as unsigned integers.
inline nb::object to_capsule_for_torch(TensorObject& object, bool as_bits) {
  check_can_export(object.checked());
  object.make_private_if_read_only();
  TensorObject given = object;
  DType& dtype = detail::Access::inside(given.tensor).dtype;
  if (as_bits) dtype = dtype == DType::boolean ? DType::uint8 : detail::facts_of(dtype).held_as;
  return to_capsule<PlainCapsule>(std::move(given), 0);
}

inline nb::object to_dlpack(TensorObject& object, nb::handle /*stream*/, nb::handle max_version,
                            nb::handle device, std::optional<bool> copy) {
  const Tensor& tensor = object.checked();
  const nb::dlpack::device own = dlpack_device(tensor);
  if (!device.is_none() &&
      !nb::tuple(device).equal(nb::make_tuple(own.device_type, own.device_id))) {
    refuse_export(tensor, "it is on another device. Export it where it is, then move it.");
  }
  check_can_export(tensor);
  // PyTorch aborts the process when it is given negative strides.
  const bool backwards = std::ranges::any_of(tensor.strides(), [](auto step) { return step < 0; });
  const bool must_copy = backwards && called_by_torch();
  if (must_copy && copy == false) refuse_export(tensor, "PyTorch cannot view negative strides.");
  const bool copied = must_copy || copy == true;
  const bool versioned = !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1;
  if (!copied && !object.writable()) {
    if (!versioned && !called_by_torch()) {
      refuse_export(tensor,
                    "it is read-only, which DLPack before 1.0 cannot say. Use torch() or numpy().");
    }
    if (!called_by_numpy()) object.make_private_if_read_only();
  }
  TensorObject given = copied ? clone(object) : object;
  const std::uint64_t flags = (given.writable() ? 0 : VersionedCapsule::read_only) |
                              (copied ? VersionedCapsule::copied : 0);
  return versioned ? to_capsule<VersionedCapsule>(std::move(given), flags)
                   : to_capsule<PlainCapsule>(std::move(given), flags);
}

}  // namespace tensorhop::python
