#pragma once

#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <unordered_set>

#include "export/http_server.hpp"
#include "export/reflection_call.hpp"
#include "export/stream_call.hpp"
#include "export/unary_call.hpp"
#include "net/tls.hpp"

namespace tensorhop::gateway {

/// Takes calls from the server, and runs them on a loop of its own.
class Lane {
 public:
  Lane(const Pool& pool, Exports& exports, grpc::AsyncGenericService& service,
       std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : exports_(exports), service_(service), queue_(std::move(queue)), loop_(pool, *queue_) {}

  void start() {
    loop_.run([&] {
      for (int ahead = 0; ahead < 8; ++ahead) accept();
    });
    loop_.start();
  }

  void cancel_stalled() {
    const auto limit = Rpc::Clock::now() - exports_.options.stall_timeout;
    loop_.run([&] {
      for (Rpc* rpc : running_) {
        if (rpc->waits_for_client_since.value_or(limit) < limit) rpc->context.TryCancel();
      }
    });
  }

 private:
  void accept() {
    const auto rpc = std::make_shared<Rpc>(exports_, loop_);
    void* when_over = loop_.then([this, rpc](bool) {
      rpc->over = true;
      running_.erase(rpc.get());
      if (rpc->on_over) rpc->on_over();
    });
    rpc->context.AsyncNotifyWhenDone(when_over);
    service_.RequestCall(&rpc->context, &rpc->stream, queue_.get(), queue_.get(),
                         loop_.then([this, rpc, when_over](bool ok) {
                           if (!ok) return loop_.forget(when_over);  // The server has shut down.
                           if (!rpc->over) begin(rpc);
                           accept();
                         }));
  }

  void begin(const std::shared_ptr<Rpc>& rpc) {
    static const std::string streaming = text(method_prefix, "ModelStreamInfer");
    running_.insert(rpc.get());
    rpc->connection = rpc->context.peer();
    try {
      rpc->place = rpc->charge(Budget::calls, 1);
    } catch (const Error& error) {
      return UnaryCall(rpc).fail(Failure::of(error));
    }
    if (rpc->context.method() == streaming) {
      std::make_shared<StreamCall>(rpc)->start();
    } else if (ReflectionCall::handles(rpc->context.method())) {
      std::make_shared<ReflectionCall>(rpc)->start();
    } else {
      std::make_shared<UnaryCall>(rpc)->start();
    }
  }

  Exports& exports_;
  grpc::AsyncGenericService& service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unordered_set<Rpc*> running_;
  Loop loop_;
};

/// `tensorhop-gateway export`. Its destructor lets the calls in flight finish.
class Exporter {
 public:
  Exporter(const Pool& pool, const Options& options)
      : exports_(pool, options, pool.stats().capacity), address_(options.listen) {
    if (options.http) http_.emplace(exports_);
    grpc::ServerBuilder builder;
    int port = 0;
    // The prefix keeps gRPC from taking a host for one of its schemes, such as "unix".
    builder.AddListeningPort("dns:" + address_.str(), server_credentials(options), &port);
    configure(builder, options);
    builder.RegisterAsyncGenericService(&service_);
    while (lanes_.size() < options.threads) {
      lanes_.emplace_back(pool, exports_, service_, builder.AddCompletionQueue());
    }
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0) {
      refuse(Errc::invalid_argument, "cannot listen on ", address_.str(),
             ". The port may be in use, or the host not this machine's. Give another --listen.");
    }
    address_.port = static_cast<std::uint16_t>(port);
  }
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  ~Exporter() {
    const auto limit = std::chrono::system_clock::now() + grace_;
    if (http_) http_->drain();
    server_->Shutdown(limit);
    if (http_) http_->wait_until_idle(limit);
  }

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] std::optional<Address> http_address() const {
    return http_ ? std::optional(http_->address()) : std::nullopt;
  }

  void set_grace(std::chrono::milliseconds grace) { grace_ = grace; }

  void start() {
    for (Lane& lane : lanes_) lane.start();
    if (http_) http_->start();
  }

  void cancel_stalled() {
    for (Lane& lane : lanes_) lane.cancel_stalled();
  }

 private:
  static void configure(grpc::ServerBuilder& builder, const Options& options) {
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message));
    // gRPC buffers a whole message before it looks at its size, so only the quota bounds memory.
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.max_memory));
    // It would inflate a compressed message without any bound.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    // A second gateway on the port must fail, and not take half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
  }

  Exports exports_;
  Address address_;
  std::chrono::milliseconds grace_ = exports_.options.stop_timeout;
  std::optional<HttpServer> http_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::Server> server_;
  std::list<Lane> lanes_;
};

}  // namespace tensorhop::gateway
