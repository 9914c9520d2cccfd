#pragma once

#include "escape.hpp"
#include "report.hpp"

/// Reports as JSON, on one line.
namespace tensorhop::command::json {

/// A JSON string cannot hold bytes that are not UTF-8, so such a name also comes in hexadecimal.
inline Json encodable(const Json& value) {
  if (value.is_string()) return as_utf8(text_of(value));
  if (!value.is_structured()) return value;
  Json out(value.type());
  for (const auto& [key, member] : value.items()) {
    const Json& made =
        value.is_array() ? out.emplace_back(encodable(member)) : out[key] = encodable(member);
    if (key == "name" && made != member) out["name_hex"] = hex(text_of(member));
  }
  return out;
}

/// JSON allows some characters in a string that a terminal would obey.
inline std::string show(const Json& report) {
  std::string out;
  for_each_character(encodable(report).dump(), [&](std::uint32_t code, std::string_view bytes) {
    const std::string unit{static_cast<char>(code >> 8), static_cast<char>(code)};
    out += is_control(code) ? "\\u" + hex(unit) : bytes;
  });
  return out + '\n';
}

/// Of each report, it gives the members up to its participants.
inline std::string list(Json reports) {
  for (Json& report : reports) report.erase(report.find("lock"), report.end());
  return show(reports);
}

}  // namespace tensorhop::command::json
