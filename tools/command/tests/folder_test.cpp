// Pools at a path.

#include <filesystem>

#include "command.hpp"

namespace command_test {

TEST(Folder, ItsPoolsAreListedShownAndCleaned) {
  in_sandbox([] {
    std::filesystem::create_directory("/dev/shm/pools");
    const auto pool = hop::Pool::create("/dev/shm/pools/live", {.capacity = mib});
    make_dead_pool("/dev/shm/pools/dead");
    make_dead_pool("elsewhere");

    const Json listed(output({"ls", "/dev/shm/pools/", "--json"}));
    EXPECT_EQ(listed.items().size(), 2U);
    EXPECT_EQ(listed.one("", "name", pool.address()).text("state"), "live");
    EXPECT_EQ(show(pool.address()).number("committed_bytes"), pool.stats().committed_bytes);

    EXPECT_TRUE(output({"clean", "/dev/shm/pools"}).starts_with("removed /dev/shm/pools/dead ("));
    EXPECT_FALSE(file_exists("/dev/shm/pools/dead"));
    EXPECT_TRUE(file_exists(pool.address()) && file_exists("/dev/shm/elsewhere"));

    const Result missing = run({"ls", "/dev/shm/typo"});
    EXPECT_EQ(missing.status, 1);
    EXPECT_TRUE(has(missing.errors, {"cannot read the folder /dev/shm/typo"}));
  });
}

}  // namespace command_test
