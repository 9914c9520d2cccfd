#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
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

/// The contents of the files for TLS.
struct Pem {
  std::string authorities, chain, key;
};

struct RemoteModel {
  std::string name, version, service;
};

/// What the command line asks for.
struct Options {
  bool exporting = false;
  std::vector<std::string> names{};
  std::vector<RemoteModel> models{};  ///< what an importer's `names` mean
  std::string pool{}, cert{}, key{}, ca{}, server_name{};
  Pem pem{};
  bool tls = false;
  bool insecure = false;
  bool has_plain_url = false;
  Address listen{"127.0.0.1", 8001};
  std::optional<Address> http{};
  std::vector<Address> from{};
  std::size_t max_message = 256 * mib;
  std::size_t max_memory = 0;
  std::size_t max_calls = 0;
  std::size_t max_connections = 4096;
  std::size_t threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
  std::size_t servers = 0;
  std::chrono::seconds stop_timeout{4};  // `Workers` kills after 5
  std::chrono::seconds stall_timeout{60};
};

}  // namespace tensorhop::gateway
