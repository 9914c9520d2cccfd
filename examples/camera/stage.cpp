// One stage of the pipeline: `stage camera`, `stage detector`, `stage recorder` or `stage preview`.

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "messages.hpp"
using namespace std::chrono_literals;

constexpr std::size_t height = 240;
constexpr std::size_t width = 320;

/// Films a bright dot that moves one pixel in each frame.
[[noreturn]] void film(const hop::Pool& pool) {
  hop::Broadcaster<Frame> frames(pool, "frames");
  for (std::uint64_t number = 0;; ++number) {
    hop::Tensor image(pool, "image", hop::DType::uint8, {height, width});
    std::ranges::fill(image.data<std::uint8_t>(), 0);
    image.data<std::uint8_t>()[number % image.size()] = 255;
    frames.send({getpid(), number, std::move(image)});  // one send, whoever is listening
    std::this_thread::sleep_for(5ms);
  }
}

/// Runs `work` on each frame. If the camera dies, `receive` waits for its restart.
void follow(const hop::Pool& pool, const std::string& name, hop::SubscribeOptions options,
            auto work) {
  hop::Subscriber<Frame> frames(pool, "frames", options);
  hop::Producer<Report> reports(pool, name);
  while (const std::optional<Frame> frame = frames.receive()) {
    const bool right = work(frame->number, frame->image.data<const std::uint8_t>());
    reports.send({frame->camera, getpid(), frames.missed(), right});
  }
  reports.close();
}

int main(int argc, char** argv) {
  const auto pool = hop::Pool::inherit();
  const std::string name = argc == 2 ? argv[1] : "";
  if (name == "camera") film(pool);
  if (name == "detector") {
    follow(pool, name, {.depth = 8}, [](std::uint64_t number, auto pixels) {
      const auto dot = std::ranges::find(pixels, 255) - pixels.begin();
      return std::cmp_equal(dot, number % pixels.size());
    });
  } else if (name == "recorder") {
    std::ofstream tape("/dev/null", std::ios::binary);
    follow(pool, name, {.depth = 64}, [&](std::uint64_t, auto pixels) {
      return tape.write(reinterpret_cast<const char*>(pixels.data()), std::ssize(pixels)).good();
    });
  } else {
    const hop::SubscribeOptions latest{.depth = 1, .when_full = hop::WhenFull::drop_oldest};
    follow(pool, name, latest, [](std::uint64_t number, auto pixels) {
      std::this_thread::sleep_for(40ms);  // A slow screen holds up nobody.
      return pixels[number % pixels.size()] == 255;
    });
  }
}
