#pragma once

#include <stop_token>
#include <tensorhop/detail/server/acceptor.hpp>

namespace tensorhop::detail {

/// A running call's caller, as its server sees that.
struct CallerView {
  CallRecord* record = nullptr;
  ParticipantId caller = 0;
  nanoseconds deadline{0};  // 0 if there is none

  /// Whether it has cancelled, run out of time, or is known to have died.
  [[nodiscard]] bool has_left(const Attachment& pool) const noexcept {
    return record->state().has(CallState::abandoned) || pool.participants.is_gone(caller) ||
           (deadline != over && now() >= deadline);
  }
  [[nodiscard]] nanoseconds alarm() const noexcept {
    return deadline != over ? deadline : nanoseconds::max();
  }
};

/// A source that is ready once a call's caller has left. It must go before the call ends.
class Cancellation final : public Source {
 public:
  Cancellation(Acceptor& acceptor, const CallerView& view) noexcept
      : acceptor_(&acceptor), view_(view) {}
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;
  ~Cancellation() { leave_selectors(); }

  /// From now on the server's notifier stops `stop` when the caller leaves.
  void drive(std::stop_source stop) {
    stop_ = std::move(stop);
    acceptor_->notifier().start();
    driving_ = true;
    try {
      acceptor_->notifier().watch(*this);
    } catch (...) {
      driving_ = false;
      throw;
    }
  }

  /// Stops the token on the notifier's thread, since its callbacks are the user's code.
  void fire() {
    if (!driving_.exchange(false)) return;
    acceptor_->notifier().post([stop = stop_]() mutable { stop.request_stop(); });
  }

  [[nodiscard]] Attachment& pool() const noexcept override { return acceptor_->pool(); }
  [[nodiscard]] bool is_ready() override {
    if (!view_.has_left(pool())) return false;
    fire();
    return true;
  }
  [[nodiscard]] nanoseconds alarm() const noexcept override { return view_.alarm(); }
  void watch(Watch watch) override {
    pool().ready_sets.watch(view_.record->cancelled, watch, "a call");
  }
  void unwatch(Watch watch) noexcept override {
    pool().ready_sets.unwatch(view_.record->cancelled, watch);
  }

 private:
  Acceptor* acceptor_;
  CallerView view_;
  std::stop_source stop_{std::nostopstate};
  std::atomic<bool> driving_{false};
};

/// A source that is ready while a stream's `write` would not wait. It must go before the call ends.
class StreamRoom final : public Source {
 public:
  StreamRoom(Attachment& pool, const CallerView& view) noexcept : pool_(&pool), view_(view) {}
  StreamRoom(const StreamRoom&) = delete;
  StreamRoom& operator=(const StreamRoom&) = delete;
  ~StreamRoom() { leave_selectors(); }

  /// Says that there is room once `read` has reached `needed`.
  void expect(const Shared<std::uint64_t>& read, std::uint64_t needed) noexcept {
    needed_ = needed;
    read_ = &read;
  }

  [[nodiscard]] Attachment& pool() const noexcept override { return *pool_; }
  [[nodiscard]] bool is_ready() override {
    const Shared<std::uint64_t>* read = read_;
    return read == nullptr || read->load() >= needed_ || view_.has_left(*pool_);
  }
  [[nodiscard]] nanoseconds alarm() const noexcept override { return view_.alarm(); }
  void watch(Watch watch) override {
    pool_->ready_sets.watch(view_.record->emptied, watch, "a call");
  }
  void unwatch(Watch watch) noexcept override {
    pool_->ready_sets.unwatch(view_.record->emptied, watch);
  }

 private:
  Attachment* pool_;
  CallerView view_;
  std::atomic<const Shared<std::uint64_t>*> read_{nullptr};
  std::atomic<std::uint64_t> needed_{0};
};

}  // namespace tensorhop::detail
