#pragma once

#include <tensorhop/batcher.hpp>
#include <tensorhop/detail/batch/runner.hpp>

namespace tensorhop {

TENSORHOP_COLD Batcher::Batcher(const Pool& pool, std::string_view service,
                                std::string_view model_service, BatchOptions options)
    : runner_(new detail::BatchRunner(pool, service, model_service, std::move(options))) {}

TENSORHOP_COLD void Batcher::Delete::operator()(detail::BatchRunner* state) const noexcept {
  detail::DeleteUnlessInherited()(state);
}

TENSORHOP_COLD BatchStats Batcher::stats() const { return detail::checked(runner_).stats(); }

TENSORHOP_COLD CacheStats Batcher::cache_stats() const {
  return detail::checked(runner_).cache().stats();
}

TENSORHOP_COLD void Batcher::clear_cache() { detail::checked(runner_).cache().clear(); }

TENSORHOP_COLD void Batcher::stop() { detail::checked(runner_).stop(); }

TENSORHOP_COLD bool Batcher::try_wait(const Wait& wait) const {
  detail::Deadline deadline(wait);
  return detail::checked(runner_).wait(deadline);
}

}  // namespace tensorhop
