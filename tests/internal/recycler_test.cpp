#include <tensorhop/detail/basics/recycler.hpp>
#include <thread>
#include <vector>

#include "support/tensors.hpp"

namespace recycler {
namespace {

using Recycler = hop::detail::Recycler<1000>;

void allocate_and_free(std::size_t count) {
  std::vector<void*> pieces(count);
  for (void*& piece : pieces) piece = Recycler::allocate();
  for (void* piece : pieces) Recycler::free(piece);
}

TEST(Recycler, AThreadKeepsOnlyAFewPiecesAndNoneOnceItHasEnded) {
  if (support::sanitized) GTEST_SKIP() << "a sanitizer may have to see each piece end";
  // Its destructor asks for a second round, and so looks after the library's has run.
  static pthread_key_t last;
  static bool looked = false;
  const auto look = [](void* round) {
    if (round != &looked) return static_cast<void>(pthread_setspecific(last, &looked));
    allocate_and_free(3);
    EXPECT_EQ(Recycler::take_kept(), nullptr);
    looked = true;
  };
  ASSERT_EQ(pthread_key_create(&last, look), 0);
  std::thread([] {
    pthread_setspecific(last, &last);
    allocate_and_free(100);
    std::vector<void*> kept;
    while (void* piece = Recycler::take_kept()) kept.push_back(piece);
    EXPECT_EQ(kept.size(), 8U);
    for (void* piece : kept) Recycler::free(piece);
  }).join();
  pthread_key_delete(last);
  EXPECT_TRUE(looked);
}

}  // namespace
}  // namespace recycler
