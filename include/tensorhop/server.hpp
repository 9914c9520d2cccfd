#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <tensorhop/detail/call/server_call.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

template <Message Request, Message Reply>
class Server;

/// A call that a server has accepted. Any one thread may answer it, at any later time. Dropping it
/// unanswered fails it with `remote`.
template <class Request, class Reply>
class Call {
 public:
  [[nodiscard]] Request& request() noexcept { return request_; }
  [[nodiscard]] const Request& request() const noexcept { return request_; }

  /// Whether the caller has cancelled, run out of time or died. Long handlers should ask.
  [[nodiscard]] bool cancelled() const {
    inside_.check();
    return inside_.cancelled();
  }

  [[nodiscard]] std::optional<std::chrono::steady_clock::time_point> deadline() const noexcept {
    if (inside_.deadline() == detail::over) return std::nullopt;
    return detail::to_steady(inside_.deadline());
  }

  /// Never waits for the caller. A large reply needs room in the pool; if it throws for that or any
  /// other reason, the call is still open. After a cancel it does nothing.
  void reply(Reply reply) {
    inside_.check();
    if (inside_.expects_answer()) inside_.reply(reply);
  }

  /// Gives the caller an `Error`, even when the pool is full. After a cancel it does nothing.
  void fail(Errc code, std::string_view why) {
    inside_.check();
    if (inside_.expects_answer()) inside_.fail({code, std::string(why)});
  }

 private:
  friend class Server<Request, Reply>;
  friend struct detail::Access;

  explicit Call(detail::ServerCall duty) : inside_(std::move(duty)) {}

  detail::ServerCall inside_;
  Request request_{};
};

/// Answers the calls to a named service. Whichever of its servers is idle takes the next one.
/// Threads may share a server.
template <Message Request, Message Reply>
class Server {
 public:
  /// Opens or creates the service. Throws `type_mismatch`.
  Server(const Pool& pool, std::string_view service)
      : inside_(std::make_shared<detail::Acceptor>(detail::attachment_of(pool), service,
                                                   detail::service_signature<Request, Reply>())) {}

  /// Runs `Reply handler(Request)` or `void handler(Call<Request, Reply>)` for each call, until
  /// `stop` is requested or `done()`. What the handler throws goes to that caller alone.
  template <class Handler>
  void serve(Handler&& handler, const std::stop_token& stop = {}) {
    const Wait wait(stop);
    while (auto call = try_accept(wait)) {
      call->inside_.guard([&] {
        if constexpr (std::is_invocable_r_v<Reply, Handler&, Request> ||
                      std::is_invocable_r_v<Reply, Handler&, Request&>) {
          Reply reply = consume(handler, std::move(call->request_));
          call->inside_.reply(reply);
        } else {
          static_assert(std::is_invocable_v<Handler&, Call<Request, Reply>>,
                        "a handler is Reply(Request) or void(Call<Request, Reply>)");
          handler(*std::move(call));
        }
      });
    }
  }

  /// Waits for a call. Empty once `done()`.
  [[nodiscard]] std::optional<Call<Request, Reply>> accept() { return try_accept(Wait::forever()); }

  [[nodiscard]] std::optional<Call<Request, Reply>> try_accept(const Wait& wait = {}) {
    detail::Deadline deadline(wait);
    std::optional<Call<Request, Reply>> call;
    while (const auto index = detail::checked(inside_).claim(deadline)) {
      call.emplace(Call<Request, Reply>(detail::ServerCall(inside_, *index)));
      if (call->inside_.take(call->request_)) break;
      call.reset();
    }
    return call;
  }

  /// Whether `Workers` has asked this worker to stop.
  [[nodiscard]] bool done() const { return detail::checked(inside_).done(); }

 private:
  friend struct detail::Access;

  /// The request is gone before the reply leaves, so tensors that both hold are moved, not shared.
  template <class Handler>
  static Reply consume(Handler& handler, Request&& taken) {
    Request request = std::move(taken);
    if constexpr (std::is_invocable_v<Handler&, Request>) {
      return handler(std::move(request));
    } else {
      return handler(request);
    }
  }

  std::shared_ptr<detail::Acceptor> inside_;
};

}  // namespace tensorhop
