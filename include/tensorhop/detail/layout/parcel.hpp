#pragma once

#include <cstdint>
#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/dtype.hpp>

/// A parcel is an encoded message: a `ParcelHead`, a `ParcelRef` for each distinct buffer, and the
/// body. One that does not fit its place spills into a block, and is stood in for by a parcel
/// whose only reference is to that block.
namespace tensorhop::detail {

struct ParcelHead {
  std::uint16_t refs;
  std::uint16_t spilled;
  std::uint32_t size;  // of the whole parcel, unless it has a block to itself
};
static_assert(sizeof(ParcelHead) == 8);

/// It repeats the block's range, so that the payload can be fetched along with the record.
struct ParcelRef {
  static constexpr unsigned arena_shift = 44;
  static constexpr unsigned size_bits = 48;  // with the arena

  LeaseId lease;
  std::uint32_t offset;         // in units
  std::uint64_t uses_and_size;  // how often the body refers to it, its arena, and its bytes

  [[nodiscard]] std::uint32_t uses() const noexcept {
    return static_cast<std::uint32_t>(uses_and_size >> size_bits);
  }
  [[nodiscard]] Arena arena() const noexcept {
    return static_cast<Arena>((uses_and_size >> arena_shift) % arena_count);
  }
  [[nodiscard]] std::uint64_t size() const noexcept {
    return uses_and_size % (std::uint64_t{1} << arena_shift);
  }
};
static_assert(sizeof(ParcelRef) == 16);

/// In the body, a buffer is 16 bits: 0 if it is empty, else 1 + the index of its reference.
using BufferIndex = std::uint16_t;

/// It is followed by the extents and the name. Most tensors are row-major from the start of their
/// buffer, and take 32 bits an extent; the others take 64, and add strides and an offset.
struct TensorHead {
  static constexpr std::uint8_t writable = 1;
  static constexpr std::uint8_t general = 2;

  DType dtype;
  std::uint8_t flags;
  std::uint8_t rank;
  std::uint8_t name_size;
};
static_assert(sizeof(TensorHead) == 4);

}  // namespace tensorhop::detail
