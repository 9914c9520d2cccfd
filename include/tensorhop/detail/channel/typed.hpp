#pragma once

#include <tensorhop/detail/channel/endpoint.hpp>
#include <tensorhop/detail/wire/codec.hpp>

/// Sending and receiving a `T`, through an `Endpoint` or its like. A null `wait` stands for the
/// plain verb.
namespace tensorhop::detail {

Deadline begin_transfer(const auto& endpoint, const Wait* wait) noexcept {
  endpoint.pool().mark_ready();
  return wait != nullptr ? Deadline(*wait) : Deadline::never();
}

template <class T>
[[gnu::flatten]] bool send(auto& endpoint, const T& message, Transfer transfer, const Wait* wait) {
  Deadline deadline = begin_transfer(endpoint, wait);
  if (deadline.stopped()) return false;
  Outgoing out(endpoint.pool(), endpoint.label(), message);
  return endpoint.send(out, transfer, deadline,
                       wait != nullptr ? OnTimeout::give_up : OnTimeout::fail);
}

template <class T>
bool send_moved(auto& endpoint, T& message, const Wait* wait) {
  return send(endpoint, message, Transfer::move, wait);
}

template <class T>
[[gnu::flatten]] std::optional<T> receive(auto& endpoint, const Wait* wait) {
  // A small value is made before the wait, so that it does not delay the message.
  constexpr bool early = sizeof(T) <= 1024 && std::is_nothrow_default_constructible_v<T>;
  std::optional<T> message = early ? std::optional<T>(std::in_place) : std::optional<T>();
  Incoming in(endpoint.pool());
  Deadline deadline = begin_transfer(endpoint, wait);
  if (!deadline.stopped() && endpoint.receive(in, deadline)) {
    decode(in, early ? *message : message.emplace());
  } else {
    message.reset();
  }
  return message;
}

}  // namespace tensorhop::detail
