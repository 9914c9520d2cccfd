// Clients, servers and streams.

#include "harness.h"

static tensorhop_client* client;
static tensorhop_server* server;

static void open_ends(const tensorhop_service_options* options) {
  OK(tensorhop_server_open(pool, "count", options, &server, &error));
  OK(tensorhop_client_open(pool, "count", &client, &error));
}

static void free_ends(void) {
  OK(tensorhop_client_free(client));
  OK(tensorhop_server_free(server));
}

static tensorhop_future* submit(int32_t value, const tensorhop_call_options* options) {
  tensorhop_bundle* request = numbers(value);
  tensorhop_future* future;
  OK(tensorhop_client_submit(client, &request, options, &future, &error));
  CHECK(request == NULL);
  return future;
}

static tensorhop_stream* start_stream(int32_t value, const tensorhop_call_options* options) {
  tensorhop_bundle* request = numbers(value);
  tensorhop_stream* stream;
  OK(tensorhop_client_stream(client, &request, options, &stream, &error));
  return stream;
}

static tensorhop_call* accept_number(int32_t expected) {
  tensorhop_call* call;
  tensorhop_bundle* request;
  OK(tensorhop_server_accept(server, LONG_NS, &call, &request, &error));
  CHECK(take_numbers(request) == expected);
  return call;
}

static tensorhop_call_info info_of(const tensorhop_call* call) {
  tensorhop_call_info info;
  OK(tensorhop_call_describe(call, &info, &error));
  return info;
}

static void a_request_goes_back_as_the_reply_without_a_copy(void) {
  tensorhop_call* call;
  tensorhop_bundle *request, *reply;
  tensorhop_tensor* tensor;
  open_ends(NULL);
  FAILS(tensorhop_server_accept(server, 0, &call, &request, &error), TENSORHOP_NOT_YET, "ran out");
  tensorhop_future* future = submit(1, NULL);
  OK(tensorhop_server_accept(server, 0, &call, &request, &error));
  FAILS(tensorhop_future_get(future, SHORT_NS, &reply, &error), TENSORHOP_NOT_YET, "ran out");
  const tensorhop_call_info info = info_of(call);
  CHECK(info.time_left_ns == TENSORHOP_FOREVER && info.priority == TENSORHOP_NORMAL);
  CHECK(!info.streaming && !info.cancelled && info.parameter_count == 0 && info.trace[0] == 0);
  OK(tensorhop_bundle_at(request, 0, &tensor, &error));
  const void* address = address_of(tensor);
  tensorhop_tensor_free(tensor);
  OK(tensorhop_call_reply(call, &request, &error));
  CHECK(request == NULL);
  OK(tensorhop_future_get(future, 0, &reply, &error));
  OK(tensorhop_bundle_at(reply, 0, &tensor, &error));
  CHECK(address_of(tensor) == address && is_writable(tensor));
  CHECK(take_number(tensor) == 1 && take_numbers(reply) == 1);
  FAILS(tensorhop_future_get(future, 0, &reply, &error), TENSORHOP_INVALID_ARGUMENT, "taken");
  tensorhop_call_free(call);
  tensorhop_future_free(future);
  free_ends();
}

static void a_handler_sees_the_options_of_its_call(void) {
  const tensorhop_parameter parameters[] = {
      {.name = "d", .type = TENSORHOP_STRING, .string = {"a\0b", 3}},
      {.name = "c", .type = TENSORHOP_FLOAT64, .float64 = 0.25},
      {.name = "b", .type = TENSORHOP_INT64, .int64 = INT64_MIN},
      {.name = "a", .type = TENSORHOP_BOOLEAN, .boolean = true}};
  const tensorhop_call_options options = {.timeout_ns = LONG_NS,
                                          .priority = TENSORHOP_HIGH,
                                          .affinity = "user 17",
                                          .trace = "request 9",
                                          .parameters = parameters,
                                          .parameter_count = 4};
  tensorhop_parameter found;
  open_ends(NULL);
  tensorhop_future* future = submit(1, &options);
  tensorhop_call* call = accept_number(1);
  const tensorhop_call_info info = info_of(call);
  CHECK(info.time_left_ns > 1 && info.time_left_ns < LONG_NS && info.priority == TENSORHOP_HIGH);
  CHECK(strcmp(info.trace, "request 9") == 0 && info.parameter_count == 4);
  CHECK(strcmp(info.parameters[0].name, "a") == 0 && info.parameters[0].boolean);
  CHECK(info.parameters[1].int64 == INT64_MIN && info.parameters[2].float64 == 0.25);
  OK(tensorhop_call_parameter(call, "d", TENSORHOP_STRING, &found, &error));
  CHECK(text_is(found.string, "a\0b", 3));
  FAILS(tensorhop_call_parameter(call, "b", TENSORHOP_FLOAT64, &found, &error),
        TENSORHOP_TYPE_MISMATCH, "\"b\" is int64");
  FAILS(tensorhop_call_parameter(call, "e", TENSORHOP_INT64, &found, &error), TENSORHOP_NOT_FOUND,
        "\"e\"");
  tensorhop_future_free(future);
  CHECK(info_of(call).cancelled);
  tensorhop_call_free(call);
  free_ends();
}

static void bad_options_leave_the_request(void) {
  const tensorhop_parameter twice[] = {{.name = "a"}, {.name = "a"}};
  const tensorhop_parameter narrow = {.name = "a", .type = TENSORHOP_INT8};
  const tensorhop_parameter nameless = {.name = NULL};
  const struct {
    tensorhop_call_options options;
    const char* text;
  } cases[] = {{{.priority = 2}, "`priority` is 2"},
               {{.parameter_count = 1}, "`parameters` is null"},
               {{.parameters = twice, .parameter_count = 2}, "two parameters"},
               {{.parameters = &narrow, .parameter_count = 1}, "type` is 1"},
               {{.parameters = &nameless, .parameter_count = 1}, "name` is null"}};
  tensorhop_bundle* request = numbers(1);
  tensorhop_future* future;
  open_ends(NULL);
  for (size_t index = 0; index < sizeof cases / sizeof *cases; ++index) {
    FAILS(tensorhop_client_submit(client, &request, &cases[index].options, &future, &error),
          TENSORHOP_INVALID_ARGUMENT, cases[index].text);
  }
  CHECK(take_numbers(request) == 1);
  free_ends();
}

/// Frees the future.
static void expect_failure(tensorhop_future* future, tensorhop_code code, bool remote,
                           const char* text) {
  tensorhop_bundle* reply;
  FAILS(tensorhop_future_get(future, LONG_NS, &reply, &error), code, text);
  CHECK(reply == NULL && error.remote == remote);
  OK(tensorhop_future_free(future));
}

static void each_way_to_fail_reaches_the_caller(void) {
  char why[5000] = "cause ";
  for (size_t at = 6; at < 4900; at += 2) memcpy(why + at, "\xc3\xa9", 2);
  memcpy(why + 4900, " remedy", 8);
  open_ends(NULL);
  tensorhop_future* future = submit(1, NULL);
  tensorhop_call* call = accept_number(1);
  FAILS(tensorhop_call_fail(call, TENSORHOP_OK, why, &error), TENSORHOP_INVALID_ARGUMENT,
        "1 to 16");
  OK(tensorhop_call_fail(call, TENSORHOP_NOT_FOUND, why, &error));
  tensorhop_call_free(call);
  expect_failure(future, TENSORHOP_NOT_FOUND, true, "\xc3\xa9 ... \xc3\xa9");
  CHECK(strstr(error.text, "cause ") != NULL && strstr(error.text, " remedy") != NULL);

  future = submit(2, NULL);
  tensorhop_call_free(accept_number(2));
  expect_failure(future, TENSORHOP_REMOTE, true, "without an answer");
  future = submit(3, NULL);
  OK(tensorhop_future_cancel(future, &error));
  expect_failure(future, TENSORHOP_CANCELLED, false, "cancelled");
  future = submit(4, &(tensorhop_call_options){.timeout_ns = SHORT_NS});
  expect_failure(future, TENSORHOP_TIMEOUT, false, "count");
  free_ends();
}

static void a_service_keeps_its_signature_and_its_limit(void) {
  const int64_t any = -1;
  const tensorhop_tensor_spec specs[] = {{"x", &any, 1, TENSORHOP_INT32, false},
                                         {"mask", &any, 1, TENSORHOP_BOOLEAN, true}};
  tensorhop_bundle* empty;
  tensorhop_future* refused;
  open_ends(&(tensorhop_service_options){
      .max_queue = 1, .inputs = specs, .input_count = 2, .outputs = specs, .output_count = 1});
  OK(tensorhop_bundle_create(&empty, &error));
  FAILS(tensorhop_client_submit(client, &empty, NULL, &refused, &error), TENSORHOP_INVALID_ARGUMENT,
        "\"x\"");
  CHECK(empty == NULL && refused == NULL);
  tensorhop_future* future = submit(1, NULL);
  expect_failure(submit(2, NULL), TENSORHOP_OVERLOADED, false, "count");
  tensorhop_call* call = accept_number(1);
  OK(tensorhop_bundle_create(&empty, &error));
  FAILS(tensorhop_call_reply(call, &empty, &error), TENSORHOP_INVALID_ARGUMENT, "\"x\"");
  OK(tensorhop_call_fail(call, TENSORHOP_REMOTE, "still open", &error));
  expect_failure(future, TENSORHOP_REMOTE, true, "still open");
  tensorhop_call_free(call);
  free_ends();
}

static void a_stream_waits_for_its_window_and_ends(void) {
  tensorhop_bundle *first = numbers(1), *second = numbers(2), *item;
  open_ends(NULL);
  tensorhop_stream* stream = start_stream(0, &(tensorhop_call_options){.window = 1});
  tensorhop_call* call = accept_number(0);
  CHECK(info_of(call).streaming);
  FAILS(tensorhop_stream_receive(stream, 0, &item, &error), TENSORHOP_NOT_YET, "ran out");
  OK(tensorhop_call_write(call, &first, 0, &error));
  FAILS(tensorhop_call_write(call, &second, SHORT_NS, &error), TENSORHOP_NOT_YET, "ran out");
  OK(tensorhop_stream_receive(stream, 0, &item, &error));
  CHECK(first == NULL && take_numbers(item) == 1);
  OK(tensorhop_call_write(call, &second, TENSORHOP_FOREVER, &error));
  OK(tensorhop_call_finish(call, &error));
  OK(tensorhop_stream_receive(stream, 0, &item, &error));
  CHECK(take_numbers(item) == 2);
  FAILS(tensorhop_stream_receive(stream, LONG_NS, &item, &error), TENSORHOP_END, "nothing more");
  tensorhop_call_free(call);
  tensorhop_stream_free(stream);

  stream = start_stream(0, NULL);
  call = accept_number(0);
  item = numbers(3);
  OK(tensorhop_stream_cancel(stream, &error));
  FAILS(tensorhop_call_write(call, &item, 0, &error), TENSORHOP_CANCELLED, "has left");
  CHECK(take_numbers(item) == 3);
  tensorhop_call_free(call);
  tensorhop_stream_free(stream);
  free_ends();
}

static void take_two_calls_and_write_one_item(void) {
  OK(tensorhop_server_open(pool, "count", NULL, &server, &error));
  accept_number(1);
  tensorhop_bundle* item = numbers(5);
  OK(tensorhop_call_write(accept_number(2), &item, LONG_NS, &error));
}

static uint64_t ready_key(const tensorhop_wait_set* set) {
  uint64_t keys[3];
  size_t count;
  OK(tensorhop_wait_set_wait(set, LONG_NS, keys, 3, &count, &error));
  CHECK(count == 1);
  return keys[0];
}

static void a_killed_server_ends_its_stream_and_its_call_is_retried(void) {
  tensorhop_wait_set* set;
  tensorhop_bundle* item;
  const pid_t child = start_child(take_two_calls_and_write_one_item);
  OK(tensorhop_client_open(pool, "count", &client, &error));
  tensorhop_future* future = submit(1, &(tensorhop_call_options){.retries = 1});
  tensorhop_stream* stream = start_stream(2, NULL);
  OK(tensorhop_wait_set_create(pool, &set, &error));
  OK(tensorhop_wait_set_add(set, future, 1, &error));
  OK(tensorhop_wait_set_add(set, stream, 2, &error));
  CHECK(ready_key(set) == 2);

  OK(tensorhop_server_open(pool, "count", NULL, &server, &error));
  kill_child(child);
  OK(tensorhop_stream_receive(stream, LONG_NS, &item, &error));
  CHECK(take_numbers(item) == 5);
  FAILS(tensorhop_stream_receive(stream, LONG_NS, &item, &error), TENSORHOP_PEER_LOST, "count");
  tensorhop_stream_free(stream);

  OK(tensorhop_wait_set_add(set, server, 3, &error));
  CHECK(ready_key(set) == 3);
  tensorhop_call* call = accept_number(1);
  item = numbers(6);
  OK(tensorhop_call_reply(call, &item, &error));
  CHECK(ready_key(set) == 1);
  OK(tensorhop_future_get(future, 0, &item, &error));
  CHECK(take_numbers(item) == 6);
  tensorhop_call_free(call);
  tensorhop_future_free(future);
  tensorhop_wait_set_free(set);
  free_ends();
}

int main(void) {
  RUN(a_request_goes_back_as_the_reply_without_a_copy);
  RUN(a_handler_sees_the_options_of_its_call);
  RUN(bad_options_leave_the_request);
  RUN(each_way_to_fail_reaches_the_caller);
  RUN(a_service_keeps_its_signature_and_its_limit);
  RUN(a_stream_waits_for_its_window_and_ends);
  RUN(a_killed_server_ends_its_stream_and_its_call_is_retried);
  return 0;
}
