#pragma once

// The invariant checker. It reads a pool's structures as plain data and calls none of the
// library's logic, so that a fault in repair cannot hide itself. It throws at the first violation.

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <tensorhop/channel.hpp>
#include <vector>

namespace crash {

namespace hop = tensorhop;

struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

/// What holds between any two steps, before any repair. No other process may be running.
void check_between_steps(const hop::Pool& pool);

/// Reclaims from the dead, and then checks everything. No other process may be in an operation.
void check_at_rest(const hop::Pool& pool);

/// The same for a pool whose last user holds nothing: all of its capacity must be free.
void check_empty(const hop::Pool& pool);

/// The participants that both the pool and the kernel hold to be alive.
std::vector<std::uint64_t> attached(const hop::Pool& pool);

hop::detail::Header& header_of(const hop::Pool& pool);
hop::detail::RingState& ring_of(const hop::Pool& pool, std::string_view channel);

}  // namespace crash
