// One streamed call that a server has claimed (detail/service/stream_ring.hpp, reservation.hpp and
// server_call.ipp). The server writes two items through a window of one, and finishes. The caller
// may drop the stream at any time. They are joined by a sweeper, or by a client that reuses the
// record.

#define item_before_state 1    // mutant: the caller looks for an item before it reads the state
#define sweep_as_plain_call 2  // mutant: a running stream's leases go with its server alone
#define no_sweep_by_caller 3   // mutant: a caller that leaves a dead server asks for no sweep
#define no_sweep_by_server 4   // mutant: a server that outlives its caller asks for no sweep
#define ignore_abandoned 5     // mutant: a server hands the record back to a caller that has left
#define ignore_window 6        // mutant: a write does not wait for room
#define publish_early 7        // mutant: an item is shown before the attempt has its lease
#define drain_after_leaving 8  // mutant: the caller drops its items after it has abandoned the call

#define PROCESSES 5
#define DEATHS 2
#define clear_locals seen = 0; position = 0; lease = 0; was = 0; found = false
#include "common.h"

hidden byte item_out_of_order, item_lost, lease_freed_in_use, lease_leaked;

#define CALLER 1
#define SERVER 2
#define ITEMS 2

#define IDLE 0
#define RUNNING 2
#define DROPPED 5
#define FINISHED 7
#define ABANDONED 8
#define STREAMING 16
#define phase(word) ((word) & 7)
#define flags(word) ((word) & (ABANDONED | STREAMING))

#define FREE 0
#define ATTEMPT 9
#define RING 3  // the lease of the ring's block; an item's lease is its number

byte word = RUNNING | STREAMING, caller = CALLER, holder = CALLER;  // the record
bool reused, has_ring;
byte read, sequence, slot;  // the ring
byte owner[RING + 1];
bool sweep_wanted;

// For the checks only.
byte written, swept_deaths;

#define is_gone(id) (!alive[id])
#define in_service(word) (phase(word) == RUNNING && !is_gone(SERVER))
#define ring_is_there check(owner[RING] == ATTEMPT, lease_freed_in_use)
#define pass(lease, from, to) write(check(owner[lease] == from, lease_freed_in_use); owner[lease] = to)

inline drain() {
  atomic { ring_is_there; position = read }
  if
  :: sequence == position + 1 ->
    lease = slot;
    pass(lease, ATTEMPT, FREE);
    write(ring_is_there; read = position + 1; lease = 0)
  :: else
  fi
}

inline destroy() { drain(); pass(RING, ATTEMPT, FREE) }

inline withdraw() {
  do
  :: seen = word;
    if
    :: phase(seen) == RUNNING ->
      when(has_ring && !is(drain_after_leaving), drain());
      replace(word, seen, seen | ABANDONED);
      if
      :: ok ->
        when(has_ring && is(drain_after_leaving), drain());
        when(is_gone(SERVER) && !is(no_sweep_by_caller), write(sweep_wanted = true));
        break
      :: else
      fi
    :: else -> when(has_ring, destroy(); write(has_ring = false)); break
    fi
  od;
  write(holder = 0)
}

#define has_item (has_ring && sequence == position + 1)

proctype reader(byte me) {
  byte seen, position, lease, was;
  bool ok, found, may_drop;
  if :: may_drop = true :: skip fi;
end:
  do
  :: has_item || phase(word) != RUNNING || is_gone(SERVER) || may_drop ->
    when(is(item_before_state), found = has_item);
    seen = word;
    ok = phase(seen) != RUNNING || is_gone(SERVER) && word == seen;
    when(!is(item_before_state), found = has_item);
    if
    :: found ->
      atomic { ring_is_there; lease = slot; check(lease == position + 1, item_out_of_order) }
      pass(lease, ATTEMPT, me);
      write(ring_is_there; position++; read = position);
      pass(lease, me, FREE)
    :: !found && ok ->
      check(position >= written && (phase(seen) != FINISHED || position == ITEMS), item_lost);
      break
    :: may_drop -> break
    :: !found && !ok
    fi;
    atomic { seen = 0; lease = 0; found = false; ok = false }
  od;
  withdraw();
  finish
}

#define unwanted (word & ABANDONED || is_gone(CALLER))

proctype writer(byte me) {
  byte seen, position, lease, was;
  bool ok, found;
  do
  :: position == ITEMS || unwanted -> break
  :: else ->
end:
    position == read || unwanted || is(ignore_window);
    when(position != read && unwanted, break);
    if
    :: position == 0 -> write(owner[RING] = me); write(owner[RING] = ATTEMPT); write(has_ring = true)
    :: else
    fi;
    write(position++; owner[position] = me);
    write(ring_is_there; slot = position);
    when(is(publish_early), write(sequence = position));
    pass(position, me, ATTEMPT);
    write(ring_is_there; sequence = position; written = position)
  od;
  was = (unwanted -> DROPPED : FINISHED);
  do
  :: seen = word;
    when(seen & ABANDONED && !is(ignore_abandoned), ok = false; break);
    replace(word, seen, flags(seen) | was);
    when(ok, break)
  od;
  if
  :: !ok -> when(position != 0, destroy()); write(word = flags(word) | DROPPED)
  :: else
  fi;
  when(is_gone(CALLER) && !is(no_sweep_by_server), write(sweep_wanted = true));
  finish
}

// call.pml shows that reserving is safe, so here it is one step, and this client does not die.
proctype next_caller(byte me) {
  byte seen, position, lease, was;
  bool ok, found;
end:
  atomic { (holder == 0 || is_gone(holder)) && !in_service(word) -> holder = me }
  reused = true;
  word = IDLE;
  atomic { caller = me; has_ring = false }
  finish
}

inline attempt_has_ended() {
  do
  :: seen = word;
    found = in_service(seen);
    ok = seen & ABANDONED || is_gone(caller);
    when(reused, ok = true; break);
    if
    :: word != seen
    :: else ->
      ok = (is(sweep_as_plain_call) && phase(seen) == RUNNING -> !found : !found && ok);
      break
    fi
  od;
  atomic { seen = 0; found = false }
}

inline reclaim() {
  atomic { ok = sweep_wanted || swept_deaths != deaths; sweep_wanted = false; swept_deaths = deaths }
  if
  :: ok ->
    for (lease : 1 .. RING) {
      was = owner[lease];
      if
      :: was == ATTEMPT -> attempt_has_ended()
      :: else -> ok = was != FREE && is_gone(was)
      fi;
      atomic { when(ok && owner[lease] == was, owner[lease] = FREE); was = 0; ok = false }
    }
  :: else
  fi
}

proctype sweeper(byte me) {
  byte seen, position, lease, was;
  bool ok, found;
  sweep_wanted = true;  // for some other reason
  reclaim();
  finish
}

init {
  byte me = AUDITOR, seen, position, lease, was;
  bool ok, found;
  atomic {
    read_mutant;
    start(reader, CALLER);
    start(writer, SERVER);
    if :: start(sweeper, 3) :: start(next_caller, 4) fi
  }
  timeout;
  atomic {
    check(!busy[CALLER] && !busy[SERVER], waits_forever);
    reclaim();
    for (lease : 1 .. RING) { check(owner[lease] == FREE, lease_leaked) }
  }
  finish
}
