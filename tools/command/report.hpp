#pragma once

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace tensorhop::command {

/// What one look at a pool found is a report: the document that `--json` prints, and from which the
/// text and the metrics are made. docs/reference/command.md lists its members. Its strings are
/// still raw bytes, and each mention of a participant is whole, so that a query needs no join.
using Json = nlohmann::ordered_json;

inline const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }
inline std::uint64_t number_of(const Json& value) { return value.get<std::uint64_t>(); }

/// A report has its times in seconds.
inline double seconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}
inline std::chrono::nanoseconds time_of(const Json& value) {
  // A damaged pool may hold a time that would overflow on its way back.
  const std::chrono::duration<double> time(std::clamp(value.get<double>(), 0.0, 9e9));
  return std::chrono::round<std::chrono::nanoseconds>(time);
}

/// How many of these participants or ends are in a state.
inline std::size_t count(const Json& list, const std::string& state) {
  return static_cast<std::size_t>(std::count_if(
      list.begin(), list.end(), [&](const Json& each) { return each.at("state") == state; }));
}

template <class Order = std::less<>>
void sort_by(Json::array_t& items, const char* key, Order order = {}) {
  std::stable_sort(items.begin(), items.end(),
                   [&](const Json& a, const Json& b) { return order(a.at(key), b.at(key)); });
}

/// Of a pool that could not be read, only the first few members are known.
inline bool is_readable(const Json& report) { return report.contains("capacity_bytes"); }

}  // namespace tensorhop::command
