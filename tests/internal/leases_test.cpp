// Sharing needs no lock, and names give their leases back without a sweep.

#include <string>
#include <vector>

#include "support/tensors.hpp"

namespace leases {
namespace {

namespace detail = hop::detail;
using namespace std::chrono_literals;
using namespace support;
using Tensors = std::vector<hop::Tensor>;

/// A lease of an owner that has ended without a death. It stays until somebody sweeps.
class SweepDetector {
 public:
  explicit SweepDetector(const hop::Pool& pool) : pool_(&detail::attachment_of(pool)) {
    detail::Deadline never = detail::Deadline::never();
    block_ = detail::allocate_block(*pool_, 1, never, detail::OnTimeout::fail);
    pool_->leases.owner_of(block_).store(detail::owner::orphan);
  }

  /// Whether nobody has swept. It gives the block back.
  [[nodiscard]] bool finish() const {
    const bool kept = pool_->leases.owner_of(block_).load() == detail::owner::orphan;
    pool_->parcels.release(block_, detail::owner::orphan);
    return kept;
  }

 private:
  detail::Attachment* pool_;
  detail::BlockId block_;
};

Tensors many(const hop::Pool& pool, int count) {
  Tensors tensors;
  for (int index = 0; index < count; ++index) tensors.push_back(counting(pool, {1}, index));
  return tensors;
}

TEST(Leases, FourSharesAndTheBlocksReturnNeedNoPoolLock) {
  const hop::Pool pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 0s});
  hop::Producer<hop::Tensor> out(pool, "frames");
  hop::Consumer<hop::Tensor> in(pool, "frames");
  for (int warm = 0; warm < 3; ++warm) counting(pool, {4});

  const detail::PoolLock lock(detail::attachment_of(pool));
  for (int round = 0; round < 3; ++round) {
    hop::Tensor tensor = counting(pool, {4}, round);
    for (int share = 0; share < 4; ++share) ASSERT_TRUE(out.try_send(tensor));
    EXPECT_FALSE(out.try_send(tensor)) << "a fifth needs the lock";
    if (round == 1) tensor = {};
    for (int share = 0; share < 4; ++share) EXPECT_EQ(values_of(in.receive().value())[0], round);
  }
}

TEST(Leases, AShareThatFindsOneBlockCrowdedLeavesNoLeaseBehind) {
  const hop::Pool pool = small_pool();
  hop::Producer<Tensors> out(pool, "lists");
  hop::Consumer<Tensors> in(pool, "lists");
  {
    const Tensors tensors = many(pool, 3);
    const Tensors middle{tensors[1]};
    for (int share = 0; share < 4; ++share) out.send(middle);
    out.send(tensors);
    const auto leases = [&](std::size_t index) {
      const detail::Hold& hold = *detail::Access::hold(tensors[index].buffer());
      return detail::LeaseTable::lease_count(detail::attachment_of(pool).record_of(hold));
    };
    EXPECT_EQ((std::array{leases(0), leases(1), leases(2)}), (std::array{2U, 6U, 2U}));
  }
  overwrite_free_memory(pool);
  for (int share = 0; share < 4; ++share) EXPECT_EQ(in.receive().value().size(), 1U);
  EXPECT_EQ(values_of(in.receive().value().at(2)), Values{2});
  EXPECT_TRUE(is_empty(pool));
}

TEST(Leases, APackerWritesWhatAnOutgoingWould) {
  const hop::Pool pool = small_pool();
  detail::Attachment& attachment = detail::attachment_of(pool);
  const hop::Producer<int> commits_the_side_leases(pool, "numbers");
  const std::tuple message{7, many(pool, 2), std::string("text"), pool.allocate(10)};
  std::array<std::byte, detail::Slot::room> packed{};
  std::array<std::byte, detail::Slot::room> written{};

  const detail::Glance glance(attachment, message, detail::Transfer::share);
  ASSERT_TRUE(glance.fits(packed.size()));
  ASSERT_TRUE(detail::Packer<detail::Transfer::share>::pack(attachment, message, glance,
                                                            packed.data(), attachment.self()));
  attachment.parcels.discard(packed.data(), packed.size(), attachment.self());

  detail::Outgoing out(attachment, "test", message);
  detail::Deadline never = detail::Deadline::never();
  ASSERT_TRUE(out.prepare(detail::Transfer::share, written.size(), never, detail::OnTimeout::fail));
  out.write(written.data(), attachment.self());
  EXPECT_EQ(packed, written);
}

TEST(Leases, ReplacingAndRemovingAPublicationDoNotSweep) {
  const hop::Pool pool = small_pool();
  const SweepDetector detector(pool);
  hop::publish(pool, "weights", many(pool, 20));
  hop::publish(pool, "weights", many(pool, 3));
  EXPECT_EQ(pool.stats().buffers, 1U + 3);
  hop::unpublish(pool, "weights");
  EXPECT_TRUE(detector.finish());
  EXPECT_TRUE(is_empty(pool));
  EXPECT_EQ(detail::attachment_of(pool).header().arenas[1].used_blocks.load(), 0U);
}

TEST(Leases, RemovingAChannelDoesNotSweep) {
  const hop::Pool pool = small_pool();
  const SweepDetector detector(pool);
  {
    hop::Producer<Tensors> out(pool, "queue", {.depth = 100});
    const Tensors shared = many(pool, 20);  // It spills.
    for (int index = 0; index < 50; ++index) {
      out.send(shared);
      out.send(many(pool, 2));
    }
    EXPECT_TRUE(hop::Consumer<Tensors>(pool, "queue").receive());
  }
  hop::remove_channel(pool, "queue");
  EXPECT_TRUE(detector.finish());
  EXPECT_TRUE(is_empty(pool));
  EXPECT_EQ(detail::attachment_of(pool).header().arenas[1].used_blocks.load(), 0U);
}

TEST(Leases, APublicationHoldsALargeModelsWeights) {
  const hop::Pool pool = small_pool(16 * mib);
  hop::publish(pool, "weights", many(pool, 16'384));
  std::vector<Tensors> readers;  // more than there are side leases
  while (readers.size() < 5) readers.push_back(hop::lookup<Tensors>(pool, "weights"));
  hop::unpublish(pool, "weights");
  readers.erase(readers.begin(), readers.end() - 1);
  overwrite_free_memory(pool);
  ASSERT_EQ(readers[0].size(), 16'384U);
  for (int index = 0; const hop::Tensor& tensor : readers[0]) {
    ASSERT_EQ(values_of(tensor), Values{index++});
  }
  readers.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST(Leases, ViewsOfOneBufferMoveWithItsOwnLease) {
  const hop::Pool pool = small_pool();
  hop::Producer<Tensors> out(pool, "rows");
  Tensors rows;
  for (const hop::Tensor whole = counting(pool, {40}); const int row : values_of(whole)) {
    rows.push_back(whole.slice(0, row, row + 1));
  }
  const detail::LeaseId lease = detail::Access::hold(rows[0].buffer())->lease;
  out.send(std::move(rows));
  rows = hop::Consumer<Tensors>(pool, "rows").receive().value();
  for (int row = 0; const hop::Tensor& tensor : rows) {
    EXPECT_EQ(detail::Access::hold(tensor.buffer())->lease, lease);
    EXPECT_EQ(values_of(tensor), Values{row++});
  }
  rows.clear();
  EXPECT_TRUE(is_empty(pool));
}

struct ListedTwice {
  hop::Tensor tensor;

  static auto fields(auto& self) { return std::tie(self.tensor, self.tensor); }
};

TEST(Leases, AMemberThatIsListedTwiceTakesNoCopysLease) {
  const hop::Pool pool = small_pool();
  const hop::Tensor kept = counting(pool, {2});
  hop::Producer<ListedTwice> out(pool, "twice");
  out.send(ListedTwice{kept});
  out.send(ListedTwice{counting(pool, {2})});
  hop::remove_channel(pool, "twice");
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(kept), (Values{0, 1}));
  EXPECT_EQ(pool.stats().buffers, 1U);
}

TEST(Leases, AParcelTellsWhetherItsBuffersAreHeldElsewhere) {
  const hop::Pool pool = small_pool();
  detail::Attachment& attachment = detail::attachment_of(pool);
  constexpr detail::Owner keeper = detail::owner::anchored(0, 1);
  std::array<std::byte, 256> place{};
  Tensors tensors = many(pool, 2);
  detail::Deadline never = detail::Deadline::never();
  detail::Outgoing out(attachment, "test", tensors);
  ASSERT_TRUE(out.prepare(detail::Transfer::share, place.size(), never, detail::OnTimeout::fail));
  out.write(place.data(), keeper);
  out.sent();

  tensors.erase(tensors.begin());
  EXPECT_TRUE(attachment.parcels.held_elsewhere(place.data(), place.size()));
  tensors.clear();
  EXPECT_FALSE(attachment.parcels.held_elsewhere(place.data(), place.size()));
  for (int twice = 0; twice < 2; ++twice) {
    attachment.parcels.discard(place.data(), place.size(), keeper);
    EXPECT_TRUE(is_empty(pool));
  }
}

}  // namespace
}  // namespace leases
