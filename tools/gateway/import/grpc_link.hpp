#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/resource_quota.h>

#include "import/grpc_call.hpp"
#include "net/tls.hpp"

namespace tensorhop::gateway {

/// Makes channels, which gRPC keeps connected.
class Dialer {
 public:
  explicit Dialer(const Options& options) : credentials_(channel_credentials(options)) {
    const std::string& name = options.server_name;
    arguments_.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name.empty() ? options.from[0].str() : name);
    arguments_.SetMaxReceiveMessageSize(static_cast<int>(options.max_message));
    arguments_.SetResourceQuota(grpc::ResourceQuota().Resize(options.max_memory));
    arguments_.SetInt(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
    arguments_.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments_.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    arguments_.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments_.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments_.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);  // the time that an attempt gets
    // A machine that loses power closes no connection.
    arguments_.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
    arguments_.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
    arguments_.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }

  /// The host is an IP address.
  [[nodiscard]] Channel dial(const Address& address) const {
    return grpc::CreateCustomChannel((address.is_ipv6() ? "ipv6:" : "ipv4:") + address.str(),
                                     credentials_, arguments_);
  }

 private:
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  grpc::ChannelArguments arguments_;
};

class GrpcLink final : public Link {
 public:
  GrpcLink(Imports& imports, Channel channel) : imports_(imports), channel_(std::move(channel)) {}

  [[nodiscard]] Reach reach() const override {
    const grpc_connectivity_state state = channel_->GetState(true);
    if (state == GRPC_CHANNEL_READY) return Reach::connected;
    return state == GRPC_CHANNEL_TRANSIENT_FAILURE ? Reach::failed : Reach::unsure;
  }

  [[nodiscard]] Finding ask(const RemoteModel& model) override {
    Unary ready;
    await(ready, "ModelReady", model);
    if (!ready.says_ready()) return finding_in(ready.status);
    Unary config;
    await(config, "ModelConfig", model);
    if (const auto answer = config.answer<inference::ModelConfigResponse>()) {
      is_gateway_ = answer->config().platform() == platform_name;
      return {Finding::serving, "", answer->config()};
    }
    // A server with only the protocol's core may say in any way that it has no such method.
    const Finding finding = finding_in(config.status);
    const bool denied = !ready.status.ok() && config.status.error_code() == grpc::NOT_FOUND;
    return finding.state != Finding::unserved || denied ? finding : Finding{Finding::serving};
  }

  [[nodiscard]] std::shared_ptr<RemoteCall> make_call(Errand errand) override {
    return std::make_shared<GrpcCall>(imports_, std::move(errand), channel_, is_gateway_);
  }

 private:
  void await(Unary& question, const char* method, const RemoteModel& model) const {
    grpc::CompletionQueue queue;
    question.ask(channel_, method, model, &queue, &question);
    queue.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) continue;
  }

  /// For an answer that was not yes.
  static Finding finding_in(const grpc::Status& status) {
    const grpc::StatusCode code = status.error_code();
    return {code == grpc::DEADLINE_EXCEEDED    ? Finding::late
            : code == grpc::RESOURCE_EXHAUSTED ? Finding::busy
            : Failure::of(status).lost         ? Finding::down
                                               : Finding::unserved,
            status.error_message()};
  }

  Imports& imports_;
  Channel channel_;
  std::atomic<bool> is_gateway_ = false;
};

}  // namespace tensorhop::gateway
