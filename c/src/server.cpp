// Servers, and the calls that they have accepted.

#include <algorithm>

#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

std::vector<hop::TensorSpec> specs_of(const tensorhop_tensor_spec* specs, std::size_t count,
                                      const char* argument) {
  std::vector<hop::TensorSpec> result;
  for (const tensorhop_tensor_spec& spec : array_of(specs, count, argument)) {
    const hop::Shape shape = shape_of(spec.shape, spec.rank);
    result.push_back({.name = std::string(string_of(spec.name, "name")),
                      .dtype = dtype_of(spec.dtype),
                      .shape = std::vector(shape.begin(), shape.end()),
                      .optional = spec.optional});
  }
  return result;
}

tensorhop_parameter to_parameter(const hop::Parameters::value_type& named) {
  tensorhop_parameter result{};
  result.name = named.first.c_str();
  if (const auto* boolean = std::get_if<bool>(&named.second)) {
    result.type = TENSORHOP_BOOLEAN;
    result.boolean = *boolean;
  } else if (const auto* int64 = std::get_if<std::int64_t>(&named.second)) {
    result.type = TENSORHOP_INT64;
    result.int64 = *int64;
  } else if (const auto* float64 = std::get_if<double>(&named.second)) {
    result.type = TENSORHOP_FLOAT64;
    result.float64 = *float64;
  } else {
    result.type = TENSORHOP_STRING;
    result.string = to_text(std::get<std::string>(named.second));
  }
  return result;
}

/// It is never 0, which in a nested call's options would mean no limit.
std::int64_t time_left(std::optional<std::chrono::steady_clock::time_point> deadline) {
  if (!deadline) return TENSORHOP_FOREVER;
  const std::chrono::nanoseconds left = *deadline - std::chrono::steady_clock::now();
  return std::max<std::int64_t>(left.count(), 1);
}

}  // namespace

tensorhop_code tensorhop_server_open(const tensorhop_pool* pool, const char* service,
                                     const tensorhop_service_options* options,
                                     tensorhop_server** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    const auto given = or_defaults(options);
    hop::ServiceOptions wishes{.max_queue = given.max_queue, .streams = given.streams};
    wishes.inputs = specs_of(given.inputs, given.input_count, "inputs");
    wishes.outputs = specs_of(given.outputs, given.output_count, "outputs");
    return hop::Server<hop::Bundle, hop::Bundle>(unbox(pool, "pool"), string_of(service, "service"),
                                                 wishes);
  });
}

tensorhop_code tensorhop_server_accept(const tensorhop_server* server, int64_t wait_ns,
                                       tensorhop_call** out_call, tensorhop_bundle** out_request,
                                       tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    if (out_request != nullptr) *out_request = nullptr;
    auto& result = cleared(out_call, "out_call");
    auto& request = cleared(out_request, "out_request");
    auto& own = unbox(server, "server");
    auto call = std::make_unique<tensorhop_call>([&] { return own.try_accept(wait_of(wait_ns)); });
    if (!call->value) return own.done() ? TENSORHOP_END : TENSORHOP_NOT_YET;
    for (const auto& named : call->value->parameters()) {
      call->parameters.push_back(to_parameter(named));
    }
    request = new tensorhop_bundle([&] { return std::move(call->value->request()); });
    result = call.release();
    return TENSORHOP_OK;
  });
}

tensorhop_code tensorhop_call_describe(const tensorhop_call* call, tensorhop_call_info* out,
                                       tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& info = cleared(out);
    const auto& own = *unbox(call, "call");
    info = {.time_left_ns = time_left(own.deadline()),
            .trace = own.trace().c_str(),
            .parameters = call->parameters.data(),
            .parameter_count = call->parameters.size(),
            .priority = static_cast<std::int32_t>(own.priority()) + TENSORHOP_LOW,
            .streaming = own.streaming(),
            .cancelled = own.cancelled()};
  });
}

tensorhop_code tensorhop_call_parameter(const tensorhop_call* call, const char* name,
                                        tensorhop_dtype type, tensorhop_parameter* out,
                                        tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& result = cleared(out);
    const hop::Parameters& parameters = unbox(call, "call")->parameters();
    const hop::DType wanted = dtype_of(type, "type");
    const auto found = parameters.find(string_of(name, "name"));
    if (found == parameters.end()) {
      throw hop::Error(hop::Errc::not_found, std::string("the call has no parameter \"") + name +
                                                 "\". Have its caller send one.");
    }
    const tensorhop_parameter parameter = to_parameter(*found);
    if (parameter.type != type) {
      throw hop::Error(hop::Errc::type_mismatch, "parameter \"" + found->first + "\" is " +
                                                     name_of(dtype_of(parameter.type)) +
                                                     ". Have the caller send it as " +
                                                     name_of(wanted) + ".");
    }
    result = parameter;
  });
}

tensorhop_code tensorhop_call_reply(const tensorhop_call* call, tensorhop_bundle** reply,
                                    tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& own = *unbox(call, "call");
    hop::Bundle taken = std::move(offered(reply, "reply"));
    consume(reply);
    own.reply(std::move(taken));
  });
}

tensorhop_code tensorhop_call_fail(const tensorhop_call* call, tensorhop_code code, const char* why,
                                   tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& own = *unbox(call, "call");
    if (code < TENSORHOP_INVALID_ARGUMENT || code > TENSORHOP_FORKED) {
      refuse_number("code", code, "Give one from 1 to 16, such as TENSORHOP_REMOTE.");
    }
    own.fail(static_cast<hop::Errc>(code), string_of(why, "why"));
  });
}

tensorhop_code tensorhop_call_write(const tensorhop_call* call, tensorhop_bundle** item,
                                    int64_t wait_ns, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& own = *unbox(call, "call");
    if (!own.try_write(std::move(offered(item, "item")), wait_of(wait_ns))) {
      return TENSORHOP_NOT_YET;
    }
    consume(item);
    return TENSORHOP_OK;
  });
}

tensorhop_code tensorhop_call_finish(const tensorhop_call* call, tensorhop_error* error) {
  return guarded(__func__, error, [&] { unbox(call, "call")->finish(); });
}
