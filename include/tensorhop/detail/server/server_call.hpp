#pragma once

#include <exception>
#include <tensorhop/detail/server/call_watch.hpp>
#include <tensorhop/detail/service/annotations.hpp>
#include <tensorhop/detail/service/handler.hpp>
#include <tensorhop/detail/service/stream_ring.hpp>

namespace tensorhop::detail {

/// A claimed call, and the duty to end it. One thread at a time may use it.
class ServerCall {
 public:
  ServerCall() noexcept = default;
  ServerCall(Acceptor& acceptor, Claim& claim);
  ServerCall(ServerCall&& other) noexcept
      : acceptor_(std::move(other.acceptor_)),
        facts_(other.facts_),
        timer_(std::move(other.timer_)),
        extras_(std::move(other.extras_)) {
    other.facts_.view.record = nullptr;
  }
  ServerCall& operator=(ServerCall&& other) noexcept {
    if (this == &other) return *this;
    if (is_open()) drop();
    extras_ = std::move(other.extras_);
    timer_ = std::move(other.timer_);
    facts_ = other.facts_;
    other.facts_.view.record = nullptr;
    acceptor_ = std::move(other.acceptor_);
    return *this;
  }
  ~ServerCall() {
    if (is_open()) drop();
  }

  /// Runs a handler, which may take this duty away. If it throws, the caller is told what it threw,
  /// even when the exception destroys the duty on its way out.
  template <class Handler>
  void guard(Handler handler) {
    const HandlerScope scope(service());
    ServerCall net;
    net.facts_.attempt = facts_.attempt;
    const ScopeExit restore([outer = std::exchange(safety_net(), &net)] { safety_net() = outer; });
    try {
      handler();
    } catch (...) {
      ServerCall& duty = is_open() ? *this : net;
      if (duty.is_open()) duty.fail(Failure::current());
    }
  }

  /// For the start of a public function.
  void check() const { static_cast<void>(checked(acceptor_)); }

  [[nodiscard]] Attachment& pool() const noexcept { return acceptor_->pool(); }
  [[nodiscard]] const Service& service() const noexcept { return acceptor_->service(); }
  [[nodiscard]] bool is_open() const noexcept { return facts_.view.record != nullptr; }
  [[nodiscard]] nanoseconds deadline() const noexcept { return facts_.view.deadline; }
  [[nodiscard]] const CallTraits& traits() const noexcept { return facts_.traits; }
  [[nodiscard]] bool streaming() const noexcept { return facts_.traits.window != 0; }
  [[nodiscard]] std::optional<std::uint64_t> affinity() const noexcept {
    return facts_.traits.keyed ? std::optional(facts_.affinity) : std::nullopt;
  }

  [[nodiscard]] TENSORHOP_PER_COPY const Annotations& annotations() const {
    static const Annotations none;
    return facts_.traits.is(CallTraits::annotated) && extras_ ? extras_->annotations : none;
  }

  /// For a call that this one's handler makes.
  [[nodiscard]] CallOptions options() const {
    CallOptions nested{.stop = stop_token(),
                       .priority = static_cast<Priority>(facts_.traits.level),
                       .trace = annotations().trace};
    if (deadline() != over) nested.timeout = std::max(deadline() - now(), over);
    return nested;
  }

  /// Ends the wait of a call that was set aside. It is open.
  void begin() noexcept {
    if (std::exchange(facts_.set_aside, false)) count_wait(facts_.started = now());
  }

  /// For an open call that waits behind others of its server's, until its handler runs.
  void mark_begun(bool begun) const noexcept {
    const std::int64_t mark = begun ? facts_.started.count() : CallRecord::not_begun;
    if (record().started.load() != mark) record().started.store(mark);
  }

  /// `call_timeout` counts from now on.
  void restart_timer() { timer_.restart(); }

  [[nodiscard]] bool cancelled() const noexcept {
    if (!is_open()) return facts_.dropped;
    acceptor_->writers().refresh(roughly_now());
    return unwanted();
  }

  /// The first use starts the server's notifier.
  [[nodiscard]] std::stop_token stop_token() const;

  // These two sources leave their selectors when the call ends. It is open.

  /// Ready once `cancelled()`.
  [[nodiscard]] Cancellation& cancellation() const;
  /// Ready once there is room after a `write` that found none.
  [[nodiscard]] StreamRoom& room() const;

  /// Returns false, having ended the call, if the request is not to be had or not wanted.
  template <class Request>
  [[nodiscard]] bool take(Request& request);

  /// For the verbs that end a call in the public class. Returns whether there is anything to do.
  [[nodiscard]] bool expects_answer() const {
    if (is_open() || facts_.dropped) return is_open();
    detail::fail(Errc::invalid_argument,
                 {service().label(), ": this call has been answered. Answer it only once."});
  }

  /// If it throws, the call is still open. `stop` ends a wait for memory or the pool lock.
  template <class Reply>
  void reply(Reply& reply, const std::stop_token& stop = {});

  /// Returns false, and leaves the call open, if the deadline ends first.
  template <class Reply>
  [[nodiscard]] bool try_reply(Reply& reply, Deadline& deadline, OnTimeout on_timeout);

  /// Adds an item to a stream. Returns false, and leaves the item as it was, if the deadline ends
  /// first. With `OnTimeout::fail` a wait for memory lasts the pool's `allocate_timeout`.
  template <class Reply>
  [[nodiscard]] bool write(Reply& item, Deadline& deadline, OnTimeout on_timeout);

  /// Ends a stream.
  void finish();

  /// It needs no memory from the pool: a long text is cut if there is none to spare.
  void fail(Failure failure) noexcept;

  /// Ends the attempt as a death of this server would.
  void abandon() noexcept;

 private:
  /// The members that are plain values.
  struct Facts {
    CallerView view;  // Its record is null once the call has ended.
    Owner attempt = owner::none;
    nanoseconds started{0};
    CallTraits traits;
    std::uint64_t affinity = 0;
    bool dropped = false;
    bool set_aside = false;
  };

  /// What only streams, and watched or annotated calls need. Its address is fixed, as selectors
  /// point into it.
  struct Extras {
    Annotations annotations;
    StreamRing items;
    std::stop_source stop{std::nostopstate};
    std::optional<Cancellation> cancellation;
    std::optional<StreamRoom> room;
  };

  /// What the attempt may own besides a stream's items.
  enum class Parcel : std::uint8_t { none, request, answer };

  struct SafetyNet {
    static constexpr const char* part_name = "safety net";
    static std::uint64_t form() noexcept { return Attachment::form() + sizeof(ServerCall); }

    ServerCall* call;
  };

  static ServerCall*& safety_net() noexcept { return per_thread<SafetyNet>().call; }

  [[nodiscard]] CallRecord& record() const noexcept { return *facts_.view.record; }
  [[nodiscard]] bool unwanted() const noexcept { return facts_.view.has_left(pool()); }
  [[nodiscard]] Extras& extras() const {
    if (!extras_) extras_ = std::make_unique<Extras>();
    return *extras_;
  }

  void count_wait(nanoseconds until) const noexcept {
    record().started.store(until.count());
    const nanoseconds from(std::clamp<std::int64_t>(record().submitted.load(), 0, until.count()));
    count_time(service().state().counts.queue_time, until - from);
  }

  template <class Request>
  [[gnu::noinline]] void take_annotated(Request& request) {
    Annotated<Request> both{&extras().annotations, &request};
    take_message(pool(), record().parcel.data(), CallRecord::room, facts_.attempt, both);
  }

  template <class Reply>
  [[nodiscard]] bool reply_at_once(const Reply& reply);
  template <class Reply>
  [[nodiscard]] bool reply_slowly(Reply& reply, Deadline& deadline, OnTimeout on_timeout);

  void drop() noexcept;
  void require_stream(const char* verb) const;
  [[noreturn]] void fail_cancelled();
  bool wait_for_room(Deadline& deadline);
  bool drop_if_unwanted() noexcept;
  bool try_fail(const Failure& failure) noexcept;
  bool prepare(Outgoing& out, std::size_t room, Deadline& deadline, OnTimeout on_timeout) const;
  bool wait_to_prepare(Outgoing& out, std::size_t room, Deadline& deadline,
                       OnTimeout on_timeout) const;
  void answer(Outgoing& out, CallState::Phase phase);
  void note_answer() const noexcept;
  void leave_desk() const noexcept;
  bool hand_back(CallState::Phase phase) noexcept;
  void conclude(bool handed_back, Parcel parcel) noexcept;
  void end(CallState::Phase phase, Parcel parcel = Parcel::none) noexcept {
    leave_desk();
    conclude(hand_back(phase), parcel);
  }

  std::shared_ptr<Acceptor> acceptor_;
  Facts facts_;
  CallTimer timer_;
  mutable std::unique_ptr<Extras> extras_;
};

}  // namespace tensorhop::detail

#include <tensorhop/detail/server/server_call.ipp>
