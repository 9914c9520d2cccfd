// Answers each frame with its mean brightness.

#include <cstdint>
#include <numeric>
#include <tensorhop/tensorhop.hpp>
namespace hop = tensorhop;

int main() {
  hop::Server<hop::Tensor, double> server(hop::Pool::inherit(), "brightness");
  server.serve([](const hop::Tensor& frame) {
    const auto pixels = frame.data<const std::uint8_t>();
    return std::accumulate(pixels.begin(), pixels.end(), 0.0) / double(pixels.size());
  });
}
