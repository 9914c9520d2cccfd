#pragma once

#include <map>

#include "forks.hpp"

namespace tensorhop::python {

/// A way to a buffer's elements that Python code has been given, and that does not ask the buffer's
/// hold who may write: NumPy arrays, a DLPack capsule or a `memoryview`. A send has to close each,
/// or else copy. Only those of a buffer that has not been shared yet are listed.
///
/// Any thread may end one, without the GIL. It must end before the `Buffer` that it was made for.
class Opening {
 public:
  /// `array_base` is the `ArrayBase` of the arrays, if that is what they are.
  explicit Opening(const Buffer& buffer, PyObject* array_base = nullptr) {
    const detail::Hold* hold = detail::Access::hold(buffer);
    if (hold->sharing.has(detail::sharing::frozen | detail::sharing::open)) return;
    const std::lock_guard lock(Forks::instance().mutex());
    entry_ = all().emplace(hold, array_base);
  }
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;
  ~Opening() {
    if (!entry_) return;
    const std::lock_guard lock(Forks::instance().mutex());
    all().erase(*entry_);
  }

  [[nodiscard]] bool is_listed() const noexcept { return entry_.has_value(); }

  /// The `array_base` of each of a hold's, which may be null. It needs the GIL.
  static std::vector<nb::object> bases_of(const detail::Hold& hold) {
    std::vector<nb::object> bases;  // Nothing may be freed under the mutex.
    const std::lock_guard lock(Forks::instance().mutex());
    for (auto [at, end] = all().equal_range(&hold); at != end; ++at) {
      bases.push_back(nb::borrow(at->second));
    }
    return bases;
  }

  static bool is_only_one_of(const detail::Hold& hold) noexcept {
    const std::lock_guard lock(Forks::instance().mutex());
    return all().count(&hold) == 1;
  }

 private:
  using List = std::multimap<const detail::Hold*, PyObject*>;

  static List& all() {
    static auto* const list = new List;
    return *list;
  }

  std::optional<List::iterator> entry_;
};

}  // namespace tensorhop::python
