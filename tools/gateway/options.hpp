#pragma once

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "net/address.hpp"
#include "protocol/limits.hpp"

namespace tensorhop::gateway {

struct UsageError : std::runtime_error {
  explicit UsageError(std::string_view first, const auto&... rest)
      : runtime_error(text(first, rest...)) {}
};

/// What the command line asks for.
struct Options {
  bool exporting = false;
  std::vector<std::string> names{};
  std::string pool{}, cert{}, key{}, ca{}, server_name{};
  bool tls = false;
  bool insecure = false;
  Address listen{"127.0.0.1", 8001};
  std::vector<Address> from{};
  std::size_t max_message = 256 * mib;
  std::size_t max_memory = 0;
  std::size_t max_calls = 0;
  std::size_t threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
  std::size_t servers = 0;
  std::chrono::seconds stop_timeout{4};  // `Workers` kills after 5
  std::chrono::seconds stall_timeout{60};
};

}  // namespace tensorhop::gateway
