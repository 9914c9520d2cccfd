#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

/// Letting go of the GIL, and taking it again.
namespace tensorhop::python {

/// Runs `work`, which may take the GIL. Before Python 3.14, a daemon thread that does so while the
/// interpreter exits is unwound, which aborts the process at the first `noexcept`. It sleeps
/// instead.
template <class Work>
auto or_sleep(Work work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    for (;;) ::pause();
  }
}

/// Lets other threads run Python. Its scope must touch no Python object.
class Unlocked {
 public:
  Unlocked() noexcept : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    or_sleep([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

template <class Work>
auto unlocked(Work work) {
  const Unlocked scope;
  return work();
}

}  // namespace tensorhop::python
