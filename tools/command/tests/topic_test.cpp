// Topics and their subscribers, in each of the command's formats.

#include "command.hpp"

namespace command_test {
namespace {

struct ShownTopic : testing::Test {
  hop::Pool pool = hop::Pool::create({.capacity = mib});
  hop::Broadcaster<hop::Buffer> out{pool, "frames", {.history = 2}};
  hop::Subscriber<hop::Buffer> recorder{pool, "frames", {.depth = 8}};
  hop::Subscriber<hop::Buffer> preview{pool, "frames", {1, hop::WhenFull::drop_oldest}};
  std::string pid = std::to_string(getpid());

  void SetUp() override {
    for (int count = 0; count < 5; ++count) out.send(pool.allocate(1024));
    for (int count = 0; count < 2; ++count) EXPECT_TRUE(recorder.receive());
  }
};

TEST_F(ShownTopic, HasEachSubscribersLagAndLossesInText) {
  const std::string text = output({"show", pool.address()});
  EXPECT_TRUE(has(text, {"\nframes 5 2 ", pid, " 2 Buffer\n"}));
  EXPECT_TRUE(
      has(text, {"\nframes 0 ", pid, " 3 8 block 0\nframes 1 ", pid, " 1 1 drop_oldest 4\n"}));
  EXPECT_TRUE(has(text, {"\ntopic frames 3 KiB 3 "}));
}

TEST_F(ShownTopic, HasEachSubscribersLagAndLossesInJson) {
  const Json topic = show(pool.address()).one("topics", "name", "frames");
  EXPECT_EQ(topic.number("sent"), 5U);
  EXPECT_EQ(topic.number("history"), 2U);
  EXPECT_EQ(topic.one("subscribers", "when_full", "block").number("lag"), 3U);
  const Json lossy = topic.one("subscribers", "when_full", "drop_oldest");
  EXPECT_EQ(lossy.number("missed"), 4U);
  EXPECT_EQ(lossy.text("participant.pid"), pid);
}

TEST_F(ShownTopic, HasEachSubscribersLagAndLossesInMetrics) {
  const std::string text = output({"show", "--prometheus", pool.address()});
  EXPECT_TRUE(has(text, {",topic=\"frames\"} 5\n"}));
  EXPECT_TRUE(has(text, {"# TYPE tensorhop_subscriber_missed_total counter\n"}));
  EXPECT_TRUE(has(text, {",pid=\"", pid, "\",when_full=\"block\"} 3\n"}));
  EXPECT_TRUE(has(text, {",pid=\"", pid, "\",when_full=\"drop_oldest\"} 4\n"}));
}

}  // namespace
}  // namespace command_test
