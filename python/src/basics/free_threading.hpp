#pragma once

#include <nanobind/nanobind.h>

#include <unordered_map>
#include <utility>

/// What takes the GIL's place in a free-threaded interpreter.
///
/// The binding is written for one thread at a time, which gives way while it waits, copies or calls
/// Python. Here one critical section, around every function and destructor of the module, keeps
/// that so. The interpreter suspends a critical section wherever it would have released the GIL. So
/// what the other files say of the GIL holds for this lock, and Python code never runs under it for
/// long.
namespace tensorhop::python {

#ifdef Py_GIL_DISABLED

/// Holds the lock.
class Alone {
 public:
  Alone() noexcept : outer_(std::exchange(innermost, this)) { enter(); }
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
  ~Alone() {
    PyCriticalSection_End(&section_);
    innermost = outer_;
  }

  /// A forked child needs a new lock, since the old may have been promised to another thread.
  static void renew() { lock = new PyObject{}; }

 private:
  friend class InCompany;

  void enter() noexcept { PyCriticalSection_Begin(&section_, lock); }

  static inline PyObject* lock = new PyObject{};  // Only its mutex is used.
  static inline thread_local Alone* innermost = nullptr;

  Alone* outer_;
  PyCriticalSection section_{};
};

/// Lets the lock go, while Python code runs.
class InCompany {
 public:
  InCompany() noexcept : left_(std::exchange(Alone::innermost, nullptr)) {
    if (left_ != nullptr) PyCriticalSection_End(&left_->section_);
  }
  InCompany(const InCompany&) = delete;
  InCompany& operator=(const InCompany&) = delete;
  ~InCompany() {
    Alone::innermost = left_;
    if (left_ != nullptr) left_->enter();
  }

 private:
  Alone* left_;
};

/// Puts the lock around all that a module defines, so that no function can be forgotten.
class Guards {
 public:
  static void add_to(nanobind::handle scope) {
    for (const nanobind::handle value : scope.attr("__dict__").attr("values")()) {
      if (nanobind::type_check(value)) {
        auto* type = reinterpret_cast<PyTypeObject*>(value.ptr());
        if (!destructors->try_emplace(type, type->tp_dealloc).second) continue;
        type->tp_dealloc = destroy;
        add_to(value);
      } else if (PyObject_TypeCheck(value.ptr(), &PyProperty_Type) != 0) {
        for (const char* part : {"fget", "fset"}) add_function(nanobind::getattr(value, part));
      } else {
        add_function(value);
      }
    }
  }

 private:
  static void add_function(nanobind::handle function) {
    const PyTypeObject* type = Py_TYPE(function.ptr());
    if (!std::string_view(type->tp_name).starts_with("nanobind.")) return;
    auto& entry = *reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(function.ptr()) +
                                                     type->tp_vectorcall_offset);
    if (functions->try_emplace(function.ptr(), entry).second) entry = call;
  }

  static PyObject* call(PyObject* function, PyObject* const* arguments, std::size_t count,
                        PyObject* names) {
    const Alone alone;
    return functions->at(function)(function, arguments, count, names);
  }

  static void destroy(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    while (!destructors->contains(type)) type = type->tp_base;
    const Alone alone;
    destructors->at(type)(object);
  }

  // They change only during the import, and are used until the process ends.
  static inline auto* const functions = new std::unordered_map<PyObject*, vectorcallfunc>;
  static inline auto* const destructors = new std::unordered_map<PyTypeObject*, destructor>;
};

/// It is set during `os.fork`, which stops all other threads. Any other fork leaves them running.
inline thread_local bool forks_alone = false;

inline bool has_python_to_itself() noexcept { return forks_alone; }

inline void stand_in_for_gil(nanobind::module_& module) {
  using namespace nanobind::literals;
  Guards::add_to(module);
  nanobind::module_::import_("os").attr("register_at_fork")(
      "before"_a = nanobind::cpp_function([] { forks_alone = true; }),
      "after_in_parent"_a = nanobind::cpp_function([] { forks_alone = false; }),
      "after_in_child"_a = nanobind::cpp_function([] { forks_alone = false; }));
  ::pthread_atfork(nullptr, nullptr, Alone::renew);
}

#else

struct [[maybe_unused]] Alone {};
struct [[maybe_unused]] InCompany {};

inline bool has_python_to_itself() noexcept {
  return Py_IsInitialized() != 0 && PyGILState_Check() != 0;
}

inline void stand_in_for_gil(nanobind::module_& /*module*/) {}

#endif

}  // namespace tensorhop::python
