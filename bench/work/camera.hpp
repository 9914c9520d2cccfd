// A whole job: 1080p frames at 60 a second, to three stages that sleep between them.
//
// A contender has a `Source` with `send(fill)`, and a `Stage` with `receive(use)`. Both callbacks
// take a frame's bytes. iceoryx2/src/camera.rs does the same work.
#pragma once

#include <chrono>
#include <thread>
#include <utility>

#include "frame/case.hpp"
#include "frame/process.hpp"
#include "frame/results.hpp"
#include "work/payload.hpp"

namespace bench::camera {

inline constexpr std::size_t stages = 3;
inline constexpr std::size_t depth = 4;
inline constexpr double period = 1.0 / 60;
inline constexpr Payload pixels{std::size_t{1920} * 1080 * 3, true};
/// The pixels, and then the time at which the last was written.
inline constexpr std::size_t frame_bytes = pixels.bytes + sizeof(double);

/// Answers each count of frames with the CPU time that they took, and what `play` returns.
template <class Play>
void serve_frames(Play play) {
  serve([&](const Numbers& command) {
    const double before = now(CLOCK_PROCESS_CPUTIME_ID);
    const double value = play(static_cast<std::size_t>(command.at(0)));
    return Numbers{now(CLOCK_PROCESS_CPUTIME_ID) - before, value};
  });
}

template <class Source>
void film(Source& source) {
  std::uint64_t stamp = 0;
  serve_frames([&](std::size_t count) {
    const double begin = now();
    for (std::size_t frame = 1; frame <= count; ++frame) {
      std::this_thread::sleep_for(
          std::chrono::duration<double>(begin + static_cast<double>(frame) * period - now()));
      source.send([&](void* bytes) {
        pixels.write(bytes, ++stamp);
        const double time = now();
        std::memcpy(static_cast<char*>(bytes) + pixels.bytes, &time, sizeof time);
      });
    }
    return now() - begin;
  });
}

template <class Stage>
void watch(Stage& stage) {
  std::uint64_t stamp = 0;
  serve_frames([&](std::size_t count) {
    std::vector<double> ages;
    while (ages.size() < count) {
      stage.receive([&](const void* bytes, std::size_t size) {
        require(size == frame_bytes, "a frame has the wrong size");
        double time = 0;
        std::memcpy(&time, static_cast<const char*>(bytes) + pixels.bytes, sizeof time);
        ages.push_back(now() - time);
        require(pixels.read(bytes, pixels.bytes) == ++stamp, "a frame is lost");
      });
    }
    return quantile(ages, 0.5);
  });
}

/// The value is a frame's age as it reaches a stage: the mean of the stages' medians. "cpu" is the
/// CPU time of all four processes for each frame.
class Job : public Session {
 public:
  /// `body(0)` is the source. `shared` lives until all the processes have ended.
  Job(std::size_t frames, std::shared_ptr<void> shared,
      const std::function<void(std::size_t)>& body)
      : frames_(static_cast<double>(frames)), shared_(std::move(shared)) {
    for (std::size_t side = 0; side <= stages; ++side) {
      processes_.emplace_back(Cores::both, [&] { body(side); });
    }
    ask_all(processes_, {std::min(frames_, 2.0 * depth)});
  }

  Reading round() override {
    const std::vector<Numbers> answers = ask_all(processes_, {frames_});
    double cpu = 0;
    double ages = 0;
    for (std::size_t side = 0; side <= stages; ++side) {
      cpu += answers[side].at(0);
      if (side != 0) ages += answers[side].at(1);
    }
    return {ages / stages, {{"cpu", cpu / frames_}}};
  }

 private:
  double frames_;
  std::shared_ptr<void> shared_;
  std::deque<Process> processes_;
};

template <class Contender>
std::unique_ptr<Session> start(std::size_t frames) {
  const auto contender = std::make_shared<Contender>();
  return std::make_unique<Job>(frames, contender, [&](std::size_t side) {
    if (side == 0) {
      typename Contender::Source source(*contender);
      film(source);
    } else {
      typename Contender::Stage stage(*contender);
      watch(stage);
    }
  });
}

}  // namespace bench::camera
