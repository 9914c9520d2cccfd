// Which call goes next, and to which server: priorities, affinity and calls to all.

#include <map>
#include <random>
#include <set>
#include <thread>

#include "support/services.hpp"

namespace routing_test {
namespace {

using namespace std::chrono_literals;
using namespace support;
using enum hop::Priority;
using Server = hop::Server<int, int>;
using Numbers = std::vector<int>;

struct Routing : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  hop::Client<int, int> client{pool, "chat"};
  std::vector<hop::Future<int>> futures;

  void submit(int number, const hop::CallOptions& options = {}) {
    futures.push_back(client.submit(number, options));
  }

  /// A server that takes so many calls and answers none.
  [[nodiscard]] Child idle_server(int takes = 0) const {
    const Pipe ready;
    Child child([&] {
      Server server(hop::Pool::open(address), "chat");
      ready.post();
      std::vector<hop::Call<int, int>> calls;
      while (std::ssize(calls) < takes) calls.push_back(server.accept().value());
      stay_until_killed();
    });
    ready.wait();
    return child;
  }
};

TEST_F(Routing, TakesTheOldestCallOfTheHighestLevelWithOrWithoutAKey) {
  Server server(pool, "chat");
  submit(6, {.priority = low});
  submit(3);
  submit(4, {.affinity = 1});
  submit(1, {.priority = high, .affinity = 1});
  submit(5);
  submit(2, {.priority = high});
  submit(7, {.priority = low, .affinity = 2});
  auto first = server.accept();
  EXPECT_EQ(first->priority(), high);
  EXPECT_EQ(first->affinity(), 1U);
  EXPECT_EQ(server.accept()->affinity(), std::nullopt);
  EXPECT_EQ(echo_waiting(server), (Numbers{3, 4, 5, 6, 7}));
  EXPECT_ERROR(invalid_argument, client.submit(0, {.priority = static_cast<hop::Priority>(3)}));
}

TEST_F(Routing, GivesEachLowerLevelAShareOfAFloodedService) {
  Server server(pool, "chat");
  for (int n = 0; n < 3000; ++n) submit(n % 3, {.priority = static_cast<hop::Priority>(n % 3)});
  const Numbers order = echo_waiting(server);
  for (auto start = order.begin(); start != order.begin() + 1000; start += 20) {
    EXPECT_GE(std::count(start, start + 20, 0), 1);
    EXPECT_GE(std::count(start, start + 20, 1), 1);
    EXPECT_GE(std::count(start, start + 20, 2), 16);
  }
}

TEST_F(Routing, KeepsAKeyOnItsServerAndGivesANewOneToTheLeastBusy) {
  Server busy(pool, "chat");
  submit(0, {.affinity = 0});
  const auto running = busy.accept();
  Server idle(pool, "chat");
  for (int key = 1; key <= 3; ++key) {
    submit(key, {.affinity = key});
    EXPECT_EQ(echo_waiting(idle), Numbers{key});
  }
  for (int n = 0; n < 8; ++n) submit(n, {.affinity = n % 4});
  EXPECT_EQ(echo_waiting(idle), (Numbers{1, 2, 3, 5, 6, 7}));
  EXPECT_EQ(echo_waiting(busy), (Numbers{0, 4}));
}

TEST_F(Routing, WakesTheServerOfAKeyAmongMany) {
  std::vector<std::jthread> servers;
  for (int index = 0; index < 8; ++index) {
    servers.emplace_back(
        [index, server = Server(pool, "chat")](const std::stop_token& stop) mutable {
          server.serve([index](int /*unused*/) { return index; }, stop);
        });
  }
  std::map<int, int> server_of;
  std::set<int> used;
  for (int n = 0; n < 2000; ++n) {
    const int server = client.call(0, {.timeout = patience(), .affinity = n % 40});
    ASSERT_EQ(server_of.emplace(n % 40, server).first->second, server);
    used.insert(server);
  }
  EXPECT_EQ(used.size(), 8U);
}

TEST_F(Routing, MovesADeadServersKeysOnInOrderWithARetryAtTheBack) {
  for (int n = 0; n < 6; ++n) submit(n, {.retries = 1, .affinity = n % 2});
  Child first = idle_server(1);
  ASSERT_TRUE(eventually([&] { return client.stats().running == 1; }));
  Server second(pool, "chat");
  EXPECT_FALSE(second.try_accept());
  first.kill();
  EXPECT_FALSE(futures[1].try_wait(100ms));
  EXPECT_EQ(echo_waiting(second), (Numbers{1, 2, 3, 4, 5, 0}));
}

TEST_F(Routing, WakesASleepingServerForTheKeysOfOneThatLeavesOrDies) {
  std::optional<Server> leaving(std::in_place, pool, "chat");
  submit(1, {.affinity = 1});
  Child dying = idle_server();
  submit(2, {.affinity = 2});
  const std::jthread staying([server = Server(pool, "chat")](const std::stop_token& stop) mutable {
    server.serve([](int number) { return number; }, stop);
  });
  EXPECT_FALSE(futures[0].try_wait(20ms));
  leaving.reset();
  EXPECT_EQ(futures[0].get(), 1);
  dying.kill();
  EXPECT_EQ(futures[1].get(), 2);
}

TEST_F(Routing, KeepsKeysAndOrderWhileServersComeAndGoAndCallsAreCancelled) {
  std::mt19937 random(1);  // NOLINT(cert-msc*): a failure must repeat
  std::map<int, Server> servers;
  std::map<int, std::pair<int, int>> last;  // for each key, its server and its call
  std::set<int> open;
  int opened = 0;
  const auto serve_one = [&](int id, Server& server) {
    auto call = server.try_accept();
    if (!call) return false;
    const int number = call->request();
    EXPECT_EQ(open.erase(number), 1U);
    const auto [by, before] = std::exchange(last[number % 13], {id, number});
    EXPECT_TRUE(by == id || !servers.contains(by)) << number;
    EXPECT_LE(before, number);
    call->reply(0);
    return true;
  };
  for (int n = 0; n < 20'000; ++n) {
    submit(n, {.affinity = n % 13});
    open.insert(n);
    if (random() % 10 == 0) futures[static_cast<std::size_t>(open.extract(n).value())].cancel();
    if (servers.empty() || random() % 100 == 0) servers.try_emplace(++opened, pool, "chat");
    const auto chosen = std::next(servers.begin(), std::ptrdiff_t(random() % servers.size()));
    for (auto turns = random() % 3; turns != 0; --turns) serve_one(chosen->first, chosen->second);
    if (random() % 90 == 0) servers.erase(chosen);
  }
  servers.try_emplace(++opened, pool, "chat");
  for (auto& [id, server] : servers) {
    while (serve_one(id, server)) {
    }
  }
  EXPECT_TRUE(open.empty());
}

TEST_F(Routing, Remembers16384KeysAndThenForgetsIdleOnesThatAreOld) {
  Server first(pool, "chat");
  const auto is_for_first = [&](std::uint64_t key) {
    const auto future = client.submit(0, {.affinity = key});
    return !echo_waiting(first).empty();
  };
  for (std::uint64_t key = 0; key < 16'384; ++key) ASSERT_TRUE(is_for_first(key));
  submit(0, {.affinity = 0});
  const auto running = first.accept();
  Server second(pool, "chat");  // It is the less busy, so it gets any key that is not known.
  for (std::uint64_t key = 0; key < 16'384; ++key) ASSERT_TRUE(is_for_first(key));
  for (std::uint64_t key = 20'000; key < 120'000; ++key) {
    const auto future = client.submit(0, {.affinity = key});
    ASSERT_EQ(echo_waiting(second).size(), 1U);
    if (key % 1000 == 0) {
      ASSERT_TRUE(is_for_first(1));
    }
  }
  EXPECT_FALSE(is_for_first(2));
}

TEST_F(Routing, SendsACallToAllOnceToEachServerWithItsTensorsShared) {
  using Tensors = hop::Server<hop::Tensor, int>;
  std::vector<Tensors> servers;
  while (servers.size() < 3)
    servers.emplace_back(pool, "load", hop::ServiceOptions{.max_queue = 1});
  const hop::Tensor weights = counting(pool, {4});
  futures = hop::Client<hop::Tensor, int>(pool, "load").submit_to_all(weights);
  EXPECT_FALSE(Tensors(pool, "load").try_accept());
  ASSERT_EQ(futures.size(), 3U);
  for (Tensors& server : servers) {
    auto call = server.try_accept().value();
    EXPECT_EQ(call.request().raw(), weights.raw());
    call.reply(1);
    EXPECT_FALSE(server.try_accept());
  }
  for (auto& future : futures) EXPECT_EQ(future.get(), 1);
}

TEST_F(Routing, NeverMovesACallToAllAndHasItWaitForAFirstServer) {
  futures = client.submit_to_all(1);
  Server staying(pool, "chat");
  EXPECT_EQ(echo_waiting(staying), Numbers{1});

  Child queued = idle_server();
  Child running = idle_server(1);
  futures = client.submit_to_all(2, {.retries = 3});
  ASSERT_TRUE(eventually([&] { return client.stats().running == 1; }));
  queued.kill();
  running.kill();
  Server successor(pool, "chat");
  EXPECT_ERROR_SAYING(peer_lost, "submit_to_all", futures.at(1).get());
  EXPECT_ERROR(peer_lost, futures.at(2).get());
  EXPECT_FALSE(successor.try_accept());
  EXPECT_EQ(echo_waiting(staying), Numbers{2});
}

TEST_F(Routing, RetriesAnAbandonedCallAsAfterADeath) {
  Server server(pool, "chat");
  submit(1, {.retries = 1});
  submit(2);
  server.accept()->abandon();
  EXPECT_FALSE(futures[1].try_wait());  // A wait for any call retries the client's others.
  EXPECT_EQ(server.accept()->request(), 2);
  auto again = server.try_accept().value();
  again.abandon();
  EXPECT_ERROR(invalid_argument, again.reply(0));
  EXPECT_ERROR_SAYING(peer_lost, "gave up", futures[0].get());
}

}  // namespace
}  // namespace routing_test
