// The table of participants (lease/participants.hpp): a death is recorded without a lock, its slot
// is reused at once, and still a sweep follows every death. Two processes enter the table and hold a
// lease each, while two more probe and sweep.

#define enter_clears_flag 1   // mutant: a newcomer drops its slot's `unannounced` flag
#define probe_by_store 3      // mutant: a death is recorded without comparing the word
#define publish_before_lock 4 // mutant: an id is published before its byte is locked
#define count_after_sweep 2   // mutant: a sweep records the count of deaths that it finds at its end

#define PROCESSES 5
#define DEATHS 2
#define clear_locals slot = 0; word = 0; id = 0
#include "common.h"

hidden byte living_lose_a_lease, lease_leaked;

#define USERS 2
#define GONE 64
#define UNANNOUNCED 128

byte slots[2];
byte slot_of[USERS + 1];  // in the code, the low bits of the id
bool byte_locked[USERS + 1], leased[USERS + 1];
byte pool_lock, counted, swept;

#define is_gone(id) ((slots[slot_of[id]] & ~UNANNOUNCED) != id)
#define is_taken(word) (word != 0 && (word & GONE) == 0)

inline probe_all() {
  for (slot : 0 .. 1) {
    id = slots[slot] & ~UNANNOUNCED;
    if
    :: is_taken(id) && !(byte_locked[id] && alive[id]) ->
      do
      :: atomic { is_gone(id) -> break }
      :: atomic { !is_gone(id) -> word = id | (slots[slot] & UNANNOUNCED) }
        if
        :: is(probe_by_store) -> write(slots[slot] = id | GONE | UNANNOUNCED)
        :: else -> replace(slots[slot], word, id | GONE | UNANNOUNCED)
        fi
      od
    :: else
    fi;
    word = slots[slot];
    if
    :: word & UNANNOUNCED ->
      write(counted++);
      replace(slots[slot], word, word & ~UNANNOUNCED)
    :: else
    fi;
    atomic { id = 0; word = 0 }
  }
}

inline sweep() {
  for (id : 1 .. USERS) {
    if
    :: atomic { leased[id] && is_gone(id) -> check(!alive[id], living_lose_a_lease) }
      write(leased[id] = false)
    :: atomic { !(leased[id] && is_gone(id)) }
    fi
  }
}

inline reclaim() {
  lock(pool_lock);
  when(ok, sweep());
  word = counted;
  when(word != swept, sweep(); write(swept = (is(count_after_sweep) -> counted : word)));
  unlock(pool_lock)
}

proctype user(byte me) {
  byte slot, word, id;
  bool ok;
  byte_locked[me] = !is(publish_before_lock);
  do
  :: slot == 2 -> break
  :: else ->
    word = slots[slot];
    if
    :: is_taken(word) -> atomic { slot++; word = 0 }
    :: else ->
      replace_and(slots[slot], word, me | (is(enter_clears_flag) -> 0 : word & UNANNOUNCED),
                  slot_of[me] = slot; word = 0);
      when(ok, break)
    fi
  od;
  if
  :: ok ->
    write(byte_locked[me] = true; leased[me] = true);
    write(leased[me] = false);
    write(slots[slot] = slots[slot] | GONE);
    byte_locked[me] = false
  :: else
  fi;
  finish
}

proctype sweeper(byte me) {
  byte slot, word, id;
  bool ok;
  probe_all();
  reclaim();
  finish
}

init {
  byte me = AUDITOR, slot, word, id;
  bool ok;
  atomic {
    read_mutant;
    start(user, 1); start(user, 2); start(sweeper, 3); start(sweeper, 4)
  }
  timeout;
  atomic {
    for (id : 1 .. AUDITOR - 1) { check(!busy[id], waits_forever) }
    probe_all();
    reclaim();
    check(!leased[1] && !leased[2], lease_leaked)
  }
  finish
}
