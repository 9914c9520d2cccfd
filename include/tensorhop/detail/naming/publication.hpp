#pragma once

#include <tensorhop/detail/naming/named_block.hpp>
#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

/// Releases the tensors of a publication that has just lost its name. Its block stays until the
/// name's lease is collected, which needs the lock.
inline void discard_publication(const Attachment& pool, const Entry& entry, const PoolLock&) {
  const Record& record = pool.leases.records()[entry.block];
  const std::uint64_t size = record.bytes.load();
  const std::byte* data = pool.leases.data_of(record, size);
  if (data == nullptr || size < sizeof(PublicationState))
    fail_corrupt("a publication is cut short");
  pool.parcels.discard(data + sizeof(PublicationState), size - sizeof(PublicationState),
                       entry.owner);
}

inline void publish(Attachment& pool, std::string_view name, std::string_view signature,
                    Outgoing& message) {
  constexpr std::size_t most_outside_capacity = 64 << 10;
  const std::size_t size = sizeof(PublicationState) + message.size();
  const NamedBlock block{size <= most_outside_capacity ? allocate_system(pool, size)
                                                       : allocate_buffer(pool, size)};
  auto& state = block.as<PublicationState>();
  state.name.write(name);
  write_signature(state.signature, signature);
  Deadline deadline(pool.allocate_timeout());
  static_cast<void>(message.prepare(Transfer::share, message.size(), deadline, OnTimeout::fail));
  message.write(block.buffer.data() + sizeof state, pool.self());

  const PoolLock lock(pool);
  pool.make_room_for_leases(1);
  const Entry replaced = pool.directory.find(NameKind::publication, name);
  const Owner owner = pool.directory.prepare(NameKind::publication, name);
  message.give(owner);
  message.sent();
  bind_named(pool, block.buffer, owner);
  if (replaced) discard_publication(pool, replaced, lock);
}

inline void unpublish(const Attachment& pool, std::string_view name) {
  const PoolLock lock(pool);
  const Entry entry = pool.directory.find(NameKind::publication, name);
  if (!entry) return;
  unbind_named(pool, entry.owner);
  discard_publication(pool, entry, lock);
}

inline void lookup(Attachment& pool, std::string_view name, std::string_view signature,
                   Incoming& message) {
  const std::string label = label_for("publication", name);
  const PoolLock lock(pool);
  NamedBlock block = find_named(pool, NameKind::publication, name);
  if (!block.buffer) {
    fail(Errc::not_found, {pool.label(), " has no ", label, ". Call publish() before lookup()."});
  }
  check_signature(block.as<PublicationState>().signature, signature, label);
  message.borrow(std::move(block.buffer), sizeof(PublicationState), lock);
}

}  // namespace tensorhop::detail
