#pragma once

#include <tensorhop/detail/tensor/elements.hpp>

namespace tensorhop::detail {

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
