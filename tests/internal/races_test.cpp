// Interleavings that are too narrow to meet by chance, played out step by step on one thread.

#include <ranges>
#include <string>
#include <vector>

#include "support/tensors.hpp"

namespace {

namespace detail = hop::detail;

/// What a thread in the middle of `Pool::find` may be referring to: any hold of the process.
std::vector<detail::Onlooker> refer_to_every_hold(detail::Attachment& pool) {
  std::vector<detail::Onlooker> met;
  pool.search(0, [&](detail::Hold& hold) {
    met.emplace_back(&hold);
    return false;
  });
  return met;
}

TEST(Races, AFindDuringAHandOverLeavesItWritable) {
  const hop::Pool pool = support::small_pool();
  hop::Producer<hop::Tensor> out(pool, "frames");
  hop::Tensor frame = support::counting(pool, {4});
  const std::vector<detail::Onlooker> met = refer_to_every_hold(detail::attachment_of(pool));
  out.send(std::move(frame));
  EXPECT_TRUE(hop::Consumer<hop::Tensor>(pool, "frames").receive()->writable());
}

/// Begins holds until the pause that a search made has ended. Returns how many that took.
std::size_t end_the_pause(const hop::Pool& pool) {
  std::size_t holds = 0;
  detail::Attachment& attachment = detail::attachment_of(pool);
  for (const auto phase = attachment.phase(); attachment.phase() == phase && holds < 100'000;
       ++holds) {
    static_cast<void>(pool.allocate(1));
  }
  return holds;
}

TEST(Races, HopsAreQuickAgainSoonAfterAFindAndLaterFindsStillWork) {
  if (!detail::can_impose_barrier()) GTEST_SKIP() << "this system has no membarrier()";
  const hop::Pool pool = support::small_pool();
  for (int round = 0; round < 3; ++round) {
    const hop::Buffer buffer = pool.allocate(1000);
    EXPECT_EQ(pool.find(buffer.data() + 999).value().data(), buffer.data());
    const std::size_t holds = end_the_pause(pool);
    EXPECT_GT(holds, 0U);
    EXPECT_LT(holds, 2000U);
  }
  EXPECT_TRUE(support::is_empty(pool));
}

TEST(Races, ASendThatHasLookedAtItsTensorNoticesAFindWhosePauseHasEnded) {
  const hop::Pool pool = support::small_pool();
  detail::Attachment& attachment = detail::attachment_of(pool);
  const hop::Tensor frame = support::counting(pool, {4});
  const detail::Glance glance(attachment, frame, detail::Transfer::move);
  ASSERT_TRUE(glance.fits(detail::Slot::room));
  const auto found = pool.find(frame.raw());
  end_the_pause(pool);
  std::array<std::byte, detail::Slot::room> slot{};
  EXPECT_FALSE(detail::Packer<detail::Transfer::move>::pack(attachment, frame, glance, slot.data(),
                                                            attachment.self()));
}

TEST(Races, ACallHandsItsTensorsOverWhileFindsPauseTheQuickWay) {
  const hop::Pool pool = support::small_pool();
  const hop::Client<hop::Tensor, hop::Tensor> client(pool, "echo");
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "echo");
  for (int round = 0; round < 3; ++round) {
    hop::Tensor request = support::counting(pool, {4}, round);
    ASSERT_TRUE(pool.find(request.raw()));
    auto future = client.submit(std::move(request));
    auto call = server.accept();
    EXPECT_TRUE(call->request().writable());
    call->reply(std::move(call->request()));
    const hop::Tensor reply = future.get();
    EXPECT_TRUE(reply.writable());
    EXPECT_EQ(support::values_of(reply).front(), round);
  }
  EXPECT_EQ(detail::Access::inside(server)->desk().running.load(), 0U);
  EXPECT_EQ(client.stats().completed, 3U);
  EXPECT_EQ(pool.stats().buffers, 0U);
}

TEST(Races, AFindDuringASpilledSendDoesNotFreeTheReceiversBlock) {
  const hop::Pool pool = support::small_pool();
  detail::Attachment& attachment = detail::attachment_of(pool);
  const std::string text(1000, 'x');
  std::array<std::byte, detail::Slot::room> slot{};
  detail::Deadline deadline(attachment.allocate_timeout());
  {
    detail::Outgoing out(attachment, "test", text);
    ASSERT_TRUE(
        out.prepare(detail::Transfer::move, slot.size(), deadline, detail::OnTimeout::fail));
    std::vector<detail::Onlooker> met = refer_to_every_hold(attachment);
    out.write(slot.data(), attachment.self());
    out.sent();

    detail::Incoming in(attachment);
    in.take(slot.data(), slot.size(), attachment.self());
    met.clear();
    support::overwrite_free_memory(pool);
    std::string received;
    detail::decode(in, received);
    EXPECT_EQ(received, text);
  }
  EXPECT_TRUE(support::is_empty(pool));
}

TEST(Races, ACallThatEndsBeforeItHasARecordLeavesNoneToReuse) {
  const hop::Pool pool = support::small_pool();
  const hop::Client<int, int> client(pool, "echo");
  hop::Server<int, int> server(pool, "echo");
  EXPECT_ERROR(timeout, client.call(1, {.timeout = std::chrono::seconds(0)}));

  hop::Future<int> future = client.submit(2);
  server.accept()->reply(3);
  EXPECT_EQ(future.get(), 3);
}

TEST(Races, AMapThatNeverHasToWaitStillLearnsOfADeath) {
  const hop::Pool pool = support::small_pool();
  const std::string address = pool.address();
  const support::Pipe accepted;
  support::Child doomed([&] {
    hop::Server<int, int> server(hop::Pool::open(address), "echo");
    const auto call = server.accept();
    accepted.post();
    support::stay_until_killed();
  });
  const hop::Client<int, int> client(pool, "echo");
  hop::Server<int, int> server(pool, "echo");

  // Reading an item answers the one before it, so a reply is always ready.
  const auto answer_the_last = [&](int item) {
    if (item == 1) {
      accepted.wait();
      doomed.kill();
    } else if (item > 1) {
      server.accept()->reply(0);
    }
    return item;
  };
  const auto drain = [&] {
    const support::Stopwatch watch;
    for ([[maybe_unused]] const auto& reply :
         client.map_unordered(std::views::iota(0) | std::views::transform(answer_the_last))) {
      if (watch.elapsed() > support::patience()) break;
    }
  };
  EXPECT_ERROR_SAYING(peer_lost, "item 0", drain());
}

}  // namespace
