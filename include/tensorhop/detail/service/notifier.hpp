#pragma once

#include <functional>
#include <tensorhop/detail/notify/selector.hpp>
#include <thread>

namespace tensorhop::detail {

/// A thread that waits for sources on behalf of code that cannot, and runs callbacks. A source
/// that it asks posts its own callback when it turns out to be ready.
class Notifier {
 public:
  explicit Notifier(Attachment& pool) noexcept : pool_(&pool) {}
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;

  /// It does not wait for a callback. Those that have been posted still run.
  ~Notifier();

  /// Starts the thread, unless that has been done.
  void start();

  // These two need `start`.

  /// Asks the source until it is ready.
  void watch(Source& source);

  /// Any lock may be held.
  void post(std::function<void()> callback);

 private:
  class Work;

  Attachment* pool_;
  std::mutex starting_;
  std::shared_ptr<Work> work_;
  std::jthread thread_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/notifier_cold.ipp>
#endif
