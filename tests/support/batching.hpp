#pragma once

// A batcher whose model is the test itself.

#include "support/tensors.hpp"

namespace support::batching {

using Futures = std::vector<hop::Future<hop::Bundle>>;
using Texts = std::vector<std::string>;

struct Desk {
  explicit Desk(hop::BatchOptions options = {})
      : batcher(pool, "front", "model", std::move(options)) {}

  [[nodiscard]] hop::Tensor x(const hop::Shape& shape, std::int32_t first = 0) const {
    return counting(pool, shape, first).renamed("x");
  }

  hop::Call<hop::Bundle, hop::Bundle> next() { return model.try_accept(patience()).value(); }

  /// Answers the next batch with itself, and returns it.
  hop::Bundle echo() {
    auto call = next();
    call.reply(call.request());
    return call.request();
  }

  /// Submits them while the model is busy, so that all are queued before a batch is chosen.
  Futures queue(const std::vector<hop::Bundle>& requests) {
    const std::size_t before = batcher.stats().requests;
    auto first = client.submit({counting(pool, {1})});
    auto busy = next();
    Futures futures;
    for (const hop::Bundle& request : requests) futures.push_back(client.submit(request));
    EXPECT_TRUE(eventually([&] { return batcher.stats().requests > before + requests.size(); }));
    busy.reply({});
    first.wait();
    return futures;
  }

  hop::Pool pool = small_pool();
  hop::Server<hop::Bundle, hop::Bundle> model{pool, "model"};
  hop::Batcher batcher;
  hop::Client<hop::Bundle, hop::Bundle> client{pool, "front"};
};

inline Texts texts_of(const hop::Tensor& tensor) {
  Texts texts;
  for (std::size_t i = 0; i < tensor.size(); ++i) texts.emplace_back(tensor.string_at(i));
  return texts;
}

}  // namespace support::batching
