// Broadcasting and subscribing, the end of topics and temporary channels, and wait sets.

#include <deque>
#include <tensorhop/broadcast.hpp>
#include <tensorhop/wait_set.hpp>

#include "crash/stage.hpp"

namespace crash {
namespace {

namespace topics {

using Ids = std::vector<std::uint64_t>;
using Keys = std::vector<std::uint64_t>;

constexpr const char* name = "frames";
constexpr std::uint64_t victims_note = 50;
constexpr hop::SubscribeOptions latest{.depth = 1, .when_full = hop::WhenFull::drop_oldest};

Ids drain(hop::Subscriber<Note>& subscriber) {
  Ids ids;
  while (const std::optional<Note> note = subscriber.try_receive()) ids.push_back(note->check());
  return ids;
}

/// The victim's send pushes an older note out of the history, and out of one subscriber's queue.
void sending(Stage& stage, std::size_t padding) {
  hop::Broadcaster<Note> out(stage.pool, name, {.history = 1});
  hop::Subscriber<Note> preview(stage.pool, name, latest);
  hop::Subscriber<Note> first(stage.pool, name);
  hop::Subscriber<Note> second(stage.pool, name);
  out.send(Note::make(stage.pool, 1));
  Ids early = drain(first);
  ASSERT_EQ(drain(second), early);
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Broadcaster<Note> own(pool, name);
        hop::Buffer last = pool.allocate(1);
        Note note = Note::make(pool, victims_note, padding);
        stage.trial.watch([&] {
          own.send(std::move(note));
          stage.trial.mark() = 1;
          last.reset();  // steps at which the send has returned
        });
      },
      [&] {
        without_waiting([&] { std::ranges::copy(drain(first), std::back_inserter(early)); });
      });
  // One subscriber looks before any repair of the topic, and the others after it.
  std::ranges::copy(drain(first), std::back_inserter(early));
  const bool reached = early.size() == 2;
  EXPECT_TRUE(reached || stage.trial.mark() == 0) << "a send that had returned was lost";
  ASSERT_TRUE(out.try_send(Note::make(stage.pool, 2), support::patience()));
  EXPECT_EQ(drain(first), Ids{2});
  EXPECT_EQ(drain(second), (reached ? Ids{victims_note, 2} : Ids{2}));
  EXPECT_EQ(drain(preview), Ids{2});
  EXPECT_EQ(preview.missed(), reached ? 2U : 1U);
}

/// The victim receives a note that `sharers` others have received, and releases it. If it is not
/// the `last`, one more subscriber has yet to receive it.
void receiving(Stage& stage, const hop::SubscribeOptions& options, std::size_t sharers, bool last) {
  hop::Broadcaster<Note> out(stage.pool, name);
  std::deque<hop::Subscriber<Note>> others;
  if (!last) others.emplace_back(stage.pool, name);
  Ids sent{1};
  const auto send_more = [&] {
    for (int count = 0; count < 3; ++count) {
      sent.push_back(sent.size() + 1);
      without_waiting([&] { EXPECT_TRUE(out.try_send(Note::make(stage.pool, sent.back()))); });
    }
  };
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Subscriber<Note> in(pool, name, options);
        std::deque<hop::Subscriber<Note>> earlier;
        while (earlier.size() < sharers) earlier.emplace_back(pool, name, latest);
        hop::Broadcaster<Note>(pool, name).send(Note::make(pool, 1));
        std::vector<Note> shared;
        for (auto& each : earlier) shared.push_back(each.receive().value());
        earlier.clear();
        stage.trial.watch([&] { in.receive().value().check(); });
        for (const Note& note : shared) note.check();
      },
      send_more);
  send_more();
  for (auto& other : others) EXPECT_EQ(drain(other), sent);
  EXPECT_EQ(out.subscribers(), others.size());
}

}  // namespace topics

CRASH_TEST(CrashBroadcast, Send, .unnoticed = true) { topics::sending(stage, 0); }
CRASH_TEST(CrashBroadcast, SendSpilled) { topics::sending(stage, Note::spills); }

// In these, no step of the victim's may make an allocation or a send wait.
CRASH_TEST(CrashBroadcast, ReceiveTheLatest) { topics::receiving(stage, topics::latest, 0, false); }
CRASH_TEST(CrashBroadcast, ReceiveTheLatestLast) {
  topics::receiving(stage, topics::latest, 0, true);
}
CRASH_TEST(CrashBroadcast, ReceiveTheLatestInACrowd) {
  topics::receiving(stage, topics::latest, hop::detail::side_leases, false);
}
CRASH_TEST(CrashBroadcast, ReceiveLast) { topics::receiving(stage, {}, 0, true); }

CRASH_TEST(CrashBroadcast, TakeALossySubscribersMessageForItsMemory, .unnoticed = true) {
  using Numbered = std::pair<std::uint64_t, hop::Buffer>;
  hop::Broadcaster<Numbered> out(stage.pool, topics::name);
  hop::Subscriber<Numbered> in(stage.pool, topics::name, {.when_full = hop::WhenFull::drop_oldest});
  constexpr std::size_t bytes = 64 * support::kib;
  std::uint64_t sent = 0;
  while (in.missed() == 0) {
    ++sent;
    out.send({sent, stamped(stage.pool.allocate(bytes), sent)});
  }
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { static_cast<void>(pool.allocate(bytes)); });
  });
  std::uint64_t next = in.missed() + 1;
  EXPECT_TRUE(next > 2 || stage.trial.died());
  for (; const auto message = in.try_receive(); ++next) {
    EXPECT_EQ(message->first, next);
    check_stamp(message->second, next);
  }
  EXPECT_EQ(next, sent + 1);
}

CRASH_TEST(CrashBroadcast, SubscribeWithALongQueueAndLeave, .unnoticed = true) {
  hop::Broadcaster<Note> out(stage.pool, topics::name, {.history = 1});
  hop::Subscriber<Note> other(stage.pool, topics::name);
  out.send(Note::make(stage.pool, 1));
  stage.play([&] {
    const hop::Pool pool = stage.open();
    stage.trial.watch([&] { const hop::Subscriber<Note> in(pool, topics::name, {.depth = 100}); });
  });
  ASSERT_TRUE(out.try_send(Note::make(stage.pool, 2), support::patience()));
  EXPECT_EQ(topics::drain(other), (topics::Ids{1, 2}));
  hop::Subscriber<Note> late(stage.pool, topics::name, {.depth = 100});
  EXPECT_EQ(topics::drain(late), topics::Ids{2});
}

CRASH_TEST(CrashBroadcast, LeaveAsTheLastEndpoint, .unnoticed = true) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    std::optional<hop::Broadcaster<Note>> out(std::in_place, pool, topics::name,
                                              hop::BroadcastOptions{.history = 100});
    out->send(Note::make(pool, 1, Note::spills));
    stage.trial.watch([&] { out.reset(); });
  });
  EXPECT_FALSE(hop::Subscriber<int>(stage.pool, topics::name).try_receive());
}

CRASH_TEST(CrashChannel, LeaveATemporaryOneAsTheLastEndpoint, .unnoticed = true) {
  stage.play([&] {
    const hop::Pool pool = stage.open();
    std::optional<hop::Producer<Note>> out(std::in_place, pool, "replies",
                                           hop::ChannelOptions{.depth = 65, .temporary = true});
    out->send(Note::make(pool, 1, Note::spills));
    stage.trial.watch([&] { out.reset(); });
  });
  EXPECT_FALSE(hop::Consumer<int>(stage.pool, "replies", {.temporary = true}).try_receive());
}

// A sender that dies between its send and its mark leaves the set to find the message by the death.
CRASH_TEST(CrashWaitSet, SendToAWatchedSubscriber, .unnoticed = true) {
  const hop::Broadcaster<int> stays(stage.pool, topics::name);
  hop::Subscriber<int> in(stage.pool, topics::name);
  hop::WaitSet set(stage.pool);
  set.add(in, 7);
  ASSERT_EQ(set.try_wait(), topics::Keys{});
  stage.play([&] {
    hop::Broadcaster<int> out(stage.open(), topics::name);
    stage.trial.watch([&] { out.send(1); });
  });
  if (in.size() != 0) {
    EXPECT_EQ(set.try_wait(support::patience()), topics::Keys{7});
    EXPECT_EQ(in.try_receive(), 1);
  }
  EXPECT_EQ(set.try_wait(), topics::Keys{});
}

// Whatever becomes of one sender, its message is heard, and the next sender's at once.
CRASH_TEST(CrashWaitSet, KnockOnADescriptor, .unnoticed = true, .concurrent = true) {
  hop::Producer<int> first(stage.pool, "first", {.temporary = true});
  hop::Producer<int> second(stage.pool, "second", {.temporary = true});
  hop::Consumer<int> in(stage.pool, "first", {.temporary = true});
  hop::Consumer<int> other(stage.pool, "second", {.temporary = true});
  hop::WaitSet set(stage.pool);
  set.add(in, 1);
  set.add(other, 2);
  const int descriptor = set.fd();
  ASSERT_EQ(set.try_wait(), topics::Keys{});
  const auto hears_the_other = [&] {
    second.send(2);
    EXPECT_TRUE(support::becomes_readable(descriptor, std::chrono::milliseconds(0)));
    EXPECT_EQ(other.try_receive(), 2);
  };
  stage.play(
      [&] {
        hop::Producer<int> out(stage.open(), "first", {.temporary = true});
        stage.trial.watch([&] { out.send(1); });
      },
      hears_the_other);
  if (in.size() != 0) {
    EXPECT_TRUE(support::becomes_readable(descriptor, support::patience()));
    EXPECT_EQ(in.try_receive(), 1);
  }
  EXPECT_EQ(set.try_wait(), topics::Keys{});
  hears_the_other();
}

// The next selector gets the ready set of one that died with a knock that it had not answered.
CRASH_TEST(CrashWaitSet, OpenAnswerAndCloseADescriptor, .unnoticed = true, .concurrent = true) {
  hop::Producer<int> out(stage.pool, Stage::channel);
  hop::Consumer<int> in(stage.pool, Stage::channel);
  out.send(1);
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Consumer<int> own(pool, Stage::channel);
        stage.trial.watch([&] {
          hop::WaitSet its(pool);
          static_cast<void>(its.fd());
          its.add(own, 1);
          EXPECT_EQ(its.wait(), topics::Keys{1});
        });
      },
      [] {});
  EXPECT_EQ(in.try_receive(), 1);
  hop::detail::attachment_of(stage.pool).participants.probe_all();
  hop::WaitSet set(stage.pool);
  set.add(in, 7);
  const int descriptor = set.fd();
  EXPECT_EQ(set.try_wait(), topics::Keys{});
  out.send(2);
  EXPECT_TRUE(support::becomes_readable(descriptor, std::chrono::milliseconds(0)));
  EXPECT_EQ(in.try_receive(), 2);
}

CRASH_TEST(CrashWaitSet, AddWaitAndLeave, .unnoticed = true) {
  hop::Broadcaster<int> out(stage.pool, topics::name, {.history = 1});
  hop::Subscriber<int> in(stage.pool, topics::name);
  hop::WaitSet set(stage.pool);
  set.add(in, 7);
  const auto wakes_the_survivor = [&] {
    EXPECT_EQ(set.try_wait(), topics::Keys{});
    without_waiting([&] { out.send(1); });
    EXPECT_EQ(set.try_wait(), topics::Keys{7});
    EXPECT_EQ(in.try_receive(), 1);
  };
  wakes_the_survivor();
  stage.play(
      [&] {
        const hop::Pool pool = stage.open();
        hop::Subscriber<int> own(pool, topics::name);
        stage.trial.watch([&] {
          hop::WaitSet its(pool);
          its.add(own, 1);
          EXPECT_EQ(its.wait(), topics::Keys{1});
        });
      },
      wakes_the_survivor);
  wakes_the_survivor();
}

}  // namespace
}  // namespace crash
