#pragma once

#include <tensorhop/detail/os/clock.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD void ClockShift::learn() noexcept {
  // A forked child may start in another namespace.
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { known_.store(false); });
  // The file tells of the namespace for children. If that is another, the parent's shift stays.
  if (own_namespace("time") == own_namespace("time_for_children")) {
    const std::string text = read_text(own_thread_folder() + "/timens_offsets");
    long long seconds = 0;
    long long rest = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers
    if (std::sscanf(text.c_str(), "%*s %lld %lld", &seconds, &rest) == 2) {
      shift_.store(seconds * 1'000'000'000 + rest, std::memory_order_relaxed);
    }
  }
  known_.store(true, std::memory_order_release);
}

}  // namespace tensorhop::detail
