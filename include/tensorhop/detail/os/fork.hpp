#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <tensorhop/detail/os/file.hpp>

namespace tensorhop::detail {

/// Holds off `fork` while it is locked, and tells a child from its parent.
class ForkGuard : public std::mutex {
 public:
  static constexpr const char* part_name = "fork guard";

  TENSORHOP_PER_COPY static ForkGuard& instance() {
    static ForkGuard& guard = (::pthread_once(&state().once_, register_handlers), state());
    if (guard.error_ != 0) fail_system(guard.error_, {"cannot register a fork handler"});
    return guard;
  }

  /// How many forks lie between this process and the program's start.
  [[nodiscard]] const std::uint32_t& generation() const noexcept { return generation_; }

 private:
  static ForkGuard& state() noexcept { return process_wide<ForkGuard>(); }

  static void register_handlers() noexcept {
    state().error_ = ::pthread_atfork([] { state().lock(); }, [] { state().unlock(); },
                                      [] {
                                        ++state().generation_;
                                        state().unlock();
                                      });
  }

  pthread_once_t once_ = PTHREAD_ONCE_INIT;
  int error_ = 0;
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
