#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <cstddef>
#include <cstdint>
#include <tensorhop/detail/basics/access.hpp>
#include <tensorhop/detail/pool/attachment.hpp>
#include <utility>

namespace tensorhop {
/// Names a buffer in a way that holds in every process. It keeps nothing alive. Once its buffer is
/// released it is stale for good, even if the bytes are used again.
struct Handle {
  std::uint64_t offset = 0;      ///< Bytes from the start of the pool's payload.
  std::uint64_t size = 0;        ///< The buffer's size in bytes.
  std::uint64_t pool = 0;        ///< The pool's identity.
  std::uint64_t record = 0;      ///< The buffer's entry in the pool's table.
  std::uint64_t generation = 0;  ///< It tells this buffer from others that have had that entry.

  friend bool operator==(const Handle&, const Handle&) = default;
};

/// Bytes in a pool, aligned to 256. Copies share them, and the last one releases them.
class Buffer {
 public:
  /// Makes an empty buffer, or one that shares or takes another's bytes.
  Buffer() noexcept = default;
  Buffer(const Buffer& other) noexcept : hold_(other.hold_) {
    if (hold_ != nullptr) hold_->references.increment();
  }
  Buffer(Buffer&& other) noexcept : hold_(std::exchange(other.hold_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(hold_, other.hold_);
    return *this;
  }
  ~Buffer() { reset(); }

  /// Whether it refers to any bytes: false when default-made, moved from, sent or reset.
  explicit operator bool() const noexcept { return hold_ != nullptr; }

  /// The first byte, or null if it is empty. Throws `invalid_argument` for GPU memory.
  [[nodiscard]] std::byte* data() const {
    if (hold_ == nullptr) return nullptr;
    hold_->attachment->birthplace.check();
    if (hold_->data == nullptr) [[unlikely]]
      detail::fail_on_device();
    return hold_->data;
  }

  /// The number of bytes, which is 0 if it is empty.
  [[nodiscard]] std::size_t size() const noexcept { return hold_ != nullptr ? hold_->size : 0; }

  /// A name that `Pool::acquire` takes in any process, for as long as somebody holds the buffer.
  [[nodiscard]] Handle handle() const {
    if (hold_ == nullptr) return {};
    const detail::Attachment& pool = *hold_->attachment;
    pool.birthplace.check();
    if (hold_->data == nullptr) pool.settle(*hold_);
    const detail::BlockId block = pool.leases.block_of(hold_->lease);
    detail::Record& record = pool.leases.records()[block];
    return {record.offset.load() * detail::unit, hold_->size, pool.region.identity().id, block,
            detail::LeaseTable::name(record)};
  }

  /// Lets go of the bytes. It never waits, except for this process's work on a GPU.
  void reset() noexcept {
    if (hold_ != nullptr) detail::Attachment::let_go(std::exchange(hold_, nullptr));
  }

 private:
  friend struct detail::Access;

  detail::Hold* hold_ = nullptr;
};

namespace detail {

inline Buffer Access::buffer(Hold* hold) noexcept {
  Buffer buffer;
  buffer.hold_ = hold;
  return buffer;
}
inline void Access::adopt(Buffer& empty, Hold* hold) noexcept { empty.hold_ = hold; }
inline Hold* Access::hold(const Buffer& buffer) noexcept { return buffer.hold_; }
inline void Access::disown(Buffer& buffer) noexcept { buffer.hold_ = nullptr; }

}  // namespace detail
}  // namespace tensorhop

#endif  // C++20
