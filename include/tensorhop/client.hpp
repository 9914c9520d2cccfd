#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <functional>
#include <memory>
#include <string_view>
#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/client/map_range.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/service_options.hpp>
#include <tensorhop/service_stats.hpp>
#include <tensorhop/stream.hpp>
#include <vector>

namespace tensorhop {

/// The reply to come. It may outlive its `Client`. Dropping it cancels the call.
template <class Reply>
class Future {
 public:
  /// Stands for no call, like a future that has been moved from.
  Future() noexcept = default;

  /// Waits, and hands over the reply, once. Throws the handler's error, or `timeout`, `cancelled`,
  /// or `peer_lost` if the server died or all have gone.
  [[nodiscard]] Reply get() { return detail::checked(call_).template get<Reply>(); }

  /// Waits until `get()` would not. It does not throw the call's error.
  void wait() const { static_cast<void>(try_wait(Wait::unlimited())); }

  /// The same, but returns false if the wait runs out. The call then goes on.
  [[nodiscard]] bool try_wait(const Wait& wait = {}) const {
    detail::ClientCall& call = detail::checked(call_);
    detail::Deadline deadline(wait);
    return !deadline.stopped() && call.wait(deadline);
  }

  /// Cancels the call. It never waits, and any thread may call it. An answer that has already come
  /// stands.
  void cancel() { detail::checked(call_).cancel(); }

  /// Runs `callback` once `get()` would not wait, on a thread that the client starts when first
  /// needed. It does not run if the future is dropped before then. It must not throw, and should be
  /// quick: it holds up the client's other callbacks.
  void on_ready(std::function<void()> callback) {
    detail::checked(call_).on_ready(std::move(callback));
  }

 private:
  friend struct detail::Access;

  explicit Future(detail::CallPointer call) noexcept : call_(std::move(call)) {}

  [[nodiscard]] detail::Source& source() const { return detail::checked(call_); }

  detail::CallPointer call_;
};

/// Calls a named service, from any process. Threads may share a client, and so do its copies.
/// Calls wait for a first server.
template <Message Request, Message Reply>
class Client {
 public:
  /// Opens or creates the service. Throws `type_mismatch`.
  Client(const Pool& pool, std::string_view service)
      : caller_(detail::open_caller(detail::attachment_of(pool), service,
                                    detail::service_signature<Request, Reply>())) {}

  /// Makes the call and waits for its reply, as `submit` and then `Future::get` do. Move the
  /// request in, or its tensors are shared, and so become read-only on both sides. So they do with
  /// `retries`.
  Reply call(Request request, const CallOptions& options = detail::no_options) const {
    return detail::ClientCall(caller(), request, options).get<Reply>();
  }

  /// Makes the call, and never waits for a server or for room in the queue. Throws
  /// `invalid_argument` inside a handler of the same service, or if the request does not fit
  /// `inputs()`.
  [[nodiscard]] Future<Reply> submit(Request request,
                                     const CallOptions& options = detail::no_options) const {
    return detail::Access::make<Future<Reply>>(detail::make_call(caller(), request, options));
  }

  /// Like `submit`, for any number of replies. A handler that replies once gives one item.
  [[nodiscard]] Stream<Reply> stream(Request request,
                                     const CallOptions& options = detail::no_options) const {
    return detail::Access::make<Stream<Reply>>(
        detail::make_call(caller(), request, options, {.stream = true}));
  }

  /// One call to each server that there is now, or to the first that comes if there is none. They
  /// share the request's tensors. A call whose server goes fails with `peer_lost`, and never moves
  /// to another. `max_queue` refuses none of them.
  [[nodiscard]] std::vector<Future<Reply>> submit_to_all(
      const Request& request, const CallOptions& options = detail::no_options) const {
    std::vector<Future<Reply>> futures;
    for (detail::CallPointer& call : detail::call_all(caller(), request, options)) {
      futures.push_back(detail::Access::make<Future<Reply>>(std::move(call)));
    }
    return futures;
  }

  /// A lazy range of the replies, in the order of `input`, which may be endless. It owns an rvalue
  /// input, and hands over the items of such a container. A failed item throws when dereferenced,
  /// naming its index, and iteration may go on. Dropping the range cancels what is in flight.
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

  /// The figures of the whole service, whichever processes made and served its calls.
  [[nodiscard]] ServiceStats stats() const { return detail::stats_of(caller()->service()); }

  /// The tensors of a request, as the servers have declared them in `ServiceOptions`. It is empty
  /// if they have declared none.
  [[nodiscard]] std::vector<TensorSpec> inputs() const {
    return caller()->declaration().get()->inputs;
  }
  /// The same for a reply.
  [[nodiscard]] std::vector<TensorSpec> outputs() const {
    return caller()->declaration().get()->outputs;
  }
  /// Whether the service's handlers may write several replies to a call.
  [[nodiscard]] bool streams() const { return caller()->service().state().streams.load() != 0; }

 private:
  [[nodiscard]] const std::shared_ptr<detail::Caller>& caller() const {
    static_cast<void>(detail::checked(caller_));
    return caller_;
  }

  std::shared_ptr<detail::Caller> caller_;
};

}  // namespace tensorhop

#endif  // C++20
