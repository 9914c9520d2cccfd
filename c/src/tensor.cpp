// Tensors and bundles.

#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

[[noreturn, gnu::cold]] void refuse_elements(const hop::Tensor& tensor, hop::DType asked) {
  const auto refuse = [&](hop::Errc code, const std::string& why) {
    return hop::Error(code, "tensor \"" + std::string(tensor.name()) + "\" " + why);
  };
  if (tensor.dtype() == hop::DType::string) {
    throw refuse(hop::Errc::type_mismatch, "holds strings. Use tensorhop_tensor_string_at().");
  }
  if (tensor.dtype() != asked) {
    throw refuse(hop::Errc::type_mismatch, "holds " + name_of(tensor.dtype()) + ", not " +
                                               name_of(asked) + ". Ask for its own dtype.");
  }
  if (!tensor.is_contiguous()) {
    throw refuse(hop::Errc::invalid_argument,
                 "is not contiguous. Copy it with tensorhop_tensor_clone(), or use DLPack.");
  }
  throw refuse(hop::Errc::invalid_argument,
               "is read-only. Read it with tensorhop_tensor_data(). To write, have its sender keep "
               "no other handle to it, or call tensorhop_tensor_make_writable() or, before the "
               "send, tensorhop_tensor_share_writable().");
}

/// `Void` is const for reading.
template <class Void>
void elements(const tensorhop_tensor* handle, tensorhop_dtype dtype, Void** data, size_t* count) {
  if (count != nullptr) *count = 0;
  Void*& first = cleared(data, "data");
  const hop::Tensor& tensor = *unbox(handle, "tensor");
  const hop::DType asked = dtype_of(dtype);
  if (tensor.dtype() != asked || asked == hop::DType::string || !tensor.is_contiguous() ||
      (!std::is_const_v<Void> && !tensor.writable())) [[unlikely]] {
    refuse_elements(tensor, asked);
  }
  static_cast<void>(tensor.buffer().data());  // Unlike raw(), it refuses a GPU's bytes and a fork.
  first = tensor.raw();
  if (count != nullptr) *count = tensor.size();
}

}  // namespace

tensorhop_code tensorhop_tensor_create(const tensorhop_pool* pool, const char* name,
                                       tensorhop_dtype dtype, const int64_t* shape, size_t rank,
                                       tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return hop::Received<hop::Tensor>(std::in_place, unbox(pool, "pool"), string_of(name, "name"),
                                      dtype_of(dtype), shape_of(shape, rank));
  });
}

tensorhop_code tensorhop_tensor_from_strings(const tensorhop_pool* pool, const char* name,
                                             const tensorhop_text* strings, size_t count,
                                             tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    std::vector<std::string_view> views;
    for (const tensorhop_text text : array_of(strings, count, "strings")) {
      views.push_back(string_of(text, "strings[i].data"));
    }
    return hop::Tensor::from_strings(unbox(pool, "pool"), string_of(name, "name"), views);
  });
}

tensorhop_code tensorhop_tensor_describe(const tensorhop_tensor* tensor, tensorhop_tensor_info* out,
                                         tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& info = cleared(out);
    const hop::Tensor& own = *unbox(tensor, "tensor");
    info = {.name = to_text(own.name()),
            .shape = own.shape().data(),
            .strides = own.strides().data(),
            .rank = own.shape().size(),
            .size = own.size(),
            .dtype = static_cast<tensorhop_dtype>(own.dtype()),
            .contiguous = own.is_contiguous(),
            .writable = own.writable()};
  });
}

tensorhop_code tensorhop_tensor_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                     const void** data, size_t* count, tensorhop_error* error) {
  return guarded(__func__, error, [&] { elements(tensor, dtype, data, count); });
}

tensorhop_code tensorhop_tensor_writable_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                              void** data, size_t* count, tensorhop_error* error) {
  return guarded(__func__, error, [&] { elements(tensor, dtype, data, count); });
}

tensorhop_code tensorhop_tensor_string_at(const tensorhop_tensor* tensor, size_t index,
                                          tensorhop_text* out, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& text = cleared(out);
    text = to_text(unbox(tensor, "tensor")->string_at(index));
  });
}

tensorhop_code tensorhop_tensor_share(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error) {
  return give(__func__, out, error, [&] { return *unbox(tensor, "tensor"); });
}

tensorhop_code tensorhop_tensor_share_writable(const tensorhop_tensor* tensor,
                                               tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] { return unbox(tensor, "tensor")->share_writable(); });
}

tensorhop_code tensorhop_tensor_slice(const tensorhop_tensor* tensor, size_t axis, int64_t begin,
                                      int64_t end, tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return unbox(tensor, "tensor")->slice(axis, begin, end); });
}

tensorhop_code tensorhop_tensor_reshape(const tensorhop_tensor* tensor, const int64_t* shape,
                                        size_t rank, tensorhop_tensor** out,
                                        tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return unbox(tensor, "tensor")->reshape(shape_of(shape, rank)); });
}

tensorhop_code tensorhop_tensor_clone(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error) {
  return give(__func__, out, error, [&] { return unbox(tensor, "tensor")->clone(); });
}

tensorhop_code tensorhop_tensor_make_writable(tensorhop_tensor* tensor, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    hop::Tensor& own = *unbox(tensor, "tensor");
    own.make_writable();
  });
}

tensorhop_code tensorhop_bundle_create(tensorhop_bundle** out, tensorhop_error* error) {
  return give(__func__, out, error, [] { return hop::Bundle(); });
}

tensorhop_code tensorhop_bundle_add(tensorhop_bundle* bundle, const char* name,
                                    tensorhop_tensor** tensor, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    // The bundle gets a copy, so that a refusal leaves the caller's as it was.
    const hop::Tensor& given = offered(tensor, "tensor");
    unbox(bundle, "bundle")->add(name != nullptr ? given.renamed(name) : given);
    consume(tensor);
  });
}

tensorhop_code tensorhop_bundle_size(const tensorhop_bundle* bundle, size_t* out,
                                     tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& size = cleared(out);
    size = unbox(bundle, "bundle")->size();
  });
}

tensorhop_code tensorhop_bundle_find(const tensorhop_bundle* bundle, const char* name,
                                     tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error,
              [&] { return unbox(bundle, "bundle")->at(string_of(name, "name")); });
}

tensorhop_code tensorhop_bundle_at(const tensorhop_bundle* bundle, size_t index,
                                   tensorhop_tensor** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    const hop::Bundle& tensors = *unbox(bundle, "bundle");
    const auto place = static_cast<std::ptrdiff_t>(index);
    if (index >= tensors.size()) {
      const std::string size = std::to_string(tensors.size());
      refuse_number("index", place, ("Stay below the bundle's size, " + size + ".").c_str());
    }
    return tensors.begin()[place];
  });
}

tensorhop_code tensorhop_bundle_make_writable(tensorhop_bundle* bundle, tensorhop_error* error) {
  return guarded(__func__, error, [&] { unbox(bundle, "bundle")->make_writable(); });
}
