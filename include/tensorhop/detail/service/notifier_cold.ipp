#pragma once

#include <deque>
#include <tensorhop/detail/os/thread.hpp>
#include <tensorhop/detail/service/notifier.hpp>

namespace tensorhop::detail {

/// What the thread uses. As a source, it is ready while a callback is due.
class Notifier::Work final : public Source {
 public:
  explicit Work(Attachment& pool) : selector_(pool) { selector_.add(*this, 0); }
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work() { leave_selectors(); }

  [[nodiscard]] Attachment& pool() const noexcept override { return selector_.pool(); }
  [[nodiscard]] bool is_ready() override { return is_busy(); }
  void watch(Watch /*watch*/) override {}
  void unwatch(Watch /*watch*/) noexcept override {}

  void watch(Source& source) { selector_.add(source, ++last_key_); }

  void post(std::function<void()> callback) {
    const std::lock_guard lock(mutex_);
    due_.push_back(std::move(callback));
    ++unfinished_;
    announce();
  }

  [[nodiscard]] bool is_busy() const noexcept { return unfinished_ != 0; }

  void run(const std::stop_token& stop) {
    const Wait wait(stop);
    Deadline deadline(wait);
    std::vector<std::uint64_t> keys;
    while (selector_.wait(deadline, keys) || is_busy()) {
      for (const std::uint64_t key : keys) {
        if (key != 0) selector_.remove(key);
      }
      std::deque<std::function<void()>> due;
      {
        const std::lock_guard lock(mutex_);
        due.swap(due_);
      }
      for (; !due.empty(); --unfinished_) {
        const auto unblocked = SignalMask::for_callbacks();
        due.front()();
        due.pop_front();
      }
    }
  }

 private:
  Selector selector_;
  std::atomic<std::uint64_t> last_key_{0};
  std::mutex mutex_;
  std::deque<std::function<void()>> due_;
  std::atomic<std::size_t> unfinished_{0};  // those that are due, and one that runs
};

TENSORHOP_COLD Notifier::~Notifier() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  if (work_->is_busy()) thread_.detach();
}

TENSORHOP_COLD void Notifier::start() {
  const std::lock_guard lock(starting_);
  if (thread_.joinable()) return;
  work_ = std::make_shared<Work>(*pool_);
  thread_ = start_thread([work = work_](const std::stop_token& stop) { work->run(stop); });
}

TENSORHOP_COLD void Notifier::watch(Source& source) { work_->watch(source); }

TENSORHOP_COLD void Notifier::post(std::function<void()> callback) {
  work_->post(std::move(callback));
}

}  // namespace tensorhop::detail
