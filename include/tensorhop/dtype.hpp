#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <tensorhop/detail/basics/per_copy.hpp>

namespace tensorhop {

/// The type of a tensor's elements. `Tensor::data<T>` takes this `T` for each:
///
/// - `boolean`: `bool`
/// - `int8`, `int16`, `int32`, `int64`, `uint8`, `uint16`, `uint32`, `uint64`: the integer of that
///   size and sign
/// - `float8_e4m3fn`, `float8_e5m2`: `std::uint8_t`
/// - `float16`: `_Float16` where the compiler has it, or `std::uint16_t`
/// - `bfloat16`: `std::uint16_t`
/// - `float32`, `float64`: `float`, `double`
/// - `complex64`, `complex128`: `std::complex<float>`, `std::complex<double>`
/// - `string`: none; use `Tensor::string_at`
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  string
};

/// Where a tensor's bytes are.
struct Device {
  /// Host memory is `cpu`, and a GPU's is `cuda`.
  enum Kind : std::uint8_t { cpu, cuda };

  Kind kind = cpu;         ///< Which kind of memory it is.
  std::int32_t index = 0;  ///< This process's number for the GPU.

  friend bool operator==(const Device&, const Device&) = default;
};

namespace detail {

struct DTypeFacts {
  std::string_view name;
  std::uint8_t size;
  std::uint8_t alignment;
  DType held_as;  // the type through which C++ reads it
};

/// For a value that is no `DType`, the size is 0.
TENSORHOP_PER_COPY inline constexpr std::array<DTypeFacts, 19> dtype_facts{{
    {"boolean", 1, 1, DType::boolean},
    {"int8", 1, 1, DType::int8},
    {"int16", 2, 2, DType::int16},
    {"int32", 4, 4, DType::int32},
    {"int64", 8, 8, DType::int64},
    {"uint8", 1, 1, DType::uint8},
    {"uint16", 2, 2, DType::uint16},
    {"uint32", 4, 4, DType::uint32},
    {"uint64", 8, 8, DType::uint64},
    {"float8_e4m3fn", 1, 1, DType::uint8},
    {"float8_e5m2", 1, 1, DType::uint8},
    {"float16", 2, 2, DType::uint16},
    {"bfloat16", 2, 2, DType::uint16},
    {"float32", 4, 4, DType::float32},
    {"float64", 8, 8, DType::float64},
    {"complex64", 8, 4, DType::complex64},
    {"complex128", 16, 8, DType::complex128},
    {"string", 16, 8, DType::string},
    {"unknown", 0, 1, DType::string},
}};

constexpr const DTypeFacts& facts_of(DType dtype) noexcept {
  return dtype <= DType::string ? dtype_facts[static_cast<std::size_t>(dtype)] : dtype_facts.back();
}

/// The sizes again, for each value of a byte, so that a message's dtype needs no check of range.
TENSORHOP_PER_COPY inline constexpr auto dtype_sizes = [] {
  std::array<std::uint8_t, 256> sizes{};
  for (std::size_t index = 0; index < dtype_facts.size(); ++index) {
    sizes[index] = dtype_facts[index].size;
  }
  return sizes;
}();

}  // namespace detail

/// The bytes of one element. A string's element is 16 bytes that say where its text lies.
constexpr std::size_t size_of(DType dtype) noexcept {
  return detail::dtype_sizes[static_cast<std::size_t>(dtype)];
}

/// Prints the enumerator's name.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, DType dtype) {
  return out << detail::facts_of(dtype).name;
}

}  // namespace tensorhop

#endif  // C++20
