#pragma once

#include <atomic>
#include <tensorhop/detail/layout/parcel.hpp>
#include <tensorhop/detail/os/cpu.hpp>

namespace tensorhop::detail {

class Attachment;

/// A buffer's `sharing` bits in this process. They guard no other data, and a program that writes
/// on one thread and sends on another has ordered the two itself, so they pair with nothing.
class Sharing {
 public:
  [[nodiscard]] std::uint8_t bits() const noexcept { return bits_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool has(std::uint8_t bit) const noexcept { return (bits() & bit) != 0; }
  [[nodiscard]] bool is_read_only() const noexcept {
    return (bits() & (sharing::frozen | sharing::open)) == sharing::frozen;
  }

  /// For the only holder.
  void reset(std::uint8_t bits = 0) noexcept { bits_.store(bits, std::memory_order_relaxed); }

  void add(std::uint8_t bit) noexcept {
    if (!has(bit)) bits_.fetch_or(bit, std::memory_order_relaxed);
  }
  void remove(std::uint8_t bit) noexcept {
    bits_.fetch_and(static_cast<std::uint8_t>(~bit), std::memory_order_relaxed);
  }

 private:
  std::atomic<std::uint8_t> bits_{0};
};

/// A lease that this process owns, and who in it refers to that lease.
///
/// A holder is a `Buffer`. An onlooker keeps the bytes alive too, but has no say in who may write:
/// it is a search that passes by, or the span of a temporary tensor.
struct Hold {
  static constexpr std::uint64_t holder = 1;
  static constexpr std::uint64_t onlooker = std::uint64_t{1} << 32;

  [[nodiscard]] std::uint32_t holders() const noexcept {
    return static_cast<std::uint32_t>(references.load());
  }

  /// Adds a holder, if it still has one.
  [[nodiscard]] bool join() noexcept {
    return references.increment_unless_zero(holder, onlooker - 1);
  }

  BasicLocalCount<std::uint64_t> references;  // Its store publishes the rest to a search.
  LeaseId lease;
  Sharing sharing;
  Attachment* attachment;
  std::byte* data;  // null on a device
  std::size_t size;
};

}  // namespace tensorhop::detail
