#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <stop_token>
#include <utility>

namespace tensorhop {
namespace detail {
class Deadline;
}

/// How long a `try_` function may wait. Durations and stop tokens convert to it. With a token that
/// is already stopped, the function does nothing.
///
/// A plain verb blocks, and throws on failure. Its `try_` twin returns an empty optional or false
/// when the wait runs out or is stopped, and still throws for other failures. A function that needs
/// only a lock throws `timeout` if a stopped process holds that for `allocate_timeout`.
class Wait {
 public:
  /// Waits for no peer, and only briefly for a lock.
  Wait() noexcept = default;

  /// Waits this long on the monotonic clock. A negative duration is zero; a huge one is forever.
  template <class Rep, class Period>
  Wait(std::chrono::duration<Rep, Period> timeout) noexcept : timeout_(saturate(timeout)) {}

  /// Waits until a stop is requested.
  Wait(std::stop_token stop) noexcept
      : timeout_(std::chrono::nanoseconds::max()), stop_(std::move(stop)) {}

  /// Waits for whichever comes first.
  template <class Rep, class Period>
  Wait(std::chrono::duration<Rep, Period> timeout, std::stop_token stop) noexcept
      : timeout_(saturate(timeout)), stop_(std::move(stop)) {}

  /// Waits with no limit. `forever` is the same, but Qt defines that name as a macro.
  [[nodiscard]] static Wait unlimited() noexcept { return {std::stop_token()}; }
#pragma push_macro("forever")
#undef forever
  [[nodiscard]] static Wait forever() noexcept { return unlimited(); }
#pragma pop_macro("forever")

 private:
  friend class detail::Deadline;

  template <class Rep, class Period>
  static std::chrono::nanoseconds saturate(std::chrono::duration<Rep, Period> timeout) noexcept {
    // It has no division, since every call makes a `Wait`.
    constexpr double century = 3.2e18;
    const double count = std::chrono::duration<double, std::nano>(timeout).count();
    if (count > century) return std::chrono::nanoseconds::max();
    if (count > 0) return std::chrono::ceil<std::chrono::nanoseconds>(timeout);
    return {};
  }

  std::chrono::nanoseconds timeout_{};
  std::stop_token stop_;
};

}  // namespace tensorhop

#endif  // C++20
