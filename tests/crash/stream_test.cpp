// Streamed calls, with the writer or the reader as the victim.

#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>

#include "crash/stage.hpp"

namespace crash::streams {
namespace {

using Client = hop::Client<int, Note>;
using Server = hop::Server<int, Note>;
using Call = hop::Call<int, Note>;

constexpr const char* service = "count";

/// Reads a stream whose items count from 1.
struct Reader {
  hop::Stream<Note> stream;
  std::uint64_t items = 0;
  std::optional<std::error_code> error{};

  /// Takes all that is there, without waiting.
  void catch_up() {
    try {
      while (const auto item = stream.try_receive()) {
        EXPECT_FALSE(error) << "an item came after the error";
        EXPECT_EQ(item->check(), ++items);
      }
    } catch (const hop::Error& thrown) {
      EXPECT_FALSE(std::exchange(error, thrown.code())) << "a second error came";
    }
  }

  void read_to_the_end() {
    EXPECT_TRUE(support::eventually([this] { return catch_up(), stream.done(); }));
    catch_up();
  }
};

/// Whatever the victim left, a new stream works. It takes over any record.
void expect_service(const Stage& stage) {
  Server server(stage.pool, service);
  Reader reader{Client(stage.pool, service).stream(9)};
  Call call = server.accept().value();
  EXPECT_EQ(call.request(), 9);
  call.write(Note::make(stage.pool, 1));
  call.finish();
  reader.read_to_the_end();
  EXPECT_EQ(reader.items, 1U);
  EXPECT_FALSE(reader.error);
}

// The writer.

enum class End : std::uint8_t { finish, reply, error };

void writing(Stage& stage, End end, std::size_t retries) {
  Server spare(stage.pool, service);
  Reader reader{Client(stage.pool, service).stream(0, {.retries = retries})};
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Server server(pool, service);
        Call call = server.accept().value();
        Note first = Note::make(pool, 1, end == End::finish ? Note::spills : 0);
        const Note second = Note::make(pool, 2);
        stage.trial.watch([&] {
          call.write(std::move(first));
          stage.trial.mark() = 1;
          if (end == End::finish) call.finish();
          if (end == End::reply) call.reply(second);
          if (end == End::error) call.fail(hop::Errc::overloaded, "busy");
        });
      },
      [&] { reader.catch_up(); });
  hop::detail::attachment_of(stage.pool).participants.probe_all();
  reader.catch_up();
  if (auto again = spare.try_accept()) {
    EXPECT_TRUE(retries != 0 && reader.items == 0 && stage.trial.mark() == 0);
    again->reply(Note::make(stage.pool, 1));
    reader.read_to_the_end();
    EXPECT_TRUE(reader.items == 1 && !reader.error);
    return;
  }
  reader.read_to_the_end();
  EXPECT_GE(reader.items, stage.trial.mark()) << "an item was lost after its write had returned";
  if (reader.error == hop::Errc::peer_lost) {
    EXPECT_TRUE(stage.trial.died() && (retries == 0 || reader.items != 0));
  } else {
    EXPECT_EQ(reader.items, end == End::reply ? 2U : 1U) << "a stream that was cut short ended";
    EXPECT_EQ(reader.error == hop::Errc::overloaded, end == End::error);
    EXPECT_EQ(reader.error.has_value(), end == End::error);
  }
}

CRASH_TEST(CrashStream, WriteSpilledAndFinish, .unnoticed = true) {
  writing(stage, End::finish, 0);
}
CRASH_TEST(CrashStream, WriteAndReplyToARetriedCall) { writing(stage, End::reply, 1); }
CRASH_TEST(CrashStream, WriteAndFail) { writing(stage, End::error, 0); }

CRASH_TEST(CrashStream, WriteWhileTheReaderLetsGo, .unnoticed = true) {
  auto stream = Client(stage.pool, service).stream(0);
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Server server(pool, service);
        Call call = server.accept().value();
        const Note kept = Note::make(pool, 1);
        stage.trial.watch([&] {
          throws(hop::Errc::cancelled, [&] { call.write(kept); });
          call.reply(kept);
        });
        kept.check();
      },
      [&] { without_waiting([&] { stream = {}; }); });
  stream = {};
  check_at_rest(stage.pool);  // before the record's next use, which would end its leases anyway
  expect_service(stage);
}

CRASH_TEST(CrashStream, FreeWhatTheReaderHasLeft) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Server server(pool, service);
    auto stream = Client(pool, service).stream(0);
    Call call = server.accept().value();
    call.write(Note::make(pool, 1));
    call.write(Note::make(pool, 2));
    stage.trial.watch([&] {
      stream = {};
      call.finish();
    });
  });
}

CRASH_TEST(CrashStream, WaitForRoom, .concurrent = true) {
  Reader reader{Client(stage.pool, service).stream(0, {.window = 1})};
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Server server(pool, service);
        Call call = server.accept().value();
        call.write(Note::make(pool, 1));
        Note second = Note::make(pool, 2);
        stage.trial.watch([&] {
          call.write(std::move(second));
          call.finish();
        });
      },
      {}, [&] { reader.catch_up(); });
  reader.read_to_the_end();
  EXPECT_GE(reader.items, reader.error ? 1U : 2U);
  EXPECT_TRUE(!reader.error || (reader.error == hop::Errc::peer_lost && stage.trial.died()));
}

/// Or a worker that is stopped there would hold its call for ever, in spite of `call_timeout`.
CRASH_TEST(CrashStream, ShowTheSupervisorACallFromItsClaimToItsEnd) {
  const Client client(stage.pool, service);
  const auto stream = client.stream(0);
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::detail::attachment_of(pool).seat_number = 1;
        Server server(pool, service);
        stage.trial.watch([&] {
          Call call = server.accept().value();
          call.write({});
          call.reply({});
        });
        EXPECT_EQ(hop::detail::attachment_of(pool).seat()->busy_since.load(), 0);
      },
      [&] {
        const auto& seat = hop::detail::attachment_of(stage.pool).region.seat(0);
        EXPECT_TRUE(client.stats().running == 0 || seat.busy_since.load() != 0);
      });
}

// The reader.

/// The writer is a third process, which goes on only once the victim has stopped or ended.
CRASH_TEST(CrashStream, ReadAndDropBesideTheWriter, .unnoticed = true) {
  expect_service(stage);
  const support::Pipe ready, written, go_on;
  support::Child writer([&] {
    const hop::Pool pool = stage.open();
    Server server(pool, service);
    ready.post();
    Call call = server.accept().value();
    call.write(Note::make(pool, 1));
    call.write(Note::make(pool, 2, Note::spills));
    written.post();
    go_on.wait();
    const Note kept = Note::make(pool, 3);
    while (!throws(hop::Errc::cancelled, [&] { call.write(kept); })) {
    }
    kept.check();
  });
  ready.wait();
  stage.play([&] {
    auto stream = Client(stage.open(), service).stream(0, {.window = 4});
    written.wait();
    stage.trial.watch([&] {
      EXPECT_EQ(stream.receive().value().check(), 1U);
      stream = {};
    });
  });
  go_on.post();
  writer.join();
}

CRASH_TEST(CrashStream, ReadToTheEnd) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Server server(pool, service);
    Reader reader{Client(pool, service).stream(0)};
    Call call = server.accept().value();
    call.write(Note::make(pool, 1));
    call.reply(Note::make(pool, 2));
    stage.trial.watch([&] { reader.catch_up(); });
    EXPECT_TRUE(reader.items == 2 && !reader.error);
  });
  expect_service(stage);
}

CRASH_TEST(CrashStream, RetryAfterAWriterThatHadMadeItsRing) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Server server(pool, service);
    Reader reader{Client(pool, service).stream(0, {.retries = 1})};
    std::optional<hop::Pool> own;
    const auto has_ring = [&] {
      const auto& records = call_slab(hop::detail::attachment_of(*own).directory, 0).records;
      return std::ranges::any_of(records, [](auto& record) { return record.items.load() != 0; });
    };
    kill_when([&] { return own && has_ring(); },
              [&] {
                own = stage.open();
                Server(*own, service).accept().value().write(Note::make(*own, 1));
              });
    stage.trial.watch([&] { reader.catch_up(); });
    server.accept().value().reply(Note::make(pool, 1));
    reader.read_to_the_end();
    EXPECT_TRUE(reader.items == 1 && !reader.error);
  });
}

}  // namespace
}  // namespace crash::streams
