#pragma once

#include <chrono>
#include <map>
#include <string>
#include <tensorhop/call_options.hpp>
#include <vector>

namespace tensorhop {

struct BatchOptions {
  /// In one batch. A larger request is split, and its reply put together again.
  std::size_t max_rows = 32;
  /// Rows times padded length in one batch; 0 is no limit. A longer row is `limit_exceeded`.
  std::size_t max_elements = 0;
  /// The longest that a request waits for company while a worker is free. The real delay is less.
  std::chrono::nanoseconds max_delay = std::chrono::milliseconds(5);
  /// Rows that may wait. A request that would pass this gets `overloaded`, but a map waits.
  std::size_t max_queue = 32'000;
  /// The inputs that may be padded on axis 1, and with what. Strings are padded with empty ones.
  std::map<std::string, double> pad{};
  /// The outputs that are cut back on axis 1 to the request's own length.
  std::vector<std::string> trim{};
  /// For each call to the model. `retries` is for a request that was alone when its worker died.
  /// Its parameters are defaults for those of the requests.
  CallOptions model_call{};
  /// How long `stop()` goes on answering.
  std::chrono::nanoseconds stop_timeout = std::chrono::seconds(5);
  /// If not 0, it keeps this many bytes of rows and their outputs in the pool, and answers a row
  /// that it has seen without the model. It forgets them when the model's servers change.
  std::size_t cache_bytes = 0;
  /// A string input whose bytes count as a row's length, for a model that tokenises by itself.
  std::string length_of{};
};

/// Counts and means run from the batcher's start.
struct BatchStats {
  std::size_t requests = 0;     ///< taken from the service, whatever became of them
  std::size_t batches = 0;      ///< calls to the model, repeated ones too
  std::size_t queued_rows = 0;  ///< not yet sent to the model
  double queue_fraction = 0;    ///< of `max_queue`
  std::size_t workers = 0;      ///< the model's servers
  std::size_t batches_in_flight = 0;

  std::size_t rows = 0;                              ///< in all batches
  std::map<std::size_t, std::size_t> batch_sizes{};  ///< how many batches had each number of rows
  double mean_batch_rows = 0;
  double padding_waste = 0;  ///< the share of rows times padded length that was padding

  std::chrono::nanoseconds mean_wait{};  ///< from a request's arrival until its batch leaves
  std::chrono::nanoseconds longest_wait{};
  std::chrono::nanoseconds mean_model_time{};  ///< of the batches that succeeded
  std::chrono::nanoseconds delay{};            ///< how long it would now wait for more rows

  std::size_t errors = 0;      ///< requests that failed, apart from the next two
  std::size_t overloaded = 0;  ///< requests that found the queue full
  std::size_t cancelled = 0;   ///< requests dropped as cancelled, late, or from a dead client
  std::size_t failed_batches = 0;
};

}  // namespace tensorhop
