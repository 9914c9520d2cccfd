#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <tensorhop/detail/os/file.hpp>

namespace tensorhop::detail {

/// Holds off `fork` while it is locked, and tells a child from its parent.
class ForkGuard : public std::mutex {
 public:
  static ForkGuard& instance() {
    static ForkGuard* const guard = [] {
      const int error = ::pthread_atfork([] { state().lock(); }, [] { state().unlock(); },
                                         [] {
                                           ++state().generation_;
                                           state().unlock();
                                         });
      if (error != 0) fail_system(error, {"cannot register a fork handler"});
      return &state();
    }();
    return *guard;
  }

  /// How many forks lie between this process and the program's start.
  [[nodiscard]] const std::uint32_t& generation() const noexcept { return generation_; }

 private:
  static ForkGuard& state() noexcept {
    static constinit ForkGuard guard;
    return guard;
  }

  std::uint32_t generation_ = 0;  // changes only in a child that has one thread
};

/// Remembers which process made an object.
class Birthplace {
 public:
  Birthplace() : current_(&ForkGuard::instance().generation()), generation_(*current_) {}

  /// Whether this is a forked child's copy.
  [[nodiscard]] bool inherited() const noexcept { return *current_ != generation_; }

  void check() const {
    if (inherited()) [[unlikely]]
      fail_inherited();
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void fail_inherited() {
    fail(Errc::forked,
         {"this object came through fork() and belongs to the parent. Open the ",
          "pool again in the child, by its name or ", ApiName{"Pool::address()"}, "."});
  }

  const std::uint32_t* current_;
  std::uint32_t generation_;
};

}  // namespace tensorhop::detail
