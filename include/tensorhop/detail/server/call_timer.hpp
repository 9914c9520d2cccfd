#pragma once

#include <mutex>
#include <tensorhop/detail/layout/seats.hpp>
#include <tensorhop/detail/os/futex.hpp>
#include <utility>

namespace tensorhop::detail {

/// Tells a worker's supervisor how long one of its calls has been running.
///
/// The process keeps its running timers in the order of their start, and its seat shows the first.
/// A timer starts before its call is claimed and stops after the answer, so a worker cannot be
/// stopped at any instruction with a call that the supervisor does not know of.
class CallTimer {
 public:
  CallTimer() noexcept = default;
  /// It does not count yet. Without a seat it never does.
  explicit CallTimer(Seat* seat) noexcept : seat_(seat) {}
  CallTimer(CallTimer&& other) noexcept
      : seat_(other.seat_),
        place_(other.place_),
        running_(std::exchange(other.running_, false)),
        paused_(std::exchange(other.paused_, false)) {}
  CallTimer& operator=(CallTimer&& other) noexcept {
    CallTimer(std::move(other)).swap(*this);
    return *this;
  }
  ~CallTimer() { stop(); }

  /// Counts from now on, whether or not it has been running.
  void restart() {
    if (seat_ != nullptr) start(now());
  }

  /// Stops counting, while the seat still shows that the worker has a call.
  void pause() noexcept {
    if (!running_) return;
    seat_->has_calls.fetch_add(1);
    stop();
    paused_ = true;
  }

  void stop() noexcept {
    if (seat_ != nullptr) unlist();
  }

  /// For a forked child, whose parent's call this is.
  void forget() noexcept { running_ = paused_ = false; }

 private:
  /// A place in a ring. It is no `std::list`, whose form depends on how a copy was built.
  struct Start {
    Start* previous = this;
    Start* next = this;
    nanoseconds time{0};

    void move_before(Start& place) noexcept {
      previous->next = next;
      next->previous = previous;
      previous = place.previous;
      next = &place;
      previous->next = place.previous = this;
    }
  };

  struct Starts {
    static constexpr const char* part_name = "call timers";

    std::mutex mutex;
    Start running;  // Its own time stays 0, which is what the seat shows while the ring is empty.
    Start spare;    // They save an allocation for each call.
  };

  void start(nanoseconds time) {
    Starts& all = process_wide<Starts>();
    const std::lock_guard lock(all.mutex);
    if (!running_) place_ = all.spare.next != &all.spare ? all.spare.next : new Start;
    place_->move_before(all.running);
    place_->time = time;
    running_ = true;
    show_first(all);
    end_pause();
  }

  void unlist() noexcept {
    end_pause();
    if (!std::exchange(running_, false)) return;
    Starts& all = process_wide<Starts>();
    const std::lock_guard lock(all.mutex);
    place_->move_before(all.spare);
    show_first(all);
  }

  void end_pause() noexcept {
    if (std::exchange(paused_, false)) seat_->has_calls.fetch_add(~0U);
  }

  void show_first(const Starts& all) const noexcept {
    const std::int64_t since = all.running.next->time.count();
    if (seat_->busy_since.load() != since) seat_->busy_since.store(since);
  }

  void swap(CallTimer& other) noexcept {
    std::swap(seat_, other.seat_);
    std::swap(place_, other.place_);
    std::swap(running_, other.running_);
    std::swap(paused_, other.paused_);
  }

  Seat* seat_ = nullptr;
  Start* place_ = nullptr;
  bool running_ = false;
  bool paused_ = false;
};

}  // namespace tensorhop::detail
