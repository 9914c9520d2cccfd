#include <tensorhop/dlpack.hpp>

#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

#ifdef DLPACK_MAJOR_VERSION

DLManagedTensorVersioned* export_versioned(const hop::Tensor& tensor) {
  return hop::to_dlpack<DLManagedTensorVersioned>(tensor);
}

/// C++ consumes its source, so it gets a copy that has no deleter. Of another major version, only
/// the number may be read.
hop::Tensor import_versioned(const hop::Pool& pool, std::string_view name,
                             const DLManagedTensorVersioned* source) {
  DLManagedTensorVersioned borrowed{};
  borrowed.version = source->version;
  if (borrowed.version.major == DLPACK_MAJOR_VERSION) borrowed = *source;
  borrowed.deleter = nullptr;
  return hop::from_dlpack(pool, name, &borrowed);
}

#else

[[noreturn]] void refuse_versioned() {
  throw hop::Error(hop::Errc::incompatible,
                   "libtensorhop_c was built with a dlpack.h before 1.0. Use the function without "
                   "_versioned, or build it with TENSORHOP_DLPACK_INCLUDE_DIR at a later one.");
}

DLManagedTensorVersioned* export_versioned(const hop::Tensor&) { refuse_versioned(); }

hop::Tensor import_versioned(const hop::Pool&, std::string_view, const DLManagedTensorVersioned*) {
  refuse_versioned();
}

#endif

}  // namespace

tensorhop_code tensorhop_tensor_to_dlpack(const tensorhop_tensor* tensor, DLManagedTensor** out,
                                          tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& result = cleared(out);
    result = hop::to_dlpack(*unbox(tensor, "tensor"));
  });
}

tensorhop_code tensorhop_tensor_to_dlpack_versioned(const tensorhop_tensor* tensor,
                                                    DLManagedTensorVersioned** out,
                                                    tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& result = cleared(out);
    result = export_versioned(*unbox(tensor, "tensor"));
  });
}

tensorhop_code tensorhop_tensor_from_dlpack(const tensorhop_pool* pool, const char* name,
                                            const DLManagedTensor* source, tensorhop_tensor** out,
                                            tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return hop::from_dlpack(unbox(pool, "pool"), string_of(name, "name"),
                            required(source, "source").dl_tensor);
  });
}

tensorhop_code tensorhop_tensor_from_dlpack_versioned(const tensorhop_pool* pool, const char* name,
                                                      const DLManagedTensorVersioned* source,
                                                      tensorhop_tensor** out,
                                                      tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    if (source == nullptr) refuse_null("source");
    return import_versioned(unbox(pool, "pool"), string_of(name, "name"), source);
  });
}
