#pragma once

#include <cstdint>

namespace tensorhop::detail {

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) noexcept {
  return (value + step - 1) / step * step;
}

}  // namespace tensorhop::detail
