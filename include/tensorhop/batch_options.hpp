#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <chrono>
#include <map>
#include <string>
#include <tensorhop/call_options.hpp>
#include <vector>

namespace tensorhop {

/// How a `Batcher` forms batches, and what it does around them.
struct BatchOptions {
  /// The most rows in one batch. A larger request is split, and its reply put together again.
  std::size_t max_rows = 32;
  /// The most rows times padded length in one batch; 0 is no limit. A longer row is
  /// `limit_exceeded`. Without `pad` or `length_of`, a row's length is 1.
  std::size_t max_elements = 0;
  /// The longest that a request waits for company while a worker is free. The real delay is less.
  std::chrono::nanoseconds max_delay = std::chrono::milliseconds(5);
  /// How many rows may wait. A request that would pass this gets `overloaded`, but a map waits.
  std::size_t max_queue = 32'000;
  /// The inputs that may be padded on axis 1, and with what. Strings are padded with empty ones.
  std::map<std::string, double> pad{};
  /// The outputs that are cut back on axis 1 to the request's own length.
  std::vector<std::string> trim{};
  /// The options of each call to the model. `retries` is for a request that was alone when its
  /// worker died. Its parameters are defaults for those of the requests.
  CallOptions model_call{};
  /// How long `stop()` goes on answering.
  std::chrono::nanoseconds stop_timeout = std::chrono::seconds(5);
  /// If not 0, it keeps this many bytes of rows and their outputs in the pool, and answers a row
  /// that it has seen without the model. It forgets them when the model's servers change.
  std::size_t cache_bytes = 0;
  /// A string input whose bytes count as a row's length, for a model that tokenises by itself.
  std::string length_of{};
};

/// A `Batcher`'s figures. Counts and means run from its start.
struct BatchStats {
  std::size_t requests = 0;           ///< Requests taken from the service, whatever became of them.
  std::size_t batches = 0;            ///< Calls to the model, repeated ones too.
  std::size_t queued_rows = 0;        ///< Rows not yet sent to the model.
  double queue_fraction = 0;          ///< `queued_rows` as a share of `max_queue`.
  std::size_t workers = 0;            ///< The model's servers.
  std::size_t batches_in_flight = 0;  ///< Batches that are running, or ready to.

  std::size_t rows = 0;                              ///< The rows in all batches.
  std::map<std::size_t, std::size_t> batch_sizes{};  ///< How many batches had each number of rows.
  double mean_batch_rows = 0;                        ///< The mean rows in a batch.
  double padding_waste = 0;  ///< The share of rows times padded length that was padding.

  std::chrono::nanoseconds mean_wait{};        ///< From a request's arrival until its batch leaves.
  std::chrono::nanoseconds longest_wait{};     ///< The longest such wait.
  std::chrono::nanoseconds mean_model_time{};  ///< The mean time of the batches that succeeded.
  std::chrono::nanoseconds delay{};            ///< How long it would now wait for more rows.

  std::size_t errors = 0;          ///< Requests that failed, apart from the next two.
  std::size_t overloaded = 0;      ///< Requests that found the queue full.
  std::size_t cancelled = 0;       ///< Requests dropped as cancelled, late, or from a dead client.
  std::size_t failed_batches = 0;  ///< Calls to the model that failed.
};

}  // namespace tensorhop

#endif  // C++20
