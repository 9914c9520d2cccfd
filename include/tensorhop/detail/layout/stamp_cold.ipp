#pragma once

#include <tensorhop/detail/layout/digest.hpp>
#include <tensorhop/detail/layout/header.hpp>
#include <tensorhop/detail/layout/parcel.hpp>
#include <tensorhop/detail/layout/services.hpp>
#include <tensorhop/detail/layout/topics.hpp>
#include <tensorhop/version.hpp>

namespace tensorhop::detail {

/// It lists all that lies in a pool. A member that is missing here does not compile, and a struct,
/// a constant or an enumerator fails the test `Source.TheDigestsCoverSharedMemory`.
constexpr std::uint64_t pool_digest() noexcept {
  Digest digest;

  // limits.hpp
  digest.add(max_rank, max_name_bytes, max_message_buffers, max_participants, max_names,
             max_subscribers, max_subscriber_depth, max_caches, max_cache_entries, max_computations,
             max_services, max_endpoints, max_producers, max_depth, max_buffers, max_further_leases,
             max_device_regions, max_device_buffers, max_other_blocks, max_parameter_bytes,
             max_trace_bytes, max_selectors, max_selector_sources, max_watches, max_room_waiters,
             max_seats, max_calls, max_service_calls, max_affinity_keys, max_declared_bytes,
             max_capacity, cache_line);

  // blocks.hpp
  TENSORHOP_ADD_STRUCT(Record, owner, state, offset, units, bytes, next, previous, list_next,
                       list_previous, further, keeper, arena);
  TENSORHOP_ADD_STRUCT(RecordsState, count, unused, first_state);
  TENSORHOP_ADD_STRUCT(ArenaState, first, used_blocks, used_units, words, bits, buckets,
                       passed_units, hold_until);
  TENSORHOP_ADD_STRUCT(SideLeases, owners);
  TENSORHOP_ADD_STRUCT(FurtherLease, owner, block, next_added);
  TENSORHOP_ADD_STRUCT(DeviceRegion, owner, units, index, uuid, handle);
  digest.add(unit, side_leases, bucket_bits, bucket_words, bucket_count, further_table_size,
             arena_count, system_arena_bytes, Arena::payload, Arena::system, Arena::first_device,
             Record::side_bits, Record::further_bit, Record::fresh_bit, Record::shared_bits,
             Record::named_bit, Record::generation_step, FurtherLease::counted, bucket_of(1000));

  // caches.hpp
  TENSORHOP_ADD_STRUCT(CacheGate, lock, stuck, changing, entries);
  TENSORHOP_ADD_STRUCT(CacheSlot, tag, value, stamp);
  TENSORHOP_ADD_STRUCT(CacheEntryHead, tag, block, key_size, parcel_size, stored_at);
  TENSORHOP_ADD_STRUCT(Computation, ticket, hash, participant, thread, ended);
  TENSORHOP_ADD_STRUCT(CacheState, name, signature, clock, hits, misses, ttl, tables, hand,
                       capacity, bytes, evictions, oldest, leases, computations_used, computations,
                       next_lap, added, newest);
  digest.add(first_cache_anchor, CachePart::state, CachePart::tables, CachePart::entry,
             CachePart::buffer, CachePart::doomed);

  // calls.hpp
  TENSORHOP_ADD_STRUCT(CallRecord, word, parcel, attempt, caller, holder, deadline, submitted,
                       started, affinity, traits, items, answered, emptied, cancelled, trace);
  TENSORHOP_ADD_STRUCT(CallSlab, service, records);
  TENSORHOP_ADD_STRUCT(StreamItem, sequence, parcel);
  TENSORHOP_ADD_STRUCT(StreamState, read);
  digest.add(priority_levels, CallState::abandoned, CallState::streaming, CallState::idle,
             CallState::queued, CallState::running, CallState::replied, CallState::failed,
             CallState::dropped, CallState::lost, CallState::finished, CallTraits::annotated,
             CallTraits::repeated, CallRecord::room, CallRecord::trace_room, CallRecord::set_aside,
             CallRecord::not_begun, StreamItem::room,
             CallState(CallState::streaming).to(CallState::replied, 7).word(),
             CallTraits{5, 2, true, false, CallTraits::repeated}.pack());

  // channels.hpp
  TENSORHOP_ADD_STRUCT(Slot, sequence, bytes);
  TENSORHOP_ADD_STRUCT(RingState, name, send_lock, tail, head_seen, receive_lock, taken, head,
                       geometry, slots_block, removed, temporary, filled, emptied, own_slots);
  TENSORHOP_ADD_STRUCT(ChannelState, ring, signature, members);
  digest.add(Slot::room, RingState::default_depth);

  // header.hpp
  TENSORHOP_ADD_STRUCT(Identity, magic, version, named, lean, id, capacity, allocate_timeout,
                       stamp);
  TENSORHOP_ADD_STRUCT(ReserveState, trimmed_to, untrimmable, since);
  TENSORHOP_ADD_STRUCT(
      Header, identity, side_committed, lookout, joins, slots_used, call_slabs, seats_changed,
      sweep_wanted, caches_used, had_lossy_subscriber, reserve, lock, deaths_swept, records,
      records_committed, remembered, further_count, further_committed, further_hand, further_added,
      further_counting, further_shrinking, further_live, touched_units, anchor_serial, room, arenas,
      participants, anchors, names, devices, ready_set_holders, cache_gates, exits);
  digest.add(pool_magic, Layout::page, Layout::huge_page);

  // members.hpp
  TENSORHOP_ADD_STRUCT(MembersState, status, arrivals, departures, reviewed, counts, losses,
                       losses_told, last_lost, taken, departed, failed, weighed, words, drops);
  digest.add(Role::producer, Role::consumer, Member::relieved, Member::State::vacant,
             Member::State::open, Member::State::closed, Member::State::left, MembersState::ended,
             MembersState::had_consumers, MembersState::had_close, MembersState::unlisted_loss,
             MembersState::no_restarts, MembersState::producers_shift, MembersState::opening,
             Member{5, 3, Role::consumer, Member::State::closed, false}.pack());

  // names.hpp
  TENSORHOP_ADD_STRUCT(Anchor, word, hash, next);
  TENSORHOP_ADD_STRUCT(NameIndex, chains, bound, left, any_left);
  TENSORHOP_ADD_STRUCT(SharedText, size_, bytes_);
  TENSORHOP_ADD_STRUCT(Label, whose, text);
  TENSORHOP_ADD_STRUCT(Signature, text, hash);
  TENSORHOP_ADD_STRUCT(PublicationState, name, signature);
  digest.add(calls_per_slab, first_slab_anchor, anchor_count, NameKind::channel,
             NameKind::publication, NameKind::service, NameKind::topic, NameKind::cache,
             NameIndex::chain_count, first_anchor(NameKind::topic));

  // notification.hpp
  TENSORHOP_ADD_STRUCT(ReadySet, event, sentry, door, turn, words);
  TENSORHOP_ADD_STRUCT(WatchCounts, live, used);
  TENSORHOP_ADD_STRUCT(Signal<2>, sleepers, counts, watches);

  // owner.hpp
  digest.add(participant_id_bits, owner::none, owner::idle, owner::released, owner::kind_shift,
             owner::part_bits, owner::anchor_bits, owner::orphan, owner::Kind::nobody,
             owner::Kind::participant, owner::Kind::anchored, owner::Kind::attempt,
             owner::position(owner::anchored(2, 3), 4), owner::slot_block(0), owner::attempt(5, 6));

  // parcel.hpp
  TENSORHOP_ADD_STRUCT(ParcelHead, refs, size, spilled);
  TENSORHOP_ADD_STRUCT(ParcelRef, lease, offset, arena_and_size);
  TENSORHOP_ADD_STRUCT(TensorHead, dtype, flags, rank, name_size);
  digest.add(sharing::frozen, sharing::open, sharing::dealt, sharing::all, sharing::gone,
             ParcelRef::arena_shift, TensorHead::writable, TensorHead::general,
             TensorHead::no_buffer, ParcelRef::repeat_of(0).arena_and_size);

  // participants.hpp
  TENSORHOP_ADD_STRUCT(SharedLock, holder, heir);
  TENSORHOP_ADD_STRUCT(ParticipantSlot, word, pid, pins, trims, pid_namespace, time_namespace,
                       started, described, adders, leaving);
  TENSORHOP_ADD_STRUCT(Lookout, deaths, changes, next_probe, sleeps, looks);
  digest.add(ParticipantSlot::gone, ParticipantSlot::unannounced, ParticipantSlot::lingering);

  // room.hpp
  TENSORHOP_ADD_STRUCT(RoomWaiter, participant, ticket, units, seen, watch, arena, called, event);
  TENSORHOP_ADD_STRUCT(RoomState, arenas, used, tickets, first, waiters);

  // seats.hpp
  TENSORHOP_ADD_STRUCT(Seat, host, born, life, group, heir, outlived, outlived_before, stopping,
                       index, restarts, process, owned_from, busy_since, has_calls, ready, serving,
                       answered, drops, asked);
  TENSORHOP_ADD_STRUCT(ExitsState, counts, had_workers, next, recent);
  digest.add(ExitReason::finished, ExitReason::stopped, ExitReason::status, ExitReason::signal,
             ExitReason::call_timeout, ExitReason::start_timeout, Seat::occupied, Seat::insured,
             Seat::renewable, Seat::stopped, Seat::retired, Seat::evicted, Seat::flag_bits,
             Seat::no_heir_yet, ExitsState::id_shift, ExitsState::by_signal);

  // services.hpp
  TENSORHOP_ADD_STRUCT(LaneState, tail, head, entries);
  TENSORHOP_ADD_STRUCT(Desk, server, running, tags);
  TENSORHOP_ADD_STRUCT(RoutedCall, order, pinned, key, call, level, next);
  TENSORHOP_ADD_STRUCT(AffinityKey, used, key, server, last_call, waiting);
  TENSORHOP_ADD_STRUCT(RouteList, first, last, size);
  TENSORHOP_ADD_STRUCT(RoutesState, roster, lock, last_order, waiting, used, unused, next_desk,
                       lists, calls, keys);
  TENSORHOP_ADD_STRUCT(HistogramState, sum, buckets);
  TENSORHOP_ADD_STRUCT(ServiceCounts, endings, queued_aside, queue_time, run_time, batch_sizes,
                       batch_elements, batch_padding);
  TENSORHOP_ADD_STRUCT(ServiceSlabs, vacant, deaths_seen, indices);
  TENSORHOP_ADD_STRUCT(ServiceState, name, signature, members, parts, removed, roster, appetite,
                       max_queue, declarations, declared_size, desks_used, streams, emptied,
                       withdrawals, slabs, counts, desks, models, declared, filled, lane);
  digest.add(Ending::completed, Ending::failed, Ending::timed_out, Ending::cancelled,
             Ending::refused, ServicePart::low_lane, ServicePart::high_lane, ServicePart::routes,
             Desk::use_shift, ServiceSlabs::most);

  // stamp.hpp
  TENSORHOP_ADD_STRUCT(Stamp, release, layout);
  digest.add(layout_version, Stamp::since_version);

  // topics.hpp
  TENSORHOP_ADD_STRUCT(Cell, state, bytes);
  TENSORHOP_ADD_STRUCT(Subscription, participant, depth, drops);
  TENSORHOP_ADD_STRUCT(Cursor, mark, counted);
  TENSORHOP_ADD_STRUCT(TopicState, name, send_lock, tail, room_until, keep_until, kept_from,
                       last_cell, history, used, shelf_count, shelf_offsets, shelf_blocks,
                       subscriptions, filled, emptied, cursors, order, own_cells, signature,
                       members);
  digest.add(Mark::cell_bits, Mark::no_cell, Cell::unused, TopicState::shelf_cells,
             TopicState::order_size, TopicState::spare_cells, TopicState::max_shelves,
             Mark{5, 3}.pack(), Cell::holding(5), Cell::emptied_by(5));

  // Where the tables lie.
  for (const TableSizes& sizes : {full_tables, lean_tables}) {
    const auto& [buffers, other_blocks, further_leases, further_entries, selectors, system_bytes] =
        sizes;
    digest.add(buffers, other_blocks, further_leases, further_entries, selectors, system_bytes);
  }
  for (const Layout& layout : {Layout(1 << 20), Layout(max_capacity)}) {
    const auto& [most, capacity, granule, record_limit, block_hints, further_hints, granule_bits,
                 seats, labels, records, side, further, ready_sets, system_arena, payload_arena,
                 size] = layout;
    digest.add(granule, record_limit, block_hints, further_hints, granule_bits, seats, labels,
               records, side, further, ready_sets, system_arena, payload_arena, size);
  }

  // What lower layers define.
  TENSORHOP_ADD_STRUCT(Event, word_, waker_cpu_);
  digest.add(Event::one_sleeper);
  digest.add(DType::boolean, DType::int8, DType::int16, DType::int32, DType::int64, DType::uint8,
             DType::uint16, DType::uint32, DType::uint64, DType::float8_e4m3fn, DType::float8_e5m2,
             DType::float16, DType::bfloat16, DType::float32, DType::float64, DType::complex64,
             DType::complex128, DType::string);
  digest.add(Errc::invalid_argument, Errc::type_mismatch, Errc::not_found, Errc::already_exists,
             Errc::incompatible, Errc::limit_exceeded, Errc::out_of_memory, Errc::stale_handle,
             Errc::corrupt, Errc::closed, Errc::peer_lost, Errc::timeout, Errc::cancelled,
             Errc::overloaded, Errc::remote, Errc::forked);
  return digest.value();
}

TENSORHOP_COLD Stamp pool_stamp() noexcept {
  constexpr std::uint64_t digest = pool_digest();
  return {TENSORHOP_VERSION_NUMBER, digest};
}

TENSORHOP_COLD std::string Stamp::text() const {
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016llx", static_cast<unsigned long long>(layout));
  return join({"tensorhop ", release / 10000, ".", release / 100 % 100, ".", release % 100,
               " (layout ", digits.data(), ")"});
}

TENSORHOP_COLD std::string Identity::maker() const {
  if (version < Stamp::since_version) {
    return join({"tensorhop 0.1 or a build before 0.2 (layout version ", version, ")"});
  }
  return version == layout_version ? stamp.text()
                                   : join({stamp.text(), " with layout version ", version});
}

TENSORHOP_COLD void fail_other_build(std::string_view what, std::string_view other,
                                     const Stamp& own, std::string_view remedy) {
  fail(Errc::incompatible, {what, " was made by ", other, ", and this program has ", own.text(),
                            ". Build all its programs with one release of tensorhop", remedy, "."});
}

}  // namespace tensorhop::detail
