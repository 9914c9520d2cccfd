// What belongs to a service as a whole: admission, signatures, statistics and its name.

#include <ranges>
#include <thread>

#include "support/services.hpp"

namespace service_test {
namespace {

using namespace std::chrono_literals;
using namespace support;
using enum hop::DType;
using Client = hop::Client<int, int>;
using Server = hop::Server<int, int>;
using Model = hop::Server<hop::Bundle, hop::Bundle>;

struct Service : testing::Test {
  hop::Pool pool = small_pool();
  std::string address = pool.address();
  Client client{pool, "echo"};
  const hop::ServiceOptions declared{.inputs = {{"x", float32, {-1, 4}}, {"k", int64, {}}},
                                     .outputs = {{"y", boolean, {-1}}}};

  [[nodiscard]] hop::Bundle request(hop::DType dtype, const hop::Shape& shape) const {
    return {hop::Tensor(pool, "x", dtype, shape), hop::Tensor(pool, "k", int64, {})};
  }
};

TEST_F(Service, RefusesACallPastMaxQueueUntilOneIsTakenOrCancelled) {
  Server server(pool, "echo", {.max_queue = 3});
  std::vector<hop::Future<int>> futures;
  futures.push_back(client.submit(0));
  futures.push_back(client.submit(1, {.priority = hop::Priority::low}));
  futures.push_back(client.submit(2, {.affinity = 1}));
  EXPECT_ERROR_SAYING(overloaded, "max_queue", client.call(3));
  EXPECT_ERROR(overloaded, client.stream(3).receive());
  futures[1].cancel();
  futures.push_back(client.submit(4));
  EXPECT_ERROR(overloaded, client.call(5));
  const auto running = server.accept();
  futures.push_back(client.submit(6));
  EXPECT_EQ(echo_waiting(server), (std::vector{2, 4, 6}));
  EXPECT_EQ(client.stats().refused, 3U);
}

TEST_F(Service, HoldsAMapBackAtMaxQueue) {
  Server server(pool, "echo", {.max_queue = 2});
  const auto first = client.submit(0);
  const auto second = client.submit(0);
  const auto late = client.map(std::vector{1}, {.call = {.timeout = 1ms}});
  EXPECT_ERROR_SAYING(timeout, "item 0", *late.begin());
  std::size_t deepest = 0;
  const std::jthread serving([&](const std::stop_token& stop) {
    const auto handler = [&](int number) {
      deepest = std::max(deepest, client.stats().queued);
      return number;
    };
    server.serve(handler, stop);
  });
  int sum = 0;
  for (const int reply : client.map(std::views::iota(0, 300), {.window = 99})) sum += reply;
  for (const auto& reply : client.map_unordered(std::views::iota(0, 300))) sum -= reply.second;
  EXPECT_EQ(sum, 0);
  EXPECT_LE(deepest, 3U);  // A count may see a call both before and after its place is taken.
}

TEST_F(Service, NamesTheTensorThatDoesNotFitItsSignature) {
  const hop::Client<hop::Bundle, hop::Bundle> user(pool, "model");
  EXPECT_TRUE(user.inputs().empty());
  auto early = user.submit(request(float32, {2, 5}));
  Model model(pool, "model", declared);
  EXPECT_FALSE(model.try_accept());
  EXPECT_ERROR_SAYING(invalid_argument, "\"x\" is float32[2, 5]", early.get());
  EXPECT_EQ(user.inputs(), declared.inputs);
  EXPECT_EQ(user.outputs(), declared.outputs);

  EXPECT_ERROR_SAYING(invalid_argument, "\"x\" is int8", user.call(request(int8, {2, 4})));
  EXPECT_ERROR_SAYING(invalid_argument, "\"x\"", user.call(request(float32, {4})));
  EXPECT_ERROR_SAYING(invalid_argument, "no tensor \"x\"", user.call({}));
  hop::Bundle extra = request(float32, {1, 4});
  extra.add(hop::Tensor(pool, "z", int8, {1}));
  EXPECT_ERROR_SAYING(invalid_argument, "\"z\"", user.call(extra));

  auto future = user.submit(request(float32, {0, 4}));
  auto call = model.accept();
  EXPECT_ERROR_SAYING(invalid_argument, "no tensor \"y\"", call->reply({}));
  call->reply({hop::Tensor(pool, "y", boolean, {9})});
  EXPECT_EQ(future.get().size(), 1U);
}

TEST_F(Service, HasOneSignatureWhileItHasServers) {
  const hop::Client<hop::Bundle, hop::Bundle> user(pool, "model");
  const hop::ServiceOptions other{.inputs = {{"text", string, {-1}}}};
  {
    const Model first(pool, "model", declared);
    const Model silent(pool, "model");
    EXPECT_ERROR_SAYING(type_mismatch, "x float32[-1, 4]", Model(pool, "model", other));
    EXPECT_EQ(user.inputs(), declared.inputs);
  }
  const Model next(pool, "model", other);
  EXPECT_EQ(user.inputs(), other.inputs);
  EXPECT_TRUE(user.outputs().empty());
}

TEST_F(Service, RefusesASignatureThatMakesNoSense) {
  const auto declare = [&](std::vector<hop::TensorSpec> inputs) {
    return Model(pool, "model", {.inputs = std::move(inputs)});
  };
  EXPECT_ERROR_SAYING(invalid_argument, "Bundle", Server(pool, "echo", declared));
  EXPECT_ERROR_SAYING(invalid_argument, "twice", declare({{"x"}, {"x"}}));
  EXPECT_ERROR_SAYING(invalid_argument, "below -1", declare({{"x", int8, {-2}}}));
  EXPECT_ERROR(limit_exceeded, declare({{"x", int8, std::vector<std::int64_t>(9, 1)}}));
  std::vector<hop::TensorSpec> many;
  while (many.size() < 100) many.push_back({std::string(200, 'n') + std::to_string(many.size())});
  EXPECT_ERROR_SAYING(limit_exceeded, "16384", declare(many));
}

TEST_F(Service, CountsEachCallOnceAsItsCallerSawItEnd) {
  Server server(pool, "echo");
  in_child([&] {
    const auto own = hop::Pool::open(address);
    auto future = Client(own, "echo").submit(1, {.retries = 1});
    Server other(own, "echo");
    other.accept()->abandon();
    EXPECT_FALSE(future.try_wait());
    auto call = other.accept();
    std::this_thread::sleep_for(5ms);
    call->reply(1);
    EXPECT_EQ(future.get(), 1);
  });
  auto failed = client.submit(2);
  server.accept()->fail(hop::Errc::remote, "no");
  failed.wait();
  failed.cancel();
  EXPECT_ERROR(timeout, client.call(3, {.timeout = 1ms}));
  static_cast<void>(client.submit(4));
  const std::array waiting{client.submit(5), client.submit(6), client.submit(7)};
  const auto running = server.accept();

  const hop::ServiceStats stats = client.stats();
  EXPECT_EQ(std::tuple(stats.servers, stats.queued, stats.running), std::tuple(1U, 2U, 1U));
  EXPECT_EQ(std::tuple(stats.completed, stats.failed, stats.timed_out, stats.cancelled),
            std::tuple(1U, 1U, 1U, 1U));
  EXPECT_EQ(stats.queue_time.count, 4U);
  EXPECT_EQ(stats.run_time.count, 3U);
  EXPECT_GE(stats.run_time.sum, 5ms);
  EXPECT_GE(stats.run_time.quantile(1), 5ms);
}

TEST(Histogram, PutsATimeInTheFirstBucketThatTakesIt) {
  hop::detail::HistogramState state{};
  for (const std::chrono::nanoseconds time : {0ns, 1000ns, 1001ns, 2000ns, 2001ns}) {
    hop::detail::count_time(state, time);
  }
  hop::detail::count_time(state, 24h);
  const hop::Histogram times = hop::detail::read_histogram(state);
  EXPECT_EQ(std::tuple(times.buckets[0], times.buckets[1], times.buckets[2], times.buckets[27]),
            std::tuple(2U, 2U, 1U, 1U));
  EXPECT_EQ(times.quantile(0.5), 2us);
  EXPECT_EQ(times.quantile(1), std::chrono::nanoseconds::max());
  EXPECT_EQ(hop::Histogram().quantile(0.5), 0us);
}

TEST_F(Service, ThatIsRemovedEndsItsQueuedCallsAndItsServersButNotItsRunningCalls) {
  Server server(pool, "echo");
  auto running = client.submit(1);
  auto call = server.accept();
  auto queued = client.submit(2, {.affinity = 1});
  const Pipe ended;
  queued.on_ready([&] { ended.post(); });
  hop::remove_service(pool, "echo");
  hop::remove_service(pool, "echo");
  ended.wait();
  EXPECT_ERROR_SAYING(closed, "removed", queued.get());
  EXPECT_ERROR(closed, client.submit(3));
  EXPECT_ERROR(closed, server.accept());

  auto fresh = hop::Client<char, char>(pool, "echo").submit('a');
  hop::Server<char, char>(pool, "echo").accept()->reply('b');
  call->reply(5);
  EXPECT_EQ(running.get(), 5);
  EXPECT_EQ(fresh.get(), 'b');
}

TEST_F(Service, ThatOnlyTheDeadHaveOpenGivesWayAtTheLimit) {
  const Pipe opened;
  Child hog([&] {
    const auto own = hop::Pool::open(address);
    std::vector<Client> clients;
    while (clients.size() < 255) clients.emplace_back(own, std::to_string(clients.size()));
    opened.post();
    stay_until_killed();
  });
  opened.wait();
  EXPECT_ERROR(limit_exceeded, Client(pool, "new"));
  hog.kill();
  const Client fresh(pool, "new");
  EXPECT_ERROR(type_mismatch, hop::Client<char, char>(pool, "254"));  // Only the oldest has gone.
}

TEST(ServiceLimit, HundredThousandThatComeAndGoLeaveNothingBehind) {
  set_time_limit(280s);
  const hop::Pool pool = small_pool();
  const auto use = [&](int number) {
    const std::string name = std::to_string(number);
    hop::Server<hop::Tensor, hop::Tensor> server(pool, name);
    hop::CallOptions options;
    if (number % 1000 == 1) options = {.priority = hop::Priority::high, .affinity = 1};
    auto future =
        hop::Client<hop::Tensor, hop::Tensor>(pool, name).submit(counting(pool, {1}), options);
    if (number % 3 != 0) server.accept()->reply(counting(pool, {2}));
    if (number % 2 == 0) hop::remove_service(pool, name);
  };
  const int count = sanitized || emulated() ? 2000 : 100'000;
  for (int number = 0; number < count; ++number) use(number);
  for (int number = count - 600; number < count; ++number) {
    hop::remove_service(pool, std::to_string(number));
  }
  // Slabs of call records stay, for the next services. There is one for each name at the most.
  const std::size_t slabs = hop::detail::attachment_of(pool).header().call_slabs.load();
  EXPECT_LE(slabs, 256U);
  EXPECT_EQ(system_blocks(pool), slabs);
  EXPECT_TRUE(is_empty(pool));
}

}  // namespace
}  // namespace service_test
