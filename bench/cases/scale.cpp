// What an operation costs in a pool that has, or once had, many buffers, names or participants.
#include <tensorhop/channel.hpp>
#include <tensorhop/publish.hpp>

#include "cases/cases.hpp"
#include "work/solo.hpp"

namespace bench {
namespace {

namespace hop = tensorhop;

struct Load {
  const char* name;
  int buffers;
  int names;
  int participants;
};

/// A pool under a load. Half of the load's buffers again have come and gone.
class Loaded {
 public:
  explicit Loaded(const Load& load) {
    for (int i = 0; i < load.participants; ++i) others_.push_back(hop::Pool::open(pool_.address()));
    for (int i = 0; i < load.buffers * 3 / 2; ++i) buffers_.push_back(pool_.allocate(256));
    buffers_.resize(static_cast<std::size_t>(load.buffers));
    for (int i = 0; i < load.names; ++i) {
      hop::publish(pool_, std::to_string(i), i);
      static_cast<void>(hop::Producer<int>(pool_, std::to_string(i), {.depth = 1}));
    }
    publish();
    open();
  }

  void publish() { hop::publish(pool_, "weights", weights_); }
  void lookup() { static_cast<void>(hop::lookup<hop::Tensor>(pool_, "weights")); }
  void open() { static_cast<void>(hop::Consumer<int>(pool_, "frames")); }

  /// It goes through all the buffers in turn.
  void find() {
    if (!pool_.find(buffers_[turn_++ % buffers_.size()].data())) {
      throw std::runtime_error("a held buffer was not found");
    }
  }

  /// The buffer is kept, so each one lies past all that the pool has given out before.
  void allocate() { fresh_.push_back(pool_.allocate(4 * kib + 256 * (turn_++ % 64))); }

 private:
  hop::Pool pool_ = hop::Pool::create({.capacity = 1024 * mib});
  hop::Tensor weights_{pool_, "weights", hop::DType::float32, {1024}};
  std::vector<hop::Pool> others_;
  std::vector<hop::Buffer> buffers_;
  std::vector<hop::Buffer> fresh_;
  std::size_t turn_ = 0;
};

Entry under(const Load& load, void (Loaded::*operation)(), const Settings& settings) {
  const auto body = [load, operation, turns = settings.smoke ? 10 : 2000] {
    pin(Cores::both);
    Loaded loaded(load);
    (loaded.*operation)();
    serve([&](const Numbers&) {
      const double start = now();
      for (int turn = 0; turn < turns; ++turn) (loaded.*operation)();
      return Numbers{(now() - start) / turns};
    });
  };
  return {load.name, [body] { return std::make_unique<Solo>(body); }, settings.rounds};
}

}  // namespace

void add_scale_cases(std::vector<Case>& cases, const Settings& settings) {
  const int share = settings.smoke ? 100 : 1;
  const Load few{"tensorhop", 100, 2, 1};
  const std::array loads{Load{"many_buffers", 100'000 / share, 2, 1},
                         Load{"many_names", 100, 1'000 / share, 1},
                         Load{"many_participants", 100, 2, 400 / share}};
  const std::array texts{"100,000 buffers", "1,000 names", "400 participants"};
  for (const auto& [variant, operation] :
       {std::pair{"publish", &Loaded::publish}, std::pair{"lookup", &Loaded::lookup},
        std::pair{"find", &Loaded::find}, std::pair{"open", &Loaded::open},
        std::pair{"allocate", &Loaded::allocate}}) {
    Case spec{"scale", variant, Unit::seconds, 0, {under(few, operation, settings)}, {}};
    for (std::size_t i = 0; i < loads.size(); ++i) {
      spec.entries.push_back(under(loads.at(i), operation, settings));
      spec.targets.push_back({std::string("with ") + texts.at(i) + ", at most 2x the time with few",
                              Target::Kind::cost_at_most,
                              2,
                              {"tensorhop"},
                              loads.at(i).name});
    }
    cases.push_back(std::move(spec));
  }
}

}  // namespace bench
