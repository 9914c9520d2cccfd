#pragma once

#include "importing.hpp"

/// Tensors as Python's arrays, through the buffer protocol and DLPack. Neither copies.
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

inline Tensor clone(const Tensor& tensor) {
  if (!tensor.buffer() || tensor.device() != Device{})
    return unlocked([&] { return tensor.clone(); });
  Deadline never = Deadline::never();
  return Importer(attachment_of(tensor), tensor.name(), never).copy(tensor);
}

[[noreturn]] inline void refuse_export(const Tensor& tensor, const char* why) {
  const std::string text = "tensor " + detail::Access::inside(tensor).text() + ": " + why;
  PyErr_SetObject(PyExc_BufferError, to_str(text).ptr());
  throw nb::python_error();
}

inline void fill_buffer(const Tensor& tensor, Py_buffer& view, int flags) {
  const auto wants = [flags](int flag) { return (flags & flag) == flag; };
  check_on_cpu(tensor);
  const char* format = format_of(tensor.dtype());
  if (format == nullptr) refuse_export(tensor, "a buffer has no such format. Use numpy().");
  if (wants(PyBUF_WRITABLE) && !tensor.writable()) refuse_export(tensor, "it is read-only.");
  auto source = std::make_unique<Source>(source_of(tensor));
  view = {.buf = tensor.raw(),
          .obj = nullptr,
          .len = static_cast<Py_ssize_t>(tensor.nbytes()),
          .itemsize = static_cast<Py_ssize_t>(size_of(tensor.dtype())),
          .readonly = tensor.writable() ? 0 : 1,
          .ndim = static_cast<int>(tensor.shape().size()),
          .format = wants(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
          .shape = &source->shape[0],
          .strides = &source->steps[0],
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
  view.internal = source.release();
}

inline int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  const Alone alone;
  view->obj = nullptr;
  try {
    const auto& tensor = nb::cast<const Tensor&>(nb::handle(self));
    fill_buffer(tensor, *view, flags);
    note_export(self, tensor);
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
  delete static_cast<Source*>(view->internal);
}

/// `buffer` is the tensor's, which is in the CPU's memory and has a dtype with a buffer format.
inline nb::object array_over(const detail::View& view, Buffer buffer) {
  std::array<std::int64_t, detail::max_rank>
      steps;  // NOLINT(*-member-init): as many as it has axes
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    steps[axis] = view.strides[axis] * static_cast<std::int64_t>(size_of(view.dtype));
  }
  std::byte* first = buffer.data() + view.byte_offset;
  return numpy_api.view(first, view.dtype, view.shape, steps.data(), view.writable,
                        ArrayBase::make(std::move(buffer), view.writable));
}

inline nb::object to_numpy(const Tensor& tensor) {
  check_on_cpu(tensor);
  if (format_of(tensor.dtype()) == nullptr) {
    return call(imports.arrays.attr("to_numpy"), nb::cast(tensor));
  }
  return array_over(detail::Access::inside(tensor), tensor.buffer());
}

inline nb::dlpack::device dlpack_device(const Tensor& tensor) {
  if (tensor.device().kind == Device::cpu) return {nb::device::cpu::value, 0};
  return {nb::device::cuda::value, tensor.device().index};
}

/// It holds the buffer and no Python object, so any thread may release it, without the GIL and even
/// after the interpreter has gone.
template <class Capsule>
nb::object to_capsule(Tensor tensor, std::uint64_t flags) {
  struct Export {
    explicit Export(Tensor given) : tensor(std::move(given)), exported(tensor.buffer()) {}

    Tensor tensor;
    Exported exported;
    Capsule capsule{};
  };
  attachment_of(tensor);
  if (tensor.dtype() == DType::string) refuse_export(tensor, "DLPack has no strings. Use numpy().");
  if (tensor.raw() == nullptr) {
    refuse_export(tensor, "it is on a GPU that this process has not opened. Forward it as it is.");
  }
  auto owner = std::make_unique<Export>(std::move(tensor));
  const Tensor& kept = owner->tensor;
  const Code code = spellings[static_cast<std::size_t>(kept.dtype())].code;
  Capsule& capsule = owner->capsule;
  capsule.tensor = {.data = kept.raw(),
                    .device = dlpack_device(kept),
                    .ndim = static_cast<std::int32_t>(kept.shape().size()),
                    .dtype = {static_cast<std::uint8_t>(code),
                              static_cast<std::uint8_t>(size_of(kept.dtype()) * 8), 1},
                    .shape = const_cast<std::int64_t*>(kept.shape().data()),
                    .strides = const_cast<std::int64_t*>(kept.strides().data())};
  if constexpr (std::same_as<Capsule, VersionedCapsule>) capsule.flags = flags;
  capsule.deleter = [](Capsule* self) { delete static_cast<Export*>(self->owner); };
  nb::object result = owned(PyCapsule_New(&capsule, Capsule::name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Capsule::name) == 0) return;  // its consumer renamed it
    auto* unused = static_cast<Capsule*>(PyCapsule_GetPointer(self, Capsule::name));
    unused->deleter(unused);
  }));
  capsule.owner = owner.release();
  return result;
}

/// PyTorch aborts the process when it is given negative strides, and DLPack has no way to ask an
/// importer what it can take.
inline bool called_by_torch() {
  PyObject* globals = PyEval_GetGlobals();
  const nb::handle name = globals != nullptr ? PyDict_GetItemString(globals, "__name__") : nullptr;
  return name && nb::isinstance<nb::str>(name) && from_str(name).starts_with("torch.");
}

inline nb::object to_dlpack(const Tensor& tensor, nb::handle /*stream*/, nb::handle max_version,
                            nb::handle device, std::optional<bool> copy) {
  const nb::dlpack::device own = dlpack_device(tensor);
  if (!device.is_none() &&
      !nb::tuple(device).equal(nb::make_tuple(own.device_type, own.device_id))) {
    refuse_export(tensor, "it is on another device. Export it where it is, then move it.");
  }
  const bool backwards = std::ranges::any_of(tensor.strides(), [](auto step) { return step < 0; });
  const bool must_copy = backwards && called_by_torch();
  if (must_copy && copy == false) refuse_export(tensor, "PyTorch cannot view negative strides.");
  const bool copied = must_copy || copy == true;
  Tensor given = copied ? clone(tensor) : tensor;
  const std::uint64_t flags = (given.writable() ? 0 : VersionedCapsule::read_only) |
                              (copied ? VersionedCapsule::copied : 0);
  if (!max_version.is_none() && nb::cast<int>(max_version[0]) >= 1) {
    return to_capsule<VersionedCapsule>(std::move(given), flags);
  }
  if (!given.writable()) {
    refuse_export(given,
                  "it is read-only, which DLPack before 1.0 cannot say. Use torch() or numpy().");
  }
  return to_capsule<PlainCapsule>(std::move(given), flags);
}

}  // namespace tensorhop::python
