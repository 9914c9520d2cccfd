#pragma once

#include <exception>
#include <tensorhop/detail/basics/recycler.hpp>
#include <tensorhop/detail/client/caller.hpp>
#include <tensorhop/detail/client/reservation.hpp>
#include <tensorhop/detail/pool/exits.hpp>
#include <tensorhop/detail/service/handler.hpp>

namespace tensorhop::detail {

/// What the verb that makes a call adds to its options.
struct CallKind {
  bool stream = false;
  bool patient = false;  // `max_queue` does not refuse it.
  ServerId pinned = 0;   // the one server that may take it
  bool hurried = false;  // It throws `NoRoomYet` where it would wait for memory.
};

/// A hurried call was not made. The service's statistics do not count it.
struct NoRoomYet {};

/// A client's side of one call, from submission until its future or stream is dropped. It is
/// *settled* once it has its last reply or its error. As a source, it is ready from then on, and
/// while a stream has an item.
///
/// Any thread may use it. Its mutex is never held while it waits for a server, or runs a callback.
class ClientCall final : public Source, public Recycled<ClientCall> {
 public:
  /// Submits the request, which it moves from.
  template <class Request>
  ClientCall(std::shared_ptr<Caller> caller, Request& request, const CallOptions& options,
             CallKind kind = {});
  ClientCall(const ClientCall&) = delete;
  ClientCall& operator=(const ClientCall&) = delete;
  ~ClientCall();

  [[nodiscard]] Attachment& pool() const noexcept override { return caller_->pool(); }
  [[nodiscard]] const Service& service() const noexcept { return caller_->service(); }

  /// False if it failed before its request had left, as when the service is overloaded.
  [[nodiscard]] bool was_sent() const noexcept { return sent_; }

  /// Waits until it is ready. Returns false if the deadline ends first.
  bool wait(Deadline& deadline);

  /// Whether it is ready, by a look at its record alone.
  [[nodiscard]] bool poll();

  /// Waits, and hands over the reply, once; or throws the call's error.
  template <class Reply>
  [[nodiscard]] Reply get();

  /// Waits for a stream's next item. Empty at the end, and if the deadline ends first. It throws
  /// the call's error once, and that is the end too.
  template <class Reply>
  [[nodiscard]] Received<Reply> next(Deadline& deadline);

  /// Whether `next` has given the end.
  [[nodiscard]] bool has_ended() const noexcept { return ended_; }

  /// An answer that has already come stands, but a stream's unread items do not.
  void cancel();

  /// Cancels it only if no server has taken it, and returns whether it did.
  bool recall();

  void on_ready(std::function<void()> callback);

  // Unless all are declared inline, every user's unit compiles them and all that they call.
  [[nodiscard]] inline bool is_ready() override;
  [[nodiscard]] inline nanoseconds alarm() const noexcept override;
  inline void watch(Watch watch) override;
  inline void unwatch(Watch watch) noexcept override;

 private:
  struct Cancel {
    ClientCall* call;
    void operator()() const {
      if (!call->pool().birthplace.inherited()) call->cancel();
    }
  };

  /// How far `advance` looks.
  enum class Look : bool { at_record, at_servers };

  // Sending, in client_call_sending.ipp.
  void set_terms(const CallOptions& options, CallKind kind);
  template <class Request>
  void submit(Request& request, const CallOptions& options, bool hurried);
  template <class Request>
  [[nodiscard]] bool send_at_once(const Request& request);
  template <class Request>
  void submit_slowly(Request& request, const CallOptions& options, bool hurried);
  void send_first(Outgoing& request, const CallOptions& options, bool hurried);
  void enqueue(Deadline& deadline, OnTimeout on_timeout);
  void give_up_for_full_queue();
  void retry(CallState state);

  /// Waits until `look()`, which advances it, returns true. False if the deadline ends first.
  bool wait_until(Deadline& deadline, auto look);
  bool sleep(Deadline& deadline);

  // These need the mutex.
  bool advance(Look look);
  bool advance_unanswered(CallState state, Look look);
  void advance_queued();
  void lose_server(CallState state);
  void take_failure();
  void time_out();
  void give_up(Errc code, Pieces why);
  void settle(std::exception_ptr error, Ending ending);
  void settle(Ending ending);
  [[nodiscard]] bool has_item();

  [[nodiscard]] bool may_be_ready() const noexcept;
  [[nodiscard]] bool expired() const noexcept {
    return terms_.deadline != nanoseconds::max() && now() >= terms_.deadline;
  }

  std::shared_ptr<Caller> caller_;
  CallTerms terms_;
  nanoseconds timeout_{0};
  ServerId pinned_ = 0;
  std::unique_ptr<Annotations> annotations_;  // if it has any
  bool sent_ = false;

  std::mutex mutex_;
  Reservation reservation_{service()};
  std::size_t retries_ = 0;
  std::function<Outgoing()> encode_again_;  // for a retry; it holds the request's tensors
  std::exception_ptr error_;
  std::function<void()> on_ready_;
  std::atomic<bool> settled_{false};
  std::atomic<bool> stalled_{false};  // A retry is due, and found a lock or the pool busy.
  std::atomic<bool> ended_{false};
  std::atomic<nanoseconds> verdict_due_{over};  // Till then it waits to hear how its server died.

  // A waiting thread reads these without the mutex. They are hints, so their order is relaxed.
  std::atomic<const Shared<std::uint64_t>*> next_item_{nullptr};
  std::atomic<std::uint64_t> items_read_{0};

  std::optional<std::list<Caller::Retry>::iterator> listed_;
  std::optional<std::stop_callback<Cancel>> on_stop_;
};

using CallPointer = std::unique_ptr<ClientCall, DeleteUnlessInherited>;

template <class Request>
CallPointer make_call(std::shared_ptr<Caller> caller, Request& request, const CallOptions& options,
                      CallKind kind = {}) {
  return CallPointer(new ClientCall(std::move(caller), request, options, kind));
}

/// One call for each server. If it throws, those that it has made are cancelled.
template <class Request>
std::vector<CallPointer> call_all(const std::shared_ptr<Caller>& caller, const Request& request,
                                  CallOptions options) {
  std::vector<CallPointer> calls;
  options.affinity.reset();
  for (const ServerId server : caller->all_servers()) {
    if (server == 0) options.retries = 0;  // A retry could reach a second server.
    Request copy = request;
    calls.push_back(make_call(caller, copy, options, {.patient = true, .pinned = server}));
  }
  return calls;
}

}  // namespace tensorhop::detail

#include <tensorhop/detail/client/client_call_ending.ipp>
#include <tensorhop/detail/client/client_call_sending.ipp>
