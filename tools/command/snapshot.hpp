#pragma once

#include <tensorhop/detail/service/call_table.hpp>

#include "discovery.hpp"

namespace tensorhop::command {

/// A private copy of a pool's tables, on which the library's own readers work.
///
/// The pool itself is never mapped. Through a mapping, reading a hole would commit it and a file
/// that shrinks would raise SIGBUS, whereas `pread` does neither. And a copy holds still: what has
/// been checked in it stays so. But its parts are from moments a little apart.
class Snapshot {
 public:
  /// Copies the header, the blocks' records and the leases.
  explicit Snapshot(const PoolFile& source) : source_(&source), copy_(blank_copy(source)) {
    using namespace detail;
    const Header& header = copy_->header();
    const Layout& layout = copy_->region.layout();
    fetch(&header, sizeof header);
    fetch(copy_->region.at<std::byte>(layout.records),
          copy_->leases.records().count() * sizeof(Record));
    fetch(copy_->region.at<std::byte>(layout.side),
          std::min(header.side_committed.load(), copy_->leases.records().count()) *
              sizeof(SideLeases));
    fetch(
        copy_->region.at<std::byte>(layout.further),
        std::min(header.further_count.load(), layout.most.further_entries) * sizeof(FurtherLease));
  }

  /// As `PoolStats::committed_bytes`.
  static std::uint64_t committed_bytes(const PoolFile& source) {
    if (!source.file.counts_holes()) return source.file.committed_bytes();
    const Snapshot snapshot(source);
    const detail::Region& region = snapshot.pool().region;
    const detail::Layout& layout = region.layout();
    snapshot.fetch(region.at<std::byte>(layout.granule_bits), layout.seats - layout.granule_bits);
    return region.recorded_bytes();
  }

  /// It has no name and has not joined, so nothing done to it reaches the pool.
  [[nodiscard]] detail::Attachment& pool() const noexcept { return *copy_; }

  /// Copies the first `size` bytes of a named block. Null if the name has changed hands meanwhile,
  /// since the block may then hold anything.
  template <class State>
  State* fetch_named(const detail::Entry& entry, std::size_t size = sizeof(State)) const {
    const detail::Directory& directory = copy_->directory;
    const auto still_current = [&] {
      const auto& word = copy_->header().anchors[detail::owner::anchor_of(entry.owner)].word;
      std::uint64_t present = 0;
      read(&present, sizeof present, offset_of(&word));
      return present == word.load();
    };
    if (!still_current()) return nullptr;
    auto& state = directory.content<State>(entry);
    fetch(&state, size);
    return still_current() ? &state : nullptr;
  }

  /// Takes in who has joined since the start, with the seats and labels. Call it after the last
  /// `fetch_named`.
  void refresh_participants() const {
    const detail::Header& header = copy_->header();
    fetch(&header.slots_used, sizeof header.slots_used);
    fetch(header.participants, sizeof header.participants);
    const detail::Layout& layout = copy_->region.layout();
    fetch(copy_->region.at<std::byte>(layout.seats), layout.records - layout.seats);
  }

  /// Asks the kernel about the pool itself, and records nothing. A lock may outlast its process.
  [[nodiscard]] bool is_alive(detail::ParticipantId id) const noexcept {
    const std::uint64_t byte = id / detail::max_participants;
    return byte != detail::LivenessLock::name_byte && source_->file.is_locked(byte, 1) &&
           !copy_->participants.lingers(id);
  }

 private:
  static detail::AttachmentRef blank_copy(const PoolFile& source) {
    source.check();
    auto file = detail::File::checked(::memfd_create("tensorhop-snapshot", MFD_CLOEXEC),
                                      {"cannot make a copy of the pool's tables"});
    file.resize(detail::Layout(source.identity).size);
    return detail::AttachmentRef(new detail::Attachment(std::move(file), source.identity, ""));
  }

  [[nodiscard]] std::uint64_t offset_of(const void* in_copy) const noexcept {
    return static_cast<std::uint64_t>(static_cast<const std::byte*>(in_copy) -
                                      copy_->region.at<std::byte>(0));
  }

  void fetch(const void* in_copy, std::size_t size) const {
    const std::uint64_t offset = offset_of(in_copy);
    read(copy_->region.at<std::byte>(offset), size, offset);
  }

  void read(void* to, std::size_t size, std::uint64_t offset) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t got = ::pread(source_->file.descriptor(), static_cast<std::byte*>(to) + done,
                                  size - done, static_cast<off_t>(offset + done));
      if (got == 0) detail::fail_corrupt("its file has been cut off");
      if (got < 0 && errno != EINTR) detail::fail_system(errno, {"cannot read ", source_->path});
      if (got > 0) done += static_cast<std::size_t>(got);
    }
  }

  const PoolFile* source_;
  detail::AttachmentRef copy_;
};

}  // namespace tensorhop::command
