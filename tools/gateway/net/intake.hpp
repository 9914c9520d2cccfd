#pragma once

#include <tensorhop/detail/notify/awaited_ticket.hpp>

#include "net/loop.hpp"
#include "net/threads.hpp"
#include "protocol/unpack.hpp"

namespace tensorhop::gateway {

/// A message on its way from the network into the pool.
struct Arrival {
  /// Its place in the pool's queue for room, which a loop can watch.
  struct Place {
    detail::AwaitedTicket& source() { return ticket; }

    detail::AwaitedTicket ticket;
    std::uint64_t watch = 0;
  };

  /// Ends its wait for room, if it has one.
  void abandon() const {
    if (place) place->ticket.cancel();
  }

  grpc::ByteBuffer message;
  Outline outline;
  std::unique_ptr<Place> place;
  Bundle bundle;
  std::optional<Failure> failure;
};

/// Unpacks messages without holding up a loop. One that finds no room waits for it in its turn, as
/// any other user of the pool does. One that is long to copy is copied by a thread.
class Intake {
 public:
  explicit Intake(Pool pool) : pool_(std::move(pool)) {}

  /// Sets the bundle or the failure, and runs `done` on the loop, perhaps before it returns.
  /// `done` must keep `arrival` alive.
  void unpack(Loop& loop, Arrival& arrival, std::function<void()> done) {
    if (!arrival.place) arrival.place = std::make_unique<Arrival::Place>();
    if (arrival.outline.pool_bytes <= long_to_copy) {
      return go_on(loop, arrival, attempt(arrival), std::move(done));
    }
    void* tag = loop.then([this, &loop, &arrival, done = std::move(done)](bool ended) {
      go_on(loop, arrival, ended, done);
    });
    copier_.run([this, &loop, &arrival, tag] { loop.complete(tag, attempt(arrival)); });
  }

 private:
  static constexpr std::size_t long_to_copy = 16 * mib;

  /// Returns false if it lacks room.
  bool attempt(Arrival& arrival) const {
    detail::AwaitedTicket& ticket = arrival.place->ticket;
    try {
      if (ticket.cancelled()) throw Error(Errc::cancelled, "the call has ended.");
      auto bundle =
          ticket.attempt([&] { return Unpacker::unpack(arrival.message, arrival.outline, pool_); });
      if (!bundle) return false;
      arrival.bundle = *std::move(bundle);
    } catch (const std::exception& error) {
      arrival.failure = Failure::of(error);
    }
    return true;
  }

  void go_on(Loop& loop, Arrival& arrival, bool ended, std::function<void()> done) {
    try {
      if (!ended) {
        arrival.place->watch = loop.watch(*arrival.place, [this, &loop, &arrival, done] {
          loop.unwatch(arrival.place->watch);
          unpack(loop, arrival, done);
        });
        return;
      }
    } catch (const Error& error) {
      arrival.failure = Failure::of(error);
    }
    arrival.message.Clear();
    arrival.place.reset();
    done();
  }

  Pool pool_;
  Threads copier_{1};
};

}  // namespace tensorhop::gateway
