#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <tensorhop/detail/workers/worker.hpp>
#include <thread>

namespace tensorhop::detail {

/// Runs a group of workers from a thread of its own. The kernel ties a child to the thread that
/// started it, so that thread must last as long as the workers.
class Supervisor {
 public:
  Supervisor(AttachmentRef pool, WorkerOptions options)
      : pool_(std::move(pool)), options_(std::move(options)) {
    if (options_.command.empty() || options_.count == 0) {
      fail(Errc::invalid_argument,
           {"Workers needs a WorkerOptions::command, and a count of at least 1."});
    }
    for (std::size_t index = 0; index < options_.count; ++index) {
      workers_.push_back(std::make_unique<Worker>(*pool_, options_, index,
                                                  index == 0 ? nullptr : workers_[0].get()));
    }
    const SignalsBlocked blocked;  // the program's handlers stay on its own threads
    thread_ = std::thread([this] { run(); });
  }

  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() {
    request_stop();
    thread_.join();
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }

  void wait_until_ready() {
    const Wait wait(options_.start_timeout, options_.cancel_start);
    Deadline deadline(wait);
    std::size_t late = 0;
    const auto all_ready = [&] {
      late = workers_.size();
      for (std::size_t index = workers_.size(); index-- > 0;) {
        if (workers_[index]->has_been_ready()) continue;
        if (workers_[index]->failure()) std::rethrow_exception(workers_[index]->failure());
        late = index;
      }
      return late == workers_.size();
    };
    if (wait_until(deadline, all_ready)) return;
    if (deadline.stopped())
      fail(Errc::cancelled, {"starting ", options_.command[0], " was cancelled."});
    fail(Errc::timeout,
         {"worker ", late, " (", options_.command[0], ") was not ready after ",
          options_.start_timeout, ". Raise WorkerOptions::start_timeout, or have it ",
          "call this_worker::ready()."});
  }

  [[nodiscard]] std::vector<WorkerStatus> status() const {
    const std::lock_guard lock(mutex_);
    std::vector<WorkerStatus> all;
    all.reserve(workers_.size());
    for (const auto& worker : workers_) all.push_back(worker->status());
    return all;
  }

  bool wait(Deadline& deadline) {
    if (!wait_until(deadline, [this] { return finished_; })) return false;
    for (const auto& worker : workers_) {
      if (worker->failure()) std::rethrow_exception(worker->failure());
    }
    if (callback_error_) std::rethrow_exception(callback_error_);
    return true;
  }

  void stop() {
    request_stop();
    if (supervising_ == std::this_thread::get_id()) return;  // from `on_exit`
    Deadline never = Deadline::never();
    wait_until(never, [this] { return finished_; });
  }

 private:
  template <class Condition>
  bool wait_until(Deadline& deadline, Condition condition) {
    return sleep_until(pool_->header().seats_changed, deadline, [&](nanoseconds) {
      const std::lock_guard lock(mutex_);
      return condition() ? over : tick;
    });
  }

  void request_stop() noexcept {
    stopping_ = true;
    doorbell_.ring();
  }

  /// Only this thread changes the workers, so it reads them without the mutex.
  void run() {
    supervising_ = std::this_thread::get_id();
    for (;;) {
      std::vector<int> exits;
      nanoseconds pause = tick;
      for (std::size_t index = 0; index < workers_.size(); ++index) {
        Worker& worker = *workers_[index];
        tend(index, worker);
        if (!worker.finished()) exits.push_back(worker.exit_descriptor());
        pause = std::min(pause, worker.time_to_start(now()).value_or(tick));
      }
      if (exits.empty()) break;
      kill_the_stuck();
      doorbell_.sleep(exits, pause);
    }
    change([this] { finished_ = true; });
  }

  void tend(std::size_t index, Worker& worker) {
    bool exited = false;
    {
      const std::lock_guard lock(mutex_);
      exited = worker.tend(now());
      if (stopping_) worker.stop(now());
    }
    if (exited) {
      pool_->header().seats_changed.notify_all();
      report_exit(index, worker);
    }
    if (stopping_ || worker.time_to_start(now()) != over) return;
    try {
      const nanoseconds time = now();
      Process process = worker.spawn();
      change([&] { worker.started(std::move(process), time); });
    } catch (...) {
      change([&] { worker.failed(std::current_exception()); });
    }
  }

  void kill_the_stuck() {
    const std::lock_guard lock(mutex_);
    for (const auto& worker : workers_) worker->kill_if_stuck(now());
  }

  void report_exit(std::size_t index, const Worker& worker) noexcept {
    try {
      if (options_.on_exit) options_.on_exit(index, worker.status());
    } catch (...) {
      if (!callback_error_) callback_error_ = std::current_exception();
    }
  }

  template <class Change>
  void change(Change change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    pool_->header().seats_changed.notify_all();
  }

  AttachmentRef pool_;
  WorkerOptions options_;
  Doorbell doorbell_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::exception_ptr callback_error_;  // read only once `finished_`
  bool finished_ = false;
  std::atomic<bool> stopping_{false};
  std::atomic<std::thread::id> supervising_;
  std::thread thread_;
};

}  // namespace tensorhop::detail
