#pragma once

#include "../api/tensors.hpp"

/// Who may write, for one buffer of a message that Python sends.
///
/// C++ decides that by counting the buffer's holders. Python's arrays do not ask the hold before
/// they write, and a variable outlives its send. So here a buffer goes in one of four ways:
///
///     as it is      it is shared already, or the message has all that is left of it
///     handed over   it was moved: the message gets a new lease, and the old hold is marked as gone
///     shared        every array on it is known, and becomes read-only
///     copied        something that cannot be made read-only could still write to it
namespace tensorhop::python {

/// What one tensor of a message was made from.
struct Origin {
  /// Weak references to the NumPy array that was given, and to the view of it that goes.
  std::array<nb::object, 2> arrays{};
  nb::object moved{};   // what `move()` was called on
  bool traced = false;  // It is a `Tensor`, or an array that can be made read-only.
};

/// The tensors of a message that lie in one buffer.
using Origins = std::vector<const Origin*>;

inline void make_read_only(nb::handle array) noexcept {
  if (array) fields_of(array).flags &= ~ArrayFields::writable;
}

/// Without repeats, and in the order of their addresses.
inline std::vector<nb::object> distinct(std::vector<nb::object> objects) {
  std::erase_if(objects, [](const nb::object& object) { return !object; });
  std::ranges::sort(objects, {}, &nb::object::ptr);
  objects.erase(std::ranges::unique(objects, {}, &nb::object::ptr).begin(), objects.end());
  return objects;
}

inline std::vector<nb::object> living_arrays(const Origins& origins) {
  std::vector<nb::object> arrays;
  for (const Origin* origin : origins) {
    for (const nb::object& weak : origin->arrays) {
      if (weak) arrays.push_back(referent(weak));
    }
  }
  return distinct(std::move(arrays));
}

/// What Python has of a buffer, beside a message.
class Remains {
 public:
  Remains(const detail::Hold& hold, const Origins& origins) : bases_(Opening::bases_of(hold)) {
    foreign_ = std::erase_if(bases_, [](const nb::object& base) { return !base; });
    const std::vector<nb::object> sent = living_arrays(origins);
    count_moved(origins);
    if (is_closable(origins) && !count_arrays(sent)) closable_ = false;
  }

  /// Whether all that could write to the buffer can be stopped.
  [[nodiscard]] bool closable() const noexcept { return closable_; }
  /// Whether an array that is not in the message would see a receiver's writes.
  [[nodiscard]] bool has_other_arrays() const noexcept { return has_other_arrays_; }
  /// The holders that a move would leave without a use.
  [[nodiscard]] std::size_t moved_holders() const noexcept {
    return bases_.size() + 2 * foreign_ + moved_tensors_;  // A capsule counts twice.
  }

 private:
  void count_moved(const Origins& origins) {
    std::vector<nb::object> moved;
    for (const Origin* origin : origins) moved.push_back(origin->moved);
    for (const nb::object& object : distinct(std::move(moved))) {
      if (nb::isinstance<TensorObject>(object)) {
        ++moved_tensors_;
      } else if (ArrayBase::buffer_of(object) == nullptr) {
        ++moved_foreign_;
        closable_ = closable_ && nb::bool_(call(imports.arrays.attr("is_sole_user"), object));
      }
    }
  }

  /// A PyTorch tensor that is moved ends the opening that it came by. Nothing tells which that is,
  /// so there must be no choice.
  bool is_closable(const Origins& origins) noexcept {
    const bool stays = std::ranges::any_of(
        origins, [](const Origin* origin) { return !origin->traced && !origin->moved; });
    const bool by_array = moved_foreign_ == 1 && foreign_ == 0 && bases_.size() == 1;
    const bool by_capsules = foreign_ == moved_foreign_ && (foreign_ == 0 || bases_.empty());
    return closable_ =
               closable_ && (stays ? foreign_ == 0 && bases_.empty() : by_array || by_capsules);
  }

  /// Returns whether each array on each root is known.
  bool count_arrays(const std::vector<nb::object>& sent) {
    std::map<PyObject*, Py_ssize_t> known;
    for (const nb::object& array : sent) ++known[fields_of(array).base];
    for (const nb::object& base : bases_) {
      const nb::object root = ArrayBase::root_of(base);
      const nb::object first = ArrayBase::handed_out_by(base);
      // Each count includes the reference that is taken here.
      if (!root || Py_REFCNT(base.ptr()) != 2) return false;
      const bool beside =
          first && !std::ranges::binary_search(sent, first.ptr(), {}, &nb::object::ptr);
      if (Py_REFCNT(root.ptr()) != 1 + known[root.ptr()] + (beside ? 1 : 0)) return false;
      const bool only_torch_has_it = moved_foreign_ != 0 && beside && Py_REFCNT(first.ptr()) == 2;
      has_other_arrays_ = has_other_arrays_ || (beside && !only_torch_has_it);
    }
    return true;
  }

  std::vector<nb::object> bases_;
  std::size_t foreign_ = 0;  // openings that are not NumPy arrays of ours
  std::size_t moved_tensors_ = 0;
  std::size_t moved_foreign_ = 0;
  bool closable_ = true;
  bool has_other_arrays_ = false;
};

/// Makes a buffer read-only in this process, with the arrays that were handed out for it.
inline void close_openings(detail::Hold& hold) {
  hold.sharing.add(detail::sharing::frozen);
  for (const nb::object& base : Opening::bases_of(hold)) {
    if (!base) continue;
    make_read_only(ArrayBase::root_of(base));
    make_read_only(ArrayBase::handed_out_by(base));
  }
}

/// From now on, writing to an object that was moved raises, and so does sending it.
inline void revoke(nb::handle object) {
  if (nb::isinstance<TensorObject>(object)) {
    auto& moved = nb::cast<TensorObject&>(object);
    moved.moved = true;
    moved.pages.reset();
    detail::Access::inside(moved.tensor).buffer.reset();
  } else if (!nb::isinstance(object, imports.ndarray)) {
    call(imports.arrays.attr("revoke"), object);
  } else if (moved_arrays().insert(object.ptr()).second) {
    make_read_only(object);
    nb::keep_alive_cb(object, object.ptr(), [](void* key) noexcept {
      const Alone alone;
      moved_arrays().erase(key);
    });
  }
}

}  // namespace tensorhop::python
