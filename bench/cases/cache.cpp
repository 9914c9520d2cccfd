// A cache's hit, against sharing the same tensor through a channel.
#include <random>
#include <tensorhop/cache.hpp>
#include <tensorhop/channel.hpp>

#include "cases/cases.hpp"
#include "contenders/tensorhop_payload.hpp"
#include "work/solo.hpp"

namespace bench {
namespace {

/// Tensors that are each in a cache, and a random order in which to ask for some of them.
class Rows {
 public:
  Rows(std::size_t entries, std::size_t in_use) {
    for (std::size_t row = 0; row < entries; ++row) {
      tensors_.push_back(make_tensor(pool_, payload, row));
      cache_.put(key_of(row), tensors_.back());
    }
    std::mt19937 random(1);
    for (std::size_t turn = 0; turn < 2 * entries + 10'000; ++turn) {
      const std::size_t row = random() % in_use * (entries / in_use);
      order_.emplace_back(row, key_of(row));
    }
  }

  void hit() {
    const auto& [row, key] = next();
    check(cache_.find(key), row);
  }

  void share() {
    const std::size_t row = next().first;
    producer_.send(tensors_[row]);
    check(consumer_.receive(), row);
  }

 private:
  static constexpr Payload payload{64, false};

  static std::string key_of(std::size_t row) { return "row " + std::to_string(1'000'000 + row); }

  static void check(const std::optional<hop::Tensor>& tensor, std::size_t row) {
    require(tensor && read_tensor(*tensor, payload) == row, "a tensor is missing, or another's");
  }

  const std::pair<std::size_t, std::string>& next() {
    if (++turn_ == order_.size()) turn_ = 0;
    return order_[turn_];
  }

  hop::Pool pool_ = hop::Pool::create({.capacity = 256 * mib});
  hop::Cache<hop::Tensor> cache_{pool_, "rows"};
  hop::Producer<hop::Tensor> producer_{pool_, "rows"};
  hop::Consumer<hop::Tensor> consumer_{pool_, "rows"};
  std::vector<hop::Tensor> tensors_;
  std::vector<std::pair<std::size_t, std::string>> order_;
  std::size_t turn_ = 0;
};

Case hits(const char* variant, std::size_t entries, std::size_t in_use, const Settings& settings) {
  const auto entry = [&](const char* name, void (Rows::*operation)()) {
    const auto body = [=, turns = settings.smoke ? 10 : 30'000] {
      Rows rows(entries, in_use);
      serve([&](const Numbers&) {
        const double start = now();
        for (int turn = 0; turn < turns; ++turn) (rows.*operation)();
        return Numbers{(now() - start) / turns};
      });
    };
    return Entry{name, [body] { return std::make_unique<Solo>(body); }, settings.rounds};
  };
  return {"cache_hit",
          variant,
          Unit::seconds,
          0,
          {entry("tensorhop", &Rows::hit), entry("shared_hop", &Rows::share)},
          {{"at most 2x a shared hop", Target::Kind::cost_at_most, 2, {"shared_hop"}}}};
}

}  // namespace

void add_cache_cases(std::vector<Case>& cases, const Settings& settings) {
  const std::size_t many = settings.smoke ? 1000 : 100'000;
  cases.push_back(hits("100_entries", 100, 100, settings));
  cases.push_back(hits("100_of_100000", many, 100, settings));
  cases.push_back(hits("100000_entries", many, many, settings));
}

}  // namespace bench
