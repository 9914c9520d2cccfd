// Channels and broadcasts.

#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

std::optional<std::size_t> unless_zero(std::size_t value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

hop::ChannelOptions channel_options_of(const tensorhop_channel_options* options) {
  const auto given = or_defaults(options);
  return {.depth = unless_zero(given.depth),
          .producers = unless_zero(given.producers),
          .temporary = given.temporary};
}

template <class Any, template <class> class End>
Any open_end(const tensorhop_pool* pool, std::string_view name, tensorhop_message_type type,
             const auto& options) {
  if (type == TENSORHOP_TENSORS) return End<hop::Tensor>(unbox(pool, "pool"), name, options);
  if (type == TENSORHOP_BUNDLES) return End<hop::Bundle>(unbox(pool, "pool"), name, options);
  refuse_number("type", type, "Give TENSORHOP_TENSORS or TENSORHOP_BUNDLES.");
}

[[noreturn, gnu::cold]] void refuse_message(bool is_tensor) {
  throw hop::Error(hop::Errc::type_mismatch,
                   is_tensor ? "this endpoint carries bundles. Use the function for a bundle."
                             : "this endpoint carries tensors. Use the function for a tensor.");
}

/// Calls `use` with the end of a channel or of a topic, if that carries `T`.
template <class T, template <class> class OfChannel, template <class> class OfTopic>
tensorhop_code with_end(auto& any, auto use) {
  if (auto* end = std::get_if<OfChannel<T>>(&any)) return use(*end);
  if (auto* end = std::get_if<OfTopic<T>>(&any)) return use(*end);
  refuse_message(std::is_same_v<T, hop::Tensor>);
}

template <class T, class Boxed>
tensorhop_code send_message(const tensorhop_sender* sender, Boxed** handle, const char* argument,
                            std::int64_t wait_ns) {
  T& message = offered(handle, argument);
  return with_end<T, hop::Producer, hop::Broadcaster>(unbox(sender, "sender"), [&](auto& end) {
    if (wait_ns == TENSORHOP_FOREVER) {
      end.send(std::move(message));
    } else if (!end.try_send(std::move(message), wait_of(wait_ns))) {
      return TENSORHOP_NOT_YET;
    }
    consume(handle);
    return TENSORHOP_OK;
  });
}

template <class T, class Boxed>
tensorhop_code receive_message(const tensorhop_receiver* receiver, std::int64_t wait_ns,
                               Boxed** out) {
  Boxed*& result = cleared(out);
  return with_end<T, hop::Consumer, hop::Subscriber>(unbox(receiver, "receiver"), [&](auto& end) {
    return deliver(end, result, [&] {
      return wait_ns == TENSORHOP_FOREVER ? end.receive() : end.try_receive(wait_of(wait_ns));
    });
  });
}

}  // namespace

tensorhop_code tensorhop_producer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_sender** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return open_end<AnySender, hop::Producer>(pool, string_of(channel, "channel"), type,
                                              channel_options_of(options));
  });
}

tensorhop_code tensorhop_consumer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_receiver** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return open_end<AnyReceiver, hop::Consumer>(pool, string_of(channel, "channel"), type,
                                                channel_options_of(options));
  });
}

tensorhop_code tensorhop_broadcaster_open(const tensorhop_pool* pool, const char* topic,
                                          tensorhop_message_type type,
                                          const tensorhop_broadcast_options* options,
                                          tensorhop_sender** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    const auto given = or_defaults(options);
    const hop::BroadcastOptions wishes{given.history, unless_zero(given.broadcasters)};
    return open_end<AnySender, hop::Broadcaster>(pool, string_of(topic, "topic"), type, wishes);
  });
}

tensorhop_code tensorhop_subscriber_open(const tensorhop_pool* pool, const char* topic,
                                         tensorhop_message_type type,
                                         const tensorhop_subscribe_options* options,
                                         tensorhop_receiver** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    const auto given = or_defaults(options);
    hop::SubscribeOptions wishes;
    if (given.depth != 0) wishes.depth = given.depth;
    if (given.drop_oldest) wishes.when_full = hop::WhenFull::drop_oldest;
    return open_end<AnyReceiver, hop::Subscriber>(pool, string_of(topic, "topic"), type, wishes);
  });
}

tensorhop_code tensorhop_send_tensor(const tensorhop_sender* sender, tensorhop_tensor** tensor,
                                     int64_t wait_ns, tensorhop_error* error) {
  return guarded(__func__, error,
                 [&] { return send_message<hop::Tensor>(sender, tensor, "tensor", wait_ns); });
}

tensorhop_code tensorhop_send_bundle(const tensorhop_sender* sender, tensorhop_bundle** bundle,
                                     int64_t wait_ns, tensorhop_error* error) {
  return guarded(__func__, error,
                 [&] { return send_message<hop::Bundle>(sender, bundle, "bundle", wait_ns); });
}

tensorhop_code tensorhop_receive_tensor(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_tensor** out, tensorhop_error* error) {
  return guarded(__func__, error,
                 [&] { return receive_message<hop::Tensor>(receiver, wait_ns, out); });
}

tensorhop_code tensorhop_receive_bundle(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error) {
  return guarded(__func__, error,
                 [&] { return receive_message<hop::Bundle>(receiver, wait_ns, out); });
}

tensorhop_code tensorhop_sender_close(const tensorhop_sender* sender, tensorhop_error* error) {
  return guarded(__func__, error,
                 [&] { std::visit([](auto& end) { end.close(); }, unbox(sender, "sender")); });
}

tensorhop_code tensorhop_sender_wait_for_subscribers(const tensorhop_sender* sender, size_t count,
                                                     int64_t wait_ns, tensorhop_error* error) {
  const auto wait = [&](auto& end) -> tensorhop_code {
    if constexpr (requires { end.subscribers(); }) {
      return end.try_wait_for_subscribers(count, wait_of(wait_ns)) ? TENSORHOP_OK
                                                                   : TENSORHOP_NOT_YET;
    } else {
      throw hop::Error(
          hop::Errc::invalid_argument,
          "a producer has no subscribers. Just send: its messages wait for a consumer.");
    }
  };
  return guarded(__func__, error, [&] { return std::visit(wait, unbox(sender, "sender")); });
}

tensorhop_code tensorhop_sender_expect_replacement(const tensorhop_sender* sender,
                                                   tensorhop_error* error) {
  // A broadcaster has no loss to accept, since it needs no subscriber.
  const auto expect = [](auto& end) {
    if constexpr (requires { end.expect_replacement(); }) end.expect_replacement();
  };
  return guarded(__func__, error, [&] { std::visit(expect, unbox(sender, "sender")); });
}

tensorhop_code tensorhop_receiver_expect_replacement(const tensorhop_receiver* receiver,
                                                     tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    std::visit([](auto& end) { end.expect_replacement(); }, unbox(receiver, "receiver"));
  });
}

tensorhop_code tensorhop_receiver_missed(const tensorhop_receiver* receiver, uint64_t* out,
                                         tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& missed = cleared(out);
    const auto read = [&](auto& end) {
      if constexpr (requires { end.missed(); }) missed = end.missed();
    };
    std::visit(read, unbox(receiver, "receiver"));
  });
}
