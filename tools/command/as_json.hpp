#pragma once

#include <concepts>

#include "escape.hpp"
#include "report.hpp"

/// Reports as JSON, on one line.
namespace tensorhop::command::json {

class Object {
 public:
  /// `value` is JSON already.
  Object& raw(std::string_view key, std::string_view value) {
    text_.append(text_.empty() ? "" : ",").append(json_string(key)).append(":").append(value);
    return *this;
  }

  Object& add(std::string_view key, std::string_view value) { return raw(key, json_string(value)); }
  Object& add(std::string_view key, std::uint64_t value) { return raw(key, std::to_string(value)); }
  Object& add(std::string_view key, std::same_as<bool> auto value) {
    return raw(key, value ? "true" : "false");
  }
  Object& add(std::string_view key, std::chrono::nanoseconds value) {
    return raw(key, std::to_string(seconds(value)));
  }
  template <class T>
  Object& add(std::string_view key, const std::optional<T>& value) {
    return value ? add(key, *value) : raw(key, "null");
  }

  /// A JSON string cannot hold a name that is not UTF-8, so such a one also comes in hexadecimal.
  Object& name(const std::optional<std::string>& name) {
    add("name", name);
    if (!name || is_utf8(*name)) return *this;
    std::string digits;
    for (const char byte : *name) digits += hex(static_cast<unsigned char>(byte), 2);
    return add("name_hex", digits);
  }

  [[nodiscard]] std::string text() const { return '{' + text_ + '}'; }

 private:
  std::string text_;
};

template <class Items, class Write>
std::string array(const Items& items, Write write) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() == 1 ? "" : ",") += write(item);
  return text + ']';
}

/// Each mention of a participant is whole, so that a query needs no join.
inline std::string who(const Report& report, const std::optional<ParticipantNumber>& number) {
  if (!number) return "null";
  const Participant& participant = report.participants.at(*number);
  return Object()
      .add("number", *number)
      .add("pid", participant.pid)
      .add("own_pid", participant.own_pid)
      .add("state", participant.state)
      .add("command", participant.command)
      .add("label", participant.label)
      .text();
}

inline std::string ends(const Report& report, const std::vector<End>& ends) {
  return array(ends, [&](const End& end) {
    const bool known = report.participants.contains(end.participant);
    return Object()
        .add("state", end.state)
        .raw("participant", known ? who(report, end.participant) : "null")
        .text();
  });
}

inline Object& add_usage(Object& object, const Memory& memory) {
  return object.add("capacity_bytes", memory.capacity)
      .add("used_bytes", memory.used)
      .add("buffers", memory.buffers)
      .add("largest_free_bytes", memory.largest_free);
}

inline std::string holders(const Report& report, const Memory& memory) {
  return array(memory.holders, [&](const Holding& holding) {
    return Object()
        .add("kind", holding.kind)
        .name(holding.name)
        .raw("participant", who(report, holding.participant))
        .add("bytes", holding.bytes)
        .add("buffers", holding.buffers)
        .add("largest_bytes", holding.largest)
        .text();
  });
}

inline std::string devices(const Report& report) {
  return array(report.devices, [&](const DeviceMemory& device) {
    Object object;
    object.add("region", device.region)
        .raw("gpu", std::to_string(device.gpu))
        .add("uuid", device.uuid)
        .raw("owner", who(report, device.owner));
    return add_usage(object, device.memory).raw("holders", holders(report, device.memory)).text();
  });
}

inline std::string channels(const Report& report) {
  return array(report.channels, [&](const Channel& channel) {
    return Object()
        .name(channel.name)
        .add("type", channel.type)
        .add("depth", channel.depth)
        .add("queued", channel.queued)
        .add("sent", channel.sent)
        .add("ended", channel.ended)
        .raw("producers", ends(report, channel.producers))
        .raw("consumers", ends(report, channel.consumers))
        .raw("send_lock", who(report, channel.send_lock))
        .raw("receive_lock", who(report, channel.receive_lock))
        .text();
  });
}

inline std::string topics(const Report& report) {
  const auto subscriber = [&](const Subscription& each) {
    return Object()
        .add("index", each.index)
        .add("state", each.end.state)
        .raw("participant", who(report, each.end.participant))
        .add("depth", each.depth)
        .add("when_full", each.when_full())
        .add("lag", each.lag)
        .add("missed", each.missed)
        .text();
  };
  return array(report.topics, [&](const Topic& topic) {
    return Object()
        .name(topic.name)
        .add("type", topic.type)
        .add("history", topic.history)
        .add("sent", topic.sent)
        .add("ended", topic.ended)
        .raw("broadcasters", ends(report, topic.broadcasters))
        .raw("subscribers", array(topic.subscribers, subscriber))
        .raw("send_lock", who(report, topic.send_lock))
        .text();
  });
}

inline std::string histogram(const Histogram& times) {
  return Object()
      .add("count", times.count)
      .raw("sum_seconds", exact_seconds(times.sum))
      .raw("buckets", array(times.buckets, [](std::uint64_t n) { return std::to_string(n); }))
      .text();
}

inline std::string services(const Report& report) {
  const auto running = [&](const RunningCall& call) {
    return Object()
        .add("age_seconds", call.age)
        .raw("server", who(report, call.server))
        .raw("caller", who(report, call.caller))
        .add("abandoned", call.abandoned)
        .text();
  };
  return array(report.services, [&](const Service& service) {
    Object endings;
    for (const auto& [how, count] : service.endings()) endings.add(how, count);
    return Object()
        .name(service.name)
        .add("type", service.type)
        .add("queued", service.queued)
        .add("submitted", service.submitted)
        .raw("servers", ends(report, service.servers))
        .raw("running", array(service.running, running))
        .add("max_queue", service.max_queue)
        .raw("calls", endings.text())
        .raw("queue_time", histogram(service.history.queue_time))
        .raw("run_time", histogram(service.history.run_time))
        .text();
  });
}

inline std::string workers(const Report& report) {
  return array(report.workers, [&](const Worker& worker) {
    return Object()
        .add("label", worker.label)
        .add("group", worker.group)
        .add("index", worker.index)
        .add("state", worker.state)
        .add("restarts", worker.restarts)
        .raw("host", who(report, worker.host))
        .raw("participant", who(report, worker.participant))
        .text();
  });
}

inline std::string caches(const Report& report) {
  return array(report.caches, [&](const Cache& cache) {
    return Object()
        .name(cache.name)
        .add("type", cache.type)
        .add("entries", cache.stats.entries)
        .add("bytes", cache.stats.bytes)
        .add("capacity_bytes", cache.stats.capacity)
        .add("hits", cache.stats.hits)
        .add("misses", cache.stats.misses)
        .add("evictions", cache.stats.evictions)
        .add("ttl_seconds", cache.ttl)
        .raw("lock", who(report, cache.lock))
        .text();
  });
}

/// What `ls` and `show` have in common.
inline Object summary(const Report& report) {
  Object object;
  object.add("pool", word(report.address))
      .name(report.name)
      .add("id", std::to_string(report.id))  // too large for a double
      .add("state", report.state())
      .raw("problems", array(report.problems, json_string))
      .add("committed_bytes", report.committed);
  if (!report.readable) return object;
  return add_usage(object, report.memory)
      .raw("participants",
           array(report.participants, [&](const auto& each) { return who(report, each.first); }));
}

inline std::string show(const Report& report) {
  const auto publication = [](const Publication& each) {
    return Object().name(each.name).add("type", each.type).text();
  };
  return summary(report)
             .raw("lock", who(report, report.lock))
             .raw("holders", holders(report, report.memory))
             .raw("devices", devices(report))
             .raw("channels", channels(report))
             .raw("topics", topics(report))
             .raw("services", services(report))
             .raw("workers", workers(report))
             .raw("publications", array(report.publications, publication))
             .raw("caches", caches(report))
             .text() +
         '\n';
}

inline std::string list(const std::vector<Report>& reports) {
  return array(reports, [](const Report& report) { return summary(report).text(); }) + '\n';
}

}  // namespace tensorhop::command::json
