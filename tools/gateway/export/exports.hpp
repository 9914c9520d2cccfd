#pragma once

#include "export/catalog.hpp"
#include "net/budget.hpp"
#include "net/intake.hpp"
#include "options.hpp"
#include "protocol/writer.hpp"

namespace tensorhop::gateway {

/// What all of an exporter's calls share, over gRPC and over HTTP.
struct Exports {
  Exports(const Pool& own, const Options& given, std::size_t capacity)
      : pool(own),
        options(given),
        catalog(pool, options.names),
        budget({{{options.max_calls, options.max_calls / 4, "calls in flight", "--max-calls"},
                 {capacity / 2, capacity / 4, "bytes of requests in the pool", "its capacity"},
                 {options.max_memory, options.max_memory / 4, "bytes of unread replies",
                  "--max-memory"},
                 Budget::for_arrivals(options.max_memory)}}),
        lender(capacity / 4),
        intake(pool) {}

  const Pool pool;
  const Options options;
  const Catalog catalog;
  Budget budget;
  const Lender lender;
  Intake intake;
};

/// Takes a response's parameters out of the reply, unless the request asks for them as an output.
inline Json choose_parameters(const Outline& request, Bundle& reply) {
  const bool as_output =
      std::ranges::count(request.outputs, parameters_name, &WantedOutput::name) != 0;
  return as_output ? Json() : take_out_parameters(reply);
}

/// The outputs that the request asked for. A stream's items need not all have the same tensors.
inline Bundle choose_outputs(const Outline& request, Bundle reply, bool for_stream) {
  if (request.outputs.empty()) return reply;
  const auto output_of = [&](const std::string& name) -> const Tensor& {
    try {
      return reply.at(name);
    } catch (const Error& error) {
      refuse(Errc::invalid_argument,
             "the request asks for an output that the model did not give: ", error.what());
    }
  };
  Bundle chosen;
  for (const WantedOutput& output : request.outputs) {
    if (reply.contains(output.name) || !for_stream) chosen.add(output_of(output.name));
  }
  if (chosen.empty() && !reply.empty()) output_of(request.outputs.front().name);
  return chosen;
}

/// What a client is told. A Python handler's traceback shows source and paths, so it goes to the
/// log instead.
inline Failure for_client(Failure failure, const Outline& request) {
  const std::size_t traceback = failure.why.find("\n\nIn process ");
  if (traceback == std::string::npos) return failure;
  const std::string which = request.id.empty() ? "" : text(" on request \"", request.id, "\"");
  report(text("model \"", request.model, "\" failed", which, ": ", failure.why));
  failure.why.resize(traceback);
  return failure;
}

}  // namespace tensorhop::gateway
