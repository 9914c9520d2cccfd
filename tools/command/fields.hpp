#pragma once

#include <vector>

#include "report.hpp"

/// How each member of a report appears in the text and in the metrics. Both writers walk these
/// tables, so a new statistic is one member in survey.hpp and one row here.
namespace tensorhop::command {

enum class Kind : std::uint8_t {
  name,
  type,
  number,
  flag,
  bytes,
  time,
  participant,
  caller,   // a participant that may have given up
  senders,  // ends, whose stream may have ended
  receivers,
  servers,
  list,     // of which only the length counts
  outcome,  // a number, whose key labels it in a metric that it shares
  histogram,
  sizes,  // a histogram whose bounds double from 1
};

struct Field {
  const char* path;  // a JSON pointer, from the row
  Kind kind;
  const char* heading;  // of its column; null for none
  const char* metric =
      nullptr;  // or, if there is no help, the label that it gives the row's metrics
  const char* help = nullptr;

  [[nodiscard]] const Json& in(const Json& row) const { return row.at(Json::json_pointer(path)); }
};

using Fields = std::vector<Field>;

/// The items of a list in each of `parents`, as rows that have their parent's name too.
inline Json rows_within(const Json& parents, const char* list) {
  Json rows = Json::array();
  for (const Json& parent : parents) {
    for (Json row : parent.at(list)) {
      row["name"] = parent.at("name");
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

namespace fields {

using enum Kind;

inline constexpr const char* none = nullptr;

inline const Fields pool{
    {"/capacity_bytes", bytes, none, "capacity_bytes", "Payload bytes that the pool can hold."},
    {"/cgroup_limit_bytes", bytes, none, "cgroup_limit_bytes",
     "The least memory limit of its participants."},
    {"/used_bytes", bytes, none, "used_bytes", "Payload bytes that are held."},
    {"/committed_bytes", bytes, none, "committed_bytes", "Memory that the pool takes."},
    {"/largest_free_bytes", bytes, none, "largest_free_bytes", "The largest free block."},
    {"/buffers", number, none, "buffers", "Buffers that are held."}};

inline const Fields holder{
    {"/kind", name, none, "kind"},
    {"/name", name, none, "name"},
    {"/participant", participant, none, "participant"},
    {"/bytes", bytes, none, "held_bytes", "Bytes that one holder has."},
    {"/buffers", number, none, "held_buffers", "Buffers that one holder has."}};

inline const Fields device_holder{
    holder[0],
    holder[1],
    holder[2],
    {"/bytes", bytes, none, "device_held_bytes", "Bytes of a region that one holder has."}};

inline const Fields device{
    {"/region", number, none, "region"},
    {"/uuid", name, none, "uuid"},
    {"/capacity_bytes", bytes, none, "device_capacity_bytes", "A region's size."},
    {"/used_bytes", bytes, none, "device_used_bytes", "Bytes of a region that are held."},
    {"/largest_free_bytes", bytes, none, "device_largest_free_bytes",
     "A region's largest free block."}};

inline const Fields channel{
    {"/name", name, "CHANNEL", "channel"},
    {"/queued", number, "QUEUED", "channel_queued", "Messages that wait in a channel."},
    {"/depth", number, "DEPTH", "channel_depth", "Messages that a channel can hold."},
    {"/sent", number, "SENT", "channel_sent_total", "Messages sent to a channel."},
    {"/ended", flag, none, "channel_ended", "Whether a channel's stream has ended."},
    {"/producers", senders, "PRODUCERS", "channel_producers", "Producers by state."},
    {"/consumers", receivers, "CONSUMERS", "channel_consumers", "Consumers by state."},
    {"/type", type, "TYPE"}};

inline const Fields topic{
    {"/name", name, "TOPIC", "topic"},
    {"/sent", number, "SENT", "topic_sent_total", "Messages sent to a topic."},
    {"/history", number, "HISTORY"},
    {"/ended", flag, none, "topic_ended", "Whether a topic's stream has ended."},
    {"/broadcasters", senders, "BROADCASTERS", "topic_broadcasters", "Broadcasters by state."},
    {"/subscribers", list, "SUBSCRIBERS", "topic_subscribers", "A topic's live subscribers."},
    {"/type", type, "TYPE"}};

inline const Fields subscriber{
    {"/name", name, "SUBSCRIBER OF", "topic"},
    {"/index", number, "INDEX", "subscriber"},
    {"/participant", participant, "PID", "participant"},
    {"/lag", number, "LAG", "subscriber_lag", "Messages that a subscriber has yet to receive."},
    {"/depth", number, "DEPTH", "subscriber_depth", "Messages that a subscriber may be behind."},
    {"/when_full", name, "WHEN FULL", "when_full"},
    {"/missed", number, "MISSED", "subscriber_missed_total", "Messages dropped for a subscriber."}};

inline const Fields service{
    {"/name", name, "SERVICE", "service"},
    {"/queued", number, "QUEUED", "service_queued", "Calls that wait for a server."},
    {"/running", list, "RUNNING", "service_running", "Calls that servers have taken."},
    {"/submitted", number, "SUBMITTED", "service_submitted_total",
     "Calls submitted, with retries."},
    {"/max_queue", number, none, "service_max_queue", "Calls that may wait; 0 is no limit."},
    {"/servers", servers, "SERVERS", "service_servers", "Servers by state."},
    {"/type", type, "TYPE"}};

constexpr Field calls(const char* path, const char* heading) {
  return {path, outcome, heading, "service_calls_total",
          "Calls by how their callers saw them end."};
}

inline const Fields history{{"/name", name, "CALLS TO", "service"},
                            calls("/calls/completed", "COMPLETED"),
                            calls("/calls/failed", "FAILED"),
                            calls("/calls/timed_out", "TIMED OUT"),
                            calls("/calls/cancelled", "CANCELLED"),
                            calls("/calls/refused", "REFUSED"),
                            {"/queue_time", histogram, "WAIT P50, P99", "service_queue_seconds",
                             "The time until a server took a call."},
                            {"/run_time", histogram, "RUN P50, P99", "service_run_seconds",
                             "The time that a server had a call."}};

inline const Fields batches{{"/name", name, "BATCHES OF", "service"},
                            {"/batch_sizes", sizes, "COUNT, MEAN SIZE", "service_batch_size",
                             "Rows or requests in a batch."},
                            {"/batch_elements", number, "ELEMENTS", "service_batch_elements_total",
                             "Rows times padded length."},
                            {"/batch_padding", number, "PADDING", "service_batch_padding_total",
                             "Those elements that were padding."}};

inline const Fields call{{"/name", name, "CALL TO", "service"},
                         {"/age_seconds", time, "AGE", "oldest_call_seconds",
                          "The age of a server's oldest running call."},
                         {"/server", participant, "SERVER", "participant"},
                         {"/caller", caller, "CALLER"},
                         {"/trace", name, "TRACE"}};

inline const Fields worker{{"/label", name, "WORKER OF", "label"},
                           {"/group", number, "GROUP", "group"},
                           {"/index", number, "INDEX", "index"},
                           {"/state", name, "STATE"},
                           {"/restarts", number, "RESTARTS", "worker_restarts_total",
                            "How often a worker has been started again."},
                           {"/participant", participant, "PID"},
                           {"/host", participant, "HOST"}};

inline const Fields publication{{"/name", name, "PUBLICATION"}, {"/type", type, "TYPE"}};

inline const Fields cache{
    {"/name", name, "CACHE", "cache"},
    {"/entries", number, "ENTRIES", "cache_entries", "Entries in a cache."},
    {"/bytes", bytes, "HOLDS", "cache_used_bytes", "Bytes of a cache's keys and values."},
    {"/capacity_bytes", bytes, "CAPACITY", "cache_capacity_bytes", "Bytes that a cache may hold."},
    {"/hits", number, "HITS", "cache_hits_total", "Keys that were found."},
    {"/misses", number, "MISSES", "cache_misses_total", "Keys that were not found."},
    {"/evictions", number, "EVICTIONS", "cache_evictions_total",
     "Entries dropped for want of room."},
    {"/ttl_seconds", time, "TTL"},
    {"/type", type, "TYPE"}};

inline const Fields queue{
    {"/number", number, none, "number"},
    {"/name", type, "QUEUE", "queue"},
    {"/queued", number, "QUEUED", "queue_queued", "Messages in a queue of Python's stand-ins."},
    {"/held_back", number, "HELD BACK", "queue_held_back", "Calls and maps that wait to enter it."},
    {"/bytes", bytes, "HOLDS", "queue_bytes", "Bytes of the messages in a queue."},
    {"/received", number, "RECEIVED", "queue_received_total", "Messages taken from a queue."},
    {"/participant", participant, "PID"}};

}  // namespace fields

struct Lock {
  const char* title;       // for the text, where its owner's name follows
  const char* label;       // for the metrics
  const char* owner = "";  // such as "channel", of which a report has the list "channels"
  const char* holder = "lock";
};

/// Calls `visit(lock, name, holder)`. The name is that of the lock's owner, or null for the pool.
template <class Visit>
void for_each_held_lock(const Json& report, Visit visit) {
  if (!report.at("lock").is_null()) visit({"The pool lock", "pool"}, Json(), report.at("lock"));
  for (const Lock& lock : {Lock{"The lock of cache ", "cache", "cache"},
                           Lock{"The send lock of ", "send", "channel", "send_lock"},
                           Lock{"The receive lock of ", "receive", "channel", "receive_lock"},
                           Lock{"The send lock of topic ", "send", "topic", "send_lock"}}) {
    for (const Json& owner : report.at(lock.owner + std::string("s"))) {
      if (!owner.at(lock.holder).is_null()) visit(lock, owner.at("name"), owner.at(lock.holder));
    }
  }
}

}  // namespace tensorhop::command
