#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "export/exports.hpp"

namespace tensorhop::gateway {

/// A message that waits for its client.
struct Outgoing {
  grpc::ByteBuffer message;
  Budget::Charge charge;
};

/// One call of gRPC's, of any method. The callbacks that its handler gives the loop keep the
/// handler alive, and the handler keeps this.
struct Rpc {
  using Clock = std::chrono::steady_clock;

  Rpc(Exports& shared, Loop& own) : exports(shared), loop(own) {}

  Exports& exports;
  Loop& loop;
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  std::string connection;
  Budget::Charge place;
  bool over = false;              ///< It has finished, or its client has gone.
  std::function<void()> on_over;  ///< It must not keep the handler alive.
  std::optional<Clock::time_point> waits_for_client_since;

  [[nodiscard]] Budget::Charge charge(Budget::Resource resource, std::size_t amount) const {
    return exports.budget.charge(connection, resource, amount);
  }

  void parse(Arrival& request) const {
    Outline& outline = request.outline;
    Parser::parse(request.message, MessageKind::request, outline);
    Trace trace{"", outline.id};
    const auto& metadata = context.client_metadata();
    if (const auto found = metadata.find("traceparent"); found != metadata.end()) {
      trace.traceparent.assign(found->second.data(), found->second.size());
    }
    outline.options.trace = trace.joined();
  }

  /// The request's own options, with the call's deadline if that comes sooner.
  [[nodiscard]] CallOptions options_for(const Outline& request) const {
    CallOptions options = request.options;
    const auto deadline = context.deadline();
    if (deadline == decltype(deadline)::max()) return options;
    const std::chrono::nanoseconds left = deadline - std::chrono::system_clock::now();
    options.timeout = std::max(std::min(left, options.timeout.value_or(left)), {});
    return options;
  }

  [[nodiscard]] static inference::ModelInferResponse head_for(const Outline& request) {
    inference::ModelInferResponse head;
    head.set_model_name(request.model);
    head.set_model_version("1");
    head.set_id(request.id);
    return head;
  }

  /// The outputs that the request asked for, as a message.
  [[nodiscard]] Outgoing respond(const Outline& request, inference::ModelInferResponse head,
                                 Bundle reply, bool for_stream) const {
    const Json parameters = choose_parameters(request, reply);
    for (const auto& item : parameters.items()) {
      set_parameter((*head.mutable_parameters())[item.key()], item.value());
    }
    reply = choose_outputs(request, std::move(reply), for_stream);
    Outgoing out{Writer(exports.lender, exports.options.max_message)
                     .response(std::move(head), reply, for_stream),
                 {}};
    out.charge = charge(Budget::reply_bytes, out.message.Length());
    return out;
  }
};

}  // namespace tensorhop::gateway
