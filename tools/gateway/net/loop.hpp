#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <tensorhop/wait_set.hpp>
#include <thread>
#include <unordered_map>

namespace tensorhop::gateway {

/// Runs callbacks for gRPC's events and the pool's, one at a time.
///
/// No system call waits for both kinds, so each has a thread. Either runs a callback itself, under
/// the loop's mutex, which saves a hand-over. Callbacks therefore need no locks of their own, and
/// must neither wait nor throw. Only they may use `then`, `forget`, `after`, `watch` and `unwatch`.
class Loop {
 public:
  Loop(const Pool& pool, grpc::CompletionQueue& queue) : queue_(queue), sources_(pool) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    wait_until_idle();
    queue_.Shutdown();
    if (!network_.joinable()) serve_network();
  }

  void start() {
    network_ = std::jthread([this] { serve_network(); });
    pool_ = std::jthread([this](const std::stop_token& stop) { serve_pool(stop); });
  }

  [[nodiscard]] grpc::CompletionQueue* queue() const { return &queue_; }

  /// Waits until every tag has come back and nothing is watched. False if the time runs out.
  bool wait_until_idle(std::chrono::milliseconds limit = std::chrono::years(100)) {
    std::unique_lock lock(mutex_);
    return idle_.wait_for(lock, limit, [&] { return tags_ == 0 && watches_.empty(); });
  }

  /// For any other thread.
  void run(const std::function<void()>& callback) {
    const std::lock_guard lock(mutex_);
    callback();
    note_if_idle();
  }

  /// A tag for one of gRPC's operations. The callback learns whether that succeeded.
  [[nodiscard]] void* then(std::function<void(bool)> callback) {
    ++tags_;
    return new Callback(std::move(callback));
  }

  /// For a tag that gRPC will not give back.
  void forget(void* tag) {
    delete static_cast<Callback*>(tag);
    --tags_;
  }

  /// Runs a tag's callback, from any other thread.
  void complete(void* tag, bool ok) {
    const std::lock_guard lock(mutex_);
    (*static_cast<Callback*>(tag))(ok);
    forget(tag);
    note_if_idle();
  }

  void after(std::chrono::microseconds delay, std::function<void()> callback) {
    const auto alarm = std::make_shared<grpc::Alarm>();
    alarm->Set(&queue_, std::chrono::system_clock::now() + delay,
               then([alarm, callback = std::move(callback)](bool) { callback(); }));
  }

  /// Runs `callback` again and again while the source is ready. The key is never 0.
  template <class Source>
  [[nodiscard]] std::uint64_t watch(Source& source, std::function<void()> callback) {
    sources_.add(source, ++last_key_);
    watches_.emplace(last_key_, std::move(callback));
    return last_key_;
  }

  /// Sets `key` to 0, and does nothing if it was.
  void unwatch(std::uint64_t& key) {
    if (key == 0) return;
    sources_.remove(key);
    watches_.erase(std::exchange(key, 0));
  }

 private:
  using Callback = std::function<void(bool)>;

  void note_if_idle() {
    if (tags_ == 0 && watches_.empty()) idle_.notify_all();
  }

  void serve_network() {
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) complete(tag, ok);
  }

  void serve_pool(const std::stop_token& stop) {
    const Wait until_stopped(stop);
    while (!stop.stop_requested()) {
      for (const std::uint64_t key : sources_.try_wait(until_stopped)) {
        run([&] {
          const auto found = watches_.find(key);
          if (found == watches_.end()) return;
          const auto callback = found->second;  // It may unwatch itself.
          callback();
        });
      }
    }
  }

  grpc::CompletionQueue& queue_;
  WaitSet sources_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::size_t tags_ = 0;
  std::uint64_t last_key_ = 0;
  std::unordered_map<std::uint64_t, std::function<void()>> watches_;
  std::jthread network_, pool_;
};

}  // namespace tensorhop::gateway
