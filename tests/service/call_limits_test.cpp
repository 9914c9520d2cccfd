// The limits on calls, at their values and just past them. The numbers are spelled out on purpose.

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct CallLimit : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  hop::Client<int, int> client{pool, "numbers"};

  static std::vector<hop::Future<int>> submit_many(const hop::Client<int, int>& to, int count) {
    std::vector<hop::Future<int>> futures;
    futures.reserve(static_cast<std::size_t>(count));
    for (int n = 0; n < count; ++n) futures.push_back(to.submit(n));
    return futures;
  }
};

TEST_F(CallLimit, ServiceHas65536InFlightOutsideThePoolsCapacity) {
  auto futures = submit_many(client, 65'536);
  EXPECT_TRUE(is_empty(pool));
  const hop::Client<int, int> other(pool, "other");
  EXPECT_ERROR_SAYING(limit_exceeded, "65536", client.submit(0));
  auto unrelated = other.submit(1);
  hop::Server<int, int>(pool, "other").accept()->reply(2);
  EXPECT_EQ(unrelated.get(), 2);

  hop::Server<int, int> server(pool, "numbers");
  while (auto call = server.try_accept()) call->reply(-call->request());
  EXPECT_ERROR(limit_exceeded, client.submit(0));  // the replies are still there
  EXPECT_EQ(futures[40'000].get(), -40'000);
  futures[40'000] = client.submit(40'000);
  server.accept()->reply(-40'000);
  int expected = 0;
  for (auto& future : futures) ASSERT_EQ(future.get(), expected--);
}

TEST_F(CallLimit, PoolHas262144InFlightAndPassesIdleRecordsOn) {
  std::vector<std::vector<hop::Future<int>>> floods;
  for (const char* name : {"a", "b", "c", "d"}) floods.push_back(submit_many({pool, name}, 65'536));
  EXPECT_ERROR_SAYING(limit_exceeded, "262144", client.submit(0));
  floods.pop_back();
  auto futures = submit_many(client, 60'000);
  hop::Server<int, int>(pool, "numbers").accept()->reply(5);
  EXPECT_EQ(futures[0].get(), 5);
}

TEST_F(CallLimit, DeadClientGivesAllItsCallsBack) {
  const Pipe full;
  Child hog([&] {
    const auto futures = submit_many({hop::Pool::open(address), "numbers"}, 65'536);
    full.post();
    stay_until_killed();
  });
  full.wait();
  EXPECT_ERROR(limit_exceeded, client.submit(0));
  hog.kill();
  auto futures = submit_many(client, 65'536);
  hop::Server<int, int>(pool, "numbers").accept()->reply(5);
  EXPECT_EQ(futures[0].get(), 5);
}

TEST_F(CallLimit, CancelledCallsCountOnlyBehindOneThatStillWaits) {
  for (int n = 0; n < 1000; ++n) static_cast<void>(client.submit(n));
  auto waiting = client.submit(-1);
  for (int n = 0; n < 65'535; ++n) client.submit(n).cancel();
  EXPECT_ERROR_SAYING(limit_exceeded, "65536", client.call(0));

  hop::Server<int, int> server(pool, "numbers");
  server.accept()->reply(1);
  auto next = client.submit(-2);
  EXPECT_EQ(server.accept()->request(), -2);
  EXPECT_EQ(waiting.get(), 1);
}

TEST_F(CallLimit, PoolHas256OpenServices) {
  std::vector<hop::Client<int, int>> open;
  for (int n = 2; n <= 256; ++n) open.emplace_back(pool, std::to_string(n));
  EXPECT_ERROR_SAYING(limit_exceeded, "256", hop::Client<int, int>(pool, "one more"));
  EXPECT_ERROR(limit_exceeded, hop::Server<int, int>(pool, "one more"));
  EXPECT_TRUE(is_empty(pool));

  hop::Server<int, int> last(pool, "256");
  auto future = hop::Client<int, int>(pool, "256").submit(1);
  last.accept()->reply(2);
  EXPECT_EQ(future.get(), 2);
  hop::Producer<int>(pool, "numbers").send(3);  // channels have names and limits of their own
  EXPECT_EQ(hop::Consumer<int>(pool, "numbers").receive(), 3);
}

TEST_F(CallLimit, ClientsHaveNone) {
  std::vector<hop::Client<int, int>> clients{client};
  while (clients.size() < 3000) clients.emplace_back(pool, "numbers");

  hop::Server<int, int> server(pool, "numbers");
  auto reused = clients.emplace_back(pool, "numbers").submit(1);
  auto highest = clients[1021].submit(2);
  while (auto call = server.try_accept()) call->reply(-call->request());
  EXPECT_EQ(reused.get(), -1);
  EXPECT_EQ(highest.get(), -2);
}

TEST_F(CallLimit, ServiceHas1024Servers) {
  std::vector<hop::Server<int, int>> servers;
  while (servers.size() < 1024) servers.emplace_back(pool, "numbers");
  EXPECT_ERROR_SAYING(limit_exceeded, "1024", servers.emplace_back(pool, "numbers"));
  servers.pop_back();
  auto future = client.submit(1);
  servers.emplace_back(pool, "numbers").accept()->reply(2);
  EXPECT_EQ(future.get(), 2);
}

TEST_F(CallLimit, ServiceNameHas255Bytes) {
  const std::string longest(255, 'n');
  const auto future = hop::Client<int, int>(pool, longest).submit(1);
  EXPECT_FALSE((hop::Server<int, int>(pool, longest.substr(1) + "m").try_accept()));
  EXPECT_TRUE((hop::Server<int, int>(pool, longest).try_accept()));
  EXPECT_ERROR_SAYING(limit_exceeded, "255", hop::Client<int, int>(pool, longest + "n"));
}

}  // namespace
