#pragma once

#include "numpy.hpp"
#include "openings.hpp"

/// The `base` of a NumPy array that lies in a pool.
///
/// One is made and dropped for every message, so it is a bare Python object: nanobind would enter
/// each in a hash table. It also tells a sender the array's buffer, which spares a search.
///
/// NumPy gives each view the first array of its chain as its base. While a buffer may yet be
/// shared, that is a hidden root, so the root's count of references is the number of arrays on it:
///
///     ArrayBase <- root <- the array that was handed out, and each of its views
namespace tensorhop::python {

inline ArrayFields& fields_of(nb::handle array) noexcept {
  return *reinterpret_cast<ArrayFields*>(array.ptr());
}

/// What a weak reference refers to; null once that has gone.
inline nb::object referent(nb::handle weak) {
  nb::object object = owned(PyObject_CallNoArgs(weak.ptr()));
  return object.is_none() ? nb::object() : object;
}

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

  /// The array `over(base)`, for a buffer in the CPU's memory.
  template <class Over>
  static nb::object make_array(Buffer buffer, bool writable, Over over) {
    Forks::instance();  // It may throw, the first time.
    Object* object = PyObject_New(Object, python_type);
    if (object == nullptr) throw nb::python_error();
    State& made = *new (object->storage.data()) State(std::move(buffer), writable);
    nb::object base = nb::steal(&object->head);
    made.opening.emplace(made.exported.buffer(), base.ptr());
    const nb::object root = over(std::move(base));
    if (!made.opening->is_listed()) return root;
    nb::object array = over(root);
    made.root = nb::weakref(root);
    made.handed_out = nb::weakref(array);
    return array;
  }

  /// The buffer that an array was made over, or a view of such an array; else null.
  static const Buffer* buffer_of(nb::handle array) noexcept {
    if (!array.type().is(imports.ndarray)) return nullptr;
    PyObject* base = fields_of(array).base;
    if (base != nullptr && nb::handle(base).type().is(imports.ndarray)) base = fields_of(base).base;
    return base != nullptr && Py_IS_TYPE(base, python_type) ? &state(base).exported.buffer()
                                                            : nullptr;
  }

  /// The buffer of an array that is all that this process has of it, and that has not been shared
  /// yet; else null.
  static const Buffer* buffer_of_lone(nb::handle array) noexcept {
    const Buffer* buffer = buffer_of(array);
    if (buffer == nullptr) return nullptr;
    PyObject* root = fields_of(array).base;
    if (Py_IS_TYPE(root, python_type) || Py_REFCNT(root) != 1) return nullptr;
    const detail::Hold& hold = *detail::Access::hold(*buffer);
    constexpr auto shared = detail::sharing::frozen | detail::sharing::open;
    const bool is_lone = Py_REFCNT(fields_of(root).base) == 1 && !hold.sharing.has(shared) &&
                         hold.holders() == 1 && Opening::is_only_one_of(hold);
    return is_lone ? buffer : nullptr;
  }

  // These are for one that is an `Opening`. Each is null once that array has gone.
  static nb::object root_of(nb::handle base) { return living(state(base.ptr()).root); }
  static nb::object handed_out_by(nb::handle base) { return living(state(base.ptr()).handed_out); }

 private:
  struct State {
    State(Buffer buffer, bool may_write) : exported(std::move(buffer)), writable(may_write) {}

    Exported exported;
    std::optional<Opening> opening;
    nb::object root, handed_out;  // weak references
    bool writable;
  };

  struct Object {
    PyObject head;
    alignas(State) std::array<std::byte, sizeof(State)> storage;
  };

  static nb::object living(const nb::object& weak) { return weak ? referent(weak) : weak; }

  static State& state(PyObject* self) noexcept {
    std::byte* storage = reinterpret_cast<Object*>(self)->storage.data();
    return *std::launder(reinterpret_cast<State*>(storage));
  }

  static void destroy(PyObject* self) noexcept {
    const Alone alone;
    std::destroy_at(&state(self));
    PyObject_Free(self);
    Py_DECREF(python_type);
  }

  /// NumPy asks for a writable buffer before it lets an array's `writeable` flag be set.
  static int fill(PyObject* self, Py_buffer* view, int flags) noexcept {
    const detail::Hold& hold = *detail::Access::hold(state(self).exported.buffer());
    const bool writable = state(self).writable && !hold.sharing.is_read_only();
    return PyBuffer_FillInfo(view, self, hold.data, static_cast<Py_ssize_t>(hold.size),
                             writable ? 0 : 1, flags);
  }

  static inline PyTypeObject* python_type = nullptr;
};

}  // namespace tensorhop::python
