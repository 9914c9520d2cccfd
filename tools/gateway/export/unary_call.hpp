#pragma once

#include "export/rpc.hpp"
#include "health.pb.h"

namespace tensorhop::gateway {

/// The answers on liveness and readiness are all alike.
inline grpc::ByteBuffer yes_or_no(bool yes) {
  inference::ModelReadyResponse answer;
  answer.set_ready(yes);
  return to_buffer(answer);
}

inline grpc::ByteBuffer health(const Catalog& catalog, const std::string& name) {
  using Answer = grpc::health::v1::HealthCheckResponse;
  if (!name.empty()) static_cast<void>(catalog.find(name, ""));
  const bool serving = name.empty() ? catalog.all_ready() : catalog.is_ready(name, "");
  Answer answer;
  answer.set_status(serving ? Answer::SERVING : Answer::NOT_SERVING);
  return to_buffer(answer);
}

/// For any method that is no inference.
inline grpc::ByteBuffer answer(const Catalog& catalog, std::string_view path,
                               grpc::ByteBuffer& question) {
  if (question.Length() > max_question) {
    refuse(Errc::limit_exceeded, "a request of ", question.Length(), " bytes to ", path,
           " is past the limit of ", max_question, ".");
  }
  if (path == "/grpc.health.v1.Health/Check") {
    return health(catalog, from_buffer<grpc::health::v1::HealthCheckRequest>(question).service());
  }
  // The questions about a model all have the same fields.
  const auto ask = [&](auto verb) {
    const auto model = from_buffer<inference::ModelReadyRequest>(question);
    return (catalog.*verb)(model.name(), model.version());
  };
  const auto method = path.starts_with(method_prefix) ? path.substr(method_prefix.size()) : path;
  if (method == "ServerLive") return yes_or_no(true);
  if (method == "ServerReady") return yes_or_no(catalog.all_ready());
  if (method == "ServerMetadata") return to_buffer(Catalog::server_metadata());
  if (method == "ModelReady") return yes_or_no(ask(&Catalog::is_ready));
  if (method == "ModelMetadata") return to_buffer(ask(&Catalog::metadata));
  if (method == "ModelStatistics") return to_buffer(ask(&Catalog::statistics));
  if (method == "ModelConfig") {
    inference::ModelConfigResponse response;
    *response.mutable_config() = ask(&Catalog::config);
    return to_buffer(response);
  }
  if (method == "RepositoryIndex") {
    return to_buffer(
        catalog.index(from_buffer<inference::RepositoryIndexRequest>(question).ready()));
  }
  // Triton's tools unregister all regions before they start, and there are none.
  if (method.ends_with("SharedMemoryUnregister") && question.Length() == 0) return to_buffer("");
  if (method.find("SharedMemory") != method.npos) refuse_shared_memory();
  refuse(Errc::incompatible, "the gateway has no method ", path, ".");
}

/// Handles a method with one request and one response: `ModelInfer`, or a question.
class UnaryCall : public std::enable_shared_from_this<UnaryCall> {
 public:
  explicit UnaryCall(std::shared_ptr<Rpc> rpc) : rpc_(std::move(rpc)) {}

  void start() {
    rpc_->on_over = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->let_go();
    };
    rpc_->waits_for_client_since = Rpc::Clock::now();
    rpc_->stream.Read(&request_.message, rpc_->loop.then([self = shared_from_this()](bool ok) {
      self->guarded([&] { self->read(ok); });
    }));
  }

  void fail(const Failure& failure) {
    let_go();
    rpc_->context.AddTrailingMetadata(label_key, failure.label());
    rpc_->stream.Finish(for_client(failure, request_.outline).status(),
                        rpc_->loop.then([rpc = rpc_](bool) {}));
  }

 private:
  template <class Step>
  void guarded(Step step) {
    if (rpc_->over) return;
    try {
      step();
    } catch (const std::exception& error) {
      fail(Failure::of(error));
    }
  }

  void read(bool ok) {
    rpc_->waits_for_client_since.reset();
    if (!ok) refuse(Errc::invalid_argument, "the call has no request.");
    const std::string_view path = rpc_->context.method();
    if (!path.starts_with(method_prefix) || path.substr(method_prefix.size()) != "ModelInfer") {
      return send({answer(rpc_->exports.catalog, path, request_.message), {}});
    }
    rpc_->parse(request_);
    model_ = &rpc_->exports.catalog.find(request_.outline.model, request_.outline.version);
    in_pool_ = rpc_->charge(Budget::request_bytes, request_.outline.pool_bytes);
    rpc_->exports.intake.unpack(rpc_->loop, request_, [self = shared_from_this()] {
      self->guarded([&] { self->submit(); });
    });
  }

  void submit() {
    if (request_.failure) return fail(*request_.failure);
    reply_ = model_->submit(std::move(request_.bundle), rpc_->options_for(request_.outline));
    watch_ = rpc_->loop.watch(reply_, [self = shared_from_this()] {
      self->guarded([&] {
        if (self->reply_.try_wait()) self->respond();
      });
    });
  }

  void respond() {
    const Outline& outline = request_.outline;
    send(rpc_->respond(outline, Rpc::head_for(outline), reply_.get(), false));
  }

  void send(Outgoing response) {
    let_go();
    response_ = std::move(response);
    rpc_->waits_for_client_since = Rpc::Clock::now();
    rpc_->stream.WriteAndFinish(response_.message, {}, grpc::Status::OK,
                                rpc_->loop.then([self = shared_from_this()](bool) {}));
  }

  /// Dropping the future cancels the call, if it still runs.
  void let_go() {
    request_.abandon();
    rpc_->loop.unwatch(watch_);
    reply_ = {};
    in_pool_ = {};
  }

  std::shared_ptr<Rpc> rpc_;
  Arrival request_;
  const Model* model_ = nullptr;
  Budget::Charge in_pool_;
  Future<Bundle> reply_;
  std::uint64_t watch_ = 0;
  Outgoing response_;
};

}  // namespace tensorhop::gateway
