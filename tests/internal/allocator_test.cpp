// The allocator on plain memory, against a model that knows only which ranges are in use.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <memory>
#include <random>
#include <tensorhop/detail/memory/free_lists.hpp>
#include <vector>

namespace {

using tensorhop::detail::ArenaState;
using tensorhop::detail::BlockId;
using tensorhop::detail::bucket_of;
using tensorhop::detail::FreeLists;
using tensorhop::detail::Record;
using tensorhop::detail::Records;
using tensorhop::detail::RecordsState;

struct Extent {
  std::uint64_t offset, units;
  bool used;

  friend bool operator==(const Extent&, const Extent&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Extent& extent) {
    return out << extent.offset << "+" << extent.units << (extent.used ? " used" : " free");
  }
};

class ModelledArena {
 public:
  /// How many blocks of one bucket `FreeLists::find` compares.
  static constexpr std::size_t crowd = 16;

  explicit ModelledArena(std::uint64_t units) : allocator_(*state_, records_, units) {
    allocator_.initialise(0);
  }

  [[nodiscard]] std::size_t live() const { return used_.size(); }
  [[nodiscard]] std::size_t crowded_requests() const { return crowded_requests_; }

  /// Returns the block's offset, if there was room. `skip` asks for a part further in.
  std::optional<std::uint64_t> allocate(std::uint64_t units, std::uint64_t skip = 0) {
    const BlockId found = allocator_.find(units + skip);
    check_choice(units + skip, found == 0 ? 0 : records_[found].units.load());
    if (found == 0) return std::nullopt;
    const std::uint64_t offset = records_[found].offset.load() + skip;
    const BlockId id =
        allocator_.take_within(found, skip, units, tensorhop::detail::owner::participant(512));
    EXPECT_EQ(records_[id].offset.load(), offset);
    const auto after = used_.lower_bound(offset);
    EXPECT_LE(offset + units, after == used_.end() ? allocator_.units() : after->first);
    if (after != used_.begin()) {
      EXPECT_LE(std::prev(after)->first + std::prev(after)->second.units, offset);
    }
    used_[offset] = {id, units};
    return offset;
  }

  void release(std::uint64_t offset) {
    const BlockId id = used_.extract(offset).mapped().id;
    records_[id].owner.store(tensorhop::detail::owner::none);
    allocator_.give_back(id);
  }

  void release_nth(std::size_t index) {
    release(std::next(used_.begin(), static_cast<std::ptrdiff_t>(index))->first);
  }

  void rebuild() {
    records_.rebuild([this] { allocator_.rebuild(); });
  }

  /// Overwrites all that repair claims to derive.
  void scramble(std::mt19937_64& random) {
    const auto any_block = [&] { return static_cast<BlockId>(random()); };
    for (Record& record : table_) {
      record.units.store(random());
      record.previous.store(any_block());
      record.list_next.store(any_block());
      record.list_previous.store(any_block());
    }
    for (auto& bucket : state_->buckets) bucket.store(any_block());
    for (auto& word : state_->bits) word.store(random());
    state_->words.store(random());
    state_->used_units.store(random());
    state_->used_blocks.store(any_block());
    records_state_.unused.store(any_block());
  }

  /// The chain of blocks, by address.
  [[nodiscard]] std::vector<Extent> blocks() const {
    std::vector<Extent> blocks;
    BlockId previous = 0;
    records_.walk(state_->first.load(), &Record::next, [&](BlockId id, const Record& record) {
      EXPECT_EQ(record.previous.load(), std::exchange(previous, id));
      blocks.push_back({record.offset.load(), record.units.load(), record.owner.load() != 0});
      return true;
    });
    return blocks;
  }

  /// The chain, the counts, the buckets and the unused records all agree with the model.
  void check() const {
    const std::vector<Extent> expected = model();
    ASSERT_EQ(blocks(), expected);
    std::uint64_t used_units = 0;
    for (const auto& [offset, block] : used_) used_units += block.units;
    EXPECT_EQ(state_->used_units.load(), used_units);
    EXPECT_EQ(state_->used_blocks.load(), used_.size());

    std::size_t listed = 0;
    for (unsigned bucket = 0; bucket < tensorhop::detail::bucket_count; ++bucket) {
      const BlockId first = state_->buckets[bucket].load();
      const std::uint64_t bits = state_->bits[bucket / 64].load();
      ASSERT_EQ((bits >> bucket % 64 & 1) != 0, first != 0);
      ASSERT_EQ((state_->words.load() >> bucket / 64 & 1) != 0, bits != 0);
      records_.walk(first, &Record::list_next, [&](BlockId, const Record& record) {
        EXPECT_EQ(record.owner.load(), 0U);
        EXPECT_EQ(bucket_of(record.units.load()), bucket);
        return ++listed != 0;
      });
    }
    EXPECT_EQ(listed, expected.size() - used_.size());

    std::size_t unused = 0;
    records_.walk(records_state_.unused.load(), &Record::list_next,
                  [&](BlockId, const Record&) { return ++unused != 0; });
    EXPECT_EQ(1 + expected.size() + unused, records_.count());
  }

 private:
  struct Used {
    BlockId id;
    std::uint64_t units;
  };

  /// The ranges in use, and each gap between them as one free block.
  [[nodiscard]] std::vector<Extent> model() const {
    std::vector<Extent> extents;
    std::uint64_t end = 0;
    for (const auto& [offset, block] : used_) {
      if (offset > end) extents.push_back({end, offset - end, false});
      extents.push_back({offset, block.units, true});
      end = offset + block.units;
    }
    if (end < allocator_.units()) extents.push_back({end, allocator_.units() - end, false});
    return extents;
  }

  void check_choice(std::uint64_t asked, std::uint64_t chosen) {
    std::vector<std::uint64_t> gaps;
    for (const Extent& extent : model()) {
      if (!extent.used) gaps.push_back(extent.units);
    }
    std::sort(gaps.begin(), gaps.end());
    const auto best = std::lower_bound(gaps.begin(), gaps.end(), asked);
    ASSERT_EQ(chosen != 0, best != gaps.end()) << "asked for " << asked;
    if (chosen == 0 || chosen == *best) return;

    ++crowded_requests_;
    ASSERT_GT(chosen, *best);
    const auto rivals = std::count_if(gaps.begin(), gaps.end(), [&](std::uint64_t gap) {
      return bucket_of(gap) == bucket_of(*best);
    });
    ASSERT_GT(static_cast<std::size_t>(rivals), crowd) << "it missed the best fit for " << asked;
    const auto above = std::find_if(
        best, gaps.end(), [&](std::uint64_t gap) { return bucket_of(gap) > bucket_of(asked); });
    const std::uint64_t fallback = above != gaps.end() ? *above : *best;
    EXPECT_LE(chosen, fallback + fallback / 32);
  }

  std::unique_ptr<ArenaState> state_ = std::make_unique<ArenaState>();
  RecordsState records_state_{};
  std::vector<Record> table_ = std::vector<Record>(1024);
  Records records_{records_state_, table_.data(), static_cast<std::uint32_t>(table_.size())};
  FreeLists allocator_;
  std::map<std::uint64_t, Used> used_;
  std::size_t crowded_requests_ = 0;
};

/// Allocates and releases at random, with sizes spread over the powers of two up to `largest`.
template <class AfterStep>
void churn(ModelledArena& arena, std::mt19937_64& random, std::uint64_t largest, int steps,
           AfterStep after_step) {
  for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
    if (arena.live() > random() % 120) {
      arena.release_nth(random() % arena.live());
    } else {
      const std::uint64_t most = std::max<std::uint64_t>(largest >> random() % 12, 1);
      const std::uint64_t units = 1 + random() % most;
      arena.allocate(units, random() % 8 == 0 ? random() % most : 0);
    }
    after_step(step);
  }
}

TEST(FreeLists, GivesTheBestFitWithoutOverlapAndEndsAsOneFreeBlock) {
  for (const std::uint64_t units : {64ULL, 5'000ULL, 1ULL << 20, 1ULL << 32}) {
    SCOPED_TRACE(units);
    std::mt19937_64 random(units);
    ModelledArena arena(units);
    churn(arena, random, units / 4, 3000, [&](int step) {
      if (step % 8 == 0) arena.check();
    });
    while (arena.live() != 0) arena.release_nth(random() % arena.live());
    arena.check();
    EXPECT_EQ(arena.blocks(), (std::vector<Extent>{{0, units, false}}));
    EXPECT_EQ(arena.allocate(units), 0U);
  }
}

TEST(FreeLists, StaysWithinItsBoundWhenABucketIsCrowded) {
  std::mt19937_64 random(1);
  ModelledArena arena(1 << 20);
  std::vector<std::uint64_t> holes;
  for (int hole = 0; hole < 200; ++hole) {
    holes.push_back(arena.allocate(2048 + random() % 128).value());
    arena.allocate(1);
  }
  for (const std::uint64_t hole : holes) arena.release(hole);
  for (int request = 0; request < 500; ++request) {
    arena.release(arena.allocate(2000 + random() % 200).value());
  }
  arena.check();
  EXPECT_GT(arena.crowded_requests(), 0U);
}

TEST(FreeLists, FindsTheOnlyFitAtTheBackOfACrowdedBucket) {
  constexpr std::uint64_t small_holes = 3 * ModelledArena::crowd;
  ModelledArena arena(2050 + 1 + small_holes * (2048 + 1));
  std::vector<std::uint64_t> holes;
  while (holes.size() <= small_holes) {
    holes.push_back(arena.allocate(holes.empty() ? 2050 : 2048).value());
    arena.allocate(1);
  }
  for (const std::uint64_t hole : holes) arena.release(hole);
  EXPECT_EQ(arena.allocate(2051), std::nullopt);
  EXPECT_EQ(arena.allocate(2049), 0U);
}

TEST(FreeLists, RebuildChangesNothingAndNeedsOnlyTheChain) {
  std::mt19937_64 random(2);
  ModelledArena arena(1 << 20);
  churn(arena, random, 1 << 16, 2000, [&](int step) {
    if (step % 20 != 0) return;
    const std::vector<Extent> before = arena.blocks();
    if (step % 40 == 0) arena.scramble(random);
    arena.rebuild();
    EXPECT_EQ(arena.blocks(), before);
    arena.check();
  });
}

}  // namespace
