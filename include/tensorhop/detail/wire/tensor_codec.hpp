#pragma once

#include <tensorhop/detail/wire/incoming.hpp>
#include <tensorhop/detail/wire/packer.hpp>
#include <tensorhop/tensor.hpp>

namespace tensorhop::detail {

void encode_extents(auto& out, const Shape& shape) {
  out.bytes(shape.data(), shape.size() * sizeof(std::int64_t));
}

inline void decode_extents(Reader& in, std::size_t rank, Shape& shape) {
  if (rank > max_rank) fail_corrupt("a tensor has too many axes");
  shape = {};
  while (shape.size() < rank) shape.push_back(in.plain<std::int64_t>());
}

inline TensorHead head_of(const View& view, std::uint8_t sharing) noexcept {
  return {view.dtype,
          static_cast<std::uint8_t>(sharing | (view.writable ? TensorHead::writable : 0)),
          static_cast<std::uint8_t>(view.shape.size()),
          static_cast<std::uint8_t>(view.name.view().size())};
}

/// For a view that is not dense, or has no buffer. The walker goes in and out by value, so that the
/// caller's can stay in registers.
template <class Out>
[[gnu::noinline]] Out encode_general_view(Out out, const View& view) {
  if (Out::checks && !view.buffer && view.count != 0) {
    view.refuse(Errc::invalid_argument, {"it has been moved from, or sent. To send a tensor more ",
                                         "than once, pass it without std::move."});
  }
  TensorHead head = head_of(view, view.buffer ? out.sharing_of(view.buffer) : std::uint8_t{});
  head.flags |= TensorHead::general;
  if (!view.buffer) head.flags |= TensorHead::no_buffer;
  out.plain(head);
  encode_extents(out, view.shape);
  encode_extents(out, view.strides);
  out.plain(std::uint64_t{view.byte_offset});
  const std::string_view name = view.name.view();
  out.bytes(name.data(), name.size());
  if (view.buffer) out.buffer(view.buffer);
  return out;
}

template <class Out>
[[gnu::always_inline]] inline void encode_view(Out& out, const View& view) {
  if constexpr (std::same_as<Out, Glance>) {
    if (!view.dense || !view.buffer) [[unlikely]]
      return out.give_up();
  } else if constexpr (!is_packer<Out>) {
    if (!view.dense || !view.buffer) [[unlikely]] {
      out = encode_general_view(out, view);
      return;
    }
  }
  const std::string_view name = view.name.view();
  const std::size_t rank = view.shape.size();
  // This is its `TensorHead`. Writing the bytes one by one takes fewer instructions than joining
  // them.
  out.plain(view.dtype);
  out.plain(head_of(view, out.sharing_of(view.buffer)).flags);
  out.plain(static_cast<std::uint8_t>(rank));
  out.plain(static_cast<std::uint8_t>(name.size()));
  if constexpr (Out::checks) {
    out.bytes(nullptr, rank * sizeof(std::uint32_t));
  } else {
    // With a fixed bound the loop is unrolled, where it would be vectorised for ranks that are
    // rare.
    for (std::size_t axis = 0; axis < max_rank; ++axis) {
      if (axis == rank) break;
      out.plain(static_cast<std::uint32_t>(view.shape[axis]));
    }
  }
  out.bytes(name.data(), name.size());
  out.buffer(view.buffer);
}

/// Gives a view the parcel's next buffer.
[[gnu::always_inline]] inline Hold* decode_buffer(Reader& in, View& view, TensorHead head) {
  Hold* hold = in.buffer((head.flags & sharing::all) | in.sharing());
  Access::adopt(view.buffer, hold);
  return hold;
}

[[gnu::noinline]] inline void decode_general_view(Reader& in, View& view, TensorHead head) {
  if ((head.flags & TensorHead::no_buffer) == 0) decode_buffer(in, view, head);
  decode_extents(in, head.rank, view.shape);
  decode_extents(in, head.rank, view.strides);
  view.byte_offset = in.plain<std::uint64_t>();
  const bool default_made = !view.buffer && head.rank == 0 && view.byte_offset == 0;
  if (!default_made || size_of(view.dtype) == 0) view.place(Errc::corrupt);
  view.name.assign({reinterpret_cast<const char*>(in.bytes(head.name_size)), head.name_size});
}

[[gnu::cold, gnu::noinline]] inline void clear_view(View& view) { view = {}; }

/// For a view that is as it was made.
[[gnu::always_inline]] inline void decode_new_view(Reader& in, View& view) {
  const auto head = in.plain<TensorHead>();
  view.dtype = head.dtype;
  view.writable = (head.flags & TensorHead::writable) != 0;
  if (head.flags >= TensorHead::general || head.rank > max_rank) [[unlikely]]
    return in.aside([&](Reader& other) { decode_general_view(other, view, head); });
  const std::size_t extents_size = head.rank * sizeof(std::uint32_t);
  const std::byte* extents = in.bytes(extents_size + head.name_size);
  view.name.assign({reinterpret_cast<const char*>(extents + extents_size), head.name_size});
  const std::size_t bytes = view.lay_out_dense(head.rank, [extents](std::size_t axis) {
    return read_as<std::uint32_t>(extents + axis * sizeof(std::uint32_t));
  });
  if (bytes - 1 >= decode_buffer(in, view, head)->size) [[unlikely]]
    fail_corrupt("a tensor does not fit its buffer");
}

[[gnu::flatten]] inline void decode_view(Reader& in, View& view) {
  if (view.buffer || !view.shape.empty()) [[unlikely]]
    clear_view(view);  // A struct may give its tensor a default value.
  decode_new_view(in, view);
}

/// A descriptor travels as it is. `Tensor`'s constructor checks it.
template <class Out>
void encode_descriptor(Out& out, const TensorDescriptor& descriptor) {
  if (Out::checks) check_name_length("tensor", descriptor.name);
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

inline void decode_descriptor(Reader& in, TensorDescriptor& descriptor) {
  const auto head = in.plain<TensorHead>();
  descriptor.dtype = head.dtype;
  descriptor.writable = (head.flags & TensorHead::writable) != 0 && in.sharing() == 0;
  decode_extents(in, head.rank, descriptor.shape);
  decode_extents(in, in.plain<std::uint8_t>(), descriptor.strides);
  descriptor.handle = in.plain<Handle>();
  descriptor.byte_offset = in.plain<std::uint64_t>();
  descriptor.device.kind = in.plain<Device::Kind>();
  descriptor.device.index = in.plain<std::int32_t>();
  descriptor.name.assign(reinterpret_cast<const char*>(in.bytes(head.name_size)), head.name_size);
}

}  // namespace tensorhop::detail
