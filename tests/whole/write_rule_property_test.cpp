// Random programs over every route, beside a model in which whatever is sent is a value.

#include <memory>
#include <random>

#include "support/tensors.hpp"

namespace write_rule_property_test {

using namespace support;
using hop::Bundle;
using hop::Tensor;

enum class Route : std::uint8_t {
  channel,
  long_message,
  request,
  reply,
  stream,
  batcher,
  retried,  // From here on, the library keeps the message.
  to_all,
  topic,
  publication,
  cache,
  count
};

/// Carries a tensor from a sender to a receiver, both in this process.
struct Routes {
  using Long = std::pair<std::string, std::vector<Tensor>>;

  Tensor carry(Route route, Tensor& tensor, bool moved) {
    const auto given = [&] { return moved ? std::move(tensor) : tensor; };
    switch (route) {
      case Route::channel:
        moved ? out.send(std::move(tensor)) : out.send(tensor);
        return in.receive().value();
      case Route::long_message: {
        Long message{std::string(1000, 'x'), {}};
        message.second.push_back(given());
        long_out.send(std::move(message));
        return long_in.receive().value().second.at(0);
      }
      case Route::request:
      case Route::retried: {
        const auto future = client.submit(given(), {.retries = route == Route::retried ? 1U : 0U});
        return server.accept().value().request();
      }
      case Route::to_all: {
        const auto futures = client.submit_to_all(given());
        return server.accept().value().request();
      }
      case Route::reply: {
        auto future = client.submit({});
        server.accept().value().reply(given());
        return future.get();
      }
      case Route::stream: {
        auto stream = client.stream({});
        auto call = server.accept().value();
        call.write(given());
        return stream.receive().value();
      }
      case Route::batcher: {
        auto future = front.submit({given()});
        auto call = model.accept().value();
        Bundle request = std::move(call.request());
        call.reply(std::move(request));
        return future.get().at("counting");
      }
      case Route::topic:
        moved ? broadcaster.send(std::move(tensor)) : broadcaster.send(tensor);
        return subscriber.receive().value();
      case Route::publication:
        hop::publish(pool, "latest", given());
        return hop::lookup<Tensor>(pool, "latest");
      default:
        cache.put("latest", given());
        return cache.find("latest").value();
    }
  }

  hop::Pool pool = small_pool();
  hop::Producer<Tensor> out{pool, "one"};
  hop::Consumer<Tensor> in{pool, "one"};
  hop::Producer<Long> long_out{pool, "long"};
  hop::Consumer<Long> long_in{pool, "long"};
  hop::Server<Tensor, Tensor> server{pool, "service"};
  hop::Client<Tensor, Tensor> client{pool, "service"};
  hop::Server<Bundle, Bundle> model{pool, "model"};
  hop::Batcher batcher{pool, "front", "model"};
  hop::Client<Bundle, Bundle> front{pool, "front"};
  hop::Broadcaster<Tensor> broadcaster{pool, "topic"};
  hop::Subscriber<Tensor> subscriber{pool, "topic"};
  hop::Cache<Tensor> cache{pool, "cache"};
};

/// What one party has of a buffer. Only `share_writable` lets two parties have the same cells.
struct Holding {
  std::shared_ptr<Values> cells;
  bool frozen = false;
  bool open = false;
};

struct Variable {
  [[nodiscard]] Values expected() const {
    const auto begin = holding->cells->begin() + first;
    return {begin, begin + tensor.shape()[0]};
  }
  [[nodiscard]] bool may_write() const { return writable && (holding->open || !holding->frozen); }

  Tensor tensor;
  std::shared_ptr<Holding> holding;
  std::int64_t first = 0;
  bool writable = true;
};

Variable own(Tensor tensor, Values values) {
  return {std::move(tensor),
          std::make_shared<Holding>(Holding{std::make_shared<Values>(std::move(values))})};
}

class Program {
 public:
  Program(Routes& routes, unsigned seed) : routes_(&routes), random_(seed) {}

  void step() {
    if (variables_.size() < 2 || below(12) == 0) {
      const std::int32_t first = next_ += 10;
      Tensor fresh = counting(routes_->pool, {4}, first);
      variables_.push_back(own(std::move(fresh), {first, first + 1, first + 2, first + 3}));
      return;
    }
    std::swap(variables_[below(variables_.size())], variables_.back());
    const std::size_t choice = below(20);
    if (choice < 6) {
      send(static_cast<Route>(below(static_cast<std::size_t>(Route::count))), below(3) != 0);
    } else if (choice < 11) {
      write(variables_.back());
    } else if (choice < 14) {
      view();
    } else if (choice < 16) {
      make_writable(variables_.back());
    } else if (choice < 17) {
      share_writable(variables_.back());
    } else {
      variables_.pop_back();
    }
  }

  void check() const {
    for (const Variable& each : variables_) {
      ASSERT_EQ(values_of(each.tensor), each.expected());
      ASSERT_EQ(each.tensor.writable(), each.may_write());
    }
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  void send(Route route, bool moved) {
    Variable& sent = variables_.back();
    const std::byte* address = sent.tensor.raw();
    const Values values = sent.expected();
    Holding& before = *sent.holding;
    if (!moved || sent.holding.use_count() > 1 || route >= Route::retried) before.frozen = true;
    Variable got{routes_->carry(route, sent.tensor, moved), std::make_shared<Holding>(before),
                 sent.first, sent.writable};
    if (!before.open) got.holding->cells = std::make_shared<Values>(*before.cells);
    if (route == Route::batcher && (before.open || !sent.may_write())) {
      got = own(std::move(got.tensor), values);
    } else {
      EXPECT_EQ(got.tensor.raw(), address);
    }
    if (moved) variables_.pop_back();
    variables_.push_back(std::move(got));
  }

  void write(const Variable& variable) {
    if (!variable.may_write()) {
      EXPECT_ERROR_SAYING(invalid_argument, "read-only", variable.tensor.data<std::int32_t>());
      return;
    }
    const auto index = static_cast<std::int64_t>(below(variable.tensor.size()));
    variable.tensor.at<std::int32_t>(index) = ++next_;
    variable.holding->cells->at(static_cast<std::size_t>(variable.first + index)) = next_;
  }

  void view() {
    Variable other = variables_.back();
    const std::size_t kind = below(4);
    if (kind == 0) {
      const auto skipped = static_cast<std::int64_t>(below(other.tensor.size()));
      other.tensor = other.tensor.slice(0, skipped, other.tensor.shape()[0]);
      other.first += skipped;
    } else if (kind == 1) {
      other.tensor = other.tensor.read_only();
      other.writable = false;
    } else if (kind == 2 && other.writable) {
      other.tensor = Tensor::from_memory(routes_->pool, "counting", hop::DType::int32,
                                         other.tensor.shape(), other.tensor.raw());
      EXPECT_EQ(other.tensor.raw(), variables_.back().tensor.raw());
      EXPECT_EQ(other.tensor.writable(), other.may_write());
      if (other.holding->frozen) return;  // It may have found another party's hold of the buffer.
    }
    variables_.push_back(std::move(other));
  }

  static void make_writable(Variable& variable) {
    const bool stays =
        variable.may_write() && (variable.holding->open || variable.holding.use_count() == 1);
    const std::byte* address = variable.tensor.raw();
    const Values values = variable.expected();
    variable.tensor.make_writable();
    if (stays) {
      EXPECT_EQ(variable.tensor.raw(), address);
    } else {
      variable = own(std::move(variable.tensor), values);
    }
  }

  static void share_writable(Variable& variable) {
    if (variable.may_write()) {
      variable.tensor = variable.tensor.share_writable();
      variable.holding->open = true;
    } else {
      EXPECT_ERROR(invalid_argument, variable.tensor.share_writable());
    }
  }

  Routes* routes_;
  std::mt19937 random_;
  std::vector<Variable> variables_;
  std::int32_t next_ = 0;
};

TEST(RandomPrograms, KeepTheWriteRuleOnEveryRoute) {
  Routes routes;
  for (unsigned seed = 1; seed <= 60; ++seed) {
    Program program(routes, seed);
    for (int step = 0; step < 150; ++step) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << step);
      program.step();
      ASSERT_NO_FATAL_FAILURE(program.check());
    }
  }
}

}  // namespace write_rule_property_test
