// Two pools stand for two machines. Each has two workers, and a client in one uses all four.
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <tensorhop/tensorhop.hpp>
#include <thread>

namespace hop = tensorhop;
using namespace std::chrono_literals;

namespace {

// The model takes 20 ms to square a number, and says where it ran.
void work(const std::string& machine) {
  const hop::Pool pool = hop::Pool::inherit();
  hop::Server<hop::Bundle, hop::Bundle>(pool, "square").serve([&](const hop::Bundle& request) {
    std::this_thread::sleep_for(20ms);
    const hop::Tensor y(pool, "y", hop::DType::int64, {1});
    y.at<std::int64_t>(0) =
        request.at("x").at<const std::int64_t>(0) * request.at("x").at<const std::int64_t>(0);
    return hop::Bundle{y, hop::Tensor::from_strings(pool, "machine", {machine})};
  });
}

// The client knows nothing of gateways.
void run_job(const hop::Pool& pool) {
  std::vector<hop::Bundle> requests;
  for (std::int64_t x = 0; x < 200; ++x) {
    requests.push_back({hop::Tensor::from_memory(pool, "x", hop::DType::int64, {1}, &x)});
  }
  const auto start = std::chrono::steady_clock::now();
  std::map<std::string, int> answers;
  std::int64_t x = 0;
  const hop::Client<hop::Bundle, hop::Bundle> square(pool, "square");
  for (const hop::Bundle& reply : square.map(requests, {.call = {.timeout = 60s, .retries = 2}})) {
    if (reply.at("y").at<const std::int64_t>(0) != x * x)
      throw std::runtime_error("a wrong square");
    ++answers[std::string(reply.at("machine").string_at(0))];
    ++x;
  }
  std::cout << "  " << x << " calls in " << (std::chrono::steady_clock::now() - start) / 1ms
            << " ms";
  for (const auto& [machine, count] : answers)
    std::cout << ", " << count << " answered " << machine;
  std::cout << std::endl;
}

void host() {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  const hop::Pool here = hop::Pool::create();
  const hop::Pool there = hop::Pool::create();
  const hop::Workers near(here, {.command = {self, "here"}, .count = 2});
  const hop::Workers far(there, {.command = {self, "there"}, .count = 2});
  std::cout << "One machine, with two workers:\n";
  run_job(here);

  // The gateway takes a free port, and has printed it by the time that it is ready.
  std::string log = std::filesystem::temp_directory_path() / "tensorhop-gateway-XXXXXX";
  close(mkstemp(log.data()));
  const hop::Workers exporter(there, {.command = {"sh", "-c", R"(exec "$@" >"$0")", log, GATEWAY,
                                                  "export", "--listen", "127.0.0.1:0", "square"}});
  std::string address;
  std::ifstream(log) >> address >> address >> address;
  std::filesystem::remove(log);
  std::cout << "A second machine joins:\n"
            << "  there$ tensorhop-gateway export --listen " << address << " square\n"
            << "  here$  tensorhop-gateway import --from " << address << " square" << std::endl;
  hop::Workers importer(here, {.command = {GATEWAY, "import", "--from", address, "square"}});
  run_job(here);
}

}  // namespace

int main(int argc, char** argv) try {
  argc == 2 ? work(argv[1]) : host();
} catch (const std::exception& error) {
  std::cerr << "demo: " << error.what() << '\n';
  return 1;
}
