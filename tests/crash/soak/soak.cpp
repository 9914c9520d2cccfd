// The soak's referee: it starts the players, kills them at random, and accounts for every message.

#include "crash/soak/soak.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <random>
#include <set>
#include <tensorhop/cache.hpp>
#include <tensorhop/publish.hpp>

namespace crash {
namespace {

/// After this many kills a round ends: all die, the books are audited, and a new pool is made.
constexpr std::uint64_t kills_in_a_round = 250;
constexpr unsigned seconds_to_a_hang = 30;

struct Tally {
  std::uint64_t hits = 0, evictions = 0;
  std::uint64_t kills = 0, at_steps = 0, rounds = 0;
  std::uint64_t sent = 0, lost = 0, replies = 0, calls_lost = 0, streams = 0, deliveries = 0;
};

class Round {
 public:
  Round(Tally& tally, std::mt19937_64& random) : tally_(tally), random_(random) {
    alarm(seconds_to_a_hang);
    start(0);
    while (!books_->created) pause_briefly();
    pool_ = hop::Pool::open(books_->address.data());
    books_->address = {};
    pool_->address().copy(books_->address.data(), books_->address.size() - 1);
    for (std::size_t player = 1; player < cast.size(); ++player) start(player);
    await_progress();
  }

  /// Up to three at once, so that one often dies while it repairs after another.
  void kill_some(std::uint64_t most) {
    alarm(seconds_to_a_hang);
    usleep(static_cast<useconds_t>(below(2000)));
    std::set<std::size_t> doomed;
    for (std::uint64_t count = 1 + below(std::min<std::uint64_t>(most, 3)); count != 0; --count) {
      doomed.insert(below(cast.size()));
    }
    for (const std::size_t player : doomed) {
      if (below(2) == 0) {
        kill(pids_[player], SIGKILL);
      } else {
        books_->desks[player].fuse = static_cast<std::int64_t>(1 + below(200));
        ++tally_.at_steps;
      }
    }
    for (; !doomed.empty(); ++tally_.kills) {
      const std::size_t player = bury();
      if (doomed.erase(player) == 0) throw Violation("something else killed a player");
      start(player);
    }
    if (below(4) == 0) await_progress();  // or a later kill could hide that somebody hangs
  }

  /// Nobody may be stuck. The kills that end the round are not counted.
  void finish() {
    alarm(seconds_to_a_hang);
    await_progress();
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (std::size_t count = 0; count < cast.size(); ++count) bury();
    check_between_steps(*pool_);
    check_at_rest(*pool_);
    for (const Route route : {raw, left, right}) drain(route);
    hop::unpublish(*pool_, "weights");
    const hop::CacheStats cached = hop::Cache<Note>(*pool_, "rows").stats();
    tally_.hits += cached.hits;
    tally_.evictions += cached.evictions;
    hop::remove_cache(*pool_, "rows");
    check_empty(*pool_);
    audit();
    ++tally_.rounds;
  }

 private:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  void start(std::size_t player) {
    const std::uint64_t seed = random_();
    const pid_t referee = getpid();
    ++lives_;
    pids_[player] = fork();
    if (pids_[player] < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pids_[player] > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      if (getppid() == referee) play(*books_, player, lives_, seed);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "soak: player %zu: %s\n", player, error.what());
    }
    _exit(1);
  }

  /// Waits for a death, and returns whose it was.
  std::size_t bury() {
    int status = 0;
    const pid_t pid = wait(&status);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) {
      throw Violation("a player failed, with wait status " + std::to_string(status));
    }
    const auto player = static_cast<std::size_t>(std::ranges::find(pids_, pid) - pids_.begin());
    Desk& desk = books_->desks.at(player);
    desk.fuse = 0;
    if (const std::uint64_t begun = desk.begun.exchange(0))
      excused_.emplace(cast[player].from, begun);
    if (cast[player].part == Part::server) ++dead_servers_;
    return player;
  }

  static void pause_briefly() {
    if (waitpid(-1, nullptr, WNOHANG) > 0) throw Violation("a player failed");
    usleep(200);
  }

  void await_progress() const {
    for (const Desk& desk : books_->desks) {
      for (const std::uint64_t before = desk.progress; desk.progress == before;) pause_briefly();
    }
  }

  void drain(Route route) const {
    hop::Consumer<Note> consumer(*pool_, channel_names.at(route));
    throws(hop::Errc::peer_lost, [&] {
      for (;;) book_arrival(*books_, consumer.receive().value(), route);
    });
  }

  void audit() const {
    for (std::uint64_t ticket = 0; ticket < books_->tickets; ++ticket) {
      const Hop& hop = books_->hops[ticket];
      if (hop.position == 0) continue;  // a call, or its sender died before the send returned
      ++tally_.sent;
      if (hop.arrived != 0) continue;
      ++tally_.lost;
      if (!excused_.contains({hop.route, hop.position})) {
        throw Violation(
            "violated: only a message that a killed consumer had begun to receive is lost");
      }
    }
    if (books_->calls_lost > dead_servers_) {
      throw Violation("violated: a server's death fails only the call that it had taken");
    }
    tally_.streams += books_->streams;
    tally_.deliveries += books_->deliveries;
    tally_.replies += books_->replies;
    tally_.calls_lost += books_->calls_lost;
  }

  Tally& tally_;
  std::mt19937_64& random_;
  Board<Books> books_;
  std::optional<hop::Pool> pool_;
  std::array<pid_t, cast.size()> pids_{};
  std::uint32_t lives_ = 0;
  std::uint64_t dead_servers_ = 0;
  std::set<std::pair<std::uint8_t, std::uint64_t>> excused_;  // route, and 1 + position
};

void report_a_hang(int /*signal*/) {
  constexpr std::string_view text = "soak: FAILED: a player hangs\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  _exit(1);
}

void soak(std::uint64_t kills, std::uint64_t seed) {
  std::printf("soak: %zu kills among %zu processes, --seed %zu\n", kills, cast.size(), seed);
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::signal(SIGALRM, report_a_hang));
  const auto start = std::chrono::steady_clock::now();
  std::mt19937_64 random(seed);
  Tally tally;
  while (tally.kills < kills) {
    Round round(tally, random);
    const std::uint64_t end = std::min(kills, tally.kills + kills_in_a_round);
    while (tally.kills < end) round.kill_some(end - tally.kills);
    round.finish();
  }
  std::printf(
      "soak: passed in %.1f s, over %zu pools\n"
      "  kills     %zu: %zu after a random step, the rest at a random time\n"
      "  cache     %zu hits, %zu evictions\n"
      "  messages  %zu sent, %zu lost with a consumer that had begun to receive them\n"
      "  calls     %zu replies and items, %zu failed with the server that had taken them\n"
      "  streams   %zu read to their end or their one error\n"
      "  topics    %zu delivered, in one order and with no gap\n"
      "  no hang, no damaged, repeated or reordered message, no leaked byte\n",
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), tally.rounds,
      tally.kills, tally.at_steps, tally.hits, tally.evictions, tally.sent, tally.lost,
      tally.replies, tally.calls_lost, tally.streams, tally.deliveries);
}

}  // namespace
}  // namespace crash

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "--worker") {
    crash::work_for_host(std::stoi(argv[2]));
    return 0;
  }
  std::uint64_t kills = 10'000;
  std::uint64_t seed = std::random_device()();
  CLI::App app("Kills processes at random, and accounts for every message.");
  app.add_option("--kills", kills, "How many processes to kill; 10000 by default")
      ->check(CLI::Range(1, 1'000'000'000));
  app.add_option("--seed", seed, "Chooses the victims and the messages; random by default");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  try {
    crash::soak(kills, seed);
    crash::soak_workers(kills / 10 + 1, seed);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "soak: FAILED: %s\n", error.what());
    return 1;
  }
}
