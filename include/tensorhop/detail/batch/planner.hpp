#pragma once

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <string>
#include <tensorhop/detail/basics/fail.hpp>
#include <vector>

namespace tensorhop::detail {

struct BatchLimits {
  std::size_t max_rows = 1;
  std::size_t max_elements = 0;
  nanoseconds max_delay{0};

  /// How many rows a batch of this padded length may have.
  [[nodiscard]] std::size_t rows_at(std::size_t length) const noexcept {
    return max_elements == 0 || length == 0 ? max_rows : std::min(max_rows, max_elements / length);
  }
};

/// Decides which rows go to the model, and when. It reads no clock, and takes no lock.
///
/// A `Part` has `rows`, `length` and `arrival`, and fits in a batch by itself. Each batch is built
/// around the oldest part, so none starves, and filled with those of its kind that are nearest in
/// length. The cost of that does not grow with the queue.
template <class Part>
class Planner {
 public:
  using Batch = std::vector<Part>;

  static constexpr nanoseconds never = nanoseconds::max();
  /// After so many parts in a row have failed alone, the rest go alone until one succeeds.
  static constexpr std::size_t failures_before_going_alone = 4;

  explicit Planner(BatchLimits limits) noexcept : limits_(limits) {}

  [[nodiscard]] std::size_t queued_rows() const noexcept { return queued_rows_; }
  [[nodiscard]] std::size_t in_flight() const noexcept { return in_flight_; }
  [[nodiscard]] bool idle() const noexcept { return queued_rows_ == 0 && in_flight_ == 0; }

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
    const auto group = groups_.try_emplace(kind).first;
    group->second.rows += weight(part);
    queued_rows_ += weight(part);
    expected_ -= std::min<std::size_t>(expected_, 1);
    Lane& lane = group->second.lanes[part.length];
    lane.push_back(queue_.insert(queue_.end(), {std::move(part), group}));
  }

  /// When the next batch is due, unless something happens first.
  [[nodiscard]] nanoseconds due() const noexcept {
    constexpr nanoseconds at_once = nanoseconds::min();
    if (queued_rows_ == 0 || in_flight_ >= 2 * workers_) return never;
    if (!again_.empty() || going_alone()) return at_once;
    // A batch that can still grow gains nothing by standing behind a busy worker. Nor does any,
    // before the model has shown that it answers.
    if (in_flight_ >= workers_)
      return has_full_batch() && model_time_.count() != 0 ? at_once : never;
    if (has_full_batch() || expected_ == 0) return at_once;
    return std::min(answered_at_ + delay(), queue_.front().part.arrival + limits_.max_delay);
  }

  /// The batch that is due at `time`, or an empty one. It drops the parts that it meets and that
  /// are not `wanted`. Follow each batch with `succeeded` or `ended`.
  template <class Wanted>
  [[nodiscard]] Batch take(nanoseconds time, Wanted wanted) {
    Batch batch;
    while (batch.empty() && due() <= time) {
      batch = again_.empty() ? take_around_oldest(wanted) : take_again(wanted);
    }
    if (!batch.empty()) ++in_flight_;
    return batch;
  }

  /// Callers who have been answered tend to come straight back, and only they are waited for.
  /// `model_time` is zero if it is not known.
  void succeeded(nanoseconds time, std::size_t parts, nanoseconds model_time) noexcept {
    ended();
    failures_ = 0;
    expected_ = (time < answered_at_ + delay() ? expected_ : 0) + parts;
    answered_at_ = time;
    if (model_time.count() == 0) return;
    model_time_ += model_time_.count() == 0 ? model_time : (model_time - model_time_) / 4;
  }

  void ended() noexcept { --in_flight_; }
  void note_failure_alone() noexcept { ++failures_; }

  /// Sends these parts again before any others, in batches of at most `parts`.
  void repeat(Batch batch, std::size_t parts) {
    for (const Part& part : batch) queued_rows_ += weight(part);
    while (!batch.empty()) {
      const auto rest = batch.end() - static_cast<std::ptrdiff_t>(std::min(parts, batch.size()));
      again_.emplace_front(std::make_move_iterator(rest), std::make_move_iterator(batch.end()));
      batch.erase(rest, batch.end());
    }
  }

  /// Drops every queued part that is not `wanted`.
  template <class Wanted>
  void sweep(Wanted wanted) {
    for (Batch& batch : again_) drop_from(batch, wanted);
    std::erase_if(again_, [](const Batch& batch) { return batch.empty(); });
    for (auto group = groups_.begin(); group != groups_.end();) {
      Lanes& lanes = group->second.lanes;
      for (auto& [length, lane] : lanes) {
        for (auto at = lane.begin(); at != lane.end();) {
          at = wanted((*at)->part) ? std::next(at) : remove(lane, at);
        }
      }
      tidy(group++, lanes.begin(), lanes.end());
    }
  }

 private:
  struct Node;
  using Lane = std::list<typename std::list<Node>::iterator>;  // of one length, oldest first
  using Lanes = std::map<std::size_t, Lane>;
  struct Group {
    Lanes lanes;
    std::size_t rows = 0;
  };
  using Groups = std::map<std::string, Group>;
  struct Node {
    Part part;
    typename Groups::iterator group;
  };

  /// A part without rows still takes a place, or there would be no bound on those.
  static std::size_t weight(const Part& part) noexcept {
    return std::max<std::size_t>(part.rows, 1);
  }

  [[nodiscard]] bool going_alone() const noexcept {
    return failures_ >= failures_before_going_alone;
  }

  /// With a backlog of other kinds, the oldest part's batch is as full as it can afford to get.
  [[nodiscard]] bool has_full_batch() const noexcept {
    const Group& group = queue_.front().group->second;
    return group.rows >= limits_.rows_at(group.lanes.rbegin()->first) ||
           queued_rows_ / 2 >= limits_.max_rows;
  }

  template <class Wanted>
  Batch take_again(Wanted wanted) {
    Batch batch = std::move(again_.front());
    again_.pop_front();
    drop_from(batch, wanted);
    for (const Part& part : batch) queued_rows_ -= weight(part);
    if (!going_alone() || batch.size() < 2) return batch;
    repeat(std::move(batch), 1);
    return {};
  }

  template <class Wanted>
  Batch take_around_oldest(Wanted wanted) {
    const auto group = queue_.front().group;
    const std::size_t centre = queue_.front().part.length;
    Lanes& lanes = group->second.lanes;
    auto low = lanes.find(centre);
    auto high = low;
    Batch batch;
    if (!wanted(queue_.front().part)) {
      remove(low->second, low->second.begin());
      tidy(group, low, ++high);
      return batch;
    }
    std::size_t rows = 0;
    std::size_t length = centre;
    std::size_t misfits = 0;  // it gives up after a few, so that it never walks the whole queue
    const auto has_room = [&](std::size_t at_length) {
      return rows < limits_.rows_at(std::max(length, at_length)) && misfits < 32 &&
             (batch.empty() || !going_alone());
    };
    while (has_room(length)) {
      const bool longer = high != lanes.end() && has_room(high->first);
      const bool shorter = low != lanes.begin();
      if (!longer && !shorter) break;
      const bool up =
          longer && (!shorter || high->first - centre <= centre - std::prev(low)->first);
      auto& [own_length, lane] = *(up ? high++ : --low);
      for (auto at = lane.begin(); at != lane.end() && has_room(own_length);) {
        Part& part = (*at)->part;
        if (weight(part) > limits_.rows_at(std::max(length, own_length)) - rows) {
          ++misfits;
          ++at;
        } else if (wanted(part)) {
          rows += weight(part);
          length = std::max(length, own_length);
          at = remove(lane, at, &batch);
        } else {
          at = remove(lane, at);
        }
      }
    }
    tidy(group, low, high);
    return batch;
  }

  template <class Wanted>
  void drop_from(Batch& batch, Wanted wanted) {
    std::erase_if(batch, [&](const Part& part) {
      if (wanted(part)) return false;
      queued_rows_ -= weight(part);
      return true;
    });
  }

  typename Lane::iterator remove(Lane& lane, typename Lane::iterator at, Batch* into = nullptr) {
    Node& node = **at;
    const std::size_t rows = weight(node.part);
    if (into != nullptr) into->push_back(std::move(node.part));
    node.group->second.rows -= rows;
    queued_rows_ -= rows;
    queue_.erase(*at);
    return lane.erase(at);
  }

  /// Removes the empty lanes in a range, and the group with its last one.
  void tidy(typename Groups::iterator group, typename Lanes::iterator lane,
            typename Lanes::iterator end) {
    Lanes& lanes = group->second.lanes;
    while (lane != end) lane = lane->second.empty() ? lanes.erase(lane) : std::next(lane);
    if (lanes.empty()) groups_.erase(group);
  }

  BatchLimits limits_;
  std::list<Node> queue_;  // oldest first
  Groups groups_;
  std::deque<Batch> again_;
  std::size_t queued_rows_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t workers_ = 1;
  std::size_t failures_ = 0;
  std::size_t expected_ = 0;  // callers who were just answered, and have not come back
  nanoseconds answered_at_{0};
  nanoseconds model_time_{0};  // a moving mean
};

}  // namespace tensorhop::detail
