#pragma once

#include <tensorhop/detail/batch/request.hpp>

namespace tensorhop::detail {

/// The sums behind `BatchStats`. Its owner does the locking.
class Tally {
 public:
  void sent(std::vector<Part>& parts, nanoseconds time) {
    const Measure batch = measure_batch(parts);
    ++stats_.batches;
    ++stats_.batch_sizes[batch.rows];
    stats_.rows += batch.rows;
    elements_ += static_cast<double>(batch.rows) * static_cast<double>(batch.length);
    ServiceCounts& shown = parts.front().request->service().state().counts;
    count_batch(parts.front().request->service(), batch.rows);
    shown.batch_elements.fetch_add(batch.rows * batch.length);
    for (Part& part : parts) {
      if (part.length != batch.length) {
        shown.batch_padding.fetch_add(part.rows * (batch.length - part.length));
      }
      padding_ += static_cast<double>(part.rows) * static_cast<double>(batch.length - part.length);
      if (std::exchange(part.sent, true)) continue;
      part.request->begin();
      wait_.add(time - part.arrival);
      stats_.longest_wait = std::max(stats_.longest_wait, time - part.arrival);
    }
  }

  void queued() noexcept { ++stats_.requests; }
  void timed(nanoseconds model_time) noexcept { model_time_.add(model_time); }
  void failed() noexcept { ++stats_.failed_batches; }

  [[nodiscard]] BatchStats stats() const {
    BatchStats stats = stats_;
    if (stats.batches != 0) {
      stats.mean_batch_rows = static_cast<double>(stats.rows) / static_cast<double>(stats.batches);
    }
    if (elements_ != 0) stats.padding_waste = padding_ / elements_;
    stats.mean_wait = wait_.value();
    stats.mean_model_time = model_time_.value();
    return stats;
  }

 private:
  /// In a double, as a deep queue's waits would add up past 63 bits within days.
  struct Mean {
    double sum = 0;
    double count = 0;

    void add(nanoseconds time) noexcept {
      sum += static_cast<double>(time.count());
      ++count;
    }
    [[nodiscard]] nanoseconds value() const noexcept {
      return nanoseconds(count == 0 ? 0 : static_cast<std::int64_t>(sum / count));
    }
  };

  BatchStats stats_;
  double elements_ = 0;
  double padding_ = 0;
  Mean wait_;
  Mean model_time_;
};

}  // namespace tensorhop::detail
