// Threads that share a broadcaster, a subscriber and a wait set.

#include <atomic>
#include <thread>

#include "support/tensors.hpp"

namespace threads_broadcast_test {

using namespace support;

TEST(Threads, ShareTheEndsOfATopic) {
  constexpr int each = 500;
  const hop::Pool pool = small_pool();
  hop::Broadcaster<hop::Tensor> out(pool, "frames", {.history = 1});
  hop::Subscriber<hop::Tensor> shared(pool, "frames", {.depth = 4});
  hop::Subscriber<hop::Tensor> preview(pool, "frames", {1, hop::WhenFull::drop_oldest});
  std::atomic<int> sum{0};
  std::uint64_t previewed = 0;
  {
    const auto add_up = [&] {
      while (const auto frame = shared.receive()) sum += values_of(*frame)[0];
    };
    const std::jthread first(add_up);
    const std::jthread second(add_up);
    const std::jthread watcher([&] {
      hop::WaitSet set(pool);
      set.add(preview, 0);
      while (!set.wait().empty() && !preview.done()) {
        if (preview.try_receive()) ++previewed;
        static_cast<void>(hop::Subscriber<hop::Tensor>(pool, "frames").try_receive());
      }
    });
    const auto send_all = [&] {
      for (int value = 1; value <= each; ++value) out.send(counting(pool, {1}, value));
    };
    {
      const std::jthread other(send_all);
      send_all();
    }
    out.close();
  }
  EXPECT_EQ(sum, each * (each + 1));
  EXPECT_EQ(previewed + preview.missed(), 2U * each);
}

TEST(Threads, OpenAndLeaveOneTemporaryChannel) {
  const hop::Pool pool = small_pool();
  const auto come_and_go = [&] {
    for (int turn = 0; turn < 100; ++turn) {
      hop::Producer<hop::Tensor> out(pool, "replies", {.depth = 256, .temporary = true});
      EXPECT_TRUE(out.try_send(counting(pool, {1}), patience()));
    }
  };
  {
    const std::jthread other(come_and_go);
    come_and_go();
  }
  EXPECT_TRUE(is_empty(pool));
}

}  // namespace threads_broadcast_test
