#pragma once

// What the tests of services share.

#include "support/tensors.hpp"

namespace support {

/// The blocks of the library's own that are in use, such as services, slabs and streams' rings.
inline std::size_t system_blocks(const hop::Pool& pool) {
  static_cast<void>(pool.stats());
  const auto& leases = hop::detail::attachment_of(pool).leases;
  return leases.free_lists(hop::detail::Arena::system).state().used_blocks.load();
}

/// Answers each call that waits for this server with its own request, and returns those in order.
inline std::vector<int> echo_waiting(hop::Server<int, int>& server) {
  std::vector<int> requests;
  while (auto call = server.try_accept()) {
    requests.push_back(call->request());
    call->reply(call->request());
  }
  return requests;
}

}  // namespace support
