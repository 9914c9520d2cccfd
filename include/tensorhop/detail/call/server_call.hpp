#pragma once

#include <exception>
#include <tensorhop/detail/call/acceptor.hpp>

namespace tensorhop::detail {

/// A claimed call, and the duty to answer it.
class ServerCall {
 public:
  ServerCall() noexcept = default;

  ServerCall(std::shared_ptr<Acceptor> acceptor, std::uint32_t call)
      : acceptor_(std::move(acceptor)),
        record_(&acceptor_->service().calls()[call]),
        attempt_(owner::attempt(call, record_->attempt.load())),
        caller_(record_->caller.load()),
        deadline_(record_->deadline.load()),
        mailbox_(&acceptor_->service().calls().mailbox(record_->mailbox.load())) {
    record_->seat.store(pool().seat_number);
    record_->started.store((pool().seat_number != 0 ? now() : roughly_now()).count());
  }

  ServerCall(ServerCall&& other) noexcept { swap(other); }
  ServerCall& operator=(ServerCall&& other) noexcept {
    ServerCall(std::move(other)).swap(*this);
    return *this;
  }

  ~ServerCall() {
    if (!is_open() || pool().birthplace.inherited()) return;
    if (ServerCall* net = safety_net();
        net != nullptr && net->attempt_ == attempt_ && std::uncaught_exceptions() != 0) {
      safety_net() = nullptr;
      swap(*net);
      return;
    }
    fail({Errc::remote, join({acceptor_->service().label(), " dropped the call without an answer. ",
                              "Its handler must call reply() or fail()."})});
  }

  /// Runs a handler, which may take this duty away. If it throws, the caller is told what it threw,
  /// even when the exception destroys the duty on its way out.
  template <class Handler>
  void guard(Handler handler) {
    const HandlerScope scope(acceptor_->service());
    ServerCall net;
    net.attempt_ = attempt_;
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
  [[nodiscard]] bool is_open() const noexcept { return record_ != nullptr; }
  [[nodiscard]] nanoseconds deadline() const noexcept { return deadline_; }

  [[nodiscard]] bool cancelled() const noexcept {
    return is_open() ? unwanted() || acceptor_->has_lost(caller_) : dropped_;
  }

  /// Returns false, having ended the call, if the request is not to be had or not wanted.
  template <class Request>
  [[nodiscard]] bool take(Request& request) {
    // A sweep may be freeing a dead caller's request. Had the caller died after this check, the
    // sweep would have seen the claim. The kernel is worth asking only if others are waiting.
    if (acceptor_->service().has_entry() ? acceptor_->has_lost(caller_)
                                         : pool().participants.is_gone(caller_)) {
      finish(CallState::dropped, true);
      return false;
    }
    try {
      take_message(pool(), record_->parcel.data(), CallRecord::room, attempt_, request);
      return true;
    } catch (...) {
      fail(Failure::current());
      return false;
    }
  }

  /// If it throws, the call is still open. `stop` ends a wait for memory or the pool lock.
  template <class Reply>
  void reply(Reply& reply, const std::stop_token& stop = {}) {
    if (drop_if_unwanted()) return;

    const Wait wait(pool().allocate_timeout(), stop);
    Deadline deadline(wait);
    if (!with_moved(pool(), acceptor_->service().label(), reply, [&](auto& out) {
          return answer(out, CallState::replied, deadline, OnTimeout::fail);
        })) {
      detail::fail(Errc::cancelled, {acceptor_->service().label(), " was stopped while replying."});
    }
  }

  /// It needs no memory from the pool: a long text is cut if there is none to spare.
  void fail(Failure failure) noexcept {
    if (drop_if_unwanted() || try_fail(failure)) return;
    constexpr std::size_t fits = CallRecord::room - 32;
    std::size_t keep = fits / 2;
    const auto splits_a_character = [&](std::size_t at) {
      return (failure.text[at] & 0xc0) == 0x80;
    };
    std::size_t resume = failure.text.size() - std::min(keep, failure.text.size());
    while (keep != 0 && keep < failure.text.size() && splits_a_character(keep)) --keep;
    while (resume < failure.text.size() && splits_a_character(resume)) ++resume;
    if (resume > keep + 5) failure.text.replace(keep, resume - keep, " ... ");
    if (!try_fail(failure)) finish(CallState::dropped, true);
  }

  /// For `reply` and `fail` in the public class. Returns whether there is anything left to do.
  [[nodiscard]] bool expects_answer() const {
    if (is_open() || dropped_) return is_open();
    detail::fail(Errc::invalid_argument, {acceptor_->service().label(),
                                          ": this call has been answered. Answer it only once."});
  }

 private:
  static ServerCall*& safety_net() noexcept {
    static thread_local ServerCall* net = nullptr;
    return net;
  }

  void swap(ServerCall& other) noexcept {
    std::swap(acceptor_, other.acceptor_);
    std::swap(record_, other.record_);
    std::swap(attempt_, other.attempt_);
    std::swap(caller_, other.caller_);
    std::swap(deadline_, other.deadline_);
    std::swap(mailbox_, other.mailbox_);
    std::swap(dropped_, other.dropped_);
  }

  [[nodiscard]] bool unwanted() const noexcept {
    return record_->state().has(CallState::abandoned) || pool().participants.is_gone(caller_) ||
           (deadline_ != over && now() >= deadline_);
  }

  bool drop_if_unwanted() noexcept {
    if (!unwanted()) return false;
    finish(CallState::dropped, false);
    return true;
  }

  bool try_fail(const Failure& failure) noexcept {
    try {
      Outgoing out(pool(), acceptor_->service().label());
      Codec<Failure>::encode(out, failure);
      Deadline at_once(over);
      return answer(out, CallState::failed, at_once, OnTimeout::give_up);
    } catch (const std::exception&) {
      return false;
    }
  }

  bool answer(auto& out, CallState::Phase phase, Deadline& deadline, OnTimeout on_timeout) {
    if (!out.prepare(Transfer::move, CallRecord::room, deadline, on_timeout)) return false;
    out.write(record_->parcel.destination(), attempt_);
    if (Seat* seat = pool().seat(); seat != nullptr && seat->answered.load() == 0) {
      seat->answered.store(1);
    }
    finish(phase, true);
    out.sent();
    return true;
  }

  /// Gives the record back. With `leases`, the attempt may own some, which a sweep frees if the
  /// caller turns out not to be coming for them.
  void finish(CallState::Phase phase, bool leases) noexcept {
    CallRecord& record = *std::exchange(record_, nullptr);
    CallState state = record.state();
    for (;; state = record.state()) {
      dropped_ = phase == CallState::dropped || state.has(CallState::abandoned);
      const CallState next = state.to(dropped_ ? CallState::dropped : phase, state.whose());
      if (record.word.replace(state.word(), next.word())) break;
    }
    if (state.has(CallState::watched)) mailbox_->answers().add(owner::call_of(attempt_));
    mailbox_->event.notify_all();
    if (leases && (dropped_ || pool().participants.is_gone(caller_))) pool().ask_for_sweep();
  }

  std::shared_ptr<Acceptor> acceptor_;
  CallRecord* record_ = nullptr;  // null once it has been answered
  Owner attempt_ = owner::none;
  ParticipantId caller_ = 0;
  nanoseconds deadline_{0};
  Mailbox* mailbox_ = nullptr;
  bool dropped_ = false;
};

}  // namespace tensorhop::detail
