#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>
#include <tensorhop/dtype.hpp>

namespace tensorhop::detail {

/// One element of any dtype, in its first `size_of(dtype)` bytes.
using Element = std::array<std::byte, 16>;

template <class T>
Element element_from(T value) noexcept {
  Element element{};
  std::memcpy(element.data(), &value, sizeof value);
  return element;
}

template <class T>
std::optional<Element> exact_integer(double value) noexcept {
  using Limits = std::numeric_limits<T>;
  // The largest 64-bit integers are no doubles, but the powers of two above them are.
  const double above = 2 * static_cast<double>(std::uint64_t{1} << (Limits::digits - 1));
  const bool in_range = value >= static_cast<double>(Limits::min()) && value < above;
  if (!in_range || static_cast<double>(static_cast<T>(value)) != value) return std::nullopt;
  return element_from(static_cast<T>(value));
}

/// Rounds to the nearest float that is stored in `Bits`, ties to even. Empty if it is too large.
/// A format without infinities uses its top exponent for numbers, and has only all ones for NaN.
template <class Bits>
std::optional<Element> nearest_float(double value, int fraction_bits,
                                     bool has_infinity = true) noexcept {
  constexpr int width = 8 * sizeof(Bits);
  constexpr std::uint64_t one = 1;
  const auto source = std::bit_cast<std::uint64_t>(value);
  const auto with_sign = [&](std::uint64_t magnitude) {
    return element_from(static_cast<Bits>(source >> 63 << (width - 1) | magnitude));
  };
  const std::uint64_t nan = (one << (width - 1)) - 1;
  const std::uint64_t past_largest = has_infinity ? nan >> fraction_bits << fraction_bits : nan;
  const std::uint64_t fraction = source % (one << 52);
  const auto source_exponent = static_cast<int>(source >> 52 & 2047);
  if (source_exponent == 2047) {
    if (fraction != 0) return with_sign(nan);
    return has_infinity ? std::optional(with_sign(past_largest)) : std::nullopt;
  }
  const int bias = (1 << (width - fraction_bits - 2)) - 1;
  const int exponent = source_exponent - 1023 + bias;
  const int shift = 52 - fraction_bits + std::max(1 - exponent, 0);
  if (shift > 53) return with_sign(0);
  const std::uint64_t digits = one << 52 | fraction;
  const std::uint64_t rounded =
      (digits + (one << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
  // The leading one, and any carry from rounding, add to the exponent.
  const auto below = static_cast<std::uint64_t>(std::max(exponent - 1, 0));
  const std::uint64_t magnitude = (below << fraction_bits) + rounded;
  return magnitude < past_largest ? std::optional(with_sign(magnitude)) : std::nullopt;
}

/// What pads a tensor of this dtype. Empty if the dtype has no such value.
inline std::optional<Element> padding_element(DType dtype, double value) noexcept {
  switch (dtype) {
    case DType::boolean:
      return exact_integer<bool>(value);
    case DType::int8:
      return exact_integer<std::int8_t>(value);
    case DType::int16:
      return exact_integer<std::int16_t>(value);
    case DType::int32:
      return exact_integer<std::int32_t>(value);
    case DType::int64:
      return exact_integer<std::int64_t>(value);
    case DType::uint8:
      return exact_integer<std::uint8_t>(value);
    case DType::uint16:
      return exact_integer<std::uint16_t>(value);
    case DType::uint32:
      return exact_integer<std::uint32_t>(value);
    case DType::uint64:
      return exact_integer<std::uint64_t>(value);
    case DType::float8_e4m3fn:
      return nearest_float<std::uint8_t>(value, 3, false);
    case DType::float8_e5m2:
      return nearest_float<std::uint8_t>(value, 2);
    case DType::float16:
      return nearest_float<std::uint16_t>(value, 10);
    case DType::bfloat16:
      return nearest_float<std::uint16_t>(value, 7);
    case DType::float32:
    case DType::complex64:
      return nearest_float<std::uint32_t>(value, 23);
    case DType::float64:
    case DType::complex128:
      return element_from(value);
    case DType::string:
      break;
  }
  return Element{};
}

/// `bytes` is a multiple of the element's `size`.
inline void fill_elements(std::byte* to, std::size_t bytes, const Element& element,
                          std::size_t size) noexcept {
  if (bytes == 0) return;
  std::memcpy(to, element.data(), size);
  for (std::size_t done = size; done < bytes; done *= 2) {
    std::memcpy(to + done, to, std::min(done, bytes - done));
  }
}

}  // namespace tensorhop::detail
