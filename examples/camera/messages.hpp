#pragma once

#include <cstdint>
#include <tensorhop/tensorhop.hpp>
#include <tuple>
namespace hop = tensorhop;

struct Frame {
  std::int32_t camera = 0;  // the pid of the process that took it
  std::uint64_t number = 0;
  hop::Tensor image;

  static auto fields(auto& self) { return std::tie(self.camera, self.number, self.image); }
};

/// What a stage tells the host about one frame.
struct Report {
  std::int32_t camera = 0;
  std::int32_t stage = 0;  // its pid
  std::uint64_t missed = 0;
  bool right = false;

  static auto fields(auto& self) {
    return std::tie(self.camera, self.stage, self.missed, self.right);
  }
};
