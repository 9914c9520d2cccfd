// Labels, workers and their restarts, in each of the command's formats.

#include "support/workers.hpp"

#include "command.hpp"

namespace command_test {
namespace {

TEST(ShownLabel, IsTextInEachFormat) {
  const auto pool = hop::Pool::create({.capacity = mib});
  pool.set_label("first");
  pool.set_label("front \"end\"\n");
  EXPECT_ERROR_SAYING(limit_exceeded, "255", pool.set_label(std::string(256, 'x')));
  const hop::Producer<int> out(pool, "frames");
  EXPECT_EQ(show(pool.address()).items("participants").at(0).text("label"), "front \"end\"\n");
  EXPECT_TRUE(has(output({"show", pool.address()}), {getpid(), R"( front\x20"end"\x0a - int32)"}));
  EXPECT_TRUE(
      has(output({"show", "--prometheus", pool.address()}), {R"(,label="front \"end\"\\x0a"} 1)"}));
  pool.set_label("");
  EXPECT_EQ(show(pool.address()).items("participants").at(0).text("label"), "null");
}

TEST(ShownLabel, DoesNotPassToTheNextInItsSlot) {
  const auto pool = hop::Pool::create({.capacity = mib});
  hop::Pool::open(pool.address()).set_label("gone");
  const auto next = hop::Pool::open(pool.address());
  const std::vector<Json> participants = show(pool.address()).items("participants");
  ASSERT_EQ(participants.size(), 2U);
  EXPECT_EQ(participants[1].text("label"), "null");
}

TEST(ShownWorkers, HaveTheRestartsThatTheirHostSaw) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const hop::Workers workers(pool, {.command = script.command({"ready", "stay"}),
                                    .count = 2,
                                    .max_restarts = 5,
                                    .label = "model"});
  for (std::size_t restarts = 1; restarts <= 2; ++restarts) {
    kill_worker(workers, 1);
    ASSERT_TRUE(eventually([&] {
      const hop::WorkerStatus status = workers.status().at(1);
      return status.restarts == restarts && status.ready;
    }));
  }
  const Json report = show(pool.address());
  EXPECT_EQ(report.one("workers", "index", "0").number("restarts"), 0U);
  const Json second = report.one("workers", "index", "1");
  const pid_t pid = workers.status().at(1).pid;
  const std::string group = second.text("group");
  EXPECT_EQ(second.number("restarts"), 2U);
  EXPECT_EQ(second.pid("participant.pid"), pid);
  EXPECT_EQ(second.pid("host.pid"), getpid());
  EXPECT_TRUE(has(output({"show", pool.address()}),
                  {"\nmodel ", group, " 1 ready 2 ", pid, " ", getpid(), "\n"}));
  const std::string metrics = output({"show", "--prometheus", pool.address()});
  EXPECT_TRUE(has(metrics, {"# TYPE tensorhop_worker_restarts_total counter\n"}));
  EXPECT_TRUE(has(metrics, {R"(,label="model",group=")", group, "\",index=\"1\"} 2\n"}));
}

TEST(ShownWorkers, SayHowTheyEndedUntilTheirHostLetsGo) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const auto states = [&] {
    std::string all;
    for (const Json& worker : show(pool.address()).items("workers")) {
      all += worker.text("label") + " " + worker.text("state") + ";";
    }
    return all;
  };
  const Arguments command =
      script.command({"ready", "worker=0", "exit=0", "worker=1", "exit=3", "stay"});
  std::optional<hop::Workers> workers(
      std::in_place, pool, hop::WorkerOptions{.command = command, .count = 3, .label = "a"});
  EXPECT_TRUE(eventually([&] { return states() == "a exited;a failed;a ready;"; })) << states();
  workers->replace({.command = script.command({"ready", "stay"})});
  workers->stop();
  EXPECT_EQ(states(), command[0].substr(command[0].rfind('/') + 1) + " stopped;");
  workers.reset();
  EXPECT_EQ(states(), "");
}

}  // namespace
}  // namespace command_test
