#pragma once

#include <tensorhop/detail/lease/lease_table.hpp>
#include <tensorhop/detail/lease/participants.hpp>

namespace tensorhop::detail {

/// Gives back the unused end of each table of records and leases, and returns those bytes. It needs
/// the pool lock.
///
/// A block cache, or a release that is late, may still read a record that has gone. It finds zeros,
/// which mean a free block. That read takes a page, and where the file system can be full it could
/// be a bus error, so only the tables of an unnamed pool shrink.
inline std::uint64_t trim_tables(const Region& region, const Participants& participants,
                                 const Records& records) {
  if (region.identity().named != 0) return 0;
  Header& header = region.header();
  const Layout& layout = region.layout();
  const auto cut = [&](Shared<std::uint32_t>& committed, std::uint32_t needed, std::uint64_t entry,
                       std::uint64_t table, std::uint64_t table_end) -> std::uint64_t {
    const std::uint64_t had = committed.load() * entry;
    const std::uint64_t kept = std::min(had, round_up(needed * entry, page_size()));
    if (table + kept >= table_end) return 0;
    if (kept != had) committed.store(static_cast<std::uint32_t>(kept / entry));
    region.file().punch(table + kept, table_end - table - kept);
    return had - kept;
  };

  // A releaser clears its side lease last, perhaps when the block has long been free.
  const auto* side = region.at<SideLeases>(layout.side);
  const auto unused = [](const Shared<Owner>& word) { return word.load() == owner::none; };
  std::uint32_t end = std::min(header.side_committed.load(), records.count());
  while (end != 0 && std::ranges::all_of(side[end - 1].owners, unused)) --end;
  end = records.shrink(end) + 3;  // The lease table keeps three records in hand.
  std::uint64_t bytes =
      cut(header.records_committed, end, sizeof(Record), layout.records, layout.side);
  bytes += cut(header.side_committed, end, sizeof(SideLeases), layout.side, layout.further);

  header.further_shrinking.exchange(1);  // An adder sees this, or is seen below.
  const ScopeExit done([&] { header.further_shrinking.store(0); });
  if (participants.anyone_has(&ParticipantSlot::adders)) return bytes;
  const auto* further = region.at<FurtherLease>(layout.further);
  end = std::min(header.further_count.load(), layout.most.further_entries);
  while (end != 0 && unused(further[end - 1].owner)) --end;
  header.further_count.store(end);
  return bytes + cut(header.further_committed, end, sizeof(FurtherLease), layout.further,
                     layout.ready_sets);
}

}  // namespace tensorhop::detail
