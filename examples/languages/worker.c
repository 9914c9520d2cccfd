// Answers each call to "scale" with y = x * factor. The host starts this program.

#include <stdio.h>
#include <tensorhop/tensorhop.h>

static tensorhop_code answer(const tensorhop_pool* pool, const tensorhop_call* call,
                             const tensorhop_bundle* request, tensorhop_error* error) {
  tensorhop_tensor *x = NULL, *y = NULL;
  tensorhop_bundle* reply = NULL;
  tensorhop_parameter factor;
  tensorhop_tensor_info info;
  const void* in = NULL;
  void* out = NULL;

  const bool ready =
      !tensorhop_call_parameter(call, "factor", TENSORHOP_FLOAT64, &factor, error) &&
      !tensorhop_bundle_find(request, "x", &x, error) &&
      !tensorhop_tensor_describe(x, &info, error) &&
      !tensorhop_tensor_data(x, TENSORHOP_FLOAT32, &in, NULL, error) &&
      !tensorhop_tensor_create(pool, "y", TENSORHOP_FLOAT32, info.shape, info.rank, &y, error) &&
      !tensorhop_tensor_writable_data(y, TENSORHOP_FLOAT32, &out, NULL, error);
  for (size_t i = 0; ready && i < info.size; ++i) {
    ((float*)out)[i] = ((const float*)in)[i] * (float)factor.float64;
  }
  const bool answered = ready && !tensorhop_bundle_create(&reply, error) &&
                        !tensorhop_bundle_add(reply, NULL, &y, error) &&
                        !tensorhop_call_reply(call, &reply, error);

  tensorhop_tensor_free(x);
  tensorhop_tensor_free(y);  // These two are null if they were handed over.
  tensorhop_bundle_free(reply);
  return answered ? TENSORHOP_OK : error->code;
}

int main(void) {
  tensorhop_error error;
  tensorhop_pool* pool = NULL;
  tensorhop_server* server = NULL;
  tensorhop_call* call = NULL;
  tensorhop_bundle* request = NULL;

  if (!tensorhop_pool_inherit(&pool, &error) &&
      !tensorhop_server_open(pool, "scale", NULL, &server, &error)) {
    while (!tensorhop_server_accept(server, TENSORHOP_FOREVER, &call, &request, &error)) {
      if (answer(pool, call, request, &error)) {
        tensorhop_call_fail(call, error.code, error.text, NULL);
      }
      tensorhop_bundle_free(request);
      tensorhop_call_free(call);
    }
  }
  tensorhop_server_free(server);
  tensorhop_pool_free(pool);
  if (error.code == TENSORHOP_END) return 0;
  fprintf(stderr, "worker: %s\n", error.text);
  return 1;
}
