#pragma once

#include <cstdint>
#include <tensorhop/detail/layout/blocks.hpp>
#include <tensorhop/dtype.hpp>

/// A parcel is an encoded message: a `ParcelHead`, a `ParcelRef` for each buffer in the order in
/// which the body uses them, and the body. One that does not fit its place spills into a block, and
/// is stood in for by a parcel whose only reference is to that block.
namespace tensorhop::detail {

struct ParcelHead {
  std::uint32_t refs;
  std::uint16_t size;  // of the whole parcel, unless it has a block to itself
  std::uint16_t spilled;
};
static_assert(sizeof(ParcelHead) == 8);

/// It repeats the block's range, so that the payload can be fetched along with the record.
struct ParcelRef {
  static constexpr unsigned arena_shift = 44;

  /// Stands for the same buffer as an earlier reference, and has no lease of its own.
  static constexpr ParcelRef repeat_of(std::uint32_t index) noexcept {
    return {0, index, ~std::uint64_t{0}};
  }

  LeaseId lease;
  std::uint32_t offset;  // in units; or the index of the reference that it repeats
  std::uint64_t arena_and_size;

  [[nodiscard]] bool repeats() const noexcept { return arena_and_size == ~std::uint64_t{0}; }
  [[nodiscard]] Arena arena() const noexcept {
    return static_cast<Arena>((arena_and_size >> arena_shift) % arena_count);
  }
  [[nodiscard]] std::uint64_t size() const noexcept {
    return arena_and_size % (std::uint64_t{1} << arena_shift);
  }
};
static_assert(sizeof(ParcelRef) == 16);

/// Who may write to a buffer's tensors. These bits travel with each of them. With none, the process
/// that has the buffer is the only one that can reach its elements.
namespace sharing {
/// Another may be reading it, so nobody writes.
inline constexpr std::uint8_t frozen = 2;
/// `share_writable` was called, so everybody may write, even if it is `frozen`.
inline constexpr std::uint8_t open = 4;
/// Its rows were dealt out, each with a lease of its own, as a batcher's replies are.
inline constexpr std::uint8_t dealt = 8;
inline constexpr std::uint8_t all = frozen | open | dealt;
/// Python has handed it over, and keeps the lease only for the arrays that still point into it.
/// This bit never travels.
inline constexpr std::uint8_t gone = 64;
}  // namespace sharing

/// It is followed by the extents and the name. Most tensors are row-major from the start of their
/// buffer, and take 32 bits an extent; the others take 64, and add strides and an offset.
struct TensorHead {
  static constexpr std::uint8_t writable = 1;  // The buffer's `sharing` bits come after this one.
  static constexpr std::uint8_t general = 16;
  static constexpr std::uint8_t no_buffer = 32;

  DType dtype;
  std::uint8_t flags;
  std::uint8_t rank;
  std::uint8_t name_size;
};
static_assert(sizeof(TensorHead) == 4);

}  // namespace tensorhop::detail
