#pragma once

#include <tensorhop/detail/service/annotations.hpp>
#include <tensorhop/detail/service/service.hpp>
#include <tensorhop/detail/service/stream_ring.hpp>

namespace tensorhop::detail {

/// What each attempt at a call tells its server.
struct CallTerms {
  nanoseconds deadline = nanoseconds::max();
  CallTraits traits;
  std::uint64_t affinity = 0;

  [[nodiscard]] bool streaming() const noexcept { return traits.window != 0; }
  [[nodiscard]] CallState flags() const noexcept {
    return CallState(streaming() ? CallState::streaming : 0);
  }
};

/// A caller's steps on its call's record. None of them waits.
class Reservation {
 public:
  explicit Reservation(const Service& service) noexcept : service_(&service) {}

  [[nodiscard]] bool is_held() const noexcept { return held_; }
  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }
  /// Null before `reserve`. It can still be read after it has been given back.
  [[nodiscard]] CallRecord* record() const noexcept { return record_; }
  [[nodiscard]] StreamRing& items() noexcept { return items_; }

  void reserve() { hold(service_->calls().reserve(service_->label())); }

  /// Reserves a record and begins an attempt, unless that would take new records.
  [[nodiscard, gnu::flatten]] bool try_begin(const CallTerms& terms) {
    const std::optional<std::uint32_t> index = service_->calls().try_reserve();
    if (!index) return false;
    hold(*index);
    begin_attempt(terms);
    return true;
  }

  /// Begins an attempt. It is ready to be queued once the request is in its `parcel`, with leases
  /// that are the `attempt`'s.
  void begin_attempt(const CallTerms& terms) noexcept {
    const std::uint64_t serial = record_->attempt.load() + 1;
    record_->attempt.store(serial);  // It ends the last one, before its caller is overwritten.
    record_->word.store(terms.flags().word());
    record_->caller.store(pool().participants.self());
    record_->deadline.store(terms.deadline == nanoseconds::max() ? 0 : terms.deadline.count());
    record_->submitted.store(now().count());
    record_->started.store(0);
    record_->affinity.store(terms.affinity);
    record_->traits.store(terms.traits.pack());
    record_->items.store(0);
    attempt_ = owner::attempt(index_, serial);
  }
  [[nodiscard]] std::byte* parcel() const noexcept { return record_->parcel.destination(); }
  [[nodiscard]] Owner attempt() const noexcept { return attempt_; }

  /// Begins an attempt with a prepared request.
  void fill_in(const CallTerms& terms, const Outgoing& request) noexcept {
    begin_attempt(terms);
    request.write(parcel(), attempt_);
  }

  /// Puts the start of a trace where onlookers find it. It lasts for all attempts.
  [[gnu::noinline]] void show(std::string_view trace) const noexcept {
    const auto size = static_cast<std::uint8_t>(std::min(trace.size(), CallRecord::trace_room));
    record_->trace.write(1, trace.data(), size);
    record_->trace.write(0, &size, 1);
  }

  /// For an attempt that no server will touch again, and whose record is used for the next one.
  void end_attempt(CallState state) noexcept {
    if (!state.has(CallState::streaming)) return;
    free_items();
    if (state.phase() != CallState::running) return;
    record_->word.exchange(state.word() | CallState::abandoned);
    pool().ask_for_sweep();  // The dead server may have left half an item.
  }

  [[nodiscard]] bool has_item() { return items_.has_item(pool(), *record_, attempt_); }

  /// Hands over the answer, and gives the record back.
  template <class Message>
  void take(Message& message) {
    const ScopeExit done([this] { release(); });
    take_message(pool(), record_->parcel.data(), CallRecord::room, attempt_, message);
  }

  /// Takes back a call that no server has claimed, and returns whether there was one.
  bool recall() noexcept {
    const CallState state = held_ ? record_->state() : CallState(0);
    if (state.phase() != CallState::queued || !record_->word.replace(state.word(), 0)) return false;
    discard();
    return true;
  }

  /// Lets go of the record and whatever is in it, unless there is an answer and `keep_answer`.
  /// Returns the phase in which it found the call.
  CallState::Phase withdraw(bool keep_answer) noexcept {
    for (;;) {
      const CallState state = held_ ? record_->state() : CallState(0);
      if (!held_ || (keep_answer && state.has_answer())) return state.phase();
      if (state.phase() == CallState::queued) {
        if (!recall()) continue;
      } else if (state.phase() == CallState::running) {
        if (!abandon(state)) continue;
      } else if (state.has_answer() || state.phase() == CallState::idle) {
        discard();
      } else {
        release();
      }
      return state.phase();
    }
  }

 private:
  [[nodiscard]] Attachment& pool() const noexcept { return service_->pool(); }

  void hold(std::uint32_t index) {
    index_ = index;
    record_ = &service_->calls()[index];
    held_ = true;
  }

  /// Opens the ring if there is one. A damaged one is left to the sweep.
  void look_for_items() noexcept {
    try {
      static_cast<void>(has_item());
    } catch (const Error&) {
      pool().ask_for_sweep();
    }
  }

  void free_items() noexcept {
    look_for_items();
    items_.destroy();
    record_->items.store(0);
  }

  /// Leaves the rest to the server, which then discards its own answer.
  bool abandon(CallState state) noexcept {
    const bool streaming = state.has(CallState::streaming);
    if (streaming) {
      look_for_items();
      items_.drain();
    }
    if (!record_->word.replace(state.word(), state.word() | CallState::abandoned)) return false;
    items_ = {};
    pool().ready_sets.notify_all(record_->cancelled);
    pool().ready_sets.notify_all(record_->emptied);
    // The sweep for that server's death, if it has been, spared what this caller could still read.
    if (streaming && pool().participants.is_gone(state.whose())) pool().ask_for_sweep();
    give_back();
    return true;
  }

  void discard() noexcept {
    pool().parcels.discard(record_->parcel.data(), CallRecord::room, attempt_);
    release();
  }

  void release() noexcept {
    if (record_->items.load() != 0) [[unlikely]]
      free_items();
    give_back();
  }

  void give_back() noexcept {
    held_ = false;
    pool().ready_sets.clear(record_->answered);
    service_->calls().release(index_);
  }

  const Service* service_;
  CallRecord* record_ = nullptr;
  Owner attempt_ = owner::none;
  std::uint32_t index_ = 0;
  bool held_ = false;
  StreamRing items_;
};

}  // namespace tensorhop::detail
