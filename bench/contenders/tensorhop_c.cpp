// The channels of tensorhop_channel.cpp, through the C interface and its shared library.
#include <tensorhop/tensorhop.h>

#include <array>
#include <thread>

#include "contenders/contenders.hpp"
#include "work/player.hpp"

namespace bench {
namespace {

/// Throws the error of a call that has failed.
struct Checker {
  void operator()(tensorhop_code code) const {
    if (code != TENSORHOP_OK) throw std::runtime_error(error.text);
  }

  tensorhop_error error{};
};

struct ThroughC {
  explicit ThroughC(const Traffic& /*traffic*/) {
    Checker check;
    check(tensorhop_pool_create(nullptr, nullptr, &pool, &check.error));
    check(tensorhop_pool_address(pool, address.data(), address.size(), &check.error));
  }
  ThroughC(const ThroughC&) = delete;
  ThroughC& operator=(const ThroughC&) = delete;
  ~ThroughC() { tensorhop_pool_free(pool); }

  /// Its process is killed, so it frees nothing.
  struct End {
    End(const ThroughC& shared, std::size_t side) {
      check(tensorhop_pool_open(shared.address.data(), 0, &pool, &check.error));
      check(tensorhop_producer_open(pool, side == 0 ? "there" : "back", TENSORHOP_TENSORS, nullptr,
                                    &out, &check.error));
      check(tensorhop_consumer_open(pool, side == 0 ? "back" : "there", TENSORHOP_TENSORS, nullptr,
                                    &in, &check.error));
      std::thread([] {}).join();
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      const auto length = static_cast<std::int64_t>(payload.bytes);
      tensorhop_tensor* tensor = nullptr;
      void* data = nullptr;
      check(tensorhop_tensor_create(pool, "frame", TENSORHOP_UINT8, &length, 1, &tensor,
                                    &check.error));
      check(tensorhop_tensor_writable_data(tensor, TENSORHOP_UINT8, &data, nullptr, &check.error));
      payload.write(data, stamp);
      check(tensorhop_send_tensor(out, &tensor, TENSORHOP_FOREVER, &check.error));
    }

    std::uint64_t receive(const Payload& payload) {
      tensorhop_tensor* tensor = nullptr;
      const void* data = nullptr;
      std::size_t bytes = 0;
      check(tensorhop_receive_tensor(in, TENSORHOP_FOREVER, &tensor, &check.error));
      check(tensorhop_tensor_data(tensor, TENSORHOP_UINT8, &data, &bytes, &check.error));
      const std::uint64_t stamp = payload.read(data, bytes);
      tensorhop_tensor_free(tensor);
      return stamp;
    }

    Checker check;
    tensorhop_pool* pool = nullptr;
    tensorhop_sender* out = nullptr;
    tensorhop_receiver* in = nullptr;
  };

  tensorhop_pool* pool = nullptr;
  std::array<char, 256> address{};
};

}  // namespace

std::unique_ptr<Session> start_tensorhop_c(const Traffic& traffic) {
  return start_contender<ThroughC>(traffic);
}

}  // namespace bench
