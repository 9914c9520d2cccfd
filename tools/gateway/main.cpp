// tensorhop-gateway: joins a pool to other machines. docs/gateway.md is its manual.
#include <absl/synchronization/mutex.h>
#include <malloc.h>

#include <csignal>
#include <iostream>
#include <tensorhop/workers.hpp>

#include "command_line.hpp"
#include "export/exporter.hpp"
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
  [[nodiscard]] bool have_come() const {
    const timespec moment{0, 200'000'000};
    return sigtimedwait(&signals_, nullptr, &moment) > 0;
  }

 private:
  sigset_t signals_{};
};

Pool join_pool(const Options& options) {
  if (!options.pool.empty()) return Pool::open(options.pool);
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

void run(const Options& options) {
  const StopSignals signals;
  std::signal(SIGPIPE, SIG_IGN);
  keep_freed_memory();
  // Debian builds Abseil with a debugging aid on, which searches a graph for each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const Pool pool = join_pool(options);
  if (options.exporting) {
    Exporter exporter(pool, options);
    std::cout << "listening on " << exporter.address().str() << std::endl;
    exporter.start();
    if (options.pool.empty()) this_worker::ready();
    while (!signals.have_come()) exporter.cancel_stalled();
  } else {
    Importer importer(pool, options);
    if (options.pool.empty()) this_worker::ready();
    while (!signals.have_come() && !importer.asked_to_stop()) continue;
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
