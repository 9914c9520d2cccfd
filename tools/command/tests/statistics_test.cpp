// A service's statistics, in each of the command's formats.

#include "command.hpp"

namespace command_test {
namespace {

using namespace std::chrono_literals;

/// A service whose callers have seen a different number of each ending.
struct ShownStatistics : testing::Test {
  static constexpr const char* name = "a \"b\"\n";

  hop::Pool pool = hop::Pool::create({.capacity = mib});
  hop::Client<int, int> client{pool, name};
  hop::Server<int, int> server{pool, name, {.max_queue = 1}};
  const hop::Client<int, int> unused{pool, "unused"};

  void SetUp() override {
    for (int n = 0; n < 5; ++n) {
      auto future = client.submit(n, {.priority = static_cast<hop::Priority>(n % 3)});
      server.accept()->reply(n);
      EXPECT_EQ(future.get(), n);
    }
    for (int n = 0; n < 4; ++n) {
      auto future = client.submit(n, {.affinity = 7});
      server.accept()->fail(hop::Errc::remote, "no");
      EXPECT_ERROR(remote, future.get());
    }
    for (int n = 0; n < 3; ++n) EXPECT_ERROR(timeout, client.call(n, {.timeout = 0s}));
    client.submit(0).cancel();
    const auto fills_the_queue = client.submit(0);
    EXPECT_ERROR(overloaded, client.call(0));
  }

  [[nodiscard]] std::string metrics() const {
    return output({"show", "--prometheus", pool.address()});
  }
};

TEST_F(ShownStatistics, AreWhatTheCallersSawInText) {
  const std::string text = output({"show", pool.address()});
  EXPECT_TRUE(has(text, {"\\x0a 5 4 3 2 1 "}));
  EXPECT_TRUE(has(text, {"\nunused 0 0 0 0 0 - -\n"}));
}

TEST_F(ShownStatistics, AreWhatTheCallersSawInJson) {
  const Json service = show(pool.address()).one("services", "name", name);
  std::size_t expected = 5;
  for (const std::string how : {"completed", "failed", "timed_out", "cancelled", "refused"}) {
    EXPECT_EQ(service.number(("calls." + how).c_str()), expected--) << how;
  }
  EXPECT_EQ(service.number("submitted"), 11U);
  EXPECT_EQ(service.number("max_queue"), 1U);
  EXPECT_EQ(service.number("queue_time.count"), 9U);
  const hop::Histogram times = client.stats().run_time;
  EXPECT_DOUBLE_EQ(std::stod(service.text("run_time.sum_seconds")),
                   std::chrono::duration<double>(times.sum).count());
  const std::vector<Json> buckets = service.items("run_time.buckets");
  ASSERT_EQ(buckets.size(), times.buckets.size());
  for (std::size_t at = 0; at < buckets.size(); ++at) {
    EXPECT_EQ(buckets[at].number(""), times.buckets[at]);
  }
}

TEST_F(ShownStatistics, AreWhatTheCallersSawInMetrics) {
  const std::string text = metrics();
  std::size_t expected = 5;
  for (const char* how : {"completed", "failed", "timed_out", "cancelled", "refused"}) {
    EXPECT_TRUE(has(text, {"x0a\",outcome=\"", how, "\"} ", expected--, "\n"}));
  }
  EXPECT_TRUE(has(text, {"# TYPE tensorhop_service_run_seconds histogram\n"}));
  EXPECT_TRUE(has(text, {"x0a\",le=\"67.108864\"} 9\n"}));
  EXPECT_TRUE(has(text, {"x0a\",le=\"+Inf\"} 9\n"}));
  EXPECT_TRUE(has(text, {"\"unused\",le=\"0.000001\"} 0\n"}));
}

TEST_F(ShownStatistics, AreMetricsThatPromtoolAccepts) {
  constexpr int not_found = 127;
  const hop::Producer<int> channel(pool, "frames");
  pool.set_label(name);
  const hop::Workers workers(pool, {.command = {"true"}, .count = 2, .label = name});
  const detail::File input(memfd_create("metrics", MFD_CLOEXEC));
  write_file(detail::File::path_of(input.descriptor()), metrics());
  const int status = Child([&] {
                       dup2(input.descriptor(), STDIN_FILENO);
                       execlp("promtool", "promtool", "check", "metrics", nullptr);
                       _exit(not_found);
                     }).reap();
  if (WEXITSTATUS(status) == not_found) GTEST_SKIP() << "promtool is not on the PATH";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace command_test
