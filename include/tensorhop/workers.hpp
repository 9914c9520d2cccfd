#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <memory>
#include <tensorhop/pool.hpp>
#include <tensorhop/worker_options.hpp>
#include <vector>

namespace tensorhop {

namespace detail {
class Supervisor;
}

/// Worker processes that share a pool with this one. They never outlive this process, and do
/// outlive the thread that started them.
///
/// A worker is ready at its first send, receive, close, accept, call or submit, when it calls
/// `this_worker::ready()`, or when it exits with 0.
class Workers {
 public:
  /// Starts the workers, and returns once each is ready. If one fails first, it stops them all and
  /// throws `peer_lost` with the exit status, or `not_found` for a missing program, or `timeout`,
  /// or `cancelled`.
  Workers(const Pool& pool, WorkerOptions options);

  /// Starts or retires workers until there are `count`, and starts anew any that have failed for
  /// good. A worker that retires finishes its calls first. With none left, calls wait for the next
  /// change. If a new one does not start, nothing changes, and it throws as the constructor does.
  /// Any thread may call it, and changes take turns. After a stop it throws `closed`.
  void resize(std::size_t count, const std::stop_token& cancel = {});

  /// Starts `options.count` new workers, and retires the old ones once all the new are ready. In
  /// all else it is like `resize`.
  void replace(const WorkerOptions& options);

  /// The state of each worker, by index.
  [[nodiscard]] std::vector<WorkerStatus> status() const;

  /// Waits until all have exited. Then throws `peer_lost` for a failure that was not replaced.
  void wait() { static_cast<void>(try_wait(Wait::unlimited())); }

  /// Like `wait`, but returns false if the wait runs out.
  [[nodiscard]] bool try_wait(const Wait& wait = {});

  /// Lets a serving worker finish its call, and sends the others SIGTERM; after `stop_timeout`,
  /// SIGKILL. Returns when all have exited. The destructor does the same.
  void stop();

  /// Begins the same, and does not wait.
  void request_stop();

 private:
  struct Delete {
    void operator()(detail::Supervisor* state) const noexcept;
  };

  std::unique_ptr<detail::Supervisor, Delete> supervisor_;
};

/// For a process that `Workers` started. Elsewhere these throw `not_found`.
namespace this_worker {

/// This worker's number, from 0. A restart keeps it.
[[nodiscard]] std::size_t index();
/// How many workers there were when this process started.
[[nodiscard]] std::size_t count();

/// Tells the host that this worker has started. So does its first send, receive, close, accept,
/// call or submit.
void ready();

/// A token that stops when the host asks this worker to. A worker that has taken it gets no
/// SIGTERM, and has `stop_timeout` to end by itself. The first call starts a thread.
[[nodiscard]] std::stop_token stop_token();

}  // namespace this_worker
}  // namespace tensorhop

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/workers/workers_cold.ipp>
#endif

#endif  // C++20
