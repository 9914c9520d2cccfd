#pragma once

#include <tensorhop/buffer.hpp>

namespace tensorhop::detail {

/// A process may have several holds on a buffer whose rows were dealt out. An address does not tell
/// which of them has the `right` rows, and so who may write there.
enum class Rows : bool { any, right };

/// The buffer that this process holds at `pointer`; or an empty one.
inline Buffer find_buffer(Attachment& pool, const void* pointer, Rows rows) {
  const AttachmentRef mapper(pool.find_mapper(pointer));
  Buffer found;
  if (!mapper) return found;
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  bool in_doubt = false;
  const auto is_sure = [&] {
    return found && (rows == Rows::any || !Access::hold(found)->sharing.has(sharing::dealt));
  };
  mapper->search(address, [&](Hold& hold) {
    const std::uintptr_t offset = address - reinterpret_cast<std::uintptr_t>(hold.data);
    if (offset >= std::max<std::size_t>(hold.size, 1) || is_sure()) return is_sure();
    if (hold.sharing.has(sharing::gone)) return false;
    if (found) {
      in_doubt = in_doubt || (&hold != Access::hold(found) && hold.holders() != 0);
    } else if (hold.join()) {
      Access::adopt(found, &hold);
    }
    return in_doubt || is_sure();
  });
  return in_doubt ? Buffer() : found;
}

}  // namespace tensorhop::detail
