#pragma once

#include <tensorhop/detail/server/server_call.hpp>

namespace tensorhop::detail {

inline ServerCall::ServerCall(Acceptor& acceptor, Claim& claim)
    : acceptor_(acceptor.shared_from_this()), timer_(std::move(claim.timer)) {
  CallRecord& record = service().calls()[claim.call];
  const nanoseconds time = now();
  // One by one, since a struct that is built and then copied makes the processor wait.
  facts_.view.record = &record;
  facts_.view.caller = record.caller.load();
  facts_.view.deadline = nanoseconds(record.deadline.load());
  facts_.attempt = owner::attempt(claim.call, record.attempt.load());
  facts_.started = time;
  facts_.traits = CallTraits::unpack(record.traits.load());
  facts_.affinity = record.affinity.load();
  acceptor.desk().running.fetch_add(1);
  if (!acceptor.sets_aside()) [[likely]] {
    count_wait(time);
  } else {
    facts_.set_aside = true;
    record.started.store(CallRecord::set_aside);
  }
}

[[gnu::cold]] inline void ServerCall::drop() noexcept {
  if (pool().birthplace.inherited()) {
    timer_.forget();
    return;
  }
  if (ServerCall* net = safety_net();
      net != nullptr && net->facts_.attempt == facts_.attempt && std::uncaught_exceptions() != 0) {
    safety_net() = nullptr;
    *net = std::move(*this);
    return;
  }
  fail({Errc::remote, join({service().label(), " dropped the call without an answer. Its handler ",
                            "must call ", streaming() ? "finish()" : "reply()", " or fail()."})});
}

inline std::stop_token ServerCall::stop_token() const {
  Extras& own = extras();
  if (!own.stop.stop_possible()) {
    const std::stop_source stop;
    if (is_open()) cancellation().drive(stop);
    own.stop = stop;
  }
  if (cancelled()) own.stop.request_stop();
  return own.stop.get_token();
}

inline Cancellation& ServerCall::cancellation() const {
  auto& source = extras().cancellation;
  return source ? *source : source.emplace(*acceptor_, facts_.view);
}

inline StreamRoom& ServerCall::room() const {
  auto& source = extras().room;
  return source ? *source : source.emplace(pool(), facts_.view);
}

template <class Request>
bool ServerCall::take(Request& request) {
  // A sweep may be freeing a dead caller's request. Had the caller died after this check, the sweep
  // would have seen the claim.
  pool().participants.keep_watch(facts_.started);
  if (pool().participants.is_gone(facts_.view.caller)) {
    end(CallState::dropped, Parcel::request);
    return false;
  }
  try {
    if (facts_.traits.is(CallTraits::annotated)) [[unlikely]] {
      take_annotated(request);
    } else {
      take_message(pool(), record().parcel.data(), CallRecord::room, facts_.attempt, request);
    }
    acceptor_->declaration().check_request(request);  // It may have been queued before that.
    return true;
  } catch (...) {
    fail(Failure::current());
    return false;
  }
}

template <class Reply>
void ServerCall::reply(Reply& reply, const std::stop_token& stop) {
  if (reply_at_once(reply)) [[likely]]
    return;
  const Wait wait(pool().allocate_timeout(), stop);
  Deadline deadline(wait);
  if (reply_slowly(reply, deadline, OnTimeout::fail)) return;
  detail::fail(Errc::cancelled, {service().label(), " was stopped while replying."});
}

template <class Reply>
bool ServerCall::try_reply(Reply& reply, Deadline& deadline, OnTimeout on_timeout) {
  return reply_at_once(reply) || reply_slowly(reply, deadline, on_timeout);
}

/// Returns false, with the call open and the reply as it was, if that needs an `Outgoing`.
template <class Reply>
bool ServerCall::reply_at_once(const Reply& reply) {
  if (drop_if_unwanted()) return true;
  acceptor_->declaration().check_reply(reply);
  const Glance glance(pool(), reply, Transfer::move);
  if (!glance.fits(CallRecord::room)) return false;
  leave_desk();
  if (!Packer<Transfer::move>::pack(pool(), reply, glance, record().parcel.destination(),
                                    facts_.attempt)) [[unlikely]] {
    acceptor_->desk().running.fetch_add(1);
    return false;
  }
  note_answer();
  conclude(hand_back(CallState::replied), Parcel::answer);
  return true;
}

template <class Reply>
[[gnu::noinline]] bool ServerCall::reply_slowly(Reply& reply, Deadline& deadline,
                                                OnTimeout on_timeout) {
  Outgoing out(pool(), service().label(), reply);
  if (!prepare(out, CallRecord::room, deadline, on_timeout)) return drop_if_unwanted();
  answer(out, CallState::replied);
  return true;
}

template <class Reply>
bool ServerCall::write(Reply& item, Deadline& deadline, OnTimeout on_timeout) {
  require_stream("write");
  if (!expects_answer() || unwanted()) [[unlikely]]
    fail_cancelled();
  acceptor_->declaration().check_reply(item);
  StreamRing& items = extras().items;
  if (deadline.stopped() || (!items.has_room() && !wait_for_room(deadline))) return false;
  Deadline limit(pool().allocate_timeout());
  Deadline& for_memory = on_timeout == OnTimeout::fail ? limit : deadline;
  if (service().state().streams.load() == 0) service().state().streams.store(1);
  if (!items.is_open() && !items.create(pool(), record(), facts_.attempt, for_memory, on_timeout)) {
    return false;
  }
  Outgoing out(pool(), service().label(), item);
  if (!prepare(out, StreamItem::room, for_memory, on_timeout)) {
    if (unwanted()) fail_cancelled();
    return false;
  }
  items.push(out);
  pool().ready_sets.notify_all(record().answered);
  out.sent();
  note_answer();
  timer_.restart();
  return true;
}

/// `call_timeout` does not count until the next item has been written.
inline bool ServerCall::wait_for_room(Deadline& deadline) {
  StreamRing& items = extras().items;
  timer_.pause();
  const bool woken = acceptor_->writers().wait(
      record().emptied.sleepers, deadline,
      [&] { return items.has_room() || record().state().has(CallState::abandoned); },
      [this] { return unwanted(); }, facts_.view.alarm());
  if (unwanted()) fail_cancelled();
  if (woken) {
    timer_.restart();
  } else {
    room().expect(items.read(), items.position() - items.window() + 1);
  }
  return woken;
}

inline void ServerCall::finish() {
  require_stream("finish");
  if (!expects_answer() || drop_if_unwanted()) return;
  note_answer();
  end(CallState::finished);
}

inline void ServerCall::fail(Failure failure) noexcept {
  if (drop_if_unwanted() || try_fail(failure)) return;
  constexpr std::size_t fits = CallRecord::room - 32;
  std::size_t keep = fits / 2;
  const auto splits_a_character = [&](std::size_t at) { return (failure.text[at] & 0xc0) == 0x80; };
  std::size_t resume = failure.text.size() - std::min(keep, failure.text.size());
  while (keep != 0 && keep < failure.text.size() && splits_a_character(keep)) --keep;
  while (resume < failure.text.size() && splits_a_character(resume)) ++resume;
  if (resume > keep + 5) failure.text.replace(keep, resume - keep, " ... ");
  if (!try_fail(failure)) end(CallState::lost);
}

inline void ServerCall::abandon() noexcept {
  if (drop_if_unwanted()) return;
  end(CallState::lost);
  pool().participants.note_change();  // Its client may be waiting for another of its calls.
}

inline void ServerCall::require_stream(const char* verb) const {
  if (streaming()) [[likely]]
    return;
  detail::fail(Errc::invalid_argument,
               {service().label(), ": ", verb, "() is for a streamed call, and this caller takes ",
                "one reply. Use reply() unless streaming(), or have it call stream()."});
}

[[gnu::cold]] inline void ServerCall::fail_cancelled() {
  if (is_open()) end(CallState::dropped);
  if (extras_) extras_->stop.request_stop();
  detail::fail(Errc::cancelled,
               {service().label(), ": the stream's caller has left, or run out of time."});
}

inline bool ServerCall::drop_if_unwanted() noexcept {
  if (!unwanted()) return false;
  end(CallState::dropped);
  return true;
}

inline bool ServerCall::try_fail(const Failure& failure) noexcept {
  try {
    Outgoing out(pool(), service().label(), failure);
    Deadline at_once(over);
    if (!out.prepare(Transfer::move, CallRecord::room, at_once, OnTimeout::give_up)) return false;
    answer(out, CallState::failed);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// Returns false if the deadline ends, or the caller leaves, first.
inline bool ServerCall::prepare(Outgoing& out, std::size_t room, Deadline& deadline,
                                OnTimeout on_timeout) const {
  if (out.prepare_at_once(Transfer::move, room)) [[likely]]
    return true;
  Deadline at_once(over);
  return out.prepare(Transfer::move, room, at_once, OnTimeout::give_up) ||
         wait_to_prepare(out, room, deadline, on_timeout);
}

[[gnu::cold, gnu::noinline]] inline bool ServerCall::wait_to_prepare(Outgoing& out,
                                                                     std::size_t room,
                                                                     Deadline& deadline,
                                                                     OnTimeout on_timeout) const {
  if (deadline.timeout() == over) {
    return on_timeout == OnTimeout::fail && out.prepare(Transfer::move, room, deadline, on_timeout);
  }
  std::stop_source either;
  const auto stop = [&either] { either.request_stop(); };
  const std::stop_callback on_stop(deadline.token(), stop);
  const std::stop_callback on_cancel(stop_token(), stop);
  const Wait wait(deadline.left(now()), either.get_token());
  Deadline or_cancelled(wait);
  return out.prepare(Transfer::move, room, or_cancelled, on_timeout);
}

inline void ServerCall::answer(Outgoing& out, CallState::Phase phase) {
  leave_desk();
  out.write(record().parcel.destination(), facts_.attempt);
  note_answer();
  const bool handed_back = hand_back(phase);
  out.sent();
  conclude(handed_back, Parcel::answer);
}

inline void ServerCall::note_answer() const noexcept {
  Seat* seat = pool().seat();
  if (seat != nullptr && seat->answered.load() == 0) seat->answered.store(1);
}

/// It comes before the answer, for a caller that goes on to a new key.
inline void ServerCall::leave_desk() const noexcept { acceptor_->desk().running.fetch_add(~0U); }

/// Gives the record back to the caller. Returns false, and keeps it, if that has abandoned the
/// call.
inline bool ServerCall::hand_back(CallState::Phase phase) noexcept {
  facts_.dropped = phase == CallState::dropped;
  if (facts_.set_aside) [[unlikely]]
    begin();
  if (extras_) [[unlikely]] {
    if (extras_->cancellation && (facts_.dropped || unwanted())) extras_->cancellation->fire();
    extras_->cancellation.reset();
    extras_->room.reset();
  }
  for (;;) {
    const CallState state = record().state();
    if (state.has(CallState::abandoned)) return false;
    if (record().word.replace(state.word(), state.to(phase, state.whose()).word())) break;
  }
  pool().ready_sets.notify_all(record().answered);
  return true;
}

/// Frees what the caller is not coming for. Only after a death is that left to a sweep.
inline void ServerCall::conclude(bool handed_back, Parcel parcel) noexcept {
  CallRecord& ended = *std::exchange(facts_.view.record, nullptr);
  if (!handed_back) {
    facts_.dropped = true;
    if (parcel == Parcel::answer) {
      pool().parcels.discard(ended.parcel.data(), CallRecord::room, facts_.attempt);
    }
    if (extras_) extras_->items.destroy();
    const CallState state = ended.state();
    ended.word.exchange(state.to(CallState::dropped, state.whose()).word());
  }
  if (const bool dead = pool().participants.is_gone(facts_.view.caller); dead || !handed_back) {
    service().calls().note_vacancy(owner::call_of(facts_.attempt));
    if (dead && (parcel != Parcel::none || streaming())) pool().ask_for_sweep();
  }
  timer_.stop();
  count_time(service().state().counts.run_time, now() - facts_.started);
}

}  // namespace tensorhop::detail
