#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <memory>
#include <string_view>
#include <tensorhop/batch_options.hpp>
#include <tensorhop/cache_options.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

namespace detail {
class BatchRunner;
}

/// A `Server<Bundle, Bundle>` that gathers small requests into batches for another, and answers
/// each with its own rows of the output. Axis 0 of every tensor is rows. It works on two threads of
/// its own, and any thread may use it.
class Batcher {
 public:
  /// Serves `service` at once; the model's servers may come later. Throws `invalid_argument` for
  /// options that make no sense, and `type_mismatch`.
  Batcher(const Pool& pool, std::string_view service, std::string_view model_service,
          BatchOptions options = {});

  /// Its figures so far.
  [[nodiscard]] BatchStats stats() const;

  /// The figures of its cache, whose entries, hits and misses are rows. All is 0 without
  /// `cache_bytes`, and once it has stopped.
  [[nodiscard]] CacheStats cache_stats() const;

  /// Forgets the cached rows, for when the model's servers stay and their answers change.
  void clear_cache();

  /// Answers the calls that have been made so far, and after `stop_timeout` fails the rest with
  /// `closed`. Returns when it has left the service. The destructor does the same.
  void stop();

  /// Waits until it has stopped: by `stop()` or, in a worker, because `Workers` asked. Throws if
  /// an error such as a damaged pool ended it.
  void wait() const { static_cast<void>(try_wait(Wait::unlimited())); }

  /// Like `wait`, but returns false if the wait runs out.
  [[nodiscard]] bool try_wait(const Wait& wait = {}) const;

 private:
  struct Delete {
    void operator()(detail::BatchRunner* state) const noexcept;
  };

  std::unique_ptr<detail::BatchRunner, Delete> runner_;
};

}  // namespace tensorhop

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/batch/batcher_cold.ipp>
#endif

#endif  // C++20
