#pragma once

#include "../arrays/exporting.hpp"
#include "../basics/structs.hpp"

/// `Pool` and `Tensor`.
namespace tensorhop::python {

/// Joins a pool that this process has a descriptor of, even if all its other users have gone.
inline Pool open_descriptor(int descriptor, std::uint64_t id, const std::string& name) {
  const std::string path = detail::File::path_of(descriptor);
  detail::AttachmentRef pool = detail::open_by_path(path, id, name, false);
  if (!pool) pool = detail::open_by_path(path, id, {}, false);  // It may have lost its name.
  if (!pool) {
    fail(Errc::not_found, {"this process has closed the descriptor of the pool that it inherited. ",
                           "Keep it open, or use ", detail::ApiName{"Pool::open()"}, "."});
  }
  return detail::Access::make<Pool>(std::move(pool));
}

/// A pool that can be closed, and that a forked child opens afresh when it first uses it.
class PoolHandle {
 public:
  explicit PoolHandle(Pool pool) : pool_(std::move(pool)) {}

  [[nodiscard]] Pool get() {
    if (!pool_) fail(Errc::closed, {"this Pool is closed. Use it inside its `with` block."});
    if (birthplace_.inherited()) [[unlikely]] {
      const detail::Region& region = detail::Access::inside(*pool_)->region;
      *this = PoolHandle(
          open_descriptor(region.file().descriptor(), region.identity().id, region.name()));
    }
    detail::Access::inside(*pool_)->region.map_payload();
    return *pool_;
  }

  [[nodiscard]] bool closed() const noexcept { return !pool_; }
  void close() noexcept { pool_.reset(); }

 private:
  std::optional<Pool> pool_;
  detail::Birthplace birthplace_;
};

inline Tensor make_tensor(PoolHandle& handle, std::string_view name, nb::handle dtype,
                          nb::handle shape, std::size_t alignment = 1) {
  const Pool pool = handle.get();
  Deadline never = Deadline::never();
  const std::optional<DType> plain = numpy_api.plain_dtype(dtype);
  return Importer(detail::attachment_of(pool), name, never)
      .empty(plain ? *plain : parse_dtype(dtype), parse_shape(shape), alignment);
}

inline PoolHandle open_pool(std::string_view address, Timeout timeout) {
  Deadline deadline(duration_of(timeout));
  if (deadline.timeout() == detail::over)
    return PoolHandle(unlocked([&] { return Pool::open(address); }));
  std::optional<Pool> pool;
  if (!wait_for(deadline, [&](const Wait& wait) {
        return (pool = Pool::try_open(address, wait)).has_value();
      })) {
    fail(Errc::timeout, {"no pool appeared at \"", address, "\" within ", deadline.timeout(),
                         ". Start the program that creates it."});
  }
  return PoolHandle(*std::move(pool));
}

/// Binds a function that frees a name.
inline void bind_removal(Module& module, const char* function,
                         void (*remove)(const Pool&, std::string_view)) {
  const auto call = [remove](PoolHandle& handle, std::string_view name) {
    unlocked([&, pool = handle.get()] { remove(pool, name); });
  };
  module.def(function, call, "pool"_a, "name"_a);
}

inline void bind_pool(Module& module) {
  module.def("create_pool",
             [](std::optional<std::string> name, bool may_open, const nb::dict& given) {
               PoolOptions options;
               read_option(given, "capacity", options.capacity);
               read_option(given, "allocate_timeout", options.allocate_timeout);
               read_option(given, "mode", options.mode);
               const Unlocked scope;
               if (!name) return PoolHandle(Pool::create(options));
               return PoolHandle(may_open ? Pool::open_or_create(*name, options)
                                          : Pool::create(*name, options));
             });
  module.def("open_pool", open_pool);
  module.def("inherit_pool", [] { return PoolHandle(unlocked(Pool::inherit)); });
  Class<PoolHandle>(module, "Pool")
      .def(nb::init<const PoolHandle&>())
      .def_prop_ro("address", [](PoolHandle& self) { return self.get().address(); })
      .def_prop_ro("closed", &PoolHandle::closed)
      .def("close", &PoolHandle::close)
      .def("_file",
           [](PoolHandle& self) {
             const detail::Region& region = detail::attachment_of(self.get()).region;
             return nb::make_tuple(region.file().descriptor(),
                                   nb::bytes(region.name().data(), region.name().size()));
           })
      .def(
          "set_label",
          [](PoolHandle& self, nb::handle label) { self.get().set_label(from_str(label)); },
          "label"_a)
      .def(
          "empty",
          [](PoolHandle& self, nb::handle shape, nb::handle dtype, std::size_t alignment) {
            Tensor tensor = make_tensor(self, "", dtype, shape, alignment);
            detail::View& view = detail::Access::inside(tensor);
            if (format_of(view.dtype) == nullptr) return to_numpy({std::move(tensor)});
            return array_over(view, std::move(view.buffer));
          },
          "shape"_a, "dtype"_a = "float64", nb::kw_only(), "alignment"_a = 256)
      .def(
          "tensor",
          [](PoolHandle& self, nb::handle array, std::string_view name) {
            const Pool pool = self.get();
            Deadline never = Deadline::never();
            return TensorObject{
                Importer(detail::attachment_of(pool), name, never).from(pool, array)};
          },
          "array"_a.none(), "name"_a = "")
      .def("trim",
           [](PoolHandle& self) { return unlocked([pool = self.get()] { return pool.trim(); }); })
      .def("_stats", [](PoolHandle& self) {
        return to_tuple(unlocked([pool = self.get()] { return pool.stats(); }));
      });
}

inline std::string device_name(const Tensor& tensor) {
  return tensor.device().kind == Device::cpu ? "cpu"
                                             : detail::join({"cuda:", tensor.device().index});
}

/// Counts a negative axis from the end.
inline std::size_t axis_of(const Tensor& tensor, std::int64_t axis) {
  const auto rank = static_cast<std::int64_t>(tensor.shape().size());
  if (axis < -rank || axis >= rank) {
    detail::Access::inside(tensor).refuse(Errc::invalid_argument,
                                          {"it has no axis ", axis, ". Axes count from 0."});
  }
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

inline nb::list strings_of(const TensorObject& object, bool as_bytes) {
  const Tensor& tensor = object.checked();
  check_on_cpu(tensor);
  nb::list strings;
  for (std::size_t index = 0; index < tensor.size(); ++index) {
    const std::string_view text = tensor.string_at(index);
    strings.append(as_bytes ? nb::bytes(text.data(), text.size()) : to_str(text));
  }
  return strings;
}

inline nb::object make_writable(nb::handle self) {
  auto& object = nb::cast<TensorObject&>(self);
  const bool on_cpu = object.checked().raw() != nullptr;
  const bool shown = ShownBuffers::remove(self, object.tensor.buffer());
  bool done = false;
  {
    const detail::ScopeExit restore([&] {
      if (shown) ShownBuffers::add(self, object.tensor.buffer());
    });
    done = !object.pages && detail::Access::inside(object.tensor).make_writable_in_place();
  }
  if (!done) {
    object = on_cpu ? clone(object) : TensorObject{Tensor(object.tensor).make_writable()};
  }
  return nb::borrow(self);
}

inline TensorObject share_writable(const TensorObject& object) {
  if (!object.checked().writable() || object.pages) {
    detail::Access::inside(object.tensor)
        .refuse(Errc::invalid_argument,
                {"it is read-only. Call share_writable() before it is first ",
                 "sent, or make_writable() for a copy of your own."});
  }
  return {object.tensor.share_writable()};
}

inline void bind_tensor(Module& module) {
  static const std::array<PyType_Slot, 3> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
       {0, nullptr}}};
  using Self = const TensorObject&;
  Class<TensorObject> tensor(
      module, "Tensor", nb::type_slots(slots.data()), nb::pooled(),
      "A name, a dtype and a shape over bytes in a pool, which it keeps alive.");
  tensor.attr("__module__") = "tensorhop";
  tensor
      .def(
          "__init__",
          [](TensorObject* self, PoolHandle& pool, std::string_view name, nb::handle dtype,
             nb::handle shape) { new (self) TensorObject{make_tensor(pool, name, dtype, shape)}; },
          "pool"_a, "name"_a, "dtype"_a, "shape"_a)
      .def_prop_ro("name", [](Self self) { return to_str(self.tensor.name()); })
      .def_prop_ro("dtype", [](Self self) { return name_of(self.tensor.dtype()); })
      .def_prop_ro("device", [](Self self) { return device_name(self.tensor); })
      .def_prop_ro("shape", [](Self self) { return to_tuple(self.tensor.shape()); })
      .def_prop_ro("strides", [](Self self) { return to_tuple(self.tensor.strides()); })
      .def_prop_ro("ndim", [](Self self) { return self.tensor.shape().size(); })
      .def_prop_ro("size", [](Self self) { return self.tensor.size(); })
      .def_prop_ro("nbytes", [](Self self) { return self.tensor.nbytes(); })
      .def_prop_ro("is_contiguous", [](Self self) { return self.tensor.is_contiguous(); })
      .def_prop_ro("writable", &TensorObject::writable)
      .def_prop_ro("raw", [](Self self) { return reinterpret_cast<std::uintptr_t>(self.first()); })
      .def(
          "slice",
          [](Self self, std::int64_t axis, std::int64_t begin, std::int64_t end) {
            return self.with(self.checked().slice(axis_of(self.tensor, axis), begin, end));
          },
          "axis"_a, "begin"_a, "end"_a)
      .def(
          "reshape",
          [](Self self, nb::handle shape) {
            return self.with(self.checked().reshape(parse_shape(shape)));
          },
          "shape"_a)
      .def(
          "transpose",
          [](Self self, std::int64_t first, std::int64_t second) {
            const Tensor& own = self.checked();
            return self.with(own.transpose(axis_of(own, first), axis_of(own, second)));
          },
          "first"_a, "second"_a)
      .def(
          "renamed",
          [](Self self, std::string_view name) { return self.with(self.checked().renamed(name)); },
          "name"_a)
      .def("read_only", [](Self self) { return self.with(self.checked().read_only()); })
      .def("contiguous",
           [](Self self) { return self.checked().is_contiguous() ? self : clone(self); })
      .def("clone", [](Self self) { return clone(self); })
      .def("make_writable", make_writable)
      .def("share_writable", share_writable)
      .def("numpy", to_numpy)
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](Self self) {
             const nb::dlpack::device device = dlpack_device(self.tensor);
             return nb::make_tuple(device.device_type, device.device_id);
           })
      .def("_strings", strings_of)
      .def("_numpy_for_torch", to_numpy_for_torch)
      .def("_capsule_for_torch", to_capsule_for_torch);
  call(imports.arrays.attr("add_methods"), tensor);
}

}  // namespace tensorhop::python
