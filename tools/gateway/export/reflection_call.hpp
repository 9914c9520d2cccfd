#pragma once

#include <google/protobuf/descriptor.pb.h>

#include "export/rpc.hpp"
#include "reflection.pb.h"

namespace tensorhop::gateway {

/// Handles `ServerReflectionInfo`, by which a tool such as grpcurl learns the messages. gRPC's own
/// handler knows only of generated services, and the gateway's is a generic one.
class ReflectionCall : public std::enable_shared_from_this<ReflectionCall> {
 public:
  explicit ReflectionCall(std::shared_ptr<Rpc> rpc) : rpc_(std::move(rpc)) {}

  static bool handles(std::string_view method) {
    return method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
           method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  }

  void start() {
    rpc_->waits_for_client_since = Rpc::Clock::now();
    rpc_->stream.Read(&message_, then(&ReflectionCall::respond));
  }

 private:
  void* then(void (ReflectionCall::*next)()) {
    return rpc_->loop.then([self = shared_from_this(), next](bool ok) {
      if (!self->rpc_->over) ok ? (self.get()->*next)() : self->finish(grpc::Status::OK);
    });
  }

  void finish(const grpc::Status& status) {
    rpc_->stream.Finish(status, rpc_->loop.then([rpc = rpc_](bool) {}));
  }

  void respond() {
    try {
      check_length(message_.Length(), max_question, "the question");
      message_ = to_buffer(answer(from_buffer<reflection::Question>(message_)));
    } catch (const Error& error) {
      return finish(Failure::of(error).status());
    }
    rpc_->stream.Write(message_, then(&ReflectionCall::start));
  }

  /// No file imports another, so each is an answer by itself.
  static reflection::Answer answer(const reflection::Question& question) {
    reflection::Answer answer;
    *answer.mutable_question() = question;
    const auto& known = *google::protobuf::DescriptorPool::generated_pool();
    const auto* file = question.has_file() ? known.FindFileByName(question.file())
                                           : known.FindFileContainingSymbol(question.symbol());
    if (question.has_services()) {
      for (const char* name : {"grpc.health.v1.Health", "inference.GRPCInferenceService"}) {
        answer.mutable_services()->add_services()->set_name(name);
      }
    } else if (file != nullptr) {
      google::protobuf::FileDescriptorProto descriptor;
      file->CopyTo(&descriptor);
      answer.mutable_files()->add_descriptors(descriptor.SerializeAsString());
    } else {
      answer.mutable_refusal()->set_status(grpc::NOT_FOUND);
      answer.mutable_refusal()->set_why("the gateway has no such file, symbol or extension.");
    }
    return answer;
  }

  std::shared_ptr<Rpc> rpc_;
  grpc::ByteBuffer message_;
};

}  // namespace tensorhop::gateway
