#pragma once

#include "forks.hpp"
#include "numpy.hpp"

/// The `base` of a NumPy array that lies in a pool.
///
/// One is made and dropped for every message, so it is a bare Python object: nanobind would enter
/// each in a hash table. It also tells a sender the array's buffer, which spares a search.
namespace tensorhop::python {

class ArrayBase {
 public:
  /// Call it once, at import.
  static void load() {
    static std::array<PyType_Slot, 3> slots{{{Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                             {Py_bf_getbuffer, reinterpret_cast<void*>(fill)},
                                             {0, nullptr}}};
    static PyType_Spec spec{"tensorhop._core.ArrayBase", sizeof(Object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
    python_type = reinterpret_cast<PyTypeObject*>(owned(PyType_FromSpec(&spec)).release().ptr());
  }

  /// The buffer is in the CPU's memory.
  static nb::object make(Buffer buffer, bool writable) {
    Forks::instance();  // It may throw, the first time.
    Object* object = PyObject_New(Object, python_type);
    if (object == nullptr) throw nb::python_error();
    new (object->storage.data()) Exported(std::move(buffer));
    object->writable = writable;
    return nb::steal(&object->head);
  }

  /// The buffer that an array was made over, or a view of such an array; else null.
  static const Buffer* buffer_of(const ArrayFields& array) noexcept {
    PyObject* base = array.base;
    if (base != nullptr && nb::handle(base).type().is(imports.ndarray)) {
      base = reinterpret_cast<const ArrayFields*>(base)->base;
    }
    return base != nullptr && Py_IS_TYPE(base, python_type) ? &exported(base).buffer() : nullptr;
  }

 private:
  struct Object {
    PyObject head;
    alignas(Exported) std::array<std::byte, sizeof(Exported)> storage;
    bool writable;
  };

  static Exported& exported(PyObject* self) noexcept {
    std::byte* storage = reinterpret_cast<Object*>(self)->storage.data();
    return *std::launder(reinterpret_cast<Exported*>(storage));
  }

  static void destroy(PyObject* self) noexcept {
    const Alone alone;
    std::destroy_at(&exported(self));
    PyObject_Free(self);
    Py_DECREF(python_type);
  }

  /// NumPy asks for a writable buffer before it lets an array's `writeable` flag be set.
  static int fill(PyObject* self, Py_buffer* view, int flags) noexcept {
    const detail::Hold& hold = *detail::Access::hold(exported(self).buffer());
    return PyBuffer_FillInfo(view, self, hold.data, static_cast<Py_ssize_t>(hold.size),
                             reinterpret_cast<Object*>(self)->writable ? 0 : 1, flags);
  }

  static inline PyTypeObject* python_type = nullptr;
};

}  // namespace tensorhop::python
