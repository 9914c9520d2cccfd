// Kills and stops at each step of the queue under Python's stand-ins for `multiprocessing`.

#include <tensorhop/detail/mailbox/mailbox.hpp>
#include <tensorhop/detail/mailbox/reserve.hpp>

#include "crash/stage.hpp"

namespace crash {
namespace {

using hop::detail::Enclosed;
using hop::detail::MailboxHead;

/// A mailbox whose letters are `Note`s. A note's id is its tag.
class Letters {
 public:
  static constexpr std::size_t reader = 3;

  /// A message of this many bytes makes the log give pages back when it is taken.
  static constexpr std::size_t long_text = 600 * support::kib;

  const std::chrono::nanoseconds patience = support::patience();

  explicit Letters(const hop::Pool& pool) : mailbox_(&hop::detail::attachment_of(pool), 0, 0) {
    EXPECT_TRUE(mailbox_.need_keeper(hop::detail::attachment_of(pool), true));
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.start_bell(deadline), true);
  }

  [[nodiscard]] MailboxHead& head() const { return mailbox_.head(); }
  [[nodiscard]] const hop::detail::Mailbox& mailbox() const { return mailbox_; }

  /// The note's padding goes as a part in the log. `second_is_value` lets any reader take it.
  void put(const hop::Pool& pool, const Note& note, bool second_is_value = false) const {
    const auto share = [&](const hop::Buffer& buffer) {
      return Enclosed::share(hop::detail::attachment_of(pool), Enclosed::block_of(buffer),
                             buffer.size());
    };
    Enclosed first = share(note.first);
    Enclosed second = share(note.second);
    hop::detail::Posting letter(note.id, "text");
    letter.enclose(first, true);
    letter.enclose(note.padding);
    letter.enclose(second, second_is_value);
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.put(letter, false, deadline), true);
  }

  std::optional<Note> get(const hop::Pool& pool, std::optional<std::size_t> as = {}) const {
    hop::detail::Letter letter;
    hop::detail::Deadline at_once(hop::detail::over);
    const auto found =
        mailbox_.get(&hop::detail::attachment_of(pool), nullptr, as, letter, at_once);
    EXPECT_TRUE(found.has_value()) << "the mutex is held";
    look();
    if (found != true) return std::nullopt;
    EXPECT_EQ(letter.bytes, "text");
    last_tag = letter.tag;
    const Enclosed& padding = letter.parts.at(1).bytes;
    return Note{letter.tag & ~hop::detail::Envelope::withdrawn, 0,
                std::move(letter.parts.at(0).bytes).to_buffer(),
                std::move(letter.parts.at(2).bytes).to_buffer(),
                std::string(padding.heap(), padding.size())};
  }

  mutable std::uint64_t last_tag = 0;

  /// Returns false if every letter had been finished.
  bool finish_one() const {
    bool counted = false;
    hop::detail::Deadline deadline(patience);
    EXPECT_EQ(mailbox_.count_unfinished(false, counted, deadline), true);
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
  // After this, the first letter is written through the mapping, and the second through the file.
  letters.put(stage.pool, Note::make(stage.pool, 8));
  EXPECT_EQ(letters.drain(stage.pool), Tags({8}));
  EXPECT_NE(letters.head().written.load(), 0U);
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

CRASH_TEST(CrashMailbox, GetFromOutsideThePool, .unnoticed = true) {
  const Letters letters(stage.pool);
  for (const std::uint64_t id : {1U, 2U}) letters.put(stage.pool, Note::make(stage.pool, id), true);
  const hop::detail::File& file = hop::detail::attachment_of(stage.pool).region.file();
  stage.play(
      [&] {
        stage.trial.watch([&] {
          hop::detail::Letter letter;
          hop::detail::Deadline deadline(letters.patience);
          EXPECT_EQ(letters.mailbox().get(nullptr, &file, {}, letter, deadline), true);
          EXPECT_NE(letter.parts.at(0).bytes.heap(), nullptr);
          stage.trial.mark() = 1;
        });
      },
      [&] { letters.look(); });
  const Tags got = letters.drain(stage.pool);
  EXPECT_TRUE(got == Tags({2}) || (got == Tags({1, 2}) && stage.trial.mark() == 0));
}

CRASH_TEST(CrashMailbox, Recall, .unnoticed = true) {
  const Letters letters(stage.pool);
  hop::detail::BlockId block = 0;
  {
    const Note note = Note::make(stage.pool, 1);
    block = Enclosed::block_of(note.first);
    letters.put(stage.pool, note);
  }
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] {
          std::vector<Enclosed> recalled;  // more than a block has side leases for
          while (recalled.size() <= hop::detail::side_leases) {
            recalled.push_back(
                letters.mailbox().recall(hop::detail::attachment_of(pool), 0, block, 1).value());
          }
        });
      },
      [&] { letters.look(); });
  EXPECT_EQ(letters.drain(stage.pool), Tags({1}));
  EXPECT_FALSE(letters.mailbox().recall(hop::detail::attachment_of(stage.pool), 0, block, 1));
}

CRASH_TEST(CrashMailbox, Withdraw, .unnoticed = true) {
  const Letters letters(stage.pool);
  for (const std::uint64_t id : {1U, 2U, 3U}) letters.put(stage.pool, Note::make(stage.pool, id));
  stage.play(
      [&] {
        stage.trial.watch([&] {
          hop::detail::Deadline deadline(letters.patience);
          EXPECT_EQ(letters.mailbox().withdraw({1, 3}, deadline), true);
          stage.trial.mark() = 1;
        });
      },
      [&] { letters.look(); });
  for (const std::uint64_t id : {1U, 2U, 3U}) {
    EXPECT_EQ(letters.get(stage.pool).value().check(), id);
    const bool is_withdrawn = letters.last_tag != id;
    EXPECT_TRUE(id == 2 ? !is_withdrawn : is_withdrawn || stage.trial.mark() == 0);
  }
}

CRASH_TEST(CrashMailbox, Shed, .unnoticed = true) {
  using hop::detail::cold_reserve;
  const hop::detail::AttachmentRef lean = hop::detail::create_lean();
  const std::string address =
      hop::detail::Access::make<hop::Pool>(hop::detail::AttachmentRef(lean)).address();
  const std::optional<Enclosed> kept = Enclosed::allocate(*lean, 1);
  hop::detail::transfer(lean->region.file(), "x", 1, kept.value().place(), ::pwrite);
  ASSERT_TRUE(Enclosed::allocate(*lean, 2 * cold_reserve));
  stage.play([&] {
    const hop::Pool pool = hop::Pool::open(address);
    stage.trial.watch([&] { hop::detail::shed(hop::detail::attachment_of(pool)); });
  });
  lean->participants.probe_all();
  lean->header().reserve.since.store(0);  // as if a warm spell had passed
  EXPECT_FALSE(hop::detail::shed(*lean));
  EXPECT_LE(lean->region.file().committed_bytes(), cold_reserve);
  EXPECT_GE(lean->region.file().committed_bytes(), hop::detail::spared_front - (2 << 20));
  EXPECT_EQ(*Enclosed::copied_from(lean->region.file(), kept.value().place(), 1).heap(), 'x');
  EXPECT_EQ(lean->region.payload(), nullptr);
}

}  // namespace
}  // namespace crash
