#pragma once

#include <tensorhop/detail/client/client_call.hpp>

/// How a `ClientCall` gets into its service's queue, the first time and again.
namespace tensorhop::detail {

template <class Request>
ClientCall::ClientCall(std::shared_ptr<Caller> caller, Request& request, const CallOptions& options,
                       CallKind kind)
    : caller_(std::move(caller)) {
  pool().mark_ready();
  HandlerScope::refuse_cycle(service());
  service().check_present();
  set_terms(options, kind);
  try {
    submit(request, options, kind.hurried);
  } catch (const NoRoomYet&) {
    reservation_.withdraw(false);
    throw;
  } catch (...) {
    reservation_.withdraw(false);
    count_ending(service(), Ending::refused);
    if (annotations_) std::rethrow_exception(annotations_->traced(std::current_exception()));
    throw;
  }
  if (options.stop.stop_possible()) on_stop_.emplace(options.stop, Cancel{this});
  if (retries_ == 0) return;
  listed_ = caller_->enlist([this] {
    const std::lock_guard lock(mutex_);
    return advance(Look::at_record) || !stalled_;
  });
}

inline void ClientCall::set_terms(const CallOptions& options, CallKind kind) {
  if (level_of(options.priority) >= priority_levels) [[unlikely]] {
    fail(Errc::invalid_argument, {service().label(), ": ", ApiName{"CallOptions::priority"}, " is ",
                                  level_of(options.priority), ". Give it one of Priority's."});
  }
  if (kind.stream && (options.window == 0 || options.window > max_depth)) {
    fail(options.window == 0 ? Errc::invalid_argument : Errc::limit_exceeded,
         {service().label(), ": ", ApiName{"CallOptions::window"}, " is ", options.window,
          ". Make it from 1 to ", max_depth, "."});
  }
  constexpr nanoseconds endless = std::chrono::hours(24 * 365 * 100);
  if (options.timeout && *options.timeout < endless) {
    timeout_ = std::max(*options.timeout, over);
    terms_.deadline = now() + timeout_;
  }
  terms_.traits = {kind.stream ? static_cast<std::uint32_t>(options.window) : 0,
                   level_of(options.priority), options.affinity.has_value(), kind.patient};
  terms_.affinity = options.affinity.value_or(0);
  pinned_ = kind.pinned;
  retries_ = options.retries;
  if (!options.parameters.empty() || !options.trace.empty()) [[unlikely]] {
    annotations_ = std::make_unique<Annotations>(Annotations{options.parameters, options.trace});
    terms_.traits.marks = CallTraits::annotated;
  }
}

template <class Request>
void ClientCall::submit(Request& request, const CallOptions& options, bool hurried) {
  caller_->declaration().check_request(request);
  const bool plain = retries_ == 0 && !annotations_ && CallQueue::is_plain(terms_.traits, pinned_);
  const bool welcome = plain && !options.stop.stop_requested() &&
                       (terms_.deadline == nanoseconds::max() || timeout_ != over) &&
                       (terms_.traits.patient || !caller_->queue().is_full());
  if (!welcome || !send_at_once(request)) [[unlikely]]
    submit_slowly(request, options, hurried);
}

/// Returns false, with the request as it was, if that needs an `Outgoing`. It may then have
/// reserved the record.
template <class Request>
bool ClientCall::send_at_once(const Request& request) {
  const Glance glance(pool(), request, Transfer::move);
  if (!glance.fits(CallRecord::room) || !reservation_.try_begin(terms_)) return false;
  if (!Packer<Transfer::move>::pack(pool(), request, glance, reservation_.parcel(),
                                    reservation_.attempt())) [[unlikely]] {
    return false;
  }
  sent_ = true;
  if (!caller_->queue().push_plain(reservation_.index(), terms_.flags())) [[unlikely]]
    give_up_for_full_queue();
  return true;
}

template <class Request>
[[gnu::noinline]] void ClientCall::submit_slowly(Request& request, const CallOptions& options,
                                                 bool hurried) {
  if (annotations_) annotations_->check(service().label());
  Request* source = &request;
  const auto kept = retries_ != 0 ? std::make_shared<Request>(std::move(*source)) : nullptr;
  if (kept) source = kept.get();
  const auto encode = [this, kept, both = Annotated<Request>{annotations_.get(), source}] {
    return both.annotations != nullptr ? Outgoing(pool(), service().label(), both)
                                       : Outgoing(pool(), service().label(), *both.request);
  };
  if (kept) encode_again_ = encode;
  Outgoing out = encode();
  send_first(out, options, hurried);
}

/// No other thread has the call yet, so this may wait for memory and locks.
inline void ClientCall::send_first(Outgoing& request, const CallOptions& options, bool hurried) {
  const auto has_settled = [&] {
    if (options.stop.stop_requested()) cancel();
    if (expired()) time_out();
    return settled_.load();
  };
  if (has_settled()) return;
  if (!terms_.traits.patient && caller_->queue().is_full()) [[unlikely]] {
    return give_up(Errc::overloaded, {" has its limit of ", service().state().max_queue.load(),
                                      " calls waiting. Try again later, add servers, or raise ",
                                      ApiName{"ServiceOptions::max_queue"}, "."});
  }
  const nanoseconds limit = pool().allocate_timeout();
  const Wait wait(std::min(limit, options.timeout.value_or(limit)), options.stop);
  Deadline deadline(wait);
  try {
    caller_->queue().prepare(terms_.traits, pinned_);
    const Transfer transfer = encode_again_ ? Transfer::share : Transfer::move;
    if (hurried) {
      Deadline at_once(over);
      if (!request.prepare(transfer, CallRecord::room, at_once, OnTimeout::give_up))
        throw NoRoomYet();
    } else if (!request.prepare(transfer, CallRecord::room, deadline, OnTimeout::fail)) {
      return cancel();
    }
    if (!reservation_.is_held()) reservation_.reserve();
    if (annotations_) [[unlikely]]
      reservation_.show(annotations_->trace);
    reservation_.fill_in(terms_, request);
    request.sent();
    sent_ = true;
    enqueue(deadline, OnTimeout::fail);
  } catch (const Error&) {
    if (!has_settled()) throw;
  }
}

/// Queues an attempt that is filled in. If it is locked out, the next `advance` tries again.
inline void ClientCall::enqueue(Deadline& deadline, OnTimeout on_timeout) {
  const CallQueue::Pushed pushed = caller_->queue().push(
      reservation_.index(), terms_.flags(), terms_.traits, pinned_, deadline, on_timeout);
  if (pushed == CallQueue::Pushed::locked_out) stalled_ = true;
  if (pushed == CallQueue::Pushed::full) give_up_for_full_queue();
}

[[gnu::cold]] inline void ClientCall::give_up_for_full_queue() {
  give_up(Errc::limit_exceeded, {" has ", max_service_calls, " calls in its queue, cancelled ",
                                 "ones included. Start a server, or make fewer calls."});
}

/// It does not wait: if the pool is busy, the next `advance` tries again.
[[gnu::cold]] inline void ClientCall::retry(CallState state) {
  try {
    Deadline at_once(over);
    stalled_ = true;
    if (state.phase() != CallState::idle) {
      Outgoing request = encode_again_();
      if (!request.prepare(Transfer::share, CallRecord::room, at_once, OnTimeout::give_up)) return;
      --retries_;
      terms_.traits.marks |= CallTraits::repeated;
      reservation_.end_attempt(state);
      next_item_.store(nullptr, std::memory_order_relaxed);
      reservation_.fill_in(terms_, request);
      request.sent();
    }
    stalled_ = false;
    enqueue(at_once, OnTimeout::give_up);
  } catch (const Error&) {
    reservation_.withdraw(false);
    settle(std::current_exception(), Ending::failed);
  }
}

}  // namespace tensorhop::detail
