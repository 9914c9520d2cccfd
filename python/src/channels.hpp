#pragma once

#include "messages.hpp"
#include "waiting.hpp"

/// `Producer`, `Consumer` and publications.
namespace tensorhop::python {

template <template <class> class End>
struct OpenEnd {
  Pool pool;
  std::variant<End<Tensor>, End<Bundle>> end;
};
using ProducerHandle = Closable<OpenEnd<Producer>>;
using ConsumerHandle = Closable<OpenEnd<Consumer>>;

template <template <class> class End>
void open_end(Closable<OpenEnd<End>>* self, PoolHandle& handle, std::string_view name, bool is_dict,
              std::optional<std::size_t> depth, std::optional<std::size_t> producers,
              Timeout spin) {
  ChannelOptions options{.depth = depth, .producers = producers};
  if (spin) options.spin = duration_of(spin);
  const Pool pool = handle.get();
  auto opened = with_kind(is_dict, [&]<class T>(std::type_identity<T>) {
    const Unlocked scope;
    return std::make_shared<OpenEnd<End>>(OpenEnd<End>{pool, End<T>(pool, name, options)});
  });
  new (self) Closable<OpenEnd<End>>(detail::label_for("channel", name), std::move(opened));
}

/// `try_send` would wait for ever for the block that a long message spills into. This gives up as
/// C++'s `send` does, after `allocate_timeout`.
template <class T>
void wait_for_room_to_spill(const Pool& pool, const T& message, std::string_view label,
                            Deadline& deadline) {
  detail::Attachment& attachment = detail::attachment_of(pool);
  const detail::Outgoing out(attachment, label, message);
  if (out.size() > detail::Slot::room) allocate(attachment, out.size(), deadline);
}

inline void send(const ProducerHandle& self, nb::handle object, Timeout timeout) {
  const auto opened = self.get();
  Deadline deadline(duration_of(timeout));
  const auto send = [&]<class T>(Producer<T>& producer) {
    T message = from_python<T>(opened->pool, object, self.label(), deadline);
    const auto attempt = [&](const Wait& wait) {
      self.check();
      return producer.try_send(std::move(message), wait);
    };
    if (attempt(Wait())) return true;
    wait_for_room_to_spill(opened->pool, message, self.label(), deadline);
    return wait_for(deadline, attempt);
  };
  if (std::visit(send, opened->end)) return;
  fail(Errc::timeout, {self.label(), ": no room for the message within ", deadline.timeout(),
                       ". Receive faster, or raise the depth or the timeout."});
}

inline nb::object receive(const ConsumerHandle& self, Timeout timeout) {
  const auto opened = self.get();
  Deadline deadline(duration_of(timeout));
  const auto receive = [&]<class T>(Consumer<T>& consumer) -> nb::object {
    std::optional<T> message;
    const bool settled = wait_for(deadline, [&](const Wait& wait) {
      self.check();
      message = consumer.try_receive(wait);
      return message || consumer.done();
    });
    if (settled) return message ? to_python(*std::move(message)) : nb::none();
    fail(Errc::timeout, {self.label(), ": no message within ", deadline.timeout(),
                         ". Check that its producer is running, or raise the timeout."});
  };
  return std::visit(receive, opened->end);
}

template <template <class> class End>
nb::class_<Closable<OpenEnd<End>>> bind_end(nb::module_& module, const char* name) {
  using Handle = Closable<OpenEnd<End>>;
  return nb::class_<Handle>(module, name)
      .def("__init__", open_end<End>)
      .def("_detach", &Handle::close)
      .def_prop_ro("closed", &Handle::closed)
      .def("_source",
           [](const Handle& self) {
             const auto opened = self.get();
             const auto inside = [](const auto& end) { return &detail::Access::source(end); };
             return SourceRef{std::visit(inside, opened->end), opened};
           })
      .def("size", [](const Handle& self) {
        return std::visit([](const auto& end) { return end.size(); }, self.get()->end);
      });
}

inline void bind_channels(nb::module_& module) {
  bind_end<Producer>(module, "Producer")
      .def("send", send, "message"_a.none(), "timeout"_a = nb::none())
      .def("_close", [](const ProducerHandle& self) {
        std::visit([](auto& producer) { producer.close(); }, self.get()->end);
      });
  bind_end<Consumer>(module, "Consumer")
      .def("_receive", receive)
      .def("done", [](const ConsumerHandle& self) {
        return std::visit([](const auto& consumer) { return consumer.done(); }, self.get()->end);
      });

  module.def(
      "remove_channel",
      [](PoolHandle& handle, std::string_view name) {
        unlocked([&, pool = handle.get()] { remove_channel(pool, name); });
      },
      "pool"_a, "name"_a);
  module.def(
      "unpublish",
      [](PoolHandle& handle, std::string_view name) {
        unlocked([&, pool = handle.get()] { unpublish(pool, name); });
      },
      "pool"_a, "name"_a);
  module.def(
      "publish",
      [](PoolHandle& handle, std::string_view name, nb::handle object, bool is_dict) {
        with_kind(is_dict, [&, pool = handle.get()]<class T>(std::type_identity<T>) {
          Deadline never = Deadline::never();
          const T message = from_python<T>(pool, object, name, never);
          unlocked([&] { publish(pool, name, message); });
        });
      },
      "pool"_a, "name"_a, "message"_a.none(), "is_dict"_a);
  module.def("lookup", [](PoolHandle& handle, std::string_view name, bool is_dict) {
    return with_kind(is_dict, [&, pool = handle.get()]<class T>(std::type_identity<T>) {
      return to_python(unlocked([&] { return lookup<T>(pool, name); }));
    });
  });
}

}  // namespace tensorhop::python
