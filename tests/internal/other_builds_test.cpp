// What a program makes of the pools and the hosts of other builds.

#include <unistd.h>

#include <cstdlib>
#include <tensorhop/detail/mailbox/log.hpp>
#include <tensorhop/detail/opening/own_seat.hpp>

#include "support/tensors.hpp"

namespace other_builds {
namespace {

using namespace hop::detail;
using namespace support;

const Stamp later{10203, 0xabc};
const std::string own = ", and this program has " + pool_stamp().text();

void stamp(const File& file, std::uint32_t version, Stamp with = {}) {
  ASSERT_EQ(pwrite(file.descriptor(), &version, 4, offsetof(Identity, version)), 4);
  ASSERT_EQ(pwrite(file.descriptor(), &with, 16, offsetof(Identity, stamp)), 16);
}

void set_worker(const std::string& text) {
  setenv(Inheritance::variable, text.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

TEST(OtherBuild, ItsPoolIsRefusedAndBothAreNamed) {
  const PoolName name;
  const auto pool = hop::Pool::create(name, {.capacity = mib});
  const File& file = attachment_of(pool).region.file();

  stamp(file, layout_version, later);
  const std::string both = "made by tensorhop 1.2.3 (layout 0000000000000abc)" + own;
  EXPECT_ERROR_SAYING(incompatible, both, hop::Pool::open(name));
  EXPECT_ERROR_SAYING(incompatible, both, hop::Pool::open_or_create(name));
  EXPECT_ERROR_SAYING(incompatible, both, hop::Pool::create(name));

  stamp(file, layout_version, {later.release, pool_stamp().layout});
  EXPECT_ERROR_SAYING(incompatible, "made by tensorhop 1.2.3", hop::Pool::open(name));
  stamp(file, 2);
  EXPECT_ERROR_SAYING(incompatible, "made by tensorhop 0.1", hop::Pool::open(name));
}

TEST(OtherBuild, ItsDeadPoolIsReplaced) {
  const PoolName name;
  const auto leave_one = [&] {
    in_child([&] {
      const auto pool = hop::Pool::create(name, {.capacity = mib});
      stamp(attachment_of(pool).region.file(), layout_version, later);
      _exit(0);
    });
    ASSERT_TRUE(file_exists(name.path()));
  };
  leave_one();
  EXPECT_ERROR(not_found, hop::Pool::open(name));
  EXPECT_EQ(hop::Pool::create(name, {.capacity = 2 * mib}).stats().capacity, 2 * mib);
  leave_one();
  EXPECT_EQ(hop::Pool::open_or_create(name, {.capacity = 2 * mib}).stats().capacity, 2 * mib);
}

TEST(OtherBuild, ItsQueueIsRefusedAndBothAreNamed) {
  const Log log = Log::create();
  EXPECT_EQ(Log(log.file().reopen(), File()).size(), 0U);
  log.head().stamp = later;
  EXPECT_ERROR_SAYING(incompatible, later.text() + ", and this program has " + Log::stamp().text(),
                      Log(log.file().reopen(), File()));
}

TEST(OtherBuild, ItsWorkerIsToldSo) {
  in_child([] {
    const auto pool = hop::Pool::create({.capacity = mib});
    const Region& region = attachment_of(pool).region;
    const int descriptor = region.file().descriptor();
    stamp(region.file(), layout_version, later);
    const std::string both = "tensorhop 1.2.3 (layout 0000000000000abc)" + own;

    set_worker(Inheritance{descriptor, region.identity().id, 0, 0, 0, 0, 1, {}}.text());
    EXPECT_ERROR_SAYING(incompatible, both, hop::Pool::inherit());
    set_worker(join({descriptor, ":in another form"}));
    EXPECT_ERROR_SAYING(incompatible, both, hop::Pool::inherit());
    set_worker("1000:1234567:0:0:1:");
    EXPECT_ERROR_SAYING(incompatible, "a host of another release" + own, hop::Pool::inherit());
    set_worker("");
    EXPECT_ERROR_SAYING(not_found, "is not set", hop::Pool::inherit());
  });
}

}  // namespace
}  // namespace other_builds
