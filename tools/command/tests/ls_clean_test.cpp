#include <filesystem>
#include <set>

#include "command.hpp"

namespace command_test {
namespace {

Json listing() { return Json(output({"ls", "--json"})); }

/// Things in /dev/shm that are no pools, though the link leads to a dead one.
void add_bystanders() {
  write_file("/dev/shm/notes", "TENSRHOQ and more");
  write_file("/dev/shm/empty", "");
  write_file("/dev/shm/folder/file", "");
  make_dead_pool("moved");
  std::filesystem::rename("/dev/shm/moved", "/dev/shm/folder/pool");
  std::filesystem::create_symlink("folder/pool", "/dev/shm/link");
  ASSERT_EQ(mkfifo("/dev/shm/pipe", 0600), 0);
}

void make_pool_of_version(const std::string& name, std::uint32_t version) {
  make_dead_pool(name);
  const auto file = detail::File::open_regular("/dev/shm/" + name);
  ASSERT_EQ(pwrite(file.descriptor(), &version, 4, offsetof(detail::Identity, version)), 4);
}

TEST(Ls, ListsLiveDeadAndUnnamedPoolsOnceEach) {
  in_sandbox([] {
    EXPECT_EQ(output({"ls", "--json"}), "[]\n");
    add_bystanders();
    make_dead_pool("dead");
    const auto named = hop::Pool::create("live", {.capacity = 4 * mib});
    const auto unnamed = hop::Pool::create({.capacity = 8 * mib});
    const Child first = holder_of(unnamed.address(), mib);
    const Child second = holder_of(unnamed.address(), mib);

    const Json pools = listing();
    EXPECT_EQ(pools.items().size(), 3U);
    EXPECT_EQ(pools.one("", "name", "dead").text("state"), "dead");
    EXPECT_EQ(pools.one("", "name", "live").text("state"), "live");
    EXPECT_EQ(pools.one("", "pool", unnamed.address()).number("used_bytes"), 2 * mib);
    EXPECT_TRUE(has(output({"ls"}), {"\n", unnamed.address(), " live 3 2 MiB "}));
    EXPECT_TRUE(file_exists("/dev/shm/dead"));
  });
}

TEST(Ls, FindsALivePoolWhoseNameWasRemoved) {
  in_sandbox([] {
    const auto pool = hop::Pool::create("lost", {.capacity = 4 * mib});
    std::filesystem::remove("/dev/shm/lost");
    EXPECT_EQ(show(listing().items().at(0).text("pool")).number("capacity_bytes"), 4 * mib);
  });
}

TEST(Ls, PrintsWhatShowTakes) {
  in_sandbox([] {
    const Arguments names{"a\x01", R"(a\x01)", "two words", "-dash", "\033[2J\xff\n", "é"};
    std::vector<hop::Pool> pools;
    for (const std::string& name : names)
      pools.push_back(hop::Pool::create(name, {.capacity = mib}));
    pools.push_back(hop::Pool::create({.capacity = mib}));

    std::istringstream lines(output({"ls"}));
    EXPECT_EQ(lines.str().find_first_of("\x01\033\xff"), std::string::npos);
    std::set<std::string> ids;
    std::string line;
    for (std::getline(lines, line); std::getline(lines, line);) {
      ids.insert(show(line.substr(0, line.find(' '))).text("id"));
    }
    EXPECT_EQ(ids.size(), pools.size());
    for (const std::string& name : names)
      EXPECT_EQ(ids.erase(show("/dev/shm/" + name).text("id")), 1U);
    EXPECT_EQ(show("two words").text("name"), "two words");
  });
}

TEST(Ls, KeepsAnAddressGoodWhileAnyProcessHasThePool) {
  in_sandbox([] {
    std::optional pool = hop::Pool::create({.capacity = 4 * mib});
    const std::string address = pool->address();
    Child other = holder_of(address, mib);
    pool.reset();
    const auto in_its_place = hop::Pool::create({.capacity = mib});
    ASSERT_EQ(in_its_place.address().substr(0, address.find('#')),
              address.substr(0, address.find('#')));
    EXPECT_EQ(show(address).number("used_bytes"), mib);

    other.kill();
    const Result result = run({"show", address});
    EXPECT_EQ(result.status, 1);
    EXPECT_TRUE(has(result.errors, {"there is no pool"}));
  });
}

TEST(Ls, SaysWhyItCannotReadAPool) {
  in_sandbox([] {
    make_pool_of_version("future", 999);
    const Result result = run({"ls"});
    EXPECT_EQ(result.status, 0);
    EXPECT_TRUE(has(result.out, {"future dead ? ?"}));
    EXPECT_TRUE(has(result.errors, {"/dev/shm/future was made by ", detail::pool_stamp().text(),
                                    " with layout version 999"}));
  });
}

TEST(Clean, RemovesADeadPoolOfAnotherBuild) {
  in_sandbox([] {
    make_dead_pool("older");
    const auto file = detail::File::open_regular("/dev/shm/older");
    const detail::Stamp stamp{detail::pool_stamp().release, 1};
    ASSERT_EQ(pwrite(file.descriptor(), &stamp, 16, offsetof(detail::Identity, stamp)), 16);
    EXPECT_TRUE(output({"clean"}).starts_with("removed older ("));
    EXPECT_FALSE(file_exists("/dev/shm/older"));
  });
}

TEST(Clean, RemovesDeadPoolsAndNothingElse) {
  in_sandbox([] {
    add_bystanders();
    make_dead_pool("dead");
    make_pool_of_version("future", 999);
    const auto live = hop::Pool::create("live", {.capacity = mib});
    std::optional creator = hop::Pool::create("stopped", {.capacity = mib});
    const Child stopped = holder_of("stopped", kib);
    stopped.stop();
    creator.reset();
    make_dead_pool("opening");
    const auto opener = detail::File::open_regular("/dev/shm/opening");
    ASSERT_TRUE(opener.try_lock(detail::LivenessLock::name_byte, F_RDLCK));

    EXPECT_TRUE(run({"clean", "--dry-run"}).out.starts_with("would remove dead ("));
    EXPECT_TRUE(file_exists("/dev/shm/dead"));

    const Result result = run({"clean"});
    EXPECT_EQ(result.status, 0);
    EXPECT_TRUE(result.out.starts_with("removed dead ("));
    EXPECT_EQ(std::ranges::count(result.out, '\n'), 1);
    EXPECT_TRUE(has(result.errors, {"left alone: /dev/shm/future"}));
    EXPECT_FALSE(file_exists("/dev/shm/dead"));
    for (const char* kept : {"live", "stopped", "opening", "future", "notes", "empty", "link",
                             "pipe", "folder/pool"}) {
      EXPECT_TRUE(file_exists(std::string("/dev/shm/") + kept)) << kept;
    }
  });
}

TEST(Clean, LeavesAnotherUsersPoolAlone) {
  in_sandbox([] {
    make_dead_pool("theirs");
    if (chown("/dev/shm/theirs", 65534, 65534) != 0)
      GTEST_SKIP() << "this user may not give files away";
    EXPECT_EQ(output({"ls", "--json"}), "[]\n");
    EXPECT_EQ(output({"clean"}), "");
    EXPECT_TRUE(file_exists("/dev/shm/theirs"));
  });
}

TEST(CommandLine, ExplainsWhatIsWrongWithIt) {
  in_sandbox([] {
    add_bystanders();
    const auto expect = [](int status, const char* text, const Arguments& arguments) {
      const Result result = run(arguments);
      EXPECT_EQ(result.status, status) << text;
      EXPECT_EQ(result.out, "") << text;
      EXPECT_TRUE(has(result.errors, {text}));
    };
    expect(2, "give a command", {});
    expect(2, R"("\x1b" is not a command)", {"\033"});
    expect(2, "show needs a pool", {"show"});
    expect(2, "--watch=SECONDS", {"show", "a", "--watch", "2"});
    expect(2, "from 0.01", {"show", "a", "--watch=nan"});
    expect(2, "choose one", {"show", "a", "--json", "--prometheus"});
    expect(2, "ls has no option \"--watch\"", {"ls", "--watch"});
    expect(2, "clean works on all pools", {"clean", "a"});
    expect(1, "there is no pool \"absent\"", {"show", "absent"});
    expect(1, "there is no pool", {"show", "pipe"});
    expect(1, "there is no pool", {"show", "folder/pool"});
    expect(1, "there is no pool", {"show", "/proc/1/fd/0#x"});
    expect(1, "/dev/shm/notes is not a tensorhop pool", {"show", "notes"});
    EXPECT_TRUE(has(output({"show", "--help"}), {"tensorhop show POOL [--watch"}));
    EXPECT_TRUE(has(output({"--version"}), {detail::pool_stamp().text()}));
  });
}

}  // namespace
}  // namespace command_test
