#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <map>

#include "frame/report.hpp"

namespace bench {
namespace {

using Row = std::vector<std::string>;

std::string format_seconds(double seconds) {
  if (std::abs(seconds) < 1e-6) return three_digits(seconds * 1e9) + " ns";
  if (std::abs(seconds) < 1e-3) return three_digits(seconds * 1e6) + " us";
  if (std::abs(seconds) < 1) return three_digits(seconds * 1e3) + " ms";
  return three_digits(seconds) + " s";
}

void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

// The first and last columns are words, and go to the left.
void print_rows(const std::vector<Row>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  for (const Row& row : rows) {
    std::printf("%-*s", widths[0], row[0].c_str());
    for (std::size_t i = 1; i + 1 < row.size(); ++i)
      std::printf("  %*s", widths[i], row[i].c_str());
    std::printf("%s%s\n", row.back().empty() ? "" : "  ", row.back().c_str());
  }
}

std::string cell(const Result& result, const std::string& entry) {
  if (result.failed.contains(entry)) return "FAILED";
  if (result.skipped.contains(entry)) return "skipped";
  if (!result.series.contains(entry)) return "";
  const auto relative = result.relative(entry);
  if (relative) return three_digits(relative->median) + "x";
  return format_value(*result.spec, result.typical(entry).value);
}

void print_ratios(const std::vector<Result>& results, std::vector<std::string> columns) {
  std::erase_if(columns, [&](const std::string& column) {
    return std::ranges::all_of(results, [&](const Result& r) { return cell(r, column).empty(); });
  });
  std::vector<Row> rows{{"case"}};
  rows[0].insert(rows[0].end(), columns.begin(), columns.end());
  rows[0].emplace_back();
  for (const Result& result : results) {
    Row& row = rows.emplace_back(Row{result.spec->name()});
    for (const std::string& column : columns) row.push_back(cell(result, column));
    std::string others;
    for (const Entry& entry : result.spec->entries) {
      const std::string text = cell(result, entry.name);
      if (!text.empty() && std::ranges::count(columns, entry.name) == 0) {
        append(others, entry.name + " " + text);
      }
    }
    row.push_back(others);
  }
  std::puts("\nA ratio is that entry's time over tensorhop's: above 1, tensorhop is faster.\n");
  print_rows(rows);
}

void print_verdicts(const std::vector<Result>& results) {
  std::vector<Row> rows{{"case", "measured", "verdict", "target"}};
  std::map<Outcome, std::size_t> counts;
  for (const Result& result : results) {
    for (const Verdict& verdict : result.verdicts()) {
      std::string absent;
      for (const std::string& name : verdict.absent) append(absent, name);
      rows.push_back({result.spec->name(), format_verdict(*result.spec, verdict),
                      name_of(verdict.outcome),
                      verdict.target->text + (absent.empty() ? "" : " (not run: " + absent + ")")});
      ++counts[verdict.outcome];
    }
  }
  if (rows.size() == 1) return;
  std::puts("");
  print_rows(rows);
  std::string totals;
  for (const auto& [outcome, count] : counts) {
    append(totals, std::to_string(count) + " " + name_of(outcome));
  }
  std::printf("\nTargets: %s.\n", totals.c_str());
  std::puts("Brackets give the spread of the rounds. Where it covers the target, the verdict is");
  std::puts("\"level\" or \"unclear\".");
}

void print_absences(const std::vector<Result>& results) {
  std::map<std::string, std::string> skipped;
  for (const Result& result : results) {
    skipped.insert(result.skipped.begin(), result.skipped.end());
    for (const auto& [entry, why] : result.failed) {
      std::printf("FAILED %s/%s: %s\n", result.spec->name().c_str(), entry.c_str(), why.c_str());
    }
  }
  for (const auto& [entry, why] : skipped) {
    std::printf("Skipped %s: %s\n", entry.c_str(), why.c_str());
  }
}

}  // namespace

std::string three_digits(double value) {
  const double size = std::abs(value);
  const int decimals = static_cast<int>(size < 99.95) + static_cast<int>(size < 9.995) +
                       static_cast<int>(size < 0.1);
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

std::string format_extra(const std::string& name, double value) {
  if (!name.ends_with("bytes")) return format_seconds(value);
  if (std::abs(value) < mib) return three_digits(value / kib) + " KiB";
  return std::abs(value) < gib ? three_digits(value / mib) + " MiB"
                               : three_digits(value / gib) + " GiB";
}

std::string format_value(const Case& spec, double value) {
  switch (spec.unit) {
    case Unit::seconds_a_message:
      if (spec.bytes < kib) return three_digits(1e-6 / value) + " M/s";
      return three_digits(static_cast<double>(spec.bytes) / value * 1e-9) + " GB/s";
    case Unit::seconds_a_request:
      return three_digits(1 / value) + " requests/s";
    case Unit::ratio:
      return three_digits(value);
    case Unit::count:
      return std::to_string(std::lround(value));
    case Unit::share:
      return three_digits(value * 100) + "%";
    case Unit::seconds:
      break;
  }
  return format_seconds(value);
}

std::string format_ratio(const Spread& ratio) {
  std::string text = three_digits(ratio.median) + "x";
  if (ratio.rounds > 1)
    text += " (" + three_digits(ratio.low) + "-" + three_digits(ratio.high) + ")";
  return text;
}

const char* name_of(Outcome outcome) {
  constexpr std::array names{"met", "level", "unclear", "missed"};
  return names.at(static_cast<std::size_t>(outcome));
}

std::string format_verdict(const Case& spec, const Verdict& verdict) {
  if (verdict.against.empty()) return format_value(spec, verdict.measured.median);
  return format_ratio(verdict.measured) + " " + verdict.against;
}

std::string summary_line(const Result& result) {
  const auto ratio_of = [&result](const std::string& entry, const std::string& extra) {
    const auto ratio = result.relative(entry, extra);
    return ratio ? " = " + format_ratio(*ratio) : "";
  };
  std::string figures;
  for (const std::string& entry : result.measured()) {
    const Reading reading = result.typical(entry);
    std::string extras;
    for (const auto& [name, value] : reading.extras) {
      append(extras, name + " " + format_extra(name, value) + ratio_of(entry, name));
    }
    append(figures, entry + " " + format_value(*result.spec, reading.value) + ratio_of(entry, ""));
    if (!extras.empty()) figures += " [" + extras + "]";
  }
  for (const auto& [entry, why] : result.skipped) append(figures, entry + " skipped");
  for (const auto& [entry, why] : result.failed) append(figures, entry + " FAILED");
  return result.spec->name() + ": " + figures;
}

void print_table(const std::vector<Result>& results, const std::vector<std::string>& columns) {
  print_ratios(results, columns);
  print_verdicts(results);
  print_absences(results);
}

}  // namespace bench
