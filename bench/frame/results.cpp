#include "frame/results.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace bench {
namespace {

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

Outcome outcome_of(const Spread& measured, const Target& target, Unit unit) {
  // One round of a timing has no spread to judge by.
  if (measured.rounds < 2 && unit != Unit::count) return Outcome::unclear;
  const auto meets = [&target](double ratio) {
    return target.kind == Target::Kind::speed_at_least ? ratio >= target.limit
                                                       : ratio <= target.limit;
  };
  if (meets(measured.low) == meets(measured.high)) {
    return meets(measured.low) ? Outcome::met : Outcome::missed;
  }
  const bool level = std::abs(target.limit - 1) < 0.05 && measured.low > 0.9 && measured.high < 1.1;
  return level ? Outcome::level : Outcome::unclear;
}

std::optional<Verdict> judge_ratio(const Result& result, const Target& target) {
  const bool as_speed = target.kind == Target::Kind::speed_at_least;
  std::vector<Verdict> each;
  std::vector<std::string> absent;
  for (const std::string& reference : target.references) {
    const auto ratio = as_speed ? result.ratio(reference, target.subject, target.extra)
                                : result.ratio(target.subject, reference, target.extra);
    if (ratio) {
      each.push_back({&target, *ratio, outcome_of(*ratio, target, result.spec->unit), reference});
    } else {
      absent.push_back(reference);
    }
  }
  if (each.empty()) return std::nullopt;
  Verdict hardest = std::ranges::max(each, {}, [as_speed](const Verdict& verdict) {
    return std::pair(verdict.outcome,
                     as_speed ? -verdict.measured.median : verdict.measured.median);
  });
  hardest.absent = std::move(absent);
  return hardest;
}

}  // namespace

// If the rounds are independent, the range holds the true median at least seven times in eight,
// from four rounds on.
Spread Spread::of(std::vector<double> samples) {
  std::ranges::sort(samples);
  const std::size_t rounds = samples.size();
  const std::size_t extreme = rounds < 3 ? 0 : (rounds - 3) / 4;
  return {bench::median(samples), samples.at(extreme), samples.at(rounds - 1 - extreme), rounds};
}

double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  const double rank = std::ceil(fraction * static_cast<double>(samples.size()));
  return samples.at(static_cast<std::size_t>(std::max(rank, 1.0)) - 1);
}

std::vector<std::string> Result::measured() const {
  std::vector<std::string> names;
  for (const Entry& entry : spec->entries) {
    if (series.contains(entry.name)) names.push_back(entry.name);
  }
  return names;
}

Reading Result::typical(const std::string& entry) const {
  std::vector<double> values;
  std::map<std::string, std::vector<double>> extras;
  for (const auto& [round, reading] : series.at(entry)) {
    values.push_back(reading.value);
    for (const auto& [name, value] : reading.extras) extras[name].push_back(value);
  }
  Reading middle{median(std::move(values))};
  for (const auto& [name, samples] : extras) middle.extras[name] = median(samples);
  return middle;
}

double Result::worst(const std::string& entry) const {
  const auto value = [](const auto& round) { return round.second.value; };
  return value(*std::ranges::max_element(series.at(entry), {}, value));
}

std::optional<Spread> Result::ratio(const std::string& a, const std::string& b,
                                    const std::string& extra) const {
  const auto figure = [&extra](const Reading& reading) {
    if (extra.empty()) return reading.value;
    return reading.extras.contains(extra) ? reading.extras.at(extra) : 0;
  };
  if (!series.contains(a) || !series.contains(b)) return std::nullopt;
  std::vector<double> ratios;
  for (const auto& [round, reading] : series.at(a)) {
    const auto other = series.at(b).find(round);
    if (other != series.at(b).end() && figure(other->second) > 0 && figure(reading) > 0) {
      ratios.push_back(figure(reading) / figure(other->second));
    }
  }
  if (ratios.empty()) return std::nullopt;
  return Spread::of(std::move(ratios));
}

std::optional<Spread> Result::relative(const std::string& entry, const std::string& extra) const {
  const std::string& first = spec->entries.front().name;
  return entry == first ? std::nullopt : ratio(entry, first, extra);
}

std::vector<Verdict> Result::verdicts() const {
  std::vector<Verdict> all;
  for (const Target& target : spec->targets) {
    if (!series.contains(target.subject)) continue;
    if (target.kind == Target::Kind::worst_at_most) {
      const double measured = worst(target.subject);
      all.push_back({&target, Spread::of({measured}),
                     measured <= target.limit ? Outcome::met : Outcome::missed});
    } else if (auto verdict = judge_ratio(*this, target)) {
      all.push_back(std::move(*verdict));
    }
  }
  return all;
}

}  // namespace bench
