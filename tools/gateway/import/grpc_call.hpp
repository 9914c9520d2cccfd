#pragma once

#include <grpcpp/generic/generic_stub.h>

#include "import/remote_call.hpp"

namespace tensorhop::gateway {

using Channel = std::shared_ptr<grpc::Channel>;

/// One of gRPC's calls with a single response.
struct Unary {
  void start(const Channel& channel, const char* method, const grpc::ByteBuffer& request,
             grpc::CompletionQueue* queue, void* tag) {
    call = grpc::GenericStub(channel).PrepareUnaryCall(
        &context, std::string(method_prefix) + method, request, queue);
    call->StartCall();
    call->Finish(&response, &status, tag);
  }

  /// The questions on a model's readiness and its configuration have the same fields.
  void ask(const Channel& channel, const char* method, const RemoteModel& model,
           grpc::CompletionQueue* queue, void* tag) {
    inference::ModelReadyRequest question;
    question.set_name(model.name);
    question.set_version(model.version);
    context.set_deadline(std::chrono::system_clock::now() + Link::time_to_answer);
    start(channel, method, to_buffer(question), queue, tag);
  }

  /// Empty if there is none, or it makes no sense.
  template <class Answer>
  [[nodiscard]] std::optional<Answer> answer() {
    try {
      if (status.ok() && response.Length() <= mib) return from_buffer<Answer>(response);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is no answer either
    }
    return std::nullopt;
  }

  /// For `ModelReady`. A server that lacks the method gets the benefit of the doubt.
  [[nodiscard]] bool says_ready() {
    const auto said = answer<inference::ModelReadyResponse>();
    return said ? said->ready() : status.error_code() == grpc::UNIMPLEMENTED;
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> call;
  grpc::ByteBuffer response;
  grpc::Status status;
};

/// The network's side of a call over gRPC. It runs on the loop.
class GrpcCall final : public RemoteCall {
 public:
  /// `labels_errors` says that the server is an exporting gateway.
  GrpcCall(Imports& imports, Errand errand, Channel channel, bool labels_errors)
      : RemoteCall(imports, std::move(errand)),
        channel_(std::move(channel)),
        labels_errors_(labels_errors) {}

  void give_up() override {
    reply_.abandon();
    RemoteCall::give_up();
  }

 private:
  static constexpr std::chrono::microseconds first_pause{500};
  static constexpr std::chrono::microseconds longest_pause{20'000};

  void interrupt() override { rpc_.context.TryCancel(); }

  void send(const Bundle& request, const Trace& trace) override {
    request_ = Writer(imports_.lender, imports_.options.max_message).request(head(trace), request);
    if (!trace.traceparent.empty()) rpc_.context.AddMetadata("traceparent", trace.traceparent);
    if (const auto deadline = call_->deadline()) {
      rpc_.context.set_deadline(std::chrono::system_clock::now() +
                                (*deadline - std::chrono::steady_clock::now()));
    }
    if (call_->streaming()) return start_stream();
    rpc_.start(channel_, "ModelInfer", request_, imports_.loop.queue(),
               then(&GrpcCall::take_reply));
    request_.Clear();
  }

  [[nodiscard]] inference::ModelInferRequest head(const Trace& trace) const {
    inference::ModelInferRequest head;
    head.set_model_name(model_.name);
    head.set_model_version(model_.version);
    head.set_id(trace.id);
    for (const auto& [name, value] : parameters()) {
      inference::InferParameter& to = (*head.mutable_parameters())[name];
      std::visit([&](const auto& given) { set_parameter(to, given); }, value);
    }
    return head;
  }

  std::shared_ptr<GrpcCall> self() {
    return std::static_pointer_cast<GrpcCall>(shared_from_this());
  }

  /// A tag that goes on with a member function. An operation of a stream that fails leads to its
  /// status.
  void* then(void (GrpcCall::*next)()) {
    return imports_.loop.then(
        [self = self(), next](bool ok) { ok ? (self.get()->*next)() : self->finish_stream(); });
  }

  /// Brings the parsed reply into the pool. A failure is left in `failure_`.
  void unpack(void (GrpcCall::*next)()) {
    imports_.intake.unpack(imports_.loop, reply_, [self = self(), next] {
      self->failure_ = self->reply_.failure;
      self->fit(self->reply_.bundle);
      (self.get()->*next)();
    });
  }

  void take_reply() {
    reply_.message.Swap(&rpc_.response);
    const auto parse = [&] {
      if (!reply_.message.Valid()) refuse(Errc::remote, "it sent no response.");
      Parser::parse(reply_.message, MessageKind::response, reply_.outline);
    };
    rpc_.status.ok() && succeeds(parse) ? unpack(&GrpcCall::take_status) : take_status();
  }

  void start_stream() {
    static const std::string method = text(method_prefix, "ModelStreamInfer");
    stream_ = grpc::GenericStub(channel_).PrepareCall(&rpc_.context, method, imports_.loop.queue());
    stream_->StartCall(then(&GrpcCall::write_request));
  }

  void write_request() {
    stream_->WriteLast(request_, {}, then(&GrpcCall::read_item));
    request_.Clear();
  }

  void read_item() {
    reply_ = {};
    stream_->Read(&reply_.message, then(&GrpcCall::take_item));
  }

  void take_item() {
    Outline& item = reply_.outline;
    const auto parse = [&] {
      Parser::parse(reply_.message, kind_of_item(reply_.message, model_.name), item);
    };
    if (succeeds(parse) && !item.error.empty()) {
      failure_ = Failure::labelled(item.label, item.error);
    }
    if (failure_) return finish_stream();
    pause_ = first_pause;
    unpack(item.is_final ? &GrpcCall::finish_stream : &GrpcCall::write_item);
  }

  /// While the caller's window is full nothing more is read, which holds the remote handler back.
  void write_item() {
    bool written = false;
    const auto write = [&] { written = call_->try_write(std::move(reply_.bundle)); };
    if (given_up_ || !succeeds(write)) return finish_stream();
    if (written) return read_item();
    imports_.loop.after(pause_, [self = self()] { self->write_item(); });
    pause_ = std::min(2 * pause_, longest_pause);
  }

  /// After a final response the status no longer matters.
  void finish_stream() {
    if (failure_ || reply_.outline.is_final) interrupt();
    stream_->Finish(&rpc_.status, then(&GrpcCall::take_status));
  }

  void take_status() {
    if (failure_ || rpc_.status.ok() || reply_.outline.is_final) return conclude();
    const auto& trailers = rpc_.context.GetServerTrailingMetadata();
    if (const auto label = trailers.find(label_key); label != trailers.end()) {
      failure_ = Failure::labelled({label->second.data(), label->second.size()},
                                   rpc_.status.error_message());
      return conclude();
    }
    failure_ = Failure::of(rpc_.status);
    // A broken connection and Triton's full queue have the same status. So it asks the server.
    if (rpc_.status.error_code() != grpc::UNAVAILABLE || labels_errors_ ||
        channel_->GetState(false) != GRPC_CHANNEL_READY) {
      return conclude();
    }
    inquiry_.emplace().ask(channel_, "ModelReady", model_, imports_.loop.queue(),
                           then(&GrpcCall::take_inquiry));
  }

  void take_inquiry() {
    if (inquiry_->says_ready()) failure_ = {Errc::overloaded, rpc_.status.error_message()};
    conclude();
  }

  void conclude() {
    const bool has_reply = !stream_ || !reply_.bundle.empty();
    end(has_reply ? std::optional(std::move(reply_.bundle)) : std::nullopt);
  }

  Channel channel_;
  bool labels_errors_;
  Unary rpc_;  // A stream uses its context and its status.
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::optional<Unary> inquiry_;
  grpc::ByteBuffer request_;
  Arrival reply_;
  std::chrono::microseconds pause_{};
};

}  // namespace tensorhop::gateway
