// ZeroMQ: a PAIR socket over ipc://, with messages written and read in ZeroMQ's own buffers.
#include "contenders/contenders.hpp"

#ifdef BENCH_HAS_ZEROMQ

#include <malloc.h>
#include <zmq.h>

#include <limits>

#include "frame/scratch.hpp"
#include "work/camera.hpp"
#include "work/player.hpp"

namespace bench {
namespace {

// Each message is a malloc. Left alone, glibc would map and fault a large one afresh.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
}

void set_option(void* socket, int option, std::size_t value) {
  const auto number = static_cast<int>(value);
  checked(zmq_setsockopt(socket, option, &number, sizeof number), "zmq_setsockopt");
}

class ZeroMq {
 public:
  explicit ZeroMq(const Traffic& traffic) : traffic_(traffic) {}

  // Its process is killed when the case ends, so it closes nothing.
  class End {
   public:
    End(const ZeroMq& shared, std::size_t side) {
      keep_freed_memory();
      socket_ = zmq_socket(zmq_ctx_new(), ZMQ_PAIR);
      require(socket_ != nullptr, "zmq_socket failed");
      const Traffic& traffic = shared.traffic_;
      set(ZMQ_SNDHWM, traffic.depth());
      set(ZMQ_RCVHWM, traffic.depth());
      if (traffic.depth() * traffic.bytes > mib) set(ZMQ_SNDBUF, traffic.depth() * traffic.bytes);
      set(ZMQ_RECONNECT_IVL, 1);  // The side that connects may start first.
      const char* address = shared.address_.c_str();
      checked(side == 0 ? zmq_bind(socket_, address) : zmq_connect(socket_, address), address);
    }

    void send(const Payload& payload, std::uint64_t stamp) {
      zmq_msg_t message;
      checked(zmq_msg_init_size(&message, payload.bytes), "zmq_msg_init_size");
      payload.write(zmq_msg_data(&message), stamp);
      checked(zmq_msg_send(&message, socket_, 0), "zmq_msg_send");
    }

    std::uint64_t receive(const Payload& payload) {
      zmq_msg_t message;
      zmq_msg_init(&message);
      checked(zmq_msg_recv(&message, socket_, 0), "zmq_msg_recv");
      const std::uint64_t stamp = payload.read(zmq_msg_data(&message), zmq_msg_size(&message));
      zmq_msg_close(&message);
      return stamp;
    }

   private:
    void set(int option, std::size_t value) { set_option(socket_, option, value); }

    void* socket_ = nullptr;
  };

 private:
  Traffic traffic_;
  std::string address_ = "ipc://" + scratch_folder() + "/" + unique_name();
};

// XPUB, so that the source can wait for its subscribers, and loses no frame.
struct ZeroMqCamera {
  static void* open(int type) {
    keep_freed_memory();
    void* socket = zmq_socket(zmq_ctx_new(), type);
    require(socket != nullptr, "zmq_socket failed");
    set_option(socket, ZMQ_SNDHWM, camera::depth);
    set_option(socket, ZMQ_RCVHWM, camera::depth);
    set_option(socket, ZMQ_SNDBUF, camera::depth * camera::frame_bytes);
    set_option(socket, ZMQ_RECONNECT_IVL, 1);
    return socket;
  }

  struct Source {
    explicit Source(const ZeroMqCamera& shared) {
      set_option(socket, ZMQ_XPUB_VERBOSE, 1);
      set_option(socket, ZMQ_XPUB_NODROP, 1);
      checked(zmq_bind(socket, shared.address.c_str()), "zmq_bind");
      for (std::size_t joined = 0; joined < camera::stages; ++joined) {
        char subscription = 0;
        checked(zmq_recv(socket, &subscription, 1, 0), "zmq_recv");
      }
    }

    void send(auto fill) const {
      zmq_msg_t message;
      checked(zmq_msg_init_size(&message, camera::frame_bytes), "zmq_msg_init_size");
      fill(zmq_msg_data(&message));
      checked(zmq_msg_send(&message, socket, 0), "zmq_msg_send");
    }

    void* socket = open(ZMQ_XPUB);
  };

  struct Stage {
    explicit Stage(const ZeroMqCamera& shared) {
      checked(zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0), "zmq_setsockopt");
      checked(zmq_connect(socket, shared.address.c_str()), "zmq_connect");
    }

    void receive(auto use) const {
      zmq_msg_t message;
      zmq_msg_init(&message);
      checked(zmq_msg_recv(&message, socket, 0), "zmq_msg_recv");
      use(zmq_msg_data(&message), zmq_msg_size(&message));
      zmq_msg_close(&message);
    }

    void* socket = open(ZMQ_SUB);
  };

  std::string address = "ipc://" + scratch_folder() + "/" + unique_name();
};

}  // namespace

std::string zeromq_missing() { return {}; }

std::unique_ptr<Session> start_zeromq_camera(std::size_t frames) {
  return camera::start<ZeroMqCamera>(frames);
}

std::unique_ptr<Session> start_zeromq(const Traffic& traffic) {
  return start_contender<ZeroMq>(traffic);
}

}  // namespace bench

#else

std::string bench::zeromq_missing() { return "install libzmq3-dev and build again"; }
std::unique_ptr<bench::Session> bench::start_zeromq(const Traffic& /*traffic*/) { return {}; }
std::unique_ptr<bench::Session> bench::start_zeromq_camera(std::size_t /*frames*/) { return {}; }

#endif
