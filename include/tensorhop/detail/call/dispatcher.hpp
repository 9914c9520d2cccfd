#pragma once

#include <mutex>
#include <set>
#include <tensorhop/detail/call/pending.hpp>
#include <vector>

namespace tensorhop::detail {

/// All the calls of one client, whatever its types. It has no thread: whoever waits for one call
/// also notices deaths, retries and deadlines for the others.
///
/// Its mutex is never held during a wait, nor while user code runs.
class Dispatcher {
 public:
  Dispatcher(Attachment& pool, std::string_view name, std::string_view signature)
      : service_(pool, name, signature),
        mailbox_index_(service_.calls().reserve_mailbox()),
        mailbox_(&service_.calls().mailbox(mailbox_index_)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() { mailbox_->holder.store(0); }

  [[nodiscard]] Attachment& pool() const noexcept { return service_.pool(); }
  [[nodiscard]] const Service& service() const noexcept { return service_; }
  [[nodiscard]] std::uint32_t mailbox() const noexcept { return mailbox_index_; }

  /// How many calls keep the servers busy.
  [[nodiscard]] std::size_t appetite() const noexcept {
    const std::size_t servers = std::max<std::size_t>(service_.members().count(Role::consumer), 1);
    return std::clamp<std::size_t>(service_.state().appetite.load(), 4 * servers, max_calls / 4);
  }

  void submit(Pending& call, auto& request, const CallOptions& options) {
    pool().mark_ready();
    HandlerScope::refuse_cycle(service_);
    if (!prepare(call, request, options)) return;
    std::unique_lock lock(mutex_);
    std::optional<std::uint32_t> index;
    for (; !index && !used_before_.empty(); used_before_.pop_back()) {
      if (service_.calls().try_reserve(used_before_.back())) index = used_before_.back();
    }
    if (!index) [[unlikely]] {
      lock.unlock();
      index = service_.calls().reserve();
      lock.lock();
    }
    call.use_record(*index);
    if (open_.size() <= *index) [[unlikely]]
      open_.resize(*index + 1);
    call.send(request);
    open_[*index] = &call;
    call.listed = true;
    advance(call, false);
  }

  /// Returns false if the deadline ends before the call is settled.
  bool wait(Pending& call, Deadline& deadline) {
    if (call.settled()) return true;
    const CallRecord& record = service_.calls()[call.index()];
    const auto settled = [&] {
      const std::lock_guard lock(mutex_);
      patrol();
      return advance(call, orphaned());
    };
    const auto ready = [&] {
      return record.state().phase() >= CallState::replied || call.settled();
    };
    while (ready() || waiter_.wait(mailbox_->event, deadline, ready, settled, call.deadline())) {
      const std::lock_guard lock(mutex_);
      if (advance(call, false)) return true;
    }
    return false;
  }

  /// Whether it is settled, by a look at its record alone.
  bool poll(Pending& call) {
    const std::lock_guard lock(mutex_);
    return advance(call, false);
  }

  /// Makes the call go on `ready_list` when it settles, or else queue `on_ready`.
  void watch(Pending& call, std::deque<Pending*>* ready_list, std::function<void()> on_ready) {
    const std::lock_guard lock(mutex_);
    call.ready_list = ready_list;
    std::swap(call.on_ready, on_ready);
    call.watch();
    if (call.settled() && !call.listed) return announce(call);
    if (advance(call, false) || call.deadline() == nanoseconds::max()) return;
    const auto alarm = alarms_.emplace(call.deadline(), &call).first;
    if (alarm == alarms_.begin()) wake();
  }

  /// Settles watched calls until `enough()`, which runs under the mutex. Returns false if the
  /// deadline ends first.
  template <class Enough>
  bool pump(Deadline& deadline, Enough enough) {
    for (;;) {
      std::unique_lock lock(mutex_);
      const std::uint32_t wakes = wakes_;
      patrol();  // answers that keep coming must not hide a death
      take_hints();
      if (enough()) return true;
      const nanoseconds alarm = alarms_.empty() ? nanoseconds::max() : alarms_.begin()->first;
      lock.unlock();
      const auto ready = [&] { return mailbox_->answers().any() || wakes_ != wakes; };
      const auto settled = [&] {
        const std::lock_guard again(mutex_);
        patrol();
        return wakes_ != wakes;
      };
      if (!waiter_.wait(mailbox_->event, deadline, ready, settled, alarm)) return false;
    }
  }

  /// Like `pump`, but only for what has arrived.
  template <class Look>
  auto glance(Look look) {
    const std::lock_guard lock(mutex_);
    take_hints();
    return look();
  }

  /// Callbacks that are due. Only for use inside `pump`.
  [[nodiscard]] std::deque<std::function<void()>>& callbacks() noexcept { return callbacks_; }

  /// Makes every waiting thread look again.
  void wake() noexcept {
    ++wakes_;
    mailbox_->event.notify_all();
  }

  void cancel(Pending& call) {
    const std::lock_guard lock(mutex_);
    call.cancel();
    advance(call, false);
    wake();
  }

  /// For a call that is about to be destroyed.
  void forget(Pending& call) noexcept {
    const std::lock_guard lock(mutex_);
    if (call.listed) unlist(call);
    call.withdraw(false);
    if (call.was_sent() && used_before_.size() < spare) used_before_.push_back(call.index());
  }

 private:
  static constexpr std::size_t spare = 256;

  /// Returns false if that settled the call.
  bool prepare(Pending& call, auto& request, const CallOptions& options) {
    const auto ended = [&] {
      if (options.stop.stop_requested()) call.cancel();
      if (call.expired()) call.time_out();
      return call.settled();
    };
    if (ended()) return false;
    const nanoseconds limit = pool().allocate_timeout();
    const Wait wait(std::min(limit, options.timeout.value_or(limit)), options.stop);
    Deadline deadline(wait);
    const Transfer transfer = call.encode_again ? Transfer::share : Transfer::move;
    try {
      if (request.prepare(transfer, CallRecord::room, deadline, OnTimeout::fail)) return true;
      call.cancel();
    } catch (const Error&) {
      if (!ended()) throw;
    }
    return false;
  }

  [[nodiscard]] bool orphaned() const noexcept {
    return service_.members().judge(Role::consumer, false).kind == Members::Verdict::lost;
  }

  bool advance(Pending& call, bool orphaned) {
    if (!call.advance(orphaned)) return false;
    if (call.listed) {
      unlist(call);
      announce(call);
    }
    return true;
  }

  void unlist(Pending& call) noexcept {
    call.listed = false;
    open_[call.index()] = nullptr;
    if (call.deadline() != nanoseconds::max()) alarms_.erase({call.deadline(), &call});
  }

  void announce(Pending& call) {
    if (call.ready_list != nullptr) {
      call.ready_list->push_back(&call);
    } else if (call.on_ready) {
      callbacks_.push_back(std::exchange(call.on_ready, nullptr));
    } else {
      return;
    }
    wake();
  }

  void take_hints() {
    mailbox_->answers().drain(max_calls, [this](std::uint32_t index) {
      if (index < open_.size() && open_[index] != nullptr) advance(*open_[index], false);
    });
    while (!alarms_.empty() && alarms_.begin()->second->expired()) {
      advance(*alarms_.begin()->second, false);
    }
  }

  /// Looks at every open call, but only when there may be something to find.
  void patrol() {
    pool().participants.keep_watch(roughly_now());
    const std::uint64_t fingerprint = pool().participants.changes();
    const bool orphaned = this->orphaned();
    if (std::exchange(fingerprint_, fingerprint) == fingerprint && !orphaned) return;
    bool settled = false;
    for (Pending* call : open_) {
      if (call == nullptr) continue;
      if (advance(*call, orphaned)) {
        settled = true;
      } else if (const CallState state = call->record()->state();
                 state.phase() == CallState::running &&
                 pool().participants.is_gone(state.whose())) {
        fingerprint_ = 0;  // its retry found the pool busy, and so would the next one's
        break;
      }
    }
    if (settled) wake();
  }

  Service service_;
  std::uint32_t mailbox_index_;
  Mailbox* mailbox_;
  Waiter waiter_{pool().participants};
  std::atomic<std::uint32_t> wakes_{0};

  std::mutex mutex_;
  std::vector<Pending*> open_;  // by the index of their record
  std::vector<std::uint32_t> used_before_ = [] {
    std::vector<std::uint32_t> indices;
    indices.reserve(spare);
    return indices;
  }();
  std::set<std::pair<nanoseconds, Pending*>> alarms_;  // of watched calls
  std::deque<std::function<void()>> callbacks_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace tensorhop::detail
