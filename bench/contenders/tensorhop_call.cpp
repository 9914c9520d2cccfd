// tensorhop's calls between two processes, with default options.
#include <deque>
#include <optional>
#include <ranges>
#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>

#include "contenders/contenders.hpp"
#include "contenders/tensorhop_payload.hpp"
#include "work/player.hpp"

namespace bench {
namespace {

struct Shared {
  explicit Shared(const Traffic& traffic) : in_flight(traffic.calls_in_flight) {}

  hop::Pool pool = hop::Pool::create();
  std::string address = pool.address();
  std::size_t in_flight;
};

// Side 0 calls with a tensor, and side 1 answers with a new one.
struct Calls : Shared {
  using Shared::Shared;

  struct End {
    End(const Calls& shared, std::size_t side) : pool(hop::Pool::open(shared.address)) {
      if (side == 0) client.emplace(pool, "echo");
      if (side == 1) server.emplace(pool, "echo");
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      if (call) return call->reply(make_tensor(pool, payload, stamp));
      replied = read_tensor(client->call(make_tensor(pool, payload, stamp)), payload);
    }

    std::uint64_t receive(const Payload& payload) {
      if (client) return replied;
      call = server->accept();
      return read_tensor(std::exchange(call->request(), {}), payload);
    }

    hop::Pool pool;
    std::optional<hop::Client<hop::Tensor, hop::Tensor>> client;
    std::optional<hop::Server<hop::Tensor, hop::Tensor>> server;
    std::optional<hop::Call<hop::Tensor, hop::Tensor>> call;
    std::uint64_t replied = 0;
  };
};

// Side 1 asks for one number after another, and side 0 answers each with a tensor.
struct Jobs : Shared {
  using Shared::Shared;
  using Client = hop::Client<std::uint64_t, hop::Tensor>;
  using Numbers = std::ranges::iota_view<std::uint64_t>;

  struct End {
    End(const Jobs& shared, std::size_t side)
        : pool(hop::Pool::open(shared.address)), in_flight(shared.in_flight) {
      if (side == 0) server.emplace(pool, "jobs");
      if (side == 1) client.emplace(pool, "jobs");
      if (side == 1 && in_flight == 0) replies.emplace(client->map(Numbers(1)));
    }

    void send(const Payload& payload, std::uint64_t /*stamp*/) {
      auto call = server->accept();
      call->reply(make_tensor(pool, payload, call->request()));
    }

    std::uint64_t receive(const Payload& payload) {
      if (replies) {
        auto reply = replies->begin();
        const std::uint64_t stamp = read_tensor(*reply, payload);
        ++reply;
        return stamp;
      }
      while (futures.size() < in_flight) futures.push_back(client->submit(++asked));
      const std::uint64_t stamp = read_tensor(futures.front().get(), payload);
      futures.pop_front();
      return stamp;
    }

    hop::Pool pool;
    std::size_t in_flight;
    std::optional<Client> client;
    std::optional<hop::Server<std::uint64_t, hop::Tensor>> server;
    std::optional<decltype(client->map(Numbers()))> replies;
    std::deque<hop::Future<hop::Tensor>> futures;
    std::uint64_t asked = 0;
  };
};

// Side 1 makes one streamed call, whose window is as deep as a channel would be.
struct Items : Shared {
  explicit Items(const Traffic& traffic) : Shared(traffic), window(traffic.depth()) {}

  struct End {
    End(const Items& shared, std::size_t side) : pool(hop::Pool::open(shared.address)) {
      if (side == 0) server.emplace(pool, "items");
      if (side == 1) {
        stream = hop::Client<int, hop::Tensor>(pool, "items").stream(0, {.window = shared.window});
      }
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      if (!call) call = server->accept();
      call->write(make_tensor(pool, payload, stamp));
    }

    std::uint64_t receive(const Payload& payload) {
      return read_tensor(stream.receive().value(), payload);
    }

    hop::Pool pool;
    std::optional<hop::Server<int, hop::Tensor>> server;
    std::optional<hop::Call<int, hop::Tensor>> call;
    hop::Stream<hop::Tensor> stream;
  };

  std::size_t window;
};

}  // namespace

std::unique_ptr<Session> start_tensorhop_items(const Traffic& traffic) {
  return start_contender<Items>(traffic);
}

std::unique_ptr<Session> start_tensorhop_calls(const Traffic& traffic) {
  return start_contender<Calls>(traffic);
}

std::unique_ptr<Session> start_tensorhop_jobs(const Traffic& traffic) {
  return start_contender<Jobs>(traffic);
}

}  // namespace bench
