#pragma once

#include <tensorhop/detail/call/call_table.hpp>
#include <tensorhop/detail/lease/waiter.hpp>
#include <tensorhop/detail/naming/members.hpp>
#include <tensorhop/detail/wire/dense.hpp>

namespace tensorhop::detail {

template <class Request, class Reply>
std::string service_signature() {
  return signature_of<Request>() + " -> " + signature_of<Reply>();
}

/// A named queue of calls. It has no lock: whoever finds `head` or `tail` behind moves it on, so a
/// process that is killed or stopped half-way holds up nobody.
class Service {
 public:
  Service(Attachment& pool, std::string_view name, std::string_view signature)
      : pool_(&pool),
        label_(label_for("service", name)),
        block_(open_named<ServiceState>(
            pool, NameKind::service, name,
            [&](ServiceState& state) { write_signature(state.signature, signature); })),
        state_(&block_.as<ServiceState>()),
        members_(state_->members, pool),
        calls_(pool) {
    check_signature(state_->signature, signature, label_);
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  [[nodiscard]] ServiceState& state() const noexcept { return *state_; }
  [[nodiscard]] const Members& members() const noexcept { return members_; }
  [[nodiscard]] const CallTable& calls() const noexcept { return calls_; }
  [[nodiscard]] std::uint32_t anchor() const noexcept { return owner::anchor_of(block_.owner); }

  [[nodiscard]] bool is_same(const Service& other) const noexcept {
    return pool_->same_pool(*other.pool_) && anchor() == other.anchor();
  }

  /// Queues a call whose record is filled in. False if the queue is full, which takes tens of
  /// thousands of cancelled calls behind one that still waits.
  [[nodiscard]] bool push(std::uint32_t call, CallState flags) const {
    for (;;) {
      const std::uint64_t tail = state_->tail.load();
      const std::uint64_t entry = place(tail).load();
      if (!is_at(entry, tail)) {
        if (!has_room(tail)) return false;
        calls_[call].word.store(flags.to(CallState::queued, ticket(tail)).word());
        if (state_->tail.load() != tail ||
            !place(tail).replace(entry, (tail + 1) * max_calls + call)) {
          continue;
        }
        state_->filled.notify_one();
        state_->tail.replace(tail, tail + 1);
        return true;
      }
      state_->tail.replace(tail, tail + 1);
    }
  }

  [[nodiscard]] bool has_entry() const noexcept {
    const std::uint64_t head = state_->head.load();
    return is_at(place(head).load(), head);
  }

  /// Makes the next call that is still wanted this participant's, and returns its index.
  [[nodiscard]] std::optional<std::uint32_t> claim() const {
    for (;;) {
      const std::uint64_t head = state_->head.load();
      const std::uint64_t entry = place(head).load();
      if (!is_at(entry, head)) {
        if (state_->head.load() == head) return std::nullopt;
        continue;
      }
      const std::uint32_t call = entry % max_calls;
      CallRecord& record = calls_[call];
      prefetch_for_write(&record);
      prefetch_for_write(&record.attempt);
      const CallState state = record.state();
      prefetch_parcel(*pool_, record.parcel.data());
      const bool wanted = is_wanted(record, state, head);
      // Claim first: a server that dies in between then fails this call, and loses none.
      const CallState mine = state.to(CallState::running, pool_->participants.self());
      if (wanted && !record.word.replace(state.word(), mine.word())) continue;
      state_->head.replace(head, head + 1);
      if (wanted) return call;
    }
  }

 private:
  [[nodiscard]] Shared<std::uint64_t>& place(std::uint64_t position) const noexcept {
    return state_->queue[position % max_calls];
  }
  static bool is_at(std::uint64_t entry, std::uint64_t position) noexcept {
    return entry - entry % max_calls == (position + 1) * max_calls;
  }

  /// Tells a queued call from an earlier one in the same record, whose entry is still about.
  [[nodiscard]] std::uint64_t ticket(std::uint64_t position) const noexcept {
    return (position << owner::anchor_bits | anchor()) << 8 >> 8;
  }

  [[nodiscard]] bool is_wanted(const CallRecord& record, CallState state,
                               std::uint64_t position) const noexcept {
    if (state.phase() != CallState::queued || state.whose() != ticket(position)) return false;
    const std::int64_t deadline = record.deadline.load();
    return !pool_->participants.is_gone(record.caller.load()) &&
           (deadline == 0 || now().count() < deadline);
  }

  [[nodiscard]] bool has_room(std::uint64_t tail) const {
    // Pairs with the store below, to pass on that the servers have read those entries.
    if (tail < head_seen_.load(std::memory_order_acquire) + max_calls) return true;
    for (;;) {
      const std::uint64_t head = state_->head.load();
      head_seen_.store(head, std::memory_order_release);
      if (tail < head + max_calls) return true;
      if (tail - head != max_calls) fail_corrupt("a service's queue is longer than its room");
      const CallRecord& first = calls_[place(head).load() % max_calls];
      if (is_wanted(first, first.state(), head)) return false;
      state_->head.replace(head, head + 1);
    }
  }

  Attachment* pool_;  // `block_` keeps it alive
  std::string label_;
  NamedBlock block_;
  ServiceState* state_;
  Members members_;
  CallTable calls_;
  mutable std::atomic<std::uint64_t> head_seen_{0};
};

/// The answer of a call that failed.
struct Failure {
  Errc code = Errc::remote;
  std::string text;

  static auto fields(auto& self) { return std::tie(self.code, self.text); }

  /// For the exception that is being handled.
  static Failure current() {
    try {
      throw;
    } catch (const Error& error) {
      return {static_cast<Errc>(error.code().value()), error.what()};
    } catch (const std::exception& error) {
      return {Errc::remote, error.what()};
    } catch (...) {
      return {Errc::remote, "the handler threw something that is not a std::exception."};
    }
  }
};

/// The handlers that are running on this thread, innermost first.
class HandlerScope {
 public:
  explicit HandlerScope(const Service& service) noexcept
      : service_(&service), outer_(std::exchange(innermost(), this)) {}
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope() { innermost() = outer_; }

  static void refuse_cycle(const Service& called) {
    for (const HandlerScope* scope = innermost(); scope != nullptr; scope = scope->outer_) {
      if (!scope->service_->is_same(called)) continue;
      fail(Errc::invalid_argument, {called.label(), " is called by its own handler, which could ",
                                    "wait for ever. Move the inner work to another service."});
    }
  }

 private:
  static const HandlerScope*& innermost() noexcept {
    static thread_local const HandlerScope* scope = nullptr;
    return scope;
  }

  const Service* service_;
  const HandlerScope* outer_;
};

}  // namespace tensorhop::detail
