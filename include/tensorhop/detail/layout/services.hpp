#pragma once

#include <tensorhop/detail/layout/calls.hpp>
#include <tensorhop/detail/layout/members.hpp>
#include <tensorhop/detail/layout/participants.hpp>

namespace tensorhop::detail {

/// The queue of one priority.
struct LaneState {
  alignas(2 * cache_line) Shared<std::uint64_t> tail;
  alignas(2 * cache_line) Shared<std::uint64_t> head;
  /// Each is 1 + a position, and then the index of a call's record.
  alignas(2 * cache_line) Shared<std::uint64_t> entries[max_service_calls];
};
static_assert(sizeof(LaneState) == 524'544);

/// One server of a service: the number of its desk's use, the desk, and its participant. 0 is none.
using ServerId = std::uint64_t;

constexpr std::uint32_t desk_of(ServerId server) noexcept {
  return (server >> participant_id_bits) % max_endpoints;
}

/// Where calls find one server in particular. It has the index of that server's `Member`.
struct Desk {
  static constexpr unsigned use_shift = 56;

  Shared<ServerId> server;  // Only the number of the use stays once it takes no more calls.
  Shared<std::uint32_t> running;
  Shared<std::uint32_t> tags;  // the futex tags of the threads that have waited here
};
static_assert(sizeof(Desk) == 16);

/// A call that waits for one server in particular.
struct RoutedCall {
  Shared<std::int64_t> order;  // when it was queued, made unique; 0 if this is unused
  Shared<ServerId> pinned;     // 0 if it follows its key
  Shared<std::uint32_t> key;   // an index into the keys
  Shared<std::uint32_t> call;
  Shared<std::uint32_t> level;
  Shared<std::uint32_t> next;  // 1 + an index: at the same desk and level, or unused too
};
static_assert(sizeof(RoutedCall) == 32);

struct AffinityKey {
  Shared<std::int64_t> used;  // the order of its last call; 0 if this is unused
  Shared<std::uint64_t> key;
  Shared<ServerId> server;
  Shared<std::uint32_t> last_call;
  Shared<std::uint32_t> waiting;
};
static_assert(sizeof(AffinityKey) == 32);

/// The routed calls that wait at one desk.
struct RouteList {
  Shared<std::uint32_t> first[priority_levels];  // 1 + an index
  Shared<std::uint32_t> last[priority_levels];
  Shared<std::uint32_t> size;
};
static_assert(sizeof(RouteList) == 28);

/// The calls with an affinity, and those of `submit_to_all`. Repair derives the lists and counts
/// from the calls and keys.
struct RoutesState {
  Shared<std::uint64_t> roster;  // 1 + the one that the lists follow; 0 while they are rebuilt

  alignas(cache_line) SharedLock lock;
  Shared<std::int64_t> last_order;
  Shared<std::uint32_t> waiting;
  Shared<std::uint32_t> used;       // No call from here on has been used.
  Shared<std::uint32_t> unused;     // 1 + an index
  Shared<std::uint32_t> next_desk;  // Of servers that are equally busy, this one gets a new key.

  alignas(cache_line) RouteList lists[max_endpoints];
  RoutedCall calls[max_service_calls];
  AffinityKey keys[2 * max_affinity_keys];
};
static_assert(sizeof(RoutesState) == 3'174'528);

struct HistogramState {
  Shared<std::uint64_t> sum;  // in nanoseconds, for times
  Shared<std::uint64_t> buckets[28];
};
static_assert(sizeof(HistogramState) == 232);

enum class Ending : std::uint8_t { completed, failed, timed_out, cancelled, refused };

/// Callers count how their calls ended, and servers how long these took.
struct ServiceCounts {
  alignas(2 * cache_line) Shared<std::uint64_t> endings[5];
  Shared<std::uint64_t> queued_aside;  // calls that went anywhere but into the normal lane
  alignas(2 * cache_line) HistogramState queue_time;
  HistogramState run_time;
  HistogramState batch_sizes;            // in rows or requests, where the others have microseconds
  Shared<std::uint64_t> batch_elements;  // rows times padded length
  Shared<std::uint64_t> batch_padding;   // of those
};
static_assert(sizeof(ServiceCounts) == 896);

/// The slabs from which a service's calls take their records.
struct ServiceSlabs {
  static constexpr std::uint32_t most = max_service_calls / calls_per_slab;

  Shared<std::uint64_t> vacant[most / 64];  // which of them may have a free record
  Shared<std::uint64_t> deaths_seen;        // by `vacant`
  Shared<std::uint16_t> indices[most];      // A slab itself says whether it is still this one's.
};
static_assert(sizeof(ServiceSlabs) == 552);

/// A block that a service gets when a call first needs it.
enum class ServicePart : std::uint8_t { low_lane, high_lane, routes };

struct ServiceState {
  SharedText name;
  Signature signature;
  MembersState members;  // its servers, as consumers

  // Each call reads these, and they seldom change.
  alignas(2 * cache_line) Shared<LeaseId> parts[3];
  Shared<std::uint32_t> removed;
  Shared<std::uint64_t> roster;    // rises when a server comes or goes, but for a death
  Shared<std::uint64_t> appetite;  // calls that a server would like in flight, if it is many
  Shared<std::uint64_t> max_queue;
  Shared<std::uint64_t> declarations;  // rises when `declared` changes
  Shared<std::uint32_t> declared_size;
  Shared<std::uint32_t> desks_used;
  Shared<std::uint32_t> streams;  // `ServiceOptions::streams`

  alignas(2 * cache_line) Event emptied;  // A call has left a queue that has a `max_queue`.
  Shared<std::uint64_t> withdrawals;      // of calls that were queued
  alignas(2 * cache_line) ServiceSlabs slabs;
  ServiceCounts counts;
  Desk desks[max_endpoints];
  Shared<Owner> models[max_endpoints];       // by desk: the service that a batcher's calls go on to
  SharedBytes<max_declared_bytes> declared;  // the inputs and outputs, under the pool lock

  alignas(2 * cache_line) Signal<max_watches> filled;
  LaneState lane;  // of the normal priority
};
static_assert(sizeof(ServiceState) == 585'088);

}  // namespace tensorhop::detail
