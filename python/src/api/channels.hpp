#pragma once

#include "ends.hpp"

/// Channels, topics and publications.
namespace tensorhop::python {

inline void bind_channels(Module& module) {
  bind_senders(module);
  bind_receivers(module);
  bind_removal(module, "remove_channel", remove_channel);
  bind_removal(module, "unpublish", unpublish);
  module.def(
      "publish",
      [](PoolHandle& handle, std::string_view name, nb::handle object, bool is_dict) {
        with_kind(is_dict, [&, pool = handle.get()]<class T>(std::type_identity<T>) {
          Deadline never = Deadline::never();
          Outbound<T> outbound = from_python<T>(pool, nb::borrow(object), name, never);
          unlocked([&] { publish(pool, name, outbound.message()); });
          outbound.sent();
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
