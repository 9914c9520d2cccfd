#pragma once

#include <tensorhop/detail/tensor/elements.hpp>

namespace tensorhop::detail {

[[gnu::noinline]] TENSORHOP_COLD void refuse_element(const View& view, DType asked) {
  const DType held_as = facts_of(view.dtype).held_as;
  if (held_as == asked || view.dtype == asked) {
    view.refuse(Errc::invalid_argument,
                {"it is read-only. Ask for const elements, or clone() it."});
  }
  view.refuse(
      Errc::type_mismatch,
      {"its elements are not ", facts_of(asked).name, ". Read them ",
       held_as == DType::string ? "with string_at()" : join({"as ", facts_of(held_as).name}), "."});
}

[[gnu::noinline]] TENSORHOP_COLD void refuse_strides(const View& view) {
  view.refuse(Errc::invalid_argument, {"with strides ", text_of(view.strides),
                                       " it is not contiguous. Use at() or contiguous()."});
}

}  // namespace tensorhop::detail
