#pragma once

#include <tensorhop/detail/basics/fail.hpp>

#include "escape.hpp"
#include "report.hpp"

/// Reports in Prometheus's text format.
namespace tensorhop::command::prometheus {

using detail::join;

inline std::string label(std::string_view key, std::string_view value) {
  return join({",", key, "=", prometheus_string(value)});
}

/// Keeps each metric's samples together, and each series once, as the format demands.
class Metrics {
 public:
  explicit Metrics(std::string_view pool) : pool_("pool=" + prometheus_string(pool)) {}

  void add(std::string_view name, const char* help, const std::string& labels, auto value) {
    Family& family = families_[name];
    family.help = help;
    family.samples[labels] = std::to_string(value);
  }

  /// Its buckets count all that is at or below their bounds.
  void add(std::string_view name, const char* help, const std::string& labels,
           const Histogram& times) {
    Family& family = families_[name];
    family.help = help;
    std::uint64_t below = 0;
    for (std::size_t bucket = 0; bucket < Histogram::size; ++bucket) {
      below += times.buckets[bucket];
      const bool last = bucket + 1 == Histogram::size;
      const std::string bound = last ? "+Inf" : exact_seconds(Histogram::bound(bucket));
      family.histograms += sample(name, "_bucket", labels + label("le", bound), join({below}));
    }
    family.histograms += sample(name, "_sum", labels, exact_seconds(times.sum));
    family.histograms += sample(name, "_count", labels, join({times.count}));
  }

  [[nodiscard]] std::string text() const {
    std::string out;
    for (const auto& [name, family] : families_) {
      const char* type = name.ends_with("_total") ? " counter\n" : " gauge\n";
      out += join({"# HELP tensorhop_", name, " ", family.help, "\n# TYPE tensorhop_", name,
                   family.histograms.empty() ? type : " histogram\n", family.histograms});
      for (const auto& [labels, value] : family.samples) out += sample(name, "", labels, value);
    }
    return out;
  }

 private:
  struct Family {
    const char* help = "";
    std::map<std::string, std::string> samples;
    std::string histograms;  // their lines, whose order matters
  };

  [[nodiscard]] std::string sample(std::string_view name, const char* suffix,
                                   const std::string& labels, const std::string& value) const {
    return join({"tensorhop_", name, suffix, "{", pool_, labels, "} ", value, "\n"});
  }

  std::string pool_;
  std::map<std::string_view, Family> families_;
};

inline std::string who(const Report& report, ParticipantNumber number) {
  const auto pid = report.participants.at(number).pid;
  return label("participant", join({number})) + (pid ? label("pid", join({*pid})) : "");
}

inline std::string holder(const Report& report, const Holding& holding) {
  return label("kind", holding.kind) + (holding.name ? label("name", *holding.name) : "") +
         (holding.participant ? who(report, *holding.participant) : "");
}

inline void add_memory(Metrics& metrics, const Report& report) {
  const Memory& memory = report.memory;
  metrics.add("capacity_bytes", "Payload bytes that the pool can hold.", "", memory.capacity);
  metrics.add("used_bytes", "Payload bytes that are held.", "", memory.used);
  metrics.add("committed_bytes", "Memory that the pool takes.", "", report.committed);
  metrics.add("largest_free_bytes", "The largest free block.", "", memory.largest_free);
  metrics.add("buffers", "Buffers that are held.", "", memory.buffers);
  for (const Holding& holding : memory.holders) {
    const std::string labels = holder(report, holding);
    metrics.add("held_bytes", "Bytes that one holder has.", labels, holding.bytes);
    metrics.add("held_buffers", "Buffers that one holder has.", labels, holding.buffers);
  }
}

inline void add_device(Metrics& metrics, const Report& report, const DeviceMemory& device) {
  const Memory& memory = device.memory;
  const std::string region = label("region", join({device.region})) + label("uuid", device.uuid);
  metrics.add("device_info", "The owner of a region of GPU memory.",
              region + who(report, device.owner) +
                  label("state", report.participants.at(device.owner).state),
              1);
  metrics.add("device_capacity_bytes", "A region's size.", region, memory.capacity);
  metrics.add("device_used_bytes", "Bytes of a region that are held.", region, memory.used);
  metrics.add("device_largest_free_bytes", "A region's largest free block.", region,
              memory.largest_free);
  for (const Holding& holding : memory.holders) {
    metrics.add("device_held_bytes", "Bytes of a region that one holder has.",
                region + holder(report, holding), holding.bytes);
  }
}

inline void add_participants(Metrics& metrics, const Report& report) {
  for (const char* state : {"running", "stopped", "alive", "dead"}) {
    metrics.add("participants", "Participants by state.", label("state", state),
                report.count(state));
  }
  for (const auto& [number, participant] : report.participants) {
    metrics.add("participant_info", "A participant's state and program.",
                who(report, number) + label("state", participant.state) +
                    label("command", participant.program) +
                    (participant.label ? label("label", *participant.label) : ""),
                1);
  }
  const auto add_lock = [&](const std::optional<ParticipantNumber>& holder,
                            const std::string& labels) {
    if (!holder) return;
    metrics.add(
        "lock_held", "Who holds a lock.",
        labels + who(report, *holder) + label("state", report.participants.at(*holder).state), 1);
  };
  add_lock(report.lock, label("lock", "pool"));
  for (const Cache& cache : report.caches) {
    add_lock(cache.lock, label("lock", "cache") + label("cache", cache.name));
  }
  for (const Channel& channel : report.channels) {
    add_lock(channel.send_lock, label("lock", "send") + label("channel", channel.name));
    add_lock(channel.receive_lock, label("lock", "receive") + label("channel", channel.name));
  }
  for (const Topic& topic : report.topics) {
    add_lock(topic.send_lock, label("lock", "send") + label("topic", topic.name));
  }
}

inline void add_channel(Metrics& metrics, const Channel& channel) {
  const std::string name = label("channel", channel.name);
  metrics.add("channel_depth", "Messages that a channel can hold.", name, channel.depth);
  metrics.add("channel_queued", "Messages that wait in a channel.", name, channel.queued);
  metrics.add("channel_sent_total", "Messages sent to a channel.", name, channel.sent);
  metrics.add("channel_ended", "Whether a channel's stream has ended.", name, channel.ended);
  for (const char* state : {"open", "closed", "left", "dead"}) {
    const std::string labels = name + label("state", state);
    metrics.add("channel_producers", "Producers by state.", labels,
                count(channel.producers, state));
    metrics.add("channel_consumers", "Consumers by state.", labels,
                count(channel.consumers, state));
  }
}

inline void add_topic(Metrics& metrics, const Report& report, const Topic& topic) {
  const std::string name = label("topic", topic.name);
  metrics.add("topic_sent_total", "Messages sent to a topic.", name, topic.sent);
  metrics.add("topic_ended", "Whether a topic's stream has ended.", name, topic.ended);
  for (const char* state : {"open", "closed", "left", "dead"}) {
    metrics.add("topic_broadcasters", "Broadcasters by state.", name + label("state", state),
                count(topic.broadcasters, state));
  }
  std::uint64_t open = 0;
  for (const Subscription& each : topic.subscribers) {
    if (each.end.state != "open") continue;
    ++open;
    const std::string labels = name + label("subscriber", join({each.index})) +
                               who(report, each.end.participant) +
                               label("when_full", each.when_full());
    metrics.add("subscriber_depth", "Messages that a subscriber may be behind.", labels,
                each.depth);
    metrics.add("subscriber_lag", "Messages that a subscriber has yet to receive.", labels,
                each.lag);
    metrics.add("subscriber_missed_total", "Messages dropped for a subscriber.", labels,
                each.missed);
  }
  metrics.add("topic_subscribers", "A topic's live subscribers.", name, open);
}

inline void add_service(Metrics& metrics, const Report& report, const Service& service) {
  const std::string name = label("service", service.name);
  metrics.add("service_queued", "Calls that wait for a server.", name, service.queued);
  metrics.add("service_running", "Calls that servers have taken.", name, service.running.size());
  metrics.add("service_submitted_total", "Calls submitted, with retries.", name, service.submitted);
  metrics.add("service_max_queue", "Calls that may wait; 0 is no limit.", name, service.max_queue);
  for (const auto& [how, count] : service.endings()) {
    metrics.add("service_calls_total", "Calls by how their callers saw them end.",
                name + label("outcome", how), count);
  }
  metrics.add("service_queue_seconds", "The time until a server took a call.", name,
              service.history.queue_time);
  metrics.add("service_run_seconds", "The time that a server had a call.", name,
              service.history.run_time);
  for (const char* state : {"open", "left", "dead"}) {
    metrics.add("service_servers", "Servers by state.", name + label("state", state),
                count(service.servers, state));
  }
  // Youngest first, so that each server's oldest call is the one that stays.
  for (auto call = service.running.rbegin(); call != service.running.rend(); ++call) {
    if (!call->age) continue;
    metrics.add("oldest_call_seconds", "The age of a server's oldest running call.",
                name + who(report, call->server), seconds(*call->age));
  }
}

inline void add_worker(Metrics& metrics, const Report& report, const Worker& worker) {
  const std::string which = label("label", worker.label) + label("group", join({worker.group})) +
                            label("index", join({worker.index}));
  metrics.add("worker_restarts_total", "How often a worker has been started again.", which,
              worker.restarts);
  metrics.add("worker_info", "A worker's state and process.",
              which + label("state", worker.state) +
                  (worker.participant ? who(report, *worker.participant) : ""),
              1);
}

inline void add_cache(Metrics& metrics, const Cache& cache) {
  const std::string name = label("cache", cache.name);
  const CacheStats& stats = cache.stats;
  metrics.add("cache_entries", "Entries in a cache.", name, stats.entries);
  metrics.add("cache_used_bytes", "Bytes of a cache's keys and values.", name, stats.bytes);
  metrics.add("cache_capacity_bytes", "Bytes that a cache may hold.", name, stats.capacity);
  metrics.add("cache_hits_total", "Keys that were found.", name, stats.hits);
  metrics.add("cache_misses_total", "Keys that were not found.", name, stats.misses);
  metrics.add("cache_evictions_total", "Entries dropped for want of room.", name, stats.evictions);
}

inline std::string show(const Report& report) {
  // An address changes with the process that it goes through, and would split the series.
  Metrics metrics(report.name.value_or(join({"#", report.id})));
  metrics.add("live", "Whether any process is attached.", "", report.live);
  metrics.add("damaged", "Whether a part could not be read.", "", !report.problems.empty());
  add_memory(metrics, report);
  for (const DeviceMemory& device : report.devices) add_device(metrics, report, device);
  add_participants(metrics, report);
  for (const Channel& channel : report.channels) add_channel(metrics, channel);
  for (const Topic& topic : report.topics) add_topic(metrics, report, topic);
  for (const Service& service : report.services) add_service(metrics, report, service);
  for (const Worker& worker : report.workers) add_worker(metrics, report, worker);
  for (const Cache& cache : report.caches) add_cache(metrics, cache);
  return metrics.text();
}

}  // namespace tensorhop::command::prometheus
