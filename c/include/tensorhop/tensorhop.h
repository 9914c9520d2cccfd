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

// Outcomes

/// What a function returns. The codes from 1 to 16 are those of `Errc` in C++, and the negative
/// ones are not failures.
typedef int32_t tensorhop_code;
enum {
  TENSORHOP_END = -2,          ///< The stream has ended cleanly, or the server was asked to stop.
  TENSORHOP_NOT_YET = -1,      ///< The wait ran out, and nothing has changed.
  TENSORHOP_OK = 0,            ///< The function succeeded.
  TENSORHOP_INVALID_ARGUMENT,  ///< An argument makes no sense, or the tensor is read-only.
  TENSORHOP_TYPE_MISMATCH,     ///< The dtype or the message type is not the one in use.
  TENSORHOP_NOT_FOUND,         ///< There is no such pool, tensor or parameter.
  TENSORHOP_ALREADY_EXISTS,    ///< A live pool or a foreign file has that name.
  TENSORHOP_INCOMPATIBLE,      ///< Versions, permissions or options disagree.
  TENSORHOP_LIMIT_EXCEEDED,    ///< A limit of the library or of the system was reached.
  TENSORHOP_OUT_OF_MEMORY,     ///< The pool, its folder or the system has no room.
  TENSORHOP_STALE_HANDLE,      ///< Nobody holds that buffer any more.
  TENSORHOP_CORRUPT,           ///< Shared memory failed a check.
  TENSORHOP_CLOSED,            ///< The sender is closed, its stream has ended, or the name is gone.
  TENSORHOP_PEER_LOST,         ///< The other end died or left.
  TENSORHOP_TIMEOUT,           ///< A call ran out of time, or a stopped process holds a lock.
  TENSORHOP_CANCELLED,         ///< The call was cancelled.
  TENSORHOP_OVERLOADED,        ///< The service's queue is full, or a server had no room.
  TENSORHOP_REMOTE,            ///< A handler failed with no other code, or dropped the call.
  TENSORHOP_FORKED,            ///< The handle was inherited through `fork`.
  TENSORHOP_UNEXPECTED = 100   ///< The C++ runtime failed in a way that has no other code.
};

/// Why a function did not succeed.
typedef struct tensorhop_error {
  tensorhop_code code;  ///< What the function returned.
  bool remote;          ///< It came from a server's handler.
  char text[2048];      ///< It ends with a zero. A longer text loses its middle.
} tensorhop_error;

/// A `wait_ns` with no limit. Zero or less waits for no peer.
#define TENSORHOP_FOREVER INT64_MAX

/// Any bytes, which need not end with a zero.
typedef struct tensorhop_text {
  const char* data;  ///< The first byte.
  size_t size;       ///< The number of bytes.
} tensorhop_text;

// Handles. Threads may share one, except a call, and a tensor or bundle that one of them changes.
// They may be freed in any order. Freeing null is fine, and another kind is an invalid argument.

typedef struct tensorhop_pool tensorhop_pool;          ///< Memory that several processes share.
typedef struct tensorhop_tensor tensorhop_tensor;      ///< A name, a dtype and a shape over bytes.
typedef struct tensorhop_bundle tensorhop_bundle;      ///< Tensors with different names, in order.
typedef struct tensorhop_sender tensorhop_sender;      ///< A producer or a broadcaster.
typedef struct tensorhop_receiver tensorhop_receiver;  ///< A consumer or a subscriber.
typedef struct tensorhop_client tensorhop_client;      ///< It calls a service.
typedef struct tensorhop_future tensorhop_future;      ///< The reply to come.
typedef struct tensorhop_stream tensorhop_stream;      ///< The replies to a streamed call.
typedef struct tensorhop_server tensorhop_server;      ///< It answers the calls to a service.
typedef struct tensorhop_call tensorhop_call;          ///< A call that a server has accepted.
typedef struct tensorhop_wait_set tensorhop_wait_set;  ///< It waits for any of many sources.

#pragma GCC visibility push(default)

/// Lets go of the pool. What was made from it keeps it for as long as that lasts.
tensorhop_code tensorhop_pool_free(tensorhop_pool* pool);
/// Lets go of the tensor. Its last holder releases the bytes.
tensorhop_code tensorhop_tensor_free(tensorhop_tensor* tensor);
/// Lets go of the bundle and its tensors.
tensorhop_code tensorhop_bundle_free(tensorhop_bundle* bundle);
/// Leaves the channel or topic. It does not close the stream.
tensorhop_code tensorhop_sender_free(tensorhop_sender* sender);
/// Leaves the channel or topic. A channel keeps what is queued.
tensorhop_code tensorhop_receiver_free(tensorhop_receiver* receiver);
/// Frees the client. Its futures and streams go on.
tensorhop_code tensorhop_client_free(tensorhop_client* client);
/// Frees the future, which cancels the call.
tensorhop_code tensorhop_future_free(tensorhop_future* future);
/// Frees the stream, which cancels the call.
tensorhop_code tensorhop_stream_free(tensorhop_stream* stream);
/// Frees the server. The calls that it has accepted can still be answered.
tensorhop_code tensorhop_server_free(tensorhop_server* server);
/// Frees the call, and fails it with `TENSORHOP_REMOTE` if it is unanswered.
tensorhop_code tensorhop_call_free(tensorhop_call* call);
/// Frees the set. Its sources stay open.
tensorhop_code tensorhop_wait_set_free(tensorhop_wait_set* set);

// Pools

/// The options of a pool, which its creator chooses for all.
typedef struct tensorhop_pool_options {
  size_t capacity;              ///< The bytes for tensors. The default is half of the memory.
  int64_t allocate_timeout_ns;  ///< How long to wait for room or a lock. The default is 10 s.
  uint32_t mode;                ///< The permissions of its file. The default is 0600.
} tensorhop_pool_options;

/// A pool's figures, for all its processes together.
typedef struct tensorhop_pool_info {
  size_t capacity;         ///< The bytes that buffers may take.
  size_t committed_bytes;  ///< The memory that it takes, its own tables too.
  size_t used_bytes;       ///< Bytes held, queued or published, each buffer rounded up to 256.
  size_t buffers;          ///< The buffers that make up `used_bytes`.
  size_t participants;     ///< Its live attachments.
} tensorhop_pool_info;

/// Creates a pool. A name is a file in /dev/shm, or a path if it starts with a slash. A null `name`
/// makes an unnamed pool.
tensorhop_code tensorhop_pool_create(const char* name, const tensorhop_pool_options* options,
                                     tensorhop_pool** out, tensorhop_error* error);
/// Opens the pool of that name, or creates it if none is alive, so either side may start first.
tensorhop_code tensorhop_pool_open_or_create(const char* name,
                                             const tensorhop_pool_options* options,
                                             tensorhop_pool** out, tensorhop_error* error);
/// Opens a pool by its name or address. One that has not appeared in time is `TENSORHOP_NOT_FOUND`.
tensorhop_code tensorhop_pool_open(const char* address, int64_t wait_ns, tensorhop_pool** out,
                                   tensorhop_error* error);
/// Opens the host's pool, in a process that `Workers` started.
tensorhop_code tensorhop_pool_inherit(tensorhop_pool** out, tensorhop_error* error);
/// Writes what `tensorhop_pool_open` takes, and a zero, into a buffer of `size` bytes. A buffer
/// that is too small is an invalid argument.
tensorhop_code tensorhop_pool_address(const tensorhop_pool* pool, char* buffer, size_t size,
                                      tensorhop_error* error);
/// Gives the pool's figures, after reclaiming what dead processes held.
tensorhop_code tensorhop_pool_describe(const tensorhop_pool* pool, tensorhop_pool_info* out,
                                       tensorhop_error* error);

// Tensors. A pointer that one gives out is good until that handle is changed, freed or handed over.

/// The type of a tensor's elements.
typedef int32_t tensorhop_dtype;
enum {
  TENSORHOP_BOOLEAN,        ///< `bool`
  TENSORHOP_INT8,           ///< `int8_t`
  TENSORHOP_INT16,          ///< `int16_t`
  TENSORHOP_INT32,          ///< `int32_t`
  TENSORHOP_INT64,          ///< `int64_t`
  TENSORHOP_UINT8,          ///< `uint8_t`
  TENSORHOP_UINT16,         ///< `uint16_t`
  TENSORHOP_UINT32,         ///< `uint32_t`
  TENSORHOP_UINT64,         ///< `uint64_t`
  TENSORHOP_FLOAT8_E4M3FN,  ///< Its bits are in a `uint8_t`.
  TENSORHOP_FLOAT8_E5M2,    ///< Its bits are in a `uint8_t`.
  TENSORHOP_FLOAT16,        ///< Its bits are in a `uint16_t`.
  TENSORHOP_BFLOAT16,       ///< Its bits are in a `uint16_t`.
  TENSORHOP_FLOAT32,        ///< `float`
  TENSORHOP_FLOAT64,        ///< `double`
  TENSORHOP_COMPLEX64,      ///< `float _Complex`
  TENSORHOP_COMPLEX128,     ///< `double _Complex`
  TENSORHOP_STRING          ///< Read it with `tensorhop_tensor_string_at`.
};

/// What a tensor is.
typedef struct tensorhop_tensor_info {
  tensorhop_text name;     ///< Its name, by which a bundle finds it.
  const int64_t* shape;    ///< Its extent on each axis.
  const int64_t* strides;  ///< Its step on each axis, in elements.
  size_t rank;             ///< The number of axes.
  size_t size;             ///< The number of elements.
  tensorhop_dtype dtype;   ///< The type of its elements.
  bool contiguous;         ///< Whether they are row-major with no gaps.
  bool writable;           ///< Whether it may be written to now.
} tensorhop_tensor_info;

/// Allocates a tensor, whose elements are row-major and uninitialised. It waits for room as the
/// pool's options say.
tensorhop_code tensorhop_tensor_create(const tensorhop_pool* pool, const char* name,
                                       tensorhop_dtype dtype, const int64_t* shape, size_t rank,
                                       tensorhop_tensor** out, tensorhop_error* error);
/// Copies strings into a tensor with one axis.
tensorhop_code tensorhop_tensor_from_strings(const tensorhop_pool* pool, const char* name,
                                             const tensorhop_text* strings, size_t count,
                                             tensorhop_tensor** out, tensorhop_error* error);
/// Gives the tensor's name, dtype and layout.
tensorhop_code tensorhop_tensor_describe(const tensorhop_tensor* tensor, tensorhop_tensor_info* out,
                                         tensorhop_error* error);
/// The elements of a contiguous tensor of that dtype, and their number. `count` may be null.
tensorhop_code tensorhop_tensor_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                     const void** data, size_t* count, tensorhop_error* error);
/// Like `tensorhop_tensor_data`, for writing, which a read-only tensor refuses.
tensorhop_code tensorhop_tensor_writable_data(const tensorhop_tensor* tensor, tensorhop_dtype dtype,
                                              void** data, size_t* count, tensorhop_error* error);
/// Gives an element of a string tensor, counted in row-major order.
tensorhop_code tensorhop_tensor_string_at(const tensorhop_tensor* tensor, size_t index,
                                          tensorhop_text* out, tensorhop_error* error);
/// Another handle to the same bytes. If one is sent and the other kept, both become read-only.
tensorhop_code tensorhop_tensor_share(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error);
/// Like `tensorhop_tensor_share`, but every holder may write, and the program orders the writes.
tensorhop_code tensorhop_tensor_share_writable(const tensorhop_tensor* tensor,
                                               tensorhop_tensor** out, tensorhop_error* error);
/// A view of `begin` up to `end` along an axis, which shares the bytes.
tensorhop_code tensorhop_tensor_slice(const tensorhop_tensor* tensor, size_t axis, int64_t begin,
                                      int64_t end, tensorhop_tensor** out, tensorhop_error* error);
/// A view of a contiguous tensor, with as many elements, which shares the bytes.
tensorhop_code tensorhop_tensor_reshape(const tensorhop_tensor* tensor, const int64_t* shape,
                                        size_t rank, tensorhop_tensor** out,
                                        tensorhop_error* error);
/// A writable, contiguous copy.
tensorhop_code tensorhop_tensor_clone(const tensorhop_tensor* tensor, tensorhop_tensor** out,
                                      tensorhop_error* error);
/// Makes the tensor writable. It copies only if somebody else holds the bytes.
tensorhop_code tensorhop_tensor_make_writable(tensorhop_tensor* tensor, tensorhop_error* error);

// DLPack. The versioned pair is `TENSORHOP_INCOMPATIBLE` in a library built with a dlpack.h of 0.x.

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/// Shares the bytes until the export's `deleter` is called. It refuses a read-only tensor.
tensorhop_code tensorhop_tensor_to_dlpack(const tensorhop_tensor* tensor,
                                          struct DLManagedTensor** out, tensorhop_error* error);
/// Like `tensorhop_tensor_to_dlpack`, but it can export a read-only tensor.
tensorhop_code tensorhop_tensor_to_dlpack_versioned(const tensorhop_tensor* tensor,
                                                    struct DLManagedTensorVersioned** out,
                                                    tensorhop_error* error);
/// A view if the elements lie in the pool, and otherwise a copy. `source` stays the caller's, who
/// may call its `deleter` at once.
tensorhop_code tensorhop_tensor_from_dlpack(const tensorhop_pool* pool, const char* name,
                                            const struct DLManagedTensor* source,
                                            tensorhop_tensor** out, tensorhop_error* error);
/// Like `tensorhop_tensor_from_dlpack`. A view of a read-only source is read-only.
tensorhop_code tensorhop_tensor_from_dlpack_versioned(const tensorhop_pool* pool, const char* name,
                                                      const struct DLManagedTensorVersioned* source,
                                                      tensorhop_tensor** out,
                                                      tensorhop_error* error);

// Bundles

/// Makes an empty bundle.
tensorhop_code tensorhop_bundle_create(tensorhop_bundle** out, tensorhop_error* error);
/// Appends a tensor, and takes it if it succeeds. A null `name` keeps the tensor's own. A name that
/// is taken is an invalid argument.
tensorhop_code tensorhop_bundle_add(tensorhop_bundle* bundle, const char* name,
                                    tensorhop_tensor** tensor, tensorhop_error* error);
/// Gives the number of tensors.
tensorhop_code tensorhop_bundle_size(const tensorhop_bundle* bundle, size_t* out,
                                     tensorhop_error* error);
/// Gives the tensor of that name, or `TENSORHOP_NOT_FOUND`. It is shared with the bundle: free it
/// before the bundle is sent, or the receiver gets it read-only.
tensorhop_code tensorhop_bundle_find(const tensorhop_bundle* bundle, const char* name,
                                     tensorhop_tensor** out, tensorhop_error* error);
/// Like `tensorhop_bundle_find`, by the tensor's place in the bundle.
tensorhop_code tensorhop_bundle_at(const tensorhop_bundle* bundle, size_t index,
                                   tensorhop_tensor** out, tensorhop_error* error);
/// Does `tensorhop_tensor_make_writable` to each tensor that is read-only.
tensorhop_code tensorhop_bundle_make_writable(tensorhop_bundle* bundle, tensorhop_error* error);

// Channels and broadcasts

/// What a channel or a topic carries: `Tensor` or `Bundle` in C++ and Python.
typedef int32_t tensorhop_message_type;
enum {
  TENSORHOP_TENSORS = 1,  ///< Each message is one tensor.
  TENSORHOP_BUNDLES       ///< Each message is a bundle.
};

/// The options of a channel. One that is zero adopts the channel's.
typedef struct tensorhop_channel_options {
  size_t depth;      ///< How many messages it holds. The default is 64.
  size_t producers;  ///< How many must close to end the stream. The default is 1.
  bool temporary;    ///< The channel goes, with its messages, when its last endpoint does.
} tensorhop_channel_options;

/// The options of a topic, as a broadcaster gives them.
typedef struct tensorhop_broadcast_options {
  size_t history;       ///< How many earlier messages a new subscriber gets.
  size_t broadcasters;  ///< How many must close to end the stream. The default is 1.
} tensorhop_broadcast_options;

/// The options of one subscriber.
typedef struct tensorhop_subscribe_options {
  size_t depth;      ///< How many messages it may be behind. The default is 64.
  bool drop_oldest;  ///< A full queue loses its oldest message, and does not make a send wait.
} tensorhop_subscribe_options;

/// Opens the sending end of a channel, and creates the channel if need be.
tensorhop_code tensorhop_producer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_sender** out, tensorhop_error* error);
/// Opens the receiving end of a channel, likewise. Each message goes to one consumer.
tensorhop_code tensorhop_consumer_open(const tensorhop_pool* pool, const char* channel,
                                       tensorhop_message_type type,
                                       const tensorhop_channel_options* options,
                                       tensorhop_receiver** out, tensorhop_error* error);
/// Opens the sending end of a topic, and creates the topic if need be.
tensorhop_code tensorhop_broadcaster_open(const tensorhop_pool* pool, const char* topic,
                                          tensorhop_message_type type,
                                          const tensorhop_broadcast_options* options,
                                          tensorhop_sender** out, tensorhop_error* error);
/// Opens the receiving end of a topic, likewise. Each subscriber gets every message, read-only.
tensorhop_code tensorhop_subscriber_open(const tensorhop_pool* pool, const char* topic,
                                         tensorhop_message_type type,
                                         const tensorhop_subscribe_options* options,
                                         tensorhop_receiver** out, tensorhop_error* error);
/// Waits for room, and sends the tensor. It takes the tensor only if it succeeds.
tensorhop_code tensorhop_send_tensor(const tensorhop_sender* sender, tensorhop_tensor** tensor,
                                     int64_t wait_ns, tensorhop_error* error);
/// Like `tensorhop_send_tensor`, for a bundle.
tensorhop_code tensorhop_send_bundle(const tensorhop_sender* sender, tensorhop_bundle** bundle,
                                     int64_t wait_ns, tensorhop_error* error);
/// Waits for a tensor. It is `TENSORHOP_END` at the clean end of the stream.
tensorhop_code tensorhop_receive_tensor(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_tensor** out, tensorhop_error* error);
/// Like `tensorhop_receive_tensor`, for a bundle.
tensorhop_code tensorhop_receive_bundle(const tensorhop_receiver* receiver, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error);
/// Says that this sender has finished. Only this ends a stream: without it, receivers get
/// `TENSORHOP_PEER_LOST`.
tensorhop_code tensorhop_sender_close(const tensorhop_sender* sender, tensorhop_error* error);
/// Waits until a broadcaster's topic has at least `count` subscribers. A producer is an invalid
/// argument.
tensorhop_code tensorhop_sender_wait_for_subscribers(const tensorhop_sender* sender, size_t count,
                                                     int64_t wait_ns, tensorhop_error* error);
/// After `TENSORHOP_PEER_LOST`, it makes sends wait for another consumer.
tensorhop_code tensorhop_sender_expect_replacement(const tensorhop_sender* sender,
                                                   tensorhop_error* error);
/// After `TENSORHOP_PEER_LOST`, it makes receives wait for another sender.
tensorhop_code tensorhop_receiver_expect_replacement(const tensorhop_receiver* receiver,
                                                     tensorhop_error* error);
/// How many messages have been dropped for a subscriber. A consumer misses none.
tensorhop_code tensorhop_receiver_missed(const tensorhop_receiver* receiver, uint64_t* out,
                                         tensorhop_error* error);

// Calls. Requests and replies are bundles, as in `Client<Bundle, Bundle>`.

/// A call's priority is `TENSORHOP_LOW`, `TENSORHOP_NORMAL` or `TENSORHOP_HIGH`.
enum { TENSORHOP_LOW = -1, TENSORHOP_NORMAL, TENSORHOP_HIGH };

/// A setting that goes with a call, such as a temperature.
typedef struct tensorhop_parameter {
  const char* name;       ///< The name by which the handler finds it.
  tensorhop_dtype type;   ///< It says which of the next four holds the value.
  bool boolean;           ///< The value for `TENSORHOP_BOOLEAN`.
  int64_t int64;          ///< The value for `TENSORHOP_INT64`.
  double float64;         ///< The value for `TENSORHOP_FLOAT64`.
  tensorhop_text string;  ///< The value for `TENSORHOP_STRING`.
} tensorhop_parameter;

/// The options of one call.
typedef struct tensorhop_call_options {
  int64_t timeout_ns;    ///< From submission to the reply or a stream's end. Zero is no limit.
  size_t retries;        ///< How often to send it again after its server has died.
  size_t window;         ///< How many items of a stream may be unread. The default is 16.
  int32_t priority;      ///< Its level in the queue. The default is `TENSORHOP_NORMAL`.
  const char* affinity;  ///< Calls with one text go to one server. It may be null.
  const char* trace;     ///< A request's id, for the handler. It may be null.
  const tensorhop_parameter* parameters;  ///< Settings for the handler.
  size_t parameter_count;                 ///< How many there are.
} tensorhop_call_options;

/// Opens a service for calling, and creates it if need be. Calls wait for a first server.
tensorhop_code tensorhop_client_open(const tensorhop_pool* pool, const char* service,
                                     tensorhop_client** out, tensorhop_error* error);
/// Makes a call, and does not wait for a server. It takes the request even if the service then
/// refuses it.
tensorhop_code tensorhop_client_submit(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_future** out, tensorhop_error* error);
/// Like `tensorhop_client_submit`, for any number of replies.
tensorhop_code tensorhop_client_stream(const tensorhop_client* client, tensorhop_bundle** request,
                                       const tensorhop_call_options* options,
                                       tensorhop_stream** out, tensorhop_error* error);
/// Gives the reply, once, or the call's error. `TENSORHOP_NOT_YET` leaves the call running.
tensorhop_code tensorhop_future_get(const tensorhop_future* future, int64_t wait_ns,
                                    tensorhop_bundle** out, tensorhop_error* error);
/// Gives each item, and then the call's error if it has one, and then `TENSORHOP_END`.
tensorhop_code tensorhop_stream_receive(const tensorhop_stream* stream, int64_t wait_ns,
                                        tensorhop_bundle** out, tensorhop_error* error);
/// Cancels the call, which also ends another thread's wait. An answer that has come stands.
tensorhop_code tensorhop_future_cancel(const tensorhop_future* future, tensorhop_error* error);
/// Drops the unread items and stops the handler, which also ends another thread's wait.
tensorhop_code tensorhop_stream_cancel(const tensorhop_stream* stream, tensorhop_error* error);

// Servers

/// What one tensor of a bundle must be like.
typedef struct tensorhop_tensor_spec {
  const char* name;       ///< Its name in the bundle.
  const int64_t* shape;   ///< Its extents, where -1 allows any.
  size_t rank;            ///< The number of axes.
  tensorhop_dtype dtype;  ///< The type of its elements.
  bool optional;          ///< Whether a message may leave it out.
} tensorhop_tensor_spec;

/// The options of a service, as a server gives them.
typedef struct tensorhop_service_options {
  size_t max_queue;                      ///< How many calls may wait. Zero is no limit.
  const tensorhop_tensor_spec* inputs;   ///< The tensors of each request. None allows any.
  size_t input_count;                    ///< How many there are.
  const tensorhop_tensor_spec* outputs;  ///< The tensors of each reply. None allows any.
  size_t output_count;                   ///< How many there are.
  bool streams;                          ///< Whether a call may get several replies.
} tensorhop_service_options;

/// What a server can learn of a call. Its pointers are good until the call is freed.
typedef struct tensorhop_call_info {
  int64_t time_left_ns;                   ///< It is at least 1, or `TENSORHOP_FOREVER`.
  const char* trace;                      ///< It is empty if the caller gave none.
  const tensorhop_parameter* parameters;  ///< They are in the order of their names.
  size_t parameter_count;                 ///< How many there are.
  int32_t priority;                       ///< The level that the caller gave it.
  bool streaming;                         ///< The caller takes any number of replies.
  bool cancelled;                         ///< The caller has cancelled, run out of time or died.
} tensorhop_call_info;

/// Opens a service for answering, and creates it if need be.
tensorhop_code tensorhop_server_open(const tensorhop_pool* pool, const char* service,
                                     const tensorhop_service_options* options,
                                     tensorhop_server** out, tensorhop_error* error);
/// Gives a call and its request, and both are the server's to free. It is `TENSORHOP_END` once
/// `Workers` has asked this worker to stop.
tensorhop_code tensorhop_server_accept(const tensorhop_server* server, int64_t wait_ns,
                                       tensorhop_call** out_call, tensorhop_bundle** out_request,
                                       tensorhop_error* error);
/// Gives the call's options, and whether it is still wanted.
tensorhop_code tensorhop_call_describe(const tensorhop_call* call, tensorhop_call_info* out,
                                       tensorhop_error* error);
/// Gives one parameter. One that is missing is `TENSORHOP_NOT_FOUND`, and one of another type
/// `TENSORHOP_TYPE_MISMATCH`.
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

/// Makes an empty set, for sources of that pool.
tensorhop_code tensorhop_wait_set_create(const tensorhop_pool* pool, tensorhop_wait_set** out,
                                         tensorhop_error* error);
/// Adds a sender, receiver, server, future or stream under a key. It leaves the set when it is
/// freed.
tensorhop_code tensorhop_wait_set_add(const tensorhop_wait_set* set, const void* source,
                                      uint64_t key, tensorhop_error* error);
/// Removes the source of that key, if there is one.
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

// Version

/// It changes whenever a function or a struct does, and is the number in the library's file name.
#define TENSORHOP_ABI_VERSION 1

/// The `TENSORHOP_ABI_VERSION` of the library that has been loaded.
uint32_t tensorhop_abi_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
