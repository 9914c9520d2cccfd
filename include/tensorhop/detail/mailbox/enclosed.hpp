#pragma once

#include <memory>
#include <tensorhop/pool.hpp>

namespace tensorhop::detail {

/// Moves a whole range to or from a file. `call` is `pread` or `pwrite`.
template <class Byte, class Call>
void transfer(const File& file, Byte* bytes, std::uint64_t size, std::uint64_t at, Call call) {
  while (size != 0) {
    const ssize_t done = call(file.descriptor(), bytes, size, static_cast<off_t>(at));
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) fail_system(done < 0 ? errno : EIO, {"cannot use a queue's memory"});
    bytes += done;
    at += static_cast<std::uint64_t>(done);
    size -= static_cast<std::uint64_t>(done);
  }
}

/// Bytes that go with a letter: a block of the pool under a lease, or else memory on the heap.
///
/// The lease has no `Hold`. So `Pool::find` does not know the block, and its pool need not have
/// mapped it. A forked child's copy holds nothing.
class Enclosed {
 public:
  /// Fewer bytes are quicker to copy than to map by themselves and unmap.
  static constexpr std::uint64_t worth_mapping = std::uint64_t{256} << 10;

  /// On the heap, with any contents.
  explicit Enclosed(std::uint64_t size)
      : heap_(static_cast<char*>(::operator new(size))), size_(size) {}

  /// Takes over a lease of this participant's.
  Enclosed(Attachment& pool, LeaseId lease, std::uint64_t size) noexcept
      : pool_(&pool), lease_(lease), size_(size) {
    pool.retain();
  }

  Enclosed(Enclosed&& other) noexcept
      : pool_(std::move(other.pool_)),
        lease_(std::exchange(other.lease_, 0)),
        heap_(std::move(other.heap_)),
        size_(other.size_) {}
  Enclosed& operator=(Enclosed&&) = delete;

  ~Enclosed() {
    if (lease_ != 0 && !is_inherited()) pool_->leases.release(lease_);
  }

  /// Empty if there is no room for it at once. One that is worth mapping has whole pages. Smaller
  /// ones leave half of the pool's buffers to others.
  static std::optional<Enclosed> allocate(Attachment& pool, std::uint64_t size) {
    const std::uint64_t blocks = pool.leases.free_lists(Arena::payload).state().used_blocks.load();
    if (size < worth_mapping && blocks >= pool.region.layout().most.buffers / 2) return {};
    const std::uint64_t alignment = size < worth_mapping ? unit : page_size();
    Deadline at_once(over);
    try {
      const BlockId block = allocate_aligned_block(pool, round_up(size, alignment),
                                                   alignment / unit, at_once, OnTimeout::give_up);
      if (block != 0) return Enclosed(pool, block, size);
    } catch (const Error& error) {
      if (error.code() != Errc::out_of_memory && error.code() != Errc::limit_exceeded) throw;
    }
    return std::nullopt;
  }

  /// A new lease on a block that cannot lose its last one meanwhile.
  static Enclosed share(Attachment& pool, BlockId block, std::uint64_t size) {
    Deadline deadline(pool.allocate_timeout());
    return {pool, share_or_lock(pool, block, deadline, OnTimeout::fail), size};
  }

  static BlockId block_of(const Buffer& buffer) {
    const Hold& hold = *Access::hold(buffer);
    return hold.attachment->leases.block_of(hold.lease);
  }

  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

  /// Null if it is in the pool.
  [[nodiscard]] char* heap() const noexcept { return heap_.get(); }

  // The rest is for one that is in the pool.

  [[nodiscard]] bool is_inherited() const noexcept { return pool_->birthplace.inherited(); }
  [[nodiscard]] Attachment& pool() const { return pool_.checked(); }
  [[nodiscard]] BlockId block() const { return pool().leases.block_of(lease_); }

  /// Where it starts in the pool's file.
  [[nodiscard]] std::uint64_t place() const {
    const Record& record = pool().leases.records()[block()];
    if (size_ > record.bytes.load()) fail_corrupt("a value is larger than its block");
    return pool_->region.place_of(Arena::payload, record.offset.load(), record.bytes.load());
  }

  /// Whether no other lease is on its block. In doubt there is one.
  [[nodiscard]] bool is_alone() const noexcept {
    Hold hold{};
    hold.lease = lease_;
    try {
      return pool_->has_only_lease(hold);
    } catch (const Error&) {
      return false;
    }
  }

  /// The same bytes on the heap.
  static Enclosed copied_from(const File& pool, std::uint64_t place, std::uint64_t size) {
    Enclosed copy(size);
    transfer(pool, copy.heap(), size, place, ::pread);
    return copy;
  }

  [[nodiscard]] Buffer to_buffer() && {
    Buffer buffer = Access::buffer(pool().hold(lease_));
    lease_ = 0;
    return buffer;
  }

 private:
  friend class Posting;

  struct Free {
    void operator()(char* bytes) const noexcept { ::operator delete(bytes); }
  };

  AttachmentRef pool_;
  LeaseId lease_ = 0;
  std::unique_ptr<char, Free> heap_;
  std::uint64_t size_;
};

}  // namespace tensorhop::detail
