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

std::optional<Verdict> judge_ratio(const Result& result, const Target& target) {
  Verdict verdict{&target, 0, false};
  double cost = 0;
  for (const std::string& reference : target.references) {
    const auto ratio = result.ratio(target.subject, reference, target.extra);
    if (!ratio) {
      verdict.absent.push_back(reference);
    } else if (*ratio > cost) {
      cost = *ratio;
      verdict.against = reference;
    }
  }
  if (verdict.against.empty()) return std::nullopt;
  const bool as_speed = target.kind == Target::Kind::speed_at_least;
  verdict.measured = as_speed ? 1 / cost : cost;
  verdict.met = as_speed ? verdict.measured >= target.limit : verdict.measured <= target.limit;
  return verdict;
}

}  // namespace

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

std::optional<double> Result::ratio(const std::string& a, const std::string& b,
                                    const std::string& extra) const {
  const auto figure = [&extra](const Reading& reading) {
    return extra.empty() ? reading.value : reading.extras.at(extra);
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
  return median(std::move(ratios));
}

std::optional<double> Result::relative(const std::string& entry) const {
  return ratio(entry, spec->entries.front().name);
}

std::vector<Verdict> Result::verdicts() const {
  std::vector<Verdict> all;
  for (const Target& target : spec->targets) {
    if (!series.contains(target.subject)) continue;
    if (target.kind == Target::Kind::worst_at_most) {
      const double measured = worst(target.subject);
      all.push_back({&target, measured, measured <= target.limit});
    } else if (auto verdict = judge_ratio(*this, target)) {
      all.push_back(std::move(*verdict));
    }
  }
  return all;
}

std::vector<Win> Result::wins() const {
  std::vector<Win> all;
  if (!series.contains("tensorhop")) return all;
  const Reading ours = typical("tensorhop");
  for (const std::string& entry : measured()) {
    if (const auto cost = ratio(entry, "tensorhop"); cost && *cost < 1) {
      all.push_back({entry, "", 1 / *cost});
    }
    for (const auto& [extra, theirs] : typical(entry).extras) {
      const auto mine = ours.extras.find(extra);
      if (mine != ours.extras.end() && theirs > 0 && theirs < mine->second) {
        all.push_back({entry, extra, mine->second / theirs});
      }
    }
  }
  return all;
}

}  // namespace bench
