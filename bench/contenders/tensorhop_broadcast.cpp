// tensorhop's topics and wait sets, with default options apart from the depth.
#include <array>
#include <deque>
#include <tensorhop/broadcast.hpp>
#include <tensorhop/channel.hpp>
#include <tensorhop/wait_set.hpp>

#include "contenders/contenders.hpp"
#include "contenders/tensorhop_payload.hpp"
#include "work/camera.hpp"
#include "work/player.hpp"
#include "work/solo.hpp"

namespace bench {
namespace {

using Subscribers = std::deque<hop::Subscriber<hop::Tensor>>;

std::uint64_t stamp_of(const std::optional<hop::Tensor>& tensor, const Payload& payload) {
  if (!tensor) throw std::runtime_error("the stream ended early");
  return read_tensor(*tensor, payload);
}

// Side 1 has all the subscribers, and reads each message once through each of them.
struct Topics {
  explicit Topics(const Traffic& of) : traffic(of) {}

  struct End {
    End(const Topics& shared, std::size_t side)
        : pool(hop::Pool::open(shared.address)), out(pool, side == 0 ? "there" : "back") {
      const std::size_t many = shared.traffic.subscribers;
      while (ins.size() < (side == 0 ? 1 : many)) {
        ins.emplace_back(pool, side == 0 ? "back" : "there",
                         hop::SubscribeOptions{.depth = shared.traffic.depth()});
      }
      out.wait_for_subscribers(side == 0 ? many : 1);
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      out.send(make_tensor(pool, payload, stamp));
    }
    std::uint64_t receive(const Payload& payload) {
      ++received;
      for (auto& in : ins) {
        require(stamp_of(in.receive(), payload) == received, "a subscriber's message is wrong");
      }
      return received;
    }

    hop::Pool pool;
    hop::Broadcaster<hop::Tensor> out;
    Subscribers ins;
    std::uint64_t received = 0;
  };

  Traffic traffic;
  hop::Pool pool = hop::Pool::create();
  std::string address = pool.address();
};

// The subscribers poll, and so never sleep. A burst fits their queues, so the sender never waits.
class Bursts : public Session {
 public:
  Bursts(std::size_t subscribers, std::size_t bytes, std::size_t bursts)
      : payload_{bytes, false}, bursts_(bursts) {
    processes_.emplace_back(Cores::first, [&] { send(subscribers); });
    processes_.emplace_back(Cores::second, [&] { receive(subscribers); });
    ask_all(processes_, {});
  }

  Reading round() override {
    const Numbers seconds = ask_all(processes_, {}).at(0);
    return {seconds.at(0), {{"send", seconds.at(1)}}};
  }

 private:
  static constexpr std::size_t burst = 16;

  void send(std::size_t subscribers) const {
    const auto pool = hop::Pool::open(address_);
    hop::Broadcaster<hop::Tensor> out(pool, "frames");
    hop::Consumer<int> receipts(pool, "receipts");
    out.wait_for_subscribers(subscribers);
    std::uint64_t sent = 0;
    serve([&](const Numbers&) {
      double whole = 0;
      double sending = 0;
      for (std::size_t left = bursts_; left != 0; --left) {
        std::array<hop::Tensor, burst> frames;
        const double begin = now();
        for (hop::Tensor& frame : frames) frame = make_tensor(pool, payload_, ++sent);
        const double made = now();
        for (hop::Tensor& frame : frames) out.send(std::move(frame));
        const double end = now();
        whole += end - begin;
        sending += end - made;
        require(receipts.receive().has_value(), "the stream ended early");
      }
      const auto count = static_cast<double>(bursts_ * burst);
      return Numbers{whole / count, sending / count};
    });
  }

  void receive(std::size_t subscribers) const {
    const auto pool = hop::Pool::open(address_);
    hop::Producer<int> receipts(pool, "receipts");
    Subscribers ins;
    while (ins.size() < subscribers) ins.emplace_back(pool, "frames");
    std::uint64_t received = 0;
    serve([&](const Numbers&) {
      for (std::size_t left = bursts_ * burst; left != 0; --left) {
        ++received;
        for (auto& in : ins) {
          std::optional<hop::Tensor> frame;
          while (!frame) frame = in.try_receive();
          require(stamp_of(frame, payload_) == received, "a subscriber's message is wrong");
        }
        if (received % burst == 0) receipts.send(0);
      }
      return Numbers{};
    });
  }

  hop::Pool pool_ = hop::Pool::create();
  std::string address_ = pool_.address();
  Payload payload_;
  std::size_t bursts_;
  std::deque<Process> processes_;
};

struct Camera {
  struct Source {
    explicit Source(const Camera& shared) : pool(hop::Pool::open(shared.address)) {
      out.wait_for_subscribers(camera::stages);
    }

    void send(auto fill) {
      hop::Tensor frame(pool, "frame", hop::DType::uint8, {camera::frame_bytes});
      fill(frame.data<std::uint8_t>().data());
      out.send(std::move(frame));
    }

    hop::Pool pool;
    hop::Broadcaster<hop::Tensor> out{pool, "frames"};
  };

  struct Stage {
    explicit Stage(const Camera& shared)
        : in(hop::Pool::open(shared.address), "frames", {.depth = camera::depth}) {}

    void receive(auto use) {
      const std::optional<hop::Tensor> frame = in.receive();
      if (!frame) throw std::runtime_error("the stream ended early");
      use(frame->data<const std::uint8_t>().data(), frame->size());
    }

    hop::Subscriber<hop::Tensor> in;
  };

  hop::Pool pool = hop::Pool::create();
  std::string address = pool.address();
};

// Ten of the channels, evenly spaced, take turns to get a message. The others are idle.
void time_waits(std::size_t sources, std::size_t waits) {
  const auto pool = hop::Pool::create();
  hop::WaitSet set(pool);
  std::deque<hop::Producer<std::size_t>> outs;
  std::deque<hop::Consumer<std::size_t>> ins;
  for (std::size_t key = 0; key < sources; ++key) {
    outs.emplace_back(pool, std::to_string(key));
    set.add(ins.emplace_back(pool, std::to_string(key)), key);
  }
  serve([&](const Numbers&) {
    const double begin = now();
    for (std::size_t turn = 0; turn < waits; ++turn) {
      const std::size_t key = turn % 10 * (sources / 10);
      outs[key].send(turn);
      const std::vector<std::uint64_t> keys = set.wait();
      require(keys.size() == 1 && keys[0] == key && ins[key].try_receive() == turn,
              "a wait gave the wrong source");
    }
    return Numbers{(now() - begin) / static_cast<double>(waits)};
  });
}

}  // namespace

std::unique_ptr<Session> start_tensorhop_broadcast(const Traffic& traffic) {
  return start_contender<Topics>(traffic);
}

std::unique_ptr<Session> start_tensorhop_bursts(std::size_t subscribers, std::size_t bytes,
                                                std::size_t bursts) {
  return std::make_unique<Bursts>(subscribers, bytes, bursts);
}

std::unique_ptr<Session> start_tensorhop_camera(std::size_t frames) {
  return camera::start<Camera>(frames);
}

std::unique_ptr<Session> start_tensorhop_wait_set(std::size_t sources, std::size_t waits) {
  return std::make_unique<Solo>([=] { time_waits(sources, waits); });
}

}  // namespace bench
