// Allocating, sharing, releasing, trimming and publishing, and the repair of the pool lock.

#include <tensorhop/detail/notify/awaited_ticket.hpp>

#include "crash/stage.hpp"

namespace crash {
namespace {

using support::kib;

/// The victim prepares, and then allocates `bytes` in plain view.
void allocating(Stage& stage, std::size_t bytes, void (*prepare)(const hop::Pool&) = nullptr) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    if (prepare != nullptr) prepare(pool);
    hop::Buffer buffer;
    stage.trial.watch([&] { buffer = stamped(pool.allocate(bytes), 1); });
    check_stamp(buffer, 1);
    check_at_rest(pool);
  });
}

/// Their allocator remembers them, so they stay apart until somebody needs the room.
void leave_idle_blocks(const hop::Pool& pool) {
  const std::array held{pool.allocate(7000), pool.allocate(7000), pool.allocate(7000),
                        pool.allocate(7000)};
}

CRASH_TEST(CrashPool, Allocate) { allocating(stage, 1000); }

CRASH_TEST(CrashPool, AllocateAndCommit) { allocating(stage, 150 * kib); }

CRASH_TEST(CrashPool, AllocateAHugePage, .capacity = 2304 * kib) { allocating(stage, 2100 * kib); }

CRASH_TEST(CrashPool, AllocateAnIdleBlockAgain) {
  allocating(stage, 7000, [](const hop::Pool& pool) {
    for (int round = 0; round < 2; ++round) static_cast<void>(pool.allocate(7000));
  });
}

CRASH_TEST(CrashPool, AllocateByMergingIdleBlocks) {
  allocating(stage, 40 * kib, leave_idle_blocks);
}

CRASH_TEST(CrashPool, AllocateAndGrowTheTable, .capacity = 320 * kib) {
  std::vector<hop::Buffer> many;
  while (stage.header.records.count.load() + 3 <= stage.header.records_committed.load()) {
    many.push_back(stage.pool.allocate(1));
  }
  allocating(stage, 1000);
}

CRASH_TEST(CrashPool, WaitForRoom, .concurrent = true) {
  hop::Buffer most = stage.pool.allocate(200 * kib);
  const auto release = [&] { without_waiting([&] { most.reset(); }); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        std::optional<hop::Buffer> buffer;
        stage.trial.watch([&] { buffer = pool.try_allocate(100 * kib, support::patience()); });
        ASSERT_TRUE(buffer);
        check_stamp(stamped(*buffer, 1), 1);
      },
      {}, release);
  // A dead waiter's claim holds smaller requests back only for a while.
  EXPECT_TRUE(stage.pool.try_allocate(1000, support::patience()));
}

CRASH_TEST(CrashPool, AwaitRoom, .concurrent = true,
           .allocate_timeout = std::chrono::milliseconds(50)) {
  hop::Buffer most = stage.pool.allocate(200 * kib);
  const auto release = [&] { without_waiting([&] { most.reset(); }); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::detail::Selector selector(hop::detail::attachment_of(pool));
        const hop::Wait wait = support::patience();
        hop::detail::Deadline deadline(wait);
        std::vector<std::uint64_t> keys;
        std::optional<hop::Buffer> buffer;
        const auto await = [&] {
          hop::detail::AwaitedTicket ticket;
          do {
            buffer = ticket.attempt([&] { return pool.try_allocate(100 * kib); });
            if (!buffer && !selector.contains(0)) selector.add(ticket, 0);
          } while (!buffer && selector.wait(deadline, keys));
        };
        stage.trial.watch([&] {
          while (throws(hop::Errc::out_of_memory, await)) {  // A stop may outlast its timeout.
          }
        });
        ASSERT_TRUE(buffer);
        check_stamp(stamped(*buffer, 1), 1);
      },
      {}, release);
  EXPECT_TRUE(stage.pool.try_allocate(1000, support::patience()));
}

CRASH_TEST(CrashPool, ReleaseAndMerge) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    hop::Buffer left = pool.allocate(7000);
    hop::Buffer middle = pool.allocate(8000);
    hop::Buffer right = pool.allocate(9000);
    const hop::Buffer kept = stamped(pool.allocate(10'000), 1);
    stage.trial.watch([&] {
      left.reset();
      right.reset();
      static_cast<void>(pool.stats());
      middle.reset();
      static_cast<void>(pool.stats());
    });
    check_stamp(kept, 1);
  });
}

CRASH_TEST(CrashPool, AcquireAndReleaseAShare) {
  hop::Buffer own = stamped(stage.pool.allocate(1000), 1);
  const hop::Handle handle = own.handle();
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] {
      check_stamp(pool.acquire(handle), 1);
      static_cast<void>(pool.stats());
    });
  });
  check_stamp(stage.pool.acquire(handle), 1);
  own.reset();
  EXPECT_ERROR(stale_handle, stage.pool.acquire(handle));
}

CRASH_TEST(CrashPool, AcquireWhileTheHolderLetsGo) {
  hop::Buffer own = stamped(stage.pool.allocate(1000), 1);
  const hop::Handle handle = own.handle();
  const auto let_go = [&] { without_waiting([&] { own.reset(); }); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] {
          const bool stale = throws(hop::Errc::stale_handle, [&] {
            const hop::Buffer buffer = pool.acquire(handle);
            check_stamp(buffer, 1);
            EXPECT_EQ(buffer.handle(), handle);
          });
          EXPECT_TRUE(!stale || stage.trial.fate() == Fate::stopped);
        });
      },
      let_go);
  own.reset();
  EXPECT_ERROR(stale_handle, stage.pool.acquire(handle));
}

CRASH_TEST(CrashPool, ReleaseTheFirstLeaseOfASharedBlock) {
  const Board<hop::Handle> handle;
  hop::Buffer share;
  const auto acquire = [&] {
    if (stage.pool_is_locked()) return;
    throws(hop::Errc::stale_handle, [&] { share = stage.pool.acquire(*handle); });
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Buffer first = stamped(pool.allocate(1000), 1);
        hop::Buffer second = pool.acquire(*handle = first.handle());
        stage.trial.watch([&] {
          first.reset();
          static_cast<void>(pool.stats());
          check_stamp(second, 1);
          second.reset();
          static_cast<void>(pool.stats());
        });
      },
      acquire);
  if (share) check_stamp(share, 1);
  share.reset();
  EXPECT_ERROR(stale_handle, stage.pool.acquire(*handle));
}

CRASH_TEST(CrashPool, Trim) {
  hop::Buffer before = stage.pool.allocate(130 * kib);
  const hop::Buffer between = stamped(stage.pool.allocate(7000), 1);
  static_cast<void>(stage.pool.allocate(100 * kib));
  before.reset();
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch(
        [&] { EXPECT_TRUE(pool.trim() != 0 || stage.trial.fate() == Fate::stopped); });
  });
  check_stamp(between, 1);
}

CRASH_TEST(CrashPool, TrimTheTables) {
  const hop::Buffer kept = stamped(stage.pool.allocate(7000), 1);
  std::vector<hop::Buffer> gone;
  for (int i = 0; i < 6; ++i) {
    gone.push_back(stage.pool.allocate(256));
    gone.push_back(stage.pool.acquire(gone.back().handle()));
  }
  const hop::Handle stale = gone.back().handle();
  gone.clear();
  static_cast<void>(stage.pool.stats());
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { pool.trim(); });
  });
  for (int i = 0; i < 6; ++i) {
    gone.push_back(stage.pool.allocate(256));
    static_cast<void>(gone.back().handle());
  }
  EXPECT_ERROR(stale_handle, stage.pool.acquire(stale));
  check_stamp(kept, 1);
}

/// The pool keeps only the books of GPU memory, so this needs no GPU.
CRASH_TEST(CrashPool, AddARegionOfGpuMemory) {
  const auto add_and_use = [](const hop::Pool& pool, std::size_t bytes) {
    using namespace hop::detail;
    const Arena arena = add_device_region(attachment_of(pool), bytes, [](DeviceRegion&) {});
    Deadline deadline(over);
    EXPECT_TRUE(allocate_on_device(attachment_of(pool), arena, bytes, deadline, OnTimeout::fail));
  };
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { add_and_use(pool, 8 * kib); });
  });
  add_and_use(stage.pool, 4 * kib);
}

// Publications.

/// The id of what is published, or 0.
std::uint64_t published(const hop::Pool& pool) {
  std::uint64_t id = 0;
  throws(hop::Errc::not_found, [&] { id = hop::lookup<Note>(pool, Stage::publication).check(); });
  return id;
}

/// The victim changes what is published from `before` to `after`, wholly or not at all.
void republishing(Stage& stage, std::uint64_t before, std::uint64_t after) {
  Note reader;
  if (before != 0) {
    hop::publish(stage.pool, Stage::publication, Note::make(stage.pool, before));
    reader = hop::lookup<Note>(stage.pool, Stage::publication);
    reader.second.reset();
  }
  const auto look = [&] {
    if (stage.pool_is_locked() && !stage.trial.died()) return;
    const std::uint64_t id = published(stage.pool);
    EXPECT_TRUE(id == after || (id == before && stage.trial.mark() == 0)) << id;
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        Note note = Note::make(pool, after);
        stage.trial.watch([&] {
          if (after != 0) hop::publish(pool, Stage::publication, note);
          if (after == 0) hop::unpublish(pool, Stage::publication);
          stage.trial.mark() = 1;
          note.first.reset();
        });
      },
      look);
  look();
  if (before != 0) check_stamp(reader.first, 2 * before);
}

CRASH_TEST(CrashPublication, Publish) { republishing(stage, 0, 2); }
CRASH_TEST(CrashPublication, Replace) { republishing(stage, 1, 2); }
CRASH_TEST(CrashPublication, Unpublish) { republishing(stage, 1, 0); }

CRASH_TEST(CrashPublication, Lookup) {
  hop::publish(stage.pool, Stage::publication, Note::make(stage.pool, 1));
  std::uint64_t expected = 1;
  const auto withdraw = [&] {
    if (stage.pool_is_locked()) return;
    hop::unpublish(stage.pool, Stage::publication);
    expected = 0;
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] { EXPECT_EQ(published(pool), 1U); });
      },
      withdraw);
  EXPECT_EQ(published(stage.pool), expected);
}

// Repair: an earlier process has died, and the victim is the first to find out.

void repairing(Stage& stage, bool locked) {
  ASSERT_EQ(stage.pool_is_locked(), locked);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.stats()); });
    check_at_rest(pool);
  });
}

/// Whether a block's size is not yet the distance to the next, as in a split or merge.
bool has_a_stale_size(const hop::detail::Records& records, const hop::detail::Header& header) {
  for (const auto* block = &records[header.arenas[0].first.load()]; block->next.load() != 0;) {
    const std::uint64_t end = block->offset.load() + block->units.load();
    block = &records[block->next.load()];
    if (block->offset.load() != end) return true;
  }
  return false;
}

CRASH_TEST(CrashRepair, PoolLockAfterHalfASplit) {
  const auto& records = hop::detail::attachment_of(stage.pool).leases.records();
  kill_when([&] { return has_a_stale_size(records, stage.header); },
            [&] { static_cast<void>(stage.open().allocate(1000)); });
  repairing(stage, true);
}

CRASH_TEST(CrashRepair, PoolLockAfterHalfAMerge) {
  const auto& records = hop::detail::attachment_of(stage.pool).leases.records();
  bool merging = false;
  kill_when([&] { return merging && has_a_stale_size(records, stage.header); },
            [&] {
              const hop::Pool pool = stage.open();
              hop::Buffer left = pool.allocate(7000);
              hop::Buffer right = pool.allocate(8000);
              const hop::Buffer kept = pool.allocate(9000);
              left.reset();
              right.reset();
              merging = true;
              static_cast<void>(pool.stats());
            });
  repairing(stage, true);
}

CRASH_TEST(CrashRepair, PoolLockAfterHalfAPublication) {
  const Note own = Note::make(stage.pool, 1);
  hop::publish(stage.pool, Stage::publication, own);
  const std::uint32_t leases = stage.header.further_live.load();
  kill_when([&] { return stage.header.further_live.load() == leases + 1; },
            [&] {
              const hop::Pool pool = stage.open();
              hop::publish(pool, Stage::publication, Note::make(pool, 2));
            });
  repairing(stage, true);
  EXPECT_EQ(published(stage.pool), own.check());
}

CRASH_TEST(CrashRepair, SweepOfADeadHolder) {
  const hop::Buffer own = stamped(stage.pool.allocate(1000), 1);
  const hop::Handle handle = own.handle();
  support::Child([&] {
    const hop::Pool pool = stage.open();
    const Note note = Note::make(pool, 2);
    const std::array shares{pool.acquire(handle), pool.acquire(note.first.handle())};
    static_cast<void>(raise(SIGKILL));
  }).reap();
  repairing(stage, false);
  check_stamp(own, 1);
}

}  // namespace
}  // namespace crash
