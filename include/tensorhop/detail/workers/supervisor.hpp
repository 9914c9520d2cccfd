#pragma once

#include <atomic>
#include <cstdio>
#include <mutex>
#include <tensorhop/detail/workers/group.hpp>

namespace tensorhop::detail {

/// Runs a group of workers from a thread of its own. The kernel ties a child to the thread that
/// started it, so that thread must last as long as the workers.
///
/// Other threads only read the group, or queue a change and wait for it. The mutex is never held
/// while a user's callback runs.
class Supervisor {
 public:
  explicit Supervisor(AttachmentRef pool)
      : pool_(std::move(pool)), thread_(start_thread([this](const std::stop_token&) { run(); })) {}

  ~Supervisor() { request_stop(); }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }

  /// Also for the first start.
  void replace(WorkerOptions options) {
    const auto version = std::make_shared<const Version>(*pool_, std::move(options));
    carry_out({version, version->options.count, version->options.cancel_start});
  }

  void resize(std::size_t count, const std::stop_token& cancel) {
    carry_out({nullptr, count, cancel});
  }

  [[nodiscard]] std::vector<WorkerStatus> status() const {
    const std::lock_guard lock(mutex_);
    std::vector<WorkerStatus> all;
    all.reserve(group_.present().size());
    for (const auto& worker : group_.present()) all.push_back(worker->status());
    return all;
  }

  bool wait(Deadline& deadline) {
    std::exception_ptr error;
    const auto finished = [&] {
      if (!has_finished()) return false;
      for (const auto& worker : group_.present()) error = error ? error : worker->failure();
      error = error ? error : callback_error_;
      return true;
    };
    if (!wait_until(deadline, finished)) return false;
    if (error) std::rethrow_exception(error);
    return true;
  }

  void request_stop() noexcept {
    stopping_ = true;
    doorbell_.ring();
  }

  void stop() {
    request_stop();
    if (is_own_thread()) return;
    Deadline never = Deadline::never();
    wait_until(never, [this] { return has_finished(); });
  }

 private:
  struct Ending {
    std::shared_ptr<const Version> version;
    std::size_t index;
    WorkerStatus status;
    std::string complaint;
  };

  [[nodiscard]] bool is_own_thread() const noexcept {
    return supervising_ == std::this_thread::get_id();
  }
  [[nodiscard]] bool has_finished() const noexcept {
    return group_.has_finished() && endings_.empty();
  }

  template <class Condition>
  bool wait_until(Deadline& deadline, Condition condition) {
    return sleep_until(pool_->header().seats_changed, deadline, [&](nanoseconds) {
      const std::lock_guard lock(mutex_);
      return condition() ? over : tick;
    });
  }

  void carry_out(Change wanted) {
    const bool from_callback = is_own_thread();
    if (from_callback && asking_for_environment_) {
      fail(Errc::invalid_argument,
           {ApiName{"WorkerOptions::environment"}, " cannot resize or replace the ",
            "workers that it is starting. Do that from another thread."});
    }
    const auto change = std::make_shared<Change>(std::move(wanted));
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) fail(Errc::closed, {"these workers have been stopped. Make a new Workers."});
      group_.request(change);
    }
    doorbell_.ring();
    if (from_callback) {
      for (step(false); change->phase != Change::done; step(false)) sleep();
    } else {
      Deadline never = Deadline::never();
      wait_until(never, [&] {
        // A worker that is ready wakes this thread, but not the one that waits for exits.
        if (group_.newcomers_are_ready()) doorbell_.ring();
        return change->phase == Change::done;
      });
    }
    if (change->error) std::rethrow_exception(change->error);
  }

  void run() {
    supervising_ = std::this_thread::get_id();
    for (;; sleep()) {
      const bool stopping = stopping_;
      step(true);
      const std::lock_guard lock(mutex_);
      if (stopping && has_finished()) return;
    }
  }

  /// One `on_exit` does not run inside another, so a change that it asks for goes `reporting` none.
  void step(bool reporting) {
    update([this] {
      const std::size_t before = endings_.size();
      for (const auto& worker : group_.everyone()) {
        if (!worker->tend(now())) continue;
        endings_.push_back(
            {worker->version(), worker->index(), worker->status(), worker->complaint()});
      }
      return endings_.size() != before;
    });
    while (reporting && !endings_.empty()) report(endings_.front());
    Group::WorkerList workers;
    update([&] {
      const bool stopping = stopping_;
      if (stopping) group_.stop(now());
      const bool done = group_.advance(now());
      workers = group_.everyone();
      return done || stopping;
    });
    for (const auto& worker : workers) {
      if (!stopping_ && worker->time_to_start(now()) == over) start(worker);
    }
  }

  void sleep() const {
    std::vector<int> exits;
    nanoseconds pause = tick;
    {
      const std::lock_guard lock(mutex_);
      if (group_.is_idle()) pause = std::chrono::hours(1);
      for (const auto& worker : group_.everyone()) {
        if (!worker->finished()) exits.push_back(worker->exit_descriptor());
        pause = std::min(pause, worker->time_to_start(now()).value_or(pause));
      }
    }
    doorbell_.sleep(exits, pause);
  }

  /// The process starts under the mutex, so that `status` has its pid before it can do anything.
  void start(const std::shared_ptr<Worker>& worker) {
    try {
      Environment environment;
      if (const auto& ask = worker->options().environment) {
        const auto unblocked = SignalMask::for_callbacks();
        asking_for_environment_ = true;
        const ScopeExit asked([this] { asking_for_environment_ = false; });
        environment = ask(worker->index());
      }
      const std::lock_guard lock(mutex_);
      if (!group_.has_started()) descriptors_ = Descriptors::inheritable();
      worker->start(std::move(environment), group_.count_for(worker), descriptors_);
    } catch (...) {
      update([&] {
        worker->failed(std::current_exception());
        return true;
      });
      doorbell_.ring();
    }
  }

  void report(const Ending& ending) {
    std::exception_ptr error;
    try {
      const auto unblocked = SignalMask::for_callbacks();
      if (const auto& tell = ending.version->options.on_exit) {
        tell(ending.index, ending.status);
      } else {
        static_cast<void>(std::fputs(ending.complaint.c_str(), stderr));
      }
    } catch (...) {
      error = std::current_exception();
    }
    const auto last = ending.version;  // Its callbacks go outside the mutex.
    update([&] {
      if (!callback_error_) callback_error_ = error;
      endings_.pop_front();
      return true;
    });
  }

  /// `action` returns whether any thread that waits should look again.
  template <class Action>
  void update(Action action) {
    std::unique_lock lock(mutex_);
    const Group::WorkerList kept = group_.everyone();  // Their callbacks go outside the mutex.
    const bool changed = action();
    lock.unlock();
    if (changed) pool_->header().seats_changed.notify_all();
  }

  AttachmentRef pool_;
  Doorbell doorbell_;
  mutable std::mutex mutex_;
  Group group_{*pool_};
  Descriptors descriptors_;     // as they were for the last of the first workers
  std::deque<Ending> endings_;  // that `on_exit` has yet to hear of
  std::exception_ptr callback_error_;
  bool asking_for_environment_ = false;
  std::atomic<bool> stopping_{false};
  std::atomic<std::thread::id> supervising_;
  std::jthread thread_;
};

}  // namespace tensorhop::detail
