// tensorhop-gateway: joins a pool to other machines. docs/operating/gateway.md is its manual.
#include <absl/synchronization/mutex.h>
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>
#include <tensorhop/workers.hpp>

#include "command_line.hpp"
#include "export/exporter.hpp"
#include "host.hpp"
#include "import/importer.hpp"

namespace tensorhop::gateway {
namespace {

/// Holds SIGTERM and SIGINT back from every thread that starts after it.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  /// Waits a moment for one.
  [[nodiscard]] bool have_come() {
    const timespec moment{0, 100'000'000};
    return have_come_ = have_come_ || sigtimedwait(&signals_, nullptr, &moment) > 0;
  }

 private:
  sigset_t signals_{};
  bool have_come_ = false;
};

/// Empty if a signal comes before the pool.
std::optional<Pool> join_pool(const Options& options, StopSignals& signals) {
  for (bool first = true; !options.pool.empty(); first = false) {
    if (auto pool = try_join(options.pool)) return pool;
    if (first) report(text("waiting for pool \"", options.pool, "\" and its host."));
    if (signals.have_come()) return std::nullopt;
  }
  try {
    return Pool::inherit();
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    throw UsageError("give --pool ADDRESS, or start the gateway with Workers.");
  }
}

/// gRPC receives a message in many small allocations. By default malloc would return them to the
/// kernel after each large message, and fault them in again for the next.
void keep_freed_memory() {
  mallopt(M_TRIM_THRESHOLD, 32 * mib);
  mallopt(M_MMAP_THRESHOLD, 16 * mib);
}

/// The usual limit is below what `--max-connections` needs.
void allow_many_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

/// Lets an exporter or an importer work until `is_done()`. Returns false if the pool's host goes
/// first, and it is then soon over.
template <class Side, class IsDone>
bool work(Side& side, const Pool& pool, const Options& options, IsDone is_done) {
  const bool inherited = options.pool.empty();
  if (inherited) this_worker::ready();
  while (!is_done()) {
    if (inherited || !is_deserted(pool)) continue;
    report(text("the host of pool \"", options.pool, "\" has gone."));
    side.set_grace(std::chrono::milliseconds(100));
    return false;
  }
  return true;
}

/// The ports that it has taken become the options', so that they outlast a restart of the host.
bool run_export(const Pool& pool, Options& options, StopSignals& signals) {
  Exporter exporter(pool, options);
  options.listen = exporter.address();
  options.http = exporter.http_address();
  std::cout << "listening on " << options.listen.str() << std::endl;
  if (options.http) {
    std::cout << "listening on " << (options.tls ? "https://" : "http://") << options.http->str()
              << std::endl;
  }
  exporter.start();
  return work(exporter, pool, options, [&] {
    exporter.cancel_stalled();
    return signals.have_come();
  });
}

bool run_import(const Pool& pool, Options& options, StopSignals& signals) {
  Importer importer(pool, options);
  return work(importer, pool, options,
              [&] { return signals.have_come() || importer.asked_to_stop(); });
}

void run(Options options) {
  StopSignals signals;
  std::signal(SIGPIPE, SIG_IGN);
  keep_freed_memory();
  allow_many_files();
  // Debian builds Abseil with a debugging aid on, which searches a graph for each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  options.pem = read_pem_files(options);
  while (const std::optional<Pool> pool = join_pool(options, signals)) {
    if ((options.exporting ? run_export : run_import)(*pool, options, signals)) return;
  }
}

}  // namespace
}  // namespace tensorhop::gateway

int main(int argc, char** argv) {
  using namespace tensorhop::gateway;
  try {
    if (const auto options = parse(argc, argv)) run(*options);
    return 0;
  } catch (const UsageError& error) {
    report(text(error.what(), " See tensorhop-gateway --help."));
    return 2;
  } catch (const std::exception& error) {
    report(error.what());
    return 1;
  }
}
