// Calls a worker, which calls back into the host in the middle of its own call and passes on the
// tensor that it gets.

#include <atomic>
#include <iostream>
#include <map>
#include <string>
#include <tensorhop/tensorhop.hpp>
#include <thread>
namespace hop = tensorhop;
using namespace std::chrono_literals;

constexpr std::size_t most_boxes = 100;

/// Stands for a model that writes boxes (x, y, width, height), and only then knows how many.
int run_detector(const std::string& picture, float* out) {
  const std::map<std::string, int> known{{"street", 3}, {"fog", 0}};
  if (!known.contains(picture)) throw hop::Error(hop::Errc::not_found, "no picture " + picture);
  for (int box = 0; box < known.at(picture); ++box) {
    for (const int value : {10 * box, 0, box + 1, 5}) *out++ = static_cast<float>(value);
  }
  return known.at(picture);
}

int main() {
  auto pool = hop::Pool::create();
  std::atomic<const std::byte*> written_at = nullptr;

  const auto detect = [&](const std::string& picture) {
    hop::Buffer room = pool.allocate(most_boxes * 4 * sizeof(float));
    written_at = room.data();
    const int found = run_detector(picture, reinterpret_cast<float*>(room.data()));
    return hop::Tensor("boxes", hop::DType::float32, {found, 4}, std::move(room));
  };

  // The main thread will be waiting for the worker, so another one serves.
  hop::Server<std::string, hop::Tensor> detector(pool, "detect");
  std::jthread serving([&](const std::stop_token& stop) { detector.serve(detect, stop); });

  hop::Workers workers(pool, {.command = {"./worker"}});
  hop::Client<std::string, hop::Bundle> measure(pool, "measure");
  hop::Bundle street = measure.call("street", {.timeout = 30s});

  const bool same_bytes = street.at("boxes").raw() == written_at;
  std::cout << "street: " << street.at("boxes") << (same_bytes ? ", not copied, " : ", copied, ")
            << street.at("areas") << '\n';
  bool right = same_bytes && street.at("areas").at<const float>(2) == 15;

  hop::Future<hop::Bundle> foggy = measure.submit("fog");
  hop::Future<hop::Bundle> missing = measure.submit("moon");
  hop::Bundle fog = foggy.get();

  std::cout << "fog: " << fog.at("boxes") << ", " << fog.at("areas") << '\n';
  right = right && fog.at("boxes").shape() == hop::Shape{0, 4} && fog.at("areas").size() == 0;

  try {
    std::cout << "moon: " << missing.get().at("boxes") << '\n';
    right = false;
  } catch (const hop::Error& error) {
    if (!error.is_remote()) throw;  // a timeout, say, or a dead worker
    std::cout << error.code().message() << ": " << error.what() << '\n';
    right = right && error.code() == hop::Errc::not_found;
  }

  if (!right) std::cerr << "A result was wrong.\n";
  return right ? 0 : 1;
}
