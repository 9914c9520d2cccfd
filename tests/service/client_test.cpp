// Clients and futures. Most tests play the server themselves, so that each step has its place.

#include <atomic>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Client : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  hop::Client<int, int> client{pool, "numbers"};
  hop::Client<hop::Tensor, hop::Tensor> tensors{pool, "tensors"};

  [[nodiscard]] hop::Server<int, int> open_server() const { return {pool, "numbers"}; }

  [[nodiscard]] hop::Call<int, int> next_call() const {
    return open_server().try_accept(patience()).value();
  }

  /// A server in another process that has taken one call, and will never answer it.
  [[nodiscard]] Child take_one_elsewhere() const {
    const Pipe taken;
    Child child([&] {
      hop::Server<int, int> server(hop::Pool::open(address), "numbers");
      const auto call = server.accept();
      taken.post();
      stay_until_killed();
    });
    taken.wait();
    return child;
  }
};

TEST_F(Client, WaitsForAFirstServer) {
  auto future = client.submit(6);
  EXPECT_FALSE(future.try_wait(120ms));
  auto call = next_call();
  EXPECT_EQ(call.request(), 6);
  call.reply(36);
  future.wait();
  EXPECT_TRUE(future.try_wait());
  EXPECT_EQ(future.get(), 36);
  EXPECT_ERROR_SAYING(invalid_argument, "once", future.get());
}

TEST_F(Client, NeedsTheTypesOfTheServiceAndAName) {
  EXPECT_ERROR_SAYING(type_mismatch, "\"tensors\"", hop::Client<int, int>(pool, "tensors"));
  EXPECT_ERROR(type_mismatch, hop::Server<int, int>(pool, "tensors"));
  EXPECT_ERROR(invalid_argument, hop::Client<int, int>(pool, ""));
  EXPECT_ERROR(invalid_argument, tensors.submit(counting(small_pool(), {1})));
  EXPECT_ERROR(invalid_argument, hop::Future<int>().get());
}

TEST_F(Client, GetsItsOwnRepliesAmongManyClientsAndServers) {
  std::vector<Child> servers;
  std::vector<Child> clients;
  for (int i = 0; i < 3; ++i) {
    servers.emplace_back([&] {
      hop::Server<int, int>(hop::Pool::open(address), "numbers").serve([](int n) { return -n; });
    });
    clients.emplace_back([&] {
      const hop::Client<int, int> own(hop::Pool::open(address), "numbers");
      for (int n = i * 1000; n < i * 1000 + 300; n += 2) {
        auto first = own.submit(n);
        ASSERT_EQ(own.call(n + 1), -n - 1);
        ASSERT_EQ(first.get(), -n);
      }
    });
  }
  for (Child& child : clients) child.join();
}

TEST_F(Client, CopiesNeitherRequestNorReply) {
  hop::Tensor request = counting(pool, {3 * mib / 4});  // a second one would not fit
  const std::byte* bytes = request.raw();
  auto future = tensors.submit(std::move(request));
  in_child([&] {
    hop::Server<hop::Tensor, hop::Tensor> server(hop::Pool::open(address), "tensors");
    auto call = server.accept().value();
    call.request().at<std::int32_t>(5) = -1;
    call.reply(call.request().slice(0, 4, 7));
  });
  EXPECT_EQ(pool.stats().buffers, 1U);
  overwrite_free_memory(pool);
  hop::Tensor reply = future.get();
  EXPECT_EQ(reply.raw(), bytes + 16);
  EXPECT_EQ(values_of(reply), (Values{4, -1, 6}));
  reply = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Client, MayGoBeforeItsFuture) {
  hop::Future<int> future = hop::Client<int, int>(hop::Pool::open(address), "numbers").submit(1);
  next_call().reply(2);
  EXPECT_EQ(future.get(), 2);
}

TEST_F(Client, TimesOutInTheQueueAndTheCallIsNeverStarted) {
  const Stopwatch watch;
  EXPECT_ERROR_SAYING(timeout, "\"numbers\"", client.call(1, {.timeout = 30ms}));
  EXPECT_GE(watch.elapsed(), 30ms);
  EXPECT_ERROR(timeout, client.call(2, {.timeout = 0s}));
  EXPECT_ERROR(timeout, client.call(3, {.timeout = -1s}));

  auto unwatched = client.submit(4, {.timeout = 1ms});
  auto endless = client.submit(5, {.timeout = std::chrono::nanoseconds::max()});
  EXPECT_FALSE(endless.try_wait(5ms));
  EXPECT_EQ(next_call().request(), 5);
  EXPECT_ERROR(timeout, unwatched.get());
}

TEST_F(Client, KeepsAReplyThatCameBeforeTheDeadlineOrTheCancel) {
  auto server = open_server();
  auto timed = client.submit(1, {.timeout = 300ms});
  server.accept()->reply(10);
  auto cancelled = client.submit(2);
  server.accept()->reply(20);
  cancelled.cancel();
  EXPECT_FALSE(server.try_accept(300ms));
  EXPECT_EQ(timed.get(), 10);
  EXPECT_EQ(cancelled.get(), 20);
}

TEST_F(Client, CancelsAQueuedCallInEveryWayAndFreesItsRequest) {
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "tensors");
  const std::stop_source stop;
  auto cancelled = tensors.submit(counting(pool, {9}));
  auto stopped = tensors.submit(counting(pool, {9}), {.retries = 1, .stop = stop.get_token()});
  static_cast<void>(tensors.submit(counting(pool, {9})));
  cancelled.cancel();
  cancelled.cancel();
  stop.request_stop();
  EXPECT_ERROR(cancelled, tensors.call(counting(pool, {9}), {.stop = stop.get_token()}));
  EXPECT_FALSE(server.try_accept());
  EXPECT_TRUE(is_empty(pool));
  EXPECT_ERROR(cancelled, cancelled.get());
  EXPECT_ERROR(cancelled, stopped.get());
}

TEST_F(Client, FreesAReplyThatNobodyGets) {
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "tensors");
  auto future = tensors.submit(counting(pool, {9}));
  server.accept()->reply(counting(pool, {9}));
  EXPECT_EQ(pool.stats().buffers, 1U);
  future = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Client, StopsWaitingWithoutCancellingTheCall) {
  const std::stop_source stop;
  stop.request_stop();
  auto future = client.submit(1);
  EXPECT_FALSE(future.try_wait(stop.get_token()));
  next_call().reply(2);
  EXPECT_EQ(future.get(), 2);
}

TEST_F(Client, LosesOnlyTheCallThatADeadServerHadTaken) {
  auto survivor = open_server();
  auto taken = client.submit(1);
  auto queued = client.submit(2);
  Child server = take_one_elsewhere();
  server.kill();
  EXPECT_TRUE(eventually([&] { return taken.try_wait(); }));  // polling notices, too
  try {
    ADD_FAILURE() << taken.get();
  } catch (const hop::Error& error) {
    EXPECT_EQ(error.code(), hop::Errc::peer_lost);
    EXPECT_FALSE(error.is_remote());
  }
  survivor.accept()->reply(4);
  EXPECT_EQ(queued.get(), 4);
  EXPECT_FALSE(survivor.try_accept());
}

TEST_F(Client, DoesNotTakeAStoppedServerForDead) {
  auto future = client.submit(1);
  const Child server = take_one_elsewhere();
  server.stop();
  EXPECT_FALSE(future.try_wait(150ms));
  future.cancel();
  EXPECT_ERROR(cancelled, future.get());
}

TEST_F(Client, FailsQueuedCallsOnceAllServersAreGoneUntilAnotherComes) {
  auto taken = client.submit(1, {.retries = 5});
  auto queued = client.submit(2);
  take_one_elsewhere().kill();
  EXPECT_ERROR_SAYING(peer_lost, "\"numbers\"", queued.get());
  EXPECT_ERROR(peer_lost, taken.get());
  EXPECT_ERROR(peer_lost, client.call(3));

  auto server = open_server();
  auto later = client.submit(4);
  EXPECT_FALSE(later.try_wait(120ms));
  auto call = server.accept().value();
  EXPECT_EQ(call.request(), 4);
}

TEST_F(Client, RetriesWithTheSameBytesAndTheSameDeadline) {
  hop::Server<hop::Tensor, hop::Tensor> survivor(pool, "tensors");
  hop::Tensor request = counting(pool, {3});
  const std::byte* bytes = request.raw();
  auto future = tensors.submit(std::move(request), {.timeout = 1h, .retries = 1});
  const Pipe deadline;
  Child first([&] {
    hop::Server<hop::Tensor, hop::Tensor> server(hop::Pool::open(address), "tensors");
    const auto call = server.accept();
    deadline.put(call->deadline().value());
    stay_until_killed();
  });
  const auto first_deadline = deadline.get<std::chrono::steady_clock::time_point>();
  first.kill();
  overwrite_free_memory(pool);
  std::optional<hop::Call<hop::Tensor, hop::Tensor>> again;
  ASSERT_TRUE(eventually([&] { return !future.try_wait() && (again = survivor.try_accept()); }));
  EXPECT_EQ(again->deadline(), first_deadline);
  EXPECT_EQ(again->request().raw(), bytes);
  again->reply(again->request());
  again.reset();
  EXPECT_EQ(values_of(future.get()), (Values{0, 1, 2}));
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Client, DoesNotRetryAHandlersError) {
  auto server = open_server();
  auto future = client.submit(1, {.retries = 3});
  server.accept()->fail(hop::Errc::peer_lost, "my own peer");
  EXPECT_ERROR_SAYING(peer_lost, "my own peer", future.get());
  EXPECT_FALSE(server.try_accept());
}

TEST_F(Client, RunsOnReadyOnceOnOneThreadThatItStartsWhenNeeded) {
  auto server = open_server();
  const std::size_t threads = running_threads();
  auto early = client.submit(1);
  auto late = client.submit(2);
  server.accept()->reply(10);
  early.wait();
  EXPECT_EQ(running_threads(), threads);
  EXPECT_ERROR(invalid_argument, early.on_ready(nullptr));

  const Pipe ran;
  std::atomic<int> runs = 0;
  const auto tell = [&] {
    ++runs;
    ran.put(gettid());
  };
  early.on_ready(tell);
  const auto thread = ran.get<pid_t>();
  EXPECT_NE(thread, gettid());
  late.on_ready(tell);
  EXPECT_FALSE(late.try_wait(60ms));
  EXPECT_EQ(runs, 1);
  server.accept()->reply(20);
  EXPECT_EQ(ran.get<pid_t>(), thread);
  EXPECT_TRUE(late.try_wait());
  EXPECT_EQ(early.get() + late.get(), 30);
  EXPECT_EQ(runs, 2);
  early = {};
  late = {};
  client = {pool, "numbers"};
  EXPECT_TRUE(eventually([&] { return has_ended(thread); }));
}

TEST_F(Client, RunsOnReadyForEveryKindOfFailureThoughNobodyWaits) {
  auto server = open_server();
  const Pipe ran;
  const auto watched = [&](int n, const hop::CallOptions& options) {
    auto future = client.submit(n, options);
    future.on_ready([&ran, n] { ran.put(n); });
    return future;
  };
  auto lost = client.submit(1);
  Child doomed = take_one_elsewhere();
  lost.on_ready([&] { ran.put(1); });
  doomed.kill();
  EXPECT_EQ(ran.get<int>(), 1);
  watched(-1, {});  // dropped, so it is never heard of
  auto late = watched(2, {.timeout = 10ms});
  EXPECT_EQ(ran.get<int>(), 2);
  auto cancelled = watched(3, {});
  cancelled.cancel();
  EXPECT_EQ(ran.get<int>(), 3);
  auto failed = watched(4, {});
  server.accept()->fail(hop::Errc::overloaded, "busy");
  EXPECT_EQ(ran.get<int>(), 4);
  const auto stillborn = watched(6, {.timeout = 0s});
  EXPECT_EQ(ran.get<int>(), 6);
  auto orphaned = watched(5, {});
  server = {pool, "another"};
  EXPECT_EQ(ran.get<int>(), 5);
  EXPECT_ERROR(peer_lost, lost.get());
  EXPECT_ERROR(timeout, late.get());
  EXPECT_ERROR(cancelled, cancelled.get());
  EXPECT_ERROR(overloaded, failed.get());
  EXPECT_ERROR(peer_lost, orphaned.get());
}

TEST_F(Client, UsesNextToNoCpuWhileItsCallsWait) {
  std::vector<hop::Future<int>> futures(2000);
  for (auto& future : futures) {
    future = client.submit(1, {.timeout = 1h});
    future.on_ready([] {});
  }
  hop::Server<hop::Tensor, hop::Tensor> idle(pool, "tensors");
  const std::jthread thread(
      [&](const std::stop_token& stop) { EXPECT_FALSE(idle.try_accept(stop)); });
  EXPECT_FALSE(futures[0].try_wait(100ms));
  const auto before = process_cpu_time();
  EXPECT_FALSE(futures[0].try_wait(500ms));
  EXPECT_LT(process_cpu_time() - before, 50ms);
}

TEST_F(Client, IsInertInAForkedChildWhichMayOpenItsOwn) {
  auto server = open_server();
  const Pipe ran;
  auto running = client.submit(1);
  auto queued = client.submit(2);
  auto call = server.accept();
  auto expired = client.submit(0, {.timeout = 0s});
  expired.on_ready([&] { ran.put(gettid()); });
  ASSERT_TRUE(
      falls_asleep(ran.get<pid_t>()));  // so that it holds no lock of the heap's at the fork
  running.on_ready([&] { ran.post(); });
  std::optional replies(client.map(std::vector{7}));
  const auto position = replies->begin();
  in_child([&] {
    EXPECT_ERROR(forked, client.call(3));
    EXPECT_ERROR(forked, client.submit(3));
    EXPECT_ERROR(forked, client.map(std::vector{3}));
    EXPECT_ERROR(forked, *position);
    EXPECT_ERROR(forked, queued.get());
    EXPECT_ERROR(forked, queued.try_wait());
    EXPECT_ERROR(forked, queued.cancel());
    EXPECT_ERROR(forked, queued.on_ready([] {}));
    EXPECT_ERROR(forked, server.try_accept());
    EXPECT_ERROR(forked, call->reply(0));
    EXPECT_ERROR(forked, call->fail(hop::Errc::remote, "no"));
    const auto own = hop::Pool::open(address);
    running = {};
    queued = {};
    expired = {};
    call.reset();
    replies.reset();
    client = {own, "inner"};
    server = {own, "inner"};
    auto future = client.submit(4);
    server.accept()->reply(16);
    EXPECT_EQ(future.get(), 16);
  });
  EXPECT_FALSE(call->cancelled());
  EXPECT_FALSE(queued.try_wait(120ms));
  call->reply(10);
  server.accept()->reply(20);
  ran.wait();
  EXPECT_EQ(running.get(), 10);
  EXPECT_EQ(queued.get(), 20);
}

}  // namespace
