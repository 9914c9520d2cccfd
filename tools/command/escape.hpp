#pragma once

#include <boost/algorithm/hex.hpp>
#include <boost/locale/utf.hpp>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

/// Names and command lines may hold any bytes. These make them fit for each format.
namespace tensorhop::command {

inline constexpr std::uint32_t stray_byte = boost::locale::utf::illegal;

/// Calls `visit(code, bytes)` for each UTF-8 character, and with `stray_byte` for each other byte.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  namespace utf = boost::locale::utf;
  while (!text.empty()) {
    const char* next = text.data();
    const std::uint32_t code = utf::utf_traits<char>::decode(next, text.data() + text.size());
    const bool valid = code != utf::illegal && code != utf::incomplete;
    const std::size_t size = valid ? static_cast<std::size_t>(next - text.data()) : 1;
    visit(valid ? code : stray_byte, text.substr(0, size));
    text.remove_prefix(size);
  }
}

/// Whether a terminal would obey it, hide it, or reorder the line for it.
constexpr bool is_control(std::uint32_t code) noexcept {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c ||
         (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2060 && code <= 0x206f) || code == 0xfeff;
}

inline std::string hex(std::string_view bytes) {
  std::string digits;
  boost::algorithm::hex_lower(bytes.begin(), bytes.end(), std::back_inserter(digits));
  return digits;
}

enum class Spaces : bool { keep, escape };

/// Valid UTF-8 with no control character: those and stray bytes become `\xNN`, and a backslash is
/// doubled. No two texts give the same result.
inline std::string printable(std::string_view text, Spaces spaces = Spaces::keep) {
  std::string out;
  for_each_character(text, [&](std::uint32_t code, std::string_view bytes) {
    if (code == stray_byte || is_control(code) || (code == ' ' && spaces == Spaces::escape)) {
      for (const char byte : bytes) out += "\\x" + hex({&byte, 1});
    } else {
      out += code == '\\' ? "\\\\" : bytes;
    }
  });
  return out;
}

/// A name as one cell of a table.
inline std::string word(std::string_view name) { return printable(name, Spaces::escape); }

/// Undoes `printable`.
inline std::string unescape(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    unsigned char byte = 0;
    if (text.size() >= 4 && text.starts_with("\\x") &&
        std::from_chars(text.data() + 2, text.data() + 4, byte, 16).ptr == text.data() + 4) {
      out += static_cast<char>(byte);
      text.remove_prefix(4);
    } else {
      out += text.front();
      text.remove_prefix(text.starts_with("\\\\") ? 2 : 1);
    }
  }
  return out;
}

/// Each stray byte becomes U+FFFD.
inline std::string as_utf8(std::string_view text) {
  std::string out;
  for_each_character(text, [&](std::uint32_t code, std::string_view bytes) {
    out += code == stray_byte ? "\ufffd" : bytes;
  });
  return out;
}

}  // namespace tensorhop::command
