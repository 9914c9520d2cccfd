#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <atomic>
#include <cmath>
#include <functional>
#include <memory>
#include <tensorhop/detail/room/ticket.hpp>
#include <tensorhop/tensorhop.hpp>

#include "free_threading.hpp"
#include "unlocked.hpp"

/// The GIL, signals and errors: how the binding gets on with the interpreter.
namespace tensorhop::python {

using detail::Deadline;
using detail::fail;
using std::chrono::nanoseconds;

/// What the binding calls in Python. It is set at import, and never released.
struct Imports {
  nb::handle ndarray, arrays, errors, dtype_codes;
};
inline Imports imports;

/// Runs `work`, which calls Python code that may take any time.
template <class Work>
auto run_python(Work work) {
  return or_sleep([&] {
    const InCompany scope;
    return work();
  });
}

/// Takes over the result of a call to Python's C API, which is null if it raised.
inline nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

template <class... Objects>
nb::object call(nb::handle function, const Objects&... arguments) {
  const std::array<PyObject*, sizeof...(Objects)> list{arguments.ptr()...};
  return owned(run_python(
      [&] { return PyObject_Vectorcall(function.ptr(), list.data(), list.size(), nullptr); }));
}

/// Runs the handlers of signals, between the slices of a wait. Without the GIL, an object that
/// another thread drops is freed by the thread that made it, when that next runs bytecode. The wait
/// may be for just that memory, so it runs some.
inline void attend_to_python() {
  if (run_python(PyErr_CheckSignals) != 0) throw nb::python_error();
#ifdef NB_FREE_THREADED
  call(imports.arrays.attr("do_nothing"));
#endif
}

/// Names and strings are any bytes in C++, so those that are not UTF-8 become lone surrogates.
inline nb::object to_str(std::string_view text) {
  return owned(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

inline std::string from_str(nb::handle text) {
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) {
    return {utf8, static_cast<std::size_t>(size)};
  }
  PyErr_Clear();
  const nb::bytes bytes(owned(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

/// An option is a keyword in Python, and three functions have other names.
inline std::string spell_in_python(std::string_view name) {
  if (name == "Pool::try_open()") return "Pool.open(address, timeout=...)";
  if (name == "Pool::address()") return "Pool.address";
  if (name == "Tensor::from_memory()") return "Pool.tensor()";
  const std::string_view scope = name.substr(0, name.find("::"));
  const std::string_view member = name.substr(scope.size() + 2);
  return scope.ends_with("Options") ? detail::join({"`", member, "`"})
                                    : detail::join({scope, ".", member});
}

inline void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        call(imports.errors.attr("from_native"), nb::int_(error.code().value()),
             to_str(error.what()), nb::bool_(error.is_remote()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

/// Seconds, or None for no limit.
using Timeout = std::optional<double>;

inline nanoseconds duration_of(Timeout seconds) {
  if (!seconds) return nanoseconds::max();
  if (std::isnan(*seconds)) fail(Errc::invalid_argument, {"a time is NaN. Give it in seconds."});
  return Deadline(static_cast<const Wait&>(Wait(std::chrono::duration<double>(*seconds))))
      .timeout();
}

inline double seconds_of(nanoseconds time) noexcept {
  return std::chrono::duration<double>(time).count();
}

/// Repeats `attempt(slice)` until it returns true, and returns false if the deadline ends first.
/// The slice is a `Wait` or a `Deadline`, as it prefers. Only the first attempt, which does not
/// wait, holds the GIL. Signal handlers run between the others.
template <class Attempt>
bool wait_for(Deadline& deadline, Attempt attempt) {
  constexpr nanoseconds slice = std::chrono::milliseconds(100);
  detail::Ticket ticket;
  for (nanoseconds left{0};;) {
    {
      const detail::Ticket::Attempt as_old_as_the_first(ticket);
      std::optional<Unlocked> scope;
      if (left != detail::over) scope.emplace();
      if constexpr (std::invocable<Attempt, Deadline&>) {
        if (Deadline part(std::min(left, slice)); attempt(part)) return true;
      } else if (attempt(Wait(std::min(left, slice)))) {
        return true;
      }
    }
    attend_to_python();
    left = deadline.left(detail::now());
    if (left == detail::over) return false;
  }
}

template <class Attempt>
bool wait_for(Timeout timeout, Attempt attempt) {
  Deadline deadline(duration_of(timeout));
  return wait_for(deadline, attempt);
}

/// Sleeps until the token is stopped, for one slice of a wait at most.
inline bool sleep_until_stopped(const std::stop_token& token, const Deadline& slice) {
  detail::Event nothing{};
  const Wait wait(slice.timeout(), token);
  Deadline until_stopped(wait);
  sleep_until(nothing, until_stopped, [](nanoseconds) { return nanoseconds::max(); });
  return token.stop_requested();
}

/// Holds an object that `close` lets go of. A thread that is using it keeps it until it
/// next checks.
template <class T>
class Closable {
 public:
  Closable(std::string label, std::shared_ptr<T> object)
      : label_(std::move(label)), object_(std::move(object)) {}

  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  [[nodiscard]] bool closed() const noexcept { return closed_; }

  /// Like `closed`, it needs no GIL.
  void check() const {
    if (closed_) fail(Errc::closed, {label_, ": this end of it is closed. Open another."});
  }

  [[nodiscard]] std::shared_ptr<T> get() const {
    check();
    return object_;
  }

  /// The object, for use before the GIL is next released.
  [[nodiscard]] T& peek() const {
    check();
    return *object_;
  }

  void close() noexcept {
    closed_ = true;
    object_.reset();
  }

 private:
  std::string label_;
  std::shared_ptr<T> object_;
  std::atomic<bool> closed_{false};
};

}  // namespace tensorhop::python
