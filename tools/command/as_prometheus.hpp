#pragma once

#include <iomanip>
#include <map>
#include <sstream>
#include <tensorhop/detail/basics/fail.hpp>
#include <tensorhop/service_stats.hpp>

#include "escape.hpp"
#include "fields.hpp"

/// Reports in Prometheus's text format.
namespace tensorhop::command::prometheus {

using detail::join;

/// Nothing for null. A name is made printable, so that different names stay different series.
inline std::string label(std::string_view key, const Json& value) {
  if (value.is_null()) return "";
  std::ostringstream out;
  out << ',' << key << '='
      << std::quoted(value.is_string() ? printable(text_of(value)) : value.dump());
  return out.str();
}

inline std::string who(const Json& participant) {
  if (participant.is_null()) return "";
  return label("participant", participant.at("number")) + label("pid", participant.at("pid"));
}

inline std::string who_and_state(const Json& participant) {
  return who(participant) + label("state", participant.at("state"));
}

/// In decimal, to the nanosecond and with no zeros at the end. The time is not negative.
inline std::string exact_seconds(std::chrono::nanoseconds time) {
  constexpr std::int64_t second = 1'000'000'000;
  std::string fraction = std::to_string(second + time.count() % second).substr(1);
  fraction.erase(fraction.find_last_not_of('0') + 1);
  return std::to_string(time.count() / second) + (fraction.empty() ? "" : ".") + fraction;
}

/// Keeps each metric's samples together, and each series once, as the format demands.
class Metrics {
 public:
  explicit Metrics(const Json& pool) : pool_(label("pool", pool).substr(1)) {}

  /// Of several samples in one series, the first stays.
  void add(std::string_view name, const char* help, const std::string& labels,
           detail::Piece value) {
    families_.try_emplace(name, Family{help}).first->second.samples.emplace(labels, join({value}));
  }

  /// Adds a row's metrics, and returns their labels.
  std::string add(const Fields& fields, const Json& row, std::string labels = "") {
    for (const Field& field : fields) {
      if (field.metric == nullptr || field.help != nullptr) continue;
      const Json& value = field.in(row);
      labels += field.kind == Kind::participant ? who(value) : label(field.metric, value);
    }
    for (const Field& field : fields) {
      if (field.help != nullptr && !field.in(row).is_null()) add(field, field.in(row), labels);
    }
    return labels;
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
    const char* help;
    std::map<std::string, std::string> samples{};
    std::string histograms{};  // their lines, whose order matters
  };

  void add(const Field& field, const Json& value, const std::string& labels) {
    const auto one = [&](detail::Piece number, const std::string& more = "") {
      add(field.metric, field.help, labels + more, number);
    };
    switch (field.kind) {
      case Kind::senders:
      case Kind::receivers:
      case Kind::servers:
        for (const char* state :
             {"open", "left", "dead", field.kind == Kind::servers ? "no_model" : "closed"}) {
          one(count(value, state), label("state", state));
        }
        return;
      case Kind::outcome:
        return one(number_of(value), label("outcome", Json::json_pointer(field.path).back()));
      case Kind::histogram:
      case Kind::sizes:
        return add_histogram(field, value, labels);
      case Kind::list:
        return one(value.size());
      case Kind::time:
        return one(exact_seconds(time_of(value)));
      case Kind::flag:
        return one(value.get<bool>());
      default:
        return one(number_of(value));
    }
  }

  /// Its buckets count all that is at or below their bounds.
  void add_histogram(const Field& field, const Json& times, const std::string& labels) {
    std::string& lines =
        families_.try_emplace(field.metric, Family{field.help}).first->second.histograms;
    const bool sizes = field.kind == Kind::sizes;
    std::uint64_t below = 0;
    for (std::size_t bucket = 0; bucket < Histogram::size; ++bucket) {
      below += number_of(times.at("buckets").at(bucket));
      const bool last = bucket + 1 == Histogram::size;
      if (sizes && !last && bucket > 12) continue;
      const std::string bound = last    ? "+Inf"
                                : sizes ? std::to_string(1 << bucket)
                                        : exact_seconds(Histogram::bound(bucket));
      lines += sample(field.metric, "_bucket", labels + label("le", bound), below);
    }
    lines +=
        sample(field.metric, "_sum", labels,
               sizes ? times.at("sum").dump() : exact_seconds(time_of(times.at("sum_seconds"))));
    lines += sample(field.metric, "_count", labels, number_of(times.at("count")));
  }

  [[nodiscard]] std::string sample(std::string_view name, const char* suffix,
                                   const std::string& labels, detail::Piece value) const {
    return join({"tensorhop_", name, suffix, "{", pool_, labels, "} ", value, "\n"});
  }

  std::string pool_;
  std::map<std::string_view, Family> families_;
};

inline void add_memory(Metrics& metrics, const Json& report) {
  metrics.add(fields::pool, report);
  for (const Json& holder : report.at("holders")) metrics.add(fields::holder, holder);
  for (const Json& device : report.at("devices")) {
    const std::string region = metrics.add(fields::device, device);
    metrics.add("device_info", "The owner of a region of GPU memory.",
                region + who_and_state(device.at("owner")), 1);
    for (const Json& holder : device.at("holders")) {
      metrics.add(fields::device_holder, holder, region);
    }
  }
}

inline void add_participants(Metrics& metrics, const Json& report) {
  for (const char* state : {"running", "stopped", "alive", "dead"}) {
    metrics.add("participants", "Participants by state.", label("state", state),
                count(report.at("participants"), state));
  }
  // Metrics leave the machine, so they name the program alone: its arguments may be secrets.
  for (const Json& each : report.at("participants")) {
    const Json& program = each.at("program");
    metrics.add("participant_info", "A participant's state and program.",
                who_and_state(each) + label("command", program.is_null() ? Json("") : program) +
                    label("label", each.at("label")),
                1);
  }
  for_each_held_lock(report, [&](const Lock& lock, const Json& name, const Json& holder) {
    metrics.add("lock_held", "Who holds a lock.",
                label("lock", lock.label) + label(lock.owner, name) + who_and_state(holder), 1);
  });
  for (const auto& [reason, exits] : report.at("worker_exits").items()) {
    metrics.add("worker_exits_total", "Ends of workers, by reason.", label("reason", reason),
                number_of(exits));
  }
  for (const Json& worker : report.at("workers")) {
    const std::string which = metrics.add(fields::worker, worker);
    metrics.add("worker_info", "A worker's state and process.",
                which + label("state", worker.at("state")) + who(worker.at("participant")), 1);
  }
}

inline std::string show(const Json& report) {
  // An address changes with the process that it goes through, and would split the series.
  const Json& name = report.at("name");
  Metrics metrics(name.is_null() ? Json("#" + text_of(report.at("id"))) : name);
  metrics.add("live", "Whether any process is attached.", "", report.at("state") == "live");
  metrics.add("damaged", "Whether a part could not be read.", "", !report.at("problems").empty());
  add_memory(metrics, report);
  add_participants(metrics, report);
  const auto add = [&](const Fields& fields, const Json& rows) {
    for (const Json& row : rows) metrics.add(fields, row);
  };
  Json topics = report.at("topics");
  for (Json& topic : topics) {
    std::erase_if(topic.at("subscribers").get_ref<Json::array_t&>(),
                  [](const Json& each) { return each.at("state") != "open"; });
  }
  add(fields::channel, report.at("channels"));
  add(fields::topic, topics);
  add(fields::subscriber, rows_within(topics, "subscribers"));
  add(fields::service, report.at("services"));
  add(fields::history, report.at("services"));
  add(fields::batches, report.at("services"));
  add(fields::call, rows_within(report.at("services"), "running"));  // The oldest come first.
  add(fields::cache, report.at("caches"));
  add(fields::queue, report.at("queues"));
  return metrics.text();
}

}  // namespace tensorhop::command::prometheus
