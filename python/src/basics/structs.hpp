#pragma once

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>

#include "interpreter.hpp"

/// The library's structs of options and of figures, as keywords and as tuples. A test compares
/// Python's defaults and fields, and the order of the fields here, with the library's headers.
namespace tensorhop::python {

/// Sets an option from the `locals()` of the Python function that takes it. None leaves out an
/// optional one, and is no limit for any other time.
template <class T>
void read_option(const nb::dict& given, const char* name, T& option) {
  const nb::object value = given[name];
  if constexpr (requires {
                  option.emplace();
                  option.reset();
                }) {
    if (!value.is_none()) read_option(given, name, option.emplace());
  } else if constexpr (std::same_as<T, nanoseconds>) {
    Timeout seconds;
    if (!nb::try_cast(value, seconds)) {
      fail(Errc::type_mismatch,
           {"`", name, "` is ", nb::repr(value).c_str(), ". Give it in seconds."});
    }
    option = duration_of(seconds);
  } else if constexpr (std::same_as<T, std::string>) {
    if (!value.is_none()) option = from_str(value);
  } else if constexpr (std::same_as<T, bool>) {
    option = static_cast<bool>(nb::bool_(value));
  } else {
    const nb::object count = call(imports.errors.attr("check_count"), nb::str(name), value);
    option = static_cast<T>(
        std::min<std::size_t>(nb::cast<std::size_t>(count), std::numeric_limits<T>::max()));
  }
}

inline nb::tuple to_tuple(const PoolStats& stats) {
  return nb::make_tuple(stats.capacity, stats.committed_bytes, stats.used_bytes, stats.buffers,
                        stats.participants);
}

inline nb::tuple to_tuple(const CacheStats& stats) {
  return nb::make_tuple(stats.entries, stats.bytes, stats.hits, stats.misses, stats.evictions,
                        stats.capacity);
}

inline nb::tuple to_tuple(const WorkerStatus& stats) {
  return nb::make_tuple(stats.pid, stats.ready, stats.restarts, stats.exit_code, stats.signal);
}

inline nb::tuple to_tuple(const Histogram& stats) {
  return nb::make_tuple(nb::tuple(nb::cast(stats.buckets)), stats.count, seconds_of(stats.sum));
}

inline nb::tuple to_tuple(const ServiceStats& stats) {
  return nb::make_tuple(stats.servers, stats.queued, stats.running, stats.completed, stats.failed,
                        stats.timed_out, stats.cancelled, stats.refused, to_tuple(stats.queue_time),
                        to_tuple(stats.run_time));
}

inline nb::tuple to_tuple(const BatchStats& stats) {
  return nb::make_tuple(stats.requests, stats.batches, stats.queued_rows, stats.queue_fraction,
                        stats.workers, stats.batches_in_flight, stats.rows, stats.batch_sizes,
                        stats.mean_batch_rows, stats.padding_waste, seconds_of(stats.mean_wait),
                        seconds_of(stats.longest_wait), seconds_of(stats.mean_model_time),
                        seconds_of(stats.delay), stats.errors, stats.overloaded, stats.cancelled,
                        stats.failed_batches);
}

}  // namespace tensorhop::python
