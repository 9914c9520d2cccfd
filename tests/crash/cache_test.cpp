// Putting, finding, computing, evicting and removing, and the repair of a cache.

#include <tensorhop/cache.hpp>

#include "crash/stage.hpp"

namespace crash::caching {

using Notes = hop::Cache<Note>;

constexpr const char* name = "rows";
constexpr std::uint64_t victims = 50;
constexpr std::size_t note_bytes = 1024 + 256 + 256;  // two buffers and the entry

/// The survivor's side of a cache. It holds the notes that it has put, so no allocation evicts
/// them.
struct Shelf {
  explicit Shelf(Stage& on, std::size_t count, const hop::CacheOptions& options = {})
      : stage(on), cache(stage.pool, name, options) {
    for (std::uint64_t id = 0; id < count; ++id) {
      keys.push_back(key(id));
      cache.put(keys.back(), held.emplace_back(Note::make(stage.pool, id)));
    }
  }

  /// Hashes differ from pool to pool, and the steps must not. These keys collide in pairs, and
  /// each pair spills into the next one's place.
  [[nodiscard]] std::string key(std::uint64_t id) const {
    const std::uint64_t seed = stage.header.identity.id;
    for (std::uint64_t salt = 100'000;; ++salt) {
      std::string text = std::to_string(100 + id) + std::to_string(salt);
      if (hop::detail::CacheKey(text, seed).tag() % 128 == id / 2) return text;
    }
  }

  [[nodiscard]] const hop::detail::CacheGate& gate() const { return stage.header.cache_gates[0]; }

  /// The id of the whole note that a key has, if any.
  [[nodiscard]] std::optional<std::uint64_t> id_at(const std::string& at) const {
    const std::optional<Note> note = cache.find(at);
    return note ? std::optional(note->check()) : std::nullopt;
  }

  /// Beside a stopped victim, the last key is found unless the victim holds the cache's lock.
  template <class Operation>
  void play(const Operation& operation) {
    const auto meanwhile = [&] {
      if (keys.empty() || stage.pool_is_locked()) return;
      const bool locked = gate().lock.holder.load() != 0;
      if (locked && stage.trial.point() % 4 != 0) return;  // Each such try takes 20 ms.
      EXPECT_EQ(cache.try_find(keys.back()).has_value(), !locked);
    };
    stage.play(
        [&] {
          const hop::Pool pool = stage.open();
          operation(pool, Notes(pool, name));
        },
        meanwhile);
  }

  /// The victim keeps its note, so that it has steps at which the put has returned.
  void play_put(const std::string& at, std::size_t padding = 0) {
    play([&](const hop::Pool& pool, const Notes& own) {
      Note note = Note::make(pool, victims, padding);
      note.second = pool.acquire(anchor_handle);
      stage.trial.watch([&] {
        own.put(at, note);
        stage.trial.mark() = 1;
        note.first.reset();
      });
    });
  }

  void expect_kept(std::size_t first) const {
    for (std::size_t id = first; id < keys.size(); ++id) EXPECT_EQ(id_at(keys[id]), id);
  }

  /// A put is all or nothing. Only the allocations beside a stopped victim may evict its entry.
  void expect_put(const std::string& at, std::optional<std::uint64_t> before = {}) const {
    const std::optional<std::uint64_t> id = id_at(at);
    if (stage.trial.mark() == 0) {
      EXPECT_TRUE(!id || id == victims || id == before);
    } else if (stage.trial.fate() == Fate::stopped) {
      EXPECT_TRUE(!id || id == victims);
    } else {
      EXPECT_EQ(id, victims) << "a put that had returned was lost";
    }
  }

  void finish() {
    cache.put("last", Note::make(stage.pool, 99));
    EXPECT_EQ(id_at("last"), 99U);
    check_at_rest(stage.pool);
    hop::remove_cache(stage.pool, name);
    for (const Note& note : held) note.check();
  }

  Stage& stage;
  Notes cache;
  hop::Buffer anchor = stamped(stage.pool.allocate(100), 2 * victims + 1);
  hop::Handle anchor_handle = anchor.handle();
  std::vector<std::string> keys;
  std::vector<Note> held;
};

CRASH_TEST(CrashCache, Open) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(Notes(pool, name, {.capacity = 9000})); });
  });
  Shelf shelf(stage, 1, {.capacity = 9000});
  shelf.expect_kept(0);
  shelf.finish();
}

CRASH_TEST(CrashCache, PutTheFirstEntry) {
  Shelf shelf(stage, 0);
  const std::string key = shelf.key(0);
  shelf.play_put(key, Note::spills);
  shelf.expect_put(key);
  shelf.finish();
}

CRASH_TEST(CrashCache, Replace, .unnoticed = true) {
  Shelf shelf(stage, 3);
  shelf.play_put(shelf.keys[0]);
  shelf.expect_put(shelf.keys[0], 0);
  shelf.expect_kept(1);
  shelf.finish();
}

CRASH_TEST(CrashCache, PutThatEvicts) {
  Shelf shelf(stage, 3, {.capacity = 3 * note_bytes});
  const std::string key = shelf.key(3);
  shelf.play_put(key);
  shelf.expect_put(key);
  shelf.expect_kept(1);
  shelf.finish();
}

CRASH_TEST(CrashCache, PutThatGrowsTheTables) {
  Shelf shelf(stage, 0);
  const Note same = Note::make(stage.pool, 7);
  for (std::uint64_t id = 0; id < 16; ++id) shelf.cache.put(shelf.key(id), same);
  const std::string key = shelf.key(16);
  shelf.play_put(key);
  shelf.expect_put(key);
  for (std::uint64_t id = 0; id < 16; ++id) EXPECT_EQ(shelf.id_at(shelf.key(id)), 7U);
  shelf.finish();
}

CRASH_TEST(CrashCache, Find, .unnoticed = true) {
  Shelf shelf(stage, 2);
  shelf.cache.put(shelf.keys[0], shelf.held[0] = Note::make(stage.pool, 0, Note::spills));
  shelf.play([&](const hop::Pool&, const Notes& own) {
    stage.trial.watch([&] {
      for (const std::string& key : shelf.keys) own.find(key).value().check();
    });
  });
  shelf.expect_kept(0);
  shelf.finish();
}

CRASH_TEST(CrashCache, EvictForAnAllocation, .unnoticed = true) {
  Shelf shelf(stage, 2, {.capacity = 200 * support::kib});
  shelf.cache.put(shelf.key(2), Note::make(stage.pool, 2, 0, 150 * support::kib));
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.try_allocate(150 * support::kib)); });
  });
  shelf.expect_kept(0);
  EXPECT_TRUE(stage.pool.try_allocate(150 * support::kib, support::patience()));
  shelf.finish();
}

CRASH_TEST(CrashCache, ClearARangeForAnAllocation, .unnoticed = true) {
  Shelf shelf(stage, 0, {.capacity = 240 * support::kib});
  for (std::uint32_t id = 0; id < 4; ++id) {
    shelf.cache.put(shelf.key(id), Note::make(stage.pool, id, 0, 50 * support::kib));
  }
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.try_allocate(220 * support::kib)); });
  });
  EXPECT_TRUE(stage.pool.try_allocate(220 * support::kib, support::patience()));
  shelf.finish();
}

CRASH_TEST(CrashCache, Remove) {
  Shelf shelf(stage, 1);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { hop::remove_cache(pool, name); });
  });
  const bool removed =
      throws(hop::Errc::closed, [&] { EXPECT_EQ(shelf.id_at(shelf.keys[0]).value_or(0), 0U); });
  EXPECT_TRUE(removed || stage.trial.died());
  shelf.cache = Notes(stage.pool, name);
  shelf.finish();
}

/// Whatever becomes of the one that computes, the one that waits gets a value.
CRASH_TEST(CrashCache, ComputeWhileAnotherWaits, .concurrent = true) {
  enum : std::uint8_t { computing = 1, asking, asleep };
  Shelf shelf(stage, 1);
  const std::string key = shelf.key(1);
  const auto ask = [&] {
    const hop::Pool pool = stage.open();
    const Notes own(pool, name);
    if (stage.trial.mark() == computing) stage.trial.mark() = asking;
    const std::uint64_t id = own.find_or_compute(key, [&] { return Note::make(pool, 1); }).check();
    if (stage.trial.fate() == Fate::spared || stage.trial.fate() == Fate::stopped) {
      EXPECT_EQ(id, victims) << "a living process's value was computed again";
    }
  };
  std::optional<support::Child> waiter;
  const auto start_waiter = [&] {
    if (stage.trial.mark() != computing) return;
    waiter.emplace(ask);
    EXPECT_TRUE(support::eventually([&] {
      return stage.trial.mark() == asking && support::process_state(waiter->pid()) == 'S';
    }));
    stage.trial.mark() = asleep;
  };
  stage.trial.play(
      [&] {
        const hop::Pool pool = stage.open();
        const auto compute = [&] {
          stage.trial.mark() = computing;
          EXPECT_TRUE(support::eventually([&] { return stage.trial.mark() == asleep; }));
          return Note::make(pool, victims);
        };
        const Notes own(pool, name);
        stage.trial.watch([&] { EXPECT_EQ(own.find_or_compute(key, compute).check(), victims); });
      },
      [] {}, start_waiter);
  if (!waiter) waiter.emplace(ask);
  waiter->join();
  shelf.expect_kept(0);
  shelf.finish();
}

CRASH_TEST(CrashRepair, CacheAfterHalfAnErase, .unnoticed = true) {
  Shelf shelf(stage, 3);
  kill_when([&] { return shelf.gate().entries.load() == 2; },
            [&] { Notes(stage.open(), name).erase(shelf.keys[0]); });
  const hop::detail::Participants& participants =
      hop::detail::attachment_of(stage.pool).participants;
  participants.probe_all();
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.stats()); });
  });
  EXPECT_FALSE(shelf.id_at(shelf.keys[0]));
  shelf.expect_kept(1);
  shelf.finish();
}

}  // namespace crash::caching
