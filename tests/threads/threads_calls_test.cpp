// Many threads on one client and one server. These also run under ThreadSanitizer, so pools are
// small, nothing forks, and payloads are plain memory that only the library's ordering protects.

#include <atomic>
#include <barrier>
#include <latch>
#include <memory>
#include <ranges>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

/// A service that adds one to its request, in place, on three threads.
class Incrementer {
 public:
  Incrementer() {
    for (std::jthread& thread : threads_) {
      thread = std::jthread([this](const std::stop_token& stop) {
        const auto increment = [](hop::Tensor request) {
          if (++request.at<std::int32_t>(0) == 0) throw std::range_error("it wrapped");
          return request;
        };
        server_.serve(increment, stop);
      });
    }
  }
  Incrementer(const Incrementer&) = delete;
  Incrementer& operator=(const Incrementer&) = delete;
  ~Incrementer() {
    threads_ = {};
    EXPECT_TRUE(is_empty(pool));
  }

  [[nodiscard]] hop::Tensor number(int n) const { return counting(pool, {1}, n); }

  /// Expects the reply to the number `to`, or else that one error.
  static void expect_reply_or(hop::Errc otherwise, hop::Future<hop::Tensor>& future, int to) {
    try {
      EXPECT_EQ(values_of(future.get()), Values{to + 1});
    } catch (const hop::Error& error) {
      EXPECT_EQ(error.code(), otherwise) << error.what();
    }
  }

  hop::Pool pool = small_pool(mib);
  hop::Client<hop::Tensor, hop::Tensor> client{pool, "increment"};

 private:
  hop::Server<hop::Tensor, hop::Tensor> server_{pool, "increment"};
  std::array<std::jthread, 3> threads_;
};

void run_side_by_side(std::initializer_list<Callback<void>> bodies) {
  std::vector<std::jthread> threads;
  for (const Callback<void>& body : bodies) threads.emplace_back([&] { EXPECT_NO_THROW(body()); });
}

TEST(Threads, ShareAClientAndAServerInEveryWayOfCalling) {
  const Incrementer service;
  std::atomic<int> next = 0;
  const auto calls = [&] {
    for (int round = 0; round < 300; ++round) {
      const int n = next++;
      auto failing = service.client.submit(service.number(-1));
      ASSERT_EQ(values_of(service.client.call(service.number(n))), Values{n + 1});
      EXPECT_ERROR(remote, failing.get());
    }
  };
  const auto input =
      std::views::iota(0, 400) | std::views::transform([&](int n) { return service.number(n); });
  const auto ordered = [&] {
    int n = 0;
    for (const auto& reply : service.client.map(input)) ASSERT_EQ(values_of(reply), Values{++n});
    EXPECT_EQ(n, 400);
  };
  const auto unordered = [&] {
    std::size_t sum = 0;
    for (const auto& [index, reply] : service.client.map_unordered(input)) {
      ASSERT_EQ(values_of(reply), Values{static_cast<int>(index) + 1});
      sum += index + 1;
    }
    EXPECT_EQ(sum, 400U * 401 / 2);
  };
  run_side_by_side({calls, calls, calls, ordered, unordered, unordered});
}

TEST(Threads, GetEachCallbackOnceThoughTheReplyRacesWithOnReady) {
  const Incrementer service;
  const auto event_loop = [&] {
    const Pipe ready;
    std::vector<hop::Future<hop::Tensor>> futures(300);
    std::vector<int> runs(futures.size());
    std::atomic<std::size_t> finished = 0;
    for (std::size_t n = 0; n < futures.size(); ++n) {
      futures[n] = service.client.submit(service.number(static_cast<int>(n)));
      futures[n].on_ready([&, n] {
        ++runs[n];
        ready.put(n);
        ++finished;
      });
    }
    for (std::size_t left = futures.size(); left != 0; --left) {
      const auto n = ready.get<std::size_t>();
      EXPECT_TRUE(futures[n].try_wait());
      EXPECT_EQ(values_of(futures[n].get()), Values{static_cast<int>(n) + 1});
    }
    ASSERT_TRUE(eventually([&] { return finished == futures.size(); }));
    EXPECT_EQ(runs, std::vector(futures.size(), 1));
  };
  run_side_by_side({event_loop, event_loop, event_loop});
}

TEST(Threads, CancelAndStopACallWhileItsReplyComes) {
  const Incrementer service;
  constexpr int rounds = 600;
  std::barrier step(2);
  std::stop_source stop;
  hop::Future<hop::Tensor> future;
  const auto waiter = [&] {
    for (int n = 0; n < rounds; ++n) {
      stop = {};
      future = service.client.submit(service.number(n), {.stop = stop.get_token()});
      step.arrive_and_wait();
      Incrementer::expect_reply_or(hop::Errc::cancelled, future, n);
      if (n % 2 == 1) future = {};  // while the stop's callback may be running
      step.arrive_and_wait();
    }
  };
  const auto canceller = [&] {
    for (int n = 0; n < rounds; ++n) {
      step.arrive_and_wait();
      if (n % 2 == 0) future.cancel();
      if (n % 2 == 1) stop.request_stop();
      step.arrive_and_wait();
    }
  };
  run_side_by_side({waiter, canceller});
}

TEST(Threads, WakeFromAWaitWhenAnotherCancels) {
  const hop::Client<hop::Tensor, hop::Tensor> unserved(small_pool(mib), "nobody");
  const std::stop_source stop;
  auto future = unserved.submit({});
  std::atomic<pid_t> getter = 0;
  std::atomic<pid_t> caller = 0;
  run_side_by_side({[&] {
                      getter = gettid();
                      EXPECT_ERROR(cancelled, future.get());
                    },
                    [&] {
                      caller = gettid();
                      EXPECT_ERROR(cancelled, unserved.call({}, {.stop = stop.get_token()}));
                    },
                    [&] {
                      EXPECT_TRUE(eventually([&] { return getter != 0 && caller != 0; }));
                      EXPECT_TRUE(falls_asleep(getter) && falls_asleep(caller));
                      future.cancel();
                      stop.request_stop();
                    }});
}

TEST(Threads, DropAndTimeOutCallsWhileTheirRepliesCome) {
  const Incrementer service;
  const auto hasty = [&] {
    for (int n = 0; n < 400; ++n) {
      service.client.submit(service.number(n)).on_ready([kept = service.number(n)] {});
      auto future = service.client.submit(service.number(n), {.timeout = n * 1us});
      Incrementer::expect_reply_or(hop::Errc::timeout, future, n);
    }
    EXPECT_EQ(values_of(service.client.call(service.number(1))), Values{2});
  };
  run_side_by_side({hasty, hasty, hasty});
  EXPECT_TRUE(eventually([&] { return service.pool.stats().buffers == 0; }));
}

TEST(Threads, AnswerACallThatAnotherAccepted) {
  const auto pool = small_pool(mib);
  const hop::Client<hop::Tensor, hop::Tensor> client(pool, "later");
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "later");
  for (int n = 0; n < 50; ++n) {
    auto future = client.submit(counting(pool, {1}, n));
    const std::jthread other([call = server.accept()]() mutable { call->reply(call->request()); });
    EXPECT_EQ(values_of(future.get()), Values{n});
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, SubmitTheNextCallFromACallback) {
  const Incrementer service;
  std::atomic<int> result = 0;
  hop::Future<hop::Tensor> future;
  std::function<void(hop::Tensor)> go_on = [&](hop::Tensor value) {
    future = service.client.submit(std::move(value));
    future.on_ready([&] {
      hop::Tensor reply = future.get();
      const int n = values_of(reply)[0];
      if (n < 200) return go_on(std::move(reply));
      reply = {};
      result = n;
    });
  };
  auto first = service.client.submit(service.number(0));
  first.on_ready([&] { go_on(first.get()); });
  EXPECT_TRUE(eventually([&] { return result == 200; }));
}

TEST(Threads, DropTheLastFutureOfAClientWhileItsCallbackIsBlocked) {
  const Incrementer service;
  auto future =
      hop::Client<hop::Tensor, hop::Tensor>(service.pool, "increment").submit(service.number(0));
  std::atomic<pid_t> thread = 0;
  const auto dropped = std::make_shared<std::latch>(1);
  future.on_ready([&thread, dropped] {
    thread = gettid();
    dropped->wait();
  });
  ASSERT_TRUE(eventually([&] { return thread != 0; }));
  future = {};
  dropped->count_down();
  EXPECT_TRUE(eventually([&] { return has_ended(thread); }));
}

TEST(Threads, ReadAndCancelKeyedStreamsWhileTheirItemsCome) {
  const hop::Pool pool = small_pool(mib);
  const hop::Client<int, hop::Tensor> client(pool, "count");
  const auto serve = [&](const std::stop_token& stop) {
    const auto count = [&](hop::Call<int, hop::Tensor> call) {
      const std::stop_token left = call.stop_token();
      for (int n = 0; n < call.request(); ++n) {
        if (left.stop_requested()) return;
        call.write(counting(pool, {1}, n));
      }
      call.finish();
    };
    hop::Server<int, hop::Tensor>(pool, "count").serve(count, stop);
  };
  const auto read = [&] {
    for (std::size_t n = 0; n < 40; ++n) {
      auto stream = client.stream(
          20,
          {.priority = static_cast<hop::Priority>(n % 3), .affinity = n % 5, .window = 1 + n % 4});
      const std::jthread other([&] {
        if (n % 2 != 0) stream.cancel();
      });
      int next = 0;
      try {
        for (const hop::Tensor& item : stream) EXPECT_EQ(values_of(item), Values{next++});
        EXPECT_EQ(next, 20);
      } catch (const hop::Error& error) {
        EXPECT_TRUE(n % 2 != 0 && error.code() == hop::Errc::cancelled) << error.what();
      }
    }
  };
  {
    const std::array servers{std::jthread(serve), std::jthread(serve)};
    run_side_by_side({read, read, read});
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST(Threads, LetACallbackDropTheLastReferenceToItsClient) {
  const Incrementer service;
  for (int n = 0; n < 40; ++n) {
    std::atomic<bool> let_go = false;
    std::atomic<pid_t> thread = 0;
    auto future = std::make_shared<hop::Future<hop::Tensor>>(
        hop::Client<hop::Tensor, hop::Tensor>(service.pool, "increment").submit(service.number(n)));
    future->on_ready([&, n, own = future]() mutable {
      EXPECT_TRUE(eventually([&] { return let_go.load(); }));
      EXPECT_EQ(values_of(own->get()), Values{n + 1});
      if (n % 2 == 0) own.reset();  // else it goes with the callback
      thread = gettid();
    });
    future.reset();
    let_go = true;
    ASSERT_TRUE(eventually([&] { return thread != 0 && has_ended(thread); }));
  }
}

}  // namespace
