// Kills and stops at each step of the queue under Python's stand-ins for `multiprocessing`.

#include "../../python/src/stand_ins/keeper.hpp"
#include "../../python/src/stand_ins/log.hpp"
#include "crash/stage.hpp"

namespace crash {
namespace {

/// Uses a log as the extension's `Mailbox` does. A message is a `Note`, and its id is its tag.
class Letters {
 public:
  static constexpr std::size_t seat = 3;

  /// A message of this many bytes makes the log give pages back when it is taken.
  static constexpr std::size_t long_text = 600 * support::kib;

  explicit Letters(const hop::Pool& pool)
      : log_(hop::python::Log::create()),
        token_(hop::detail::attachment_of(pool).region.file().reopen()) {
    const hop::detail::Attachment& inside = hop::detail::attachment_of(pool);
    head().keeper.store(
        hop::python::enter_keeper(inside, inside.participants.lock_new_byte(token_)));
    locked(pool, [&] { log_.poll(); });
  }

  [[nodiscard]] hop::python::MailboxHead& head() const { return log_.head(); }

  void put(const hop::Pool& pool, const Note& note) const {
    const hop::detail::Attachment& inside = hop::detail::attachment_of(pool);
    std::vector<hop::python::Ticket> tickets;
    for (const hop::Buffer* buffer : {&note.first, &note.second}) {
      const auto block = static_cast<hop::detail::BlockId>(buffer->handle().record);
      const hop::detail::PoolLock lock(inside);
      inside.make_room_for_leases(1);
      tickets.push_back({buffer->size(), inside.leases.add_lease(block, inside.self()), 0});
    }
    const hop::python::Envelope envelope{note.id, 1, tickets.size(), note.padding.size()};
    locked(pool, [&] { log_.append(&inside, envelope, tickets, note.padding); });
    head().arrived.notify_one();
  }

  std::optional<Note> get(const hop::Pool& pool, std::optional<std::size_t> as = {}) const {
    std::optional<Note> note;
    locked(pool, [&] {
      EXPECT_EQ(bell_rings(), log_.state().count != 0);
      EXPECT_EQ(log_.state().weight, log_.state().count);
      if (log_.state().count == 0) return;
      std::vector<hop::python::Ticket> tickets;
      std::string text;
      const hop::python::Envelope envelope = log_.read(log_.state().first, tickets, &text);
      const auto buffers = log_.take(&hop::detail::attachment_of(pool), envelope, tickets, as);
      note = Note{envelope.tag, 0, buffers.at(0), buffers.at(1), text};
    });
    return note;
  }

  /// Takes and checks every message. The keeper must then hold nothing, though it is still alive.
  [[nodiscard]] std::vector<std::uint64_t> drain(const hop::Pool& pool) const {
    std::vector<std::uint64_t> ids;
    while (const std::optional<Note> note = get(pool)) ids.push_back(note->check());
    hop::detail::attachment_of(pool).leases.for_each_lease(
        [&](hop::detail::LeaseId, hop::detail::Owner owner) {
          EXPECT_NE(owner, head().keeper.load()) << "a lease outlives its message";
        });
    return ids;
  }

  /// Beside a stopped process, the log is either locked or whole.
  void look() const {
    auto is_whole = [&] { return bell_rings() == (log_.state().count != 0); };
    EXPECT_TRUE(log_.at_once(is_whole).value_or(true));
  }

 private:
  void locked(const hop::Pool& pool, Action work) const {
    auto attempt = [&] {
      log_.settle(hop::detail::attachment_of(pool));
      work();
      return true;
    };
    EXPECT_TRUE(log_.within(support::patience(), head().finished, attempt));
  }

  [[nodiscard]] bool bell_rings() const {
    return support::becomes_readable(log_.bell().descriptor(), std::chrono::milliseconds(0));
  }

  hop::python::Log log_;
  hop::detail::File token_;
};

using Tags = std::vector<std::uint64_t>;

CRASH_TEST(CrashMailbox, Put, .unnoticed = true) {
  const Letters letters(stage.pool);
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        const std::array notes{Note::make(pool, 1), Note::make(pool, 2, Note::spills)};
        stage.trial.watch([&] {
          for (const Note& note : notes) {
            letters.put(pool, note);
            stage.trial.mark() = note.id;
          }
        });
      },
      [&] { letters.look(); });
  letters.put(stage.pool, Note::make(stage.pool, 9));
  const Tags got = letters.drain(stage.pool);
  EXPECT_TRUE(got == Tags({9}) || got == Tags({1, 9}) || got == Tags({1, 2, 9}));
  EXPECT_GT(got.size(), stage.trial.mark()) << "a message was lost after its put had returned";
}

CRASH_TEST(CrashMailbox, Get, .unnoticed = true) {
  const Letters letters(stage.pool);
  for (const std::uint64_t id : {1U, 2U}) {
    letters.put(stage.pool, Note::make(stage.pool, id, Letters::long_text));
  }
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] {
          for (const std::uint64_t id : {1U, 2U}) {
            EXPECT_EQ(letters.get(pool, Letters::seat).value().check(), id);
            stage.trial.mark() = id;
          }
        });
      },
      [&] { letters.look(); });
  letters.put(stage.pool, Note::make(stage.pool, 9));
  const Tags got = letters.drain(stage.pool);
  EXPECT_TRUE(got == Tags({9}) || got == Tags({2, 9}) || got == Tags({1, 2, 9}));
  const std::uint64_t gone = 3 - got.size();
  EXPECT_GE(gone, stage.trial.mark()) << "a message arrived twice";
  EXPECT_GE(letters.head().taken.at(Letters::seat).load(), gone) << "nobody knows who took it";
}

CRASH_TEST(CrashMailbox, Repair, .unnoticed = true) {
  const Letters letters(stage.pool);
  for (const std::uint64_t id : {1U, 2U}) letters.put(stage.pool, Note::make(stage.pool, id));
  const std::uint64_t before = letters.head().current.load();
  kill_when([&] { return letters.head().current.load() != before; },
            [&] { letters.get(stage.open()); });
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] { EXPECT_EQ(letters.get(pool, Letters::seat).value().check(), 2U); });
      },
      [&] { letters.look(); });
  const Tags got = letters.drain(stage.pool);
  EXPECT_TRUE(got == Tags({2}) ||
              (got.empty() && letters.head().taken.at(Letters::seat).load() == 2));
}

}  // namespace
}  // namespace crash
