#pragma once

#include <string>
#include <tensorhop/pool.hpp>

namespace tensorhop::gateway {

/// What `tensorhop show --prometheus` prints.
std::string metrics_of(const Pool& pool);

}  // namespace tensorhop::gateway
