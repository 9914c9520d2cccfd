// From rounds to medians, ratios and verdicts.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frame/case.hpp"

namespace bench {

/// One entry's readings, by round.
using Series = std::map<int, Reading>;

/// The median of a ratio over the rounds, and the range of the rounds. The range leaves out the
/// most extreme at each end: none of 5, one of 7, and three of 15.
struct Spread {
  double median;
  double low;
  double high;
  std::size_t rounds;

  static Spread of(std::vector<double> samples);
};

/// From the best to the worst. A spread that covers the target is `level` if the target is to keep
/// up with a reference and the spread is within a tenth of doing so. Otherwise it is `unclear`.
enum class Outcome { met, level, unclear, missed };

struct Verdict {
  const Target* target;
  Spread measured;  ///< For a target on the worst round, that round.
  Outcome outcome;
  std::string against{};              ///< The hardest reference.
  std::vector<std::string> absent{};  ///< References that did not run.
};

struct Result {
  const Case* spec;
  std::map<std::string, Series> series{};
  std::map<std::string, std::string> skipped{};  ///< Entry and reason.
  std::map<std::string, std::string> failed{};

  /// The entries that have readings, in the case's order.
  [[nodiscard]] std::vector<std::string> measured() const;
  /// The median over the rounds, of the value and of each extra.
  [[nodiscard]] Reading typical(const std::string& entry) const;
  /// The value of the entry's worst round.
  [[nodiscard]] double worst(const std::string& entry) const;
  /// `a / b` over the rounds in which both have the value, or the extra.
  [[nodiscard]] std::optional<Spread> ratio(const std::string& a, const std::string& b,
                                            const std::string& extra = {}) const;
  /// The entry's cost over that of the case's first entry, which itself has none.
  [[nodiscard]] std::optional<Spread> relative(const std::string& entry,
                                               const std::string& extra = {}) const;
  /// One for each target that the entries which ran can decide.
  [[nodiscard]] std::vector<Verdict> verdicts() const;
};

/// The least sample that `fraction` of the samples do not exceed.
double quantile(std::vector<double> samples, double fraction);

}  // namespace bench
