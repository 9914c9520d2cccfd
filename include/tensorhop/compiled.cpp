// The library's cold code, for a program that would compile it once and not in each of its files.
// Those files then need `TENSORHOP_COMPILED` defined. Other programs do not use this file.

#ifndef TENSORHOP_COMPILED
#define TENSORHOP_COMPILED
#endif

#include <tensorhop/detail/basics/fail_cold.ipp>
#include <tensorhop/detail/batch/batcher_cold.ipp>
#include <tensorhop/detail/cache/open_cache_cold.ipp>
#include <tensorhop/detail/channel/end_cold.ipp>
#include <tensorhop/detail/channel/endpoint_cold.ipp>
#include <tensorhop/detail/channel/topic_ends_cold.ipp>
#include <tensorhop/detail/client/caller_cold.ipp>
#include <tensorhop/detail/client/map_range_cold.ipp>
#include <tensorhop/detail/layout/stamp_cold.ipp>
#include <tensorhop/detail/lease/lock_cold.ipp>
#include <tensorhop/detail/lease/participants_cold.ipp>
#include <tensorhop/detail/notify/pollable_cold.ipp>
#include <tensorhop/detail/notify/selector_cold.ipp>
#include <tensorhop/detail/opening/pool_cold.ipp>
#include <tensorhop/detail/os/machine_cold.ipp>
#include <tensorhop/detail/pool/attachment_cold.ipp>
#include <tensorhop/detail/pool/shared_pool_cold.ipp>
#include <tensorhop/detail/queue/ring_cold.ipp>
#include <tensorhop/detail/room/allocation_cold.ipp>
#include <tensorhop/detail/server/acceptor_cold.ipp>
#include <tensorhop/detail/service/annotations_cold.ipp>
#include <tensorhop/detail/service/call_queue_cold.ipp>
#include <tensorhop/detail/service/call_table_cold.ipp>
#include <tensorhop/detail/service/declaration_cold.ipp>
#include <tensorhop/detail/service/notifier_cold.ipp>
#include <tensorhop/detail/service/router_cold.ipp>
#include <tensorhop/detail/service/service_cold.ipp>
#include <tensorhop/detail/sync/thread_counts_cold.ipp>
#include <tensorhop/detail/tensor/view_cold.ipp>
#include <tensorhop/detail/wire/outgoing_cold.ipp>
#include <tensorhop/detail/wire/reader_cold.ipp>
#include <tensorhop/detail/workers/workers_cold.ipp>

bool tensorhop::detail::needs_compiled_cpp_with_the_same_flags(const Build* /*build*/) noexcept {
  return true;
}
