// What the peers of an endpoint make of its going, when no restart is to make up for it.

#include "support/probes.hpp"
#include "support/workers.hpp"

namespace members {

using namespace std::chrono_literals;
using namespace support;

struct Members : testing::Test {
  static constexpr int limit = 1024;
  hop::Pool pool = small_pool();

  template <class End>
  std::vector<End> many(int count) const {
    std::vector<End> ends;
    ends.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) ends.emplace_back(pool, "numbers");
    return ends;
  }

  [[nodiscard]] std::vector<hop::Pool> crowd(int count) const {
    std::vector<hop::Pool> pools;
    pools.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) pools.push_back(hop::Pool::open(pool.address()));
    return pools;
  }

  /// It sends 1, and closes once "go" is published.
  static hop::WorkerOptions stage() {
    return {.command = script.command({"produce=numbers", "send=1", "await=go", "close"})};
  }
};

TEST_F(Members, DepartedProducersLeaveRoomForAReplacement) {
  many<hop::Producer<int>>(limit).front().send(7);
  hop::Producer<int>(pool, "numbers").close();
  hop::Consumer<int> in(pool, "numbers");
  EXPECT_EQ(in.receive(), 7);
  EXPECT_FALSE(in.receive());
}

TEST_F(Members, ALossThatGaveWayToAConsumerIsStillALoss) {
  many<hop::Producer<int>>(limit);
  auto ins = many<hop::Consumer<int>>(limit);
  EXPECT_ERROR(limit_exceeded, hop::Consumer<int>(pool, "numbers"));
  EXPECT_ERROR(peer_lost, ins.front().receive());
  ins.pop_back();
  hop::Producer<int>(pool, "numbers").close();
  EXPECT_FALSE(ins.front().receive());
}

TEST_F(Members, DeadEndpointsFillNothing) {
  const std::string address = pool.address();
  const auto others = crowd(12);
  for (int round = 0; round < 3; ++round) {
    Child([&] {
      pool = hop::Pool::open(address);
      const auto outs = many<hop::Producer<int>>(limit / 2);
      const auto ins = many<hop::Consumer<int>>(limit / 2);
      _exit(0);
    }).join();
  }
  EXPECT_EQ(many<hop::Consumer<int>>(limit).size(), std::size_t{limit});
}

TEST_F(Members, ClosedProducersFillNothing) {
  hop::Producer<int> last(pool, "numbers");
  for (int i = 0; i < 2 * limit; ++i) hop::Producer<int>(pool, "numbers").close();
  hop::Consumer<int> in(pool, "numbers");
  EXPECT_FALSE(in.done());
  last.close();
  EXPECT_TRUE(in.done());
}

TEST_F(Members, AProducerReplacesOneThatHasJustDiedInACrowdedPool) {
  const std::string address = pool.address();
  const auto others = crowd(12);
  for (int round = 0; round < 5; ++round) {
    hop::Consumer<int> in(pool, "numbers");
    const Pipe opened;
    Child first([&] {
      const hop::Producer<int> out(hop::Pool::open(address), "numbers");
      opened.post();
      stay_until_killed();
    });
    opened.wait();
    EXPECT_FALSE(in.try_receive());
    first.kill();
    hop::Producer<int>(pool, "numbers").close();
    EXPECT_ERROR_SAYING(peer_lost, "opened since", in.receive());
    EXPECT_FALSE(in.receive());
    hop::remove_channel(pool, "numbers");
  }
}

TEST_F(Members, OpeningAnEndpointAsksTheKernelAboutNoBystander) {
  const std::string address = pool.address();
  const auto others = crowd(50);
  std::vector<hop::Consumer<int>> ins;
  ins.reserve(others.size());
  for (const hop::Pool& other : others) ins.emplace_back(other, "numbers");
  const auto calls = trace_system_calls([&] {
    const auto own = hop::Pool::open(address);
    const auto open_both = [&] {
      const hop::Consumer<int> in(own, "numbers");
      const hop::Producer<int> out(own, "numbers");
    };
    open_both();
    mark_trace();
    for (int i = 0; i < 20; ++i) open_both();
    mark_trace();
  });
  if (!calls) GTEST_SKIP() << "tracing is not allowed here";
  EXPECT_EQ(std::ranges::count(*calls, SYS_fcntl), 0);
}

const Role with_helper("with helper", [](const Arguments& /*arguments*/) {
  // The helper attaches first, and that does not make the seat its own.
  Child([] {
    hop::Producer<int> out(hop::Pool::inherit(), "numbers");
    out.send(1);
    static_cast<void>(raise(SIGKILL));
  }).reap();
  const auto pool = hop::Pool::inherit();
  stay_until_killed();
});

const Role with_late_helper("with late helper", [](const Arguments& /*arguments*/) {
  hop::this_worker::ready();
  Child([] {
    hop::Producer<int> out(hop::Pool::inherit(), "numbers");
    out.send(1);
    static_cast<void>(raise(SIGKILL));
  }).reap();
  stay_until_killed();
});

Arguments behind_a_shell(const std::string& line, const Arguments& command) {
  Arguments wrapped{"sh", "-c", line, "sh"};
  wrapped.insert(wrapped.end(), command.begin(), command.end());
  return wrapped;
}

TEST_F(Members, AWorkersHelperIsNotDueARestart) {
  for (const Arguments& command : {with_helper.command(), with_late_helper.command(),
                                   behind_a_shell("\"$@\"; exit", with_late_helper.command())}) {
    pool = small_pool();
    hop::Consumer<int> in(pool, "numbers");
    const hop::Workers workers(pool, {.command = command, .max_restarts = 3, .stop_timeout = 1h});
    EXPECT_EQ(in.receive(), 1);
    EXPECT_ERROR(peer_lost, in.try_receive(patience()));
  }
}

TEST_F(Members, AWorkerBehindAWrapperIsDueARestartThoughAnotherProgramRanFirst) {
  hop::Consumer<int> in(pool, "numbers");
  // The script counts its runs as lives: 0 and 2 only prepare.
  const Arguments command =
      script.command({"life=0", "exit=0", "life=2", "exit=0", "produce=numbers", "send=1", "life=1",
                      "exit=3", "close"});
  hop::Workers workers(
      pool, {.command = behind_a_shell("\"$@\"; \"$@\" || exit 1", command), .max_restarts = 1});
  EXPECT_EQ(in.receive(), 1);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_FALSE(in.receive());
  workers.wait();
}

TEST_F(Members, AWrapperThatLivesOnAfterItsProgramIsNotDueARestart) {
  hop::Consumer<int> in(pool, "numbers");
  const Arguments command = script.command({"produce=numbers", "send=1", "exit=3"});
  const hop::Workers workers(pool, {.command = behind_a_shell("\"$@\"; exec sleep 1000", command),
                                    .max_restarts = 1,
                                    .stop_timeout = 100ms});
  EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR(peer_lost, in.try_receive(patience()));
}

const Role dropper("dropper", [](const Arguments& /*arguments*/) {
  const auto pool = hop::Pool::inherit();
  if (!is_published(pool, "dropped")) {
    hop::Producer<int>(pool, "numbers").send(1);
    static_cast<void>(hop::Server<int, int>(pool, "service"));
    hop::publish(pool, "dropped", 1);
  }
  hop::this_worker::ready();
  stay_until_killed();
});

TEST_F(Members, AWorkerThatLivesOnAfterDroppingAnEndpointIsNotDueARestart) {
  hop::Consumer<int> in(pool, "numbers");
  const hop::Workers workers(
      pool, {.command = dropper.command(), .max_restarts = 3, .stop_timeout = 100ms});
  EXPECT_EQ(in.receive(), 1);
  hop::WaitSet set(pool);
  set.add(in, 1);
  EXPECT_EQ(set.try_wait(patience()).size(), 1U);
  EXPECT_ERROR(peer_lost, in.try_receive());
  EXPECT_ERROR(peer_lost, hop::Client<int, int>(pool, "service").call(1, {.timeout = patience()}));

  kill_worker(workers, 0);
  ASSERT_TRUE(eventually([&] { return workers.status().at(0).restarts == 1; }));
  EXPECT_ERROR(peer_lost, in.try_receive());
}

TEST_F(Members, AStageThatWasReplacedInEitherOrderLetsTheStreamEnd) {
  for (const bool overlap : {false, true}) {
    pool = small_pool();
    hop::Consumer<int> in(pool, "numbers");
    std::optional<hop::Workers> old(std::in_place, pool, stage());
    if (!overlap) old.reset();
    hop::Workers next(pool, stage());
    old.reset();
    hop::Workers(pool, {.command = {"true"}, .count = 3}).wait();
    hop::publish(pool, "go", 1);
    next.wait();
    // A worker is ready as it begins to send, so the old one's message may be missing.
    int messages = 0;
    while (in.receive()) ++messages;
    EXPECT_GE(messages, 1);
  }
}

TEST_F(Members, AStoppedWorkerIsALossUnlessNewerWorkersHaveTakenOver) {
  const auto drain = [](hop::Consumer<int>& in) {
    while (in.receive()) {
    }
  };
  hop::Consumer<int> in(pool, "numbers");
  hop::Workers older(pool, stage());
  hop::Workers newer(pool, stage());
  newer.stop();
  hop::publish(pool, "go", 1);
  older.wait();
  EXPECT_ERROR(peer_lost, drain(in));

  hop::Consumer<int> other(pool, "other");
  hop::Workers pair(pool, {.command = script.command({"produce=other", "worker=0", "publish=opened",
                                                      "await=opened", "worker=1", "close", "ready",
                                                      "worker=0", "stay"}),
                           .count = 2});
  ASSERT_TRUE(eventually([&] { return pair.status().at(1).exit_code == 0; }));
  pair.stop();
  EXPECT_ERROR(peer_lost, drain(other));
}

TEST_F(Members, AStageThatCrashedBesideItsSuccessorIsALoss) {
  hop::Consumer<int> in(pool, "numbers");
  hop::Workers old(pool, {.command = script.command({"produce=numbers", "ready", "stay"})});
  hop::Workers next(pool, stage());
  kill_worker(old, 0);
  EXPECT_ERROR(peer_lost, old.wait());
  old.stop();
  hop::publish(pool, "go", 1);
  EXPECT_EQ(in.receive(), 1);
  EXPECT_ERROR(peer_lost, in.receive());
}

}  // namespace members
