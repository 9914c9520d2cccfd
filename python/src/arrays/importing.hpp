#pragma once

#include <algorithm>
#include <unordered_set>

#include "bases.hpp"
#include "tensor_object.hpp"

/// Python's arrays as tensors: views if they lie in the pool, else copies.
namespace tensorhop::python {

inline constexpr std::size_t slow_to_commit = std::size_t{16} << 20;

/// While it exists, a stop ends this thread's waits for room with `cancelled`. The token is asked
/// for only if there is such a wait, since a call's token costs a thread.
class StoppedBy {
 public:
  explicit StoppedBy(std::function<std::stop_token()> token)
      : token_(std::move(token)), outer_(std::exchange(innermost, this)) {}
  StoppedBy(const StoppedBy&) = delete;
  StoppedBy& operator=(const StoppedBy&) = delete;
  ~StoppedBy() { innermost = outer_; }

  static std::stop_token token() { return innermost ? innermost->token_() : std::stop_token(); }

 private:
  static inline thread_local const StoppedBy* innermost = nullptr;

  std::function<std::stop_token()> token_;
  const StoppedBy* outer_;
};

[[gnu::noinline]] inline Buffer wait_and_allocate(detail::Attachment& pool, std::size_t bytes,
                                                  Deadline& deadline, std::size_t alignment) {
  Buffer buffer;
  std::stop_token stop;
  wait_for(deadline, [&](Deadline& slice) {
    const bool is_first = slice.timeout() == detail::over;
    {
      std::optional<Unlocked> scope;
      if (is_first && bytes >= slow_to_commit) scope.emplace();
      const Wait wait(slice.timeout(), stop);
      Deadline part(wait);
      buffer = detail::allocate_aligned(pool, bytes, alignment, part, detail::OnTimeout::give_up);
    }
    if (!buffer && is_first && !deadline.expired()) stop = StoppedBy::token();
    return buffer || stop.stop_requested();
  });
  if (buffer) return buffer;
  if (stop.stop_requested()) {
    fail(Errc::cancelled, {pool.label(), ": the call was cancelled while it waited for room."});
  }
  fail(Errc::timeout, {pool.label(), ": no room for ", detail::Size{bytes}, " within ",
                       deadline.timeout(), ". Release tensors sooner, or raise the timeout."});
}

/// Like `Pool::allocate`, but answers signals, and throws `timeout` if `deadline` comes first.
inline Buffer allocate(detail::Attachment& pool, std::size_t bytes, Deadline& deadline,
                       std::size_t alignment = 1) {
  if (bytes < slow_to_commit) {
    Deadline at_once(detail::over);
    Buffer buffer =
        detail::allocate_aligned(pool, bytes, alignment, at_once, detail::OnTimeout::give_up);
    if (buffer) return buffer;
  }
  return wait_and_allocate(pool, bytes, deadline, alignment);
}

/// Elements in this process's memory.
struct Strided {
  const std::byte* first = nullptr;
  DType dtype = DType::uint8;
  Shape shape{};
  Shape steps{};  // strides in bytes
  bool writable = true;
  bool swapped = false;  // in the other byte order
};

inline Strided strided_of(const TensorObject& object) {
  const Tensor& tensor = object.tensor;
  Strided source{object.first(), tensor.dtype(), tensor.shape(), tensor.strides(),
                 object.writable()};
  for (std::size_t axis = 0; axis < source.steps.size(); ++axis) {
    source.steps[axis] *= static_cast<std::int64_t>(size_of(tensor.dtype()));
  }
  return source;
}

/// Writes the elements row-major and in this machine's byte order.
inline void copy_elements(std::byte* to, const Strided& source) {
  const std::byte* end =
      detail::Gather(source.shape, source.steps, size_of(source.dtype)).copy(to, source.first);
  const std::size_t part = detail::facts_of(source.dtype).alignment;  // half of a complex number
  for (; source.swapped && to != end; to += part) std::reverse(to, to + part);
}

/// The NumPy arrays that have been sent with `move()`, and are still alive. It needs the GIL.
inline std::unordered_set<void*>& moved_arrays() {
  static auto* const arrays = new std::unordered_set<void*>;
  return *arrays;
}

/// Throws for an array that has been handed over, by itself or with its buffer.
inline void check_not_moved(nb::handle object) {
  const Buffer* buffer = ArrayBase::buffer_of(object);
  if ((buffer != nullptr && detail::Access::hold(*buffer)->sharing.has(detail::sharing::gone)) ||
      (!moved_arrays().empty() && moved_arrays().contains(object.ptr()))) {
    refuse_moved("this array");
  }
}

/// Makes `tensor` a view of an array that is row-major from the start of its buffer, as most
/// messages are. Returns false for any other.
inline bool view_dense(nb::handle object, const Buffer& buffer, Tensor& tensor) {
  const ArrayFields& array = fields_of(object);
  const std::optional<DType> dtype = numpy_api.plain_dtype(array);
  const auto rank = static_cast<std::size_t>(array.rank);
  if (array.data != buffer.data() || !dtype || rank > detail::max_rank) return false;
  detail::View& view = detail::Access::inside(tensor);
  view.dtype = *dtype;
  const std::size_t bytes =
      view.lay_out_dense(rank, [&](std::size_t axis) { return array.shape[axis]; });
  if (bytes == 0 || bytes > buffer.size()) return false;
  const auto size = static_cast<std::int64_t>(size_of(*dtype));
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (array.steps[axis] != view.strides[axis] * size) return false;
  }
  view.writable = array.may_write();
  view.buffer = buffer;
  return true;
}

/// Makes tensors of one pool, under one name.
class Importer {
 public:
  Importer(detail::Attachment& pool, std::string_view name, Deadline& deadline) noexcept
      : pool_(&pool), name_(name), deadline_(&deadline) {}

  [[nodiscard]] Tensor empty(DType dtype, const Shape& shape, std::size_t alignment = 1) const {
    Tensor tensor = described(dtype, shape);
    detail::View& view = detail::Access::inside(tensor);
    if (dtype == DType::string) {
      view.refuse(Errc::invalid_argument, {"strings have no fixed size. Use Pool.tensor()."});
    }
    view.buffer = allocate(*pool_, view.count * size_of(dtype), *deadline_, alignment);
    return tensor;
  }

  /// `object` is in the CPU's memory.
  [[nodiscard]] Tensor copy(const TensorObject& object) const {
    const Tensor& tensor = object.tensor;
    if (tensor.dtype() != DType::string) return copy(strided_of(object));
    return strings(tensor.shape(), [&](std::size_t index) { return tensor.string_at(index); });
  }

  /// The same, for one that stands in for a share, and so is read-only.
  [[nodiscard]] Tensor frozen_copy(const TensorObject& object) const {
    Tensor tensor = copy(object);
    detail::freeze(tensor);
    return tensor;
  }

  /// A view of what lies in `pool`, and a copy of anything else.
  [[nodiscard]] Tensor from(const Pool& pool, nb::handle object) {
    check_not_moved(object);
    known_ = ArrayBase::buffer_of(object);
    if (known_ != nullptr &&
        detail::Access::hold(*known_)->attachment != &detail::attachment_of(pool)) {
      known_ = nullptr;
    }
    Tensor tensor;
    if (known_ != nullptr && view_dense(object, *known_, tensor)) {
      detail::Access::inside(tensor).name.assign(name_);
    } else {
      tensor = from_any(pool, object);
    }
    return tensor;
  }

 private:
  [[nodiscard, gnu::noinline]] Tensor from_any(const Pool& pool, nb::handle object) const {
    if (object.type().is(imports.ndarray)) {
      const ArrayFields& array = fields_of(object);
      if (const auto dtype = numpy_api.plain_dtype(array)) {
        const auto rank = static_cast<std::size_t>(array.rank);
        return view_or_copy(pool, {array.data, *dtype, std::span(array.shape, rank),
                                   std::span(array.steps, rank), array.may_write()});
      }
      if (auto tensor = from_buffer(pool, object, std::nullopt)) return *std::move(tensor);
    }
    if (nb::isinstance<TensorObject>(object))
      return from_tensor(pool, nb::cast<const TensorObject&>(object));
    const nb::object simple = call(imports.arrays.attr("simplify"), object, to_str(name_));
    const nb::object data = simple[0];
    const nb::object extra = simple[1];
    if (nb::isinstance<nb::list>(data)) {
      std::vector<std::string_view> texts;
      for (const nb::handle text : data) {
        const auto bytes = nb::borrow<nb::bytes>(text);
        texts.emplace_back(bytes.c_str(), bytes.size());
      }
      return strings(parse_shape(extra), [&](std::size_t index) { return texts.at(index); });
    }
    std::optional<DType> dtype;
    if (!extra.is_none()) dtype = parse_dtype(extra);
    if (PyCapsule_CheckExact(data.ptr())) return from_capsule(pool, data, dtype);
    return from_buffer(pool, data, dtype).value();
  }

  [[nodiscard]] Tensor described(DType dtype, const Shape& shape) const {
    Tensor tensor;
    detail::Access::describe(tensor, name_, dtype, shape);
    return tensor;
  }

  template <class Text>
  [[nodiscard]] Tensor strings(const Shape& shape, Text text) const {
    Tensor tensor = described(DType::string, shape);
    detail::write_strings(detail::Access::inside(tensor), text, [this](std::size_t bytes) {
      return allocate(*pool_, bytes, *deadline_);
    });
    return tensor;
  }

  [[nodiscard]] Tensor copy(const Strided& source) const {
    constexpr std::size_t worth_unlocking = std::size_t{256} << 10;
    Tensor tensor = empty(source.dtype, source.shape);
    std::optional<Unlocked> scope;
    if (tensor.nbytes() >= worth_unlocking) scope.emplace();
    if (tensor.size() != 0) copy_elements(tensor.raw(), source);
    return tensor;
  }

  [[nodiscard]] Tensor view_or_copy(const Pool& pool, const Strided& source) const {
    const auto size = static_cast<std::int64_t>(size_of(source.dtype));
    const auto address = reinterpret_cast<std::uintptr_t>(source.first);
    bool viewable = !source.swapped && address % detail::facts_of(source.dtype).alignment == 0;
    Shape strides;
    for (std::size_t axis = 0; axis < source.shape.size(); ++axis) {
      viewable = viewable && (source.shape[axis] <= 1 || source.steps[axis] % size == 0);
      strides.push_back(source.steps[axis] / size);
    }
    const std::byte* first = source.first;
    if (!viewable) return copy(source);
    const bool is_known =
        known_ != nullptr && static_cast<std::size_t>(first - known_->data()) < known_->size();
    Buffer buffer =
        is_known ? *known_ : find_buffer(detail::attachment_of(pool), first, detail::Rows::right);
    if (!buffer) return copy(source);
    Tensor tensor = described(source.dtype, source.shape);
    detail::View& view = detail::Access::inside(tensor);
    view.byte_offset = static_cast<std::size_t>(first - buffer.data());
    view.buffer = std::move(buffer);
    view.strides = strides;
    view.writable = source.writable;
    view.place();
    return tensor;
  }

  /// An empty name leaves the tensor's own.
  [[nodiscard]] Tensor from_tensor(const Pool& pool, TensorObject object) const {
    const Tensor& tensor = object.checked();
    const std::string_view name = name_.empty() ? tensor.name() : name_;
    const detail::Hold* hold = detail::Access::hold(tensor.buffer());
    if (hold != nullptr) hold->attachment->birthplace.check();
    if (object.pages) return Importer(*pool_, name, *deadline_).frozen_copy(object);
    if (hold == nullptr || detail::attachment_of(pool).same_pool(*hold->attachment)) {
      return tensor.renamed(name);
    }
    if (tensor.device() != Device{}) {
      detail::Access::inside(tensor).refuse(
          Errc::invalid_argument, {"it is on a GPU, and of another pool. Send it in its own."});
    }
    return Importer(*pool_, name, *deadline_).copy(object);
  }

  /// Empty if the buffer protocol cannot describe it. `dtype` is what its bits really are.
  [[nodiscard]] std::optional<Tensor> from_buffer(const Pool& pool, nb::handle object,
                                                  std::optional<DType> dtype) const {
    Py_buffer view;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const detail::ScopeExit release([&view] { PyBuffer_Release(&view); });
    std::string_view format = view.format;
    const bool swapped = format.starts_with(std::endian::native == std::endian::little ? '>' : '<');
    if (format.find_first_of("@=<>^") == 0) format.remove_prefix(1);
    if (!dtype) dtype = dtype_of(format, static_cast<std::size_t>(view.itemsize) * 8);
    if (!dtype) return std::nullopt;
    const auto rank = static_cast<std::size_t>(view.ndim);
    return view_or_copy(
        pool, {static_cast<const std::byte*>(view.buf), *dtype, std::span(view.shape, rank),
               std::span(view.strides, rank), view.readonly == 0, swapped});
  }

  [[nodiscard]] Tensor from_capsule(const Pool& pool, nb::handle capsule,
                                    std::optional<DType> dtype) const {
    if (PyCapsule_IsValid(capsule.ptr(), PlainCapsule::name) != 0) {
      return consume<PlainCapsule>(pool, capsule, dtype);
    }
    if (PyCapsule_IsValid(capsule.ptr(), VersionedCapsule::name) != 0) {
      return consume<VersionedCapsule>(pool, capsule, dtype);
    }
    fail(Errc::invalid_argument,
         {"this capsule has been consumed, or is not DLPack's. Pass the array itself."});
  }

  /// A capsule that it refuses stays unconsumed.
  template <class Capsule>
  [[nodiscard]] Tensor consume(const Pool& pool, nb::handle capsule,
                               std::optional<DType> dtype) const {
    auto* held = static_cast<Capsule*>(PyCapsule_GetPointer(capsule.ptr(), Capsule::name));
    bool writable = true;
    if constexpr (std::same_as<Capsule, VersionedCapsule>) {
      if (held->major_version != 1) {
        fail(Errc::incompatible,
             {"the capsule is of DLPack ", held->major_version, ". Ask for 1."});
      }
      writable = (held->flags & Capsule::read_only) == 0;
    }
    Strided source = strided_of_dlpack(held->tensor, dtype);
    source.writable = writable;
    PyCapsule_SetName(capsule.ptr(), Capsule::used_name);
    const detail::ScopeExit release([held] {
      if (held->deleter != nullptr) or_sleep([held] { held->deleter(held); });
    });
    if (held->deleter == Export<Capsule>::release) {
      const TensorObject& own = static_cast<Export<Capsule>*>(held->owner)->object;
      if (own.pages) return frozen_copy(own);
    }
    return view_or_copy(pool, source);
  }

  static Strided strided_of_dlpack(const nb::dlpack::dltensor& tensor, std::optional<DType> dtype) {
    const std::int32_t device = tensor.device.device_type;
    if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
      fail(Errc::invalid_argument,
           {"the array is on a device (DLPack's type ", device,
            "). Move it to the CPU, or send the Tensor that it came from."});
    }
    if (!dtype) dtype = dtype_of(static_cast<Code>(tensor.dtype.code), tensor.dtype.bits);
    if (!dtype || tensor.dtype.lanes != 1) {
      fail(Errc::type_mismatch,
           {"no tensor has DLPack's dtype ", tensor.dtype.code, " with ", tensor.dtype.lanes,
            " lanes of ", tensor.dtype.bits, " bits. Convert the array first."});
    }
    Strided source{static_cast<const std::byte*>(tensor.data) + tensor.byte_offset, *dtype,
                   std::span(tensor.shape, static_cast<std::size_t>(tensor.ndim))};
    source.steps = source.shape;
    const auto size = static_cast<std::int64_t>(size_of(*dtype));
    std::int64_t row_major = 1;
    for (std::size_t axis = source.shape.size(); axis-- > 0; row_major *= source.shape[axis]) {
      source.steps[axis] = size * (tensor.strides != nullptr ? tensor.strides[axis] : row_major);
    }
    return source;
  }

  detail::Attachment* pool_;
  std::string_view name_;
  Deadline* deadline_;
  const Buffer* known_ = nullptr;  // of the array that it is importing, if that needs no search
};

}  // namespace tensorhop::python
