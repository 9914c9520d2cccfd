// Null and wrong arguments are errors.

#include <stdlib.h>

#include "harness.h"

/// A place for a result.
#define SOME(type) ((type*)(void*)scratch)
#define REFUSES_NULL(function, ...)                                                  \
  FAILS(function(__VA_ARGS__, &error), TENSORHOP_INVALID_ARGUMENT, #function ": `"); \
  CHECK(strstr(error.text, "` is null") != NULL)

static void every_function_refuses_a_null_handle_or_name(void) {
  void* scratch = malloc(256);
  REFUSES_NULL(tensorhop_pool_open_or_create, NULL, NULL, SOME(tensorhop_pool*));
  REFUSES_NULL(tensorhop_pool_open, NULL, 0, SOME(tensorhop_pool*));
  REFUSES_NULL(tensorhop_pool_address, NULL, SOME(char), 0);
  REFUSES_NULL(tensorhop_pool_describe, NULL, SOME(tensorhop_pool_info));
  REFUSES_NULL(tensorhop_tensor_create, NULL, "a", 0, NULL, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_from_strings, NULL, "a", NULL, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_describe, NULL, SOME(tensorhop_tensor_info));
  REFUSES_NULL(tensorhop_tensor_data, NULL, 0, SOME(const void*), SOME(size_t));
  REFUSES_NULL(tensorhop_tensor_writable_data, NULL, 0, SOME(void*), SOME(size_t));
  REFUSES_NULL(tensorhop_tensor_string_at, NULL, 0, SOME(tensorhop_text));
  REFUSES_NULL(tensorhop_tensor_share, NULL, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_share_writable, NULL, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_slice, NULL, 0, 0, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_reshape, NULL, NULL, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_clone, NULL, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_make_writable, NULL);
  REFUSES_NULL(tensorhop_tensor_to_dlpack, NULL, SOME(struct DLManagedTensor*));
  REFUSES_NULL(tensorhop_tensor_to_dlpack_versioned, NULL, SOME(struct DLManagedTensorVersioned*));
  REFUSES_NULL(tensorhop_tensor_from_dlpack, NULL, "a", NULL, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_tensor_from_dlpack_versioned, NULL, "a", NULL, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_bundle_add, NULL, "a", NULL);
  REFUSES_NULL(tensorhop_bundle_size, NULL, SOME(size_t));
  REFUSES_NULL(tensorhop_bundle_find, NULL, "a", SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_bundle_at, NULL, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_bundle_make_writable, NULL);
  REFUSES_NULL(tensorhop_producer_open, NULL, "a", TENSORHOP_TENSORS, NULL,
               SOME(tensorhop_sender*));
  REFUSES_NULL(tensorhop_consumer_open, NULL, "a", TENSORHOP_TENSORS, NULL,
               SOME(tensorhop_receiver*));
  REFUSES_NULL(tensorhop_broadcaster_open, NULL, "a", TENSORHOP_TENSORS, NULL,
               SOME(tensorhop_sender*));
  REFUSES_NULL(tensorhop_subscriber_open, NULL, "a", TENSORHOP_TENSORS, NULL,
               SOME(tensorhop_receiver*));
  REFUSES_NULL(tensorhop_send_tensor, NULL, NULL, 0);
  REFUSES_NULL(tensorhop_send_bundle, NULL, NULL, 0);
  REFUSES_NULL(tensorhop_receive_tensor, NULL, 0, SOME(tensorhop_tensor*));
  REFUSES_NULL(tensorhop_receive_bundle, NULL, 0, SOME(tensorhop_bundle*));
  REFUSES_NULL(tensorhop_sender_close, NULL);
  REFUSES_NULL(tensorhop_sender_wait_for_subscribers, NULL, 0, 0);
  REFUSES_NULL(tensorhop_sender_expect_replacement, NULL);
  REFUSES_NULL(tensorhop_receiver_expect_replacement, NULL);
  REFUSES_NULL(tensorhop_receiver_missed, NULL, SOME(uint64_t));
  REFUSES_NULL(tensorhop_client_open, NULL, "a", SOME(tensorhop_client*));
  REFUSES_NULL(tensorhop_client_submit, NULL, NULL, NULL, SOME(tensorhop_future*));
  REFUSES_NULL(tensorhop_client_stream, NULL, NULL, NULL, SOME(tensorhop_stream*));
  REFUSES_NULL(tensorhop_future_get, NULL, 0, SOME(tensorhop_bundle*));
  REFUSES_NULL(tensorhop_stream_receive, NULL, 0, SOME(tensorhop_bundle*));
  REFUSES_NULL(tensorhop_future_cancel, NULL);
  REFUSES_NULL(tensorhop_stream_cancel, NULL);
  REFUSES_NULL(tensorhop_server_open, NULL, "a", NULL, SOME(tensorhop_server*));
  REFUSES_NULL(tensorhop_server_accept, NULL, 0, SOME(tensorhop_call*), SOME(tensorhop_bundle*));
  REFUSES_NULL(tensorhop_call_describe, NULL, SOME(tensorhop_call_info));
  REFUSES_NULL(tensorhop_call_parameter, NULL, "a", 0, SOME(tensorhop_parameter));
  REFUSES_NULL(tensorhop_call_reply, NULL, NULL);
  REFUSES_NULL(tensorhop_call_fail, NULL, 0, "a");
  REFUSES_NULL(tensorhop_call_write, NULL, NULL, 0);
  REFUSES_NULL(tensorhop_call_finish, NULL);
  REFUSES_NULL(tensorhop_wait_set_create, NULL, SOME(tensorhop_wait_set*));
  REFUSES_NULL(tensorhop_wait_set_add, NULL, NULL, 0);
  REFUSES_NULL(tensorhop_wait_set_remove, NULL, 0);
  REFUSES_NULL(tensorhop_wait_set_wait, NULL, 0, SOME(uint64_t), 1, SOME(size_t));
  REFUSES_NULL(tensorhop_wait_set_fd, NULL, SOME(int));
  free(scratch);
}

static void a_failure_needs_no_error_and_clears_its_result(void) {
  tensorhop_pool* other = pool;
  CHECK(tensorhop_pool_open(NULL, 0, &other, NULL) == TENSORHOP_INVALID_ARGUMENT && other == NULL);
  REFUSES_NULL(tensorhop_pool_create, NULL, NULL, NULL);
  REFUSES_NULL(tensorhop_pool_inherit, NULL);
  REFUSES_NULL(tensorhop_bundle_create, NULL);
  FAILS(tensorhop_pool_inherit(&other, &error), TENSORHOP_NOT_FOUND, "Workers");
  OK(tensorhop_tensor_free(NULL));
  CHECK(tensorhop_abi_version() == TENSORHOP_ABI_VERSION);
}

static void a_handle_of_another_kind_is_named_and_left_alone(void) {
  void* tensor = number(1);
  uint64_t other = 0;
  size_t size;
  FAILS(tensorhop_bundle_size(tensor, &size, &error), TENSORHOP_INVALID_ARGUMENT,
        "`bundle` is a tensorhop_tensor. Give it a tensorhop_bundle.");
  FAILS(tensorhop_bundle_size((void*)&other, &size, &error), TENSORHOP_INVALID_ARGUMENT,
        "not a handle");
  CHECK(tensorhop_bundle_free(tensor) == TENSORHOP_INVALID_ARGUMENT);
  CHECK(take_number(tensor) == 1);
}

static void a_number_that_makes_no_sense_is_refused(void) {
  const int64_t ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  tensorhop_tensor* tensor;
  tensorhop_sender* sender;
  char small[2];
  FAILS(tensorhop_tensor_create(pool, "x", 256, ones, 1, &tensor, &error),
        TENSORHOP_INVALID_ARGUMENT, "`dtype` is 256");
  FAILS(tensorhop_tensor_create(pool, "x", TENSORHOP_INT8, ones, 9, &tensor, &error),
        TENSORHOP_LIMIT_EXCEEDED, "at most 8 axes");
  FAILS(tensorhop_tensor_create(pool, "x", TENSORHOP_INT8, (int64_t[]){-1}, 1, &tensor, &error),
        TENSORHOP_INVALID_ARGUMENT, "-1");
  REFUSES_NULL(tensorhop_tensor_create, pool, "x", TENSORHOP_INT8, NULL, 1, &tensor);
  REFUSES_NULL(tensorhop_tensor_create, pool, NULL, TENSORHOP_INT8, ones, 1, &tensor);
  REFUSES_NULL(tensorhop_tensor_from_strings, pool, "x", &(tensorhop_text){.size = 1}, 1, &tensor);
  REFUSES_NULL(tensorhop_tensor_from_dlpack, pool, "x", NULL, &tensor);
  FAILS(tensorhop_producer_open(pool, "x", 0, NULL, &sender, &error), TENSORHOP_INVALID_ARGUMENT,
        "TENSORHOP_TENSORS");
  FAILS(tensorhop_pool_address(pool, small, sizeof small, &error), TENSORHOP_INVALID_ARGUMENT,
        "Give a buffer of");
}

int main(void) {
  RUN(every_function_refuses_a_null_handle_or_name);
  RUN(a_failure_needs_no_error_and_clears_its_result);
  RUN(a_handle_of_another_kind_is_named_and_left_alone);
  RUN(a_number_that_makes_no_sense_is_refused);
  return 0;
}
