#pragma once

#include <tensorhop/detail/lease/lease_table.hpp>
#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

/// Gives back the unused end of each table of records and leases. It needs the pool lock.
///
/// A block cache, or a release that is late, may still read a record that has gone. It finds zeros,
/// which mean a free block. That read takes a page, and where the file system can be full it could
/// be a bus error, so only the tables of an unnamed pool shrink.
class TableTrim {
 public:
  TableTrim(const Region& region, const Participants& participants,
            const LeaseTable& leases) noexcept
      : region_(&region),
        participants_(&participants),
        header_(&region.header()),
        records_(&leases.records()) {}

  /// Returns the bytes that went back to the system.
  [[nodiscard]] std::uint64_t run() const {
    if (region_->identity().named != 0) return 0;
    const Layout& layout = region_->layout();
    // The lease table keeps three records in hand.
    const std::uint32_t records = records_->shrink(past_side_leases()) + 3;
    return cut<Record>(header_->records_committed, records, layout.records, layout.side) +
           cut<SideLeases>(header_->side_committed, records, layout.side, layout.further) +
           cut_further();
  }

 private:
  /// A releaser clears its side lease last, perhaps when the block has long been free.
  [[nodiscard]] BlockId past_side_leases() const noexcept {
    const auto* table = region_->at<SideLeases>(region_->layout().side);
    const auto unused = [](const Shared<Owner>& word) { return word.load() == owner::none; };
    BlockId end = std::min(header_->side_committed.load(), records_->count());
    while (end != 0 && std::ranges::all_of(table[end - 1].owners, unused)) --end;
    return end;
  }

  [[nodiscard]] std::uint64_t cut_further() const {
    header_->further_shrinking.exchange(1);  // An adder sees this, or is seen below.
    const ScopeExit done([this] { header_->further_shrinking.store(0); });
    if (participants_->anyone_has(&ParticipantSlot::adders)) return 0;
    const Layout& layout = region_->layout();
    const auto* table = region_->at<FurtherLease>(layout.further);
    std::uint32_t end = std::min(header_->further_count.load(), further_table_size);
    while (end != 0 && table[end - 1].owner.load() == owner::none) --end;
    header_->further_count.store(end);
    return cut<FurtherLease>(header_->further_committed, end, layout.further, layout.ready_sets);
  }

  template <class Entry>
  std::uint64_t cut(Shared<std::uint32_t>& committed, std::uint32_t needed, std::uint64_t table,
                    std::uint64_t table_end) const {
    const std::uint64_t had = std::uint64_t{committed.load()} * sizeof(Entry);
    const std::uint64_t kept = std::min(had, round_up(needed * sizeof(Entry), Layout::page));
    if (table + kept >= table_end) return 0;
    if (kept != had) committed.store(static_cast<std::uint32_t>(kept / sizeof(Entry)));
    region_->file().punch(table + kept, table_end - table - kept);
    return had - kept;
  }

  const Region* region_;
  const Participants* participants_;
  Header* header_;
  const Records* records_;
};

}  // namespace tensorhop::detail
