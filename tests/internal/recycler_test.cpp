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
  // It is made first, and so ends after all that the library has in the thread.
  struct Last {
    ~Last() {
      allocate_and_free(3);
      EXPECT_EQ(Recycler::take_kept(), nullptr);
    }
  };
  std::thread([] {
    static thread_local const Last last;
    allocate_and_free(100);
    std::vector<void*> kept;
    while (void* piece = Recycler::take_kept()) kept.push_back(piece);
    EXPECT_EQ(kept.size(), 8U);
    for (void* piece : kept) Recycler::free(piece);
  }).join();
}

}  // namespace
}  // namespace recycler
