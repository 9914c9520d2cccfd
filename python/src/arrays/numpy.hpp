#pragma once

#include "dtypes.hpp"

/// The little of NumPy's C interface that a message needs, which is the same in NumPy 1 and 2. The
/// buffer protocol would print and parse a format for every array.
namespace tensorhop::python {

/// How every `numpy.ndarray` begins.
struct ArrayFields {
  static constexpr int row_major = 0x1, column_major = 0x2, owns_data = 0x4, writable = 0x400;

  PyObject head;
  const std::byte* data;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* steps;
  PyObject* base;
  PyObject* dtype;
  int flags;

  /// What `broadcast_arrays` returns is writable only with a warning, and counts as read-only.
  [[nodiscard]] bool may_write() const noexcept { return (flags & writable) != 0 && flags >= 0; }
};

class NumPy {
 public:
  /// Call it once, at import. What it takes is never released.
  void load(nb::handle module) {
    const nb::object version = module.attr("__version__");
    const bool old = from_str(version).starts_with("1.");
    const nb::object capsule =
        nb::module_::import_(old ? "numpy.core.multiarray" : "numpy._core.multiarray")
            .attr("_ARRAY_API");
    void** table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
    if (table == nullptr) throw nb::python_error();
    if (reinterpret_cast<unsigned (*)()>(table[abi_version_slot])() > newest_abi) {
      throw nb::import_error("this NumPy is too new for tensorhop. Install \"numpy<3\".");
    }
    table_ = table;
    new_array_ = reinterpret_cast<NewArray>(table[new_from_descr_slot]);
    set_base_ = reinterpret_cast<SetBase>(table[set_base_object_slot]);
    for (std::size_t index = 0; index < dtypes_.size(); ++index) {
      if (spellings[index].format == nullptr) continue;
      const nb::object name = to_str(name_of(static_cast<DType>(index)));
      dtypes_[index] = call(module.attr("dtype"), name).release().ptr();
    }
  }

  /// Empty unless it is one of NumPy's own objects for a plain dtype in this machine's byte order.
  [[nodiscard]] std::optional<DType> plain_dtype(nb::handle dtype) const noexcept {
    const auto* found = std::ranges::find(dtypes_, dtype.ptr());
    if (found == dtypes_.end()) return std::nullopt;
    return static_cast<DType>(found - dtypes_.begin());
  }
  [[nodiscard]] std::optional<DType> plain_dtype(const ArrayFields& array) const noexcept {
    return plain_dtype(array.dtype);
  }

  /// An array that keeps `base` alive. The dtype has a buffer format, or else NumPy's is `given`.
  [[nodiscard]] nb::object view(std::byte* first, DType dtype, const Shape& shape,
                                const std::int64_t* steps, bool writable, nb::object base,
                                nb::handle given) const {
    PyObject* described = Py_NewRef(given ? given.ptr() : dtypes_[static_cast<std::size_t>(dtype)]);
    nb::object array = owned(new_array_(imports.ndarray.ptr(), described,
                                        static_cast<int>(shape.size()), shape.data(), steps, first,
                                        writable ? ArrayFields::writable : 0, nullptr));
    if (set_base_(array.ptr(), base.release().ptr()) != 0) throw nb::python_error();
    return array;
  }

  /// An array with memory of its own, and any contents. NumPy has the dtype.
  [[nodiscard]] nb::object empty(DType dtype, std::span<const std::int64_t> shape,
                                 bool column_major) const {
    PyObject* described = Py_NewRef(dtypes_[static_cast<std::size_t>(dtype)]);
    return owned(new_array_(imports.ndarray.ptr(), described, static_cast<int>(shape.size()),
                            shape.data(), nullptr, nullptr, column_major ? 1 : 0, nullptr));
  }

  /// An entry of NumPy's table of functions and objects.
  template <class Pointer>
  [[nodiscard]] Pointer slot(std::size_t index) const noexcept {
    return reinterpret_cast<Pointer>(table_[index]);
  }

 private:
  using NewArray = PyObject* (*)(PyObject* type, PyObject* dtype, int rank,
                                 const std::int64_t* shape, const std::int64_t* steps, void* data,
                                 int flags, PyObject* prototype);
  using SetBase = int (*)(PyObject* array, PyObject* base);

  static constexpr unsigned newest_abi = 0x0200'0000;
  static constexpr std::size_t abi_version_slot = 0;
  static constexpr std::size_t new_from_descr_slot = 94;
  static constexpr std::size_t set_base_object_slot = 282;

  void** table_ = nullptr;
  NewArray new_array_ = nullptr;
  SetBase set_base_ = nullptr;
  std::array<PyObject*, spellings.size()> dtypes_{};
};
inline NumPy numpy_api;

}  // namespace tensorhop::python
