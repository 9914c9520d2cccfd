#pragma once

#include <array>
#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/batch/backlog.hpp>

namespace tensorhop::detail {

/// Decides which rows go to the model, and when. It reads no clock, and takes no lock.
///
/// A `Part` has `rows`, `length`, `arrival`, `priority` and `patient`, and fits in a batch by
/// itself. Each batch is built around the oldest part of the highest priority, and filled with
/// those of its kind that are nearest in length. Parts of other priorities take what room is left.
///
/// A batch has the priority of its most urgent part, and passes the others at the model. So only
/// the batches in flight that are as urgent hold it back.
template <class Part>
class Planner {
 public:
  using Batch = std::vector<Part>;

  static constexpr nanoseconds never = nanoseconds::max();
  /// After so many parts in a row have failed alone, the rest go alone until one succeeds.
  static constexpr std::size_t failures_before_going_alone = 4;
  /// A priority that has been passed over so often in a row has the next batch built around it.
  static constexpr std::size_t most_passes = 16;

  explicit Planner(BatchLimits limits) noexcept : limits_(limits) {}

  static Priority priority_of(const Batch& batch) noexcept {
    Priority highest = Priority::low;
    for (const Part& part : batch) highest = std::max(highest, part.priority);
    return highest;
  }

  [[nodiscard]] std::size_t queued_rows() const noexcept { return sum(&Backlog<Part>::rows); }
  [[nodiscard]] std::size_t patient_rows() const noexcept {
    return sum(&Backlog<Part>::patient_rows);
  }
  [[nodiscard]] std::size_t in_flight() const noexcept { return in_flight_from(0); }
  [[nodiscard]] bool idle() const noexcept { return queued_rows() == 0 && in_flight() == 0; }

  /// With none, it plans for the one that is to come.
  void set_workers(std::size_t count) noexcept { workers_ = std::max<std::size_t>(count, 1); }

  /// No more parts will come, so none is waited for.
  void close() noexcept { limits_.max_delay = nanoseconds(0); }

  /// A worker comes free about every `model time / workers`. Waiting a quarter of that costs
  /// little beside the batch that it may save.
  [[nodiscard]] nanoseconds delay() const noexcept {
    return std::min(limits_.max_delay, model_time_ / static_cast<std::int64_t>(4 * workers_));
  }

  /// Only parts of one kind share a batch.
  void add(const std::string& kind, Part part) {
    expected_ -= std::min<std::size_t>(expected_, 1);
    Backlog<Part>& backlog = level(part.priority).backlog;
    backlog.add(kind, std::move(part));
  }

  /// When the next batch is due, unless something happens first.
  [[nodiscard]] nanoseconds due() const noexcept {
    constexpr nanoseconds at_once = nanoseconds::min();
    const std::size_t top = top_level();
    const Backlog<Part>& backlog = levels_[top].backlog;
    const std::size_t ahead = in_flight_from(top);
    if (backlog.rows() == 0 || ahead >= 2 * workers_) return never;
    if (backlog.has_repeats() || going_alone()) return at_once;
    const bool full = backlog.has_full_batch(limits_);
    // A batch that can still grow gains nothing by standing behind a busy worker. Nor does any,
    // before the model has shown that it answers.
    if (ahead >= workers_) return full && model_time_.count() != 0 ? at_once : never;
    const bool contested = ahead != in_flight() || backlog.rows() != queued_rows();
    if (full || expected_ == 0 || contested) return at_once;
    return std::min(answered_at_ + delay(), backlog.oldest().arrival + limits_.max_delay);
  }

  /// The batch that is due at `time`, or an empty one. It drops the parts that it meets and that
  /// are not `wanted`. Follow each batch with `succeeded` or `ended`.
  template <class Wanted>
  [[nodiscard]] Batch take(nanoseconds time, Wanted wanted) {
    while (due() <= time) {
      const std::size_t top = top_level();
      std::size_t turn = 0;
      while (turn < top &&
             (levels_[turn].passes < most_passes || levels_[turn].backlog.rows() == 0)) {
        ++turn;
      }
      Batch batch = take_from(levels_[turn].backlog, wanted);
      if (batch.empty()) continue;
      // A lower priority's turn is not passed over a second time, at the model.
      batch.front().priority = static_cast<Priority>(top);
      for (std::size_t index = 0; index < levels_.size(); ++index) {
        const bool passed = index != turn && levels_[index].backlog.rows() != 0;
        levels_[index].passes = passed ? levels_[index].passes + 1 : 0;
      }
      ++level(priority_of(batch)).in_flight;
      return batch;
    }
    return {};
  }

  /// Callers who have been answered tend to come straight back, and only they are waited for.
  /// `model_time` is zero if it is not known.
  void succeeded(nanoseconds time, std::size_t parts, nanoseconds model_time,
                 Priority priority = Priority::normal) noexcept {
    ended(priority);
    failures_ = 0;
    expected_ = (time < answered_at_ + delay() ? expected_ : 0) + parts;
    answered_at_ = time;
    if (model_time.count() == 0) return;
    model_time_ += model_time_.count() == 0 ? model_time : (model_time - model_time_) / 4;
  }

  void ended(Priority priority = Priority::normal) noexcept { --level(priority).in_flight; }
  void note_failure_alone() noexcept { ++failures_; }

  /// Sends these parts again before any others of their priority, in batches of at most `parts`.
  void repeat(Batch batch, std::size_t parts) {
    while (!batch.empty()) {
      const auto rest = batch.end() - static_cast<std::ptrdiff_t>(std::min(parts, batch.size()));
      Batch piece(std::make_move_iterator(rest), std::make_move_iterator(batch.end()));
      batch.erase(rest, batch.end());
      Backlog<Part>& backlog = level(priority_of(piece)).backlog;
      backlog.repeat(std::move(piece));
    }
  }

  /// Drops every queued part that is not `wanted`.
  template <class Wanted>
  void sweep(Wanted wanted) {
    for (Level& each : levels_) each.backlog.sweep(wanted);
  }

 private:
  struct Level {
    Backlog<Part> backlog;
    std::size_t in_flight = 0;
    std::size_t passes = 0;
  };

  [[nodiscard]] Level& level(Priority priority) noexcept {
    return levels_[static_cast<std::size_t>(priority)];
  }

  /// The highest that has parts, or else the lowest.
  [[nodiscard]] std::size_t top_level() const noexcept {
    std::size_t top = levels_.size() - 1;
    while (top != 0 && levels_[top].backlog.rows() == 0) --top;
    return top;
  }

  [[nodiscard]] std::size_t in_flight_from(std::size_t lowest) const noexcept {
    std::size_t count = 0;
    for (; lowest < levels_.size(); ++lowest) count += levels_[lowest].in_flight;
    return count;
  }

  [[nodiscard]] std::size_t sum(auto count) const noexcept {
    std::size_t total = 0;
    for (const Level& each : levels_) total += (each.backlog.*count)();
    return total;
  }

  [[nodiscard]] bool going_alone() const noexcept {
    return failures_ >= failures_before_going_alone;
  }

  template <class Wanted>
  Batch take_from(Backlog<Part>& backlog, Wanted wanted) {
    if (backlog.has_repeats()) {
      Batch batch = backlog.take_repeat(wanted);
      if (!going_alone() || batch.size() < 2) return batch;
      repeat(std::move(batch), 1);
      return {};
    }
    if (!wanted(backlog.oldest())) {
      backlog.drop_oldest();
      return {};
    }
    Filling<Part> batch{&limits_, backlog.oldest_kind(), backlog.oldest().length, going_alone()};
    backlog.fill(batch, true, wanted);
    for (auto other = levels_.rbegin(); other != levels_.rend() && !batch.parts.empty(); ++other) {
      if (&other->backlog != &backlog) other->backlog.fill(batch, false, wanted);
    }
    return std::move(batch.parts);
  }

  BatchLimits limits_;
  std::array<Level, 3> levels_;  // by priority, lowest first
  std::size_t workers_ = 1;
  std::size_t failures_ = 0;
  std::size_t expected_ = 0;  // callers who were just answered, and have not come back
  nanoseconds answered_at_{0};
  nanoseconds model_time_{0};  // a moving mean
};

}  // namespace tensorhop::detail
