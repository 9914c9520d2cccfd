#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <tensorhop/shape.hpp>

namespace tensorhop::detail {

/// Copies elements that lie at any strides into row-major order.
class Gather {
 public:
  /// `steps` are the strides in bytes. No extent is zero.
  Gather(const Shape& shape, const Shape& steps, std::size_t element) noexcept
      : shape_(&shape), steps_(&steps), rank_(shape.size()), run_(element) {
    while (rank_ != 0 &&
           (shape[rank_ - 1] == 1 || steps[rank_ - 1] == static_cast<std::int64_t>(run_))) {
      run_ *= static_cast<std::size_t>(shape[--rank_]);
    }
  }

  /// Returns the end of what it wrote.
  std::byte* copy(std::byte* to, const std::byte* from, std::size_t axis = 0) const noexcept {
    if (axis == rank_) return static_cast<std::byte*>(std::memcpy(to, from, run_)) + run_;
    const std::int64_t count = (*shape_)[axis];
    const std::int64_t step = (*steps_)[axis];
    if (axis + 1 == rank_ && run_ <= 8 && std::has_single_bit(run_)) {
      constexpr std::array copiers{copy_runs<1>, copy_runs<2>, copy_runs<4>, copy_runs<8>};
      copiers[static_cast<std::size_t>(std::countr_zero(run_))](to, from, count, step);
      return to + static_cast<std::size_t>(count) * run_;
    }
    for (std::int64_t index = 0; index < count; ++index)
      to = copy(to, from + index * step, axis + 1);
    return to;
  }

 private:
  template <std::size_t Bytes>
  static void copy_runs(std::byte* to, const std::byte* from, std::int64_t count,
                        std::int64_t step) noexcept {
    for (; count != 0; --count, to += Bytes, from += step) std::memcpy(to, from, Bytes);
  }

  const Shape* shape_;
  const Shape* steps_;
  std::size_t rank_;  // of the axes that are walked; those after them make up one run
  std::size_t run_;   // in bytes
};

}  // namespace tensorhop::detail
