#pragma once

#include <tensorhop/detail/tensor/view.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD std::string View::text() const {
  return join({name.view(), name.view().empty() ? "" : " ", facts_of(dtype).name, text_of(shape)});
}

TENSORHOP_COLD bool View::make_writable_in_place() {
  if (Hold* hold = Access::hold(buffer)) {
    hold->attachment->birthplace.check();
    if (may_write()) return hold->holders() == 1 || hold->sharing.has(sharing::open);
    if (hold->holders() != 1 || !hold->attachment->has_only_lease(*hold)) return false;
    hold->sharing.reset();
  }
  return writable = true;
}

[[gnu::noinline]] TENSORHOP_COLD void View::refuse(Errc code, Pieces why) const {
  fail(code, {"tensor ", text(), ": ", join(why)});
}

[[gnu::noinline]] TENSORHOP_COLD std::size_t View::measure(Errc code) {
  const auto element = static_cast<std::int64_t>(size_of(dtype));
  if (element == 0) [[unlikely]]
    refuse(code, {"that is no DType."});
  const bool row_major = strides.empty();
  if (row_major) strides = shape;
  if (strides.size() != shape.size()) [[unlikely]] {
    refuse(code, {"its strides are ", text_of(strides), ". Give one for each axis, or none."});
  }
  std::int64_t stride = 1;
  std::int64_t bytes = element;
  bool empty = false;
  contiguous = true;
  dense = byte_offset == 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t extent = shape[axis];
    if (extent < 0) [[unlikely]]
      refuse(code, {"an extent is negative. Use zero or more."});
    if (row_major) strides[axis] = stride;
    if (extent == 0 || extent >> 32 != 0 || strides[axis] != stride) dense = false;
    if (extent == 0) {
      empty = true;
      continue;
    }
    if (extent != 1 && strides[axis] != stride) contiguous = false;
    if (__builtin_mul_overflow(bytes, extent, &bytes)) [[unlikely]] {
      refuse(code, {"its size overflows 63 bits. Check the extents."});
    }
    stride *= extent;
  }
  contiguous = contiguous || empty;
  count = empty ? 0 : static_cast<std::size_t>(stride);
  return empty ? 0 : static_cast<std::size_t>(bytes);
}

TENSORHOP_COLD void View::place(Errc code) {
  const std::size_t bytes = measure(code);
  if ((byte_offset & (facts_of(dtype).alignment - 1U)) != 0) [[unlikely]] {
    refuse(code, {"byte offset ", byte_offset, " is not a multiple of ", facts_of(dtype).alignment,
                  ". Round it up."});
  }
  const bool fits = byte_offset <= buffer.size() &&
                    (contiguous ? bytes <= buffer.size() - byte_offset
                                : strides_fit(byte_offset, buffer.size() - byte_offset));
  if (!fits) [[unlikely]] {
    refuse(code, {"with strides ", text_of(strides), " and byte offset ", byte_offset,
                  " it leaves its buffer of ", buffer.size(), " bytes. Check those numbers."});
  }
}

[[gnu::noinline]] TENSORHOP_COLD void refuse_element(const View& view, DType asked) {
  const DType held_as = facts_of(view.dtype).held_as;
  if (held_as == asked || view.dtype == asked) refuse_write(view);
  view.refuse(
      Errc::type_mismatch,
      {"its elements are not ", facts_of(asked).name, ". Read them ",
       held_as == DType::string ? "with string_at()" : join({"as ", facts_of(held_as).name}), "."});
}

[[gnu::noinline]] TENSORHOP_COLD void refuse_write(const View& view) {
  view.refuse(
      Errc::invalid_argument,
      {"it is read-only", view.writable ? ", since it was shared and not handed over" : "",
       ". To read it, use data<const T>(). To write, have its sender std::move it and keep ",
       "no copy or view; or call make_writable(), which copies it if another holds it; or ",
       "have its sender pass share_writable(), so that all see the writes."});
}

[[gnu::noinline]] TENSORHOP_COLD void refuse_strides(const View& view) {
  view.refuse(Errc::invalid_argument, {"with strides ", text_of(view.strides),
                                       " it is not contiguous. Use at() or contiguous()."});
}

}  // namespace tensorhop::detail
