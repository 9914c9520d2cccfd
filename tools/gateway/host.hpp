#pragma once

#include <tensorhop/detail/pool/labels.hpp>
#include <tensorhop/pool.hpp>

/// Following a named pool's host through its restarts.
///
/// A pool lives while anybody has it open. A gateway that stayed in it after all others had gone
/// would keep its name taken, and the restarted host's `Pool::create` would fail.
namespace tensorhop::gateway {

inline constexpr std::string_view gateway_label = "tensorhop-gateway";

inline bool is_gateway(const detail::Region& region, detail::ParticipantId id) {
  using namespace detail;
  try {
    region.commit_table(region.layout().labels + slot_of(id) * sizeof(Label), sizeof(Label));
  } catch (const Error&) {
    return false;  // The folder is full, and nobody has written this label.
  }
  return read_label(region, slot_of(id), id) == gateway_label;
}

/// Whether a named pool has lost its name, or has only gateways left.
inline bool is_deserted(const Pool& pool) {
  using namespace detail;
  const Attachment& inside = attachment_of(pool);
  const Region& region = inside.region;
  if (region.name().empty()) return false;
  bool has_host = false;
  inside.participants.for_each([&](ParticipantId id) {
    if (has_host || id == inside.participants.self()) return;
    has_host = !is_gateway(region, id) && !inside.participants.probe(id);
  });
  return !has_host || !named_file::has_name(region.file(), region.name());
}

/// Empty while the pool is not there. An unnamed one will never come, so that throws.
inline std::optional<Pool> try_join(const std::string& address) {
  std::optional<Pool> pool =
      address.starts_with("/proc/") ? Pool::open(address) : Pool::try_open(address);
  if (!pool) return pool;
  pool->set_label(gateway_label);
  return is_deserted(*pool) ? std::nullopt : pool;
}

}  // namespace tensorhop::gateway
