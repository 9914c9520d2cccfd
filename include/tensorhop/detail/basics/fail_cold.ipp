#pragma once

#include <tensorhop/detail/basics/fail.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD void Piece::append_to(std::string& out) const {
  switch (kind_) {
    case Kind::text:
      out += text_;
      break;
    case Kind::api_name:
      out += ApiName::spell != nullptr ? ApiName::spell(text_) : std::string(text_);
      break;
    case Kind::natural:
      out += std::to_string(number_);
      break;
    case Kind::integer:
      out += std::to_string(static_cast<std::int64_t>(number_));
      break;
    case Kind::size:
      append_scaled(out, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
      break;
    case Kind::time:
      append_scaled(out, 1000, {"ns", "us", "ms", "s"});
      break;
  }
}

TENSORHOP_COLD void Piece::append_scaled(std::string& out, double step,
                                         std::initializer_list<const char*> units) const {
  auto value = static_cast<double>(number_);
  const auto* unit = units.begin();
  for (; value >= step && unit + 1 != units.end(); ++unit) value /= step;
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.4g %s", value, *unit);
  out += digits.data();
}

[[gnu::noinline]] TENSORHOP_COLD std::string join(Pieces pieces) {
  std::string out;
  for (const Piece& piece : pieces) piece.append_to(out);
  return out;
}

[[gnu::noinline]] TENSORHOP_COLD void fail(Errc code, Pieces pieces) {
  throw Error(code, join(pieces));
}

[[gnu::noinline]] TENSORHOP_COLD void fail_corrupt(const char* what) {
  fail(Errc::corrupt, {"the pool is damaged: ", what,
                       ". Look for a stray write in one of its processes, and restart them all."});
}

}  // namespace tensorhop::detail
