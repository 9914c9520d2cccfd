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

/// A batch that is being filled.
template <class Part>
struct Filling {
  const BatchLimits* limits;
  std::string kind;
  std::size_t length = 0;
  bool alone = false;  // It takes one part only.
  std::size_t rows = 0;
  std::vector<Part> parts{};

  /// How many more rows it can take, if one of them has this length.
  [[nodiscard]] std::size_t room_at(std::size_t at_length) const noexcept {
    const std::size_t most = limits->rows_at(std::max(length, at_length));
    return rows >= most || (alone && !parts.empty()) ? 0 : most - rows;
  }
};

/// The parts of one priority that wait: by age, and by kind and length. What it takes to fill a
/// batch does not grow with their number.
template <class Part>
class Backlog {
 public:
  using Batch = std::vector<Part>;

  /// A part without rows still takes a place, or there would be no bound on those.
  static std::size_t weight(const Part& part) noexcept {
    return std::max<std::size_t>(part.rows, 1);
  }

  [[nodiscard]] std::size_t rows() const noexcept { return rows_; }
  [[nodiscard]] std::size_t patient_rows() const noexcept { return patient_rows_; }
  [[nodiscard]] bool has_repeats() const noexcept { return !again_.empty(); }

  // These need a part that is not a repeat.

  [[nodiscard]] const Part& oldest() const noexcept { return queue_.front().part; }
  [[nodiscard]] const std::string& oldest_kind() const noexcept {
    return queue_.front().group->first;
  }

  /// With a backlog of other kinds, the oldest part's batch is as full as it can afford to get.
  [[nodiscard]] bool has_full_batch(const BatchLimits& limits) const noexcept {
    const Group& group = queue_.front().group->second;
    return group.rows >= limits.rows_at(group.lanes.rbegin()->first) ||
           rows_ / 2 >= limits.max_rows;
  }

  void drop_oldest() {
    const auto group = queue_.front().group;
    const auto lane = group->second.lanes.find(oldest().length);
    remove(lane->second, lane->second.begin());
    tidy(group, lane, std::next(lane));
  }

  void add(const std::string& kind, Part part) {
    const auto group = groups_.try_emplace(kind).first;
    group->second.rows += weight(part);
    count_in(part);
    Lane& lane = group->second.lanes[part.length];
    lane.push_back(queue_.insert(queue_.end(), {std::move(part), group}));
  }

  /// Keeps a batch as it is, to go before any others.
  void repeat(Batch batch) {
    for (const Part& part : batch) count_in(part);
    again_.push_front(std::move(batch));
  }

  template <class Wanted>
  Batch take_repeat(Wanted wanted) {
    Batch batch = std::move(again_.front());
    again_.pop_front();
    drop_from(batch, wanted);
    for (const Part& part : batch) count_out(part);
    return batch;
  }

  /// Moves the parts that are nearest in length into the batch, and drops those that it meets and
  /// that are not `wanted`. It takes longer ones only if the batch `may_lengthen`.
  template <class Wanted>
  void fill(Filling<Part>& batch, bool may_lengthen, Wanted wanted) {
    const auto group = groups_.find(batch.kind);
    if (group == groups_.end()) return;
    const std::size_t centre = batch.length;
    Lanes& lanes = group->second.lanes;
    auto low = lanes.lower_bound(centre);
    auto high = low;
    std::size_t misfits = 0;  // It gives up after a few, so that it never walks the whole queue.
    const auto has_room = [&](std::size_t length) {
      return batch.room_at(length) != 0 && misfits < 32 && (may_lengthen || length <= centre);
    };
    while (has_room(batch.length)) {
      const bool longer = high != lanes.end() && has_room(high->first);
      const bool shorter = low != lanes.begin();
      if (!longer && !shorter) break;
      const bool up =
          longer && (!shorter || high->first - centre <= centre - std::prev(low)->first);
      auto& [length, lane] = *(up ? high++ : --low);
      for (auto at = lane.begin(); at != lane.end() && has_room(length);) {
        Part& part = (*at)->part;
        if (weight(part) > batch.room_at(length)) {
          ++misfits;
          ++at;
        } else if (wanted(part)) {
          batch.rows += weight(part);
          batch.length = std::max(batch.length, length);
          at = remove(lane, at, &batch.parts);
        } else {
          at = remove(lane, at);
        }
      }
    }
    tidy(group, low, high);
  }

  /// Drops every part that is not `wanted`.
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

  void count_in(const Part& part) noexcept {
    rows_ += weight(part);
    if (part.patient) patient_rows_ += weight(part);
  }

  void count_out(const Part& part) noexcept {
    rows_ -= weight(part);
    if (part.patient) patient_rows_ -= weight(part);
  }

  template <class Wanted>
  void drop_from(Batch& batch, Wanted wanted) {
    std::erase_if(batch, [&](const Part& part) {
      if (wanted(part)) return false;
      count_out(part);
      return true;
    });
  }

  typename Lane::iterator remove(Lane& lane, typename Lane::iterator at, Batch* into = nullptr) {
    Node& node = **at;
    node.group->second.rows -= weight(node.part);
    count_out(node.part);
    if (into != nullptr) into->push_back(std::move(node.part));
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

  std::list<Node> queue_;  // oldest first
  Groups groups_;
  std::deque<Batch> again_;
  std::size_t rows_ = 0;
  std::size_t patient_rows_ = 0;
};

}  // namespace tensorhop::detail
