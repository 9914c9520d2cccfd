// Has two workers measure video frames, and takes their answers in the order of the frames.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <ranges>
#include <tensorhop/tensorhop.hpp>
namespace hop = tensorhop;

int main() {
  auto pool = hop::Pool::create();
  hop::Workers workers(pool, {.command = {"./worker"}, .count = 2, .max_restarts = 3});
  hop::Client<hop::Tensor, double> brightness(pool, "brightness");

  const auto film = [&](int number) {
    hop::Tensor frame(pool, "frame", hop::DType::uint8, {720, 1280, 3});
    std::ranges::fill(frame.data<std::uint8_t>(), std::uint8_t(number));
    return frame;
  };
  auto frames = std::views::iota(0, 4) | std::views::transform(film);
  for (const double mean : brightness.map(frames, {.call = {.retries = 1}})) {
    std::cout << mean << '\n';
  }
}
