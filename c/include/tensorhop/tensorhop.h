/// The C interface of tensorhop, for C99, any C++, and languages that can call C. Link it with
/// libtensorhop_c. Each function does what its namesake in C++ does. Three rules hold throughout:
///
/// - A `tensorhop_x*` owns its handle, and must reach `tensorhop_x_free` or be handed over. A
///   `const tensorhop_x*` borrows it for the call. A `tensorhop_x** out` gives a new handle, or
///   null if the function does not succeed. Any other `tensorhop_x**` hands one over: the function
///   sets it to null if it took it, so that freeing it afterwards is always right.
/// - A function returns `TENSORHOP_OK`, or else fills in `error`, which may be null. No other
///   pointer may be null unless its comment says so, or it stands for no elements.
/// - A null pointer to options means the defaults, and so does a member that is zero.
#ifndef TENSORHOP_TENSORHOP_H
#define TENSORHOP_TENSORHOP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// It changes whenever a function or a struct does, and is the number in the library's file name.
#define TENSORHOP_ABI_VERSION 1

// Outcomes

/// The codes from 1 to 16 are those of `Errc`. The negative ones are not failures.
typedef int32_t tensorhop_code;
enum {
  TENSORHOP_END = -2,      ///< The stream has ended cleanly, or the server was asked to stop.
  TENSORHOP_NOT_YET = -1,  ///< The wait ran out, and nothing has changed.
  TENSORHOP_OK = 0,
  TENSORHOP_INVALID_ARGUMENT,
  TENSORHOP_TYPE_MISMATCH,
  TENSORHOP_NOT_FOUND,
  TENSORHOP_ALREADY_EXISTS,
  TENSORHOP_INCOMPATIBLE,
  TENSORHOP_LIMIT_EXCEEDED,
  TENSORHOP_OUT_OF_MEMORY,
  TENSORHOP_STALE_HANDLE,
  TENSORHOP_CORRUPT,
  TENSORHOP_CLOSED,
  TENSORHOP_PEER_LOST,
  TENSORHOP_TIMEOUT,
  TENSORHOP_CANCELLED,
  TENSORHOP_OVERLOADED,
  TENSORHOP_REMOTE,
  TENSORHOP_FORKED,
  TENSORHOP_UNEXPECTED = 100  ///< The C++ runtime failed in a way that has no other code.
};

typedef struct tensorhop_error {
  tensorhop_code code;
  bool remote;      ///< It came from a server's handler.
  char text[2048];  ///< It ends with a zero. A longer text loses its middle.
} tensorhop_error;

/// A `wait_ns` with no limit. Zero or less waits for no peer.
#define TENSORHOP_FOREVER INT64_MAX

/// Any bytes, which need not end with a zero.
typedef struct tensorhop_text {
  const char* data;
  size_t size;
} tensorhop_text;

// Handles. Threads may share one, except a call, and a tensor or bundle that one of them changes.

typedef struct tensorhop_pool tensorhop_pool;
typedef struct tensorhop_tensor tensorhop_tensor;
typedef struct tensorhop_bundle tensorhop_bundle;
typedef struct tensorhop_sender tensorhop_sender;      ///< a producer or a broadcaster
typedef struct tensorhop_receiver tensorhop_receiver;  ///< a consumer or a subscriber
typedef struct tensorhop_client tensorhop_client;
typedef struct tensorhop_future tensorhop_future;
typedef struct tensorhop_stream tensorhop_stream;
typedef struct tensorhop_server tensorhop_server;
typedef struct tensorhop_call tensorhop_call;
typedef struct tensorhop_wait_set tensorhop_wait_set;

#pragma GCC visibility push(default)

/// The `TENSORHOP_ABI_VERSION` of the library that has been loaded.
uint32_t tensorhop_abi_version(void);

/// Handles may be freed in any order. Null is fine, and another kind is an invalid argument.
tensorhop_code tensorhop_pool_free(tensorhop_pool* pool);
tensorhop_code tensorhop_tensor_free(tensorhop_tensor* tensor);
tensorhop_code tensorhop_bundle_free(tensorhop_bundle* bundle);
tensorhop_code tensorhop_sender_free(tensorhop_sender* sender);  ///< It does not close the stream.
tensorhop_code tensorhop_receiver_free(tensorhop_receiver* receiver);
tensorhop_code tensorhop_client_free(tensorhop_client* client);
tensorhop_code tensorhop_future_free(tensorhop_future* future);  ///< It cancels the call.
tensorhop_code tensorhop_stream_free(tensorhop_stream* stream);  ///< It cancels the call.
tensorhop_code tensorhop_server_free(tensorhop_server* server);
tensorhop_code tensorhop_call_free(tensorhop_call* call);  ///< It fails an unanswered call.
tensorhop_code tensorhop_wait_set_free(tensorhop_wait_set* set);

// Pools

typedef struct tensorhop_pool_options {
  size_t capacity;
  int64_t allocate_timeout_ns;
  uint32_t mode;
} tensorhop_pool_options;

typedef struct tensorhop_pool_info {
  size_t capacity, committed_bytes, used_bytes, buffers, participants;
} tensorhop_pool_info;

/// A null `name` makes an unnamed pool.
tensorhop_code tensorhop_pool_create(const char* name, const tensorhop_pool_options* options,
                                     tensorhop_pool** out, tensorhop_error* error);
tensorhop_code tensorhop_pool_open_or_create(const char* name,
                                             const tensorhop_pool_options* options,
                                             tensorhop_pool** out, tensorhop_error* error);
/// Takes a name or an address. A pool that has not appeared in time is `TENSORHOP_NOT_FOUND`.
tensorhop_code tensorhop_pool_open(const char* address, int64_t wait_ns, tensorhop_pool** out,
                                   tensorhop_error* error);
/// Opens the host's pool, in a process that `Workers` started.
tensorhop_code tensorhop_pool_inherit(tensorhop_pool** out, tensorhop_error* error);
/// Writes the address and a zero into a buffer of `size` bytes.
tensorhop_code tensorhop_pool_address(const tensorhop_pool* pool, char* buffer, size_t size,
                                      tensorhop_error* error);
tensorhop_code tensorhop_pool_describe(const tensorhop_pool* pool, tensorhop_pool_info* out,
                                       tensorhop_error* error);

// Tensors. A pointer that one gives out is good until that handle is changed, freed or handed over.

typedef int32_t tensorhop_dtype;
enum {
  TENSORHOP_BOOLEAN,
  TENSORHOP_INT8,
  TENSORHOP_INT16,
  TENSORHOP_INT32,
  TENSORHOP_INT64,
  TENSORHOP_UINT8,
  TENSORHOP_UINT16,
  TENSORHOP_UINT32,
  TENSORHOP_UINT64,
  TENSORHOP_FLOAT8_E4M3FN,
  TENSORHOP_FLOAT8_E5M2,
  TENSORHOP_FLOAT16,
  TENSORHOP_BFLOAT16,
  TENSORHOP_FLOAT32,
  TENSORHOP_FLOAT64,
  TENSORHOP_COMPLEX64,
  TENSORHOP_COMPLEX128,
  TENSORHOP_STRING
};

typedef struct tensorhop_tensor_info {
  tensorhop_text name;
  const int64_t* shape;
  const int64_t* strides;  ///< in elements
  size_t rank;
  size_t size;  ///< the number of elements
  tensorhop_dtype dtype;
  bool contiguous, writable;
} tensorhop_tensor_info;

/// The elements are row-major and uninitialised. It waits for room as the pool's options say.
tensorhop_code tensorhop_tensor_create(const tensorhop_pool* pool, const char* name,
                                       tensorhop_dtype dtype, const int64_t* shape, size_t rank,
                                       tensorhop_tensor** out, tensorhop_error* error);
/// Copies strings into a tensor with one axis.
tensorhop_code tensorhop_tensor_from_strings(const tensorhop_pool* pool, const char* name,
                                             const tensorhop_text* strings, size_t count,
                                             tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_tensor_describe(const tensorhop_tensor* tensor, tensorhop_tensor_info* out,
                                         tensorhop_error* error);
/// The elements of a contiguous tensor of that dtype, and their number. `count` may be null.
tensorhop_code tensorhop_tensor_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                     const void** data, size_t* count, tensorhop_error* error);
/// The same for writing, which a read-only tensor refuses.
tensorhop_code tensorhop_tensor_writable_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                              void** data, size_t* count, tensorhop_error* error);
tensorhop_code tensorhop_tensor_string_at(const tensorhop_tensor* tensor, size_t index,
                                          tensorhop_text* out, tensorhop_error* error);
/// Another handle to the same bytes. If one is sent and the other kept, both become read-only.
tensorhop_code tensorhop_tensor_share(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error);
/// The same, but every holder may write, and the program orders the writes.
tensorhop_code tensorhop_tensor_share_writable(const tensorhop_tensor* tensor,
                                               tensorhop_tensor** out, tensorhop_error* error);
/// These two give views, which share the bytes.
tensorhop_code tensorhop_tensor_slice(const tensorhop_tensor* tensor, size_t axis, int64_t begin,
                                      int64_t end, tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_tensor_reshape(const tensorhop_tensor* tensor, const int64_t* shape,
                                        size_t rank, tensorhop_tensor** out,
                                        tensorhop_error* error);
/// A writable, contiguous copy.
tensorhop_code tensorhop_tensor_clone(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error);
/// It copies only if somebody else holds the bytes.
tensorhop_code tensorhop_tensor_make_writable(tensorhop_tensor* tensor, tensorhop_error* error);

// DLPack. The versioned pair is `TENSORHOP_INCOMPATIBLE` in a library built with a dlpack.h of 0.x.

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/// Shares the bytes until the export's `deleter` is called. Only a versioned one can be read-only.
tensorhop_code tensorhop_tensor_to_dlpack(const tensorhop_tensor* tensor,
                                          struct DLManagedTensor** out, tensorhop_error* error);
tensorhop_code tensorhop_tensor_to_dlpack_versioned(const tensorhop_tensor* tensor,
                                                    struct DLManagedTensorVersioned** out,
                                                    tensorhop_error* error);
/// A view if the elements lie in the pool, and otherwise a copy. `source` stays the caller's, who
/// may call its `deleter` at once.
tensorhop_code tensorhop_tensor_from_dlpack(const tensorhop_pool* pool, const char* name,
                                            const struct DLManagedTensor* source,
                                            tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_tensor_from_dlpack_versioned(const tensorhop_pool* pool, const char* name,
                                                      const struct DLManagedTensorVersioned* source,
                                                      tensorhop_tensor** out,
                                                      tensorhop_error* error);

// Bundles, which are lists of tensors with different names

tensorhop_code tensorhop_bundle_create(tensorhop_bundle** out, tensorhop_error* error);
/// Takes the tensor if it succeeds. A null `name` keeps the tensor's own.
tensorhop_code tensorhop_bundle_add(tensorhop_bundle* bundle, const char* name,
                                    tensorhop_tensor** tensor, tensorhop_error* error);
tensorhop_code tensorhop_bundle_size(const tensorhop_bundle* bundle, size_t* out,
                                     tensorhop_error* error);
/// These two share a tensor with the bundle. Free it before the bundle is sent, or the receiver
/// gets it read-only.
tensorhop_code tensorhop_bundle_find(const tensorhop_bundle* bundle, const char* name,
                                     tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_bundle_at(const tensorhop_bundle* bundle, size_t index,
                                   tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_bundle_make_writable(tensorhop_bundle* bundle, tensorhop_error* error);

// Channels and broadcasts

/// What a channel or a topic carries: `Tensor` or `Bundle` in C++ and Python.
typedef int32_t tensorhop_message_type;
enum { TENSORHOP_TENSORS = 1, TENSORHOP_BUNDLES };

typedef struct tensorhop_channel_options {
  size_t depth, producers;
  bool temporary;
} tensorhop_channel_options;

typedef struct tensorhop_broadcast_options {
  size_t history, broadcasters;
} tensorhop_broadcast_options;

typedef struct tensorhop_subscribe_options {
  size_t depth;
  bool drop_oldest;  ///< A full queue loses its oldest message, and does not make a send wait.
} tensorhop_subscribe_options;

tensorhop_code tensorhop_producer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_sender** out, tensorhop_error* error);
tensorhop_code tensorhop_consumer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_receiver** out, tensorhop_error* error);
tensorhop_code tensorhop_broadcaster_open(const tensorhop_pool* pool, const char* topic,
                                          tensorhop_message_type type,
                                          const tensorhop_broadcast_options* options,
                                          tensorhop_sender** out, tensorhop_error* error);
tensorhop_code tensorhop_subscriber_open(const tensorhop_pool* pool, const char* topic,
                                         tensorhop_message_type type,
                                         const tensorhop_subscribe_options* options,
                                         tensorhop_receiver** out, tensorhop_error* error);
/// These two take the message if they succeed.
tensorhop_code tensorhop_send_tensor(const tensorhop_sender* sender, tensorhop_tensor** tensor,
                                     int64_t wait_ns, tensorhop_error* error);
tensorhop_code tensorhop_send_bundle(const tensorhop_sender* sender, tensorhop_bundle** bundle,
                                     int64_t wait_ns, tensorhop_error* error);
tensorhop_code tensorhop_receive_tensor(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_tensor** out, tensorhop_error* error);
tensorhop_code tensorhop_receive_bundle(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error);
/// Only this ends a stream. Without it, receivers get `TENSORHOP_PEER_LOST`.
tensorhop_code tensorhop_sender_close(const tensorhop_sender* sender, tensorhop_error* error);
/// It is for a broadcaster.
tensorhop_code tensorhop_sender_wait_for_subscribers(const tensorhop_sender* sender, size_t count,
                                                     int64_t wait_ns, tensorhop_error* error);
/// After `TENSORHOP_PEER_LOST`, these two make the endpoint wait for another peer.
tensorhop_code tensorhop_sender_expect_replacement(const tensorhop_sender* sender,
                                                   tensorhop_error* error);
tensorhop_code tensorhop_receiver_expect_replacement(const tensorhop_receiver* receiver,
                                                     tensorhop_error* error);
/// How many messages have been dropped for a subscriber. A consumer misses none.
tensorhop_code tensorhop_receiver_missed(const tensorhop_receiver* receiver, uint64_t* out,
                                         tensorhop_error* error);

// Calls. Requests and replies are bundles, as in `Client<Bundle, Bundle>`.

enum { TENSORHOP_LOW = -1, TENSORHOP_NORMAL, TENSORHOP_HIGH };

typedef struct tensorhop_parameter {
  const char* name;
  tensorhop_dtype type;  ///< `TENSORHOP_BOOLEAN`, `_INT64`, `_FLOAT64` or `_STRING`
  bool boolean;          ///< `type` says which of these four holds the value.
  int64_t int64;
  double float64;
  tensorhop_text string;
} tensorhop_parameter;

typedef struct tensorhop_call_options {
  int64_t timeout_ns;  ///< from submission to the reply or a stream's end; zero is no limit
  size_t retries, window;
  int32_t priority;
  const char* affinity;  ///< Calls with one text go to one server. It may be null.
  const char* trace;     ///< It may be null.
  const tensorhop_parameter* parameters;
  size_t parameter_count;
} tensorhop_call_options;

tensorhop_code tensorhop_client_open(const tensorhop_pool* pool, const char* service,
                                     tensorhop_client** out, tensorhop_error* error);
/// These two do not wait for a server. They take the request even if the service then refuses it.
tensorhop_code tensorhop_client_submit(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_future** out, tensorhop_error* error);
tensorhop_code tensorhop_client_stream(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_stream** out, tensorhop_error* error);
/// Gives the reply, once, or the call's error. `TENSORHOP_NOT_YET` leaves the call running.
tensorhop_code tensorhop_future_get(const tensorhop_future* future, int64_t wait_ns,
                                    tensorhop_bundle** out, tensorhop_error* error);
/// Gives each item, and then the call's error if it has one, and then `TENSORHOP_END`.
tensorhop_code tensorhop_stream_receive(const tensorhop_stream* stream, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error);
/// These two also end another thread's wait.
tensorhop_code tensorhop_future_cancel(const tensorhop_future* future, tensorhop_error* error);
tensorhop_code tensorhop_stream_cancel(const tensorhop_stream* stream, tensorhop_error* error);

// Servers

typedef struct tensorhop_tensor_spec {
  const char* name;
  const int64_t* shape;  ///< An extent of -1 allows any.
  size_t rank;
  tensorhop_dtype dtype;
  bool optional;
} tensorhop_tensor_spec;

typedef struct tensorhop_service_options {
  size_t max_queue;
  const tensorhop_tensor_spec* inputs;
  size_t input_count;
  const tensorhop_tensor_spec* outputs;
  size_t output_count;
  bool streams;
} tensorhop_service_options;

/// Its pointers are good until the call is freed.
typedef struct tensorhop_call_info {
  int64_t time_left_ns;  ///< at least 1, or `TENSORHOP_FOREVER`
  const char* trace;
  const tensorhop_parameter* parameters;  ///< in the order of their names
  size_t parameter_count;
  int32_t priority;
  bool streaming;  ///< The caller takes any number of replies.
  bool cancelled;  ///< The caller has cancelled, run out of time or died.
} tensorhop_call_info;

tensorhop_code tensorhop_server_open(const tensorhop_pool* pool, const char* service,
                                     const tensorhop_service_options* options,
                                     tensorhop_server** out, tensorhop_error* error);
/// Gives a call and its request, and both are the server's to free. It is `TENSORHOP_END` once
/// `Workers` has asked this worker to stop.
tensorhop_code tensorhop_server_accept(const tensorhop_server* server, int64_t wait_ns,
                                       tensorhop_call** out_call, tensorhop_bundle** out_request,
                                       tensorhop_error* error);
tensorhop_code tensorhop_call_describe(const tensorhop_call* call, tensorhop_call_info* out,
                                       tensorhop_error* error);
/// A parameter that is missing is `TENSORHOP_NOT_FOUND`, and one of another type a mismatch.
tensorhop_code tensorhop_call_parameter(const tensorhop_call* call, const char* name,
                                        tensorhop_dtype type, tensorhop_parameter* out,
                                        tensorhop_error* error);
/// Ends the call. If the service refuses the reply, that has been taken and the call is still open.
tensorhop_code tensorhop_call_reply(const tensorhop_call* call, tensorhop_bundle** reply,
                                    tensorhop_error* error);
/// Ends the call with an error, whose code is from 1 to 16.
tensorhop_code tensorhop_call_fail(const tensorhop_call* call, tensorhop_code code, const char* why,
                                   tensorhop_error* error);
/// Adds an item to a stream, and takes it if it succeeds. It waits while the window is full.
tensorhop_code tensorhop_call_write(const tensorhop_call* call, tensorhop_bundle** item,
                                    int64_t wait_ns, tensorhop_error* error);
/// Ends a stream.
tensorhop_code tensorhop_call_finish(const tensorhop_call* call, tensorhop_error* error);

// Wait sets

tensorhop_code tensorhop_wait_set_create(const tensorhop_pool* pool, tensorhop_wait_set** out,
                                         tensorhop_error* error);
/// `source` is a sender, receiver, server, future or stream. It leaves the set when it is freed.
tensorhop_code tensorhop_wait_set_add(const tensorhop_wait_set* set, const void* source,
                                      uint64_t key, tensorhop_error* error);
tensorhop_code tensorhop_wait_set_remove(const tensorhop_wait_set* set, uint64_t key,
                                         tensorhop_error* error);
/// Gives the keys of up to `capacity` ready sources. If more are ready, they take turns.
tensorhop_code tensorhop_wait_set_wait(const tensorhop_wait_set* set, int64_t wait_ns,
                                       uint64_t* keys, size_t capacity, size_t* count,
                                       tensorhop_error* error);
/// A descriptor that is readable while a key may be ready. Answer it with a wait of zero, and never
/// read or close it.
tensorhop_code tensorhop_wait_set_fd(const tensorhop_wait_set* set, int* out,
                                     tensorhop_error* error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
