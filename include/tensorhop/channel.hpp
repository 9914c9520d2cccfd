#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <tensorhop/detail/channel/typed.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

/// The options of a channel. An unset one adopts the channel's. Two explicit values that differ are
/// `incompatible`.
struct ChannelOptions {
  /// How many messages it holds. It is 64, unless some end sets it before the first send.
  std::optional<std::size_t> depth{};
  /// How many producers must `close()` to end the stream. It is 1, unless some end sets it before
  /// the first `close()`.
  std::optional<std::size_t> producers{};
  /// How long this endpoint spins before it sleeps. Unset, it adapts.
  std::optional<std::chrono::nanoseconds> spin{};
  /// Makes the channel go, with its messages, when its last endpoint has left or died. Its ends
  /// then wait for no worker's restart. One endpoint that asks for this is enough.
  bool temporary = false;
};

namespace detail {

template <class T>
std::unique_ptr<Endpoint> open_endpoint(const Pool& pool, std::string_view name, Role role,
                                        const ChannelOptions& options) {
  return std::make_unique<Endpoint>(
      attachment_of(pool), name, role, signature_of<T>(),
      Endpoint::Wishes{options.depth, options.producers, options.spin, options.temporary});
}

}  // namespace detail

/// The sending end of a named channel. It can be moved, and threads may share it. Its destructor
/// only detaches: without `close()`, consumers see a loss and not the end.
template <Message T>
class Producer {
 public:
  /// Opens or creates the channel. Throws `type_mismatch`, `incompatible`, or `closed` if its
  /// stream has ended.
  Producer(const Pool& pool, std::string_view name, const ChannelOptions& options = {})
      : endpoint_(detail::open_endpoint<T>(pool, name, detail::Role::producer, options)) {}

  /// Waits for room, and hands the message's buffers over to the receiver. A first consumer is
  /// waited for. Throws `closed` after `close()`, or `peer_lost` if it would wait and all consumers
  /// have gone; the message is then untouched, and those in the queue are kept.
  void send(T&& message) { detail::send_moved(detail::checked(endpoint_), message, nullptr); }

  /// The same, but shares the buffers: the sender keeps its tensors, and both sides' are read-only.
  void send(const T& message) { detail::send_shared(detail::checked(endpoint_), message, nullptr); }

  /// Like `send`, but returns false if the wait runs out. The message is then untouched.
  [[nodiscard]] bool try_send(T&& message, const Wait& wait = {}) {
    return detail::send_moved(detail::checked(endpoint_), message, &wait);
  }
  [[nodiscard]] bool try_send(const T& message, const Wait& wait = {}) {
    return detail::send_shared(detail::checked(endpoint_), message, &wait);
  }

  /// After `peer_lost`: sends wait for another consumer, and do not throw until that is lost too.
  void expect_replacement() { detail::checked(endpoint_).expect_replacement(); }

  /// Says that this producer has finished. It never waits. It counts once for an endpoint, and once
  /// for a worker across its restarts. The stream ends when `producers` have closed and no open one
  /// is attached.
  void close() { detail::checked(endpoint_).close(); }

  /// How many messages are queued.
  [[nodiscard]] std::size_t size() const { return detail::checked(endpoint_).size(); }

 private:
  friend struct detail::Access;
  [[nodiscard]] detail::Endpoint& source() const { return detail::checked(endpoint_); }

  std::unique_ptr<detail::Endpoint> endpoint_;
};

/// The receiving end of a named channel. Each message goes to one consumer. It can be moved, and
/// threads may share it.
template <Message T>
class Consumer {
 public:
  /// Opens or creates the channel. Throws `type_mismatch` or `incompatible`.
  Consumer(const Pool& pool, std::string_view name, const ChannelOptions& options = {})
      : endpoint_(detail::open_endpoint<T>(pool, name, detail::Role::consumer, options)) {}

  /// Waits for a message; empty at the clean end of the stream. Once the channel is drained, throws
  /// `peer_lost` if no producer is attached and one left without closing. If one died or failed and
  /// another has opened since, it throws that once, and the stream then goes on. It waits for a
  /// first producer, and for a worker that `Workers` is due to restart.
  [[nodiscard]] Received<T> receive() {
    return detail::receive<T>(detail::checked(endpoint_), nullptr);
  }

  /// Like `receive`, but also empty when the wait runs out; `done()` tells which.
  [[nodiscard]] Received<T> try_receive(const Wait& wait = {}) {
    return detail::receive<T>(detail::checked(endpoint_), &wait);
  }

  /// After `peer_lost`: receiving waits for another producer, and does not throw until that is lost
  /// too. Before it: the next loss is not reported if a producer has replaced it.
  void expect_replacement() { detail::checked(endpoint_).expect_replacement(); }

  /// Whether the stream has ended cleanly, and is drained.
  [[nodiscard]] bool done() const { return detail::checked(endpoint_).done(); }

  /// How many messages are queued.
  [[nodiscard]] std::size_t size() const { return detail::checked(endpoint_).size(); }

 private:
  friend struct detail::Access;
  [[nodiscard]] detail::Source& source() const { return detail::checked(endpoint_); }

  std::unique_ptr<detail::Endpoint> endpoint_;
};

/// Frees the name and its queued messages, if there is such a channel. Its endpoints get `closed`.
inline void remove_channel(const Pool& pool, std::string_view name) {
  using namespace detail;
  Attachment& attachment = attachment_of(pool);
  const std::string label = label_for("channel", name);
  NamedBlock block;
  if (const PoolLock lock{attachment}) block = find_named(attachment, NameKind::channel, name);
  if (block.buffer) remove_channel(attachment, block, label);
}

}  // namespace tensorhop

#endif  // C++20
