// A batcher among many threads. These also run under ThreadSanitizer, so pools are small and
// nothing forks.

#include <random>
#include <tensorhop/batcher.hpp>
#include <thread>

#include "support/tensors.hpp"

namespace {
namespace batch_threads {

using namespace std::chrono_literals;
using namespace support;
using hop::Bundle;

std::jthread start_model(const hop::Pool& pool) {
  return std::jthread(
      [server = hop::Server<Bundle, Bundle>(pool, "model")](const std::stop_token& stop) mutable {
        const auto echo = [](Bundle batch) {
          const auto values = batch.begin()->data<const std::int32_t>();
          if (std::ranges::count(values, -5) != 0) throw std::runtime_error("rejected");
          return batch;
        };
        server.serve(echo, stop);
      });
}

/// Plain, split, rejected and dropped requests. Returns false once the batcher has gone.
bool make_calls(const hop::Pool& pool, const hop::Client<Bundle, Bundle>& client,
                std::mt19937& random) {
  const hop::Tensor request = counting(pool, {1 + random() % 6, 1 + random() % 9}, 1);
  const auto dropped = client.submit({counting(pool, {1 + random() % 6, 2})});
  auto rejected = client.submit({counting(pool, {1 + random() % 6, 2}, -5)});
  try {
    EXPECT_EQ(values_of(*client.call({request}).begin()), values_of(request));
    static_cast<void>(rejected.get());
    ADD_FAILURE() << "the model's error was lost";
  } catch (const hop::Error& error) {
    if (error.code() == hop::Errc::closed || error.code() == hop::Errc::peer_lost) return false;
    EXPECT_STREQ(error.what(), "rejected");
    EXPECT_ERROR_SAYING(remote, "rejected", rejected.get());
  }
  return true;
}

TEST(Threads, BatcherAnswersManyCallersAndIsStoppedAmongThem) {
  const auto pool = small_pool();
  for (const std::chrono::seconds stop_timeout : {0s, patience()}) {
    const std::array models{start_model(pool), start_model(pool)};
    hop::Batcher batcher(pool, "front", "model",
                         {.max_rows = 4,
                          .pad = {{"counting", 0}},
                          .trim = {"counting"},
                          .stop_timeout = stop_timeout});
    const hop::Client<Bundle, Bundle> client(pool, "front");
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 random(seed);
        while (make_calls(pool, client, random)) {
          if (batcher.stats().requests > 1000) batcher.stop();
        }
      });
    }
    batcher.wait();
    const hop::BatchStats stats = batcher.stats();
    EXPECT_GT(stats.requests, 1000U);
    EXPECT_EQ(stats.queued_rows + stats.batches_in_flight, 0U);
  }
  EXPECT_TRUE(is_empty(pool));
}

}  // namespace batch_threads
}  // namespace
