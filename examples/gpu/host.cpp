// Puts an image on the GPU, and has a worker process crop it there.

#include <exception>
#include <iostream>
#include <numeric>
#include <tensorhop/cuda.hpp>
#include <tensorhop/tensorhop.hpp>
namespace hop = tensorhop;

int main() try {
  auto pool = hop::Pool::create({.capacity = 16 << 20});
  hop::cuda::reserve(pool, 64 << 20);
  hop::cuda::pin(pool);

  hop::Producer<hop::Tensor> images(pool, "images");
  hop::Consumer<hop::Tensor> crops(pool, "crops");
  hop::Workers workers(pool, {.command = {"./worker"}});

  hop::Tensor image(pool, "image", hop::DType::float32, {256, 256});
  std::iota(image.data<float>().begin(), image.data<float>().end(), 0.0F);
  images.send(hop::cuda::to_device(image));
  images.close();

  while (auto crop = crops.receive()) {
    std::cout << *crop << " starts with " << hop::cuda::to_host(*crop).at<const float>(0, 0)
              << '\n';
  }
  workers.wait();
} catch (const std::exception& error) {
  std::cerr << "host: " << error.what() << '\n';
  return 1;
}
