#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tensorhop/dtype.hpp>
#include <vector>

namespace tensorhop {

/// What one tensor of a `Bundle` must be like.
struct TensorSpec {
  std::string name{};
  DType dtype = DType::float32;
  /// An extent of -1 allows any.
  std::vector<std::int64_t> shape{};
  /// A message may leave it out.
  bool optional = false;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

struct ServiceOptions {
  /// While this many calls wait for a server, a further one fails with `overloaded`, and a map
  /// waits. 0 is no limit.
  std::size_t max_queue = 0;
  /// The tensors of each request, if requests are `Bundle`s. Empty allows any.
  std::vector<TensorSpec> inputs{};
  /// The same for each reply.
  std::vector<TensorSpec> outputs{};
  /// Its handlers may write several replies to a call. The first item that one writes says so too.
  bool streams = false;
};

/// How `Server::serve_batches` gathers requests.
struct GatherOptions {
  /// The most requests in a batch.
  std::size_t max_size = 32;
  /// After a batch, how long it may wait for the next to become as large.
  std::chrono::nanoseconds max_delay = std::chrono::milliseconds(5);
};

}  // namespace tensorhop
