// map and map_unordered.

#include <algorithm>
#include <atomic>
#include <functional>
#include <ranges>
#include <sstream>
#include <thread>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

/// A single-pass range of what a function makes of 0, 1, 2, ..., until it makes nothing.
class Generated {
 public:
  using Make = std::function<std::optional<hop::Tensor>(int)>;

  struct Iterator {
    using value_type = hop::Tensor;
    using difference_type = std::ptrdiff_t;

    hop::Tensor&& operator*() const { return std::move(*range->current_); }
    Iterator& operator++() {
      range->current_ = range->make_(range->next_++);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !range->current_; }

    Generated* range;
  };

  explicit Generated(Make make) : make_(std::move(make)) {}

  Iterator begin() { return ++Iterator{this}; }
  static std::default_sentinel_t end() { return {}; }

 private:
  Make make_;
  std::optional<hop::Tensor> current_;
  int next_ = 0;
};

struct Map : testing::Test {
  static constexpr int endless = -1;

  hop::Pool pool = small_pool();
  hop::Client<hop::Tensor, hop::Tensor> client{pool, "echo"};
  hop::Server<hop::Tensor, hop::Tensor> server{pool, "echo"};
  std::atomic<int> read = 0;
  std::atomic<int> started = 0;
  std::function<void(int)> on_item = [](int /*item*/) {};
  std::vector<std::jthread> threads;

  static int number(const hop::Tensor& tensor) { return tensor.at<const std::int32_t>(0); }

  Generated items(int count, int first = 0) {
    return Generated([this, count, first](int n) -> std::optional<hop::Tensor> {
      if (n == count) return std::nullopt;
      ++read;
      return counting(pool, {1}, first + n);
    });
  }

  void start_servers(int count) {
    while (count-- > 0) {
      threads.emplace_back([this](const std::stop_token& stop) {
        const auto echo = [this](const hop::Tensor& request) {
          ++started;
          on_item(number(request));
          return request.clone();
        };
        server.serve(echo, stop);
      });
    }
  }

  void TearDown() override {
    threads.clear();
    EXPECT_TRUE(is_empty(pool));
  }
};

TEST_F(Map, GivesEveryReplyInOrderWhateverTheWindow) {
  start_servers(3);
  for (const std::size_t window : {0U, 1U, 7U, 5000U}) {
    int next = 0;
    for (const hop::Tensor& reply : client.map(items(300), {.window = window})) {
      ASSERT_EQ(number(reply), next++);
    }
    EXPECT_EQ(next, 300);
  }
  EXPECT_EQ(started, 1200);
}

TEST_F(Map, UnorderedGivesEveryReplyOnceWithItsIndex) {
  start_servers(3);
  std::vector<int> seen(500);
  for (const auto& [index, reply] : client.map_unordered(items(500, 40))) {
    ASSERT_EQ(number(reply), static_cast<int>(index) + 40);
    ++seen.at(index);
  }
  EXPECT_EQ(std::ranges::count(seen, 1), 500);
}

TEST_F(Map, OfNothingEndsWithoutAServer) {
  auto replies = client.map(items(0));
  EXPECT_TRUE(replies.begin() == replies.end());
  EXPECT_ERROR(invalid_argument, *replies.begin());
  auto unordered = client.map_unordered(items(0));
  EXPECT_TRUE(unordered.begin() == unordered.end());
}

TEST_F(Map, IsLazyOwnsAnRvalueAndOutlivesItsClient) {
  start_servers(1);
  auto replies = hop::Client<hop::Tensor, hop::Tensor>(pool, "echo").map(items(2, 8));
  static_assert(std::ranges::input_range<decltype(replies)>);
  EXPECT_EQ(read, 0);
  auto position = replies.begin();
  EXPECT_EQ(number(*position), 8);
  auto moved = std::move(replies);
  EXPECT_EQ(number(*position), 8);
  EXPECT_EQ(number(*++position), 9);
  EXPECT_TRUE(++position == moved.end());
}

TEST_F(Map, LeavesAnLvalueInputAsItWas) {
  start_servers(1);
  std::vector input{counting(pool, {1}, 4), counting(pool, {1}, 5)};
  int next = 4;
  for (const hop::Tensor& reply : client.map(input)) EXPECT_EQ(number(reply), next++);
  EXPECT_EQ(next, 6);
  EXPECT_EQ(number(input[0]) + number(input[1]), 9);
}

TEST_F(Map, TakesStandardViewsAndFeedsThemAndAnotherMap) {
  const hop::Client<int, int> numbers(pool, "negate");
  hop::Server<int, int> negate(pool, "negate");
  const std::jthread thread(
      [&](const std::stop_token& stop) { negate.serve(std::negate<int>(), stop); });
  std::istringstream text("3 1 4");
  Values got;
  for (const int n : numbers.map(std::views::istream<int>(text))) got.push_back(n);
  for (const int n : numbers.map(numbers.map(std::views::iota(7))) | std::views::take(2)) {
    got.push_back(n);
  }
  EXPECT_EQ(got, (Values{-3, -1, -4, 7, 8}));
}

TEST_F(Map, ReadsOnlyAWindowAheadOfAnEndlessInput) {
  start_servers(2);
  for (const std::size_t window : {5U, 0U}) {
    read = 0;
    const int ahead = window != 0 ? 5 : 4;  // the threads share one server
    int taken = 0;
    for (const hop::Tensor& reply : client.map(items(endless), {.window = window})) {
      ASSERT_EQ(number(reply), taken);
      ASSERT_LE(read, taken + ahead);
      if (++taken == 2000) break;
    }
  }
}

TEST_F(Map, StopsReadingBehindASlowFirstItem) {
  on_item = [this](int item) {
    if (item != 0) return;
    EXPECT_TRUE(eventually([&] { return started == 8; }));
    EXPECT_FALSE(server.try_accept(60ms));
    EXPECT_EQ(read, 8);
  };
  start_servers(2);
  int next = 0;
  for (const hop::Tensor& reply : client.map(items(50), {.window = 8})) {
    ASSERT_EQ(number(reply), next++);
  }
  EXPECT_EQ(next, 50);
}

TEST_F(Map, UnorderedGoesPastASlowFirstItem) {
  const Pipe finish;
  on_item = [&](int item) {
    if (item == 0) finish.wait();
  };
  start_servers(2);
  Values order;
  for (const auto& [index, reply] : client.map_unordered(items(50), {.window = 3})) {
    order.push_back(number(reply));
    if (order.size() == 49) finish.post();
  }
  ASSERT_EQ(order.size(), 50U);
  EXPECT_EQ(order.back(), 0);
}

// An input may block for as long as it likes, and a reply that has come must not wait for it.
TEST_F(Map, YieldsAReadyReplyBeforeItReadsMore) {
  const Generated::Make answer_the_last = [this](int n) {
    ++read;
    if (n == 1) server.accept()->reply(counting(pool, {1}, 70));
    return counting(pool, {1});
  };
  EXPECT_EQ(number(*client.map(Generated(answer_the_last), {.window = 9}).begin()), 70);
  EXPECT_EQ(read.exchange(0), 2);
  EXPECT_EQ(number(client.map_unordered(Generated(answer_the_last), {.window = 9}).begin()->second),
            70);
  EXPECT_EQ(read, 2);
}

TEST_F(Map, LeftEarlyCancelsTheRestAndLeavesNoStaleReply) {
  start_servers(2);
  for (int round = 0; round < 100; ++round) {
    const int first = round * 1000;
    int taken = 0;
    for (const hop::Tensor& reply : client.map(items(endless, first), {.window = 16})) {
      ASSERT_EQ(number(reply), first + taken);
      if (++taken > round % 5) break;
    }
    for (const auto& [index, reply] : client.map_unordered(items(endless, -first))) {
      ASSERT_EQ(number(reply), static_cast<int>(index) - first);
      if (--taken == 0) break;
    }
    ASSERT_EQ(number(client.call(counting(pool, {1}, 555))), 555);
  }
  threads.clear();
  EXPECT_FALSE(server.try_accept());
}

TEST_F(Map, ThrowsAFailedItemWithItsIndexAndGoesOn) {
  on_item = [](int item) {
    if (item == 12) throw hop::Error(hop::Errc::not_found, "unknown word");
  };
  start_servers(2);
  auto replies = client.map(items(4, 10));
  auto position = replies.begin();
  EXPECT_EQ(number(*position), 10);
  ++ ++position;
  EXPECT_ERROR_SAYING(not_found, "item 2: unknown word", *position);
  EXPECT_ERROR(not_found, *position);
  EXPECT_EQ(number(*++position), 13);
  EXPECT_TRUE(++position == replies.end());

  int sum = 0;
  auto unordered = client.map_unordered(items(4, 10));
  for (auto any = unordered.begin(); any != unordered.end(); ++any) {
    try {
      sum += number(any->second);
    } catch (const hop::Error& error) {
      EXPECT_TRUE(error.is_remote());
      EXPECT_STREQ(error.what(), "item 2: unknown word");
      sum += 100;
    }
  }
  EXPECT_EQ(sum, 134);
}

TEST_F(Map, FailsOnlyTheItemThatCannotBeSent) {
  start_servers(1);
  std::vector input{counting(pool, {1}, 4), counting(small_pool(), {1}), counting(pool, {1}, 6)};
  auto replies = client.map(input);
  auto position = replies.begin();
  EXPECT_EQ(number(*position), 4);
  EXPECT_ERROR_SAYING(invalid_argument, "item 1", *++position);
  EXPECT_EQ(number(*++position), 6);
}

TEST_F(Map, ThrowsWhatItsInputThrewAfterTheRepliesBeforeIt) {
  start_servers(1);
  int next = 0;
  const auto run = [&] {
    const Generated::Make damaged = [this](int n) {
      if (n == 3) throw std::range_error("a bad record");
      return counting(pool, {1}, n);
    };
    for (const hop::Tensor& reply : client.map(Generated(damaged)))
      EXPECT_EQ(number(reply), next++);
  };
  EXPECT_THROW(run(), std::range_error);
  EXPECT_EQ(next, 3);
}

TEST_F(Map, AppliesTheCallOptionsToEachItem) {
  auto late = client.map(items(2), {.call = {.timeout = 5ms}});
  EXPECT_ERROR_SAYING(timeout, "item 0", *late.begin());
  EXPECT_ERROR_SAYING(timeout, "item 1", *++late.begin());
  EXPECT_ERROR(timeout, *client.map_unordered(items(2), {.call = {.timeout = 5ms}}).begin());

  const std::stop_source stop;
  std::optional<hop::Call<hop::Tensor, hop::Tensor>> taken;
  const std::jthread stopper([&] {
    taken = server.accept();
    stop.request_stop();
  });
  EXPECT_ERROR(cancelled,
               *client.map_unordered(items(endless), {.call = {.stop = stop.get_token()}}).begin());
}

TEST_F(Map, FailsItsItemsOnceAllServersAreGone) {
  server = {pool, "another"};
  EXPECT_ERROR_SAYING(peer_lost, "item 0", *client.map(items(endless)).begin());
  EXPECT_ERROR(peer_lost, *client.map_unordered(items(endless)).begin());
}

}  // namespace
