#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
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

/// For `boolean` and the integers.
inline std::optional<Element> exact_integer(DType dtype, double value) noexcept {
  const bool is_signed = dtype >= DType::int8 && dtype <= DType::int64;
  const std::size_t width = dtype == DType::boolean ? 1 : 8 * size_of(dtype);
  // The largest 64-bit integers are no doubles, but the powers of two above them are.
  const auto half = static_cast<double>(std::uint64_t{1} << (width - 1));
  const bool in_range = is_signed ? value >= -half && value < half : value >= 0 && value < 2 * half;
  const double size = value < 0 ? -value : value;
  const std::uint64_t whole = in_range ? static_cast<std::uint64_t>(size) : 0;
  if (static_cast<double>(whole) != size) return std::nullopt;
  return element_from((value < 0 ? 0 - whole : whole) & ~std::uint64_t{0} >> (64 - width));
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
    default:
      return dtype <= DType::uint64 ? exact_integer(dtype, value) : Element{};
  }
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
