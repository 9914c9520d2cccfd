#pragma once

#include <variant>

#include "tensors.hpp"

/// The two kinds of message: an array for `Tensor`, and a dict of them for `Bundle`.
namespace tensorhop::python {

/// Calls `work` with a `std::type_identity` of the kind.
template <class Work>
auto with_kind(bool is_dict, Work work) {
  return is_dict ? work(std::type_identity<Bundle>()) : work(std::type_identity<Tensor>());
}

/// `label` names where it is going. What does not lie in `pool` is copied there, or into `copies`.
template <class T>
T from_python(const Pool& pool, nb::handle message, std::string_view label, Deadline& deadline,
              const Pool* copies = nullptr) {
  detail::Attachment& attachment = detail::attachment_of(copies != nullptr ? *copies : pool);
  if constexpr (std::same_as<T, Tensor>) {
    if (nb::isinstance<nb::dict>(message)) {
      fail(Errc::type_mismatch,
           {label, " takes one array, not a dict. Send one, or open it with `dict` for its type."});
    }
    return Importer(attachment, "", deadline).from(pool, message);
  } else {
    // A copy, since other threads run while an array is copied.
    const nb::object items = PyDict_CheckExact(message.ptr())
                                 ? owned(PyDict_Items(message.ptr()))
                                 : call(imports.arrays.attr("items_of"), message, to_str(label));
    Bundle bundle;
    for (const nb::handle item : nb::borrow<nb::list>(items)) {
      const auto pair = nb::borrow<nb::tuple>(item);
      if (!nb::isinstance<nb::str>(pair[0])) {
        fail(Errc::type_mismatch, {label, ": the key ", nb::repr(pair[0]).c_str(),
                                   " is not a str. A dict's keys name its tensors."});
      }
      const std::string name = from_str(pair[0]);
      Tensor tensor = Importer(attachment, name, deadline).from(pool, pair[1]);
      bundle.add(name.empty() ? tensor.renamed(name) : std::move(tensor));
    }
    return bundle;
  }
}

inline nb::object to_python(Tensor tensor) { return nb::cast(std::move(tensor)); }

inline nb::object to_python(Bundle bundle) {
  nb::dict tensors;
  for (Tensor& tensor : detail::Access::inside(bundle)) {
    const nb::object name = to_str(tensor.name());
    tensors[name] = to_python(std::move(tensor));
  }
  return tensors;
}

}  // namespace tensorhop::python
