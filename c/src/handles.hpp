#pragma once

// What lies behind each opaque handle: a word that says its kind, and then the C++ object.

#include <tensorhop/tensorhop.h>

#include <atomic>
#include <cstring>
#include <tensorhop/broadcast.hpp>
#include <tensorhop/bundle.hpp>
#include <tensorhop/channel.hpp>
#include <tensorhop/client.hpp>
#include <tensorhop/detail/basics/recycler.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/wait_set.hpp>
#include <variant>

namespace tensorhop::c {

/// The values are ones that other memory is unlikely to start with.
enum class Kind : std::uint64_t {
  pool = 0x7465'6e73'6f72'6800,
  tensor,
  bundle,
  sender,
  receiver,
  client,
  future,
  stream,
  server,
  call,
  wait_set
};

inline Kind kind_of(const void* handle) noexcept {
  Kind kind{};
  std::memcpy(&kind, handle, sizeof kind);
  return kind;
}

template <Kind Own, class Value>
struct Box {
  static constexpr Kind own_kind = Own;

  /// The value is made in place, and only once the box has its memory. So a message is never moved,
  /// nor lost for want of a handle.
  explicit Box(std::invocable auto make) : value(make()) {}

  Kind kind = Own;
  mutable Value value;  // In C, const means borrowed.
};

using AnySender =
    std::variant<Producer<Tensor>, Producer<Bundle>, Broadcaster<Tensor>, Broadcaster<Bundle>>;
using AnyReceiver =
    std::variant<Consumer<Tensor>, Consumer<Bundle>, Subscriber<Tensor>, Subscriber<Bundle>>;

}  // namespace tensorhop::c

namespace hop = tensorhop;

// A handle that has been given out never holds an empty optional.

struct tensorhop_pool : hop::c::Box<hop::c::Kind::pool, hop::Pool> {
  using Box::Box;
};
struct tensorhop_tensor : hop::c::Box<hop::c::Kind::tensor, hop::Received<hop::Tensor>>,
                          hop::detail::Recycled<tensorhop_tensor> {
  using Box::Box;
};
struct tensorhop_bundle : hop::c::Box<hop::c::Kind::bundle, hop::Received<hop::Bundle>>,
                          hop::detail::Recycled<tensorhop_bundle> {
  using Box::Box;
};
struct tensorhop_sender : hop::c::Box<hop::c::Kind::sender, hop::c::AnySender> {
  using Box::Box;
};
struct tensorhop_receiver : hop::c::Box<hop::c::Kind::receiver, hop::c::AnyReceiver> {
  using Box::Box;
};
struct tensorhop_client : hop::c::Box<hop::c::Kind::client, hop::Client<hop::Bundle, hop::Bundle>> {
  using Box::Box;
};
struct tensorhop_future : hop::c::Box<hop::c::Kind::future, hop::Future<hop::Bundle>>,
                          hop::detail::Recycled<tensorhop_future> {
  using Box::Box;
};
struct tensorhop_stream : hop::c::Box<hop::c::Kind::stream, hop::Stream<hop::Bundle>> {
  using Box::Box;
};
struct tensorhop_server : hop::c::Box<hop::c::Kind::server, hop::Server<hop::Bundle, hop::Bundle>> {
  using Box::Box;
};
struct tensorhop_call
    : hop::c::Box<hop::c::Kind::call, std::optional<hop::Call<hop::Bundle, hop::Bundle>>>,
      hop::detail::Recycled<tensorhop_call> {
  using Box::Box;
  std::vector<tensorhop_parameter> parameters;  // They point into the call's own.
};
struct tensorhop_wait_set : hop::c::Box<hop::c::Kind::wait_set, hop::WaitSet> {
  using Box::Box;
  mutable std::atomic<std::size_t> turn{0};  // where to start if the ready keys do not all fit
};
