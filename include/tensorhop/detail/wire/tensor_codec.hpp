#pragma once

#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/outgoing.hpp>
#include <tensorhop/tensor.hpp>

namespace tensorhop::detail {

inline void encode_extents(Outgoing& out, const Shape& shape) {
  out.bytes(shape.data(), shape.size() * sizeof(std::int64_t));
}

template <class Extent>
void decode_extents(Incoming& in, std::size_t rank, Shape& shape) {
  if (rank > max_rank) [[unlikely]]
    fail_corrupt("a tensor has too many axes");
  if (!shape.empty()) shape = {};
  while (shape.size() < rank) shape.push_back(in.plain<Extent>());
}

inline void encode_view(Outgoing& out, const View& view) {
  if (!view.buffer && view.count != 0) [[unlikely]] {
    view.refuse(Errc::invalid_argument, {"it has been moved from, or sent. To send a tensor more ",
                                         "than once, pass it without std::move."});
  }
  const std::string_view name = view.name.view();
  const int flags =
      (view.writable ? TensorHead::writable : 0) | (view.dense ? 0 : TensorHead::general);
  out.buffer(view.buffer);
  out.plain(TensorHead{view.dtype, static_cast<std::uint8_t>(flags),
                       static_cast<std::uint8_t>(view.shape.size()),
                       static_cast<std::uint8_t>(name.size())});
  if (view.dense) {
    for (const std::int64_t extent : view.shape) out.plain(static_cast<std::uint32_t>(extent));
  } else {
    encode_extents(out, view.shape);
    encode_extents(out, view.strides);
    out.plain(std::uint64_t{view.byte_offset});
  }
  if (name.size() > Name::short_bytes) [[unlikely]]
    return out.bytes(name.data(), name.size());
  copy_short(out.extend(name.size()), name.data(), name.size());
}

inline void decode_view(Incoming& in, View& view) {
  view.buffer = in.buffer();
  const auto head = in.plain<TensorHead>();
  view.dtype = head.dtype;
  view.writable = (head.flags & TensorHead::writable) != 0 && !in.read_only();
  if ((head.flags & TensorHead::general) == 0) {
    decode_extents<std::uint32_t>(in, head.rank, view.shape);
    if (!view.strides.empty()) view.strides = {};
    view.byte_offset = 0;
  } else {
    decode_extents<std::int64_t>(in, head.rank, view.shape);
    decode_extents<std::int64_t>(in, head.rank, view.strides);
    view.byte_offset = in.plain<std::uint64_t>();
  }
  view.name.assign({reinterpret_cast<const char*>(in.bytes(head.name_size)), head.name_size});
  const bool default_made = !view.buffer && head.rank == 0 && view.byte_offset == 0;
  if (default_made && size_of(view.dtype) != 0) {
    view.count = 0;
    view.dense = false;
  } else {
    view.place(Errc::corrupt);
  }
}

/// A descriptor travels as it is. `Tensor`'s constructor checks it.
inline void encode_descriptor(Outgoing& out, const TensorDescriptor& descriptor) {
  check_name_length("tensor", descriptor.name);
  out.plain(TensorHead{descriptor.dtype,
                       descriptor.writable ? TensorHead::writable : std::uint8_t{},
                       static_cast<std::uint8_t>(descriptor.shape.size()),
                       static_cast<std::uint8_t>(descriptor.name.size())});
  encode_extents(out, descriptor.shape);
  out.plain(static_cast<std::uint8_t>(descriptor.strides.size()));
  encode_extents(out, descriptor.strides);
  out.plain(descriptor.handle);
  out.plain(std::uint64_t{descriptor.byte_offset});
  out.plain(descriptor.device.kind);
  out.plain(descriptor.device.index);
  out.bytes(descriptor.name.data(), descriptor.name.size());
}

inline void decode_descriptor(Incoming& in, TensorDescriptor& descriptor) {
  const auto head = in.plain<TensorHead>();
  descriptor.dtype = head.dtype;
  descriptor.writable = (head.flags & TensorHead::writable) != 0 && !in.read_only();
  decode_extents<std::int64_t>(in, head.rank, descriptor.shape);
  decode_extents<std::int64_t>(in, in.plain<std::uint8_t>(), descriptor.strides);
  descriptor.handle = in.plain<Handle>();
  descriptor.byte_offset = in.plain<std::uint64_t>();
  descriptor.device.kind = in.plain<Device::Kind>();
  descriptor.device.index = in.plain<std::int32_t>();
  descriptor.name.assign(reinterpret_cast<const char*>(in.bytes(head.name_size)), head.name_size);
}

}  // namespace tensorhop::detail
