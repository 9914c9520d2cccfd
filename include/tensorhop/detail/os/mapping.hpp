#pragma once

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <boost/interprocess/mapped_region.hpp>
#include <tensorhop/detail/os/pages.hpp>

namespace tensorhop::detail {

/// The most that a buffer can be aligned to: a huge page.
inline constexpr std::uint64_t max_alignment = 2 << 20;

/// A range of a file, mapped shared. A large one starts on a multiple of `max_alignment`. Offsets
/// count from the start of the file.
class Mapping {
 public:
  Mapping() noexcept = default;

  Mapping(const File& file, std::uint64_t size, std::uint64_t start = 0)
      : start_(start), size_(size), heeds_advice_(heeds_advice()) {
    if (size < max_alignment) {
      map(file, nullptr);
    } else {
      const bool born_locked = Pages::are_born_locked();
      Pages place = Pages::reserve(size, max_alignment, born_locked);
      if (born_locked) {
        place.cover_with(file, static_cast<off_t>(start));
        data_ = place.data();
        unfilled_ = std::move(place);
      } else {
        map(file, place.data());
        place.release();
      }
    }
    // A core dump would read, and so commit, the whole sparse capacity.
    ::madvise(data(), size, MADV_DONTDUMP);
  }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }

  /// For a large one: what `Pages::are_born_locked` said when it was made.
  [[nodiscard]] bool is_born_locked() const noexcept { return unfilled_.data() != nullptr; }

  void hide_from_children() const {
    if (::madvise(data(), size_, MADV_DONTFORK) != 0) {
      fail_system(errno, {"cannot keep a pool's mapping out of forked children"});
    }
  }

  /// Faults in pages, which should be `committed`: others are slower where the system cannot be
  /// asked to populate. Returns false if the memory is not there.
  [[nodiscard]] bool populate(std::uint64_t offset, std::uint64_t size,
                              bool committed = true) const noexcept {
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14
    while (heeds_advice_) {
      if (::madvise(data() + (offset - start_), size, populate_write) == 0) return true;
      if (errno == EINVAL) break;
      if (errno != EINTR) return false;
    }
    for (std::uint64_t at = offset - start_; at < offset - start_ + size; at += 4096) {
      if (!committed && !kernel_can_read(data() + at)) return false;
      touch(data() + at);
    }
    return true;
  }

  /// Asks for one huge page in place of the pages at `offset`, at least one of which has memory.
  /// Their contents stay. Returns false if the system will not, or has none to spare.
  [[nodiscard]] bool make_huge(std::uint64_t offset) const noexcept {
    constexpr int collapse = 25;  // MADV_COLLAPSE, from Linux 6.1
    return heeds_advice_ && ::madvise(data() + (offset - start_), max_alignment, collapse) == 0;
  }

 private:
  struct Mappable {
    int descriptor;
    [[nodiscard]] boost::interprocess::mapping_handle_t get_mapping_handle() const noexcept {
      return {descriptor, false};
    }
  };

  /// QEMU's user mode reports success for advice that it ignores, even for one that does not exist.
  static bool heeds_advice() noexcept {
    constexpr int nonsense = -1;
    return ::madvise(nullptr, 0, nonsense) != 0;
  }

  void map(const File& file, void* place) {
    try {
      region_ = {Mappable{file.descriptor()},
                 boost::interprocess::read_write,
                 static_cast<off_t>(start_),
                 size_,
                 place,
                 place != nullptr ? MAP_FIXED : 0};
    } catch (const boost::interprocess::interprocess_exception& error) {
      fail_to_map(error.get_native_error(), size_);
    }
    data_ = static_cast<std::byte*>(region_.get_address());
  }

  /// A wait of no length reads its word, and gets an error where the process would get `SIGBUS`.
  static bool kernel_can_read(const std::byte* at) noexcept {
    constexpr timespec no_time{};
    return ::syscall(SYS_futex, at, FUTEX_WAIT_PRIVATE, 1, &no_time) == 0 || errno != EFAULT;
  }

  // The value is dropped, so it does not matter that the page's owner may be writing it.
  __attribute__((no_sanitize("thread"))) static void touch(const volatile std::byte* at) noexcept {
    [[maybe_unused]] const std::byte value = *at;
  }

  std::byte* data_ = nullptr;
  std::uint64_t start_ = 0;
  std::uint64_t size_ = 0;
  bool heeds_advice_ = false;
  boost::interprocess::mapped_region region_;
  Pages unfilled_;  // takes its place after `mlockall`
};

/// A zeroed array private to this process, which takes memory only where it is written.
template <class T>
class SparseArray {
 public:
  explicit SparseArray(std::size_t count, bool born_locked = Pages::are_born_locked())
      : pages_(Pages::zeroed(count * sizeof(T), born_locked)) {
    ::madvise(pages_.data(), count * sizeof(T), MADV_NOHUGEPAGE);
  }

  /// For an array that fills from the front: past its first pages, huge ones save TLB misses.
  void prefer_huge_pages(std::size_t from, std::size_t to) const noexcept {
    constexpr std::size_t page = 64 << 10;
    const std::size_t begin = from * sizeof(T) / page * page;
    const std::size_t end = to * sizeof(T) / page * page;
    if (begin < end) ::madvise(pages_.data() + begin, end - begin, MADV_HUGEPAGE);
  }

  T& operator[](std::size_t index) const noexcept {
    return reinterpret_cast<T*>(pages_.data())[index];
  }

 private:
  Pages pages_;
};

}  // namespace tensorhop::detail
