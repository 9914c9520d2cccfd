#pragma once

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
};

}  // namespace tensorhop
