// host WORKER: has a worker in any language scale 20,000 tensors, and kills it half-way. The calls
// that it had not answered go to its replacement.

#include <algorithm>
#include <csignal>
#include <deque>
#include <iostream>
#include <tensorhop/client.hpp>
#include <tensorhop/workers.hpp>
namespace hop = tensorhop;
using namespace std::chrono_literals;

constexpr int calls = 20'000;
constexpr int in_flight = 32;

hop::Bundle request_for(const hop::Pool& pool, int index) {
  hop::Tensor x(pool, "x", hop::DType::float32, {4, 16});
  std::ranges::fill(x.data<float>(), static_cast<float>(index));
  return {std::move(x)};
}

bool is_right(const hop::Bundle& reply, int index) {
  const hop::Tensor& y = reply.at("y");
  return y.shape() == hop::Shape{4, 16} &&
         std::ranges::count(y.data<const float>(), static_cast<float>(index) / 2) == 64;
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: host WORKER");
  const auto pool = hop::Pool::create();
  hop::Workers workers(pool, {.command = {argv[1]}, .max_restarts = 1});
  const hop::Client<hop::Bundle, hop::Bundle> scale(pool, "scale");
  const hop::CallOptions options{.timeout = 30s, .retries = 1, .parameters = {{"factor", 0.5}}};

  std::deque<hop::Future<hop::Bundle>> replies;
  int right = 0;
  for (int sent = 0, index = 0; index < calls; ++index) {
    for (; sent < std::min(index + in_flight, calls); ++sent) {
      replies.push_back(scale.submit(request_for(pool, sent), options));
    }
    if (index == calls / 2) kill(workers.status()[0].pid, SIGKILL);
    right += is_right(replies.front().get(), index) ? 1 : 0;
    replies.pop_front();
  }
  std::cout << right << " of " << calls << " replies were right.\n";

  try {
    scale.call(request_for(pool, 0), {.timeout = 30s});
  } catch (const hop::Error& error) {
    if (error.code() != hop::Errc::not_found) throw;
    std::cout << "A call without a factor fails: " << error.what() << '\n';
  }

  workers.stop();
  const hop::WorkerStatus worker = workers.status()[0];
  std::cout << "The worker had " << worker.restarts << " restart, and ended with status "
            << worker.exit_code.value_or(-1) << ".\n"
            << pool.stats().used_bytes << " bytes are left in the pool.\n";
  return right == calls ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "host: " << error.what() << '\n';
  return 1;
}
