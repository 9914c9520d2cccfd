#pragma once

#include <tensorhop/detail/layout/header.hpp>
#include <tensorhop/detail/os/door.hpp>
#include <tensorhop/detail/os/mapping.hpp>
#include <tensorhop/detail/os/named_file.hpp>

namespace tensorhop::detail {

static_assert(Layout::huge_page == max_alignment);

/// How errors name a pool.
inline std::string pool_label(std::string_view name) {
  return name.empty() ? "unnamed pool" : join({"pool \"", name, "\""});
}

/// A pool's file, mapped, and which of its pages are backed by memory.
class Region {
 public:
  /// `identity` has been checked against the file.
  Region(File file, const Identity& identity, std::string name)
      : identity_(identity),
        layout_(identity),
        file_(std::move(file)),
        mapping_(file_, identity.lean != 0 ? layout_.payload_arena : layout_.size),
        payload_(identity.lean != 0 ? nullptr : mapping_.data() + layout_.payload_arena),
        name_(std::move(name)),
        label_(pool_label(name_)) {}

  [[nodiscard]] const Identity& identity() const noexcept { return identity_; }
  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] const File& file() const noexcept { return file_; }
  [[nodiscard]] bool is_born_locked() const noexcept { return mapping_.is_born_locked(); }
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  [[nodiscard]] const Knocker& knocker() const noexcept { return knocker_; }

  template <class T>
  [[nodiscard]] T* at(std::uint64_t offset) const noexcept {
    return reinterpret_cast<T*>(mapping_.data() + offset);
  }
  [[nodiscard]] Header& header() const noexcept { return *at<Header>(0); }

  /// Null in a lean pool, until `map_payload`. Whoever has a `Buffer` or an endpoint has seen that.
  [[nodiscard]] std::byte* payload() const noexcept {
    return payload_.load(std::memory_order_relaxed);  // Only the kernel's mapping is behind it.
  }

  std::byte* map_payload() const {  // NOLINT(modernize-use-nodiscard)
    std::byte* mapped = payload();
    return mapped != nullptr ? mapped : map_late();
  }

  [[nodiscard]] std::uint64_t start_of(Arena arena) const noexcept {
    return arena == Arena::payload ? layout_.payload_arena : layout_.system_arena;
  }
  [[nodiscard]] std::uint64_t size_of(Arena arena) const noexcept {
    if (on_device(arena)) return std::min(device(arena).units.load(), max_capacity / unit) * unit;
    return arena == Arena::payload ? layout_.capacity : layout_.most.system_bytes;
  }
  [[nodiscard]] DeviceRegion& device(Arena arena) const noexcept {
    return header().devices[static_cast<int>(arena) - static_cast<int>(Arena::first_device)];
  }

  /// Turns a range that was read from shared memory into a pointer; null on a device.
  [[nodiscard]] std::byte* bytes(Arena arena, std::uint64_t units, std::uint64_t size) const {
    const std::uint64_t start = place_of(arena, units, size);
    if (arena == Arena::payload) return map_payload() + units * unit;
    return on_device(arena) ? nullptr : at<std::byte>(start);
  }

  /// The same as an offset in the file.
  [[nodiscard]] std::uint64_t place_of(Arena arena, std::uint64_t units, std::uint64_t size) const {
    const std::uint64_t limit = size_of(arena);
    if (units >= limit / unit || size > limit - units * unit) [[unlikely]] {
      fail_corrupt("a buffer lies outside its arena");
    }
    return start_of(arena) + units * unit;
  }

  /// In units.
  [[nodiscard]] std::uint64_t payload_offset(const std::byte* data) const noexcept {
    return static_cast<std::uint64_t>(data - payload()) / unit;
  }

  /// A host commits the seats before it claims one.
  [[nodiscard]] Seat& seat(std::uint32_t index) const noexcept {
    return at<Seat>(layout_.seats)[index];
  }

  [[nodiscard]] ReadySet& ready_set(Watch watch) const noexcept {
    return at<ReadySet>(layout_.ready_sets)[ready_set_of(watch) & (layout_.most.selectors - 1)];
  }

  /// Commits the header, and the bits that say which granules are committed.
  void commit_header() const {
    // Most of the header is for limits that few pools reach, so it is left to be faulted in.
    if (!file_.commit(0, sizeof(Header))) fail_to_commit(sizeof(Header));
    commit_table(layout_.granule_bits, granule_bits_size());
  }

  /// Commits the pages that a part of a table touches.
  void commit_table(std::uint64_t offset, std::uint64_t size) const {
    if (offset + size > layout_.system_arena) fail_corrupt("a table outgrows its place");
    size += offset % page_size();
    offset -= offset % page_size();
    if (!file_.commit(offset, size) || !mapping_.populate(offset, size)) fail_to_commit(size);
  }

  /// Commits more of a table that has `had` entries committed, and returns how many it then has. It
  /// starts with one of the system's pages, and doubles until it grows by a `Layout::page`.
  template <class Entry>
  [[nodiscard]] std::uint32_t grow_table(std::uint64_t table, std::uint32_t had) const {
    const std::uint64_t begin = std::uint64_t{had} * sizeof(Entry);
    const std::uint64_t end =
        std::min(std::max(2 * begin, page_size()), round_up(begin + 1, Layout::page));
    commit_table(table + begin, end - begin);
    return static_cast<std::uint32_t>(end / sizeof(Entry));
  }

  /// Commits what a table's `DirtySet` of `most` entries needs as the table grows from `had`
  /// entries to `has`.
  void grow_hints(std::uint64_t hints, std::uint32_t most, std::uint32_t had,
                  std::uint32_t has) const {
    const auto end_for = [&](std::uint32_t used) {
      return round_up(hints + 8 * DirtySet::words_in_use(most, std::min(used, most)), page_size());
    };
    const std::uint64_t begin = had == 0 ? hints : end_for(had);
    if (begin < end_for(has)) commit_table(begin, end_for(has) - begin);
  }

  [[nodiscard]] bool is_committed(Arena arena, std::uint64_t offset, std::uint64_t units) const {
    if (on_device(arena)) return true;
    const auto [begin, end] = granules_touching(arena, offset, units);
    return next_granule(begin, end, false) == end;
  }

  /// Commits a range that the caller has leased. Returns false if the memory cannot be had, or if
  /// the deadline is stopped.
  [[nodiscard]] bool commit(Arena arena, std::uint64_t offset, std::uint64_t units,
                            const Deadline& deadline) const {
    // Faulting pages in at once is faster than by touch, but a huge tensor may be used sparsely.
    const bool eager = units * unit <= most_eager;
    const auto [begin, end] = granules_touching(arena, offset, units);
    const Mapping window = window_over(offset_of(begin), offset_of(end));
    const Mapping& pages = window.data() != nullptr ? window : mapping_;
    const auto populate = [&](std::uint64_t from, std::uint64_t to) {
      return pages.populate(offset_of(from), (to - from) * layout_.granule);
    };
    if (eager) commit_huge_pages(pages, start_of(arena) + offset * unit, units * unit, deadline);
    for (std::uint64_t first = next_granule(begin, end, false); first != end;) {
      const std::uint64_t last = next_granule(first, std::min(end, first + per_chunk()), true);
      if (last != first) {
        if (deadline.stopped()) return false;
        if (!file_.commit(offset_of(first), (last - first) * layout_.granule)) return false;
        // A failed fallocate takes back every untouched page of its range, whoever committed it.
        // So the granules that a neighbour may be committing too are always touched.
        if ((eager || first == begin) && !populate(first, eager ? last : first + 1)) return false;
        if (!eager && last == end && !populate(last - 1, last)) return false;
        for_words(first, last, [](auto& word, std::uint64_t mask) { word.fetch_or(mask); });
      }
      first = next_granule(last, end, false);
    }
    return true;
  }

  /// Commits all the payload while no trim can run. It faults pages in, since a failed `fallocate`
  /// would take back those of others. Returns false if the memory cannot be had.
  [[nodiscard]] bool commit_unleased() const {
    const Mapping window = window_over(layout_.payload_arena, layout_.size);
    const Mapping& pages = window.data() != nullptr ? window : mapping_;
    const std::uint64_t end = (layout_.size - layout_.system_arena) / layout_.granule;
    for (std::uint64_t first = layout_.most.system_bytes / layout_.granule; first < end; ++first) {
      if (!pages.populate(offset_of(first), layout_.granule, /*committed=*/false)) return false;
      word_of(first).fetch_or(std::uint64_t{1} << first % 64);
    }
    return true;
  }

  /// Gives back whole granules, which the caller has leased. Returns their bytes.
  [[nodiscard]] std::uint64_t uncommit(Arena arena, std::uint64_t offset,
                                       std::uint64_t units) const {
    const auto [begin, end] = granules_touching(arena, offset, units);
    std::uint64_t count = 0;
    for_words(begin, end, [&](auto& word, std::uint64_t mask) {
      count += static_cast<std::uint64_t>(std::popcount(word.fetch_and(~mask) & mask));
    });
    file_.punch(offset_of(begin), (end - begin) * layout_.granule);
    return count * layout_.granule;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_to_commit(std::uint64_t size) const {
    if (identity_.named == 0) {
      fail(Errc::out_of_memory, {label_, ": the system has no memory left for ", Size{size},
                                 ". Release tensors sooner, or give the machine more memory."});
    }
    fail(Errc::out_of_memory,
         {label_, ": ", named_file::folder_of(name_), " has no room for ", Size{size}, " (",
          Size{named_file::free_bytes(name_)}, " is free). Enlarge it (",
          name_.starts_with('/') ? "its size, or sizeLimit" : "docker run --shm-size",
          "), or use an unnamed pool."});
  }

  /// The memory that the pool takes.
  [[nodiscard]] std::uint64_t committed_bytes() const {
    return file_.counts_holes() ? recorded_bytes() : file_.committed_bytes();
  }

  /// What the pool has noted as committed, which leaves out a few small tables.
  [[nodiscard]] std::uint64_t recorded_bytes() const {
    std::uint64_t bytes = sizeof(Header) + granule_bits_size() +
                          header().records_committed.load() * sizeof(Record) +
                          header().further_committed.load() * sizeof(FurtherLease);
    for_words(0, (layout_.size - layout_.system_arena) / layout_.granule,
              [&](auto& word, std::uint64_t mask) {
                bytes += static_cast<unsigned>(std::popcount(word.load() & mask)) * layout_.granule;
              });
    return bytes;
  }

  /// Long work goes in pieces of this size, so that it can be stopped and holds up nobody.
  static constexpr std::uint64_t chunk = 4 << 20;

 private:
  static constexpr std::uint64_t most_eager = 256 << 20;

  struct Granules {
    std::uint64_t begin, end;
  };

  [[gnu::cold, gnu::noinline]] std::byte* map_late() const {
    Mapping whole = window_over(layout_.payload_arena, layout_.size);
    std::byte* earlier = nullptr;
    if (payload_.compare_exchange_strong(earlier, whole.data())) late_ = std::move(whole);
    return payload();
  }

  /// A mapping of a range of the file. It is empty if `mapping_` has the range.
  [[nodiscard]] Mapping window_over(std::uint64_t begin, std::uint64_t end) const {
    if (identity_.lean == 0 || begin < layout_.payload_arena) return {};
    if (end - begin >= Layout::huge_page) begin -= begin % Layout::huge_page;
    return {file_, end - begin, begin};
  }

  [[nodiscard]] Granules granules_touching(Arena arena, std::uint64_t offset,
                                           std::uint64_t units) const {
    const int shift = std::countr_zero(layout_.granule);
    const std::uint64_t start = place_of(arena, offset, units * unit) - layout_.system_arena;
    return {start >> shift, (start + units * unit + layout_.granule - 1) >> shift};
  }

  /// Gives a huge page to each place for one that lies within a leased range of the file and has no
  /// memory yet. It stops at the system's first refusal, and leaves the rest to small pages.
  void commit_huge_pages(const Mapping& pages, std::uint64_t start, std::uint64_t size,
                         const Deadline& deadline) const {
    constexpr std::uint64_t huge = Layout::huge_page;
    if (layout_.granule > huge) return;
    for (std::uint64_t at = round_up(start, huge); at + huge <= start + size; at += huge) {
      const std::uint64_t first = (at - layout_.system_arena) / layout_.granule;
      const std::uint64_t last = first + huge / layout_.granule;
      if (next_granule(first, last, true) != last) continue;
      if (deadline.stopped() || !file_.commit(at, Layout::page) ||
          !pages.populate(at, Layout::page) || !pages.make_huge(at)) {
        return;
      }
      for_words(first, last, [](auto& word, std::uint64_t mask) { word.fetch_or(mask); });
    }
  }

  [[nodiscard]] std::uint64_t granule_bits_size() const noexcept {
    return round_up((layout_.size - layout_.system_arena) / layout_.granule, 64) / 8;
  }

  [[nodiscard]] std::uint64_t per_chunk() const noexcept { return chunk / layout_.granule; }
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t granule) const noexcept {
    return layout_.system_arena + granule * layout_.granule;
  }
  [[nodiscard]] Shared<std::uint64_t>& word_of(std::uint64_t granule) const noexcept {
    return at<Shared<std::uint64_t>>(layout_.granule_bits)[granule / 64];
  }

  /// The first granule in the range that is `committed`, or is not; else `end`.
  [[nodiscard]] std::uint64_t next_granule(std::uint64_t from, std::uint64_t end,
                                           bool committed) const noexcept {
    for (; from < end; from = (from | 63) + 1) {
      const std::uint64_t word = word_of(from).load();
      const std::uint64_t bits = (committed ? word : ~word) >> from % 64;
      if (bits != 0) return std::min(end, from + static_cast<unsigned>(std::countr_zero(bits)));
    }
    return end;
  }

  template <class Change>
  void for_words(std::uint64_t from, std::uint64_t end, Change change) const {
    for (; from < end; from = (from | 63) + 1) {
      const std::uint64_t count = std::min(end - from, 64 - from % 64);
      change(word_of(from), ~std::uint64_t{0} >> (64 - count) << from % 64);
    }
  }

  Identity identity_;
  Layout layout_;
  File file_;
  Mapping mapping_;
  mutable Mapping late_;  // of a lean pool's payload
  mutable std::atomic<std::byte*> payload_;
  std::string name_;
  std::string label_;
  Knocker knocker_;
};

}  // namespace tensorhop::detail
