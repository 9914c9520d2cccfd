// Stray writes that are too unlikely to leave to a short run of the fuzzer.

#include "support/tensors.hpp"

namespace {

namespace detail = hop::detail;

TEST(Damage, AQueueOfImpossibleLengthIsCorrupt) {
  const hop::Pool pool = support::small_pool();
  const hop::Client<int, int> client(pool, "echo");
  const detail::Service service(detail::attachment_of(pool), "echo", "int32 -> int32");
  service.state().lane.tail.store(std::uint64_t{1} << 40);
  EXPECT_ERROR(corrupt, client.submit(1));
}

TEST(Damage, ACallInAnImpossiblePhaseIsCorrupt) {
  const hop::Pool pool = support::small_pool();
  const hop::Client<int, int> client(pool, "echo");
  hop::Future<int> future = client.submit(1);
  detail::Attachment& attachment = detail::attachment_of(pool);
  detail::call_slab(attachment.directory, 0)
      .records[0]
      .word.store(attachment.participants.self() << 8 | 7);
  EXPECT_ERROR(corrupt, future.get());
}

TEST(Damage, AReadySetFullOfGarbageDoesNotEndTheCallbackThread) {
  const hop::Pool pool = support::small_pool();
  const hop::Client<int, int> client(pool, "echo");
  hop::Server<int, int> server(pool, "echo");
  const support::Pipe ready;
  hop::Future<int> future = client.submit(1);
  future.on_ready([&] { ready.post(); });
  for (auto& word : detail::attachment_of(pool).region.ready_set(0).words)
    word.store(~std::uint64_t{0});
  server.accept()->reply(2);
  ready.wait();
  EXPECT_EQ(future.get(), 2);
}

detail::Record& record_of(const hop::Pool& pool, const hop::Buffer& buffer) {
  return detail::attachment_of(pool).leases.records()[detail::Access::hold(buffer)->lease];
}

TEST(Damage, ABlockThatIsGivenOutWhileHeldIsCorrupt) {
  const hop::Pool pool = support::small_pool();
  const hop::Buffer held = pool.allocate(100);
  record_of(pool, held).owner.store(detail::owner::orphan);
  detail::attachment_of(pool).ask_for_sweep();
  ASSERT_EQ(pool.stats().buffers, 0U);
  EXPECT_ERROR(corrupt, pool.allocate(200));
  EXPECT_EQ(held.size(), 100U);
}

TEST(Damage, AChainOfBlocksThatTurnsBackEndsATrim) {
  support::set_time_limit(std::chrono::seconds(10));
  const hop::Pool pool = support::small_pool();
  std::vector<hop::Buffer> blocks;
  for (std::size_t size = 1; size <= 4; ++size) blocks.push_back(pool.allocate(size << 16));
  record_of(pool, blocks[3]).next.store(detail::Access::hold(blocks[0])->lease);
  blocks[0].reset();
  blocks[2].reset();
  EXPECT_ERROR(corrupt, pool.trim());
}

TEST(Damage, ALockThatNamesNoPossibleHolderIsTakenOver) {
  support::set_time_limit(std::chrono::seconds(10));
  const hop::Pool pool = support::small_pool();
  static_cast<void>(hop::Pool::open(pool.address()));
  detail::Header& header = detail::attachment_of(pool).header();
  header.lock.holder.store(header.participants[1].word.load());  // an id with its `gone` flag
  EXPECT_TRUE(support::is_empty(pool));
}

}  // namespace
