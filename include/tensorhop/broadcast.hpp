#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <memory>
#include <optional>
#include <string_view>
#include <tensorhop/detail/channel/topic_ends.hpp>
#include <tensorhop/detail/channel/typed.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

/// What a send does when a subscriber's queue is full. With `block` it waits. With `drop_oldest` it
/// drops that subscriber's oldest message, and the unread messages also give way to an allocation
/// that finds the pool full.
enum class WhenFull { block, drop_oldest };

/// The options of a topic, as a `Broadcaster` gives them.
struct BroadcastOptions {
  /// How many earlier messages a new subscriber gets. A topic keeps the most that is asked for.
  std::size_t history = 0;
  /// How many broadcasters must `close()` to end the stream. The default is 1, and it works as
  /// `ChannelOptions::producers` does.
  std::optional<std::size_t> broadcasters{};
};

/// The options of one `Subscriber`.
struct SubscribeOptions {
  /// How many messages this subscriber may be behind.
  std::size_t depth = 64;
  /// What a send does once it is that far behind.
  WhenFull when_full = WhenFull::block;
};

/// Sends each message to every subscriber of a topic, with no copy. It can be moved, and threads
/// may share it. Its destructor only detaches: without `close()`, subscribers see a loss and not
/// the end.
template <Message T>
class Broadcaster {
 public:
  /// Opens or creates the topic, which lasts until its last endpoint has gone. Throws
  /// `type_mismatch`, `incompatible`, or `closed` if its stream has ended.
  Broadcaster(const Pool& pool, std::string_view topic, const BroadcastOptions& options = {})
      : end_(std::make_unique<detail::BroadcastingEnd>(detail::attachment_of(pool), topic,
                                                       detail::signature_of<T>(), options.history,
                                                       options.broadcasters)) {}

  /// Waits until each `block` subscriber has room, and then gives the message to all or, if it
  /// throws, to none. With no subscriber it succeeds. Throws `closed` after `close()`.
  void send(T&& message) { detail::send_moved(detail::checked(end_), message, nullptr); }

  /// The same, but the sender keeps its tensors, which are read-only from then on.
  void send(const T& message) { detail::send_shared(detail::checked(end_), message, nullptr); }

  /// Like `send`, but returns false if the wait runs out. The message is then untouched, and nobody
  /// has it.
  [[nodiscard]] bool try_send(T&& message, const Wait& wait = {}) {
    return detail::send_moved(detail::checked(end_), message, &wait);
  }
  [[nodiscard]] bool try_send(const T& message, const Wait& wait = {}) {
    return detail::send_shared(detail::checked(end_), message, &wait);
  }

  /// Says which subscriber makes a send wait, for a log. It is empty if none does.
  [[nodiscard]] std::string held_up_by() const { return detail::checked(end_).held_up_by(); }

  /// Says that this broadcaster has finished. It never waits, and a second call does nothing.
  void close() { detail::checked(end_).close(); }

  /// How many subscribers the topic has now.
  [[nodiscard]] std::size_t subscribers() const { return detail::checked(end_).subscribers(); }

  /// Waits until the topic has at least this many subscribers. Throws `closed` after `close()`.
  void wait_for_subscribers(std::size_t count) {
    static_cast<void>(try_wait_for_subscribers(count, Wait::unlimited()));
  }
  /// The same, but returns false if the wait runs out.
  [[nodiscard]] bool try_wait_for_subscribers(std::size_t count, const Wait& wait = {}) {
    detail::Deadline deadline(wait);
    return detail::checked(end_).wait_for_subscribers(count, deadline);
  }

 private:
  friend struct detail::Access;
  [[nodiscard]] detail::BroadcastingEnd& source() const { return detail::checked(end_); }

  std::unique_ptr<detail::BroadcastingEnd> end_;
};

/// Gets every message of a topic from now on, with read-only tensors. All subscribers see one
/// order. It can be moved. Threads may share it, and each message then goes to one of them.
template <Message T>
class Subscriber {
 public:
  /// Opens or creates the topic. Throws `type_mismatch`.
  Subscriber(const Pool& pool, std::string_view topic, const SubscribeOptions& options = {})
      : end_(std::make_unique<detail::SubscribingEnd>(detail::attachment_of(pool), topic,
                                                      detail::signature_of<T>(), options.depth,
                                                      options.when_full == WhenFull::drop_oldest)) {
  }

  /// Waits for a message; empty at the clean end of the stream. Once its queue is drained, throws
  /// `peer_lost` if no broadcaster is attached and one left without closing. If one died or
  /// failed and another has opened since, it throws that once, and the stream then goes on.
  [[nodiscard]] Received<T> receive() { return detail::receive<T>(detail::checked(end_), nullptr); }

  /// Like `receive`, but also empty when the wait runs out; `done()` tells which.
  [[nodiscard]] Received<T> try_receive(const Wait& wait = {}) {
    return detail::receive<T>(detail::checked(end_), &wait);
  }

  /// After `peer_lost`: waits go on until another broadcaster has come, and do not throw again.
  /// Before it: the next loss is not reported if a broadcaster has replaced it.
  void expect_replacement() { detail::checked(end_).expect_replacement(); }

  /// Whether the stream has ended cleanly, and this subscriber's queue is drained.
  [[nodiscard]] bool done() const { return detail::checked(end_).done(); }

  /// How many messages are queued for it.
  [[nodiscard]] std::size_t size() const { return detail::checked(end_).size(); }

  /// How many messages have been dropped for it so far.
  [[nodiscard]] std::uint64_t missed() const { return detail::checked(end_).missed(); }

 private:
  friend struct detail::Access;
  [[nodiscard]] detail::Source& source() const { return detail::checked(end_); }

  std::unique_ptr<detail::SubscribingEnd> end_;
};

}  // namespace tensorhop

#endif  // C++20
