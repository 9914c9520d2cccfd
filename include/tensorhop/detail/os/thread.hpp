#pragma once

#include <pthread.h>

#include <csignal>
#include <tensorhop/detail/os/file.hpp>
#include <thread>
#include <utility>

/// The library's own threads block every signal, so that the program's handlers stay on the
/// program's threads. But a child inherits its parent thread's mask. So while a user's callback
/// runs, the thread has the mask of the thread that started it.
namespace tensorhop::detail {

/// Gives this thread another signal mask until the end of the scope.
class SignalMask {
 public:
  /// Null leaves the mask as it is.
  explicit SignalMask(const sigset_t* mask) noexcept {
    ::pthread_sigmask(SIG_SETMASK, mask, &before_);
  }
  SignalMask(const SignalMask&) = delete;
  SignalMask& operator=(const SignalMask&) = delete;
  ~SignalMask() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  [[nodiscard]] static SignalMask blocking_all() noexcept {
    sigset_t all;
    ::sigfillset(&all);
    return SignalMask(&all);
  }

  /// For a scope that runs users' code, on a thread from `start_thread`.
  [[nodiscard]] static SignalMask for_callbacks() noexcept { return SignalMask(of_program()); }

  /// On a library thread, the mask of the program's thread that it descends from. Elsewhere null.
  static const sigset_t*& of_program() noexcept { return per_thread<Inherited>().mask; }

  [[nodiscard]] const sigset_t& before() const noexcept { return before_; }

 private:
  struct Inherited {
    static constexpr const char* part_name = "signal mask";
    const sigset_t* mask;
  };

  sigset_t before_{};
};

/// Runs `body(stop_token)` on a new thread of the library's.
template <class Body>
[[nodiscard]] std::jthread start_thread(Body body) try {
  const auto blocked = SignalMask::blocking_all();
  const sigset_t* inherited = SignalMask::of_program();
  return std::jthread([mask = inherited != nullptr ? *inherited : blocked.before(),
                       body = std::move(body)](const std::stop_token& stop) mutable {
    SignalMask::of_program() = &mask;
    body(stop);
  });
} catch (const std::system_error& error) {
  fail_system(error.code().value(), {"cannot start a thread"});
}

}  // namespace tensorhop::detail
