// Priorities, affinity, calls to all servers, signatures and the removal of a service.

#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>

#include "crash/stage.hpp"

namespace crash::routing {
namespace {

using Client = hop::Client<Note, std::uint64_t>;
using Server = hop::Server<Note, std::uint64_t>;
using Future = hop::Future<std::uint64_t>;
using Ids = std::vector<std::uint64_t>;

constexpr const char* service = "ids";
const hop::CallOptions keyed{.affinity = 7};

/// Answers all that waits for this server, and returns the ids.
Ids answer_all(Server& server) {
  Ids ids;
  while (auto call = server.try_accept()) {
    ids.push_back(call->request().check());
    call->reply(ids.back());
  }
  return ids;
}

void expect_plain_call(const Stage& stage, const Client& client, Server& server, Ids& served) {
  Future plain = client.submit(Note::make(stage.pool, 8));
  std::ranges::remove_copy(answer_all(server), std::back_inserter(served), 8U);
  ASSERT_TRUE(plain.try_wait()) << "a stopped process held up a call that has no key";
  EXPECT_EQ(plain.get(), 8U);
}

// The client.

/// The first call of each kind makes a block of the service.
void submitting_first(Stage& stage, const hop::CallOptions& options) {
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  static_cast<void>(client.submit(Note::make(stage.pool, 1)));
  stage.play([&] {
    const hop::Pool pool = stage.open();
    const Client own(pool, service);
    Note note = Note::make(pool, 2);
    stage.trial.watch([&] { static_cast<void>(own.submit(std::move(note), options)); });
  });
  Future future = client.submit(Note::make(stage.pool, 3), options);
  EXPECT_EQ(std::ranges::count(answer_all(server), 3), 1);
  EXPECT_EQ(future.get(), 3U);
}

CRASH_TEST(CrashRouting, SubmitTheFirstWithAKey) { submitting_first(stage, keyed); }
CRASH_TEST(CrashRouting, SubmitTheFirstOfAPriority) {
  submitting_first(stage, {.priority = hop::Priority::high});
}

CRASH_TEST(CrashRouting, SubmitBetweenTwoCallsOfAKeyAndToAll, .unnoticed = true) {
  const Client client(stage.pool, service);
  Server chosen(stage.pool, service);
  Future first = client.submit(Note::make(stage.pool, 1), keyed);
  Future dropped = client.submit(Note::make(stage.pool, 4), keyed);
  Server other(stage.pool, service);
  Ids elsewhere;
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const Client own(pool, service);
        Note note = Note::make(pool, 2);
        stage.trial.watch([&] {
          const Future future = own.submit(std::move(note), keyed);
          const auto futures = own.submit_to_all({}, {.timeout = std::chrono::hours(1)});
        });
      },
      [&] { without_waiting([&] { dropped = {}; }); });
  dropped = {};
  hop::detail::attachment_of(stage.pool).participants.probe_all();
  Future last = client.submit(Note::make(stage.pool, 3), keyed);
  expect_plain_call(stage, client, other, elsewhere);
  EXPECT_EQ(elsewhere, Ids{}) << "a key has moved, though its server lives";
  EXPECT_EQ(answer_all(chosen), (Ids{1, 3}));
  EXPECT_EQ(first.get() + last.get(), 4U);
}

// The server.

/// The victim is given the key, answers the first of its three calls, and leaves.
CRASH_TEST(CrashRouting, TakeAKeyAndLeave, .unnoticed = true) {
  const Client client(stage.pool, service);
  std::vector<Future> futures;
  for (const std::uint64_t id : Ids{1, 2, 3}) {
    futures.push_back(client.submit(Note::make(stage.pool, id), keyed));
  }
  std::optional<Server> heir;
  Ids served;
  stage.play(
      [&] {
        std::optional<Server> server(std::in_place, stage.open(), service);
        stage.trial.watch([&] {
          if (auto call = server->try_accept()) call->reply(call->request().check());
          stage.trial.mark() = 1;
          server.reset();
        });
      },
      [&] {
        if (stage.pool_is_locked()) return;
        expect_plain_call(stage, client, heir.emplace(stage.pool, service), served);
      });
  if (!heir) heir.emplace(stage.pool, service);
  std::ranges::copy(answer_all(*heir), std::back_inserter(served));
  const bool all = served == Ids{1, 2, 3};
  EXPECT_TRUE(all || served == (Ids{2, 3})) << "a key's calls were lost, repeated or reordered";
  const bool lost = throws(hop::Errc::peer_lost, [&] { EXPECT_EQ(futures[0].get(), 1U); });
  EXPECT_TRUE(!lost || (stage.trial.died() && stage.trial.mark() == 0 && !all));
  EXPECT_EQ(futures[1].get() + futures[2].get(), 5U);
}

/// The victim rebuilds the lists after a client that died while it held their lock.
CRASH_TEST(CrashRepair, OfTheRouter, .unnoticed = true) {
  const Client client(stage.pool, service);
  Server server(stage.pool, service);
  const std::array futures{client.submit(Note::make(stage.pool, 1), keyed),
                           client.submit(Note::make(stage.pool, 2), keyed)};
  std::optional<hop::detail::Service> inside;
  const auto has_half_queued = [&] {
    using namespace hop::detail;
    return inside && inside->opened<RoutesState>(ServicePart::routes) != nullptr &&
           inside->opened<RoutesState>(ServicePart::routes)->waiting.load() == 3;
  };
  kill_when(has_half_queued, [&] {
    using namespace hop::detail;
    const hop::Pool pool = stage.open();
    inside.emplace(attachment_of(pool), service, service_signature<Note, std::uint64_t>());
    static_cast<void>(inside->need<RoutesState>(ServicePart::routes));
    static_cast<void>(Client(pool, service).submit(Note::make(pool, 3), keyed));
  });
  stage.play([&] {
    const hop::Pool pool = stage.open();
    Server second(pool, service);
    stage.trial.watch([&] { EXPECT_FALSE(second.try_accept()); });
  });
  EXPECT_EQ(answer_all(server), (Ids{1, 2}));
}

CRASH_TEST(CrashRouting, DeclareASignature) {
  using Typed = hop::Server<hop::Bundle, int>;
  const hop::ServiceOptions options{.inputs = {{"x", hop::DType::float32, {-1, 4}}}};
  const hop::Client<hop::Bundle, int> client(stage.pool, service);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { const Typed server(pool, service, options); });
  });
  EXPECT_TRUE(client.inputs().empty() || client.inputs() == options.inputs);
  const Typed server(stage.pool, service, options);
  EXPECT_EQ(client.inputs(), options.inputs);
}

CRASH_TEST(CrashRouting, RemoveAService) {
  Future old = Client(stage.pool, service).submit(Note::make(stage.pool, 1), keyed);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { hop::remove_service(pool, service); });
  });
  Server server(stage.pool, service);
  Future next = Client(stage.pool, service).submit(Note::make(stage.pool, 2), keyed);
  const Ids served = answer_all(server);
  const bool removed = throws(hop::Errc::closed, [&] { EXPECT_EQ(old.get(), 1U); });
  EXPECT_TRUE(removed || stage.trial.died());
  EXPECT_EQ(served, removed ? Ids{2} : (Ids{1, 2}));
  EXPECT_EQ(next.get(), 2U);
}

}  // namespace
}  // namespace crash::routing
