#pragma once

#include <map>
#include <tensorhop/detail/pool/shared_pool.hpp>

namespace tensorhop::detail {

/// Stands for all calls together.
inline constexpr Owner all_calls = owner::attempt(0, 0);

/// The participant, channel or publication behind an owner, or `all_calls`.
constexpr Owner holder_of(Owner owner) noexcept {
  if (owner::kind_of(owner) == owner::Kind::attempt) return all_calls;
  if (owner::kind_of(owner) != owner::Kind::anchored) return owner;
  return owner::anchored(owner::anchor_of(owner), owner::serial_of(owner));
}

/// The bytes of an arena that each holder has. A shared block counts
/// for each of its holders. It takes no lock, so it is a little off while the pool is busy.
inline std::map<Owner, std::uint64_t> bytes_by_holder(const SharedPool& pool,
                                                      Arena arena = Arena::payload) {
  std::map<Owner, std::uint64_t> bytes;
  pool.leases.for_each_lease([&](LeaseId lease, Owner owner) {
    const Record& record = pool.leases.records()[pool.leases.block_of(lease)];
    if (LeaseTable::arena_of(record) != arena) return;
    bytes[holder_of(owner)] += record.units.load() * unit;
  });
  return bytes;
}

/// The largest holders, as in `: 768 MiB by pid 4121, 132 MiB queued in "frames"`.
[[gnu::cold, gnu::noinline]] inline std::string describe_holders(const SharedPool& pool,
                                                                 Arena arena) {
  std::map<Owner, std::uint64_t> holders = bytes_by_holder(pool, arena);
  std::string text;
  for (int listed = 0; listed < 4 && !holders.empty(); ++listed) {
    const auto largest = std::max_element(holders.begin(), holders.end(),
                                          [](auto& a, auto& b) { return a.second < b.second; });
    const auto [holder, bytes] = *largest;
    holders.erase(largest);
    text += join({listed == 0 ? ": " : ", ", Size{bytes}});
    if (owner::kind_of(holder) == owner::Kind::participant) {
      text += join({" by pid ", pool.participants.pid_of(owner::participant_of(holder))});
    } else if (holder == all_calls) {
      text += " in calls";
    } else if (const Entry entry = pool.directory.at(owner::anchor_of(holder))) {
      const std::uint32_t anchor = owner::anchor_of(holder);
      const char* how = is_anchor_of(NameKind::cache, anchor) ? " cached in \"" : " queued in \"";
      if (is_anchor_of(NameKind::publication, anchor)) how = " published as \"";
      text += join({how, pool.directory.content<SharedText>(entry).view(), "\""});
    }
  }
  return text;
}

}  // namespace tensorhop::detail
