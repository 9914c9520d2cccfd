// Opening, sending, receiving, closing and removing, and the repair of a ring's locks.

#include <algorithm>

#include "crash/stage.hpp"

namespace crash {
namespace {

using Ids = std::vector<std::uint64_t>;

constexpr std::uint64_t victims_note = 50;
constexpr std::uint64_t casualtys_note = 60;

/// The survivors' ends of the channel, and what has passed through them.
struct Line {
  explicit Line(Stage& on, const hop::ChannelOptions& options = {})
      : stage(on),
        consumer(stage.pool, Stage::channel, options),
        producer(stage.pool, Stage::channel),
        ring(ring_of(stage.pool, Stage::channel)) {}

  void send(std::size_t padding = 0) {
    sent.push_back(sent.size() + 1);
    ASSERT_TRUE(producer.try_send(Note::make(stage.pool, sent.back(), padding)));
  }

  bool receive() {
    const std::optional<Note> note = consumer.try_receive();
    if (note) received.push_back(note->check());
    return note.has_value();
  }

  void drain() {
    while (receive()) {
    }
  }

  /// Drains the channel. Returns whether a loss was reported, which must happen only once.
  bool hears_of_a_loss() {
    try {
      drain();
      return false;
    } catch (const hop::Error& error) {
      EXPECT_EQ(error.code(), hop::Errc::peer_lost);
      drain();
      return true;
    }
  }

  /// Beside a stopped victim: each side works unless the victim holds its lock.
  void try_both_sides() {
    const bool can_receive = ring.receive_lock.holder.load() == 0 && consumer.size() != 0;
    EXPECT_EQ(receive(), can_receive);
    if (stage.pool_is_locked()) return;
    Note note = Note::make(stage.pool, sent.size() + 1);
    const bool can_send = ring.send_lock.holder.load() == 0;
    EXPECT_EQ(producer.try_send(std::move(note)), can_send);
    if (can_send) sent.push_back(sent.size() + 1);
    if (!can_send) note.check();  // NOLINT(bugprone-use-after-move): it was not sent
  }

  /// Takes a note of somebody else's out of `received`, and returns how often it was there.
  std::size_t take_out(std::uint64_t id) { return std::erase(received, id); }

  /// A producer that died is a loss, and one that closed is not.
  void expect_the_end(bool lost) {
    producer.close();
    if (lost) {
      EXPECT_ERROR(peer_lost, consumer.receive());
    } else {
      EXPECT_FALSE(consumer.receive());
    }
  }

  Stage& stage;
  hop::Consumer<Note> consumer;
  hop::Producer<Note> producer;
  const hop::detail::RingState& ring;
  Ids sent, received;
};

// Sending.

enum class Manner : std::uint8_t { moved, shared, spilled };

void sending(Line& line, Manner manner, bool repairs = false) {
  Stage& stage = line.stage;
  const auto meanwhile = [&] { line.try_both_sides(); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Producer<Note> producer(pool, Stage::channel);
        hop::Buffer last = pool.allocate(1);
        Note note = Note::make(pool, victims_note, manner == Manner::spilled ? Note::spills : 0);
        ASSERT_EQ(line.ring.send_lock.holder.load() != 0, repairs);
        stage.trial.watch([&] {
          if (manner == Manner::shared) {
            producer.send(note);
          } else {
            producer.send(std::move(note));
          }
          stage.trial.mark() = 1;
          last.reset();  // steps at which the send has returned
        });
        if (manner == Manner::shared) note.check();  // NOLINT(bugprone-use-after-move)
        producer.close();
      },
      meanwhile);
  line.send();
  line.drain();
  const std::size_t copies = line.take_out(victims_note);
  EXPECT_LE(copies, 1U);
  EXPECT_GE(copies, stage.trial.mark()) << "a send that had returned was lost";
}

void sending(Stage& stage, Manner manner) {
  Line line(stage, {.depth = 4});
  line.send();
  sending(line, manner);
  EXPECT_EQ(line.received, line.sent);
  line.expect_the_end(stage.trial.died());
}

CRASH_TEST(CrashChannel, Send, .unnoticed = true) { sending(stage, Manner::moved); }
CRASH_TEST(CrashChannel, SendShared, .unnoticed = true) { sending(stage, Manner::shared); }
CRASH_TEST(CrashChannel, SendSpilled, .unnoticed = true) { sending(stage, Manner::spilled); }

/// The victim sends two buffers. `copies` of the second are in the channel already, and four
/// use up its side leases.
void sending_a_pair(Stage& stage, Manner manner, std::size_t copies) {
  using Pair = std::array<hop::Buffer, 2>;
  hop::Consumer<Pair> consumer(stage.pool, Stage::channel);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    hop::Producer<Pair> producer(pool, Stage::channel);
    Pair pair{stamped(pool.allocate(100), 1), stamped(pool.allocate(200), 2)};
    for (std::size_t copy = 0; copy < copies; ++copy) producer.send({hop::Buffer(), pair[1]});
    stage.trial.watch([&] {
      if (manner == Manner::moved) return producer.send(std::move(pair));
      producer.send(pair);
      pair = {};
    });
    producer.close();
  });
  const std::size_t queued = consumer.size();
  EXPECT_TRUE(queued == copies + 1 || (queued == copies && stage.trial.died())) << queued;
  for (std::size_t index = 0; index < queued; ++index) {
    const Pair pair = consumer.receive().value();
    if (index == copies) check_stamp(pair[0], 1);
    check_stamp(pair[1], 2);
  }
}

CRASH_TEST(CrashChannel, PackMoved, .unnoticed = true) { sending_a_pair(stage, Manner::moved, 0); }
CRASH_TEST(CrashChannel, PackShared, .unnoticed = true) {
  sending_a_pair(stage, Manner::shared, 0);
}
CRASH_TEST(CrashChannel, PackAndFindABlockCrowded, .unnoticed = true) {
  sending_a_pair(stage, Manner::shared, 4);
}

CRASH_TEST(CrashChannel, ReleaseTheLastSideLease, .unnoticed = true) {
  hop::Producer<hop::Buffer> producer(stage.pool, Stage::channel);
  const hop::Handle handle = [&] {
    const hop::Buffer buffer = stamped(stage.pool.allocate(100), 1);
    producer.send(buffer);
    return buffer.handle();
  }();
  stage.play([&] {
    const hop::Pool pool = stage.open();
    hop::Buffer share = hop::Consumer<hop::Buffer>(pool, Stage::channel).receive().value();
    check_stamp(share, 1);
    stage.trial.watch([&] { share.reset(); });
  });
  static_cast<void>(stage.pool.stats());
  EXPECT_ERROR(stale_handle, stage.pool.acquire(handle));
}

CRASH_TEST(CrashChannel, WaitToSend, .concurrent = true) {
  Line line(stage, {.depth = 1});
  line.send();
  const auto make_room = [&] { EXPECT_TRUE(!line.received.empty() || line.receive()); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Producer<Note> producer(pool, Stage::channel);
        Note note = Note::make(pool, victims_note);
        stage.trial.watch([&] { producer.send(std::move(note)); });
      },
      {}, make_room);
  line.drain();
  EXPECT_TRUE(line.take_out(victims_note) == 1 || stage.trial.died());
  line.send();
  line.drain();
  EXPECT_EQ(line.received, line.sent);
}

// Receiving.

/// The first `gone` of the notes that were sent went with an earlier death.
void receiving(Line& line, std::uint64_t gone, std::optional<Action> prompt = {}) {
  Stage& stage = line.stage;
  const auto meanwhile = [&] {
    if (gone == 0 && !prompt) line.try_both_sides();
  };
  stage.play(
      [&] {
        hop::Consumer<Note> consumer(stage.open(), Stage::channel);
        ASSERT_EQ(line.ring.receive_lock.holder.load() != 0, gone != 0);
        stage.trial.watch([&] { stage.trial.mark() = consumer.receive().value().check(); });
      },
      meanwhile, prompt);
  // The survivors have received nothing yet, so this counts what the dead had begun to receive.
  if (stage.trial.died()) gone = line.ring.taken.load();
  EXPECT_LE(gone, 2U);
  line.send();
  line.drain();
  Ids expected(line.sent.begin() + static_cast<std::ptrdiff_t>(gone), line.sent.end());
  if (!stage.trial.died()) {
    EXPECT_EQ(std::erase(expected, stage.trial.mark()), 1U);
  }
  EXPECT_EQ(line.received, expected);
  line.expect_the_end(false);
}

void receiving_one_of_three(Stage& stage, std::size_t padding) {
  Line line(stage, {.depth = 8});
  for (int count = 0; count < 3; ++count) line.send(padding);
  receiving(line, 0);
}

CRASH_TEST(CrashChannel, Receive, .unnoticed = true) { receiving_one_of_three(stage, 0); }

CRASH_TEST(CrashChannel, ReceiveSpilled, .unnoticed = true) {
  receiving_one_of_three(stage, Note::spills);
}

CRASH_TEST(CrashChannel, WaitToReceive, .concurrent = true) {
  Line line(stage);
  receiving(line, 0, [&] {
    if (line.sent.empty()) line.send();
  });
}

// Coming and going.

void opening(Stage& stage, const hop::ChannelOptions& options) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { const hop::Producer<Note> producer(pool, Stage::channel, options); });
  });
  Line line(stage, options);
  static_cast<void>(line.hears_of_a_loss());  // unless the victim died before it had joined
  std::size_t depth = 0;
  while (line.producer.try_send(Note{})) ++depth;
  EXPECT_EQ(depth, options.depth.value_or(64));
  while (depth-- > 0) EXPECT_TRUE(line.consumer.try_receive());
  line.send();
  line.drain();
  EXPECT_EQ(line.received, line.sent);
  line.expect_the_end(false);  // the new producer has taken the victim's place
}

CRASH_TEST(CrashChannel, OpenFirst, .unnoticed = true) { opening(stage, {}); }

CRASH_TEST(CrashChannel, OpenWithALargeDepth, .unnoticed = true) {
  const hop::Consumer<Note> earlier(stage.pool, Stage::channel);
  opening(stage, {.depth = 65, .producers = 1});
}

CRASH_TEST(CrashChannel, ReplaceADeadProducer, .unnoticed = true) {
  hop::Consumer<Note> consumer(stage.pool, Stage::channel);
  support::in_child([&] { const hop::Producer<Note> casualty(stage.open(), Stage::channel); });
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { hop::Producer<Note>(pool, Stage::channel).close(); });
  });
  try {
    hop::Producer<Note>(stage.pool, Stage::channel).close();
  } catch (const hop::Error& error) {
    EXPECT_EQ(error.code(), hop::Errc::closed);
  }
  EXPECT_ERROR_SAYING(peer_lost, "opened since", consumer.receive());
  EXPECT_FALSE(consumer.receive());
}

CRASH_TEST(CrashChannel, ReportADeadProducer, .unnoticed = true) {
  hop::Consumer<Note> consumer(stage.pool, Stage::channel);
  support::in_child([&] { const hop::Producer<Note> casualty(stage.open(), Stage::channel); });
  stage.play([&] {
    hop::Consumer<Note> other(stage.open(), Stage::channel);
    stage.trial.watch([&] { EXPECT_ERROR(peer_lost, other.try_receive()); });
  });
  hop::Producer<Note>(stage.pool, Stage::channel).close();
  EXPECT_ERROR_SAYING(peer_lost, "opened since", consumer.receive());
  EXPECT_FALSE(consumer.receive());
}

CRASH_TEST(CrashChannel, OpenAndLeaveAsTheOnlyConsumer, .unnoticed = true) {
  hop::Producer<Note> producer(stage.pool, Stage::channel);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch(
        [&] { const hop::Consumer<Note> consumer(pool, Stage::channel, {.depth = 1}); });
  });
  hop::Consumer<Note>(stage.pool, Stage::channel, {.depth = 1});  // NOLINT(bugprone-unused-raii)
  producer.send(Note::make(stage.pool, 1));
  EXPECT_ERROR(peer_lost, producer.send(Note{}));
  EXPECT_EQ(hop::Consumer<Note>(stage.pool, Stage::channel).receive().value().check(), 1U);
}

CRASH_TEST(CrashChannel, Close, .unnoticed = true) {
  Line line(stage, {.producers = 2});
  const auto close_too = [&] { without_waiting([&] { line.producer.close(); }); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        std::optional<hop::Producer<Note>> producer(std::in_place, pool, Stage::channel);
        producer->send(Note::make(pool, victims_note));
        stage.trial.watch([&] {
          producer->close();
          producer.reset();
        });
      },
      close_too);
  line.drain();
  EXPECT_EQ(line.received, Ids{victims_note});
  line.expect_the_end(false);  // the first step of close() is the one that counts
}

CRASH_TEST(CrashChannel, CloseBesideAStoppedSender) {
  Line line(stage);
  const auto close = [&] { without_waiting([&] { line.producer.close(); }); };
  stage.play(
      [&] {
        hop::Producer<Note> producer(stage.open(), Stage::channel);
        stage.trial.watch([&] { producer.send(Note{}); });
        producer.close();
      },
      close);
  EXPECT_TRUE(stage.trial.died() || line.consumer.receive());
}

CRASH_TEST(CrashChannel, Remove, .unnoticed = true) {
  Line line(stage, {.depth = 65});
  line.send();
  line.send(Note::spills);
  const auto receive = [&] { throws(hop::Errc::closed, [&] { line.receive(); }); };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        stage.trial.watch([&] { hop::remove_channel(pool, Stage::channel); });
      },
      receive);
  const bool removed = throws(hop::Errc::closed, [&] { line.drain(); });
  EXPECT_TRUE(removed || (stage.trial.died() && line.received == line.sent));
  Line again(stage);
  again.send();
  again.drain();
  EXPECT_EQ(again.received, again.sent);
}

// Repair: an earlier process has died with a ring's lock, and the victim is the first to find out.

/// Kills a sender after it has given its leases away, and before or after it has published.
void kill_a_sender(Line& line, bool published) {
  const hop::detail::Shared<hop::detail::Owner>* last_lease = nullptr;
  const auto& slot = line.ring.own_slots[line.ring.tail.load()];
  kill_when(
      [&] {
        if (published) return slot.sequence.load() != 0;
        return last_lease != nullptr && hop::detail::owner::kind_of(last_lease->load()) ==
                                            hop::detail::owner::Kind::anchored;
      },
      [&] {
        const hop::Pool pool = line.stage.open();
        hop::Producer<Note> producer(pool, Stage::channel);
        Note note = Note::make(pool, casualtys_note);
        const auto block = static_cast<hop::detail::BlockId>(note.second.handle().record);
        last_lease = &hop::detail::attachment_of(pool).leases.owner_of(block);
        producer.send(std::move(note));
      });
}

void kill_a_receiver(Line& line) {
  kill_when(
      [&] { return line.ring.taken.load() != 0; },
      [&] { static_cast<void>(hop::Consumer<Note>(line.stage.open(), Stage::channel).receive()); });
}

void sending_after_a_death(Stage& stage, bool published) {
  Line line(stage, {.depth = 8});
  line.send();
  line.consumer.expect_replacement();  // The victim takes the casualty's place.
  kill_a_sender(line, published);
  sending(line, Manner::moved, true);
  EXPECT_EQ(line.take_out(casualtys_note), published ? 1U : 0U);
  EXPECT_EQ(line.received, line.sent);
}

CRASH_TEST(CrashRepair, SendLockBeforePublication, .unnoticed = true) {
  sending_after_a_death(stage, false);
}

CRASH_TEST(CrashRepair, SendLockAfterPublication, .unnoticed = true) {
  sending_after_a_death(stage, true);
}

CRASH_TEST(CrashRepair, ReceiveLock, .unnoticed = true) {
  Line line(stage);
  for (int count = 0; count < 3; ++count) line.send();
  kill_a_receiver(line);
  receiving(line, 1);
}

CRASH_TEST(CrashRepair, SweepOfBothRingLocks, .unnoticed = true) {
  Line line(stage);
  line.send();
  line.send();
  kill_a_sender(line, false);
  kill_a_receiver(line);
  stage.play([&] {
    const hop::Pool pool = stage.open();
    ASSERT_TRUE(line.ring.send_lock.holder.load() != 0 &&
                line.ring.receive_lock.holder.load() != 0);
    stage.trial.watch([&] { static_cast<void>(pool.stats()); });
  });
  line.send();
  line.drain();
  EXPECT_EQ(line.received, (Ids{2, 3}));
}

}  // namespace
}  // namespace crash
