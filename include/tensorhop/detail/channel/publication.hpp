#pragma once

#include <tensorhop/detail/naming/named_block.hpp>
#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>

namespace tensorhop::detail {

inline void publish(Attachment& pool, std::string_view name, std::string_view signature,
                    Outgoing& message) {
  constexpr std::size_t most_outside_capacity = 64 << 10;
  const std::size_t size = sizeof(PublicationState) + message.size();
  const NamedBlock block{size <= most_outside_capacity ? allocate_system(pool, size)
                                                       : allocate_buffer(pool, size)};
  auto& state = block.as<PublicationState>();
  state.name.write(name);
  write_signature(state.signature, signature);
  std::byte* parcel = block.buffer.data() + sizeof state;
  message.write_body(parcel);

  const PoolLock lock(pool);
  pool.make_room_for_leases(message.buffers() + 1);
  const Entry replaced = pool.directory.find(NameKind::publication, name);
  const Owner owner = pool.directory.prepare(NameKind::publication, name);
  message.write_lasting(parcel, owner);
  bind_named(pool, block.buffer, owner);
  if (replaced) pool.sweep();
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
  message.borrow(std::move(block.buffer), sizeof(PublicationState));
}

}  // namespace tensorhop::detail
