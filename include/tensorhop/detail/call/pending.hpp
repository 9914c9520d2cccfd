#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/call/service.hpp>

namespace tensorhop::detail {

/// A client's side of one call: the steps on its record. Its dispatcher does the locking.
class Pending {
 public:
  Pending(const Service& service, std::uint32_t mailbox, const CallOptions& options) noexcept
      : service_(&service), mailbox_(mailbox), retries_(options.retries) {
    constexpr nanoseconds endless = std::chrono::hours(24 * 365 * 100);
    if (options.timeout && *options.timeout < endless) {
      timeout_ = std::max(*options.timeout, over);
      deadline_ = now() + timeout_;
    }
  }
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() = default;

  /// Whether it has its reply or its error. Any thread may ask.
  [[nodiscard]] bool settled() const noexcept {
    return settled_.load(std::memory_order_acquire);  // pairs with `settle`
  }
  [[nodiscard]] CallRecord* record() const noexcept { return record_; }
  [[nodiscard]] bool was_sent() const noexcept { return attempt_ != owner::none; }
  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }
  [[nodiscard]] nanoseconds deadline() const noexcept { return deadline_; }
  [[nodiscard]] bool expired() const noexcept {
    return deadline_ != nanoseconds::max() && now() >= deadline_;
  }

  void use_record(std::uint32_t index) {
    index_ = index;
    record_ = &service_->calls()[index];
  }

  /// Queues a prepared request in the reserved record.
  void send(auto& request) {
    const std::uint64_t serial = record_->attempt.load() + 1;
    record_->attempt.store(serial);  // ends the last one, before its caller is overwritten
    record_->word.store(CallState::idle);
    record_->caller.store(service_->pool().participants.self());
    record_->deadline.store(deadline_ == nanoseconds::max() ? 0 : deadline_.count());
    record_->started.store(0);
    record_->mailbox.store(mailbox_);
    record_->service.store(service_->anchor());
    attempt_ = owner::attempt(index_, serial);
    request.write(record_->parcel.destination(), attempt_);
    const bool queued = service_->push(index_, CallState(watched_ ? CallState::watched : 0));
    request.sent();
    if (queued) return;
    record_->word.store(CallState(0).to(CallState::queued, 0).word());  // for `withdraw`
    give_up(Errc::limit_exceeded, {" has ", max_calls, " calls in its queue, cancelled ones ",
                                   "included. Start a server, or make fewer calls."});
  }

  /// Asks the server for a hint in the mailbox. Call `advance` afterwards.
  void watch() noexcept {
    watched_ = true;
    if (!settled()) record_->word.fetch_or(CallState::watched);
  }

  /// Settles it, or sends it again, if the time has come. It asks the kernel nothing. `orphaned`
  /// says that the service has lost all its servers. Returns whether it is settled.
  bool advance(bool orphaned) {
    if (settled()) return true;
    const CallState state = record_->state();
    const Participants& participants = service_->pool().participants;
    if (state.phase() == CallState::replied) {
      prefetch_for_write(&record_->holder);
      prefetch_parcel(service_->pool(), record_->parcel.data());
      settle(nullptr);
    } else if (state.phase() == CallState::failed) {
      take_failure();
    } else if (state.phase() == CallState::dropped || expired()) {
      time_out();
    } else if (state.phase() > CallState::dropped) {
      give_up(Errc::corrupt, {": the call's record is damaged. Look for a stray write."});
    } else if (state.phase() == CallState::queued) {
      if (orphaned)
        give_up(Errc::peer_lost, {" has lost all its servers, and none is due. Start ",
                                  "one, or raise WorkerOptions::max_restarts."});
    } else if (participants.is_gone(state.whose()) && record_->word.load() == state.word()) {
      if (retries_ != 0) {
        retry();
      } else {
        give_up(Errc::peer_lost, {": the server", participants.describe(state.whose()),
                                  " died during the call. If it is safe to repeat, raise ",
                                  "CallOptions::retries."});
      }
    }
    return settled();
  }

  void cancel() { give_up(Errc::cancelled, {": the call was cancelled."}); }

  void time_out() {
    give_up(Errc::timeout,
            {": no reply within ", timeout_, ". Raise CallOptions::timeout, or add servers."});
  }

  /// Hands over the reply of a settled call, once; or throws its error.
  template <class Reply>
  void collect(Reply& reply) {
    if (error_) std::rethrow_exception(error_);
    if (record_ == nullptr) {
      fail(Errc::invalid_argument,
           {service_->label(), ": this reply has been taken. Call get() once."});
    }
    const ScopeExit done([this] { free_record(); });
    take_message(service_->pool(), record_->parcel.data(), CallRecord::room, attempt_, reply);
  }

  /// Lets go of the record and whatever is in it, unless there is an answer and `keep_answer`.
  /// Returns whether it did. It never waits.
  bool withdraw(bool keep_answer) noexcept {
    while (record_ != nullptr) {
      const CallState state = record_->state();
      const bool answered =
          state.phase() == CallState::replied || state.phase() == CallState::failed;
      if (answered && keep_answer) return false;
      if (state.phase() == CallState::running) {
        if (record_->word.replace(state.word(), state.word() | CallState::abandoned)) free_record();
      } else if (state.phase() != CallState::queued && !answered) {
        free_record();
      } else if (record_->word.replace(state.word(), CallState::idle)) {
        discard_parcel();
      }
    }
    return true;
  }

  /// Encodes the request anew, for a retry. It holds the request's tensors meanwhile.
  std::function<void(Outgoing&)> encode_again;

  // For the dispatcher, which announces a watched call when it settles.
  std::function<void()> on_ready;
  std::deque<Pending*>* ready_list = nullptr;
  std::size_t item = 0;  // in a map
  bool listed = false;

 private:
  void settle(std::exception_ptr error) noexcept {
    error_ = std::move(error);
    encode_again = nullptr;
    settled_.store(true, std::memory_order_release);
  }

  /// An answer that has come in the meantime stands.
  [[gnu::cold, gnu::noinline]] void give_up(Errc code, Pieces why) {
    if (settled()) return;
    if (withdraw(true)) {
      settle(std::make_exception_ptr(Error(code, service_->label() + join(why))));
    } else {
      advance(false);
    }
  }

  /// If the pool is busy, the next `advance` tries again.
  [[gnu::cold, gnu::noinline]] void retry() {
    try {
      Outgoing request(service_->pool(), service_->label());
      encode_again(request);
      Deadline at_once(over);
      if (!request.prepare(Transfer::share, CallRecord::room, at_once, OnTimeout::give_up)) return;
      --retries_;
      const auto keep = encode_again;  // `send` may settle the call while it uses the request
      send(request);
    } catch (const Error&) {
      withdraw(false);
      settle(std::current_exception());
    }
  }

  [[gnu::cold, gnu::noinline]] void take_failure() {
    try {
      Failure failure;
      collect(failure);
      throw Error(FromHandler{}, failure.code, failure.text);
    } catch (const Error&) {
      settle(std::current_exception());
    }
  }

  void discard_parcel() noexcept {
    try {
      const ScopeExit done([this] { free_record(); });
      Incoming(service_->pool()).take(record_->parcel.data(), CallRecord::room, attempt_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

  void free_record() noexcept { std::exchange(record_, nullptr)->holder.store(0); }

  const Service* service_;
  CallRecord* record_ = nullptr;
  Owner attempt_ = owner::none;
  std::uint32_t index_ = 0;
  std::uint32_t mailbox_;
  std::size_t retries_;
  nanoseconds timeout_{0};
  nanoseconds deadline_ = nanoseconds::max();
  std::exception_ptr error_;
  std::atomic<bool> settled_{false};
  bool watched_ = false;
};

}  // namespace tensorhop::detail
