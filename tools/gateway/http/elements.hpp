#pragma once

#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "protocol/outline.hpp"

/// One element of a tensor, to and from its text in JSON.
namespace tensorhop::gateway {

/// A real number of 16 bits, for which C++20 has no type.
template <int fraction, int bias>
struct Half {
  static constexpr int infinite = (2 * bias + 1) << fraction;

  /// It rounds to the nearest, and gives infinity for what is too large.
  explicit Half(double value) {
    const double size = std::fabs(value);
    int magnitude = std::isnan(value) ? infinite | 1 << (fraction - 1) : infinite;
    if (std::isfinite(value)) {
      const int exponent = std::max(size == 0 ? -bias : std::ilogb(size), 1 - bias);
      const auto digits = static_cast<int>(std::nearbyint(std::ldexp(size, fraction - exponent)));
      magnitude = std::min(((exponent + bias - 1) << fraction) + digits, infinite);
    }
    bits = static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }

  explicit operator double() const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction, 1);
    const int digits = magnitude - ((exponent - 1) << fraction);
    const double size = magnitude < infinite    ? std::ldexp(digits, exponent - bias - fraction)
                        : magnitude == infinite ? std::numeric_limits<double>::infinity()
                                                : std::numeric_limits<double>::quiet_NaN();
    return bits != magnitude ? -size : size;
  }

  std::uint16_t bits;
};

/// Calls `visit` with the type of an element. The dtype is one of the protocol's, and no string.
template <class Visit>
void with_element_type(DType dtype, Visit visit) {
  using std::type_identity;
  switch (dtype) {
    // clang-format off
    case DType::boolean: return visit(type_identity<bool>());
    case DType::int8: return visit(type_identity<std::int8_t>());
    case DType::int16: return visit(type_identity<std::int16_t>());
    case DType::int32: return visit(type_identity<std::int32_t>());
    case DType::int64: return visit(type_identity<std::int64_t>());
    case DType::uint8: return visit(type_identity<std::uint8_t>());
    case DType::uint16: return visit(type_identity<std::uint16_t>());
    case DType::uint32: return visit(type_identity<std::uint32_t>());
    case DType::uint64: return visit(type_identity<std::uint64_t>());
    case DType::float16: return visit(type_identity<Half<10, 15>>());
    case DType::bfloat16: return visit(type_identity<Half<7, 127>>());
    case DType::float32: return visit(type_identity<float>());
    default: return visit(type_identity<double>());
      // clang-format on
  }
}

template <class Number>
std::optional<Number> parse_exactly(std::string_view token) {
  Number number{};
  const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
  return error == std::errc() && end == token.end() ? std::optional(number) : std::nullopt;
}

/// Empty unless the type holds it. An integer may be written as 1.0 or 1e3, and a bool as 0 or 1.
/// A real number is rounded, and may be NaN or Infinity as Python writes them.
template <class Element>
std::optional<Element> parse_element(std::string_view token) {
  if constexpr (std::same_as<Element, bool>) {
    if (token == "true" || token == "false") return token == "true";
    const auto number = parse_element<std::uint8_t>(token);
    return number && *number <= 1 ? std::optional(*number == 1) : std::nullopt;
  } else if constexpr (std::integral<Element>) {
    if (const auto whole = parse_exactly<Element>(token)) return whole;
    // A double would round integers of more than 53 bits.
    using Limits = std::numeric_limits<Element>;
    const auto real = parse_exactly<long double>(token);
    if (!real || std::trunc(*real) != *real || *real < Limits::min() || *real > Limits::max()) {
      return std::nullopt;
    }
    return static_cast<Element>(*real);
  } else {
    const auto real = parse_exactly<double>(token);
    if (!real) return std::nullopt;
    const auto rounded = static_cast<Element>(*real);
    if (std::isinf(static_cast<double>(rounded)) && !std::isinf(*real)) return std::nullopt;
    return rounded;
  }
}

/// A number gets the fewest digits that give it back.
template <class Element>
void append_element(std::string& out, const std::byte* from) {
  if constexpr (std::same_as<Element, bool>) {
    out += *from != std::byte{0} ? "true" : "false";
  } else {
    Element element{0};
    std::memcpy(static_cast<void*>(&element), from, sizeof element);
    std::array<char, 32> digits{};
    const auto spell = [&](auto number) {
      return std::string_view(digits.data(),
                              std::to_chars(digits.begin(), digits.end(), number).ptr);
    };
    if constexpr (std::integral<Element>) {
      out += spell(element);
    } else if (const auto real = static_cast<double>(element); !std::isfinite(real)) {
      out += std::isnan(real) ? "NaN" : real < 0 ? "-Infinity" : "Infinity";
    } else {
      const std::string_view word =
          sizeof element == 8 ? spell(real) : spell(static_cast<float>(real));
      out += word;
      // Or a reader would take it for an integer, and -0 for 0.
      if (word.find_first_of(".e") == word.npos) out += ".0";
    }
  }
}

}  // namespace tensorhop::gateway
