#pragma once

#include <sys/eventfd.h>

#include <mutex>

#include "messages.hpp"

/// `Client` and `Future`. They stand on `detail::Caller`, which serves all four pairs of kinds.
namespace tensorhop::python {

/// Tells Python which calls have settled, through a descriptor that an event loop can watch. So the
/// thread that runs a client's callbacks never needs the GIL, and may be joined under it.
class Inbox {
 public:
  [[nodiscard]] int descriptor() const noexcept { return bell_.descriptor(); }

  void post(std::uint64_t ticket) {
    const std::lock_guard lock(mutex_);
    if (tickets_.empty()) ::eventfd_write(descriptor(), 1);
    tickets_.push_back(ticket);
  }

  nb::list take() {
    std::vector<std::uint64_t> taken;
    {
      const std::lock_guard lock(mutex_);
      eventfd_t rings = 0;
      ::eventfd_read(descriptor(), &rings);
      taken.swap(tickets_);
    }
    nb::list tickets;
    for (const std::uint64_t ticket : taken) tickets.append(ticket);
    return tickets;
  }

 private:
  detail::File bell_ =
      detail::File::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), {"cannot wait for calls"});
  std::mutex mutex_;
  std::vector<std::uint64_t> tickets_;
};

struct InboxHandle {
  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
};

class FutureHandle {
 public:
  FutureHandle(detail::CallPointer call, bool gives_dict) noexcept
      : call_(std::move(call)), gives_dict_(gives_dict) {}

  [[nodiscard]] bool wait(Timeout timeout) const {
    detail::ClientCall& call = detail::checked(call_);
    Deadline deadline(duration_of(timeout));
    return wait_for(deadline, [&call](const Wait& wait) {
      Deadline slice(wait);
      return call.wait(slice);
    });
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

  [[nodiscard]] detail::Source& source() const { return detail::checked(call_); }

  /// A call has one callback, so each new one posts the earlier tickets as well.
  void post_when_done(const InboxHandle& handle, std::uint64_t ticket) {
    detail::ClientCall& call = detail::checked(call_);
    tickets_.emplace_back(handle.inbox, ticket);
    call.on_ready([tickets = tickets_] {
      for (const auto& [inbox, number] : tickets) inbox->post(number);
    });
  }

 private:
  detail::CallPointer call_;
  std::variant<std::monostate, Tensor, Bundle> reply_;
  std::vector<std::pair<std::shared_ptr<Inbox>, std::uint64_t>> tickets_;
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

inline FutureHandle submit(const ClientHandle& self, nb::handle object, Timeout timeout,
                           std::size_t retries) {
  const auto client = self.get();
  Deadline deadline(duration_of(timeout));
  return with_kind(client->takes_dict, [&]<class T>(std::type_identity<T>) {
    T request = from_python<T>(client->pool, object, self.label(), deadline);
    CallOptions options{.retries = retries};
    if (timeout) options.timeout = deadline.left(detail::now());
    const Unlocked scope;
    return FutureHandle(detail::make_call(client->caller, request, options), client->gives_dict);
  });
}

inline void bind_clients(nb::module_& module) {
  nb::class_<InboxHandle>(module, "Inbox")
      .def(nb::init<>())
      .def("fileno", [](const InboxHandle& self) { return self.inbox->descriptor(); })
      .def("take", [](const InboxHandle& self) { return self.inbox->take(); });
  nb::class_<FutureHandle>(module, "Future")
      .def("wait", &FutureHandle::wait)
      .def("get", &FutureHandle::get)
      .def("cancel", &FutureHandle::cancel)
      .def("post_when_done", &FutureHandle::post_when_done);
  nb::class_<ClientHandle>(module, "Client")
      .def("__init__", open_client)
      .def("close", &ClientHandle::close)
      .def_prop_ro("closed", &ClientHandle::closed)
      .def("_submit", submit, "request"_a.none(), "timeout"_a.none(), "retries"_a)
      .def("_appetite",
           [](const ClientHandle& self) { return detail::checked(self.get()->caller).appetite(); });
}

}  // namespace tensorhop::python
