// Pools, tensors, bundles and DLPack.

#include <dlpack/dlpack.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness.h"

static void a_named_pool_has_its_options_and_goes_with_its_last_handle(void) {
  const tensorhop_pool_options options = {
      .capacity = 4096, .allocate_timeout_ns = SHORT_NS, .mode = 0640};
  tensorhop_pool *first, *second, *third;
  tensorhop_pool_info info;
  tensorhop_tensor *all, *more;
  struct stat file;
  char path[64];
  snprintf(path, sizeof path, "/dev/shm/tensorhop-c-test-%d", (int)getpid());
  const char* name = path + strlen("/dev/shm/");

  FAILS(tensorhop_pool_open(name, SHORT_NS, &first, &error), TENSORHOP_NOT_FOUND, name);
  OK(tensorhop_pool_open_or_create(name, &options, &first, &error));
  CHECK(stat(path, &file) == 0 && (file.st_mode & 0777) == 0640);
  FAILS(tensorhop_pool_create(name, NULL, &third, &error), TENSORHOP_ALREADY_EXISTS, name);
  OK(tensorhop_pool_open(name, 0, &second, &error));
  OK(tensorhop_tensor_create(first, "all", TENSORHOP_UINT8, (int64_t[]){4096}, 1, &all, &error));
  FAILS(tensorhop_tensor_create(second, "more", TENSORHOP_UINT8, NULL, 0, &more, &error),
        TENSORHOP_OUT_OF_MEMORY, "1 ms");
  OK(tensorhop_pool_describe(second, &info, &error));
  CHECK(info.capacity == 4096 && info.used_bytes == 4096 && info.committed_bytes > 0);
  CHECK(info.buffers == 1 && info.participants == 2);
  OK(tensorhop_pool_free(first));
  OK(tensorhop_pool_free(second));
  OK(tensorhop_tensor_free(all));
  CHECK(stat(path, &file) != 0);
}

static void views_share_the_bytes_and_a_clone_does_not(void) {
  tensorhop_tensor *grid, *column, *packed, *flat;
  tensorhop_tensor_info info;
  void* data;
  size_t count;
  OK(tensorhop_tensor_create(pool, "grid", TENSORHOP_INT32, (int64_t[]){2, 3}, 2, &grid, &error));
  OK(tensorhop_tensor_writable_data(grid, TENSORHOP_INT32, &data, &count, &error));
  CHECK(count == 6);
  memcpy(data, (int32_t[]){0, 1, 2, 3, 4, 5}, 24);
  OK(tensorhop_tensor_reshape(grid, (int64_t[]){6}, 1, &flat, &error));
  OK(tensorhop_tensor_describe(flat, &info, &error));
  CHECK(address_of(flat) == data && info.rank == 1 && info.contiguous);

  OK(tensorhop_tensor_slice(grid, 1, 1, 2, &column, &error));
  OK(tensorhop_tensor_describe(column, &info, &error));
  CHECK(text_is(info.name, "grid", 4) && info.dtype == TENSORHOP_INT32 && info.size == 2);
  CHECK(info.rank == 2 && info.shape[1] == 1 && info.strides[0] == 3 && !info.contiguous);
  FAILS(tensorhop_tensor_writable_data(column, TENSORHOP_INT32, &data, &count, &error),
        TENSORHOP_INVALID_ARGUMENT, "tensorhop_tensor_clone");
  CHECK(data == NULL && count == 0);
  FAILS(tensorhop_tensor_writable_data(grid, TENSORHOP_FLOAT32, &data, NULL, &error),
        TENSORHOP_TYPE_MISMATCH, "holds int32, not float32");
  OK(tensorhop_tensor_clone(column, &packed, &error));
  CHECK(memcmp(address_of(packed), (int32_t[]){1, 4}, 8) == 0);
  tensorhop_tensor_free(grid);
  tensorhop_tensor_free(column);
  tensorhop_tensor_free(packed);
  tensorhop_tensor_free(flat);
}

static void strings_hold_any_bytes(void) {
  const tensorhop_text strings[] = {{"a\0b", 3}, {NULL, 0}};
  tensorhop_tensor* tensor;
  tensorhop_text text;
  const void* data;
  OK(tensorhop_tensor_from_strings(pool, "text", strings, 2, &tensor, &error));
  OK(tensorhop_tensor_string_at(tensor, 0, &text, &error));
  CHECK(text_is(text, "a\0b", 3));
  OK(tensorhop_tensor_string_at(tensor, 1, &text, &error));
  CHECK(text.size == 0);
  FAILS(tensorhop_tensor_string_at(tensor, 2, &text, &error), TENSORHOP_INVALID_ARGUMENT,
        "no string 2");
  FAILS(tensorhop_tensor_data(tensor, TENSORHOP_STRING, &data, NULL, &error),
        TENSORHOP_TYPE_MISMATCH, "tensorhop_tensor_string_at");
  tensorhop_tensor_free(tensor);
}

static void a_bundle_takes_a_tensor_only_if_its_name_is_free(void) {
  tensorhop_bundle* bundle = numbers(1);
  tensorhop_tensor* tensor = number(2);
  size_t size;
  FAILS(tensorhop_bundle_add(bundle, NULL, &tensor, &error), TENSORHOP_INVALID_ARGUMENT, "\"x\"");
  CHECK(value_of(tensor) == 2);
  OK(tensorhop_bundle_add(bundle, "y", &tensor, &error));
  CHECK(tensor == NULL);
  OK(tensorhop_bundle_size(bundle, &size, &error));
  CHECK(size == 2);
  FAILS(tensorhop_bundle_find(bundle, "z", &tensor, &error), TENSORHOP_NOT_FOUND, "\"x\", \"y\"");
  FAILS(tensorhop_bundle_at(bundle, 2, &tensor, &error), TENSORHOP_INVALID_ARGUMENT, "size, 2");
  OK(tensorhop_bundle_at(bundle, 1, &tensor, &error));
  CHECK(take_numbers(bundle) == 1 && take_number(tensor) == 2);
}

static void dlpack_shares_the_pools_bytes_and_copies_others(void) {
  tensorhop_tensor *tensor = number(7), *view, *copy;
  DLManagedTensor* exported;
  OK(tensorhop_tensor_to_dlpack(tensor, &exported, &error));
  CHECK(exported->dl_tensor.data == address_of(tensor) && exported->dl_tensor.dtype.bits == 32);
  tensorhop_tensor_free(tensor);
  OK(tensorhop_tensor_from_dlpack(pool, "view", exported, &view, &error));
  CHECK(address_of(view) == exported->dl_tensor.data);

  int32_t outside = 8;
  DLManagedTensor foreign = *exported;
  foreign.dl_tensor.data = &outside;
  OK(tensorhop_tensor_from_dlpack(pool, "copy", &foreign, &copy, &error));
  outside = 9;
  foreign.dl_tensor.dtype.lanes = 4;
  FAILS(tensorhop_tensor_from_dlpack(pool, "bad", &foreign, &tensor, &error),
        TENSORHOP_TYPE_MISMATCH, "4 lanes");
  exported->deleter(exported);
  CHECK(take_number(view) == 7 && take_number(copy) == 8);
}

#ifdef DLPACK_MAJOR_VERSION
static void versioned_dlpack_keeps_the_read_only_flag(void) {
  tensorhop_tensor *tensor = number(7), *view;
  struct DLManagedTensorVersioned* exported;
  OK(tensorhop_tensor_to_dlpack_versioned(tensor, &exported, &error));
  CHECK(exported->flags == 0 && exported->dl_tensor.data == address_of(tensor));
  exported->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  OK(tensorhop_tensor_from_dlpack_versioned(pool, "view", exported, &view, &error));
  CHECK(!is_writable(view) && address_of(view) == address_of(tensor));
  tensorhop_tensor_free(tensor);
  ++exported->version.major;
  FAILS(tensorhop_tensor_from_dlpack_versioned(pool, "bad", exported, &tensor, &error),
        TENSORHOP_INCOMPATIBLE, "major version");
  exported->deleter(exported);
  OK(tensorhop_tensor_to_dlpack_versioned(view, &exported, &error));
  CHECK(exported->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  exported->deleter(exported);
  tensorhop_tensor_free(view);
}
#else
static void versioned_dlpack_names_the_header_that_it_needs(void) {
  tensorhop_tensor* tensor = number(7);
  struct DLManagedTensorVersioned* exported;
  FAILS(tensorhop_tensor_to_dlpack_versioned(tensor, &exported, &error), TENSORHOP_INCOMPATIBLE,
        "dlpack.h before 1.0");
  tensorhop_tensor_free(tensor);
}
#endif

int main(void) {
  RUN(a_named_pool_has_its_options_and_goes_with_its_last_handle);
  RUN(views_share_the_bytes_and_a_clone_does_not);
  RUN(strings_hold_any_bytes);
  RUN(a_bundle_takes_a_tensor_only_if_its_name_is_free);
  RUN(dlpack_shares_the_pools_bytes_and_copies_others);
#ifdef DLPACK_MAJOR_VERSION
  RUN(versioned_dlpack_keeps_the_read_only_flag);
#else
  RUN(versioned_dlpack_names_the_header_that_it_needs);
#endif
  return 0;
}
