// Workers and their seats, with a worker or its host as the victim.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/workers.hpp>

#include "crash/stage.hpp"

namespace crash::workers {
namespace {

using hop::detail::Seat;
using hop::detail::SeatClaim;
using Client = hop::Client<Note, Note>;
using Server = hop::Server<Note, Note>;

/// A seat whose host is the test, so that its worker can be a forked victim.
class Chair {
 public:
  explicit Chair(const Stage& stage)
      : stage_(&stage), claim_(hop::detail::attachment_of(stage.pool), 1, 0) {
    announce();
  }

  [[nodiscard]] const SeatClaim& claim() const { return claim_; }

  void announce() const {
    claim_.begin_life(Seat::insured);
    claim_.clear();
  }

  /// In a child: attaches as the worker that was announced last.
  [[nodiscard]] hop::Pool take() const {
    using hop::detail::Inheritance;
    const Inheritance worker{.pool = stage_->header.identity.id,
                             .seat = claim_.index(),
                             .life = life(),
                             .host = hop::detail::process_number(getppid()),
                             .name = ""};
    setenv(Inheritance::variable, worker.text().c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    return stage_->open();
  }

 private:
  /// The claim reads it through the parent's mapping, which a child may not have.
  [[nodiscard]] std::uint64_t life() const {
    const hop::Pool pool = stage_->open();
    return hop::detail::attachment_of(pool).region.seat(claim_.index()).life.load() >>
           Seat::flag_bits;
  }

  const Stage* stage_;
  SeatClaim claim_;
};

CRASH_TEST(CrashWorker, TakeOverFromAnEarlierLifeAndLeave, .unnoticed = true) {
  hop::Consumer<Note> consumer(stage.pool, Stage::channel, {.producers = 1});
  const Chair chair(stage);
  support::Child([&] {
    const hop::Producer<Note> producer(chair.take(), Stage::channel);
    static_cast<void>(raise(SIGKILL));
  }).reap();
  static_cast<void>(stage.pool.stats());
  chair.announce();
  const auto expect_a_restart = [&] { EXPECT_FALSE(consumer.try_receive() || consumer.done()); };
  stage.play(
      [&] {
        stage.trial.watch([&] {
          const hop::Pool pool = chair.take();
          const hop::Producer<Note> producer(pool, Stage::channel);
          hop::detail::attachment_of(pool).mark_ready();
          pool.set_label("worker");
        });
      },
      expect_a_restart);
  expect_a_restart();
  chair.announce();
  support::in_child([&] { hop::Producer<Note>(chair.take(), Stage::channel).close(); });
  EXPECT_FALSE(consumer.receive());
}

// The host kills a worker whose seat has shown a call for too long.
CRASH_TEST(CrashWorker, ShowEachCallForAsLongAsItHasIt) {
  const Client client(stage.pool, "echo");
  const Chair chair(stage);
  auto future = client.submit(Note::make(stage.pool, 1), {.retries = 1});
  const auto expect_it_shown = [&] {
    if (client.stats().running != 0) {
      EXPECT_NE(chair.claim().seat().busy_since.load(), 0);
    }
  };
  stage.play(
      [&] {
        Server server(chair.take(), "echo");
        stage.trial.watch([&] {
          auto call = server.accept().value();
          call.reply(std::move(call.request()));
        });
      },
      expect_it_shown);
  chair.announce();
  if (!future.try_wait()) {
    Server server(stage.pool, "echo");
    auto call = server.accept().value();
    call.reply(std::move(call.request()));
  }
  EXPECT_EQ(future.get().check(), 1U);
}

const support::Role echoer("echoer", [](const support::Arguments&) {
  Server(hop::Pool::inherit(), "echo").serve([](Note note) { return note; });
});

CRASH_TEST(CrashHost, ReplaceAndResizeWorkers, .concurrent = true,
           .allocate_timeout = support::patience()) {
  const hop::WorkerOptions options{.command = echoer.command(), .max_restarts = 1};
  const Client client(stage.pool, "echo");
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  stage.trial.play(
      [&] {
        hop::Workers workers(stage.open(), options);
        stage.trial.watch([&] {
          workers.replace(options);
          workers.resize(0);
        });
      },
      [&] {
        // The call is answered, or waits for a worker. It does not fail.
        const hop::CallOptions briefly{.timeout = std::chrono::milliseconds(2)};
        throws(hop::Errc::timeout,
               [&] { client.call(Note::make(stage.pool, 1), briefly).check(); });
      });
  while (wait(nullptr) > 0) {  // for a dead host's workers, which must follow it
  }
  check_at_rest(stage.pool);
  EXPECT_ERROR(peer_lost, client.call(Note::make(stage.pool, 2)));  // and no heir is due
}

}  // namespace
}  // namespace crash::workers
