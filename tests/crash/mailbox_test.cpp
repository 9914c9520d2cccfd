// Kills and stops at each step of the queue under Python's stand-ins for `multiprocessing`.

#include <tensorhop/detail/mailbox/mailbox.hpp>

#include "crash/stage.hpp"

namespace crash {
namespace {

using hop::detail::MailboxHead;

// Processes that share a mailbox must agree on these.
static_assert(offsetof(MailboxHead, arrived) == 64 && offsetof(MailboxHead, states) == 112 &&
              offsetof(MailboxHead, current) == 192 && offsetof(MailboxHead, max_count) == 200 &&
              offsetof(MailboxHead, pool) == 232 && offsetof(MailboxHead, keeper) == 248 &&
              offsetof(MailboxHead, polled) == 256 && offsetof(MailboxHead, taken) == 264);
static_assert(offsetof(hop::detail::Enclosure, lease) == 8 &&
              offsetof(hop::detail::Envelope, enclosures) == 16 &&
              offsetof(hop::detail::LogState, count) == 16);

/// A mailbox whose letters are `Note`s. A note's id is its tag.
class Letters {
 public:
  static constexpr std::size_t reader = 3;

  /// A message of this many bytes makes the log give pages back when it is taken.
  static constexpr std::size_t long_text = 600 * support::kib;

  const std::chrono::nanoseconds patience = support::patience();

  explicit Letters(const hop::Pool& pool)
      : mailbox_(&hop::detail::attachment_of(pool), false, 0, 0) {
    mailbox_.need_keeper(hop::detail::attachment_of(pool));
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.start_bell(deadline), true);
  }

  [[nodiscard]] MailboxHead& head() const { return mailbox_.head(); }

  void put(const hop::Pool& pool, const Note& note) const {
    hop::detail::Posting letter(
        &hop::detail::attachment_of(pool), note.id, note.padding,
        {{note.first, note.first.size(), true}, {note.second, note.second.size(), false}});
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.put(letter, false, deadline), true);
  }

  std::optional<Note> get(const hop::Pool& pool, std::optional<std::size_t> as = {}) const {
    hop::detail::Letter letter;
    hop::detail::Deadline at_once(hop::detail::over);
    const auto found = mailbox_.get(&hop::detail::attachment_of(pool), as, letter, at_once);
    EXPECT_TRUE(found.has_value()) << "the mutex is held";
    look();
    if (found != true) return std::nullopt;
    return Note{letter.tag, 0, letter.blocks.at(0).buffer, letter.blocks.at(1).buffer,
                letter.bytes};
  }

  /// Returns false if every letter had been finished.
  bool finish_one() const {
    bool counted = false;
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.finish_one(counted, deadline), true);
    return counted;
  }

  /// Takes and checks every message. The keeper must then hold nothing, though it is still alive.
  [[nodiscard]] std::vector<std::uint64_t> drain(const hop::Pool& pool) const {
    look();
    std::vector<std::uint64_t> ids;
    while (const std::optional<Note> note = get(pool)) ids.push_back(note->check());
    hop::detail::attachment_of(pool).leases.for_each_lease(
        [&](hop::detail::LeaseId, hop::detail::Owner owner) {
          EXPECT_NE(owner, head().keeper.load()) << "a lease outlives its message";
        });
    return ids;
  }

  /// The log is either locked by a stopped process, or whole.
  void look() const {
    const hop::detail::Log& log = mailbox_.log();
    const auto is_whole = [&] {
      const bool rings =
          support::becomes_readable(log.bell().descriptor(), std::chrono::milliseconds(0));
      return rings == (log.state().count != 0) && rings == (log.state().weight != 0);
    };
    EXPECT_TRUE(log.locked(hop::detail::over, is_whole).value_or(true));
  }

 private:
  hop::detail::Mailbox mailbox_;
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
            EXPECT_EQ(letters.get(pool, Letters::reader).value().check(), id);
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
  EXPECT_GE(letters.head().taken.at(Letters::reader).load(), gone) << "nobody knows who took it";
}

CRASH_TEST(CrashMailbox, Finish, .unnoticed = true) {
  const Letters letters(stage.pool);
  for (const std::uint64_t id : {1U, 2U}) letters.put(stage.pool, Note::make(stage.pool, id));
  stage.play(
      [&] {
        stage.trial.watch([&] {
          EXPECT_TRUE(letters.finish_one());
          stage.trial.mark() = 1;
        });
      },
      [&] { letters.look(); });
  EXPECT_EQ(letters.drain(stage.pool), Tags({1, 2}));
  std::uint64_t unfinished = 0;
  while (unfinished < 3 && letters.finish_one()) ++unfinished;
  EXPECT_TRUE(unfinished == 1 || (unfinished == 2 && stage.trial.mark() == 0));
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
        stage.trial.watch(
            [&] { EXPECT_EQ(letters.get(pool, Letters::reader).value().check(), 2U); });
      },
      [&] { letters.look(); });
  const Tags got = letters.drain(stage.pool);
  EXPECT_TRUE(got == Tags({2}) ||
              (got.empty() && letters.head().taken.at(Letters::reader).load() == 2));
}

}  // namespace
}  // namespace crash
