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

struct Verdict {
  const Target* target;
  double measured;
  bool met;
  std::string against{};              ///< The hardest reference.
  std::vector<std::string> absent{};  ///< References that did not run.
};

/// An entry that costs less than tensorhop, in the case's value or in an extra.
struct Win {
  std::string entry;
  std::string extra;
  double lead;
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
  /// The median of `a / b` over the rounds that both took part in, for the value or an extra.
  [[nodiscard]] std::optional<double> ratio(const std::string& a, const std::string& b,
                                            const std::string& extra = {}) const;
  /// The entry's cost over that of the case's first entry.
  [[nodiscard]] std::optional<double> relative(const std::string& entry) const;
  /// One for each target that the entries which ran can decide.
  [[nodiscard]] std::vector<Verdict> verdicts() const;
  [[nodiscard]] std::vector<Win> wins() const;
};

/// The least sample that `fraction` of the samples do not exceed.
double quantile(std::vector<double> samples, double fraction);

}  // namespace bench
