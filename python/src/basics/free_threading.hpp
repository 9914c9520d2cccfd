#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <utility>

/// What takes the GIL's place in a free-threaded interpreter.
///
/// The binding is written for one thread at a time, which gives way while it waits, copies or calls
/// Python. Here one critical section, around every function of the module, keeps
/// that so. The interpreter suspends a critical section wherever it would have released the GIL. So
/// what the other files say of the GIL holds for this lock, and Python code never runs under it for
/// long. A destructor that touches what the GIL guards takes the lock itself.
namespace tensorhop::python {

namespace nb = nanobind;
using namespace nb::literals;

#ifdef NB_FREE_THREADED

/// Holds the lock.
class Alone {
 public:
  Alone() noexcept : outer_(std::exchange(innermost, this)) {}
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
  ~Alone() { innermost = outer_; }

  /// A forked child needs a new lock, since the old may have been promised to another thread.
  static void renew() { lock = new PyObject{}; }

 private:
  friend class InCompany;

  static inline PyObject* lock = new PyObject{};  // Only its mutex is used.
  static inline thread_local Alone* innermost = nullptr;

  Alone* outer_;
  std::optional<nb::ft_object_guard> section_{lock};
};

/// Lets the lock go, while Python code runs.
class InCompany {
 public:
  InCompany() noexcept : left_(std::exchange(Alone::innermost, nullptr)) {
    if (left_ != nullptr) left_->section_.reset();
  }
  InCompany(const InCompany&) = delete;
  InCompany& operator=(const InCompany&) = delete;
  ~InCompany() {
    Alone::innermost = left_;
    if (left_ != nullptr) left_->section_.emplace(Alone::lock);
  }

 private:
  Alone* left_;
};

/// It is set during `os.fork`, which stops all other threads. Any other fork leaves them running.
inline thread_local bool forks_alone = false;

inline bool has_python_to_itself() noexcept { return forks_alone; }

inline void watch_forks() {
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function([] { forks_alone = true; }),
      "after_in_parent"_a = nb::cpp_function([] { forks_alone = false; }),
      "after_in_child"_a = nb::cpp_function([] { forks_alone = false; }));
  ::pthread_atfork(nullptr, nullptr, Alone::renew);
}

#else

struct [[maybe_unused]] Alone {};
struct [[maybe_unused]] InCompany {};

inline bool has_python_to_itself() noexcept {
  return Py_IsInitialized() != 0 && PyGILState_Check() != 0;
}

inline void watch_forks() {}

#endif

// All is bound through these two, so that no function can be left without the lock.

struct Module : nb::module_ {
  void def(const char* name, auto function, const auto&... extra) {
    nb::module_::def(name, function, extra..., nb::call_guard<Alone>());
  }
};

template <class T>
struct Class : nb::class_<T> {
  using nb::class_<T>::class_;

  Class& def(auto... parts) {
    nb::class_<T>::def(std::move(parts)..., nb::call_guard<Alone>());
    return *this;
  }
  Class& def_prop_ro(const char* name, auto getter) {
    nb::class_<T>::def_prop_ro(name, getter, nb::call_guard<Alone>());
    return *this;
  }
};

}  // namespace tensorhop::python
