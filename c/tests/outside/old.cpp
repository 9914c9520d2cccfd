// Gets both an error and a tensor from the library, in C++17 without exceptions.

#include <tensorhop/tensorhop.h>

#include <cstdio>

#if __cplusplus != 201703L || defined(__cpp_exceptions)
#error "tensorhop::c has changed this program's language."
#endif

int main() {
  tensorhop_error error{};
  tensorhop_pool* pool = nullptr;
  tensorhop_tensor* tensor = nullptr;
  const int64_t too_many = int64_t{1} << 39;
  const bool right = tensorhop_pool_create(nullptr, nullptr, &pool, &error) == TENSORHOP_OK &&
                     tensorhop_tensor_create(pool, "x", TENSORHOP_INT8, &too_many, 1, &tensor,
                                             &error) == TENSORHOP_OUT_OF_MEMORY &&
                     tensorhop_tensor_create(pool, "x", TENSORHOP_INT8, nullptr, 0, &tensor,
                                             &error) == TENSORHOP_OK;
  if (!right) std::fprintf(stderr, "old: FAILED. The last error: %s\n", error.text);
  tensorhop_tensor_free(tensor);
  tensorhop_pool_free(pool);
  return right ? 0 : 1;
}
