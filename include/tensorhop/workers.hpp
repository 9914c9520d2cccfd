#pragma once

#include <memory>
#include <tensorhop/detail/workers/supervisor.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/worker_options.hpp>
#include <vector>

namespace tensorhop {

/// Worker processes that share a pool with this one. They never outlive this process, and do
/// outlive the thread that started them.
class Workers {
 public:
  /// Returns once each is ready. If one fails first, it stops them all and throws `peer_lost` with
  /// the exit status, or `not_found` for a missing program, or `timeout`, or `cancelled`.
  Workers(const Pool& pool, WorkerOptions options) {
    static_cast<void>(detail::attachment_of(pool));
    supervisor_.reset(new detail::Supervisor(detail::Access::inside(pool), std::move(options)));
    supervisor_->wait_until_ready();
  }

  /// One for each worker, by index.
  [[nodiscard]] std::vector<WorkerStatus> status() const {
    return detail::checked(supervisor_).status();
  }

  /// Waits until all have exited. Then throws `peer_lost` for a failure that was not replaced.
  void wait() { static_cast<void>(try_wait(Wait::unlimited())); }

  [[nodiscard]] bool try_wait(const Wait& wait = {}) {
    detail::Deadline deadline(wait);
    return detail::checked(supervisor_).wait(deadline);
  }

  /// Lets a serving worker finish its call, and sends the others SIGTERM; after `stop_timeout`,
  /// SIGKILL. Returns when all have exited. The destructor does the same.
  void stop() { detail::checked(supervisor_).stop(); }

 private:
  std::unique_ptr<detail::Supervisor, detail::DeleteUnlessInherited> supervisor_;
};

/// For a process that `Workers` started. Elsewhere these throw `not_found`.
namespace this_worker {

[[nodiscard]] inline std::size_t index() { return detail::Inheritance::require().index; }
[[nodiscard]] inline std::size_t count() { return detail::Inheritance::require().count; }

/// Tells the host that this worker has started. So does its first send, receive, close, accept,
/// call or submit.
inline void ready() { detail::inherit_pool()->mark_ready(); }

}  // namespace this_worker
}  // namespace tensorhop
