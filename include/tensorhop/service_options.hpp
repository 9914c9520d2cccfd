#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tensorhop/dtype.hpp>
#include <vector>

namespace tensorhop {

/// What one tensor of a `Bundle` must be like.
struct TensorSpec {
  /// The tensor's name in the bundle.
  std::string name{};
  /// The type of its elements.
  DType dtype = DType::float32;
  /// Its extents, where -1 allows any.
  std::vector<std::int64_t> shape{};
  /// Whether a message may leave it out.
  bool optional = false;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// The options of a service, as a `Server` gives them.
struct ServiceOptions {
  /// While this many calls wait for a server, a further one fails with `overloaded`, and a map
  /// waits. 0 is no limit.
  std::size_t max_queue = 0;
  /// The tensors of each request, if requests are `Bundle`s. Empty allows any.
  std::vector<TensorSpec> inputs{};
  /// The same for each reply.
  std::vector<TensorSpec> outputs{};
  /// Whether its handlers may write several replies to a call, which the gateway tells its clients.
  /// The first item that one writes sets it too.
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

#endif  // C++20
