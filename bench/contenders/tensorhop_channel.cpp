// tensorhop between processes, with default options apart from the depth.
#include <optional>
#include <tensorhop/channel.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/tensor.hpp>

#include "contenders/contenders.hpp"
#include "contenders/tensorhop_payload.hpp"
#include "work/player.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

std::uint64_t receive_tensor(hop::Consumer<hop::Tensor>& consumer, const Payload& payload) {
  const auto tensor = consumer.receive();
  if (!tensor) throw std::runtime_error("the stream ended early");
  return read_tensor(*tensor, payload);
}

template <class Form>
struct Tensorhop {
  explicit Tensorhop(const Traffic& traffic)
      : options{.depth = traffic.depth()}, threaded(traffic.pattern != Pattern::once) {}

  struct End {
    End(const Tensorhop& shared, std::size_t side)
        : pool(hop::Pool::open(shared.address)),
          out(pool, side == 0 ? "there" : "back", shared.options),
          in(pool, side == 0 ? "back" : "there", shared.options) {
      // Real programs have had a thread, and from then on the library must allow for others.
      if (shared.threaded) std::thread([] {}).join();
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      Form::send(out, Form::make(pool, [&] { return make_tensor(pool, payload, stamp); }));
    }
    std::uint64_t receive(const Payload& payload) {
      const auto message = in.receive();
      if (!message) throw std::runtime_error("the stream ended early");
      return read_tensor(Form::frame_of(*message), payload);
    }

    hop::Pool pool;
    hop::Producer<typename Form::Message> out;
    hop::Consumer<typename Form::Message> in;
  };

  hop::Pool pool = hop::Pool::create();
  std::string address = pool.address();
  hop::ChannelOptions options;
  bool threaded;
};

// The entries of a case use one pool, so that a large victim's pages are committed only once.
std::shared_ptr<hop::Pool> common_pool() {
  static std::weak_ptr<hop::Pool> current;
  auto pool = current.lock();
  if (!pool) current = pool = std::make_shared<hop::Pool>(hop::Pool::create());
  return pool;
}

class Death : public Session {
 public:
  Death(std::size_t touched_bytes, bool polls) : touched_bytes_(touched_bytes), polls_(polls) {}

  Reading round() override {
    const std::string channel = (polls_ ? "polled " : "awaited ") + std::to_string(++round_);
    Process victim(Cores::first, [&] { be_victim(channel); });
    victim.hear();
    Process watcher(Cores::second, [&] { watch(channel); });
    watcher.hear();
    // Spreads the kills over the period at which a waiter looks for deaths.
    std::this_thread::sleep_for(10ms + round_ * 31 % 50 * 1ms);

    const double killed = now();
    victim.kill();
    const double exited = now();
    const double noticed = watcher.hear().at(0);
    require(noticed > killed, "a living producer was taken for dead");
    return {noticed - exited, {{"from kill", noticed - killed}, {"exit", exited - killed}}};
  }

 private:
  static constexpr Payload greeting{64, true};

  void be_victim(const std::string& channel) const {
    const auto pool = hop::Pool::open(address_);
    const hop::Tensor held = make_tensor(pool, {touched_bytes_, true}, 1);
    hop::Producer<hop::Tensor> producer(pool, channel);
    producer.send(make_tensor(pool, greeting, 1));
    answer({});
    serve([](const Numbers& command) { return command; });
  }

  void watch(const std::string& channel) const {
    hop::Consumer<hop::Tensor> consumer(hop::Pool::open(address_), channel);
    require(receive_tensor(consumer, greeting) == 1, "the greeting is wrong");
    answer({});
    try {
      if (polls_) {
        while (!consumer.try_receive(1ms)) {
        }
      } else {
        static_cast<void>(consumer.receive());
      }
    } catch (const hop::Error& error) {
      if (error.code() != hop::Errc::peer_lost) throw;
      answer({now()});
      return;
    }
    throw std::runtime_error("a death was not reported as peer_lost");
  }

  std::shared_ptr<hop::Pool> pool_ = common_pool();
  std::string address_ = pool_->address();
  std::size_t touched_bytes_;
  bool polls_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<Session> start_tensorhop(const Traffic& traffic) {
  return start_tensorhop_form(traffic, "tensor");
}

std::unique_ptr<Session> start_tensorhop_form(const Traffic& traffic, const std::string& form) {
  return with_form(form,
                   [&]<class Form>(Form) { return start_contender<Tensorhop<Form>>(traffic); });
}

std::unique_ptr<Session> start_tensorhop_death(std::size_t touched_bytes, bool polls) {
  return std::make_unique<Death>(touched_bytes, polls);
}

}  // namespace bench
