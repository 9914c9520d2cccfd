// The code that the guide quotes, a function for each section. Both ends of every channel are in
// this one process, to keep it short. examples/python/tour.py is its twin.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <numeric>
#include <span>
#include <stop_token>
#include <tensorhop/tensorhop.hpp>
#include <tuple>

namespace hop = tensorhop;
using namespace std::chrono_literals;

template <>
struct tensorhop::MessageTraits<timespec> {
  static auto fields(auto& self) { return std::tie(self.tv_sec, self.tv_nsec); }
};
static_assert(hop::Message<timespec>);

namespace {

void views(const hop::Pool& pool) {
  hop::Tensor grid(pool, "grid", hop::DType::float32, {4, 6});
  std::span<float> values = grid.data<float>();
  std::iota(values.begin(), values.end(), 0.0F);

  hop::Tensor rows = grid.slice(0, 1, 3);      // rows 1 and 2, in the same bytes
  hop::Tensor columns = rows.transpose(0, 1);  // still the same bytes
  hop::Tensor packed = columns.contiguous();   // a copy, since the strides demand one
  std::cout << columns << ' ' << packed.at<const float>(5, 0) << '\n';  // grid float32[6, 2] 11
}

void shape_comes_later(const hop::Pool& pool) {
  hop::Buffer buffer = pool.allocate(4096);
  std::fill_n(buffer.data(), 300, std::byte{7});  // say, what a decoder turned out to write
  hop::Tensor pixels("pixels", hop::DType::uint8, {10, 10, 3}, buffer);
  std::cout << pixels << '\n';
}

void bundles(const hop::Pool& pool) {
  hop::Bundle batch{hop::Tensor::from_strings(pool, "text", {"a cat", "a dog"}),
                    hop::Tensor(pool, "ids", hop::DType::int64, {2, 128})};
  std::cout << batch.at("text").string_at(1) << '\n';  // a dog
}

struct Embedded {
  std::int64_t index = 0;
  hop::Tensor embedding{};

  static auto fields(auto& self) { return std::tie(self.index, self.embedding); }
};

void messages(const hop::Pool& pool) {
  hop::Producer<Embedded> out(pool, "embedded", {.depth = 8});
  out.send({.index = 42, .embedding = hop::Tensor(pool, "embedding", hop::DType::float32, {384})});
  out.close();

  hop::Consumer<Embedded> in(pool, "embedded");
  while (auto item = in.receive()) std::cout << item->index << ' ' << item->embedding << '\n';
}

void fan_out(const hop::Pool& pool) {
  hop::Producer<hop::Tensor> detector(pool, "detector");
  hop::Producer<hop::Tensor> recorder(pool, "recorder");
  hop::Tensor frame(pool, "frame", hop::DType::uint8, {720, 1280, 3});

  detector.send(frame);             // shares: `frame` is still ours, and now read-only
  recorder.send(std::move(frame));  // so the recorder gets it read-only too

  auto first = hop::Consumer<hop::Tensor>(pool, "detector").receive();
  const auto second = hop::Consumer<hop::Tensor>(pool, "recorder").receive();
  std::cout << (first.value().raw() == second.value().raw() ? "one copy\n" : "two copies\n");

  hop::Tensor& image = first.value();
  image.make_writable();  // a copy, since the recorder holds it too
  std::ranges::fill(image.data<std::uint8_t>(), 0);
}

void poll(hop::Consumer<int>& scores, const std::stop_token& stop) {
  try {
    if (auto score = scores.try_receive({100ms, stop})) {
      std::cout << "got " << *score << '\n';
    } else if (scores.done()) {
      std::cout << "the stream has ended\n";
    } else {
      std::cout << "nothing yet\n";  // the time ran out, or `stop` was requested
    }
  } catch (const hop::Error& error) {
    if (error.code() != hop::Errc::peer_lost) throw;
    std::cout << "the producer left without closing\n";
  }
}

void endings(const hop::Pool& pool) {
  const std::stop_source source;
  hop::Consumer<int> scores(pool, "scores");
  poll(scores, source.get_token());
  hop::Producer<int>(pool, "scores").send(7);
  poll(scores, source.get_token());
  poll(scores, source.get_token());
  hop::Producer<int>(pool, "scores").close();
  poll(scores, source.get_token());
}

void two_producers(const hop::Pool& pool) {
  for (int worker = 0; worker < 2; ++worker) {
    hop::Producer<int> results(pool, "results", {.producers = 2});
    results.send(worker);
    results.close();
  }
  hop::Consumer<int> results(pool, "results");
  while (auto result = results.receive()) std::cout << "from worker " << *result << '\n';
}

void weights(const hop::Pool& pool) {
  hop::Tensor loaded(pool, "weights", hop::DType::float32, {384, 384});
  std::ranges::fill(loaded.data<float>(), 0.5F);
  hop::publish(pool, "encoder", loaded);

  auto shared = hop::lookup<hop::Tensor>(pool, "encoder");  // in any process of the pool
  std::cout << shared.data<const float>()[0] << '\n';       // data<float>() would throw
}

void caching(const hop::Pool& pool) {
  hop::Cache<hop::Tensor> cache(pool, "embeddings", {.capacity = 16 << 20, .ttl = 10min});
  hop::Tensor vector = cache.find_or_compute("a dog", [&] {
    hop::Tensor fresh(pool, "vector", hop::DType::float32, {384});
    std::ranges::fill(fresh.data<float>(), 0.25F);
    return fresh;
  });
  if (const auto again = cache.find("a dog"); again && again->raw() == vector.raw()) {
    std::cout << "cached " << vector.data<const float>()[0] << '\n';
  }
}

void at_a_path(const std::string& path) {
  auto pool = hop::Pool::open_or_create(path, {.capacity = 256 << 20, .mode = 0660});
  std::cout << pool.stats().participants << " at the path\n";
}

}  // namespace

int main() {
  auto pool = hop::Pool::create({.capacity = 64 << 20, .allocate_timeout = 2s});
  views(pool);
  shape_comes_later(pool);
  bundles(pool);
  messages(pool);
  fan_out(pool);
  endings(pool);
  two_producers(pool);
  weights(pool);
  caching(pool);
  at_a_path("/dev/shm/tour-" + std::to_string(getpid()));
}
