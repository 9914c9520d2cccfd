#pragma once

#include <algorithm>
#include <tensorhop/detail/basics/fail.hpp>

#include "escape.hpp"
#include "report.hpp"

/// Reports for people.
namespace tensorhop::command::text {

using detail::join;
using Row = std::vector<std::string>;

inline std::size_t width(std::string_view cell) {
  std::size_t characters = 0;
  for_each_character(cell, [&](std::uint32_t, std::string_view) { ++characters; });
  return characters;
}

/// The first row is the heading. Empty if there is no other.
inline std::string table(const std::vector<Row>& rows) {
  if (rows.size() < 2) return "";
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width(row[i]));
  }
  std::string out;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      out.append(row[i]).append(widths[i] - width(row[i]) + 2, ' ');
    }
    out.erase(out.find_last_not_of(' ') + 1) += '\n';
  }
  return out;
}

inline std::string size(std::uint64_t bytes) { return join({detail::Size{bytes}}); }

/// One in brackets is not to be used here: it may be of another PID namespace, or be reused.
inline std::string pid(const Participant& who) {
  if (who.pid) return join({*who.pid});
  return who.own_pid ? join({"[", *who.own_pid, "]"}) : "[?]";
}

inline std::string pid_and_label(const Participant& who) {
  return who.label ? join({pid(who), " ", word(*who.label)}) : pid(who);
}

/// The pid and label, and the state where it is a reason to worry.
inline std::string brief(const Participant& who) {
  const bool fine = who.state == "running" || who.state == "alive";
  return fine ? pid_and_label(who) : join({pid_and_label(who), " (", who.state, ")"});
}

/// Cut short, and without the program's folder.
inline std::string command(const Participant& who) {
  if (!who.command) return "-";
  constexpr std::size_t longest = 60;
  std::string_view line = *who.command;
  line.remove_prefix(line.substr(0, line.find(' ')).rfind('/') + 1);
  std::string kept;
  std::size_t characters = 0;
  for_each_character(line, [&](std::uint32_t, std::string_view bytes) {
    if (++characters <= longest) kept += bytes;
  });
  return printable(kept) + (characters > longest ? "..." : "");
}

inline std::string ends(const Report& report, const std::vector<End>& ends) {
  std::string out;
  const auto add = [&](const std::string& part) { out += out.empty() ? part : ", " + part; };
  for (const End& end : ends) {
    if (end.state == "open" || end.state == "dead") {
      add(brief(report.participants.at(end.participant)));
    }
  }
  for (const char* state : {"closed", "left"}) {
    if (const std::uint64_t number = count(ends, state)) add(join({number, " ", state}));
  }
  return out.empty() ? "-" : out;
}

inline std::string usage(const Memory& memory) {
  return join({size(memory.used), " of ", size(memory.capacity), " used in ", memory.buffers,
               memory.buffers == 1 ? " buffer" : " buffers", ", largest free block ",
               size(memory.largest_free)});
}

/// With `everyone`, participants that hold nothing have a row too.
inline std::string holders(const Report& report, const Memory& memory, bool everyone) {
  std::vector<Row> rows{{"HOLDER", "HOLDS", "BUFFERS", "LARGEST", "STATE", "COMMAND"}};
  auto unlisted = report.participants;
  for (const Holding& holding : memory.holders) {
    Row row{std::string(holding.kind), size(holding.bytes), join({holding.buffers}),
            size(holding.largest)};
    if (holding.participant) {
      const Participant& who = report.participants.at(*holding.participant);
      row[0] = "pid " + pid_and_label(who);
      row.insert(row.end(), {std::string(who.state), command(who)});
      unlisted.erase(*holding.participant);
    } else if (holding.name) {
      row[0] += " " + word(*holding.name);
    }
    rows.push_back(std::move(row));
  }
  if (!everyone) return table(rows);
  for (const auto& [number, who] : unlisted) {
    rows.push_back(
        {"pid " + pid_and_label(who), size(0), "0", "-", std::string(who.state), command(who)});
  }
  return table(rows);
}

inline std::string locks(const Report& report) {
  std::string out;
  const auto add = [&](const std::optional<ParticipantNumber>& holder, const std::string& lock) {
    if (!holder) return;
    const Participant& who = report.participants.at(*holder);
    out += join({lock, " is held by pid ", brief(who),
                 who.state == "stopped" ? ". Others wait for it: resume it or kill it.\n"
                 : who.state == "dead"  ? ". The next to need it takes it over.\n"
                                        : ".\n"});
  };
  add(report.lock, "The pool lock");
  for (const Cache& cache : report.caches) add(cache.lock, "The lock of cache " + word(cache.name));
  for (const Channel& channel : report.channels) {
    add(channel.send_lock, "The send lock of " + word(channel.name));
    add(channel.receive_lock, "The receive lock of " + word(channel.name));
  }
  for (const Topic& topic : report.topics) {
    add(topic.send_lock, "The send lock of topic " + word(topic.name));
  }
  return out;
}

inline std::string channels(const Report& report) {
  std::vector<Row> rows{{"CHANNEL", "QUEUED", "DEPTH", "SENT", "PRODUCERS", "CONSUMERS", "TYPE"}};
  for (const Channel& channel : report.channels) {
    rows.push_back({word(channel.name), join({channel.queued}), join({channel.depth}),
                    join({channel.sent}),
                    ends(report, channel.producers) + (channel.ended ? " (ended)" : ""),
                    ends(report, channel.consumers), printable(channel.type)});
  }
  return table(rows);
}

inline std::string topics(const Report& report) {
  std::vector<Row> rows{{"TOPIC", "SENT", "HISTORY", "BROADCASTERS", "SUBSCRIBERS", "TYPE"}};
  for (const Topic& topic : report.topics) {
    rows.push_back({word(topic.name), join({topic.sent}), join({topic.history}),
                    ends(report, topic.broadcasters) + (topic.ended ? " (ended)" : ""),
                    join({topic.subscribers.size()}), printable(topic.type)});
  }
  return table(rows);
}

inline std::string subscribers(const Report& report) {
  std::vector<Row> rows{{"SUBSCRIBER OF", "INDEX", "PID", "LAG", "DEPTH", "WHEN FULL", "MISSED"}};
  for (const Topic& topic : report.topics) {
    for (const Subscription& each : topic.subscribers) {
      rows.push_back({word(topic.name), join({each.index}),
                      brief(report.participants.at(each.end.participant)), join({each.lag}),
                      join({each.depth}), std::string(each.when_full()), join({each.missed})});
    }
  }
  return table(rows);
}

inline std::string services(const Report& report) {
  std::vector<Row> rows{{"SERVICE", "QUEUED", "RUNNING", "SUBMITTED", "SERVERS", "TYPE"}};
  for (const Service& service : report.services) {
    rows.push_back({word(service.name), join({service.queued}), join({service.running.size()}),
                    join({service.submitted}), ends(report, service.servers),
                    printable(service.type)});
  }
  return table(rows);
}

/// The median and the 99th percentile, as the bounds of their buckets.
inline std::string spread(const Histogram& times) {
  const auto at = [&](double fraction) {
    const std::chrono::nanoseconds bound = times.quantile(fraction);
    const std::chrono::nanoseconds longest = Histogram::bound(Histogram::size - 2);
    return bound > longest ? join({">", longest}) : join({bound});
  };
  return times.count == 0 ? "-" : join({at(0.5), ", ", at(0.99)});
}

inline std::string outcomes(const Report& report) {
  std::vector<Row> rows{{"CALLS TO", "COMPLETED", "FAILED", "TIMED OUT", "CANCELLED", "REFUSED",
                         "WAIT P50, P99", "RUN P50, P99"}};
  for (const Service& service : report.services) {
    Row& row = rows.emplace_back(Row{word(service.name)});
    for (const auto& [how, count] : service.endings()) row.push_back(join({count}));
    row.push_back(spread(service.history.queue_time));
    row.push_back(spread(service.history.run_time));
  }
  return table(rows);
}

inline std::string calls(const Report& report) {
  constexpr std::size_t most = 20;  // for each service
  std::vector<Row> rows{{"CALL TO", "AGE", "SERVER", "CALLER"}};
  std::size_t omitted = 0;
  for (const Service& service : report.services) {
    const std::size_t listed = std::min(service.running.size(), most);
    omitted += service.running.size() - listed;
    for (std::size_t i = 0; i < listed; ++i) {
      const RunningCall& call = service.running[i];
      const Participant& caller = report.participants.at(call.caller);
      rows.push_back(
          {word(service.name), call.age ? join({*call.age}) : "?",
           brief(report.participants.at(call.server)),
           brief(caller) + (call.abandoned && caller.state != "dead" ? " (gave up)" : "")});
    }
  }
  if (omitted == 0) return table(rows);
  return join({table(rows), "... and ", omitted, " younger ones, which --json lists.\n"});
}

inline std::string workers(const Report& report) {
  std::vector<Row> rows{{"WORKER OF", "GROUP", "INDEX", "STATE", "RESTARTS", "PID", "HOST"}};
  for (const Worker& worker : report.workers) {
    rows.push_back({word(worker.label), join({worker.group}), join({worker.index}),
                    std::string(worker.state), join({worker.restarts}),
                    worker.participant ? brief(report.participants.at(*worker.participant)) : "-",
                    brief(report.participants.at(worker.host))});
  }
  return table(rows);
}

inline std::string publications(const Report& report) {
  std::vector<Row> rows{{"PUBLICATION", "TYPE"}};
  for (const Publication& publication : report.publications) {
    rows.push_back({word(publication.name), printable(publication.type)});
  }
  return table(rows);
}

inline std::string caches(const Report& report) {
  std::vector<Row> rows{
      {"CACHE", "ENTRIES", "HOLDS", "CAPACITY", "HITS", "MISSES", "EVICTIONS", "TTL", "TYPE"}};
  for (const Cache& cache : report.caches) {
    const CacheStats& stats = cache.stats;
    rows.push_back({word(cache.name), join({stats.entries}), size(stats.bytes),
                    size(stats.capacity), join({stats.hits}), join({stats.misses}),
                    join({stats.evictions}), cache.ttl ? join({*cache.ttl}) : "-",
                    printable(cache.type)});
  }
  return table(rows);
}

inline std::string show(const Report& report) {
  std::string out = join({"pool    ", word(report.address), " (", report.state(), ")\nmemory  ",
                          usage(report.memory), ", ", size(report.committed), " committed\n"});
  const auto add = [&](const std::string& section) {
    if (!section.empty()) out.append("\n") += section;
  };
  add(locks(report));
  add(holders(report, report.memory, true));
  for (const DeviceMemory& device : report.devices) {
    add(join({"GPU ", device.gpu, "   ", device.uuid, ", reserved by pid ",
              brief(report.participants.at(device.owner)), "\nmemory  ", usage(device.memory),
              "\n"}));
    add(holders(report, device.memory, false));
  }
  add(channels(report));
  add(topics(report));
  add(subscribers(report));
  add(services(report));
  add(outcomes(report));
  add(calls(report));
  add(workers(report));
  add(publications(report));
  add(caches(report));
  if (report.count("dead") + report.count("alive") != 0) {
    add("A pid in brackets is what that process called itself. Here it may be another's.\n");
  }
  return out;
}

inline std::string list(const std::vector<Report>& reports) {
  std::vector<Row> rows{
      {"POOL", "STATE", "PARTICIPANTS", "USED", "COMMITTED", "CAPACITY", "OLDEST"}};
  for (const Report& report : reports) {
    const auto known = [&](const std::string& cell) { return report.readable ? cell : "?"; };
    const auto oldest = std::find_if(report.participants.begin(), report.participants.end(),
                                     [](const auto& each) { return each.second.state != "dead"; });
    rows.push_back({word(report.address), std::string(report.state()),
                    known(join({report.attached()})), known(size(report.memory.used)),
                    size(report.committed), known(size(report.memory.capacity)),
                    oldest == report.participants.end()
                        ? "-"
                        : pid_and_label(oldest->second) + " " + command(oldest->second)});
  }
  return table(rows);
}

}  // namespace tensorhop::command::text
