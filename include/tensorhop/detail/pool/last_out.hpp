#pragma once

#include <cstdio>
#include <tensorhop/detail/layout/channels.hpp>
#include <tensorhop/detail/pool/pool_lock.hpp>

/// A pool goes with its last process. Either side of a named pool may start first, so a quick
/// sender could take its messages with it before their consumer has come.
namespace tensorhop::detail {

/// Lists the channels that have messages and have never had a consumer. It is empty if none has.
inline std::string unclaimed_messages(const SharedPool& pool, const PoolLock& /*lock*/) {
  std::string list;
  pool.directory.for_each(NameKind::channel, [&](const Entry& entry) {
    auto& state = pool.directory.content<ChannelState>(entry);
    if (pool.is_temporary(entry) ||
        (state.members.status.load() & MembersState::had_consumers) != 0) {
      return;
    }
    if (const std::size_t count = pool.ring(state.ring, entry.owner).size()) {
      list +=
          join({list.empty() ? "" : ", ", count, " in channel \"", state.ring.name.view(), "\""});
    }
  });
  std::ranges::replace_if(
      list, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return list;
}

/// For a participant that has announced its leaving. If it is the last, it waits for the consumers
/// of such messages, and says on standard error what is lost if they do not come.
inline void wait_for_first_consumers(const SharedPool& pool) noexcept try {
  if (pool.participants.anyone_stays()) return;
  std::string lost;
  Deadline deadline(pool.allocate_timeout());
  for (Backoff backoff;; backoff.sleep(deadline.left(now()))) {
    Deadline brief(over);
    if (const PoolLock lock{pool, brief}) {
      lost = unclaimed_messages(pool, lock);
      if (lost.empty()) return;
    }
    if (deadline.expired()) break;
  }
  if (lost.empty() || pool.participants.anyone_stays()) return;
  const std::string line = join(
      {"tensorhop: ", pool.label(), " goes with its last process, and messages are lost: ", lost,
       ". No consumer came within ", pool.allocate_timeout(), ". Start it sooner, or raise ",
       ApiName{"PoolOptions::allocate_timeout"}, ".\n"});
  static_cast<void>(std::fputs(line.c_str(), stderr));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a damaged pool has no consumer
}

}  // namespace tensorhop::detail
