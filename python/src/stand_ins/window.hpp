#pragma once

#include <tensorhop/detail/mailbox/enclosed.hpp>

namespace tensorhop::python {

using detail::Enclosed;

/// A mapping that shows one block. It is empty if the system refused.
///
/// For a block that is worth mapping, it has just that block's pages. For a smaller one it has a
/// whole stretch of the pool, so that it can go on to show the block's neighbours.
class Window {
 public:
  struct Range {
    std::uint64_t place = 0;
    std::size_t size = 0;
    bool operator==(const Range&) const = default;
  };

  static Range range_for(const Enclosed& block) {
    constexpr std::uint64_t stretch = detail::max_alignment;
    const std::uint64_t place = block.place();
    return block.size() < Enclosed::worth_mapping
               ? Range{place - place % stretch, stretch + Enclosed::worth_mapping}
               : Range{place, detail::round_up(block.size(), detail::page_size())};
  }

  Window() noexcept = default;

  /// A large one starts as far into a huge page as its range does, so that it gets the pool's.
  Window(const Enclosed& block, int flags) : range_(range_for(block)) {
    show(block);
    const std::size_t slack = size() >= detail::max_alignment ? detail::max_alignment : 0;
    void* room = slack == 0 ? nullptr
                            : ::mmap(nullptr, size() + slack, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) return;
    char* start = static_cast<char*>(room);
    if (slack != 0) {
      const std::size_t before = (range_.place - reinterpret_cast<std::uintptr_t>(room)) % slack;
      if (before != 0) ::munmap(start, before);
      start += before;
      ::munmap(start + size(), slack - before);
    }
    start_ = map(block, start, flags);
    if (start_ == nullptr && start != nullptr) ::munmap(start, size());
  }

  Window(Window&& other) noexcept { *this = std::move(other); }
  Window& operator=(Window&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(range_, other.range_);
    std::swap(shown_, other.shown_);
    return *this;
  }
  ~Window() {
    if (start_ != nullptr) ::munmap(start_, size());
  }

  /// Where the block starts.
  [[nodiscard]] char* data() const noexcept {
    return start_ != nullptr ? start_ + (shown_.place - range_.place) : nullptr;
  }
  /// How much is mapped.
  [[nodiscard]] std::size_t size() const noexcept { return range_.size; }
  [[nodiscard]] bool maps(const Range& range) const noexcept { return range == range_; }

  /// It must map the range for that block.
  void show(const Enclosed& block) { shown_ = {block.place(), block.size()}; }

  /// Before writing. A read maps the pages around it too, where a write would fault for each.
  void map_pages() const noexcept {
    constexpr std::size_t fault_around = std::size_t{64} << 10;
    touch_each(fault_around, [](volatile char* byte) { [[maybe_unused]] const char seen = *byte; });
  }

  /// From now on, writes go to pages of this process's own. Returns whether that worked.
  [[nodiscard]] bool make_private(const Enclosed& block) const {
    return map(block, start_, MAP_PRIVATE) != nullptr;
  }

  /// Has the kernel copy each page of the block in a private one, after which it no longer needs
  /// the block. No write of another thread's is lost meanwhile.
  void copy_pages() const noexcept {
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14
    const std::size_t lead = shown_.place % detail::page_size();
    ::madvise(data() - lead, lead + shown_.size, populate_write);
    touch_each(detail::page_size(),
               [](volatile char* byte) { __atomic_fetch_or(byte, 0, __ATOMIC_RELAXED); });
  }

 private:
  /// Gives `touch` a byte of the block in each aligned piece of `step` bytes that has any.
  template <class Touch>
  void touch_each(std::size_t step, Touch touch) const noexcept {
    for (char *at = data(), *end = at + shown_.size; at < end;) {
      touch(at);
      at += step - reinterpret_cast<std::uintptr_t>(at) % step;
    }
  }

  char* map(const Enclosed& block, char* at, int flags) const {
    void* pages = ::mmap(at, size(), PROT_READ | PROT_WRITE,
                         flags | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0),
                         block.pool().region.file().descriptor(), static_cast<off_t>(range_.place));
    return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
  }

  char* start_ = nullptr;
  Range range_, shown_;
};

}  // namespace tensorhop::python
