#pragma once

#include <tensorhop/detail/client/client_call.hpp>

/// How a `ClientCall` is waited for, and how it ends.
namespace tensorhop::detail {

inline ClientCall::~ClientCall() {
  leave_selectors();
  on_stop_.reset();
  if (listed_) caller_->unlist(*listed_);
  if (!reservation_.is_held()) return;
  const bool late = !settled_ && expired();
  const CallState::Phase phase = reservation_.withdraw(false);
  if (phase == CallState::queued) caller_->queue().note_withdrawal();
  if (settled_) return;
  Ending ending = late ? Ending::timed_out : Ending::cancelled;
  if (!terms_.streaming() && phase == CallState::replied) ending = Ending::completed;
  if (!terms_.streaming() && phase == CallState::failed) ending = Ending::failed;
  count_ending(service(), ending);
}

inline bool ClientCall::may_be_ready() const noexcept {
  const CallRecord& record = *reservation_.record();
  if (terms_.streaming()) {
    // Another thread's cancel may have freed the ring. The call is then settled, and so ready.
    const auto* next = next_item_.load(std::memory_order_relaxed);
    if (next != nullptr ? next->load_hint() == items_read_.load(std::memory_order_relaxed) + 1
                        : record.items.load() != 0) {
      return true;
    }
  }
  // A retry that has to wait leaves the phase as it is.
  return (record.state().phase() >= CallState::replied && !stalled_) || settled_;
}

[[gnu::noinline]] inline bool ClientCall::sleep(Deadline& deadline) {
  const nanoseconds until = alarm();
  return caller_->waiter().wait(
      reservation_.record()->answered.sleepers, deadline, [this] { return may_be_ready(); },
      [&] { return is_ready() || alarm() < until; }, until);
}

bool ClientCall::wait_until(Deadline& deadline, auto look) {
  while (settled_ || may_be_ready() || sleep(deadline)) {
    if (look()) return true;
    if (stalled_ && deadline.expired()) break;
  }
  return false;
}

inline bool ClientCall::wait(Deadline& deadline) {
  return wait_until(deadline, [this] { return settled_ || poll(); });
}

inline bool ClientCall::poll() {
  caller_->retry_after_losses();
  const std::lock_guard lock(mutex_);
  return advance(Look::at_record);
}

inline bool ClientCall::is_ready() {
  caller_->retry_after_losses();
  const std::lock_guard lock(mutex_);
  return advance(Look::at_servers);
}

inline nanoseconds ClientCall::alarm() const noexcept {
  if (const nanoseconds due = verdict_due_.load(); due != over) [[unlikely]]
    return std::min(terms_.deadline, due);
  return stalled_ ? std::min(terms_.deadline, now() + tick) : terms_.deadline;
}

inline void ClientCall::watch(Watch watch) {
  const std::lock_guard lock(mutex_);
  if (settled_) return;
  pool().ready_sets.watch(reservation_.record()->answered, watch, "a future or stream");
}

inline void ClientCall::unwatch(Watch watch) noexcept {
  const std::lock_guard lock(mutex_);
  if (reservation_.is_held()) pool().ready_sets.unwatch(reservation_.record()->answered, watch);
}

template <class Reply>
Reply ClientCall::get() {
  Deadline never = Deadline::never();
  Reply reply{};
  wait_until(never, [&] {
    if (!settled_) caller_->retry_after_losses();
    const std::lock_guard lock(mutex_);
    if (!advance(Look::at_record)) return false;
    if (error_) std::rethrow_exception(error_);
    if (!reservation_.is_held()) {
      fail(Errc::invalid_argument,
           {service().label(), ": this reply has been taken. Call get() once."});
    }
    reservation_.take(reply);
    return true;
  });
  return reply;
}

template <class Reply>
Received<Reply> ClientCall::next(Deadline& deadline) {
  Received<Reply> item;
  do {
    const std::lock_guard lock(mutex_);
    if (!settled_ && has_item()) {
      StreamRing& items = reservation_.items();
      const ScopeExit moved_on([&] {
        next_item_.store(&items.next_sequence(), std::memory_order_relaxed);
        items_read_.store(items.position(), std::memory_order_relaxed);
        pool().ready_sets.notify_all(reservation_.record()->emptied);
      });
      if (encode_again_) encode_again_ = nullptr;
      items.pop(item.emplace());
      break;
    }
    if (!settled_) continue;
    if (ended_.exchange(true)) break;
    if (error_) std::rethrow_exception(error_);
    if (reservation_.is_held()) reservation_.take(item.emplace());
    break;
  } while (wait(deadline));
  return item;
}

inline void ClientCall::cancel() {
  const std::lock_guard lock(mutex_);
  give_up(Errc::cancelled, {": the call was cancelled."});
}

inline bool ClientCall::recall() {
  const std::lock_guard lock(mutex_);
  if (settled_ || !reservation_.recall()) return false;
  caller_->queue().note_withdrawal();
  give_up(Errc::cancelled, {": the call was cancelled."});
  return true;
}

inline void ClientCall::on_ready(std::function<void()> callback) {
  if (!callback) fail(Errc::invalid_argument, {"on_ready() needs a function that is not empty."});
  Notifier& notifier = caller_->notifier();
  notifier.start();
  {
    const std::lock_guard lock(mutex_);
    if (advance(Look::at_record)) return notifier.post(std::move(callback));
    std::swap(on_ready_, callback);
  }
  if (callback) return;  // The one that it replaces has had it watched.
  try {
    notifier.watch(*this);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    std::swap(on_ready_, callback);
    throw;
  }
}

inline bool ClientCall::has_item() {
  const bool was_open = reservation_.items().is_open();
  const bool found = reservation_.has_item();
  if (!was_open && reservation_.items().is_open()) {
    next_item_.store(&reservation_.items().next_sequence(), std::memory_order_relaxed);
  }
  return found;
}

/// Settles it, or sends it again, if the time has come. Returns whether it is ready. It asks the
/// kernel nothing.
inline bool ClientCall::advance(Look look) {
  if (settled_) return true;
  const CallRecord& record = *reservation_.record();
  const CallState state = record.state();
  if (state.phase() != CallState::replied) {
    return advance_unanswered(state, look);
  }
  // It looks for an item only now, as those that were written before the end come first.
  if (terms_.streaming() && has_item()) return true;
  prefetch_for_write(&record.holder);
  prefetch_parcel(pool(), record.parcel.data());
  settle(Ending::completed);
  return true;
}

[[gnu::noinline]] inline bool ClientCall::advance_unanswered(CallState state, Look look) {
  const CallState::Phase phase = state.phase();
  const bool lost = phase == CallState::lost ||
                    (phase == CallState::running && pool().participants.is_gone(state.whose()) &&
                     reservation_.record()->word.load() == state.word());
  if (terms_.streaming() && has_item()) return true;  // A dead server's items come first too.
  if (phase == CallState::finished && terms_.streaming()) {
    reservation_.withdraw(false);
    settle(Ending::completed);
  } else if (phase == CallState::finished || (phase == CallState::idle && !stalled_)) {
    give_up(Errc::corrupt, {": the call's record is damaged. Look for a stray write."});
  } else if (phase == CallState::failed) {
    take_failure();
  } else if (phase == CallState::dropped || expired()) {
    time_out();
  } else if (phase == CallState::idle) {
    retry(state);
  } else if (lost) {
    lose_server(state);
  } else if (phase == CallState::queued && look == Look::at_servers) {
    advance_queued();
  }
  return settled_;
}

/// Gives up a call that nobody is coming for, unless a server has just taken it.
inline void ClientCall::advance_queued() {
  const bool removed = service().removed();
  const bool deserted = pinned_ != 0 ? !service().is_serving(pinned_) : service().orphaned();
  if ((!removed && !deserted) || !reservation_.recall()) return;
  if (removed) return give_up(Errc::closed, {" was removed before a server took the call."});
  if (pinned_ != 0) {
    return give_up(Errc::peer_lost, {": the server that this call of submit_to_all() was for has ",
                                     "gone. Call it again to reach those that there are now."});
  }
  give_up(Errc::peer_lost, {" has lost all its servers, and none is due. Start one, or raise ",
                            ApiName{"WorkerOptions::max_restarts"}, "."});
}

[[gnu::cold]] inline void ClientCall::lose_server(CallState state) {
  const bool begun = reservation_.items().position() != 0;
  if (encode_again_ && reservation_.record()->started.load() == CallRecord::not_begun) {
    retries_ = std::max<std::size_t>(retries_, 1);  // Its last attempt has not been used.
  }
  if (retries_ != 0 && !begun) return retry(state);
  const bool died = state.phase() != CallState::lost;
  const auto how = died ? text_of_exit(pool(), owner::participant_of(state.whose())) : std::nullopt;
  // A death can show before the host has reaped its worker.
  if (died && !how && pool().header().exits.had_workers.load() != 0) {
    if (verdict_due_.load() == over) verdict_due_ = now() + tick / 2;
    if (now() < verdict_due_.load()) return;
  }
  give_up(
      Errc::peer_lost,
      {": the server", pool().participants.describe(state.whose()), died ? " died" : " gave up",
       " during the call", how ? ": it " + *how : "", ". ",
       begun ? "A stream that has begun is not retried, so ask for the rest."
             : join({"If it is safe to repeat, raise ", ApiName{"CallOptions::retries"}, "."})});
}

[[gnu::cold]] inline void ClientCall::take_failure() {
  try {
    Failure failure;
    reservation_.take(failure);
    throw Error(FromHandler{}, failure.code, failure.text);
  } catch (const Error& error) {
    settle(std::current_exception(),
           error.code() == Errc::overloaded ? Ending::refused : Ending::failed);
  }
}

[[gnu::cold]] inline void ClientCall::time_out() {
  if ((service().state().members.status.load() & MembersState::had_consumers) == 0) {
    return give_up(Errc::timeout, {": no reply within ", timeout_, ", and it has never had a ",
                                   "server. Check its name, and start one."});
  }
  give_up(Errc::timeout,
          {terms_.streaming() ? ": the stream did not end" : ": no reply", " within ", timeout_,
           ". Raise ", ApiName{"CallOptions::timeout"}, ", or add servers."});
}

/// An answer that has come in the meantime stands, unless a stream's items would have to be
/// skipped.
[[gnu::cold]] inline void ClientCall::give_up(Errc code, Pieces why) {
  if (settled_) return;
  const CallState::Phase phase = reservation_.withdraw(!terms_.streaming());
  if (reservation_.is_held()) return static_cast<void>(advance(Look::at_record));
  if (phase == CallState::queued) caller_->queue().note_withdrawal();
  Ending ending = Ending::failed;
  if (code == Errc::timeout) ending = Ending::timed_out;
  if (code == Errc::cancelled) ending = Ending::cancelled;
  if (code == Errc::overloaded || code == Errc::limit_exceeded) ending = Ending::refused;
  settle(std::make_exception_ptr(Error(code, service().label() + join(why))), ending);
}

inline void ClientCall::settle(std::exception_ptr error, Ending ending) {
  error_ = annotations_ ? annotations_->traced(error) : std::move(error);
  settle(ending);
}

inline void ClientCall::settle(Ending ending) {
  count_ending(service(), ending);
  if (encode_again_) encode_again_ = nullptr;
  settled_ = true;
  // Others who wait for it may have had no word from the server, or not yet.
  if (CallRecord* record = reservation_.record()) record->answered.sleepers.notify_all();
  announce();
  if (on_ready_) caller_->notifier().post(std::exchange(on_ready_, nullptr));
}

}  // namespace tensorhop::detail
