// Calls, with the client, the server or the host as the victim.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/workers.hpp>

#include "crash/stage.hpp"

namespace crash {
namespace {

using Client = hop::Client<Note, Note>;
using Server = hop::Server<Note, Note>;
using Call = hop::Call<Note, Note>;

constexpr const char* service = "echo";

void echo(Call& call) {
  call.request().check();
  call.reply(std::move(call.request()));
}

/// Answers all that is queued, and returns the ids.
std::vector<std::uint64_t> echo_all(Server& server) {
  std::vector<std::uint64_t> ids;
  while (auto call = server.try_accept()) {
    ids.push_back(call->request().id);
    echo(*call);
  }
  return ids;
}

/// Whatever the victim left, a new client is served. It takes over any record.
void expect_service(Stage& stage) {
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  auto future = client.submit(Note::make(stage.pool, 9));
  EXPECT_EQ(std::ranges::count(echo_all(server), 9), 1);
  EXPECT_EQ(future.get().check(), 9U);
}

/// Kills a server that has claimed the first call and taken its request.
void kill_a_server(const Stage& stage) {
  support::Child([&] {
    const auto call = Server(stage.open(), service).accept();
    static_cast<void>(raise(SIGKILL));
  }).reap();
}

// The client.

CRASH_TEST(CrashClient, OpenAndSubmitFirst, .unnoticed = true) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Note note = Note::make(pool, 1);
    stage.trial.watch([&] { static_cast<void>(Client(pool, service).submit(std::move(note))); });
  });
  expect_service(stage);
}

/// A server may have the call when its client dies or drops it, and answers only afterwards.
void submitting(Stage& stage, std::size_t padding, const hop::CallOptions& options) {
  expect_service(stage);
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  std::optional<Call> held;
  const auto accept = [&] { held = server.try_accept(); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const Client own(pool, service);
        Note note = Note::make(pool, 1, padding);
        stage.trial.watch([&] {
          auto future = own.submit(std::move(note), options);
          future.cancel();
          EXPECT_ERROR(cancelled, future.get());
        });
      },
      accept);
  if (!held) accept();
  if (held) {
    EXPECT_TRUE(held->cancelled());
    EXPECT_EQ(held->parameters(), options.parameters);
    EXPECT_EQ(held->trace(), options.trace);
    echo(*held);
  }
  auto future = client.submit(Note::make(stage.pool, 2));
  EXPECT_EQ(echo_all(server), std::vector<std::uint64_t>{2}) << "a call was started twice";
  EXPECT_EQ(future.get().check(), 2U);
}

CRASH_TEST(CrashClient, SubmitAndCancel, .unnoticed = true) { submitting(stage, 0, {}); }

CRASH_TEST(CrashClient, SubmitSpilledWithRetries, .unnoticed = true) {
  submitting(stage, Note::spills, {.retries = 1});
}

CRASH_TEST(CrashClient, SubmitWithParameters, .unnoticed = true) {
  submitting(stage, 0, {.parameters = {{"prompt", std::string(1000, 'p')}}, .trace = "request 7"});
}

CRASH_TEST(CrashClient, Call, .unnoticed = true, .concurrent = true) {
  expect_service(stage);
  Server server(stage.pool, service);
  std::size_t started = 0;
  const auto serve = [&] { started += echo_all(server).size(); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const Client client(pool, service);
        Note note = Note::make(pool, 1);
        stage.trial.watch([&] { EXPECT_EQ(client.call(std::move(note)).check(), 1U); });
      },
      {}, serve);
  EXPECT_LE(started, 1U);
  expect_service(stage);
}

CRASH_TEST(CrashClient, Map, .unnoticed = true, .concurrent = true) {
  expect_service(stage);
  Server server(stage.pool, service);
  const auto serve = [&] {
    while (auto call = server.try_accept()) call->reply({.id = call->request().check()});
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const Client client(pool, service);
        const std::vector notes{Note::make(pool, 1), Note::make(pool, 2)};
        std::vector<std::uint64_t> ids;
        stage.trial.watch([&] {
          for (const Note& reply : client.map(notes)) ids.push_back(reply.id);
        });
        EXPECT_EQ(ids, (std::vector<std::uint64_t>{1, 2}));
      },
      {}, serve);
  expect_service(stage);
}

CRASH_TEST(CrashClient, CollectAndDropReplies, .unnoticed = true) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    const Client client(pool, service);
    Server server(pool, service);
    auto collected = client.submit(Note::make(pool, 1, Note::spills));
    auto dropped = client.submit(Note::make(pool, 2));
    echo_all(server);
    stage.trial.watch([&] {
      EXPECT_EQ(collected.get().check(), 1U);
      dropped = {};
    });
  });
  expect_service(stage);
}

CRASH_TEST(CrashClient, Retry, .unnoticed = true) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    const Client client(pool, service);
    Server server(pool, service);
    auto future = client.submit(Note::make(pool, 1), {.retries = 1});
    kill_a_server(stage);
    stage.trial.watch([&] { EXPECT_FALSE(future.try_wait()); });
    EXPECT_EQ(echo_all(server).size(), 1U);
    EXPECT_EQ(future.get().check(), 1U);
  });
  expect_service(stage);
}

// The server.

CRASH_TEST(CrashServer, OpenAndLeave, .unnoticed = true) {
  expect_service(stage);
  const Client client(stage.pool, service);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { const Server server(pool, service); });
  });
  EXPECT_ERROR(peer_lost, client.call(Note::make(stage.pool, 1)));
  expect_service(stage);
}

enum class Answer : std::uint8_t { echo, spilled, error };

/// The victim takes the first of two calls. Its first step is the claim.
void serving(Stage& stage, Answer answer, std::size_t retries) {
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  auto first = client.submit(Note::make(stage.pool, 1), {.retries = retries});
  auto second = client.submit(Note::make(stage.pool, 2));
  const auto serve_the_other = [&] {
    EXPECT_EQ(echo_all(server), std::vector<std::uint64_t>{2}) << "a stopped server held it up";
    EXPECT_EQ(second.get().check(), 2U);
    second = {};
    static_cast<void>(first.try_wait());  // it returns, and takes nobody for dead
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Server own(pool, service);
        hop::Buffer last = pool.allocate(1);
        Note large = Note::make(pool, 1, Note::spills);
        stage.trial.watch([&] {
          Call call = own.accept().value();
          if (answer == Answer::echo) echo(call);
          if (answer == Answer::spilled) call.reply(std::move(large));
          if (answer == Answer::error) call.fail(hop::Errc::overloaded, "busy");
          stage.trial.mark() = 1;
          last.reset();  // steps at which the answer has been given
        });
      },
      serve_the_other);
  const bool answered = stage.trial.mark() == 1;
  static_cast<void>(first.try_wait());
  const std::vector<std::uint64_t> served = echo_all(server);
  const auto again = std::ranges::count(served, 1);
  EXPECT_LE(again, answered || retries == 0 ? 0 : 1) << "a call was started too often";
  EXPECT_EQ(std::ranges::count(served, 2), stage.trial.fate() == Fate::stopped ? 0 : 1);
  if (stage.trial.fate() != Fate::stopped) {
    EXPECT_EQ(second.get().check(), 2U);
  }
  const bool lost = throws(hop::Errc::peer_lost, [&] {
    const bool failed = throws(hop::Errc::overloaded, [&] { EXPECT_EQ(first.get().check(), 1U); });
    EXPECT_EQ(failed, answer == Answer::error);
  });
  EXPECT_TRUE(!lost || (!answered && retries == 0));
}

CRASH_TEST(CrashServer, AcceptAndReply, .unnoticed = true) { serving(stage, Answer::echo, 0); }
CRASH_TEST(CrashServer, ReplySpilled, .unnoticed = true) { serving(stage, Answer::spilled, 0); }
CRASH_TEST(CrashServer, ReplyToARetriedCall, .unnoticed = true) { serving(stage, Answer::echo, 1); }
CRASH_TEST(CrashServer, Fail, .unnoticed = true) { serving(stage, Answer::error, 0); }

CRASH_TEST(CrashServer, ServeABatchInWhichOneFails, .unnoticed = true) {
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  const hop::CallOptions options{.retries = 1, .parameters = {{"bad", 2}}, .trace = "batch"};
  std::vector<hop::Future<Note>> futures;
  for (const std::uint64_t id : {1U, 2U, 3U}) {
    futures.push_back(client.submit(Note::make(stage.pool, id), options));
  }
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Server own(pool, service);
    std::stop_source stop;
    const auto handle = [&](std::vector<Note> notes, const hop::Parameters& parameters) {
      stop.request_stop();
      for (const Note& note : notes) {
        if (std::cmp_equal(note.check(), std::get<std::int64_t>(parameters.at("bad")))) {
          throw hop::Error(hop::Errc::not_found, "bad");
        }
      }
      return notes;
    };
    stage.trial.watch([&] { own.serve_batches(handle, {}, stop.get_token()); });
  });
  for (const auto& future : futures) static_cast<void>(future.try_wait());
  const bool retried = std::ranges::count(echo_all(server), 2) != 0;
  EXPECT_EQ(futures[0].get().check(), 1U);
  EXPECT_EQ(throws(hop::Errc::not_found, [&] { futures[1].get().check(); }), !retried);
  EXPECT_EQ(futures[2].get().check(), 3U);
}

CRASH_TEST(CrashServer, ReplyWhileTheClientLetsGo, .unnoticed = true) {
  auto future = Client(stage.pool, service).submit(Note::make(stage.pool, 1));
  const auto let_go = [&] {
    without_waiting([&] {
      future.cancel();
      future = {};
    });
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Server server(pool, service);
        const Note kept = Note::make(pool, 2);
        stage.trial.watch([&] { server.accept().value().reply(kept); });
        kept.check();
      },
      let_go);
  future = {};
  expect_service(stage);
}

CRASH_TEST(CrashServer, ReplyToADeadClient, .unnoticed = true) {
  const support::Pipe submitted;
  support::Child client([&] {
    const hop::Pool pool = stage.open();
    const Client own(pool, service);
    const std::array futures{own.submit(Note::make(pool, 1)), own.submit(Note::make(pool, 2))};
    submitted.post();
    support::stay_until_killed();
  });
  submitted.wait();
  client.kill();
  // Nobody knows of that death when the victim claims, and a survivor may find out at any step.
  stage.play([&] {
    Server server(stage.open(), service);
    stage.trial.watch([&] { echo_all(server); });
  });
  expect_service(stage);
}

CRASH_TEST(CrashServer, WaitForACall, .unnoticed = true, .concurrent = true) {
  expect_service(stage);
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  Note note = Note::make(stage.pool, 1);
  std::optional<hop::Future<Note>> future;
  const auto submit = [&] {
    if (!future) future = client.submit(std::move(note));
  };
  stage.play(
      [&] {
        Server own(stage.open(), service);
        stage.trial.watch([&] {
          Call call = own.accept().value();
          echo(call);
        });
      },
      {}, submit);
  const bool served_here = !echo_all(server).empty();
  const bool lost = throws(hop::Errc::peer_lost, [&] { EXPECT_EQ(future->get().check(), 1U); });
  EXPECT_TRUE(!lost || (stage.trial.died() && !served_here));
}

CRASH_TEST(CrashRepair, SweepOfCalls) {
  support::Child([&] {
    const hop::Pool pool = stage.open();
    const Client client(pool, service);
    Server server(pool, service);
    const auto answered = client.submit(Note::make(pool, 1));
    echo_all(server);
    const auto queued = client.submit(Note::make(pool, 2));
    static_cast<void>(raise(SIGKILL));
  }).reap();
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.stats()); });
  });
  expect_service(stage);
}

// The host.

const support::Role echo_worker("echo", [](const support::Arguments&) {
  Server(hop::Pool::inherit(), service).serve([](Note note) { return note; });
});

CRASH_TEST(CrashHost, StartRestartAndStopWorkers, .concurrent = true,
           .allocate_timeout = support::patience()) {
  const hop::WorkerOptions options{.command = echo_worker.command(), .max_restarts = 1};
  expect_service(stage);
  const Client client(stage.pool, service);
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  const Board<std::atomic<std::uint64_t>> host;
  stage.trial.play(
      [&] {
        const hop::Pool pool = stage.open();
        *host = hop::detail::attachment_of(pool).participants.self();
        stage.trial.watch([&] {
          hop::Workers workers(pool, options);
          const pid_t first = workers.status()[0].pid;
          ASSERT_GT(first, 0);
          kill(first, SIGKILL);
          EXPECT_TRUE(support::eventually([&] {
            const hop::WorkerStatus status = workers.status()[0];
            return status.restarts == 1 && status.ready;
          }));
        });
      },
      [&] {
        // A worker may be there, or due, or neither. The call ends in any case.
        const hop::CallOptions briefly{.timeout = std::chrono::milliseconds(2)};
        throws(hop::Errc::timeout, [&] {
          throws(hop::Errc::peer_lost,
                 [&] { client.call(Note::make(stage.pool, 1), briefly).check(); });
        });
        static_cast<void>(stage.pool.stats());
        EXPECT_EQ(std::ranges::count(attached(stage.pool), host->load()), 1);
      });
  while (wait(nullptr) > 0) {  // for a dead host's workers, which must follow it
  }
  check_at_rest(stage.pool);
  EXPECT_ERROR(peer_lost, client.call(Note::make(stage.pool, 2)));  // and none is due
  const hop::Workers next(stage.pool, options);
  EXPECT_EQ(client.call(Note::make(stage.pool, 3)).check(), 3U);
}

}  // namespace
}  // namespace crash
