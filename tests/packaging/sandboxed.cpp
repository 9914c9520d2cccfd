// What a sandbox is most likely to get wrong: a named pool, a death, the count of memory, trim, and
// the descriptor of a wait set.

#include <poll.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <tensorhop/channel.hpp>
#include <tensorhop/tensor.hpp>
#include <tensorhop/wait_set.hpp>

namespace hop = tensorhop;

namespace {

constexpr std::size_t mib = 1 << 20;

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string("it is not so that ") + what);
}

bool loses_its_peer(hop::Consumer<hop::Tensor>& in) {
  try {
    static_cast<void>(in.try_receive(std::chrono::seconds(20)));
  } catch (const hop::Error& error) {
    return error.code() == hop::Errc::peer_lost;
  }
  return false;
}

void use_a_named_pool() {
  const auto pool = hop::Pool::create("vision", {.capacity = 64 * mib});
  require(pool.stats().committed_bytes < mib, "an empty pool is small");
  hop::Consumer<hop::Tensor> in(pool, "frames");
  const pid_t peer = fork();
  if (peer == 0) {
    const auto own = hop::Pool::open("vision");
    hop::Producer<hop::Tensor> out(own, "frames");
    const hop::Buffer held = own.allocate(8 * mib, 2 * mib);
    const hop::Tensor frame(own, "frame", hop::DType::int32, {1});
    frame.at<int>(0) = 7;
    out.send(frame);
    for (;;) pause();
  }
  const hop::Tensor frame = in.try_receive(std::chrono::seconds(20)).value_or(hop::Tensor());
  require(!in.try_receive(std::chrono::milliseconds(200)), "a quiet peer is alive");
  require(peer > 0 && kill(peer, SIGKILL) == 0 && loses_its_peer(in), "a death is seen");
  waitpid(peer, nullptr, 0);
  require(frame.at<const int>(0) == 7 && pool.stats().buffers == 1, "only the frame is left");

  const std::size_t before = pool.stats().committed_bytes;
  const std::size_t trimmed = pool.trim();
  require(before >= 8 * mib && before < 16 * mib, "the used memory is counted");
  require(pool.stats().committed_bytes == before - trimmed, "trim tells what it gave back");
}

void poll_a_wait_set() {
  const auto pool = hop::Pool::create();
  hop::Producer<int> out(pool, "numbers");
  hop::Consumer<int> in(pool, "numbers");
  hop::WaitSet sources(pool);
  sources.add(in, 1);
  pollfd watched{.fd = sources.fd(), .events = POLLIN, .revents = 0};
  for (int number = 0; number < 3; ++number) {
    require(sources.try_wait().empty() && poll(&watched, 1, 0) == 0, "an idle set is quiet");
    out.send(number);
    require(poll(&watched, 1, 20'000) == 1 && in.receive() == number, "a send wakes the set");
  }
}

}  // namespace

int main() try {
  use_a_named_pool();
  poll_a_wait_set();
  require(hop::detail::names_in("/dev/shm").size() == 2, "nothing is left in /dev/shm");
  std::cout << "all is well\n";
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
