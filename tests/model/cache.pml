// A cache with one key (queue/cache_index.hpp, cache/computations.hpp). Two processes find or
// compute its value, and a third erases the key or evicts it. Each value has one buffer. The lock
// is taken over in one step, which lock.pml justifies.

#define skip_repair 1          // mutant: the new holder of the lock does not repair
#define entry_before_buffer 2  // mutant: an entry joins the cache before its buffer's lease does
#define buffer_before_entry 3  // mutant: a removal frees the buffer while the entry is in the cache
#define repair_keeps_strays 4  // mutant: repair keeps a buffer that no entry lists
#define share_after_unlock 5   // mutant: a hit takes its lease once the lock has gone
#define erase_leaves_claim 6   // mutant: an erase does not end the computation under way
#define wait_for_the_dead 7    // mutant: a dead process's computation counts as running
#define always_compute 8       // mutant: a miss does not look for a computation

#define PROCESSES 4
#define DEATHS 2
#define clear_locals id = 0; ticket = 0
#include "common.h"

hidden byte freed_in_use, table_is_wrong, lease_leaks, stale_value, computed_twice;

#define VALUES 2  // Process n computes value n.
#define ENTRY 10  // Owners past the processes' own numbers.
#define BUFFER 11
#define DOOMED 12

byte holder;
bool changing;
byte entry[VALUES + 1], buffer[VALUES + 1];  // the truth: their leases' owners, or 0
byte slot;                                   // derived: the value that the key has
byte claim;                                  // the ticket, which here is its process's number

bool computing[VALUES + 1], outdated[VALUES + 1];  // for the checks only
hidden byte at;

#define is_running (claim != 0 && (alive[claim] || is(wait_for_the_dead)))

inline repair() {
  write(slot = 0);
  for (id : 1 .. VALUES) {
    when(buffer[id] == BUFFER && !is(repair_keeps_strays), write(buffer[id] = DOOMED))
  }
  for (id : 1 .. VALUES) {
    if
    :: entry[id] == ENTRY ->
      when(buffer[id] == DOOMED, write(buffer[id] = BUFFER));
      write(slot = id)
    :: else
    fi
  }
  for (id : 1 .. VALUES) {
    when(entry[id] == DOOMED, write(entry[id] = 0));
    when(buffer[id] == DOOMED, write(buffer[id] = 0))
  }
  write(changing = false)
}

inline enter() {
  lock(holder);
  when(ok && changing && !is(skip_repair), repair());
  d_step {
    for (at : 1 .. VALUES) {
      check((slot == at) == (entry[at] == ENTRY), table_is_wrong);
      check(slot != at || buffer[at] == BUFFER, freed_in_use);
      check(slot == at || (entry[at] < ENTRY && buffer[at] < ENTRY), lease_leaks)
    }
    id = 0;
    ok = false
  }
}

inline remove() {
  write(changing = true; id = slot);
  when(is(buffer_before_entry), write(buffer[id] = 0));
  write(entry[id] = DOOMED);
  write(slot = 0);
  write(buffer[id] = 0);
  write(entry[id] = 0);
  write(changing = false; id = 0)
}

inline add() {
  when(slot != 0, remove());
  write(changing = true);
  when(is(entry_before_buffer), write(entry[me] = ENTRY));
  write(buffer[me] = BUFFER);
  write(entry[me] = ENTRY);
  write(slot = me);
  write(changing = false)
}

// A side lease can be added only to a block that is still held.
#define share write(check(buffer[id] != 0, freed_in_use))

proctype asker(byte me) {
  byte id, ticket;
  bool ok;
  do
  :: enter();
    if
    :: slot != 0 ->
      atomic { id = slot; check(!outdated[id], stale_value) }
      if
      :: is(share_after_unlock) -> unlock(holder); share
      :: else -> share; unlock(holder)
      fi;
      goto dead
    :: slot == 0 && is_running && !is(always_compute) ->
      ticket = claim;
      unlock(holder);
      atomic { claim != ticket || !is_running; ticket = 0 }
    :: else -> break
    fi
  od;
  atomic {
    check(!(computing[3 - me] && alive[3 - me] && !outdated[3 - me]), computed_twice);
    computing[me] = true;
    claim = me;
    may_die
  }
  unlock(holder);
  if
  :: write(entry[me] = me; buffer[me] = me);
    enter();
    if
    :: claim == me -> add(); write(claim = 0; computing[me] = false)
    :: else -> write(entry[me] = 0; buffer[me] = 0; computing[me] = false)
    fi;
    unlock(holder)
  :: atomic { computing[me] = false; replace(claim, me, 0) }  // The computation throws.
  fi;
  finish
}

proctype remover(byte me) {
  byte id, ticket;
  bool ok;
  enter();
  if
  :: write(when(!is(erase_leaves_claim), claim = 0);
           outdated[1] = computing[1] && slot != 1; outdated[2] = computing[2] && slot != 2)
  :: skip  // An eviction leaves the computation alone.
  fi;
  when(slot != 0, remove());
  unlock(holder);
  finish
}

init {
  byte me = AUDITOR, id, ticket;
  bool ok;
  atomic { read_mutant; start(asker, 1); start(asker, 2); start(remover, 3) }
  timeout;
  check(!busy[1] && !busy[2] && !busy[3], waits_forever);
  enter();
  check(slot == 0 || !outdated[slot], stale_value);
  finish
}
