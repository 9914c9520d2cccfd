// Clients, futures and streams.

#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

hop::Parameters::mapped_type value_of(const tensorhop_parameter& parameter) {
  switch (parameter.type) {
    case TENSORHOP_BOOLEAN:
      return parameter.boolean;
    case TENSORHOP_INT64:
      return parameter.int64;
    case TENSORHOP_FLOAT64:
      return parameter.float64;
    case TENSORHOP_STRING:
      return std::string(string_of(parameter.string, "parameters[i].string.data"));
    default:
      refuse_number("parameters[i].type", parameter.type,
                    "Give TENSORHOP_BOOLEAN, _INT64, _FLOAT64 or _STRING.");
  }
}

hop::CallOptions call_options_of(const tensorhop_call_options* options) {
  const auto given = or_defaults(options);
  if (given.priority < TENSORHOP_LOW || given.priority > TENSORHOP_HIGH) {
    refuse_number("priority", given.priority, "Give TENSORHOP_LOW, _NORMAL or _HIGH.");
  }
  hop::CallOptions result{.retries = given.retries,
                          .priority = static_cast<hop::Priority>(given.priority - TENSORHOP_LOW)};
  if (given.timeout_ns != 0) result.timeout = std::chrono::nanoseconds(given.timeout_ns);
  if (given.window != 0) result.window = given.window;
  if (given.affinity != nullptr) result.affinity = hop::affinity_key(given.affinity);
  if (given.trace != nullptr) result.trace = given.trace;
  for (const auto& parameter : array_of(given.parameters, given.parameter_count, "parameters")) {
    const std::string name(string_of(parameter.name, "parameters[i].name"));
    if (!result.parameters.emplace(name, value_of(parameter)).second) {
      throw hop::Error(hop::Errc::invalid_argument,
                       "two parameters are named \"" + name + "\". Give each name once.");
    }
  }
  return result;
}

/// Takes the request only once the other arguments have passed their checks.
auto start_call(const tensorhop_client* client, tensorhop_bundle** request,
                const tensorhop_call_options* options, auto verb) {
  const auto& caller = unbox(client, "client");
  const hop::CallOptions terms = call_options_of(options);
  hop::Bundle taken = std::move(offered(request, "request"));
  consume(request);
  return (caller.*verb)(std::move(taken), terms);
}

using BundleClient = hop::Client<hop::Bundle, hop::Bundle>;

}  // namespace

tensorhop_code tensorhop_client_open(const tensorhop_pool* pool, const char* service,
                                     tensorhop_client** out, tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return BundleClient(unbox(pool, "pool"), string_of(service, "service")); });
}

tensorhop_code tensorhop_client_submit(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_future** out, tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return start_call(client, request, options, &BundleClient::submit); });
}

tensorhop_code tensorhop_client_stream(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_stream** out, tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return start_call(client, request, options, &BundleClient::stream); });
}

tensorhop_code tensorhop_future_get(const tensorhop_future* future, int64_t wait_ns,
                                    tensorhop_bundle** out, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& result = cleared(out);
    auto& reply = unbox(future, "future");
    if (!reply.try_wait(wait_of(wait_ns))) return TENSORHOP_NOT_YET;
    result = new tensorhop_bundle([&] { return reply.get(); });
    return TENSORHOP_OK;
  });
}

tensorhop_code tensorhop_stream_receive(const tensorhop_stream* stream, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& result = cleared(out);
    auto& items = unbox(stream, "stream");
    return deliver(items, result, [&] { return items.try_receive(wait_of(wait_ns)); });
  });
}

tensorhop_code tensorhop_future_cancel(const tensorhop_future* future, tensorhop_error* error) {
  return guarded(__func__, error, [&] { unbox(future, "future").cancel(); });
}

tensorhop_code tensorhop_stream_cancel(const tensorhop_stream* stream, tensorhop_error* error) {
  return guarded(__func__, error, [&] { unbox(stream, "stream").cancel(); });
}
