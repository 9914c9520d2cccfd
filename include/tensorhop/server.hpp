#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <tensorhop/detail/server/gatherer.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/service_options.hpp>

namespace tensorhop {

template <Message Request, Message Reply>
class Server;

/// A call that a server has accepted. Any one thread may answer it, at any later time. Dropping it
/// unanswered fails it with `remote`.
template <class Request, class Reply>
class Call {
 public:
  /// Only a `Server` makes one.
  Call(detail::Acceptor& acceptor, detail::Claim& claim) : inside_(acceptor, claim) {}

  /// The request, which the handler may move from.
  [[nodiscard]] Request& request() noexcept { return request_; }
  [[nodiscard]] const Request& request() const noexcept { return request_; }

  /// Whether the caller has cancelled, run out of time or died. Long handlers should ask.
  [[nodiscard]] bool cancelled() const {
    inside_.check();
    return inside_.cancelled();
  }

  /// When the caller gives up. It is empty if the call has no time limit.
  [[nodiscard]] std::optional<std::chrono::steady_clock::time_point> deadline() const noexcept {
    if (inside_.deadline() == detail::over) return std::nullopt;
    return detail::to_steady(inside_.deadline());
  }

  /// A token that is stopped once `cancelled()`. Its callbacks run on a thread that the server
  /// starts when the first call asks for a token.
  [[nodiscard]] std::stop_token stop_token() const {
    inside_.check();
    return inside_.stop_token();
  }

  /// The caller's `CallOptions::priority`.
  [[nodiscard]] Priority priority() const noexcept {
    return static_cast<Priority>(inside_.traits().level);
  }
  /// The caller's `CallOptions::affinity`.
  [[nodiscard]] std::optional<std::uint64_t> affinity() const noexcept {
    return inside_.affinity();
  }

  /// The caller's `CallOptions::parameters`.
  [[nodiscard]] const Parameters& parameters() const { return inside_.annotations().parameters; }
  /// The caller's `CallOptions::trace`, which is empty if it gave none.
  [[nodiscard]] const std::string& trace() const { return inside_.annotations().trace; }

  /// Options for a call that the handler makes: the time left, `stop_token()`, the priority and the
  /// trace.
  [[nodiscard]] CallOptions options() const {
    inside_.check();
    return inside_.options();
  }

  /// Whether the caller used `Client::stream`, and so takes any number of replies.
  [[nodiscard]] bool streaming() const noexcept { return inside_.streaming(); }

  /// Adds an item to the stream. It waits while the caller has `CallOptions::window` items unread.
  /// Throws `cancelled` once the caller has left, and `invalid_argument` unless `streaming()`.
  void write(Reply item) {
    inside_.check();
    detail::Deadline never = detail::Deadline::never();
    static_cast<void>(inside_.write(item, never, detail::OnTimeout::fail));
  }

  /// Like `write`, but returns false if the wait runs out. The item is then untouched.
  [[nodiscard]] bool try_write(Reply&& item, const Wait& wait = {}) {
    inside_.check();
    detail::Deadline deadline(wait);
    return inside_.write(item, deadline, detail::OnTimeout::give_up);
  }

  /// Ends the stream. It never waits. After a cancel it does nothing.
  void finish() {
    inside_.check();
    inside_.finish();
  }

  /// Ends a stream with a last item, and any other call with its one reply.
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

  /// Ends the attempt as a death of this server would: the call is sent again if it has `retries`
  /// left and no item has been written, and otherwise fails with `peer_lost`.
  void abandon() {
    inside_.check();
    if (inside_.expects_answer()) inside_.abandon();
  }

 private:
  friend class Server<Request, Reply>;
  friend struct detail::Access;

  detail::ServerCall inside_;
  Request request_{};
};

/// Answers the calls to a named service. Whichever of its servers is idle takes the next one.
/// Threads may share a server.
template <Message Request, Message Reply>
class Server {
 public:
  /// Opens or creates the service. The options are the service's: a server that gives none takes
  /// those of the servers beside it. Throws `type_mismatch`, also if those declare other tensors.
  Server(const Pool& pool, std::string_view service, const ServiceOptions& options = {})
      : inside_(
            detail::open_acceptor<Request, Reply>(detail::attachment_of(pool), service, options)) {}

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

  /// Like `serve`, with `std::vector<Reply> handler(std::vector<Request>)` for the requests that
  /// wait together. Those have the same parameters, which the handler may take as a second
  /// argument. If it throws, each half is tried again, so only a request that fails alone gets the
  /// error. Requests and replies are read-only, however many there are.
  template <class Handler>
  void serve_batches(Handler&& handler, const GatherOptions& options = {},
                     const std::stop_token& stop = {}) {
    detail::Gatherer gatherer(detail::checked(inside_).service().label(), options);
    const auto accept = [&](std::chrono::nanoseconds time) { return try_accept(Wait(time, stop)); };
    const auto inside = [](Call<Request, Reply>& call) -> auto& { return call.inside_; };
    const Wait wait(stop);
    while (auto first = try_accept(wait)) {
      auto batches = gatherer.gather(*std::move(first), accept, inside);
      const auto restart_timers = [&] {
        for (auto& batch : batches) {
          for (auto& call : batch) {
            if (call.inside_.is_open()) call.inside_.restart_timer();
          }
        }
      };
      for (auto& batch : batches) run_batch(handler, batch, restart_timers);
      gatherer.note_end();
    }
  }

  /// Waits for a call. Empty once `done()`.
  [[nodiscard]] std::optional<Call<Request, Reply>> accept() {
    return try_accept(Wait::unlimited());
  }

  /// Like `accept`, but also empty if the wait runs out.
  [[nodiscard]] std::optional<Call<Request, Reply>> try_accept(const Wait& wait = {}) {
    detail::Deadline deadline(wait);
    detail::Acceptor& acceptor = detail::checked(inside_);
    detail::Claim claim(acceptor.pool());
    if (!acceptor.claim(deadline, claim)) return std::nullopt;
    return take(acceptor, deadline, claim);
  }

  /// Whether `Workers` has asked this worker to stop.
  [[nodiscard]] bool done() const { return detail::checked(inside_).done(); }

 private:
  friend struct detail::Access;

  [[nodiscard]] detail::Source& source() const { return detail::checked(inside_); }

  /// It goes on to the next call while a request is not to be had. The result starts with a value,
  /// since GCC fills an empty one with zeros.
  static std::optional<Call<Request, Reply>> take(detail::Acceptor& acceptor,
                                                  detail::Deadline& deadline,
                                                  detail::Claim& claim) {
    std::optional<Call<Request, Reply>> call(std::in_place, acceptor, claim);
    while (!call->inside_.take(call->request_)) [[unlikely]] {
      call.reset();
      if (!acceptor.claim(deadline, claim)) break;
      call.emplace(acceptor, claim);
    }
    return call;
  }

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

  void run_batch(auto& handler, std::span<Call<Request, Reply>> batch, auto& restart_timers) {
    std::vector<Call<Request, Reply>*> wanted;
    std::vector<Request> requests;
    for (Call<Request, Reply>& call : batch) {
      if (call.cancelled()) {
        call.abandon();
        continue;
      }
      call.inside_.mark_begun(true);
      detail::freeze(call.request_);
      wanted.push_back(&call);
      requests.push_back(batch.size() == 1 ? std::move(call.request_) : Request(call.request_));
    }
    if (wanted.empty()) return;
    restart_timers();
    detail::count_batch(inside_->service(), wanted.size());
    std::vector<Reply> replies;
    try {
      const detail::HandlerScope scope(inside_->service());
      if constexpr (requires { handler(std::move(requests), batch[0].parameters()); }) {
        replies = handler(std::move(requests), batch[0].parameters());
      } else {
        replies = handler(std::move(requests));
      }
      detail::check_reply_count(inside_->service(), replies.size(), wanted.size());
    } catch (...) {
      if (wanted.size() == 1) return wanted[0]->inside_.fail(detail::Failure::current());
      replies.clear();
    }
    if (replies.empty()) {
      run_batch(handler, batch.first(batch.size() / 2), restart_timers);
      return run_batch(handler, batch.subspan(batch.size() / 2), restart_timers);
    }
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      Reply reply = std::move(replies[index]);
      detail::freeze(reply);
      wanted[index]->request_ = {};
      wanted[index]->inside_.guard([&] { wanted[index]->inside_.reply(reply); });
    }
  }

  std::shared_ptr<detail::Acceptor> inside_;
};

/// Frees a service's name and its statistics. Its queued calls fail with `closed`, as does any
/// later use of its clients and servers. Calls that are running may still be answered. Does nothing
/// if there is no such service.
inline void remove_service(const Pool& pool, std::string_view name) {
  detail::remove_service(detail::attachment_of(pool), name);
}

}  // namespace tensorhop

#endif  // C++20
