// The member functions of Tensor. Only tensor.hpp includes this.

namespace tensorhop {

[[gnu::always_inline]] inline std::size_t Tensor::describe(std::string_view name, DType dtype,
                                                           const Shape& shape) {
  inside_.name.assign(name);
  inside_.dtype = dtype;
  const std::size_t bytes =
      inside_.lay_out_dense(shape.size(), [&shape](std::size_t axis) { return shape[axis]; });
  if (bytes != 0) [[likely]]
    return bytes;
  inside_.shape = shape;
  inside_.strides = {};
  return inside_.measure();
}

[[gnu::always_inline]] inline std::size_t Tensor::describe_fresh(std::string_view name, DType dtype,
                                                                 const Shape& shape) {
  const std::size_t bytes = describe(name, dtype, shape);
  if (dtype == DType::string) [[unlikely]] {
    inside_.refuse(Errc::invalid_argument,
                   {"strings have no fixed size. Use ", detail::ApiName{"Tensor::from_strings()"},
                    ", then reshape()."});
  }
  return bytes;
}

inline Tensor::Tensor(std::string_view name, DType dtype, const Shape& shape, Buffer buffer,
                      std::size_t byte_offset) {
  describe_fresh(name, dtype, shape);
  inside_.buffer = std::move(buffer);
  inside_.byte_offset = byte_offset;
  inside_.place();
}

inline Tensor::Tensor(const Pool& pool, const TensorDescriptor& descriptor) {
  describe(descriptor.name, descriptor.dtype, descriptor.shape);
  inside_.strides = descriptor.strides;
  inside_.byte_offset = descriptor.byte_offset;
  inside_.writable = descriptor.writable;
  inside_.buffer = pool.acquire(descriptor.handle);
  if (!descriptor.writable) detail::Access::hold(buffer())->sharing.add(detail::sharing::frozen);
  inside_.place();
  // A GPU's index may differ from process to process.
  const bool on_cpu = raw() != nullptr;
  if (on_cpu ? descriptor.device != Device{} : descriptor.device.kind != Device::cuda) {
    inside_.refuse(Errc::invalid_argument, {"its descriptor names a device that its buffer is not ",
                                            "on. Leave `device` as it was."});
  }
}

inline Device Tensor::device() const {
  const detail::Hold* hold = detail::Access::hold(buffer());
  if (hold == nullptr || hold->data != nullptr) return {};
  const detail::Attachment& pool = *hold->attachment;
  pool.birthplace.check();
  const detail::Arena arena = pool.arena_of(*hold);
  if (!detail::on_device(arena)) detail::fail_corrupt("a buffer has changed its arena");
  const detail::DeviceDriver* driver = pool.driver();
  return {Device::cuda,
          driver != nullptr ? driver->index(pool, arena) : pool.region.device(arena).index.load()};
}

inline std::optional<Tensor> Tensor::try_create(const Pool& pool, std::string_view name,
                                                DType dtype, const Shape& shape, const Wait& wait) {
  std::optional<Tensor> tensor(std::in_place);
  if (auto buffer = pool.try_allocate(tensor->describe_fresh(name, dtype, shape), wait)) {
    tensor->inside_.buffer = *std::move(buffer);
  } else {
    tensor.reset();
  }
  return tensor;
}

inline Tensor Tensor::from_memory(const Pool& pool, std::string_view name, DType dtype,
                                  const Shape& shape, const void* data) {
  return from_memory(pool, name, dtype, shape, data, {});
}

inline Tensor Tensor::from_memory(const Pool& pool, std::string_view name, DType dtype,
                                  const Shape& shape, const void* data, const Shape& strides) {
  Tensor source;
  detail::View& view = source.inside_;
  const std::size_t bytes = source.describe_fresh(name, dtype, shape);
  if (data == nullptr && bytes != 0) view.refuse(Errc::invalid_argument, {"its data is null."});
  if (!strides.empty()) {
    constexpr std::size_t address_space = std::size_t{1} << 56;
    view.strides = strides;
    if (view.measure() != 0 && !view.strides_fit(address_space, address_space)) {
      view.refuse(Errc::invalid_argument, {"its strides ", detail::text_of(strides),
                                           " reach past any memory. Give them in elements."});
    }
  }
  const auto* first = static_cast<const std::byte*>(data);
  if (Buffer buffer = find_buffer(detail::attachment_of(pool), data, detail::Rows::right)) {
    const auto offset = static_cast<std::size_t>(first - buffer.data());
    // One that leaves its buffer is refused by `place`, whether it is aligned or not.
    if (offset % detail::facts_of(dtype).alignment == 0 ||
        (bytes != 0 && !view.strides_fit(offset, buffer.size() - offset))) {
      view.buffer = std::move(buffer);
      view.byte_offset = offset;
      view.place();
      return source;
    }
  }
  Tensor copy(pool, name, dtype, shape);
  if (bytes != 0) view.gather(copy.raw(), first);
  return copy;
}

template <class Strings>
Tensor Tensor::from_strings(const Pool& pool, std::string_view name, Strings&& strings) {
  // A range may be good for one pass only, or make its strings as it goes.
  using Iterator = decltype(std::ranges::begin(strings));
  constexpr bool lasting = std::forward_iterator<Iterator> &&
                           std::is_lvalue_reference_v<std::iter_reference_t<Iterator>>;
  std::vector<std::conditional_t<lasting, std::string_view, std::string>> texts;
  for (auto&& text : strings) texts.emplace_back(std::string_view(text));
  Tensor tensor;
  tensor.describe(name, DType::string, {texts.size()});
  detail::write_strings(
      tensor.inside_, [&](std::size_t index) { return std::string_view(texts[index]); },
      [&](std::size_t bytes) { return pool.allocate(bytes); });
  return tensor;
}

inline TensorDescriptor Tensor::descriptor() const {
  return {std::string(name()), shape(),  dtype(),   buffer().handle(), strides(),
          inside_.byte_offset, device(), writable()};
}

template <class T>
[[gnu::always_inline]] inline std::span<T> Tensor::elements() const {
  if (!inside_.buffer) return {};
  detail::check_element<T>(inside_);
  if (!inside_.contiguous) [[unlikely]] {
    detail::refuse_strides(inside_);
  }
  return {reinterpret_cast<T*>(inside_.first()), inside_.count};
}

inline std::byte* Tensor::locate(std::initializer_list<std::int64_t> index) const {
  bool inside = index.size() == shape().size() && size() != 0;
  std::int64_t elements = 0;
  for (std::size_t axis = 0; inside && axis < index.size(); ++axis) {
    const std::int64_t at = index.begin()[axis];
    inside = at >= 0 && at < shape()[axis];
    if (inside) elements += at * strides()[axis];
  }
  if (!inside) [[unlikely]] {
    inside_.refuse(Errc::invalid_argument, {"it has no element ", detail::text_of(index),
                                            ". Give one index for each axis, below its extent."});
  }
  return inside_.element(elements);
}

inline std::string_view Tensor::string_at(std::size_t index) const {
  if (dtype() != DType::string) {
    inside_.refuse(Errc::type_mismatch, {"it does not hold strings. Use data() or at()."});
  }
  if (index >= size()) {
    inside_.refuse(Errc::invalid_argument, {"it has no string ", index, ". Stay below size()."});
  }
  return detail::read_string(inside_, index);
}

inline void Tensor::check_axis(std::size_t axis) const {
  if (axis < shape().size()) return;
  inside_.refuse(Errc::invalid_argument, {"it has no axis ", axis, ". Axes count from 0."});
}

inline Tensor Tensor::slice(std::size_t axis, std::int64_t begin, std::int64_t end) && {
  check_axis(axis);
  if (begin < 0 || begin > end || end > shape()[axis]) {
    inside_.refuse(Errc::invalid_argument,
                   {"cannot slice axis ", axis, " from ", begin, " to ", end,
                    ". Keep 0 <= begin <= end <= ", shape()[axis], "."});
  }
  inside_.shape[axis] = end - begin;
  if (size() != 0 && begin != end) {
    inside_.byte_offset += static_cast<std::size_t>(begin * strides()[axis]) * size_of(dtype());
  }
  inside_.place();
  return std::move(*this);
}

inline Tensor Tensor::reshape(const Shape& shape) && {
  if (!is_contiguous()) {
    inside_.refuse(Errc::invalid_argument,
                   {"it is not contiguous, so no view can reshape it. Call contiguous() first."});
  }
  Tensor reshaped;
  reshaped.inside_.name = inside_.name;
  reshaped.inside_.dtype = dtype();
  reshaped.inside_.writable = inside_.writable;
  reshaped.inside_.byte_offset = inside_.byte_offset;
  reshaped.inside_.shape = shape;
  reshaped.inside_.measure();
  if (reshaped.inside_.count != size()) {
    inside_.refuse(Errc::invalid_argument,
                   {"it has ", size(), " elements, and ", detail::text_of(shape), " has ",
                    reshaped.inside_.count, ". Reshape it to as many, or slice() it."});
  }
  reshaped.inside_.buffer = std::move(inside_.buffer);
  return reshaped;
}

inline Tensor Tensor::transpose(std::size_t first, std::size_t second) && {
  check_axis(first);
  check_axis(second);
  std::swap(inside_.shape[first], inside_.shape[second]);
  std::swap(inside_.strides[first], inside_.strides[second]);
  inside_.measure();
  return std::move(*this);
}

inline Tensor Tensor::renamed(std::string_view name) && {
  inside_.name.assign(std::string(name));  // It may be a part of the old one.
  return std::move(*this);
}

inline Tensor Tensor::read_only() && {
  inside_.writable = false;
  return std::move(*this);
}

inline Tensor& Tensor::make_writable() {
  if (inside_.make_writable_in_place()) return *this;
  if (raw() != nullptr) return *this = clone();
  copy_on_device();
  inside_.writable = true;
  return *this;
}

inline void Tensor::copy_on_device() {
  const detail::Hold& hold = *detail::Access::hold(buffer());
  const detail::DeviceDriver* driver = hold.attachment->driver();
  if (driver == nullptr || driver->copy == nullptr) {
    inside_.refuse(Errc::not_found, {"it is on a GPU, where this program cannot copy it. Include ",
                                     "<tensorhop/cuda.hpp> in it, and link the CUDA runtime."});
  }
  const auto [begin, end] = inside_.extent();
  inside_.buffer = detail::Access::buffer(driver->copy(hold, begin, end - begin));
  inside_.byte_offset = size() == 0 ? 0 : inside_.byte_offset - begin;
  inside_.place();
}

inline Tensor Tensor::share_writable() const {
  if (!writable()) detail::refuse_write(inside_);
  if (detail::Hold* hold = detail::Access::hold(buffer())) hold->sharing.add(detail::sharing::open);
  return *this;
}

inline Tensor Tensor::clone() const {
  Tensor copy;
  if (buffer().data() == nullptr) return copy;
  const auto allocate = [this](std::size_t bytes) {
    return detail::allocate_buffer(*detail::Access::hold(buffer())->attachment, bytes);
  };
  const std::size_t bytes = copy.describe(name(), dtype(), shape());
  if (dtype() == DType::string) {
    detail::write_strings(
        copy.inside_, [this](std::size_t index) { return string_at(index); }, allocate);
  } else {
    copy.inside_.buffer = allocate(bytes);
    inside_.gather(copy.raw());
  }
  return copy;
}

}  // namespace tensorhop
