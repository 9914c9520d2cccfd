#pragma once

#include <cstring>
#include <tensorhop/tensor.hpp>

#include "protocol/outline.hpp"

/// Raw contents, which are the same over gRPC and over HTTP.
namespace tensorhop::gateway {

/// C++ allows a bool no other values than 0 and 1.
inline void correct_bools(const Tensor& tensor) {
  if (tensor.dtype() != DType::boolean) return;
  for (std::byte& byte : std::span(tensor.raw(), tensor.size())) {
    byte = static_cast<std::byte>(byte != std::byte{0});
  }
}

inline std::vector<std::string_view> split_strings(const TensorOutline& tensor,
                                                   std::string_view raw) {
  std::vector<std::string_view> texts;
  texts.reserve(tensor.count);
  for (std::uint32_t size = 0; texts.size() < tensor.count && raw.size() >= sizeof size;) {
    std::memcpy(&size, raw.data(), sizeof size);
    if (size > raw.size() - sizeof size) break;
    texts.push_back(raw.substr(sizeof size, size));
    raw.remove_prefix(sizeof size + size);
  }
  if (texts.size() != tensor.count || !raw.empty()) {
    tensor.refuse("which does not match its raw contents. Give one string for each element, ",
                  "each after its length in 4 little-endian bytes.");
  }
  return texts;
}

}  // namespace tensorhop::gateway
