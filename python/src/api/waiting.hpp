#pragma once

#include <nanobind/stl/vector.h>

#include <tensorhop/detail/notify/awaited_ticket.hpp>

#include "tensors.hpp"

/// `Ticket`; and `WaitSet`, which `wait` and the event loops' bridge stand on too.
namespace tensorhop::python {

/// What the method `_source()` of an endpoint, future or stream returns. Python uses it at once.
struct SourceRef {
  detail::Source* source;
  std::shared_ptr<void> keep{};  // It is needed where another thread could close the owner.

  [[nodiscard]] std::uint64_t key() const noexcept {
    return reinterpret_cast<std::uintptr_t>(source);
  }

  [[nodiscard]] bool is_ready() const {
    try {
      return source->is_ready();
    } catch (const Error&) {
      return true;  // The verb that follows reports it.
    }
  }
};

using WaitSetHandle = Closable<detail::Pollable>;

inline void open_wait_set(WaitSetHandle* self, detail::Attachment& pool) {
  new (self)
      WaitSetHandle("wait set", std::shared_ptr<detail::Pollable>(new detail::Pollable(pool),
                                                                  detail::DeleteUnlessInherited()));
}

inline std::vector<std::uint64_t> wait_for_keys(const WaitSetHandle& self, Timeout timeout) {
  const auto set = self.get();
  std::vector<std::uint64_t> keys;
  wait_for(timeout, [&](Deadline& slice) {
    self.check();
    keys = detail::checked(set).wait(slice);
    return !keys.empty();
  });
  return keys;
}

using TicketHandle = Closable<detail::AwaitedTicket>;

inline void bind_ticket(Module& module) {
  using Self = const TicketHandle&;
  Class<TicketHandle>(module, "Ticket")
      .def("__init__",
           [](TicketHandle* self) {
             new (self) TicketHandle("ticket", std::make_shared<detail::AwaitedTicket>());
           })
      .def("attempt",
           [](Self self, nb::handle work) {
             return self.get()->attempt([&] { return call(work); });
           })
      .def_prop_ro("lacks_room", [](Self self) { return self.peek().lacks_room(); })
      .def("close", &TicketHandle::close)
      .def("_source", [](Self self) {
        return SourceRef{&self.peek(), self.get()};
      });
}

inline void bind_waiting(Module& module) {
  bind_ticket(module);
  Class<SourceRef>(module, "Source", nb::pooled())
      .def("is_ready", &SourceRef::is_ready)
      .def("_source", [](const SourceRef& self) { return self; })
      .def_prop_ro("pool_id",
                   [](const SourceRef& self) { return self.source->pool().region.identity().id; });
  Class<WaitSetHandle>(module, "WaitSet")
      .def("__init__",
           [](WaitSetHandle* self, PoolHandle& handle) {
             open_wait_set(self, detail::attachment_of(handle.get()));
           })
      .def("__init__", [](WaitSetHandle* self,
                          const SourceRef& any) { open_wait_set(self, any.source->pool()); })
      .def("_add",
           [](const WaitSetHandle& self, const SourceRef& added, std::uint64_t key) {
             detail::checked(self.get()).selector().add(*added.source, key);
           })
      .def("__contains__",
           [](const WaitSetHandle& self, std::uint64_t key) {
             return detail::checked(self.get()).selector().contains(key);
           })
      .def("_expect",
           [](const WaitSetHandle& self, const SourceRef& expected) {
             detail::checked(self.get()).selector().expect(*expected.source, expected.key());
             return expected.key();
           })
      .def("_expect_again",
           [](const WaitSetHandle& self, std::uint64_t key) {
             detail::checked(self.get()).selector().expect(key);
           })
      .def("_take_news",
           [](const WaitSetHandle& self) {
             std::vector<std::uint64_t> keys;
             detail::checked(self.get()).take_news(keys);
             return keys;
           })
      .def(
          "remove",
          [](const WaitSetHandle& self, std::uint64_t key) {
            detail::checked(self.get()).selector().remove(key);
          },
          "key"_a)
      .def("wait", wait_for_keys, "timeout"_a = nb::none())
      .def("fileno",
           [](const WaitSetHandle& self) { return detail::checked(self.get()).descriptor(); })
      .def("close", &WaitSetHandle::close)
      .def_prop_ro("closed", &WaitSetHandle::closed);
  module.def("allocate_timeout", [](PoolHandle& handle) {
    return seconds_of(detail::attachment_of(handle.get()).allocate_timeout());
  });
}

}  // namespace tensorhop::python
