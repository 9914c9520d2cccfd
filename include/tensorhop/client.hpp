#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/call/map_range.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

/// The reply to come. It may outlive its `Client`. Dropping it cancels the call.
template <class Reply>
class Future {
 public:
  /// Stands for no call, like a future that has been moved from.
  Future() noexcept = default;

  /// Waits, and hands over the reply, once. Throws the handler's error, or `timeout`, `cancelled`,
  /// or `peer_lost` if the server died or all have gone.
  [[nodiscard]] Reply get() { return detail::checked(flight_).template get<Reply>(); }

  /// Waits until `get()` would not. It does not throw the call's error.
  void wait() const { static_cast<void>(try_wait(Wait::forever())); }

  /// False leaves the call running.
  [[nodiscard]] bool try_wait(const Wait& wait = {}) const {
    detail::Flight& flight = detail::checked(flight_);
    detail::Deadline deadline(wait);
    return !deadline.stopped() && flight.dispatcher().wait(flight.call(), deadline);
  }

  /// Never waits, and any thread may call it. An answer that has already come stands.
  void cancel() {
    detail::Flight& flight = detail::checked(flight_);
    flight.dispatcher().cancel(flight.call());
  }

  /// Runs `callback` once `get()` would not wait, on a thread that the client starts when first
  /// needed. It does not run if the future is dropped before then. It must not throw, and should be
  /// quick: it holds up the client's other callbacks.
  void on_ready(std::function<void()> callback) {
    detail::Flight& flight = detail::checked(flight_);
    flight.caller().on_ready(flight.call(), std::move(callback));
  }

 private:
  friend struct detail::Access;

  explicit Future(detail::FlightPointer flight) noexcept : flight_(std::move(flight)) {}

  detail::FlightPointer flight_;
};

/// Calls a named service, from any process. Threads may share a client, and so do its copies.
/// Calls wait for a first server.
template <Message Request, Message Reply>
class Client {
 public:
  /// Opens or creates the service. Throws `type_mismatch`.
  Client(const Pool& pool, std::string_view service)
      : caller_(new detail::Caller(detail::attachment_of(pool), service,
                                   detail::service_signature<Request, Reply>()),
                detail::DeleteUnlessInherited()) {}

  /// `submit`, then `Future::get`. Move the request in, or its tensors are shared.
  Reply call(Request request, const CallOptions& options = {}) const {
    return detail::Flight(caller(), request, options).get<Reply>();
  }

  /// Never waits for a server or for room in the queue. Throws `invalid_argument` inside a handler
  /// of the same service.
  [[nodiscard]] Future<Reply> submit(Request request, const CallOptions& options = {}) const {
    return detail::Access::make<Future<Reply>>(
        detail::FlightPointer(new detail::Flight(caller(), request, options)));
  }

  /// A lazy range of the replies, in the order of `input`, which may be endless. It owns an rvalue
  /// input. A failed item throws when dereferenced, naming its index, and iteration may go on.
  /// Dropping the range cancels what is in flight.
  template <class Input>
  [[nodiscard]] auto map(Input&& input, MapOptions options = {}) const {
    return detail::MapRange<Request, Reply, Input, true>(caller(), std::forward<Input>(input),
                                                         std::move(options));
  }

  /// Like `map`, but yields `std::pair<std::size_t, Reply>` in the order of the answers.
  template <class Input>
  [[nodiscard]] auto map_unordered(Input&& input, MapOptions options = {}) const {
    return detail::MapRange<Request, Reply, Input, false>(caller(), std::forward<Input>(input),
                                                          std::move(options));
  }

 private:
  [[nodiscard]] const std::shared_ptr<detail::Caller>& caller() const {
    static_cast<void>(detail::checked(caller_));
    return caller_;
  }

  std::shared_ptr<detail::Caller> caller_;
};

}  // namespace tensorhop
