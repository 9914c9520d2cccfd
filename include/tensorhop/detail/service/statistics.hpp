#pragma once

#include <tensorhop/detail/service/service.hpp>
#include <tensorhop/service_stats.hpp>

namespace tensorhop::detail {

static_assert(sizeof(HistogramState::buckets) == Histogram::size * sizeof(std::uint64_t));

inline void count_time(HistogramState& histogram, nanoseconds time) noexcept {
  const auto taken = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 1));
  const auto bucket = static_cast<std::size_t>(std::bit_width((taken - 1) / 1000));
  histogram.buckets[std::min(bucket, Histogram::size - 1)].fetch_add(1);
  histogram.sum.fetch_add(taken);
}

/// The buckets' bounds double from 1.
inline void count_batch(const Service& service, std::uint64_t size) noexcept {
  HistogramState& sizes = service.state().counts.batch_sizes;
  const auto bucket =
      static_cast<std::size_t>(std::bit_width(std::max<std::uint64_t>(size, 1) - 1));
  sizes.buckets[std::min(bucket, Histogram::size - 1)].fetch_add(1);
  sizes.sum.fetch_add(size);
}

inline void count_ending(const Service& service, Ending ending) noexcept {
  service.state().counts.endings[static_cast<std::size_t>(ending)].fetch_add(1);
}

inline Histogram read_histogram(const HistogramState& state) noexcept {
  Histogram histogram;
  for (std::size_t bucket = 0; bucket < Histogram::size; ++bucket) {
    histogram.count += histogram.buckets[bucket] = state.buckets[bucket].load();
  }
  histogram.sum = nanoseconds(static_cast<std::int64_t>(state.sum.load() % (1ULL << 63)));
  return histogram;
}

/// All but what is there now: the servers, and the queued and running calls.
inline ServiceStats read_counts(const ServiceCounts& counts) noexcept {
  const auto ended = [&](Ending how) {
    return counts.endings[static_cast<std::size_t>(how)].load();
  };
  return {.completed = ended(Ending::completed),
          .failed = ended(Ending::failed),
          .timed_out = ended(Ending::timed_out),
          .cancelled = ended(Ending::cancelled),
          .refused = ended(Ending::refused),
          .queue_time = read_histogram(counts.queue_time),
          .run_time = read_histogram(counts.run_time)};
}

struct CallCounts {
  std::size_t queued = 0;
  std::size_t running = 0;
};

/// It reads the service's own records, since a death would spoil a count that was kept.
inline CallCounts count_calls(const Service& service) {
  CallCounts counts;
  service.calls().for_each([&](const CallRecord& record) {
    const CallState state = record.state();
    const bool taken = state.phase() == CallState::running;
    if (taken && service.pool().participants.is_gone(state.whose())) return;
    if (!record.is_waiting()) {
      counts.running += taken ? 1 : 0;
    } else if (service.is_awaited(record) && !state.has(CallState::abandoned)) {
      ++counts.queued;
    }
  });
  return counts;
}

inline ServiceStats stats_of(const Service& service) {
  service.pool().participants.refresh();
  ServiceStats stats = read_counts(service.state().counts);
  const CallCounts counts = count_calls(service);
  stats.servers = service.able_servers();
  stats.queued = counts.queued;
  stats.running = counts.running;
  return stats;
}

}  // namespace tensorhop::detail
