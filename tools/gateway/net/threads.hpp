#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tensorhop::gateway {

/// Runs jobs that may wait, each on a thread of its own until there are `most`. A thread stays for
/// later jobs. The destructor waits for all jobs, which must not throw.
class Threads {
 public:
  explicit Threads(std::size_t most) : most_(most) {
    const std::lock_guard lock(mutex_);
    add_thread();
  }

  /// Throws if the system gives no further thread.
  void run(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    if (jobs_.size() >= idle_ && threads_.size() < most_) add_thread();
    jobs_.push_back(std::move(job));
    has_jobs_.notify_one();
  }

 private:
  void add_thread() {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    ++idle_;
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_jobs_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      --idle_;
      lock.unlock();
      std::exchange(job, nullptr)();
      lock.lock();
      ++idle_;
    }
  }

  std::size_t most_;
  std::mutex mutex_;
  std::condition_variable_any has_jobs_;
  std::deque<std::function<void()>> jobs_;
  std::size_t idle_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace tensorhop::gateway
