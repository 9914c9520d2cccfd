// Where large blocks lie among the huge pages.

#include <tensorhop/detail/mailbox/reserve.hpp>
#include <vector>

#include "support/tensors.hpp"

namespace placement {
namespace {

namespace detail = hop::detail;
using namespace support;

hop::Pool lean_pool(std::size_t capacity) {
  auto pool = detail::build_pool(detail::File::create_unnamed(), {}, {.capacity = capacity}, true);
  return detail::Access::make<hop::Pool>(std::move(pool));
}

std::size_t how_many_fit(const hop::Pool& pool, std::size_t bytes) {
  std::vector<hop::Buffer> held;
  while (auto buffer = pool.try_allocate(bytes)) held.push_back(*std::move(buffer));
  return held.size();
}

TEST(Placement, ALeanPoolLeavesAGapOnlyWhereThatGainsAHugePage) {
  const hop::Pool pool = lean_pool(256 * mib);
  const hop::Buffer small = pool.allocate(mib + mib / 2);
  const hop::Buffer packed = pool.allocate(3 * mib);
  EXPECT_EQ(packed.handle().offset, mib + mib / 2);
  const hop::Buffer aligned = pool.allocate(6 * mib);
  EXPECT_EQ(aligned.handle().offset, 6 * mib);
  EXPECT_EQ(pool.allocate(mib).handle().offset, 4 * mib + mib / 2);
}

TEST(Placement, GapsTakeLittleOfALeanPoolAndNothingOfAnother) {
  constexpr std::size_t bytes = 2 * mib + 256;
  EXPECT_GE(how_many_fit(lean_pool(32 * bytes), bytes), 29U);
  EXPECT_EQ(how_many_fit(small_pool(32 * bytes), bytes), 32U);
}

}  // namespace
}  // namespace placement
