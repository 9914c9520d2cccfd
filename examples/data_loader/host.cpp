// Takes shuffled batches from three workers in turn, so that their order is the same in every run.
// Then it shows what a stalled worker and a crashed one look like.

#include <iostream>
#include <stdexcept>
#include <tensorhop/tensorhop.hpp>

#include "dataset.hpp"
namespace hop = tensorhop;
using namespace std::chrono_literals;

constexpr std::size_t worker_count = 3;
using Channels = std::vector<hop::Consumer<hop::Bundle>>;

/// Stands for a training step. It checks that these are the epoch's next samples.
void train(const hop::Bundle& batch, const std::vector<std::size_t>& order, std::size_t first) {
  const hop::Tensor& tokens = batch.at("tokens");
  for (std::size_t row = 0; row < batch.at("labels").size(); ++row) {
    const std::size_t sample = order.at(first + row);
    const auto values = tokens.slice(0, std::int64_t(row), std::int64_t(row) + 1);
    const auto found = std::ranges::count(values.data<const std::uint64_t>(), sample + 1);
    if (batch.at("labels").string_at(row) != label_of(sample) ||
        static_cast<std::size_t>(found) != length_of(sample)) {
      throw std::runtime_error("expected " + label_of(sample));
    }
  }
}

struct Outcome {
  std::string how;  // "end", "timeout" or "crash"
  std::size_t samples = 0;
};

Outcome run_epoch(Channels& channels, std::size_t epoch, std::chrono::milliseconds timeout) {
  const std::vector<std::size_t> order = shuffled(epoch);
  std::size_t samples = 0;
  for (std::size_t turn = 0;; ++turn) {
    auto& channel = channels[turn % channels.size()];
    try {
      auto batch = channel.try_receive(timeout);
      if (!batch) return {channel.done() ? "end" : "timeout", samples};
      train(*batch, order, samples);
      samples += batch->at("labels").size();
    } catch (const hop::Error& error) {
      if (error.code() != hop::Errc::peer_lost) throw;
      return {"crash", samples};
    }
  }
}

/// Runs the epochs, up to one that fails. Returns whether each came out as expected.
bool load(const std::string& mode, std::chrono::milliseconds timeout, const Outcome& expected) {
  auto pool = hop::Pool::create();
  std::vector<Channels> channels(epochs);
  for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
    for (std::size_t worker = 0; worker < worker_count; ++worker) {
      // The depth is how many batches a worker makes ahead.
      channels[epoch].push_back({pool, channel_of(epoch, worker), {.depth = 2}});
    }
  }
  hop::Workers workers(pool, {.command = {"./worker", mode}, .count = worker_count});

  for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
    const auto [how, samples] = run_epoch(channels[epoch], epoch, timeout);
    std::cout << mode << ", epoch " << epoch << ": " << samples << " samples, " << how << '\n';
    if (how != expected.how) return false;
    if (how != "end") return true;
    if (samples != expected.samples) return false;
  }
  workers.wait();
  return true;
}

int main() {
  const bool right = load("--keep-last", 30s, {"end", sample_count}) &&
                     load("--drop-last", 30s, {"end", sample_count - sample_count % batch_size}) &&
                     load("--stall", 200ms, {"timeout"}) && load("--crash", 30s, {"crash"});
  if (!right) std::cerr << "That was not the expected outcome.\n";
  return right ? 0 : 1;
}
