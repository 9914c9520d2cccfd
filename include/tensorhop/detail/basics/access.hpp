#pragma once

#include <utility>

namespace tensorhop {
class Buffer;
}

namespace tensorhop::detail {

struct Hold;

/// The library's way into its public classes.
struct Access {
  template <class T, class... Arguments>
  static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }
  /// What a selector waits for in place of a public object.
  static auto& source(auto& object) { return object.source(); }
  static auto& inside(auto& object) noexcept { return object.inside_; }
  static void describe(auto& tensor, const auto&... as) { tensor.describe(as...); }
  static auto& lookup(auto& bundle) noexcept { return bundle.lookup_; }

  // These four are defined in buffer.hpp.

  /// Takes over one reference.
  static Buffer buffer(Hold* hold) noexcept;
  static void adopt(Buffer& empty, Hold* hold) noexcept;
  static Hold* hold(const Buffer& buffer) noexcept;
  /// Empties a buffer whose reference has gone elsewhere.
  static void disown(Buffer& buffer) noexcept;
};

}  // namespace tensorhop::detail
