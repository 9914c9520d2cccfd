#pragma once

#include "server_calls.hpp"

/// `Server`.
namespace tensorhop::python {

struct OpenServer {
  Pool pool;
  AnyKinds<Server> server;
};
using ServerHandle = Closable<OpenServer>;

/// From a list of names, dtypes and shapes. An optional one has a fourth item.
inline std::vector<TensorSpec> parse_specs(const nb::list& listed) {
  std::vector<TensorSpec> specs;
  for (const nb::handle spec : listed) {
    const Shape shape = parse_shape(spec[2]);
    specs.push_back({from_str(spec[0]),
                     parse_dtype(spec[1]),
                     {shape.begin(), shape.end()},
                     nb::len(spec) == 4});
  }
  return specs;
}

inline void open_server(ServerHandle* self, PoolHandle& handle, std::string_view service,
                        bool takes_dict, bool gives_dict, std::size_t max_queue,
                        const nb::list& inputs, const nb::list& outputs) {
  const ServiceOptions options{max_queue, parse_specs(inputs), parse_specs(outputs)};
  const Pool pool = handle.get();
  auto opened = with_kind(takes_dict, [&]<class In>(std::type_identity<In>) {
    return with_kind(gives_dict, [&]<class Out>(std::type_identity<Out>) {
      const Unlocked scope;
      return std::make_shared<OpenServer>(
          OpenServer{pool, Server<In, Out>(pool, service, options)});
    });
  });
  new (self) ServerHandle(detail::label_for("service", service), std::move(opened));
}

/// Empty if the time runs out, or the server is done or gets closed.
inline std::optional<CallHandle> accept(const ServerHandle& self, Timeout timeout) {
  if (self.closed()) return std::nullopt;
  const auto opened = self.get();
  std::optional<CallHandle> accepted;
  wait_for(timeout, [&](const Wait& wait) {
    const auto attempt = [&](auto& server) {
      if (auto call = server.try_accept(wait)) accepted.emplace(opened->pool, *std::move(call));
      return accepted || server.done();
    };
    return self.closed() || std::visit(attempt, opened->server);
  });
  return accepted;
}

/// The batches to run next, as lists of calls. There are none where `accept` would give none.
inline nb::list gather(const ServerHandle& self, detail::Gatherer& gatherer, Timeout timeout) {
  nb::list batches;
  std::optional<CallHandle> first = accept(self, timeout);
  if (!first) return batches;
  const auto next = [&](nanoseconds time) { return accept(self, seconds_of(time)); };
  const auto inside = [](CallHandle& call) -> auto& { return call.inside(); };
  for (std::vector<CallHandle>& batch : gatherer.gather(*std::move(first), next, inside)) {
    nb::list calls;
    for (CallHandle& call : batch) calls.append(std::move(call));
    batches.append(calls);
  }
  return batches;
}

inline void open_gatherer(detail::Gatherer* self, const ServerHandle& server,
                          const nb::dict& given) {
  GatherOptions options;
  read_option(given, "max_size", options.max_size);
  read_option(given, "max_delay", options.max_delay);
  new (self) detail::Gatherer(server.label(), options);
}

inline SourceRef source_of(const ServerHandle& self) {
  const auto opened = self.get();
  const auto source = [](auto& server) { return &detail::Access::source(server); };
  return {std::visit(source, opened->server), opened};
}

inline void declare_streams(const ServerHandle& self) {
  const auto declare = [](auto& server) {
    detail::Access::inside(server)->service().state().streams.store(1);
  };
  if (!self.closed()) std::visit(declare, self.get()->server);
}

inline void bind_servers(Module& module) {
  bind_server_calls(module);
  bind_removal(module, "remove_service", remove_service);
  Class<detail::Gatherer>(module, "Gatherer")
      .def("__init__", open_gatherer)
      .def("note_end", &detail::Gatherer::note_end);
  Class<ServerHandle>(module, "Server")
      .def("__init__", open_server)
      .def("close", &ServerHandle::close)
      .def_prop_ro("closed", &ServerHandle::closed)
      .def("_accept", accept)
      .def("_declare_streams", declare_streams)
      .def("_gather", gather)
      .def("_source", source_of)
      .def("done", [](const ServerHandle& self) {
        return self.closed() ||
               std::visit([](const auto& server) { return server.done(); }, self.get()->server);
      });
}

}  // namespace tensorhop::python
