#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace tensorhop {

/// The state of one worker, across its restarts.
struct WorkerStatus {
  pid_t pid = 0;                   ///< The present process, or the last.
  bool ready = false;              ///< It is false from a failure until the replacement is ready.
  std::size_t restarts = 0;        ///< How often it has been restarted.
  std::optional<int> exit_code{};  ///< The status of its last end, if that was an exit.
  std::optional<int> signal{};     ///< The signal of its last end, if one killed it.
};

/// What `Workers` runs, and how it supervises that.
struct WorkerOptions {
  /// The program, looked up in PATH unless it has a slash, and its arguments.
  std::vector<std::string> command{};
  /// How many workers to start.
  std::size_t count = 1;
  /// How often in a row one worker is restarted, with back-off, after a signal or a non-zero exit.
  /// The run starts afresh once it has answered a call or lived 10 s. One that has never been ready
  /// is not restarted.
  std::size_t max_restarts = 0;
  /// How long a worker may take to be ready.
  std::chrono::nanoseconds start_timeout = std::chrono::minutes(10);
  /// How long `stop()` waits before it sends SIGKILL. It is also how long peers expect a restart of
  /// a worker that has dropped an endpoint and lives on.
  std::chrono::nanoseconds stop_timeout = std::chrono::seconds(5);
  /// A worker that is stuck on one call this long is killed. It does not apply to channels.
  std::chrono::nanoseconds call_timeout = std::chrono::minutes(10);
  /// Gives the variables to add to the host's, for the worker of that index. It runs before each
  /// start, on the supervising thread.
  std::function<std::map<std::string, std::string>(std::size_t index)> environment{};
  /// Runs after each exit, on the supervising thread. `wait()` rethrows what it throws.
  /// Without it, an unexpected end is one line on standard error.
  std::function<void(std::size_t index, const WorkerStatus&)> on_exit{};
  /// Makes the constructor or `replace` stop the new workers and throw `cancelled`.
  std::stop_token cancel_start{};
  /// What `tensorhop show` calls these workers, in up to 255 bytes. By default, the program's name.
  std::string label{};
};

}  // namespace tensorhop

#endif  // C++20
