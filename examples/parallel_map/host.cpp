// Embeds batches of texts on three workers that share one copy of the weights, and takes the
// results in the order of the input.

#include <array>
#include <iostream>
#include <numeric>
#include <ranges>
#include <string>

#include "embedded.hpp"

using namespace std::chrono_literals;

constexpr int batch_count = 200;
constexpr int width = 16;

std::array<std::string, 3> texts_of(int batch) {
  const std::string number = std::to_string(batch);
  return {"batch " + number, "a longer text for batch " + number, number};
}

bool is_right(const Embedded& reply, int batch, const hop::Tensor& weights) {
  const auto texts = texts_of(batch);
  if (reply.output.shape() != hop::Shape{texts.size(), texts[1].size(), width}) return false;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    std::string decoded;
    for (std::size_t at = 0; at < texts[1].size(); ++at) {
      const auto id = reply.input_ids.at<const std::int64_t>(row, at);
      if (reply.attention_mask.at<const std::int64_t>(row, at) == 1)
        decoded += static_cast<char>(id);
      for (int k = 0; k < width; ++k) {
        if (reply.output.at<const float>(row, at, k) != weights.at<const float>(id, k))
          return false;
      }
    }
    if (decoded != texts[row]) return false;
  }
  return true;
}

int main() {
  auto pool = hop::Pool::create();
  hop::Tensor weights(pool, "weights", hop::DType::float32, {256, width});
  std::iota(weights.data<float>().begin(), weights.data<float>().end(), 0.0F);
  hop::publish(pool, "weights", weights);

  const auto device_for = [](std::size_t index) {
    return std::map<std::string, std::string>{{"EMBEDDER_DEVICE", std::to_string(index)}};
  };
  hop::Workers workers(pool, {.command = {"./worker"},
                              .count = 3,
                              .max_restarts = 3,
                              .call_timeout = 30s,
                              .environment = device_for});

  // The view is lazy, so a batch is made only when the workers have room for it.
  auto batches = std::views::iota(0, batch_count) | std::views::transform([&](int batch) {
                   return hop::Tensor::from_strings(pool, "texts", texts_of(batch));
                 });

  std::map<int, int> batches_by_device;
  int batch = 0;
  hop::Client<hop::Tensor, Embedded> embedder(pool, "embed");
  for (const Embedded& reply : embedder.map(batches, {.call = {.retries = 2}})) {
    if (!is_right(reply, batch, weights)) break;
    ++batches_by_device[reply.device];
    ++batch;
  }
  if (batch != batch_count) {
    std::cerr << "Batch " << batch << " is wrong or missing.\n";
    return 1;
  }

  for (const auto& [device, count] : batches_by_device) {
    std::cout << "device " << device << " embedded " << count << " batches\n";
  }
  std::cout << "All " << batch << " batches were right and in order.\n";
}
