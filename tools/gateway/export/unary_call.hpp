#pragma once

#include "export/rpc.hpp"

namespace tensorhop::gateway {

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
    rpc_->stream.Finish(failure.status(), rpc_->loop.then([rpc = rpc_](bool) {}));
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
      return send({rpc_->exports.catalog.answer(path, request_.message), {}});
    }
    Parser::parse(request_.message, MessageKind::request, request_.outline);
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
