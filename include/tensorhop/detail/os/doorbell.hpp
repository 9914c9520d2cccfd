#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <tensorhop/detail/os/futex.hpp>

namespace tensorhop::detail {

/// A descriptor that is readable from `ring` until `silence`.
class Doorbell {
 public:
  Doorbell()
      : file_(File::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), {"cannot start workers"})) {}

  [[nodiscard]] int descriptor() const noexcept { return file_.descriptor(); }

  void ring() const noexcept { ::eventfd_write(descriptor(), 1); }

  void silence() const noexcept {
    eventfd_t rings = 0;
    ::eventfd_read(descriptor(), &rings);
  }

  /// Lets one thread sleep until another rings, or one of the `others` is readable.
  void sleep(const std::vector<int>& others, nanoseconds limit) const {
    std::vector<pollfd> watched{{descriptor(), POLLIN, 0}};
    for (const int other : others) watched.push_back({other, POLLIN, 0});
    const timespec timeout = to_timespec(limit);
    ::ppoll(watched.data(), watched.size(), &timeout, nullptr);
    if (watched[0].revents != 0) silence();
  }

 private:
  File file_;
};

}  // namespace tensorhop::detail
