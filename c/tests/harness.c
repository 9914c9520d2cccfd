#include "harness.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

tensorhop_pool* pool;
tensorhop_error error;

void check(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: FAILED: %s\nThe last error: %d %s\n", file, line, what, error.code,
          error.text);
  _exit(1);
}

bool failed_with(tensorhop_code code, tensorhop_code expected, const char* text) {
  if (code != expected || error.code != expected || strstr(error.text, text) == NULL) return false;
  error.code = TENSORHOP_OK;  // The next check must not pass on this error.
  return true;
}

void run(void (*test)(void), const char* name) {
  const tensorhop_pool_options options = {.capacity = 1 << 20, .allocate_timeout_ns = LONG_NS};
  tensorhop_pool_info info;
  printf("%s\n", name);
  fflush(stdout);
  alarm(60);
  OK(tensorhop_pool_create(NULL, &options, &pool, &error));
  test();
  OK(tensorhop_pool_describe(pool, &info, &error));
  CHECK(info.used_bytes == 0 && info.buffers == 0 && info.participants == 1);
  OK(tensorhop_pool_free(pool));
  pool = NULL;
}

pid_t start_child(void (*body)(void)) {
  char address[256];
  OK(tensorhop_pool_address(pool, address, sizeof address, &error));
  const pid_t parent = getpid();
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child != 0) return child;
  CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
  OK(tensorhop_pool_open(address, 0, &pool, &error));
  body();
  for (;;) pause();
}

void kill_child(pid_t child) {
  int status = 0;
  CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

tensorhop_tensor* number(int32_t value) {
  tensorhop_tensor* tensor;
  void* data;
  OK(tensorhop_tensor_create(pool, "x", TENSORHOP_INT32, (int64_t[]){1}, 1, &tensor, &error));
  OK(tensorhop_tensor_writable_data(tensor, TENSORHOP_INT32, &data, NULL, &error));
  *(int32_t*)data = value;
  return tensor;
}

tensorhop_bundle* numbers(int32_t value) {
  tensorhop_bundle* bundle;
  tensorhop_tensor* tensor = number(value);
  OK(tensorhop_bundle_create(&bundle, &error));
  OK(tensorhop_bundle_add(bundle, NULL, &tensor, &error));
  return bundle;
}

const void* address_of(const tensorhop_tensor* tensor) {
  const void* data;
  OK(tensorhop_tensor_data(tensor, TENSORHOP_INT32, &data, NULL, &error));
  return data;
}

int32_t value_of(const tensorhop_tensor* tensor) { return *(const int32_t*)address_of(tensor); }

int32_t take_number(tensorhop_tensor* tensor) {
  const int32_t value = value_of(tensor);
  OK(tensorhop_tensor_free(tensor));
  return value;
}

int32_t take_numbers(tensorhop_bundle* bundle) {
  tensorhop_tensor* tensor;
  OK(tensorhop_bundle_find(bundle, "x", &tensor, &error));
  OK(tensorhop_bundle_free(bundle));
  return take_number(tensor);
}

bool is_writable(const tensorhop_tensor* tensor) {
  tensorhop_tensor_info info;
  OK(tensorhop_tensor_describe(tensor, &info, &error));
  return info.writable;
}

bool text_is(tensorhop_text text, const char* bytes, size_t size) {
  return text.size == size && memcmp(text.data, bytes, size) == 0;
}
