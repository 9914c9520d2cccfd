// The soak's second part. A host resizes and replaces its workers without a pause, while they and
// it are killed, and the referee keeps calling them.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <random>
#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/workers.hpp>

#include "crash/soak/soak.hpp"

namespace crash {
namespace hosted {
namespace {

/// Workers run a new program, so this lies in a file whose descriptor they inherit.
struct Ledger {
  Desk host;
  Desk workers;  // They share one fuse.
  std::atomic<bool> started;
  std::atomic<bool> batches;  // The present host's workers use `serve_batches`.
  std::atomic<std::uint64_t> changes;
  std::atomic<std::uint64_t> ended_badly;
};

/// The mapping lasts as long as the process.
Ledger& ledger_of(const hop::detail::File& file) {
  void* memory =
      mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return *static_cast<Ledger*>(memory);
}

[[noreturn]] void host(Ledger& ledger, const std::string& address, int file, std::uint64_t seed) {
  obey_fuse(ledger.host);
  std::mt19937_64 random(seed);
  hop::WorkerOptions options{.command = {"/proc/self/exe", "--worker", std::to_string(file)},
                             .count = 2,
                             .max_restarts = 1000,
                             .on_exit = [&](std::size_t, const hop::WorkerStatus& status) {
                               if (status.signal == SIGKILL) ++ledger.workers.progress;
                               if (status.exit_code.value_or(0) != 0 || status.signal == SIGSEGV ||
                                   status.signal == SIGABRT) {
                                 ++ledger.ended_badly;
                               }
                             }};
  hop::Workers workers(hop::Pool::open(address), options);
  for (ledger.started = true;; ++ledger.changes) {
    options.count = 1 + random() % 2;
    // A newcomer that is killed before it is ready calls the change off.
    throws(hop::Errc::peer_lost,
           [&] { random() % 2 == 0 ? workers.replace(options) : workers.resize(options.count); });
    usleep(static_cast<useconds_t>(random() % 5000));
  }
}

class Referee {
 public:
  explicit Referee(std::uint64_t seed) : random_(seed) {}

  /// Kills a few workers of a new host, and then that host.
  void bout() {
    alarm(30);
    ledger_.batches = random_() % 2 == 0;
    start_host();
    const std::uint64_t lost_before = lost;
    const std::uint64_t victims = random_() % 8;
    for (std::uint64_t count = 0; count < victims; ++count, ++workers_killed) {
      const std::uint64_t before = ledger_.workers.progress;
      ledger_.workers.fuse = static_cast<std::int64_t>(1 + random_() % 200);
      while (ledger_.workers.progress == before) call(false);
    }
    if (lost - lost_before > victims * (ledger_.batches ? 3 : 1)) {
      throw Violation("violated: a change fails no call, and a death only those that it had");
    }
    if (random_() % 2 == 0) {
      ledger_.host.fuse = static_cast<std::int64_t>(1 + random_() % 60);
    } else {
      kill(host_, SIGKILL);
    }
    int status = 0;
    while (waitpid(host_, &status, WNOHANG) == 0) call(true);
    while (wait(nullptr) > 0) {  // for its workers, which must follow it
    }
    ++hosts_killed;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL || ledger_.ended_badly != 0) {
      throw Violation("a host or a worker failed");
    }
    check_at_rest(pool_);
    if (!throws(hop::Errc::peer_lost, [&] { return client_->call(Note::make(pool_, 0)); })) {
      throw Violation("violated: a dead host has no workers");
    }
  }

  /// Returns how many changes there were.
  std::uint64_t finish() {
    client_.reset();
    hop::remove_service(pool_, "echo");
    check_empty(pool_);
    return ledger_.changes;
  }

  std::uint64_t workers_killed = 0, hosts_killed = 0, answered = 0, lost = 0;

 private:
  static hop::detail::File make_file() {
    auto file = hop::detail::File::checked(memfd_create("ledger", 0), {"memfd_create"});
    file.resize(sizeof(Ledger));
    return file;
  }

  void start_host() {
    const std::uint64_t seed = random_();
    const std::string address = pool_.address();
    const pid_t referee = getpid();
    ledger_.started = false;
    ledger_.host.fuse = 0;
    host_ = fork();
    if (host_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (host_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      try {
        if (getppid() == referee) host(ledger_, address, file_.descriptor(), seed);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "soak: host: %s\n", error.what());
      }
      _exit(1);
    }
    while (!ledger_.started) usleep(200);
  }

  /// While the host lives, a worker is there or due, and only a call that was taken may fail.
  void call(bool host_may_be_dead) {
    std::array<hop::Future<Note>, 3> futures;
    const std::uint64_t first = random_() >> 3;
    for (std::size_t at = 0; at < futures.size(); ++at) {
      const auto parity = static_cast<std::int64_t>((first + at) % 2);
      futures[at] =
          client_->submit(Note::make(pool_, first + at), {.parameters = {{"parity", parity}}});
    }
    for (std::size_t at = 0; at < futures.size(); ++at) {
      try {
        if (futures[at].get().check() != first + at) {
          throw Violation("violated: a reply is its own call's");
        }
        ++answered;
      } catch (const hop::Error& error) {
        const bool taken = std::string_view(error.what()).find("died during") != std::string::npos;
        if (error.code() != hop::Errc::peer_lost || !(taken || host_may_be_dead)) throw;
        if (taken) ++lost;
      }
    }
  }

  std::mt19937_64 random_;
  hop::detail::File file_ = make_file();
  Ledger& ledger_ = ledger_of(file_);
  hop::Pool pool_ = hop::Pool::create({.capacity = 2 << 20});
  std::optional<hop::Client<Note, Note>> client_{std::in_place, pool_, "echo"};
  pid_t host_ = 0;
};

}  // namespace
}  // namespace hosted

void work_for_host(int ledger) {
  hosted::Ledger& shared = hosted::ledger_of(hop::detail::File(ledger));
  obey_fuse(shared.workers);
  hop::Server<Note, Note> server(hop::Pool::inherit(), "echo");
  if (!shared.batches) return server.serve([](Note note) { return note; });
  server.serve_batches([](std::vector<Note> notes, const hop::Parameters& parameters) {
    for (const Note& note : notes) {
      if (std::cmp_not_equal(note.check() % 2, std::get<std::int64_t>(parameters.at("parity")))) {
        std::abort();
      }
    }
    return notes;
  });
}

void soak_workers(std::uint64_t kills, std::uint64_t seed) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  hosted::Referee referee(seed);
  while (referee.workers_killed + referee.hosts_killed < kills) referee.bout();
  std::printf(
      "soak: Workers passed too, through %zu resizes and roll-outs\n"
      "  kills     %zu of workers, %zu of their host\n"
      "  calls     %zu answered, %zu failed with the worker that had taken them\n",
      referee.finish(), referee.workers_killed, referee.hosts_killed, referee.answered,
      referee.lost);
}

}  // namespace crash
