// Results as text for people and as JSON for report.py, which only lays them out.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "frame/results.hpp"

namespace bench {

std::string three_digits(double value);
/// A size if its name ends in "bytes", and else a time.
std::string format_extra(const std::string& name, double value);
/// A value with its unit, such as "190 ns" or "43.0 GB/s".
std::string format_value(const Case& spec, double value);
/// Such as "1.52x (1.48-1.60)". One round has no range.
std::string format_ratio(const Spread& ratio);
const char* name_of(Outcome outcome);
/// What a verdict measured, such as "1.52x (1.48-1.60) floor".
std::string format_verdict(const Case& spec, const Verdict& verdict);
/// Each entry's own figure, and its ratio to the first's.
std::string summary_line(const Result& result);

/// The `columns` are the entries that most cases have; the rest follow each row by name.
void print_table(const std::vector<Result>& results, const std::vector<std::string>& columns);
void write_json(std::ostream& out, const std::vector<Result>& results, const Settings& settings);

}  // namespace bench
