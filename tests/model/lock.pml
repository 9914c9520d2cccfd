// Taking a lock over from a dead holder (lease/lock.hpp), and repairing the allocator that it guards
// (memory/free_lists.hpp). Three processes each split a unit off the arena and merge it back.
// The order of their turns is left to turn.pml.

#define skip_repair 1           // mutant: the new holder does not repair
#define take_over_by_store 2    // mutant: a takeover writes the word without comparing it
#define rob_the_slow 3          // mutant: a holder that is merely slow counts as dead
#define link_before_offset 4    // mutant: a split links the new record before filling it in
#define repair_does_not_merge 5 // mutant: repair leaves free neighbours apart

#define PROCESSES 4
#define DEATHS 2
#define clear_locals seen = 0; id = 0; other = 0; size = 0; mine = 0
#include "common.h"

hidden byte two_holders, blocks_do_not_tile, derived_state_is_wrong, arena_is_not_whole;

#define UNITS 3
#define RECORDS 5
#define FIRST 1

byte holder;
bool gone[PROCESSES + 1];    // as the participants' table has it
bool inside[PROCESSES + 1];  // for the checks only

byte owner[RECORDS], offset[RECORDS], next[RECORDS];  // the truth
byte units[RECORDS], previous[RECORDS];               // derived, like these:
bool listed[RECORDS], in_use[RECORDS];

hidden byte at, before;

#define is_free(block) (block != 0 && owner[block] == 0)
#define extent_of(block) ((next[block] == 0 -> UNITS : offset[next[block]]) - offset[block])

inline check_tiling() {
  at = FIRST;
  do
  :: at == 0 -> break
  :: else -> check(extent_of(at) > 0, blocks_do_not_tile); at = next[at]
  od;
  skip
}

inline check_derived() {
  at = FIRST;
  before = 0;
  do
  :: at == 0 -> break
  :: else ->
    check(units[at] == extent_of(at) && previous[at] == before && in_use[at] &&
          listed[at] == is_free(at) && !(is_free(at) && is_free(before)), derived_state_is_wrong);
    before = at;
    at = next[at]
  od;
  skip
}

#define guarded(action) write(d_step { action; check_tiling() })

inline contend() {
  do
  :: seen = holder;
    if
    :: seen == 0 || gone[seen]
    :: seen != 0 && !gone[seen] && (!alive[seen] || is(rob_the_slow)) -> write(gone[seen] = true)
    :: holder != seen -> seen = 0
    fi;
    if
    :: is(take_over_by_store) && seen != 0 -> write(holder = me; ok = true)
    :: else -> replace(holder, seen, me)
    fi;
    when(ok, break)
  od;
  atomic {
    for (at : 1 .. PROCESSES) { check(!(inside[at] && alive[at]), two_holders) }
    inside[me] = true
  }
  when(seen != 0 && !is(skip_repair), rebuild());
  atomic { check_derived(); seen = 0 }
}

inline leave() { atomic { inside[me] = false; id = 0; other = 0; size = 0; unlock(holder) } }

inline rebuild() {
  guarded(for (before : 1 .. RECORDS - 1) { listed[before] = false; in_use[before] = false });
  id = FIRST;
  other = 0;
  do
  :: id == 0 -> break
  :: else ->
    guarded(previous[id] = other; in_use[id] = true);
    do
    :: is_free(id) && is_free(next[id]) && !is(repair_does_not_merge) ->
      guarded(next[id] = next[next[id]])
    :: else -> break
    od;
    guarded(units[id] = extent_of(id));
    when(is_free(id), guarded(listed[id] = true));
    other = id;
    id = next[id]
  od
}

inline take() {
  atomic { id = FIRST; do :: !listed[id] -> id++ :: else -> break od; skip }
  guarded(listed[id] = false);
  if
  :: units[id] > 1 ->
    guarded(other = FIRST; do :: in_use[other] -> other++ :: else -> break od; in_use[other] = true);
    size = next[id];
    when(is(link_before_offset), guarded(next[id] = other));
    guarded(offset[other] = offset[id] + 1);
    guarded(next[other] = size);
    guarded(next[id] = other);
    guarded(previous[other] = id);
    when(size != 0, guarded(previous[size] = other));
    guarded(units[other] = units[id] - 1);
    guarded(listed[other] = true);
    guarded(units[id] = 1)
  :: else
  fi;
  guarded(owner[id] = me; mine = id)
}

inline absorb_next(block) {
  other = next[block];
  guarded(next[block] = next[other]);
  when(next[block] != 0, guarded(previous[next[block]] = block));
  guarded(in_use[other] = false)
}

inline give_back() {
  guarded(owner[mine] = 0; id = mine; mine = 0; size = units[id]);
  if
  :: is_free(next[id]) ->
    guarded(listed[next[id]] = false; size = size + units[next[id]]);
    absorb_next(id)
  :: else
  fi;
  if
  :: is_free(previous[id]) ->
    guarded(id = previous[id]; listed[id] = false; size = size + units[id]);
    absorb_next(id)
  :: else
  fi;
  guarded(units[id] = size);
  guarded(listed[id] = true)
}

proctype user(byte me) {
  byte seen, id, other, size, mine;
  bool ok;
  contend(); take(); leave();
  contend(); give_back(); leave();
  finish
}

init {
  byte me = AUDITOR, seen, id, other, size, mine;
  bool ok;
  atomic {
    read_mutant;
    units[FIRST] = UNITS; listed[FIRST] = true; in_use[FIRST] = true;
    start(user, 1); start(user, 2); start(user, 3)
  }
  timeout;
  atomic {
    check(!busy[1] && !busy[2] && !busy[3], waits_forever);
    contend();
    for (seen : 1 .. RECORDS - 1) { when(owner[seen] != 0, mine = seen; give_back()) }
    check(next[FIRST] == 0 && units[FIRST] == UNITS, arena_is_not_whole)
  }
  finish
}
