#pragma once

#include <sys/mman.h>

#include <tensorhop/detail/basics/round_up.hpp>
#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_to_map(int error, std::uint64_t size) {
  if (error != ENOMEM) fail_system(error, {"cannot map ", Size{size}, " for a pool"});
  fail(Errc::out_of_memory,
       {"cannot reserve ", Size{size}, " of address space for a pool. Lower ",
        ApiName{"PoolOptions::capacity"}, ", or raise RLIMIT_AS (`ulimit -v`)."});
}

/// A range of address space that takes memory only where it is touched.
///
/// After `mlockall(MCL_FUTURE)` the kernel fills every new mapping at once. So there a range starts
/// as one page, which is unlocked and then grown. Its pages are then locked as they are touched.
class Pages {
 public:
  Pages() noexcept = default;
  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages() {
    if (data_ != nullptr) ::munmap(data_, size_);
  }

  /// Whether this process has called `mlockall(MCL_FUTURE)`.
  static bool are_born_locked() {
    const Pages probe = map(1, PROT_NONE, anonymous, -1);
    return ::msync(probe.data_, 1, MS_INVALIDATE) != 0 && errno == EBUSY;
  }

  static Pages zeroed(std::size_t size, bool born_locked) {
    if (!born_locked) return map(size, PROT_READ | PROT_WRITE, anonymous, -1);
    Pages pages = map(1, PROT_READ | PROT_WRITE, anonymous, -1);
    pages.grow(size);
    pages.lock_when_touched();
    return pages;
  }

  /// A range that cannot be used until something is mapped over it.
  static Pages reserve(std::size_t size, std::size_t alignment, bool born_locked) {
    Pages whole = map(born_locked ? 1 : size + alignment, PROT_NONE, anonymous, -1);
    if (born_locked) whole.grow(size + alignment);
    const auto address = reinterpret_cast<std::uintptr_t>(whole.data_);
    const std::size_t before = round_up(address, alignment) - address;
    Pages aligned(whole.release() + before, round_up(size, page_size()));
    if (before != 0) ::munmap(aligned.data_ - before, before);
    ::munmap(aligned.data_ + aligned.size_, alignment - before);
    return aligned;
  }

  /// Maps a file over a reserved range, in a process whose mappings are born locked.
  void cover_with(const File& file, off_t offset) const {
    Pages first = map(1, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), offset);
    first.grow(size_, data_);
    first.lock_when_touched();
    first.release();
  }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }

  /// Leaves the range to whoever has mapped over it.
  std::byte* release() noexcept { return std::exchange(data_, nullptr); }

 private:
  static constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

  Pages(void* data, std::size_t size) noexcept
      : data_(static_cast<std::byte*>(data)), size_(size) {}

  static Pages map(std::size_t size, int protection, int flags, int descriptor, off_t offset = 0) {
    void* data = ::mmap(nullptr, size, protection, flags, descriptor, offset);
    if (data == MAP_FAILED) fail_to_map(errno, size);
    return {data, size};
  }

  void grow(std::size_t size, void* place = nullptr) {
    ::munlock(data_, size_);
    void* data =
        ::mremap(data_, size_, size, MREMAP_MAYMOVE | (place != nullptr ? MREMAP_FIXED : 0), place);
    if (data == MAP_FAILED) fail_to_map(errno, size);
    data_ = static_cast<std::byte*>(data);
    size_ = size;
  }

  /// The whole range would count against `ulimit -l`, and leave the program none for its own
  /// memory. So under such a limit it stays unlocked.
  void lock_when_touched() const noexcept {
    rlimit limit{};
    if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
    if (limit.rlim_cur == RLIM_INFINITY) ::mlock2(data_, size_, MLOCK_ONFAULT);
  }

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tensorhop::detail
