#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tensorhop/cache_options.hpp>
#include <tensorhop/service_stats.hpp>
#include <vector>

/// What one look at a pool found, as plain values. Names are still raw bytes.
namespace tensorhop::command {

/// Participants count from 1 in the order in which they joined. No number is used twice.
using ParticipantNumber = std::uint64_t;

struct Participant {
  std::string_view state{};  // "running", "stopped", "dead", or "alive" if no more is known
  std::optional<std::uint64_t> pid{};      // here, if its process was identified
  std::optional<std::uint64_t> own_pid{};  // in its own PID namespace
  std::optional<std::string> command{};
  std::string program{};  // For metrics, which leave the machine: arguments may be secrets.
  std::optional<std::string> label{};
};

struct Holding {
  std::string_view kind{};  // "participant", "ended", or the kind of a name, as "channel"
  std::optional<ParticipantNumber> participant{};
  std::optional<std::string> name{};
  std::uint64_t bytes = 0;
  std::uint64_t buffers = 0;
  std::uint64_t largest = 0;
};

struct Memory {
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;
  std::uint64_t buffers = 0;
  std::uint64_t largest_free = 0;
  std::vector<Holding> holders{};  // the largest first
};

/// A region of GPU memory.
struct DeviceMemory {
  std::uint64_t region = 0;  // its place in the pool
  std::int32_t gpu = 0;      // as its owner counts them
  std::string uuid{};        // as nvidia-smi prints it
  ParticipantNumber owner = 0;
  Memory memory{};
};

/// A producer, consumer or server.
struct End {
  ParticipantNumber participant = 0;
  std::string_view state{};  // "open", "closed", "left" or "dead"
};

struct Channel {
  std::string name{};
  std::string type{};
  std::uint64_t depth = 0;
  std::uint64_t queued = 0;
  std::uint64_t sent = 0;
  bool ended = false;
  std::vector<End> producers{};
  std::vector<End> consumers{};
  std::optional<ParticipantNumber> send_lock{};
  std::optional<ParticipantNumber> receive_lock{};
};

struct Subscription {
  std::uint64_t index = 0;  // as errors count them
  End end{};
  std::uint64_t depth = 0;
  bool drops = false;
  std::uint64_t lag = 0;
  std::uint64_t missed = 0;

  [[nodiscard]] std::string_view when_full() const noexcept {
    return drops ? "drop_oldest" : "block";
  }
};

struct Topic {
  std::string name{};
  std::string type{};
  std::uint64_t history = 0;
  std::uint64_t sent = 0;
  bool ended = false;
  std::vector<End> broadcasters{};
  std::vector<Subscription> subscribers{};
  std::optional<ParticipantNumber> send_lock{};
};

struct RunningCall {
  ParticipantNumber server = 0;
  ParticipantNumber caller = 0;
  std::optional<std::chrono::nanoseconds> age{};
  bool abandoned = false;  // its caller has cancelled, run out of time or died
};

struct Service {
  std::string name{};
  std::string type{};
  std::uint64_t queued = 0;
  std::uint64_t submitted = 0;
  std::vector<End> servers{};
  std::vector<RunningCall> running{};  // the oldest first
  std::uint64_t max_queue = 0;
  ServiceStats history{};  // only its counts of endings, and its histograms

  [[nodiscard]] std::array<std::pair<const char*, std::uint64_t>, 5> endings() const noexcept {
    return {{{"completed", history.completed},
             {"failed", history.failed},
             {"timed_out", history.timed_out},
             {"cancelled", history.cancelled},
             {"refused", history.refused}}};
  }
};

/// One worker of a `Workers`, through all its restarts.
struct Worker {
  std::uint64_t group = 0;  // each constructor and each `replace` begins a new one
  std::uint64_t index = 0;
  std::string label{};
  std::string_view state{};  // "starting", "ready", "stopping", "stopped", "exited" or "failed"
  std::uint64_t restarts = 0;
  ParticipantNumber host = 0;
  std::optional<ParticipantNumber> participant{};
};

struct Publication {
  std::string name{};
  std::string type{};
};

struct Cache {
  std::string name{};
  std::string type{};
  CacheStats stats{};
  std::optional<std::chrono::nanoseconds> ttl{};
  std::optional<ParticipantNumber> lock{};
};

struct Report {
  std::string address{};
  std::optional<std::string> name{};
  std::uint64_t id = 0;
  bool live = false;
  bool readable = false;  // if not, `problems` says why, and only `committed` is filled in
  std::uint64_t committed = 0;
  Memory memory{};
  std::vector<DeviceMemory> devices{};
  std::optional<ParticipantNumber> lock{};
  std::map<ParticipantNumber, Participant> participants{};  // has all that the rest refers to
  std::vector<Channel> channels{};
  std::vector<Topic> topics{};
  std::vector<Service> services{};
  std::vector<Worker> workers{};  // by group, and then by index
  std::vector<Publication> publications{};
  std::vector<Cache> caches{};
  std::vector<std::string> problems{};

  [[nodiscard]] std::string_view state() const noexcept { return live ? "live" : "dead"; }

  [[nodiscard]] std::uint64_t count(std::string_view state) const noexcept {
    std::uint64_t count = 0;
    for (const auto& [number, participant] : participants) count += participant.state == state;
    return count;
  }
  [[nodiscard]] std::uint64_t attached() const noexcept {
    return participants.size() - count("dead");
  }
};

inline std::uint64_t count(const std::vector<End>& ends, std::string_view state) noexcept {
  std::uint64_t count = 0;
  for (const End& end : ends) count += end.state == state;
  return count;
}

inline double seconds(std::chrono::nanoseconds time) noexcept {
  return std::chrono::duration<double>(time).count();
}

/// In decimal, to the nanosecond and with no zeros at the end. The time is not negative.
inline std::string exact_seconds(std::chrono::nanoseconds time) {
  constexpr std::int64_t second = 1'000'000'000;
  std::string fraction = std::to_string(second + time.count() % second).substr(1);
  fraction.erase(fraction.find_last_not_of('0') + 1);
  return std::to_string(time.count() / second) + (fraction.empty() ? "" : ".") + fraction;
}

}  // namespace tensorhop::command
