// Adding further leases to one block without the pool lock (lease/further_leases.hpp). A lender
// has the block's first lease, and lets go once each of two adders has finished or died. Each adder
// has an entry of its own. A collector runs twice meanwhile, and may die.

#define no_fresh_bit 1      // mutant: an adder sets only the further bit
#define bits_before_list 2  // mutant: an adder sets the bits before it lists its entry
#define clear_by_store 3    // mutant: the further bit is cleared without comparing the state
#define count_on_free 4     // mutant: an entry is counted although its block is free

#define PROCESSES 4
#define DEATHS 1
#define clear_locals seen = 0; at = 0; turn = 0
#include "common.h"

hidden byte block_given_out_while_held, lease_on_free_block, block_leaked;

#define COLLECTOR 3
#define RELEASED 7
#define FURTHER 1
#define FRESH 2

mtype = { held, released, idle, freed };
mtype first = held;
byte state, further, added, counting, pool_lock;
byte owner[3], next[3];  // of entries 1 and 2
bool counted[3];
bool finished[3], using[3];

#define settle when(state == 0 && first == released, first = idle)
#define is_using(id) (using[id] && alive[id])
#define check_unheld \
  check(first != idle || !is_using(1) && !is_using(2), block_given_out_while_held)

inline finish_counting() {
  do
  :: counting == 0 -> break
  :: else ->
    when(!counted[counting] && (first != freed || is(count_on_free)),
         write(check(first != freed, lease_on_free_block); further++);
         write(counted[counting] = true));
    write(counting = next[counting])
  od
}

inline count_added() {
  finish_counting();
  do
  :: turn = added;
    if
    :: turn == 0 -> break
    :: else ->
      write(counting = turn);
      replace(added, turn, 0);
      when(ok, finish_counting(); break)
    fi
  od;
  turn = 0
}

inline collect_block() {
  do
  :: further != 0 -> break
  :: else ->
    seen = state;
    if
    :: seen & FRESH -> write(state = state & ~FRESH)
    :: seen == FURTHER ->
      count_added();
      if
      :: further != 0
      :: further == 0 && is(clear_by_store) -> write(state = 0)
      :: else -> replace(state, seen, 0)
      fi
    :: seen == 0 ->
      write(settle; check_unheld);
      write(when(first == idle && further == 0, first = freed));
      break
    fi
  od;
  seen = 0
}

inline collect_entries() {
  for (at : 1 .. 2) {
    if
    :: owner[at] == RELEASED ->
      count_added();
      atomic { seen = counted[at]; counted[at] = false; may_die }
      write(owner[at] = 0);
      when(seen, write(further--))
    :: else
    fi
  }
}

proctype adder(byte me) {
  byte seen, at, turn;
  bool ok;
  write(owner[me] = me);
  when(is(bits_before_list), write(state = FURTHER | FRESH));
  do
  :: write(seen = added; next[me] = seen); replace(added, seen, me); when(ok, break)
  od;
  write(seen = 0; when(!is(bits_before_list), state = state | (is(no_fresh_bit) -> 1 : 3));
        using[me] = true; finished[me] = true);
  write(using[me] = false; owner[me] = RELEASED);
  finish
}

proctype lender() {
  atomic {
    (finished[1] || !alive[1]) && (finished[2] || !alive[2]);
    first = released;
    settle;
    check_unheld
  }
}

proctype collector(byte me) {
  byte seen, at, turn;
  bool ok;
  write(pool_lock = me);
  collect_entries();
  collect_block();
  collect_entries();
  collect_block();
  unlock(pool_lock);
  finish
}

init {
  byte me = AUDITOR, seen, at, turn;
  bool ok;
  atomic { read_mutant; start(adder, 1); start(adder, 2); start(collector, COLLECTOR); run lender() }
  timeout;
  atomic {
    check(!busy[1] && !busy[2] && !busy[COLLECTOR], waits_forever);
    when(pool_lock != 0, further = counted[1] + counted[2]);
    for (at : 1 .. 2) { when(owner[at] == at, owner[at] = RELEASED) }
    collect_entries();
    collect_block();
    check(first == freed && owner[1] == 0 && owner[2] == 0, block_leaked)
  }
  finish
}
