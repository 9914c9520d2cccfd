#pragma once

#include <tensorhop/detail/channel/endpoint.hpp>
#include <tensorhop/detail/wire/codec.hpp>
#include <tensorhop/detail/wire/dense.hpp>

/// Sending and receiving a `T`. A null `wait` stands for the plain verb.
namespace tensorhop::detail {

inline Deadline begin_transfer(const Endpoint& endpoint, const Wait* wait) noexcept {
  endpoint.pool().mark_ready();
  return wait != nullptr ? Deadline(*wait) : Deadline::never();
}

template <class T>
[[gnu::noinline]] bool send(Endpoint& endpoint, const T& message, Transfer transfer,
                            const Wait* wait) {
  Deadline deadline = begin_transfer(endpoint, wait);
  if (deadline.stopped()) return false;
  Outgoing out(endpoint.pool(), endpoint.label());
  Codec<T>::encode(out, message);
  return endpoint.send(out, transfer, deadline,
                       wait != nullptr ? OnTimeout::give_up : OnTimeout::fail);
}

template <class T>
bool send_moved(Endpoint& endpoint, T& message, const Wait* wait) {
  return send(endpoint, message, Transfer::move, wait);
}

template <std::same_as<Tensor> T>
[[gnu::flatten]] bool send_moved(Endpoint& endpoint, T& tensor, const Wait* wait) {
  if (DenseOutgoing dense{endpoint.pool(), Access::inside(tensor)}) [[likely]] {
    Deadline deadline = begin_transfer(endpoint, wait);
    return !deadline.stopped() && endpoint.send_prepared(dense, deadline);
  }
  return send(endpoint, tensor, Transfer::move, wait);
}

template <class T>
std::optional<T> receive(Endpoint& endpoint, const Wait* wait) {
  Deadline deadline = begin_transfer(endpoint, wait);
  Incoming in(endpoint.pool());
  const auto take = [&](const std::byte* parcel, Owner owner) {
    in.take(parcel, Slot::room, owner);
  };
  std::optional<T> message;
  if (!deadline.stopped() && endpoint.receive(deadline, take)) decode(in, message.emplace());
  return message;
}

template <std::same_as<Tensor> T>
[[gnu::flatten]] std::optional<T> receive(Endpoint& endpoint, const Wait* wait) {
  Deadline deadline = begin_transfer(endpoint, wait);
  std::optional<T> tensor(std::in_place);  // now, and not once the message is waiting
  Incoming in(endpoint.pool());
  bool dense = false;
  const auto take = [&](const std::byte* parcel, Owner owner) {
    dense = take_dense(endpoint.pool(), parcel, owner, Access::inside(*tensor));
    if (!dense) [[unlikely]]
      in.take(parcel, Slot::room, owner);
  };
  if (deadline.stopped() || !endpoint.receive(deadline, take)) {
    tensor.reset();
  } else if (!dense) {
    decode(in, *tensor);
  }
  return tensor;
}

}  // namespace tensorhop::detail
