// What a benchmark is made of. A case is one row of the table; its entries take turns, a short
// round each, so that all of them meet the same state of the machine.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bench {

struct Settings {
  bool smoke = false;  ///< Does a token amount of everything; the figures mean nothing.
  int rounds = 15;
  double round_seconds = 0.01;
  std::string json_path{};
};

/// The outcome of one round. In `value`, less is always better.
struct Reading {
  double value = 0;
  std::map<std::string, double> extras{};
};

/// An entry's processes, which sleep between its rounds. A wrong result throws.
class Session {
 public:
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;
  virtual Reading round() = 0;
};

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Session>()> start;
  int rounds;             ///< A slow entry may take fewer than the others, evenly spaced.
  std::string missing{};  ///< Why it cannot run here, if it cannot.
};

struct Target {
  enum class Kind {
    cost_at_most,    ///< subject / reference
    speed_at_least,  ///< reference / subject
    worst_at_most,   ///< the subject's own worst round
  };
  std::string text;
  Kind kind;
  double limit;
  std::vector<std::string> references{};  ///< Judged against the hardest of them.
  std::string subject = "tensorhop";
  std::string extra{};  ///< A ratio is of this extra, if it is given, and else of the value.
};

enum class Unit { seconds, seconds_a_message, seconds_a_request, ratio, share, count };

struct Case {
  std::string measure;
  std::string variant;
  Unit unit = Unit::seconds;
  std::size_t bytes = 0;
  std::vector<Entry> entries{};  ///< The others are compared with the first.
  std::vector<Target> targets{};

  [[nodiscard]] std::string name() const { return measure + "/" + variant; }
};

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

}  // namespace bench
