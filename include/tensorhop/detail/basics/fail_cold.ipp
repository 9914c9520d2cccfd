#pragma once

#include <tensorhop/detail/basics/fail.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD std::string Piece::text() const {
  if (kind_ == Kind::natural) return std::to_string(number_);
  if (kind_ == Kind::integer) return std::to_string(static_cast<std::int64_t>(number_));
  if (kind_ == Kind::size) return scaled(1024, {"B", "KiB", "MiB", "GiB", "TiB"});
  if (kind_ == Kind::time) return scaled(1000, {"ns", "us", "ms", "s"});
  if (kind_ == Kind::api_name && ApiName::spell != nullptr) return ApiName::spell(text_);
  return std::string(text_);
}

TENSORHOP_COLD std::string Piece::scaled(double step,
                                         std::initializer_list<const char*> units) const {
  auto value = static_cast<double>(number_);
  const auto* symbol = units.begin();
  for (; value >= step && symbol + 1 != units.end(); ++symbol) value /= step;
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.4g %s", value, *symbol);
  return digits.data();
}

[[gnu::noinline]] TENSORHOP_COLD std::string join(Pieces pieces) {
  std::string out;
  for (const Piece& piece : pieces) out += piece.text();
  return out;
}

[[gnu::noinline]] TENSORHOP_COLD void fail(Errc code, Pieces pieces) {
  throw Error(code, join(pieces));
}

[[gnu::noinline]] TENSORHOP_COLD void fail_corrupt(const char* what) {
  fail(Errc::corrupt, {"the pool is damaged: ", what,
                       ". Look for a stray write in one of its processes, and restart them all."});
}

TENSORHOP_COLD std::string quoted_text(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out = "\"";
  for (const char each : text) {
    const auto byte = static_cast<unsigned char>(each);
    if (byte < 0x20 || byte == 0x7f || each == '"' || each == '\\') {
      out += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
    } else {
      out += each;
    }
  }
  return out + '"';
}

}  // namespace tensorhop::detail
