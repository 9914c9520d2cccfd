#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <tensorhop/detail/basics/process_wide.hpp>
#include <type_traits>

namespace tensorhop {

/// Why an operation failed. Compare with `error.code() == Errc::timeout`, which holds across shared
/// libraries too.
enum class Errc {
  /// An argument makes no sense, the object has been moved from, or the tensor is read-only.
  invalid_argument = 1,
  /// The element type or the message type is not the one in use.
  type_mismatch,
  /// There is no such pool, publication, tensor or program.
  not_found,
  /// A live pool or a foreign file has that name.
  already_exists,
  /// The file is no pool of this build, the pool is more open than was asked, or options
  /// disagree.
  incompatible,
  /// A limit of the library or of the system was reached.
  limit_exceeded,
  /// The pool, its folder or the system has no room.
  out_of_memory,
  /// Nobody holds that buffer any more.
  stale_handle,
  /// Shared memory failed a check.
  corrupt,
  /// The producer is closed, the stream has ended, or the channel, service or cache was removed.
  closed,
  /// The other end died or left, or a worker failed.
  peer_lost,
  /// A call ran out of time, a worker was not ready in time, or a stopped process holds a lock.
  timeout,
  /// The call was cancelled, or a stop was requested.
  cancelled,
  /// The service has `max_queue` calls waiting, or a server refused the call for lack of room.
  overloaded,
  /// A handler threw something other than an `Error`, or dropped the call.
  remote,
  /// The object was inherited through `fork`.
  forked
};

}  // namespace tensorhop

template <>
struct std::is_error_code_enum<tensorhop::Errc> : std::true_type {};

namespace tensorhop {
namespace detail {

class TENSORHOP_PER_COPY ErrorCategory final : public std::error_category {
 public:
  static constexpr const char* part_name = "error category";
  static std::uint64_t form() noexcept { return standard_library_form; }

  [[nodiscard]] const char* name() const noexcept override { return "tensorhop"; }

  [[nodiscard]] std::string message(int code) const override {
    static constexpr const char* names[] = {
        "invalid_argument", "type_mismatch",  "not_found",     "already_exists",
        "incompatible",     "limit_exceeded", "out_of_memory", "stale_handle",
        "corrupt",          "closed",         "peer_lost",     "timeout",
        "cancelled",        "overloaded",     "remote",        "forked"};
    return code >= 1 && code <= static_cast<int>(Errc::forked) ? names[code - 1] : "unknown";
  }
};

/// Selects the constructor of an `Error` that came from another process.
struct FromHandler {};

}  // namespace detail

/// Lets an `Errc` convert to a `std::error_code`.
inline std::error_code make_error_code(Errc code) noexcept {
  return {static_cast<int>(code), detail::process_wide<detail::ErrorCategory>()};
}

/// Compares categories by name, since a shared library of another release has an object of its own.
inline bool operator==(const std::error_code& code, Errc expected) noexcept {
  return code.value() == static_cast<int>(expected) &&
         std::string_view(code.category().name()) == "tensorhop";
}

/// What the library throws. `code()` compares with an `Errc`.
class __attribute__((visibility("default"))) Error : public std::system_error {
 public:
  /// Makes an error. One that a handler throws reaches the caller with its code.
  Error(Errc code, const std::string& what) : system_error(make_error_code(code)), text_(what) {}
  Error(detail::FromHandler, Errc code, const std::string& what) : Error(code, what) {
    remote_ = true;
  }

  /// A text that names the object, the numbers and the way out.
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

  /// Whether it was thrown in a server's handler.
  [[nodiscard]] bool is_remote() const noexcept { return remote_; }

 private:
  std::runtime_error text_;  // a string that can be copied without throwing
  bool remote_ = false;
};

}  // namespace tensorhop

#endif  // C++20
