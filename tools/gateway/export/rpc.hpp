#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "export/budget.hpp"
#include "export/catalog.hpp"
#include "net/intake.hpp"
#include "options.hpp"

namespace tensorhop::gateway {

/// What all of an exporter's calls share.
struct Exports {
  Exports(const Pool& pool, const Options& given, std::size_t capacity)
      : options(given),
        catalog(pool, options.names),
        budget({{{options.max_calls, options.max_calls / 4, "calls in flight", "--max-calls"},
                 {capacity / 2, capacity / 4, "bytes of requests in the pool", "its capacity"},
                 {options.max_memory, options.max_memory / 4, "bytes of unread replies",
                  "--max-memory"}}}),
        lender(capacity / 4),
        intake(pool) {}

  const Options options;
  const Catalog catalog;
  Budget budget;
  const Lender lender;
  Intake intake;
};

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
    if (!request.outputs.empty()) {
      Bundle chosen;
      for (const std::string& name : request.outputs) {
        // A stream's items need not all have the same tensors.
        if (reply.contains(name) || !for_stream) chosen.add(output_of(reply, name));
      }
      if (chosen.empty() && !reply.empty()) output_of(reply, request.outputs.front());
      reply = std::move(chosen);
    }
    Outgoing out{Writer(exports.lender, exports.options.max_message)
                     .response(std::move(head), reply, for_stream),
                 {}};
    out.charge = charge(Budget::reply_bytes, out.message.Length());
    return out;
  }

 private:
  static const Tensor& output_of(const Bundle& reply, const std::string& name) {
    try {
      return reply.at(name);
    } catch (const Error& error) {
      refuse(Errc::invalid_argument,
             "the request asks for an output that the model did not give: ", error.what());
    }
  }
};

}  // namespace tensorhop::gateway
