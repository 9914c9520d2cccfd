// Servers, their handlers, and what a caller hears from them.

#include <atomic>
#include <functional>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Server : testing::Test {
  hop::Pool pool = hop::Pool::create({.capacity = 4 * mib, .allocate_timeout = 200ms});
  std::string address = pool.address();
  hop::Client<int, int> client{pool, "numbers"};
  hop::Server<int, int> server{pool, "numbers"};
  hop::Client<hop::Tensor, hop::Tensor> tensor_client{pool, "tensors"};
  hop::Server<hop::Tensor, hop::Tensor> tensor_server{pool, "tensors"};

  template <class Signature = int(int)>
  [[nodiscard]] std::jthread serving(std::type_identity_t<std::function<Signature>> handler,
                                     std::string_view service = "numbers") const {
    return std::jthread([own = hop::Server<int, int>(pool, service), handler](
                            const std::stop_token& stop) mutable { own.serve(handler, stop); });
  }

  [[nodiscard]] static hop::Error error_of(hop::Future<int> future) {
    try {
      return {hop::Errc::corrupt, "it replied " + std::to_string(future.get())};
    } catch (const hop::Error& error) {
      return error;
    }
  }
};

TEST_F(Server, TakesCallsInTheirOrderAndMayAnswerInAnother) {
  EXPECT_FALSE(server.try_accept(10ms));
  EXPECT_FALSE(server.done());
  auto first = client.submit(1);
  auto second = client.submit(2);
  auto one = server.accept().value();
  auto two = server.accept().value();
  EXPECT_EQ(one.request(), 1);
  EXPECT_FALSE(one.deadline());
  two.reply(20);
  EXPECT_EQ(second.get(), 20);
  EXPECT_FALSE(first.try_wait());
  one.reply(10);
  EXPECT_ERROR_SAYING(invalid_argument, "once", one.reply(11));
  EXPECT_ERROR(invalid_argument, one.fail(hop::Errc::remote, "twice"));
  EXPECT_EQ(first.get(), 10);
}

TEST_F(Server, ThatIsSlowHoldsUpNoOtherCall) {
  const Pipe finish;
  const auto handler = [&](int n) {
    if (n == 0) finish.wait();
    return n + 1;
  };
  const std::jthread one = serving(handler);
  const std::jthread other = serving(handler);
  auto slow = client.submit(0);
  for (int n = 1; n < 100; ++n) EXPECT_EQ(client.call(n), n + 1);
  EXPECT_FALSE(slow.try_wait());
  finish.post();
  EXPECT_EQ(slow.get(), 1);
}

TEST_F(Server, FinishesItsCallOnAStopAndLeavesTheRestQueued) {
  const std::stop_source stop;
  auto first = client.submit(1);
  auto second = client.submit(2);
  server.serve([&](int n) { return stop.request_stop() ? n : -1; }, stop.get_token());
  EXPECT_EQ(first.get(), 1);
  EXPECT_FALSE(server.try_accept(stop.get_token()));
  EXPECT_EQ(server.accept()->request(), 2);
}

TEST_F(Server, GivesAnExceptionToThatCallerAlone) {
  const std::jthread thread = serving([](int n) {
    if (n == 1) throw hop::Error(hop::Errc::not_found, "no such model");
    if (n == 2) throw std::out_of_range("token 9");
    if (n == 3) throw std::monostate();
    return n;
  });
  auto before = client.submit(0);
  auto ours = client.submit(1);
  auto after = client.submit(4);
  const hop::Error kept = error_of(std::move(ours));
  EXPECT_EQ(kept.code(), hop::Errc::not_found);
  EXPECT_STREQ(kept.what(), "no such model");
  EXPECT_TRUE(kept.is_remote());
  const hop::Error foreign = error_of(client.submit(2));
  EXPECT_EQ(foreign.code(), hop::Errc::remote);
  EXPECT_STREQ(foreign.what(), "token 9");
  EXPECT_TRUE(foreign.is_remote());
  EXPECT_ERROR(remote, client.call(3));
  EXPECT_EQ(before.get(), 0);
  EXPECT_EQ(after.get(), 4);
}

TEST_F(Server, LetsAHandlerAnswerLaterThrowOrDropTheCall) {
  std::optional<hop::Call<int, int>> kept;
  const std::jthread thread = serving<void(hop::Call<int, int>)>([&](hop::Call<int, int> call) {
    const int n = call.request();
    if (n == 1) throw hop::Error(hop::Errc::overloaded, "come back later");
    if (n == 2) return;
    if (n == 3) {
      kept = std::move(call);
      throw std::runtime_error("after it was put aside");
    }
    kept.value().reply(30);
    call.reply(40);
    throw std::runtime_error("after the reply");
  });
  EXPECT_ERROR_SAYING(overloaded, "come back later", client.call(1));
  EXPECT_ERROR_SAYING(remote, "dropped", client.call(2));
  auto later = client.submit(3);
  EXPECT_EQ(client.call(4), 40);
  EXPECT_EQ(later.get(), 30);
  EXPECT_ERROR(overloaded, client.call(1));
}

TEST_F(Server, PassesALongErrorTextWhole) {
  const std::string text = std::string(100'000, 'x') + "the end";
  auto future = client.submit(1);
  server.accept()->fail(hop::Errc::invalid_argument, text);
  EXPECT_EQ(error_of(std::move(future)).what(), text);
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Server, ReportsErrorsAndSmallRepliesWithThePoolFull) {
  const hop::Buffer everything = pool.allocate(4 * mib);
  const std::jthread thread = serving([&](int n) {
    if (n < 0) return static_cast<int>(pool.allocate(1).size());
    if (n == 0) return 7;
    throw std::runtime_error("first " + std::string(static_cast<std::size_t>(n), 'x') + " last");
  });
  EXPECT_EQ(client.call(0), 7);
  const hop::Error full = error_of(client.submit(-1));
  EXPECT_EQ(full.code(), hop::Errc::out_of_memory) << full.what();
  EXPECT_TRUE(full.is_remote());
  for (int length = 1; length<100'000; length += length> 380 && length < 480 ? 1 : length / 8 + 1) {
    const hop::Error error = error_of(client.submit(length));
    const std::string_view text = error.what();
    ASSERT_EQ(error.code(), hop::Errc::remote) << length << ": " << text;
    ASSERT_TRUE(text.starts_with("first x") && text.ends_with("x last")) << text;
  }
}

TEST_F(Server, MayStillAnswerAfterAReplyThatThrew) {
  auto future = tensor_client.submit(counting(pool, {1}));
  auto call = tensor_server.accept().value();
  EXPECT_ERROR(invalid_argument, call.reply(counting(small_pool(), {1})));
  call.reply(counting(pool, {1}, 5));
  EXPECT_EQ(values_of(future.get()), Values{5});
}

TEST_F(Server, SpillsLargeMessagesAndReportsOneThatFindsNoRoom) {
  const hop::Client<std::string, std::string> words(pool, "words");
  hop::Server<std::string, std::string> twice(pool, "words");
  const std::jthread thread([&](const std::stop_token& stop) {
    twice.serve([](const std::string& text) { return text + text; }, stop);
  });
  EXPECT_EQ(words.call(std::string(50'000, 'a')), std::string(100'000, 'a'));
  EXPECT_TRUE(is_empty(pool));
  const hop::Buffer everything = pool.allocate(4 * mib);
  EXPECT_ERROR(out_of_memory, words.call(std::string(300, 'a')));
  EXPECT_ERROR(out_of_memory, words.call(std::string(50'000, 'a')));
  EXPECT_ERROR(timeout, words.call(std::string(50'000, 'a'), {.timeout = 5ms}));
  EXPECT_EQ(words.call("a"), "aa");
}

TEST_F(Server, SeesTheDeadlineAndItsPassing) {
  const auto before = std::chrono::steady_clock::now();
  auto future = client.submit(1, {.timeout = 300ms});
  const auto after = std::chrono::steady_clock::now();
  auto call = server.try_accept().value();
  EXPECT_GE(call.deadline(), before + 300ms);
  EXPECT_LE(call.deadline(), after + 300ms);
  EXPECT_TRUE(eventually([&] { return call.cancelled(); }));
  EXPECT_GE(std::chrono::steady_clock::now(), call.deadline());
  call.reply(2);
  EXPECT_ERROR(timeout, future.get());
}

TEST_F(Server, SeesEveryKindOfCancelAndThenItsAnswersDoNothing) {
  for (int way = 0; way < 3; ++way) {
    const std::stop_source stop;
    auto future = tensor_client.submit(counting(pool, {2}), {.stop = stop.get_token()});
    auto call = tensor_server.accept();
    EXPECT_FALSE(call->cancelled());
    if (way == 0) future.cancel();
    if (way == 1) stop.request_stop();
    if (way == 2) future = {};
    EXPECT_TRUE(call->cancelled());
    overwrite_free_memory(pool);
    EXPECT_EQ(values_of(call->request()), (Values{0, 1}));

    auto next = tensor_client.submit(counting(pool, {1}));
    call->reply(counting(pool, {1}, -1));
    call->fail(hop::Errc::remote, "too late");
    EXPECT_TRUE(call->cancelled());
    call.reset();
    EXPECT_FALSE(next.try_wait());
    if (way != 2) EXPECT_ERROR(cancelled, future.get());
    tensor_server.accept()->reply(counting(pool, {1}, 8));
    EXPECT_EQ(values_of(next.get()), Values{8});
    EXPECT_TRUE(is_empty(pool));
  }
}

TEST_F(Server, OutlivesAClientAndFreesWhatItLeft) {
  const Pipe submitted;
  Child caller([&] {
    const auto own = hop::Pool::open(address);
    const hop::Client<hop::Tensor, hop::Tensor> doomed(own, "tensors");
    const std::array futures{doomed.submit(counting(own, {2})), doomed.submit(counting(own, {2})),
                             doomed.submit(counting(own, {2}))};
    submitted.post();
    stay_until_killed();
  });
  submitted.wait();
  caller.stop();
  tensor_server.accept()->reply(counting(pool, {2}));  // does not wait for the caller
  auto running = tensor_server.accept();
  EXPECT_FALSE(running->cancelled());
  caller.kill();
  EXPECT_TRUE(eventually([&] { return running->cancelled(); }));
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(running->request()), (Values{0, 1}));
  running->reply(counting(pool, {2}));
  running.reset();
  EXPECT_FALSE(tensor_server.try_accept());
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Server, SkipsTheQueueOfADeadClientThoughNoHandlerAsks) {
  const Pipe submitted;
  Child caller([&] {
    const hop::Client<int, int> doomed(hop::Pool::open(address), "numbers");
    std::vector<hop::Future<int>> futures(100);
    for (auto& future : futures) future = doomed.submit(1);
    submitted.post();
    stay_until_killed();
  });
  submitted.wait();
  auto slow = server.accept();
  caller.kill();
  EXPECT_FALSE(tensor_server.try_accept(100ms));  // the time in which a death must be noticed
  slow->reply(0);
  EXPECT_FALSE(server.try_accept());
}

TEST_F(Server, RefusesAHandlerThatCallsItsOwnService) {
  const hop::Client<int, int> by_another_attachment(hop::Pool::open(address), "numbers");
  const std::jthread thread = serving([&](int n) {
    if (n == 1) return client.call(0);
    if (n == 2) return by_another_attachment.submit(0).get();
    if (n == 3) return *client.map(std::vector{0}).begin();
    return n;
  });
  for (const int n : {1, 2, 3}) EXPECT_ERROR_SAYING(invalid_argument, "own", client.call(n));
  EXPECT_EQ(client.call(4), 4);
}

TEST_F(Server, PassesOnTheErrorOfANestedCall) {
  const hop::Client<int, int> inner(pool, "inner");
  const std::jthread last =
      serving([](int) -> int { throw hop::Error(hop::Errc::not_found, "deep down"); }, "inner");
  const std::jthread first = serving([&](int n) { return inner.call(n); });
  EXPECT_ERROR_SAYING(not_found, "deep down", client.call(1));
}

TEST_F(Server, ForwardsANestedReplyUncopiedAndMayThenDie) {
  Child middle([&] {
    const auto own = hop::Pool::open(address);
    const hop::Client<hop::Tensor, hop::Tensor> inner(own, "tensors");
    hop::Server<hop::Tensor, hop::Tensor>(own, "outer").serve([&](hop::Tensor request) {
      return inner.call(std::move(request));
    });
  });
  const hop::Client<hop::Tensor, hop::Tensor> outer(pool, "outer");
  const hop::Tensor request = counting(pool, {1});
  auto future = outer.submit(request);
  auto call = tensor_server.try_accept(patience()).value();
  EXPECT_EQ(call.request().raw(), request.raw());
  hop::Tensor made = counting(pool, {3}, 5);
  const std::byte* bytes = made.raw();
  call.reply(std::move(made));
  future.wait();
  middle.kill();
  overwrite_free_memory(pool);
  const hop::Tensor reply = future.get();
  EXPECT_EQ(reply.raw(), bytes);
  EXPECT_EQ(values_of(reply), (Values{5, 6, 7}));
}

}  // namespace
