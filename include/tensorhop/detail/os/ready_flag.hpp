#pragma once

#include <sys/eventfd.h>

#include <tensorhop/detail/os/file.hpp>

namespace tensorhop::detail {

/// A descriptor that is readable from `raise` until `lower`.
class ReadyFlag {
 public:
  [[nodiscard]] int descriptor() const noexcept { return file_.descriptor(); }

  /// Each call is a new edge for `epoll`, even if it was readable already.
  void raise() const noexcept { ::eventfd_write(descriptor(), 1); }

  void lower() const noexcept {
    eventfd_t raises = 0;
    ::eventfd_read(descriptor(), &raises);
  }

 private:
  File file_ = File::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                             {"cannot make a wait set's descriptor"});
};

}  // namespace tensorhop::detail
