#pragma once

#include "../arrays/messages.hpp"
#include "waiting.hpp"

/// `Client`, `Future` and `Stream`. They stand on `detail::Caller`, which serves all four pairs of
/// kinds.
namespace tensorhop::python {

/// Counts the calls of one client that run on although their futures are gone.
struct Strays {
  std::shared_ptr<std::atomic<std::size_t>> left = std::make_shared<std::atomic<std::size_t>>(0);
};

/// A client's side of one call, whether that is streamed or not.
class FutureHandle {
 public:
  FutureHandle(detail::CallPointer call, bool gives_dict) noexcept
      : call_(std::move(call)), gives_dict_(gives_dict) {}

  [[nodiscard]] bool wait(Timeout timeout) const {
    detail::ClientCall& call = detail::checked(call_);
    return wait_for(timeout, [&call](Deadline& slice) { return call.wait(slice); });
  }

  /// It keeps the reply, so any number of threads may ask.
  [[nodiscard]] nb::object get(Timeout timeout) {
    if (!wait(timeout)) {
      fail(Errc::timeout, {call_->service().label(), ": no reply within ", duration_of(timeout),
                           ". The call goes on: wait again, or cancel() it."});
    }
    return with_kind(gives_dict_, [this]<class T>(std::type_identity<T>) {
      if (!std::holds_alternative<T>(reply_)) reply_ = call_->get<T>();
      return to_python(std::get<T>(reply_));
    });
  }

  void cancel() const { detail::checked(call_).cancel(); }

  /// Leaves the call to the client's thread for callbacks, which drops it once it has ended. This
  /// object is of no more use.
  void let_run(const Strays& strays) {
    detail::ClientCall& call = detail::checked(call_);
    if (call.poll()) return;
    auto kept = std::make_shared<detail::CallPointer>(std::move(call_));
    ++*strays.left;
    try {
      call.on_ready([kept, left = strays.left] {
        kept->reset();
        --*left;
      });
    } catch (...) {
      --*strays.left;
      throw;
    }
  }

  /// A stream's next item. None at the end, and if the time runs out.
  [[nodiscard]] nb::object next(Timeout timeout) const {
    detail::ClientCall& call = detail::checked(call_);
    return with_kind(gives_dict_, [&]<class T>(std::type_identity<T>) {
      std::optional<T> item;
      wait_for(timeout, [&](Deadline& slice) {
        item = call.next<T>(slice);
        return item || call.has_ended();
      });
      return item ? to_python(*std::move(item)) : nb::none();
    });
  }

  [[nodiscard]] bool has_ended() const { return detail::checked(call_).has_ended(); }
  [[nodiscard]] SourceRef source() const { return {&detail::checked(call_)}; }

 private:
  friend class WindowHandle;

  detail::CallPointer call_;
  std::variant<std::monostate, Tensor, Bundle> reply_;
  bool gives_dict_;
};

struct OpenClient {
  Pool pool;
  std::shared_ptr<detail::Caller> caller;
  bool takes_dict;
  bool gives_dict;
};
using ClientHandle = Closable<OpenClient>;

inline void open_client(ClientHandle* self, PoolHandle& handle, std::string_view service,
                        bool takes_dict, bool gives_dict) {
  const std::string signature = with_kind(takes_dict, [&]<class In>(std::type_identity<In>) {
    return with_kind(gives_dict, []<class Out>(std::type_identity<Out>) {
      return detail::service_signature<In, Out>();
    });
  });
  const Pool pool = handle.get();
  std::shared_ptr<detail::Caller> caller = unlocked(
      [&] { return detail::open_caller(detail::attachment_of(pool), service, signature); });
  new (self) ClientHandle(
      detail::label_for("service", service),
      std::make_shared<OpenClient>(OpenClient{pool, std::move(caller), takes_dict, gives_dict}));
}

/// What the calls that one Python verb makes have in common, but for their time.
struct CallTerms {
  CallOptions options;
  detail::CallKind kind;
};

/// Python has checked the types.
inline Parameters parse_parameters(const nb::dict& given) {
  Parameters parameters;
  for (const auto [name, value] : given) {
    auto& parameter = parameters[from_str(name)];
    if (nb::isinstance<nb::bool_>(value)) {
      parameter = nb::cast<bool>(value);
    } else if (nb::isinstance<nb::int_>(value)) {
      parameter = nb::cast<std::int64_t>(value);
    } else if (nb::isinstance<nb::float_>(value)) {
      parameter = nb::cast<double>(value);
    } else {
      parameter = from_str(value);
    }
  }
  return parameters;
}

inline void make_terms(CallTerms* self, std::size_t retries, int level,
                       std::optional<std::uint64_t> affinity, std::optional<std::size_t> window,
                       bool patient, const nb::dict& parameters, const nb::str& trace,
                       std::optional<std::stop_token> stop) {
  new (self) CallTerms{{.retries = retries,
                        .stop = stop.value_or(std::stop_token()),
                        .priority = static_cast<Priority>(level),
                        .affinity = affinity,
                        .window = window.value_or(0),
                        .parameters = parse_parameters(parameters),
                        .trace = from_str(trace)},
                       {.stream = window.has_value(), .patient = patient}};
}

/// The terms of a call to all, for each server that there is now.
inline std::vector<CallTerms> terms_for_each(const ClientHandle& self, CallTerms terms) {
  std::vector<CallTerms> each;
  terms.kind.patient = true;
  for (const detail::ServerId server : detail::checked(self.get()->caller).all_servers()) {
    if (server == 0) terms.options.retries = 0;
    terms.kind.pinned = server;
    each.push_back(terms);
  }
  return each;
}

inline FutureHandle submit(const ClientHandle& self, nb::handle object, Timeout timeout,
                           const CallTerms& terms) {
  const auto client = self.get();
  Deadline deadline(duration_of(timeout));
  Deadline at_once(detail::over);
  return with_kind(client->takes_dict, [&]<class T>(std::type_identity<T>) {
    Outbound<T> request = from_python<T>(client->pool, nb::borrow(object), self.label(),
                                         terms.kind.hurried ? at_once : deadline);
    CallOptions options = terms.options;
    if (timeout) options.timeout = deadline.left(detail::now());
    detail::CallPointer call = unlocked(
        [&] { return detail::make_call(client->caller, request.message(), options, terms.kind); });
    if (call->was_sent()) request.sent();
    return FutureHandle(std::move(call), client->gives_dict);
  });
}

inline FutureHandle submit_or_stop(const ClientHandle& self, nb::handle object, Timeout timeout,
                                   const CallTerms& terms) {
  const StoppedBy cancel([&] { return terms.options.stop; });
  return submit(self, object, timeout, terms);
}

/// Throws `timeout` where `submit` would wait for memory.
inline FutureHandle submit_at_once(const ClientHandle& self, nb::handle object, Timeout timeout,
                                   CallTerms terms) {
  terms.kind.hurried = true;
  try {
    return submit(self, object, timeout, terms);
  } catch (const detail::NoRoomYet&) {
    fail(Errc::timeout, {self.label(), ": no room for the request."});
  }
}

/// A stop cancels the call, and ends its wait for memory.
inline FutureHandle submit_unless(const ClientHandle& self, nb::handle object, Timeout timeout,
                                  CallTerms terms, std::stop_source& stop) {
  const std::stop_callback either(terms.options.stop, [&] { stop.request_stop(); });
  if (!terms.options.stop.stop_possible()) terms.options.stop = stop.get_token();
  const StoppedBy cancel([&] { return stop.get_token(); });
  return submit(self, object, timeout, terms);
}

/// Takes the request from its sender, for later. What has to be copied goes into `spare`, or else
/// into the pool.
inline Draft set_aside(const ClientHandle& self, nb::handle object, PoolHandle* spare,
                       bool for_many, Timeout timeout) {
  const auto client = self.get();
  const Pool copies = spare != nullptr ? spare->get() : client->pool;
  Deadline deadline(duration_of(timeout));
  return with_kind(client->takes_dict, [&]<class T>(std::type_identity<T>) {
    Outbound<T> request(client->pool, object, self.label(), deadline, &copies);
    unlocked(
        [&] { detail::checked(client->caller).declaration().check_request(request.message()); });
    request.decide(deadline);
    if (for_many) detail::freeze(request.message());
    request.sent();
    return Draft{copies, std::move(request)};
  });
}

inline bool wait_for_room_in_queue(const ClientHandle& self, Timeout timeout) {
  const auto client = self.get();
  return wait_for(timeout, [&](Deadline& slice) {
    return self.closed() || detail::checked(client->caller).wait_for_room(slice);
  });
}

/// The calls of one map that are in flight.
class WindowHandle {
 public:
  WindowHandle(const ClientHandle& client, std::size_t limit, bool ordered)
      : window_(new detail::Window(client.peek().caller, ordered)),
        limit_(limit),
        gives_dict_(client.peek().gives_dict) {}

  [[nodiscard]] std::size_t size() { return window().size(); }
  [[nodiscard]] bool wants_more() { return window().wants_more(limit_); }

  /// Takes the call from its future. An item that could not be submitted has none.
  void add(std::size_t index, FutureHandle* future) {
    window().add({index, future != nullptr ? std::move(future->call_) : nullptr, nullptr});
  }

  /// The sources of which one must be ready before `take` would not wait. It is then empty.
  [[nodiscard]] std::vector<SourceRef> awaited() {
    std::vector<SourceRef> sources;
    Deadline at_once(detail::over);
    if (size() == 0 || window().wait(at_once)) return sources;
    for (detail::ClientCall* call : window().awaited()) sources.push_back({call});
    return sources;
  }

  /// The next item's index and future. It first waits for the answer, so Ctrl-C loses no item.
  [[nodiscard]] nb::tuple take() {
    detail::Window& calls = window();
    waiting_ = true;
    const detail::ScopeExit waited([this] { waiting_ = false; });
    wait_for(Timeout(), [&](Deadline& slice) { return calls.size() == 0 || calls.wait(slice); });
    if (calls.size() == 0) throw nb::stop_iteration();
    detail::Window::Item item = calls.take();
    if (!item.call) return nb::make_tuple(item.index, nb::none());
    return nb::make_tuple(item.index, FutureHandle(std::move(item.call), gives_dict_));
  }

 private:
  detail::Window& window() {
    if (!waiting_) return detail::checked(window_);
    fail(Errc::invalid_argument, {"another thread is reading this map. Give it one reader."});
  }

  std::unique_ptr<detail::Window, detail::DeleteUnlessInherited> window_;
  std::size_t limit_;
  bool gives_dict_;
  bool waiting_ = false;  // A thread has the window without the GIL, which guards this flag.
};

inline nb::tuple stats_of(const ClientHandle& self) {
  const auto client = self.get();
  return to_tuple(
      unlocked([&] { return detail::stats_of(detail::checked(client->caller).service()); }));
}

inline nb::dict declared_by(const ClientHandle& self,
                            std::vector<TensorSpec> detail::Declared::*side) {
  const auto client = self.get();
  const auto declared =
      unlocked([&] { return detail::checked(client->caller).declaration().get(); });
  nb::dict specs;
  for (const TensorSpec& spec : (*declared).*side) {
    const nb::tuple shape(nb::cast(spec.shape));
    specs[to_str(spec.name)] = spec.optional
                                   ? nb::make_tuple(name_of(spec.dtype), shape, "optional")
                                   : nb::make_tuple(name_of(spec.dtype), shape);
  }
  return specs;
}

inline void bind_clients(Module& module) {
  using Self = const ClientHandle&;
  Class<CallTerms>(module, "CallTerms")
      .def("__init__", make_terms, "retries"_a, "level"_a, "affinity"_a.none(), "window"_a.none(),
           "patient"_a, "parameters"_a, "trace"_a, "stop"_a.none());
  module.def("affinity_key", [](const nb::bytes& text) {
    return affinity_key({text.c_str(), text.size()});
  });
  Class<FutureHandle>(module, "Future")
      .def("wait", &FutureHandle::wait)
      .def("get", &FutureHandle::get)
      .def("next", &FutureHandle::next)
      .def("has_ended", &FutureHandle::has_ended)
      .def("cancel", &FutureHandle::cancel)
      .def("let_run", &FutureHandle::let_run)
      .def("_source", &FutureHandle::source);
  Class<WindowHandle>(module, "Window")
      .def(nb::init<Self, std::size_t, bool>())
      .def("__len__", &WindowHandle::size)
      .def("wants_more", &WindowHandle::wants_more)
      .def("add", &WindowHandle::add, "index"_a, "future"_a.none())
      .def("awaited", &WindowHandle::awaited)
      .def("take", &WindowHandle::take);
  Class<Strays>(module, "Strays").def(nb::init<>()).def_prop_ro("left", [](const Strays& self) {
    return self.left->load();
  });
  Class<ClientHandle>(module, "Client")
      .def("__init__", open_client)
      .def("__init__", [](ClientHandle* self,
                          Self other) { new (self) ClientHandle(other.label(), other.get()); })
      .def("close", &ClientHandle::close)
      .def_prop_ro("closed", &ClientHandle::closed)
      .def("inputs", [](Self self) { return declared_by(self, &detail::Declared::inputs); })
      .def("outputs", [](Self self) { return declared_by(self, &detail::Declared::outputs); })
      .def("_submit", submit_or_stop, "request"_a.none(), "timeout"_a.none(), "terms"_a)
      .def("streams",
           [](Self self) {
             return detail::checked(self.get()->caller).service().state().streams.load() != 0;
           })
      .def("_submit_at_once", submit_at_once, "request"_a.none(), "timeout"_a.none(), "terms"_a)
      .def("_submit_unless", submit_unless, "request"_a, "timeout"_a.none(), "terms"_a, "stop"_a)
      .def("_set_aside", set_aside, "request"_a.none(), "spare"_a.none(), "for_many"_a,
           "timeout"_a.none())
      .def("_terms_for_each", terms_for_each)
      .def("_wait_for_room", wait_for_room_in_queue)
      .def("_stats", stats_of);
}

}  // namespace tensorhop::python
