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
[[gnu::noinline]] bool send_outgoing(auto& endpoint, const T& message, Transfer transfer,
                                     Deadline& deadline, const Wait* wait) {
  Outgoing out(endpoint.pool(), endpoint.label(), message);
  return endpoint.send(out, transfer, deadline,
                       wait != nullptr ? OnTimeout::give_up : OnTimeout::fail);
}

template <Transfer transfer, class T, class End>
[[gnu::flatten]] bool send_as(End& endpoint, const T& message, const Wait* wait) {
  Deadline deadline = begin_transfer(endpoint, wait);
  if (deadline.stopped()) return false;
  if constexpr (std::same_as<End, Endpoint>) {
    Attachment& pool = endpoint.pool();
    const Glance glance(pool, message, transfer);
    if (glance.fits(Slot::room)) [[likely]] {
      const Outcome outcome = endpoint.push(deadline, [&](std::byte* to, Owner owner) {
        return Packer<transfer>::pack(pool, message, glance, to, owner);
      });
      if (outcome != Outcome::closed) [[likely]]
        return outcome == Outcome::done;
    }
  }
  return send_outgoing(endpoint, message, transfer, deadline, wait);
}

template <class T>
bool send_shared(auto& endpoint, const T& message, const Wait* wait) {
  return send_as<Transfer::share>(endpoint, message, wait);
}

template <class T>
bool send_moved(auto& endpoint, T& message, const Wait* wait) {
  return send_as<Transfer::move>(endpoint, message, wait);
}

template <class T>
bool send(auto& endpoint, const T& message, Transfer transfer, const Wait* wait) {
  return transfer == Transfer::move ? send_as<Transfer::move>(endpoint, message, wait)
                                    : send_shared(endpoint, message, wait);
}

template <class T, class End>
[[gnu::flatten]] Received<T> receive(End& endpoint, const Wait* wait) {
  // A small value is made before the wait, so that it does not delay the message.
  constexpr bool early = sizeof(T) <= 1024 && std::is_nothrow_default_constructible_v<T>;
  Received<T> message = early ? Received<T>(std::in_place) : Received<T>();
  Deadline deadline = begin_transfer(endpoint, wait);
  const auto finish = [&](Reader& in, auto&... place) {
    if (!deadline.stopped() && endpoint.receive(place..., deadline)) [[likely]] {
      decode_new(in, early ? *message : message.emplace());
    } else {
      message.reset();
    }
  };
  if constexpr (std::same_as<End, Endpoint>) {
    ParcelStore store;
    Reader in(endpoint.pool());
    finish(in, in, store);
  } else {
    Incoming in(endpoint.pool());
    finish(in, in);
  }
  return message;
}

}  // namespace tensorhop::detail
