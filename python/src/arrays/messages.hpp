#pragma once

#include <variant>

#include "write_rule.hpp"

/// The two kinds of message: an array for `Tensor`, and a dict of them for `Bundle`.
namespace tensorhop::python {

/// Calls `work` with a `std::type_identity` of the kind.
template <class Work>
auto with_kind(bool is_dict, Work work) {
  return is_dict ? work(std::type_identity<Bundle>()) : work(std::type_identity<Tensor>());
}

/// An array of a message, with what the write rule must know of it. `move()` makes one, and so does
/// the pickler of `object` messages, which sends other views than it is given.
struct Marked {
  nb::object view;
  nb::object given;
  bool moved;
};

struct Draft;

/// A message on its way from Python: make it, `decide`, send `message()`, and then call `sent`.
/// If it is destroyed before that, nothing has changed for the sender. It needs the GIL.
template <class T>
class Outbound {
 public:
  /// `label` names where it is going. What does not lie in `pool` is copied there, or into
  /// `copies`. It keeps no reference to an array that is not moved.
  Outbound(const Pool& pool, nb::handle object, std::string_view label, Deadline& deadline,
           const Pool* copies = nullptr);
  Outbound(Outbound&&) noexcept = default;

  [[nodiscard]] T& message() noexcept { return message_; }

  /// Chooses how each buffer goes, by what is left of it in Python now.
  Outbound& decide(Deadline& deadline) {
    const std::span<Tensor> all = tensors();
    const auto hold_of = [&](const Traced& each) {
      return detail::Access::hold(all[each.index].buffer());
    };
    std::ranges::sort(traced_, {}, hold_of);
    for (auto first = traced_.begin(); first != traced_.end();) {
      const auto end = std::ranges::upper_bound(first, traced_.end(), hold_of(*first), {}, hold_of);
      decide_for({std::exchange(first, end), end}, deadline);
    }
    return *this;
  }

  /// Takes from the sender what it has shared or moved.
  void sent() {
    for (Closing& closing : std::exchange(closings_, {})) {
      close_openings(*detail::Access::hold(closing.buffer));
      std::ignore = closing.gone.release();
      for (const nb::object& array : living_arrays(closing.origins)) make_read_only(array);
    }
    for (Traced& each : traced_) {
      if (const nb::object moved = std::exchange(each.origin, {}).moved) revoke(moved);
    }
  }

 private:
  struct Traced {
    std::size_t index;
    Origin origin;
  };
  struct GiveBack {
    void operator()(detail::Hold* hold) const noexcept {
      hold->sharing.remove(detail::sharing::gone);
    }
  };
  struct Closing {
    Buffer buffer;
    Origins origins;
    // It is marked before the send, since a receiver in this process may run before `sent`.
    std::unique_ptr<detail::Hold, GiveBack> gone;
  };

  [[nodiscard]] std::span<Tensor> tensors() noexcept {
    if constexpr (std::same_as<T, Tensor>) {
      return {&message_, 1};
    } else {
      return detail::Access::inside(message_);
    }
  }

  Tensor import_one(const Pool& pool, nb::handle object, std::string_view name, std::size_t index,
                    Deadline& deadline) {
    const bool is_marked = !object.type().is(imports.ndarray) && nb::isinstance<Marked>(object);
    const Marked* marked = is_marked ? nb::inst_ptr<Marked>(object) : nullptr;
    const nb::handle view = is_marked ? nb::handle(marked->view) : object;
    const nb::handle given = is_marked ? nb::handle(marked->given) : object;
    if (is_marked) check_not_moved(given);
    Tensor tensor = Importer(*copies_, name, deadline).from(pool, view);
    const detail::Hold* hold = detail::Access::hold(tensor.buffer());
    const bool moved = is_marked && marked->moved;
    if (hold == nullptr || hold->holders() == 1)
      return tensor;  // Nothing else has a copy's buffer.
    if (!moved && hold->sharing.has(detail::sharing::frozen | detail::sharing::open)) return tensor;
    Origin& origin = traced_.emplace_back(Traced{index, {}}).origin;
    if (moved) origin.moved = nb::borrow(given);
    if (ArrayBase::buffer_of(given) != nullptr) {
      origin.arrays[0] = nb::weakref(given);
      if (!view.is(given)) origin.arrays[1] = nb::weakref(view);
    }
    origin.traced = origin.arrays[0] || nb::isinstance<TensorObject>(given);
    return tensor;
  }

  void import_dict(const Pool& pool, nb::handle object, std::string_view label,
                   Deadline& deadline) {
    // A copy, since other threads run while an array is copied.
    const nb::object items = PyDict_CheckExact(object.ptr())
                                 ? owned(PyDict_Items(object.ptr()))
                                 : call(imports.arrays.attr("items_of"), object, to_str(label));
    for (const nb::handle item : nb::borrow<nb::list>(items)) {
      const auto pair = nb::borrow<nb::tuple>(item);
      if (!nb::isinstance<nb::str>(pair[0])) {
        fail(Errc::type_mismatch, {label, ": the key ", nb::repr(pair[0]).c_str(),
                                   " is not a str. A dict's keys name its tensors."});
      }
      const std::string name = from_str(pair[0]);
      Tensor tensor = import_one(pool, pair[1], name, message_.size(), deadline);
      message_.add(name.empty() ? std::move(tensor).renamed(name) : std::move(tensor));
    }
  }

  /// The draft keeps its tensors, in case this attempt fails. So each needs a decision. A copy
  /// that is read-only takes the place of its original, for the draft's other receivers.
  void take_from(Outbound& draft, Deadline& deadline) {
    message_ = draft.message_;
    holders_each_ = 2;
    std::vector<Origin> origins(tensors().size());
    for (const Traced& each : draft.traced_) origins[each.index] = each.origin;
    for (std::size_t index = 0; index < origins.size(); ++index) {
      Tensor& tensor = tensors()[index];
      if (!tensor.buffer()) continue;
      if (copies_->same_pool(attachment_of(tensor))) {
        traced_.push_back({index, std::move(origins[index])});
      } else {
        tensor = copy_of(tensor, tensor.writable(), deadline);
        if (!tensor.writable()) draft.tensors()[index] = tensor;
      }
    }
  }

  [[nodiscard]] Tensor copy_of(const Tensor& tensor, bool writable, Deadline& deadline) const {
    const Importer importer(*copies_, tensor.name(), deadline);
    return writable ? importer.copy(TensorObject{tensor}) : importer.frozen_copy({tensor});
  }

  /// For the tensors that lie in one buffer.
  void decide_for(std::span<const Traced> group, Deadline& deadline) {
    const std::span<Tensor> all = tensors();
    detail::Hold& hold = *detail::Access::hold(all[group.front().index].buffer());
    if (hold.sharing.has(detail::sharing::frozen | detail::sharing::open)) return;
    const std::size_t ours = holders_each_ * group.size();
    if (hold.holders() == ours) {
      if (holders_each_ != 1) renew_lease(group, hold);
      return;
    }
    Origins origins;
    std::size_t bytes = 0;
    for (const Traced& each : group) {
      origins.push_back(&each.origin);
      const Tensor& tensor = all[each.index];
      bytes += tensor.dtype() == DType::string ? hold.size : tensor.nbytes();
    }
    const bool moved =
        std::ranges::all_of(origins, [](const Origin* each) { return each->moved.is_valid(); });
    const Remains remains(hold, origins);
    if (!remains.closable()) {
      for (const Traced& each : group) {
        Tensor& tensor = all[each.index];
        tensor = copy_of(tensor, moved && tensor.writable(), deadline);
      }
      return;
    }
    // A `Tensor` that stays behind goes with a move of all its elements, and raises from then on.
    const bool whole = bytes >= hold.size || hold.sharing.has(detail::sharing::dealt);
    const bool gone = moved && !remains.has_other_arrays() &&
                      (whole || hold.holders() == ours + remains.moved_holders());
    closings_.push_back({all[group.front().index].buffer(), std::move(origins), nullptr});
    if (!gone) return;
    renew_lease(group, hold);
    hold.sharing.add(detail::sharing::gone);
    closings_.back().gone.reset(&hold);
  }

  void renew_lease(std::span<const Traced> group, const detail::Hold& hold) {
    const Buffer own = detail::Access::buffer(hold.attachment->hold_again(hold));
    for (const Traced& each : group) detail::Access::inside(tensors()[each.index]).buffer = own;
  }

  T message_;
  detail::Attachment* copies_;
  std::vector<Traced> traced_;  // the tensors whose buffers Python may still have
  std::vector<Closing> closings_;
  std::size_t holders_each_ = 1;
};

/// A message that has been converted, and is sent later. Its maker can drop the arrays meanwhile.
struct Draft {
  Pool copies;
  std::variant<Outbound<Tensor>, Outbound<Bundle>> outbound;
};

template <class T>
Outbound<T>::Outbound(const Pool& pool, nb::handle object, std::string_view label,
                      Deadline& deadline, const Pool* copies)
    : copies_(&detail::attachment_of(copies != nullptr ? *copies : pool)) {
  const bool usual = object.type().is(imports.ndarray) || PyDict_CheckExact(object.ptr());
  if (!usual && nb::isinstance<Draft>(object)) {
    take_from(std::get<Outbound>(nb::inst_ptr<Draft>(object)->outbound), deadline);
  } else if constexpr (std::same_as<T, Bundle>) {
    import_dict(pool, object, label, deadline);
  } else if (nb::isinstance<nb::dict>(object)) {
    fail(Errc::type_mismatch,
         {label, " takes one array, not a dict. Send one, or open it with `dict` for its type."});
  } else {
    message_ = import_one(pool, object, "", 0, deadline);
  }
}

/// The message of `object`, ready to send. If the caller has given up its only reference to the
/// object, what nothing else has kept of it is handed over.
template <class T>
Outbound<T> from_python(const Pool& pool, nb::object object, std::string_view label,
                        Deadline& deadline) {
  Outbound<T> outbound(pool, object, label, deadline);
  object.reset();
  outbound.decide(deadline);
  return outbound;
}

/// Sends an object that the caller keeps. `deliver(message)` returns whether the message went.
///
/// The usual message is the only array on a new buffer. That is shared, and needs no decision.
template <class T, class Deliver>
bool send_from_python(const Pool& pool, nb::handle object, std::string_view label,
                      Deadline& deadline, Deliver deliver) {
  if constexpr (std::same_as<T, Tensor>) {
    detail::Attachment& attachment = detail::attachment_of(pool);
    if (const Buffer* lone = ArrayBase::buffer_of_lone(object)) {
      check_not_moved(object);
      detail::Hold& hold = *detail::Access::hold(*lone);
      if (Tensor tensor; hold.attachment == &attachment && view_dense(object, *lone, tensor)) {
        if (!deliver(std::as_const(tensor))) return false;
        if (hold.holders() != 2) close_openings(hold);  // Another thread made one meanwhile.
        make_read_only(fields_of(object).base);
        make_read_only(object);
        return true;
      }
    }
  }
  Outbound<T> outbound = from_python<T>(pool, nb::borrow(object), label, deadline);
  if (!deliver(outbound.message())) return false;
  outbound.sent();
  return true;
}

inline nb::object to_python(Tensor&& tensor) {
  static const nb::handle type = nb::type<TensorObject>();
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<TensorObject>(object)) TensorObject{std::move(tensor)};
  nb::inst_mark_ready(object);
  return object;
}

inline nb::object to_python(const Tensor& tensor) { return to_python(Tensor(tensor)); }

inline nb::object to_python(Bundle bundle) {
  nb::dict tensors;
  for (Tensor& tensor : detail::Access::inside(bundle)) {
    const nb::object name = to_str(tensor.name());
    tensors[name] = to_python(std::move(tensor));
  }
  return tensors;
}

inline void bind_messages(Module& module) {
  const Class<Draft> draft(module, "Draft");
  Class<Marked>(module, "Marked")
      .def("__init__",
           [](Marked* self, nb::object view, nb::object given, bool moved) {
             new (self) Marked{std::move(view), std::move(given), moved};
           })
      .def_prop_ro("given", [](const Marked& self) { return self.given; })
      .def("__array__",  // It is an element of a list that becomes one tensor.
           [](const Marked& self, const nb::args& arguments, const nb::kwargs& keywords) {
             return self.given.attr("__array__")(*arguments, **keywords);
           })
      .def("__reduce__", [](const Marked& self) {  // A stand-in sends it as a value.
        const nb::object copy = call(imports.arrays.attr("copy_of"), self.given);
        return nb::make_tuple(imports.arrays.attr("same"), nb::make_tuple(copy));
      });
}

}  // namespace tensorhop::python
