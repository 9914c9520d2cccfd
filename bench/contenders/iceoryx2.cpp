// iceoryx2: each side becomes the Rust program in bench/iceoryx2, which takes the same commands.
#include <unistd.h>

#include "contenders/contenders.hpp"
#include "frame/process.hpp"
#include "frame/scratch.hpp"
#include "work/camera.hpp"
#include "work/traffic.hpp"

namespace bench {
namespace {

std::string pattern_name(Pattern pattern) {
  if (pattern == Pattern::round_trip) return "round_trip";
  if (pattern == Pattern::tail) return "tail";
  require(pattern == Pattern::stream || pattern == Pattern::once, "no such pattern in iceoryx2");
  return "stream";
}

}  // namespace

std::string iceoryx2_missing() {
  if (access(BENCH_ICEORYX2_PROGRAM, X_OK) == 0) return {};
  return "its program was not built, which takes cargo 1.89 or later, libclang and crates.io";
}

std::unique_ptr<Session> start_iceoryx2(const Traffic& traffic) {
  const std::string prefix = unique_name();
  const std::shared_ptr<void> segments(nullptr, [prefix](void* /*none*/) { remove_shm(prefix); });
  return start_traffic(traffic, segments, [&](Role role) {
    exec({BENCH_ICEORYX2_PROGRAM, scratch_folder() + "/" + prefix, prefix,
          pattern_name(traffic.pattern), std::to_string(role.side), std::to_string(traffic.bytes),
          std::to_string(traffic.depth()), std::to_string(traffic.subscribers)});
  });
}

std::unique_ptr<Session> start_iceoryx2_camera(std::size_t frames) {
  const std::string prefix = unique_name();
  const std::shared_ptr<void> segments(nullptr, [prefix](void* /*none*/) { remove_shm(prefix); });
  return std::make_unique<camera::Job>(frames, segments, [&](std::size_t side) {
    // With a folder of its own, the path of a listener's socket would be too long.
    exec({BENCH_ICEORYX2_PROGRAM, scratch_folder(), prefix, "camera", std::to_string(side),
          std::to_string(camera::pixels.bytes), std::to_string(camera::depth),
          std::to_string(camera::stages)});
  });
}

}  // namespace bench
