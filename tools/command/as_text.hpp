#pragma once

#include <tensorhop/detail/basics/fail.hpp>
#include <tensorhop/service_stats.hpp>

#include "escape.hpp"
#include "fields.hpp"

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

inline std::string size(const Json& bytes) { return join({detail::Size{number_of(bytes)}}); }

/// With its label. One in brackets is not to be used here: it may be of another PID namespace, or
/// be reused.
inline std::string pid(const Json& who) {
  const std::string own = who.at("own_pid").is_null() ? "?" : who.at("own_pid").dump();
  const std::string number = who.at("pid").is_null() ? "[" + own + "]" : who.at("pid").dump();
  return who.at("label").is_null() ? number : number + " " + word(text_of(who.at("label")));
}

/// The pid, and the state where it is a reason to worry.
inline std::string brief(const Json& who) {
  const std::string& state = text_of(who.at("state"));
  return state == "running" || state == "alive" ? pid(who) : join({pid(who), " (", state, ")"});
}

/// Cut short, and without the program's folder.
inline std::string command(const Json& who) {
  if (who.at("command").is_null()) return "-";
  constexpr std::size_t longest = 60;
  std::string_view line = text_of(who.at("command"));
  line.remove_prefix(line.substr(0, line.find(' ')).rfind('/') + 1);
  std::string kept;
  std::size_t characters = 0;
  for_each_character(line, [&](std::uint32_t, std::string_view bytes) {
    if (++characters <= longest) kept += bytes;
  });
  return printable(kept) + (characters > longest ? "..." : "");
}

inline std::string ends(const Json& ends) {
  std::string out;
  const auto add = [&](const std::string& part) { out += out.empty() ? part : ", " + part; };
  for (const Json& end : ends) {
    if (end.at("state") == "open" || end.at("state") == "dead") add(brief(end.at("participant")));
    if (end.at("state") == "no_model") add(brief(end.at("participant")) + " (its model has none)");
  }
  for (const char* state : {"closed", "left"}) {
    if (const std::size_t number = count(ends, state)) add(join({number, " ", state}));
  }
  return out.empty() ? "-" : out;
}

/// The median and the 99th percentile, as the bounds of their buckets.
inline std::string spread(const Json& histogram) {
  const Histogram times{histogram.at("buckets"), histogram.at("count")};
  const auto at = [&](double fraction) {
    const std::chrono::nanoseconds bound = times.quantile(fraction);
    const std::chrono::nanoseconds longest = Histogram::bound(Histogram::size - 2);
    return bound > longest ? join({">", longest}) : join({bound});
  };
  return times.count == 0 ? "-" : join({at(0.5), ", ", at(0.99)});
}

inline std::string cell(Kind kind, const Json& value, const Json& row) {
  if (value.is_null()) return "-";
  switch (kind) {
    case Kind::name:
      return word(text_of(value));
    case Kind::type:
      return printable(text_of(value));
    case Kind::bytes:
      return size(value);
    case Kind::time:
      return join({time_of(value)});
    case Kind::participant:
      return brief(value);
    case Kind::caller:
      return brief(value) +
             (row.at("abandoned") && value.at("state") != "dead" ? " (gave up)" : "");
    case Kind::senders:
      return ends(value) + (row.at("ended") ? " (ended)" : "");
    case Kind::receivers:
    case Kind::servers:
      return ends(value);
    case Kind::list:
      return join({value.size()});
    case Kind::histogram:
      return spread(value);
    case Kind::sizes:
      return join({number_of(value.at("count")), ", ",
                   (number_of(value.at("sum")) + number_of(value.at("count")) / 2) /
                       number_of(value.at("count"))});
    default:
      return value.dump();
  }
}

inline std::string table(const Fields& fields, const Json& items) {
  std::vector<Row> rows(items.size() + 1);
  for (const Field& field : fields) {
    if (field.heading == nullptr) continue;
    rows[0].emplace_back(field.heading);
    for (std::size_t i = 0; i < items.size(); ++i) {
      rows[i + 1].push_back(cell(field.kind, field.in(items[i]), items[i]));
    }
  }
  return table(rows);
}

inline std::string usage(const Json& memory) {
  const std::uint64_t buffers = number_of(memory.at("buffers"));
  const Json limit = memory.value("cgroup_limit_bytes", Json());
  return join({"memory  ", size(memory.at("used_bytes")), " of ", size(memory.at("capacity_bytes")),
               limit.is_null() ? "" : " (cgroup limit " + size(limit) + ")", " used in ", buffers,
               buffers == 1 ? " buffer" : " buffers", ", largest free block ",
               size(memory.at("largest_free_bytes"))});
}

/// Each of `everyone` has a row too, even if it holds nothing.
inline std::string holders(const Json& memory, Json::array_t everyone = {}) {
  std::vector<Row> rows{{"HOLDER", "HOLDS", "BUFFERS", "LARGEST", "STATE", "COMMAND"}};
  for (const Json& holder : memory.at("holders")) {
    Row row{text_of(holder.at("kind")), size(holder.at("bytes")), holder.at("buffers").dump(),
            size(holder.at("largest_bytes"))};
    if (const Json& who = holder.at("participant"); !who.is_null()) {
      row[0] = "pid " + pid(who);
      row.insert(row.end(), {text_of(who.at("state")), command(who)});
      std::erase(everyone, who);
    } else if (!holder.at("name").is_null()) {
      row[0] += " " + word(text_of(holder.at("name")));
    }
    rows.push_back(std::move(row));
  }
  for (const Json& who : everyone) {
    rows.push_back({"pid " + pid(who), size(0), "0", "-", text_of(who.at("state")), command(who)});
  }
  return table(rows);
}

inline std::string locks(const Json& report) {
  std::string out;
  for_each_held_lock(report, [&](const Lock& lock, const Json& name, const Json& who) {
    out +=
        join({lock.title, name.is_null() ? "" : word(text_of(name)), " is held by pid ", brief(who),
              who.at("state") == "stopped" ? ". Others wait for it: resume it or kill it.\n"
              : who.at("state") == "dead"  ? ". The next to need it takes it over.\n"
                                           : ".\n"});
  });
  return out;
}

inline std::string calls(Json services) {
  constexpr std::size_t most = 20;  // for each service
  std::size_t omitted = 0;
  for (Json& service : services) {
    Json& running = service.at("running");
    for (; running.size() > most; ++omitted) running.erase(running.size() - 1);
  }
  return table(fields::call, rows_within(services, "running")) +
         (omitted == 0 ? "" : join({"... and ", omitted, " younger ones, which --json lists.\n"}));
}

inline std::string exits(const Json& counts) {
  std::string out;
  for (const auto& [reason, count] : counts.items()) {
    if (count != 0)
      out += join({out.empty() ? "Workers' exits: " : ", ", reason, " ", count.dump()});
  }
  return out.empty() ? out : out + ".\n";
}

inline std::string show(const Json& report) {
  std::string out =
      join({"pool    ", text_of(report.at("pool")), " (", text_of(report.at("state")), ")\n",
            usage(report), ", ", size(report.at("committed_bytes")), " committed\n"});
  const auto add = [&](const std::string& section) {
    if (!section.empty()) out.append("\n") += section;
  };
  const Json& participants = report.at("participants");
  add(locks(report));
  add(holders(report, participants));
  for (const Json& device : report.at("devices")) {
    add(join({"GPU ", device.at("gpu").dump(), "   ", text_of(device.at("uuid")),
              ", reserved by pid ", brief(device.at("owner")), "\n", usage(device), "\n"}));
    add(holders(device));
  }
  add(table(fields::channel, report.at("channels")));
  add(table(fields::topic, report.at("topics")));
  add(table(fields::subscriber, rows_within(report.at("topics"), "subscribers")));
  add(table(fields::service, report.at("services")));
  add(table(fields::history, report.at("services")));
  Json::array_t batched = report.at("services");
  std::erase_if(batched, [](const Json& service) { return service.at("batch_sizes").is_null(); });
  add(table(fields::batches, batched));
  add(calls(report.at("services")));
  add(table(fields::worker, report.at("workers")));
  add(exits(report.at("worker_exits")));
  add(table(fields::publication, report.at("publications")));
  add(table(fields::cache, report.at("caches")));
  add(table(fields::queue, report.at("queues")));
  if (count(participants, "dead") + count(participants, "alive") != 0) {
    add("A pid in brackets is what that process called itself. Here it may be another's.\n");
  }
  return out;
}

inline std::string list(const Json& reports) {
  std::vector<Row> rows{
      {"POOL", "STATE", "PARTICIPANTS", "USED", "COMMITTED", "CAPACITY", "OLDEST"}};
  for (const Json& report : reports) {
    Json::array_t attached = report.value("participants", Json::array_t());
    std::erase_if(attached, [](const Json& who) { return who.at("state") == "dead"; });
    const auto known = [&](const char* key) {
      return report.contains(key) ? size(report.at(key)) : "?";
    };
    rows.push_back({text_of(report.at("pool")), text_of(report.at("state")),
                    is_readable(report) ? join({attached.size()}) : "?", known("used_bytes"),
                    known("committed_bytes"), known("capacity_bytes"),
                    attached.empty() ? "-" : pid(attached[0]) + " " + command(attached[0])});
  }
  return table(rows);
}

}  // namespace tensorhop::command::text
