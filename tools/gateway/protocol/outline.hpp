#pragma once

#include <optional>
#include <tensorhop/call_options.hpp>
#include <tensorhop/shape.hpp>
#include <vector>

#include "protocol/datatypes.hpp"
#include "protocol/limits.hpp"
#include "protocol/response_parameters.hpp"

/// What the first pass over an inference request or response finds, in protobuf or in JSON. It
/// takes memory that the limits bound, whatever the message says. The second pass copies the
/// elements into the pool.
namespace tensorhop::gateway {

struct Extent {
  int begin = 0;
  int end = 0;

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(end - begin); }
};

/// Adds to a list that has an item for each tensor.
template <class Item>
Item& add_tensor(std::vector<Item>& items) {
  if (items.size() == max_tensors) {
    refuse(Errc::limit_exceeded, "the message has more than ", max_tensors,
           " tensors. Stack some of them, or make several calls.");
  }
  return items.emplace_back();
}

struct TensorOutline {
  std::string name;
  const Datatype* type = nullptr;
  Shape shape;
  std::size_t count = 0;               ///< of elements, by the shape
  bool raw = false;                    ///< Its elements are bytes, as in memory.
  Extent place;                        ///< of its raw contents, or of what else holds its elements
  std::array<std::size_t, 9> typed{};  ///< elements in each field of its typed contents

  [[nodiscard]] bool has_strings() const { return type->dtype == DType::string; }

  [[nodiscard]] std::size_t pool_bytes() const {
    return count * size_of(type->dtype) + (has_strings() ? place.size() : 0);
  }

  void add_axis(std::int64_t extent) {
    if (shape.size() == max_axes) {
      gateway::refuse(Errc::limit_exceeded, "tensor \"", name, "\" has more than ", max_axes,
                      " axes. Merge some of them.");
    }
    shape.push_back(extent);
  }

  /// For when it has its name and all its axes.
  void set_type(std::string_view datatype) {
    type = &datatype_named(datatype, name);
    count = 1;
    for (const std::int64_t extent : shape) {
      if (extent < 0) refuse("with a negative extent. Give the real one.");
      // It saturates above what a message can hold, and a later 0 still makes it 0.
      constexpr std::size_t beyond = std::size_t{1} << 31;
      count = std::min(count * std::min(static_cast<std::size_t>(extent), beyond), beyond);
    }
  }

  void set_raw(Extent contents) {
    raw = true;
    place = contents;
    if (has_strings() ? place.size() < 4 * count : place.size() != pool_bytes()) {
      refuse("which does not match its ", place.size(),
             " bytes of raw contents. Correct the shape or the datatype.");
    }
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    gateway::refuse(Errc::invalid_argument, "tensor \"", name, "\" is ", type->name, shape, ", ",
                    parts...);
  }
};

struct WantedOutput {
  std::string name;
  std::optional<bool> binary;  ///< over HTTP
};

struct Outline {
  std::string model, version, id;
  std::vector<TensorOutline> tensors;
  std::size_t pool_bytes = 0;

  // Of a request:
  std::vector<WantedOutput> outputs;  ///< none means all
  CallOptions options;
  std::size_t parameter_bytes = 0;
  bool wants_empty_final = false;
  bool wants_binary = false;

  // Of a response:
  ResponseParameters parameters;

  // Of a stream's response:
  bool is_final = false;
  std::string error, label;

  /// Ends the first pass.
  void add_up() {
    std::size_t strings = 0;
    for (const TensorOutline& tensor : tensors) {
      if (tensor.has_strings()) strings += tensor.count;
      pool_bytes += tensor.pool_bytes();
    }
    if (strings > max_strings) {
      refuse(Errc::limit_exceeded, "the message has ", strings, " strings, and the limit is ",
             max_strings, ". Make several calls.");
    }
  }
};

}  // namespace tensorhop::gateway
