#pragma once

#include <deque>

#include "net/loop.hpp"
#include "protocol/unpack.hpp"

namespace tensorhop::gateway {

/// A message on its way from the network into the pool.
struct Arrival {
  grpc::ByteBuffer message;
  Outline outline;
  std::stop_source unwanted{std::nostopstate};  ///< It has a state while the message waits.
  Bundle bundle;
  std::optional<Failure> failure;
};

/// Unpacks messages without holding up a loop. One that finds no room, or is long to copy, goes to
/// a thread that waits for room in its turn, as any other user of the pool does.
class Intake {
 public:
  explicit Intake(Pool pool) : pool_(std::move(pool)) {}

  /// Sets the bundle or the failure, and runs `done` on the loop, perhaps before it returns.
  /// `done` must keep `arrival` alive.
  void unpack(Loop& loop, Arrival& arrival, std::function<void()> done) {
    if (arrival.outline.pool_bytes <= long_to_copy && attempt(arrival, {})) return done();
    arrival.unwanted = std::stop_source();
    void* tag = loop.then([done = std::move(done)](bool) { done(); });
    const std::lock_guard lock(mutex_);
    jobs_.push_back({&loop, &arrival, tag, Clock::now() + patience});
    has_jobs_.notify_one();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t long_to_copy = 16 * mib;
  static constexpr std::chrono::seconds patience{10};

  struct Job {
    Loop* loop;
    Arrival* arrival;
    void* tag;
    Clock::time_point deadline;
  };

  bool attempt(Arrival& arrival, const Wait& wait) const {
    try {
      auto bundle = Unpacker::unpack(arrival.message, arrival.outline, pool_, wait);
      if (!bundle) return false;
      arrival.bundle = *std::move(bundle);
    } catch (const std::exception& error) {
      arrival.failure = Failure::of(error);
    }
    arrival.message.Clear();
    return true;
  }

  void run(const std::stop_token& stop) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (!has_jobs_.wait(lock, stop, [&] { return !jobs_.empty(); })) return;
      const Job job = jobs_.front();
      jobs_.pop_front();
      lock.unlock();
      Arrival& arrival = *job.arrival;
      if (!attempt(arrival, Wait(job.deadline - Clock::now(), arrival.unwanted.get_token()))) {
        arrival.failure = {Errc::out_of_memory,
                           text("the gateway's pool had no room for ", arrival.outline.pool_bytes,
                                " bytes within ", patience.count(),
                                " s. Release tensors sooner, or raise PoolOptions::capacity.")};
      }
      job.loop->complete(job.tag, true);
    }
  }

  Pool pool_;
  std::mutex mutex_;
  std::condition_variable_any has_jobs_;
  std::deque<Job> jobs_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace tensorhop::gateway
