#include "command.hpp"

namespace command_test {
namespace {

using std::to_string;

hop::Tensor bytes_in(const hop::Pool& pool, std::size_t count) {
  return {pool, "bytes", hop::DType::uint8, {count}};
}

const Role with_a_secret("with_a_secret", [](const Arguments&) {
  const auto pool = hop::Pool::inherit();
  hop::this_worker::ready();
  stay_until_killed();
});

TEST(Show, MetricsNameAProgramAndNeverItsArguments) {
  const auto pool = hop::Pool::create();
  const hop::Workers workers(pool, {.command = with_a_secret.command({"--token=open-sesame"}),
                                    .start_timeout = patience()});
  const std::string metrics = output({"show", pool.address(), "--prometheus"});
  EXPECT_TRUE(has(metrics, {R"(command="command_tests")"}));
  EXPECT_EQ(metrics.find("sesame"), std::string::npos);
  EXPECT_TRUE(has(output({"show", pool.address(), "--json"}), {"open-sesame"}));
}

TEST(Show, GivesMemoryAndWhoHoldsIt) {
  const auto pool = hop::Pool::create({.capacity = 16 * mib});
  const Child other = holder_of(pool.address(), 3 * mib);
  const auto first = pool.allocate(mib);
  std::optional gap = pool.allocate(9 * mib);
  const auto last = pool.allocate(mib - 300);
  gap.reset();

  const Json report = show(pool.address());
  EXPECT_EQ(report.text("state"), "live");
  EXPECT_EQ(report.number("capacity_bytes"), 16 * mib);
  EXPECT_EQ(report.number("used_bytes"), 5 * mib - 256);
  EXPECT_EQ(report.number("buffers"), 3U);
  EXPECT_EQ(report.number("largest_free_bytes"), 9 * mib);
  const Json largest = report.items("holders").at(0);
  EXPECT_EQ(largest.pid("participant.pid"), other.pid());
  EXPECT_EQ(largest.number("bytes"), 3 * mib);
  EXPECT_TRUE(has(largest.text("participant.command"), {"command_tests"}));
  const Json own = report.one("holders", "participant.pid", to_string(getpid()));
  EXPECT_EQ(own.number("buffers"), 2U);
  EXPECT_EQ(own.number("largest_bytes"), mib);

  EXPECT_TRUE(
      has(output({"show", pool.address()}), {"pid ", other.pid(), " 3 MiB 1 3 MiB running"}));
  EXPECT_TRUE(has(output({"show", pool.address(), "--prometheus"}),
                  {R"(kind="participant",participant="2",pid=")", other.pid(), "\"} ", 3 * mib}));
  const hop::PoolStats stats = pool.stats();
  EXPECT_EQ(report.number("used_bytes"), stats.used_bytes);
  EXPECT_EQ(report.number("committed_bytes"), stats.committed_bytes);
}

TEST(Show, CountsASharedBufferOnceForEachHolder) {
  const auto pool = hop::Pool::create({.capacity = 4 * mib});
  const auto weights = bytes_in(pool, mib);
  hop::publish(pool, "weights", weights);
  hop::Producer<hop::Tensor> frames(pool, "frames");
  for (int i = 0; i < 3; ++i) frames.send(weights);

  const Json report = show(pool.address());
  EXPECT_EQ(report.number("used_bytes"), mib);
  EXPECT_EQ(report.one("holders", "kind", "participant").number("bytes"), mib);
  EXPECT_EQ(report.one("holders", "name", "frames").number("bytes"), mib);
  EXPECT_EQ(report.one("holders", "kind", "publication").text("name"), "weights");
}

TEST(Show, GivesEachChannelsDepthAndEnds) {
  const auto pool = hop::Pool::create({.capacity = mib});
  hop::Producer<int> open(pool, "numbers", {.depth = 500, .producers = 2});
  hop::Producer<int>(pool, "numbers").close();
  for (int i = 0; i < 70; ++i) open.send(i);
  Child consumer = user_of(pool.address(), [](const hop::Pool& own) {
    hop::Consumer<int> numbers(own, "numbers");
    EXPECT_EQ(numbers.receive(), 0);
    return numbers;
  });

  const Json channel = show(pool.address()).one("channels", "name", "numbers");
  EXPECT_EQ(channel.number("depth"), 500U);
  EXPECT_EQ(channel.number("queued"), 69U);
  EXPECT_EQ(channel.one("producers", "state", "open").pid("participant.pid"), getpid());
  EXPECT_EQ(channel.one("consumers", "state", "open").pid("participant.pid"), consumer.pid());

  consumer.kill();
  EXPECT_TRUE(has(output({"show", pool.address()}),
                  {"numbers 69 500 70 ", getpid(), ", 1 closed [", consumer.pid(), "] (dead)"}));
}

TEST(Show, SaysWhichHoldersAreStoppedOrDead) {
  const auto pool = hop::Pool::create({.capacity = 8 * mib});
  const Child stopped = holder_of(pool.address(), mib);
  const Child zombie = holder_of(pool.address(), 2 * mib);
  in_child([&, address = pool.address()] { static_cast<void>(hop::Pool::open(address)); });
  stopped.stop();
  zombie.kill_without_reaping();

  const Json report = show(pool.address());
  EXPECT_EQ(report.items("participants").size(), 3U) << "one that left is not dead";
  EXPECT_EQ(report.one("holders", "participant.state", "stopped").number("bytes"), mib);
  const Json dead = report.one("holders", "participant.state", "dead");
  EXPECT_EQ(dead.number("bytes"), 2 * mib);
  EXPECT_EQ(dead.text("participant.pid"), "null");
  EXPECT_EQ(dead.pid("participant.own_pid"), zombie.pid());
}

TEST(Show, NamesAStoppedProcessThatHoldsThePoolLock) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const Child holder = user_of(pool.address(), [](const hop::Pool& own) {
    return std::make_unique<detail::PoolLock>(detail::attachment_of(own));
  });
  holder.stop();

  EXPECT_EQ(show(pool.address()).pid("lock.pid"), holder.pid());
  EXPECT_TRUE(has(output({"show", pool.address()}),
                  {"The pool lock is held by pid ", holder.pid(), " (stopped)"}));
}

const Role stuck_on_zero("stuck_on_zero", [](const Arguments&) {
  const auto pool = hop::Pool::inherit();
  hop::Server<int, int>(pool, "work").serve([&](int request) {
    if (request != 0) return request;
    hop::publish(pool, "stuck", int{getpid()});
    stay_until_killed();
  });
});

TEST(Show, GivesARunningCallsServerAndAge) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const hop::Workers workers(pool,
                             {.command = stuck_on_zero.command(), .count = 2, .stop_timeout = {}});
  const hop::Client<int, int> client(pool, "work");
  const Stopwatch at_most;
  const auto never = client.submit(0);
  ASSERT_TRUE(eventually([&] { return !show(pool.address()).items("publications").empty(); }));
  const Stopwatch at_least;
  EXPECT_EQ(client.call(7), 7);

  const std::chrono::duration<double> least = at_least.elapsed();
  const Json service = show(pool.address()).one("services", "name", "work");
  EXPECT_EQ(service.items("servers").size(), 2U);
  ASSERT_EQ(service.items("running").size(), 1U);
  const Json call = service.items("running").front();
  const int stuck = hop::lookup<int>(pool, "stuck");
  EXPECT_EQ(call.pid("server.pid"), stuck);
  EXPECT_EQ(call.pid("caller.pid"), getpid());
  EXPECT_GE(std::stod(call.text("age_seconds")), least.count());
  EXPECT_LE(std::stod(call.text("age_seconds")),
            std::chrono::duration<double>(at_most.elapsed()).count());
  EXPECT_TRUE(has(output({"show", pool.address()}), {"s ", stuck, " ", getpid(), " -\n"}));
}

TEST(Show, SaysThatACallerHasGivenUpOnAPlainServer) {
  const auto pool = hop::Pool::create({.capacity = mib});
  hop::Server<int, int> server(pool, "work");
  const Stopwatch watch;
  auto future = hop::Client<int, int>(pool, "work").submit(1);
  const auto call = server.accept();
  future.cancel();

  const Json running = show(pool.address()).one("services", "name", "work").items("running").at(0);
  EXPECT_EQ(running.text("abandoned"), "true");
  const std::chrono::duration<double> most = watch.elapsed() + detail::tick;  // a coarse clock
  EXPECT_LE(std::stod(running.text("age_seconds")), most.count());
}

TEST(Show, CountsOnlyTheQueuedCallsThatAreStillWanted) {
  const auto pool = hop::Pool::create({.capacity = 8 * mib});
  const hop::Client<hop::Tensor, int> client(pool, "work");
  const auto first = client.submit(bytes_in(pool, mib));
  client.submit(bytes_in(pool, mib)).cancel();
  const auto third = client.submit(bytes_in(pool, 2 * mib));

  const Json report = show(pool.address());
  EXPECT_EQ(report.one("services", "name", "work").number("queued"), 2U);
  EXPECT_EQ(report.one("holders", "kind", "service").number("bytes"), 3 * mib);
}

TEST(Show, GivesEachRegionOfGpuMemory) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const auto allocate = [](const hop::Pool& from, std::size_t bytes) {
    detail::Deadline deadline(detail::over);
    return detail::allocate_on_device(detail::attachment_of(from), detail::Arena::first_device,
                                      bytes, deadline, detail::OnTimeout::fail);
  };
  Child owner = user_of(pool.address(), [&](const hop::Pool& own) {
    detail::add_device_region(detail::attachment_of(own), gib, [](detail::DeviceRegion& region) {
      region.index.store(3);
      region.uuid.write(0, "0123456789abcdef", 16);
    });
    return allocate(own, 256 * mib);
  });
  const auto held = allocate(pool, 64 * mib);

  const Json report = show(pool.address());
  EXPECT_EQ(report.number("used_bytes"), 0U);
  const Json device = report.one("devices", "gpu", "3");
  EXPECT_EQ(device.text("uuid"), "GPU-30313233-3435-3637-3839-616263646566");
  EXPECT_EQ(device.pid("owner.pid"), owner.pid());
  EXPECT_EQ(device.number("capacity_bytes"), gib);
  EXPECT_EQ(device.number("used_bytes"), 320 * mib);
  EXPECT_EQ(device.one("holders", "participant.pid", to_string(getpid())).number("bytes"),
            64 * mib);
  EXPECT_TRUE(has(output({"show", pool.address(), "--prometheus"}), {"6566\"} ", 320 * mib}));

  owner.kill();
  EXPECT_TRUE(
      has(output({"show", pool.address()}), {"reserved by pid [", owner.pid(), "] (dead)"}));
}

/// Joins the pool as process 1 of a new PID namespace, and puts the pid that it has here.
Child container_in(const std::string& address, std::size_t bytes, const Pipe& pid) {
  return Child([&] {
    if (!enter_pid_namespace()) return pid.put(pid_t{0});
    const Child inner = holder_of(address, bytes);
    pid.put(inner.pid());
    stay_until_killed();
  });
}

TEST(Show, TranslatesAPidOfAnotherNamespaceOrSaysThatItCannot) {
  in_sandbox([] {
    const Pipe pid;
    std::optional pool = hop::Pool::create("shared", {.capacity = 8 * mib});
    const Child first = container_in("shared", mib, pid);
    const auto inner = pid.get<pid_t>();
    if (inner == 0) GTEST_SKIP() << "this user may not nest PID namespaces";

    // This process is 1 as well, so there is no telling which participant is which.
    for (const Json& participant : show("shared").items("participants")) {
      EXPECT_EQ(participant.text("pid"), "null");
      EXPECT_EQ(participant.text("state"), "alive");
    }
    EXPECT_TRUE(has(output({"show", "shared"}), {"pid [1] 1 MiB 1 1 MiB alive -"}));

    pool.reset();
    const Json holder = show("shared").items("holders").at(0);
    EXPECT_EQ(holder.pid("participant.pid"), inner);
    EXPECT_EQ(holder.pid("participant.own_pid"), 1);
  });
}

TEST(Show, DoesNotTakeALocalProcessForOneThatItCannotSee) {
  in_child([&] {
    if (!mount_private_tmpfs("/dev/shm", 16 * mib)) GTEST_SKIP() << "this user may not mount";
    const auto pool = hop::Pool::create("shared", {.capacity = 4 * mib});
    const Pipe pid;
    const Child neighbour = container_in("shared", mib, pid);
    if (pid.get<pid_t>() == 0) GTEST_SKIP() << "this user may not make a PID namespace";
    in_pid_namespace([] {
      if (!mount_private_proc()) GTEST_SKIP() << "this user may not mount a private /proc";
      const auto own = hop::Pool::open("shared");
      EXPECT_EQ(show("shared").items("holders").at(0).text("participant.pid"), "null");
    });
  });
}

TEST(Show, WatchesUntilThePoolHasGone) {
  const PoolName name;
  const std::string text(name);
  std::optional pool = hop::Pool::create(name, {.capacity = 4 * mib});
  Running watcher({"show", text, "--json", "--watch=0.01"});
  const auto shows = [&](std::size_t used) {
    return eventually([&] { return !!has(watcher.out(), {"\"used_bytes\":", used, ","}); });
  };
  ASSERT_TRUE(shows(0));
  std::optional buffer = pool->allocate(mib);
  ASSERT_TRUE(shows(mib));
  buffer.reset();
  pool.reset();

  const Result result = watcher.finish();
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.errors, "tensorhop: the pool has gone.\n");
  std::istringstream lines(result.out);
  for (std::string line; std::getline(lines, line);) EXPECT_EQ(Json(line).text("name"), text);
}

TEST(Show, EscapesNamesInEachFormat) {
  const auto pool = hop::Pool::create({.capacity = mib});
  using namespace std::string_literals;
  const std::string valid = "a\"\\\n\033[2J \0é\u009b"s;
  const hop::Producer<int> first(pool, valid);
  const hop::Producer<int> second(pool, "\xff\xed\xa0\x80");  // a stray byte, and a surrogate
  const hop::Producer<int> third(pool, "\xfe\xed\xa0\x80");

  const Json report = show(pool.address());
  EXPECT_EQ(report.items("channels").at(0).text("name"), valid);
  EXPECT_EQ(report.one("channels", "name_hex", "ffeda080").text("name"),
            "\ufffd\ufffd\ufffd\ufffd");

  const std::string text = output({"show", pool.address()});
  EXPECT_TRUE(has(text, {"\n", R"(a"\\\x0a\x1b[2J\x20\x00é\xc2\x9b 0 64)"}));
  EXPECT_TRUE(has(text, {"\n", R"(\xff\xed\xa0\x80 0 64)"}));

  const std::string metrics = output({"show", pool.address(), "--prometheus"});
  EXPECT_TRUE(has(metrics, {R"(channel="a\"\\\\\\x0a\\x1b[2J \\x00é\\xc2\\x9b"} 64)", "\n"}));
  EXPECT_TRUE(has(metrics, {R"(channel="\\xff\\xed\\xa0\\x80"} 64)", "\n"}));
  EXPECT_TRUE(has(metrics, {R"(channel="\\xfe\\xed\\xa0\\x80"} 64)", "\n"}));
}

}  // namespace
}  // namespace command_test
