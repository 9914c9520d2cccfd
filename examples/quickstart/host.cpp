// Sends an image to a worker process, and prints what comes back.

#include <algorithm>
#include <iostream>
#include <tensorhop/tensorhop.hpp>
namespace hop = tensorhop;

int main() {
  auto pool = hop::Pool::create();
  hop::Producer<hop::Tensor> images(pool, "images");
  hop::Consumer<hop::Tensor> results(pool, "results");
  hop::Workers workers(pool, {.command = {"./worker"}});

  hop::Tensor image(pool, "image", hop::DType::float32, {3, 224, 224});
  std::ranges::fill(image.data<float>(), 51.0F);
  images.send(std::move(image));
  images.close();

  while (auto result = results.receive()) {
    std::cout << *result << " starts with " << result->at<const float>(0, 0, 0) << '\n';
  }
  workers.wait();
}
