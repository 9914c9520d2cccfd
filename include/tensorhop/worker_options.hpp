#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace tensorhop {

struct WorkerStatus {
  pid_t pid = 0;       ///< of the present worker, or the last
  bool ready = false;  ///< false from a failure until the replacement is ready
  std::size_t restarts = 0;
  std::optional<int> exit_code{};  ///< of its last end
  std::optional<int> signal{};     ///< of its last end
};

struct WorkerOptions {
  /// The program, looked up in PATH unless it has a slash, and its arguments.
  std::vector<std::string> command{};
  std::size_t count = 1;
  /// In a row for one worker, with back-off. A signal or a non-zero exit restarts it. The run
  /// starts afresh once a worker has answered a call or lived 10 s.
  std::size_t max_restarts = 0;
  /// How long a worker may take to be ready.
  std::chrono::nanoseconds start_timeout = std::chrono::minutes(10);
  /// How long `stop()` waits before it sends SIGKILL.
  std::chrono::nanoseconds stop_timeout = std::chrono::seconds(5);
  /// A worker that is stuck on one call this long is killed.
  std::chrono::nanoseconds call_timeout = std::chrono::minutes(10);
  /// Variables to add to the host's. It runs before each start, on the supervising thread.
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
