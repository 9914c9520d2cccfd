// The code that the guide quotes for calls and services. Each server is a thread of this process,
// to keep it short; it behaves the same in a worker. examples/python/services.py is its twin.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <stop_token>
#include <string>
#include <tensorhop/tensorhop.hpp>
#include <thread>
#include <vector>

namespace hop = tensorhop;
using namespace std::chrono_literals;

namespace {

void calls(const hop::Pool& pool) {
  hop::Server<std::string, std::string> server(pool, "greet");
  const auto greet = [](const std::string& name) { return "hello " + name; };
  const std::jthread serving([&](const std::stop_token& stop) { server.serve(greet, stop); });

  hop::Client<std::string, std::string> client(pool, "greet");
  std::cout << client.call("cat", {.timeout = 30s}) << '\n';
  hop::Future<std::string> future = client.submit("dog");
  std::cout << future.get() << '\n';
}

void count_up(hop::Call<int, int> call) {
  for (int number = 0; number < call.request(); ++number) call.write(number);
  call.finish();
}

void streams(const hop::Pool& pool) {
  hop::Server<int, int> server(pool, "count");
  const std::jthread serving([&](const std::stop_token& stop) { server.serve(count_up, stop); });

  hop::Client<int, int> client(pool, "count");
  for (const int number : client.stream(3)) std::cout << number << '\n';
}

void batches(const hop::Pool& pool) {
  hop::Server<std::string, std::string> server(pool, "shout");
  const std::jthread serving([&](const std::stop_token& stop) {
    const auto shout = [](std::vector<std::string> texts, const hop::Parameters& parameters) {
      for (std::string& text : texts) text += std::get<std::string>(parameters.at("mark"));
      return texts;
    };
    server.serve_batches(shout, {.max_size = 16}, stop);
  });

  hop::Client<std::string, std::string> client(pool, "shout");
  std::cout << client.call("hello", {.parameters = {{"mark", "!"}}, .trace = "request 7"}) << '\n';
}

void signature(const hop::Pool& pool) {
  const hop::Server<hop::Bundle, hop::Bundle> server(
      pool, "model", {.max_queue = 100, .inputs = {{"x", hop::DType::float32, {-1, 4}}}});
  std::cout << hop::Client<hop::Bundle, hop::Bundle>(pool, "model").inputs().at(0).name << '\n';
}

}  // namespace

int main() {
  const auto pool = hop::Pool::create();
  calls(pool);
  streams(pool);
  batches(pool);
  signature(pool);
}
