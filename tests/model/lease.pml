// The life of one block (lease/lease_table.hpp, sync/dirty_set.hpp, pool/block_cache.hpp): sharing
// and release without a lock, acquiring by handle, retaking, collection, and reclaim from the dead.
//
// The keeper holds the block. It gives a side lease to each holder, releases its own, and may take
// the block again and share it with itself. The guest acquires the keeper's first handle. The rival
// may forget the block, and allocates it if it can. The keeper is joined by two of the others.
// further.pml has the table of further leases in detail; here the guest's is one word.

#define settle_by_store 1     // mutant: settling writes the state without comparing it
#define private_if_named 2    // mutant: a named block becomes idle in the same generation
#define retake_by_store 3     // mutant: retaking writes the owner without comparing it
#define forget_looks_first 4  // mutant: forget reads the owner before it clears the keeper
#define hint_downwards 5      // mutant: a hint's summary bit is set before its own
#define sweep_trusts_hints 6  // mutant: a sweep collects only what is hinted
#define timeless_mark 7       // mutant: the mark of a released first lease has no generation
#define word_before_bit 8     // mutant: a side lease's word is cleared before its bit
#define give_before_bit 9     // mutant: a side lease is passed on before its bit is set

#define PROCESSES 6
#define DEATHS 2
#define clear_locals seen = 0; was = 0; at = 0; got = false
#include "common.h"

hidden byte block_given_out_while_held, lease_stolen, stale_handle_accepted, block_leaked;

#define KEEPER 1
#define GUEST 4
#define RIVAL 5
#define NONE 0
#define ORPHAN 7
#define IDLE 8
#define RELEASED 9
#define is_held(word) (word != NONE && word < IDLE)
#define has_ended(word) (word == ORPHAN || is_held(word) && gone[word])

// In `state`, above a bit for each of two side leases.
#define FURTHER 4
#define SHARED 7
#define NAMED 8
#define STEP 16
#define mark_of(state) (is(timeless_mark) -> RELEASED : RELEASED + 1 + (state) / STEP)
#define next_of(state) ((state | (STEP - 1)) + 1)

byte pool_lock;
bool gone[PROCESSES + 1], unswept;
byte owner = KEEPER, state;  // the record
bool keeper = true;
byte side[2], further_owner;
bool top, leaf, further_hint;

// For the checks only.
bool using[PROCESSES + 1];
bool reused;
hidden byte who;

#define note_death(id) when(!gone[id], gone[id] = true; unswept = true)

inline start_new_use() {
  for (who : 1 .. PROCESSES) { check(!(using[who] && alive[who]), block_given_out_while_held) }
  using[me] = true;
  reused = true
}

inline add_hint() {
  when(is(hint_downwards) && !top, write(top = true));
  when(!leaf, write(leaf = true));
  when(!is(hint_downwards) && !top, write(top = true))
}

inline settle() {
  atomic { seen = state; ok = !(seen & SHARED); when(!ok, seen = 0) }
  if
  :: ok ->
    was = owner;
    if
    :: was == mark_of(seen) && is(settle_by_store) -> write(state = next_of(seen))
    :: was == mark_of(seen) && !is(settle_by_store) -> replace(state, seen, next_of(seen))
    :: else -> ok = seen >= STEP && was == mark_of(seen - STEP)
    fi;
    when(ok, replace(owner, was, IDLE));
    atomic { seen = 0; was = 0 }
  :: else
  fi
}

inline release_first() {
  atomic { check(owner == me || owner == ORPHAN, lease_stolen); seen = state }
  if
  :: (seen & (is(private_if_named) -> SHARED : STEP - 1)) == 0 ->
    write(owner = IDLE; seen = 0; ok = true)
  :: else -> write(owner = mark_of(seen); seen = 0); settle()
  fi;
  when(ok && !keeper, add_hint())
}

inline release_side(index) {
  atomic { check(side[index] == me || side[index] == ORPHAN, lease_stolen); seen = state }
  when(is(word_before_bit), write(side[index] = NONE));
  if
  :: (seen & SHARED) == 1 << index && owner == mark_of(seen) -> replace(state, seen, next_of(seen))
  :: else -> ok = false
  fi;
  when(!ok, write(state = state & ~(1 << index)));
  write(when(!is(word_before_bit), side[index] = NONE); seen = 0);
  settle();
  when(ok && !keeper, add_hint())
}

#define set_bit(index) write(state = state | 1 << index)

inline share(index, holder) {
  replace(side[index], NONE, me);
  if
  :: ok ->
    when(!is(give_before_bit), set_bit(index));
    write(side[index] = holder; using[holder] = true);
    when(is(give_before_bit), set_bit(index))
  :: else
  fi
}

inline release_further() {
  write(using[me] = false; further_owner = RELEASED);
  write(further_hint = true)
}

inline free_if_idle() {
  replace(owner, IDLE, NONE);
  when(ok && keeper, write(keeper = false))
}

inline collect_block() {
  if
  :: further_owner == NONE ->
    when(state & FURTHER, write(state = state & ~FURTHER));
    settle();
    when(!keeper, free_if_idle())
  :: else
  fi
}

inline collect_further() {
  when(further_owner == RELEASED, write(further_owner = NONE); collect_block())
}

inline collect() {
  when(further_hint, write(further_hint = false); collect_further());
  if
  :: top -> write(top = false); write(ok = leaf; leaf = false); when(ok, collect_block())
  :: else
  fi
}

// A dead owner's word changes only under the pool lock, so one step reads and swaps it.
#define adopt(word) atomic { ok = has_ended(word); when(ok, word = ORPHAN; may_die) }

inline sweep() {
  adopt(owner);
  when(ok, release_first());
  for (at : 0 .. 1) { adopt(side[at]); when(ok, release_side(at)) }
  adopt(further_owner);
  when(ok, release_further());
  when(!is(sweep_trusts_hints), collect_further(); collect_block())
}

// participants.pml has the flags in detail. Here a death is noted only under the lock.
inline lock_and_reclaim() {
  lock_and(pool_lock, note_death(pool_lock));
  when(ok, write(keeper = false));
  atomic { for (who : 1 .. PROCESSES) { when(!alive[who], note_death(who)) } skip }
  when(unswept, sweep(); write(unswept = false; at = 0));
  collect()
}

inline take_idle() {
  if
  :: keeper && is(forget_looks_first) -> free_if_idle(); write(keeper = false)
  :: keeper && !is(forget_looks_first) -> write(keeper = false); free_if_idle()
  :: else
  fi
}

proctype keeper_process(byte me; byte holders) {
  byte seen, was, at;
  bool ok, got;
  write(skip);
  when(holders > 0, share(0, 2));
  when(holders > 1, share(1, 3));
  using[me] = false;
  release_first();
  if
  :: keeper && owner == IDLE ->
    if
    :: is(retake_by_store) -> write(owner = me; ok = true)
    :: else -> replace(owner, IDLE, me)
    fi;
    if
    :: ok ->
      when(keeper, atomic { start_new_use() }; share(0, me); got = ok);
      using[me] = got;
      release_first();
      when(got, check(owner != IDLE && owner != NONE, lease_stolen); using[me] = false;
           release_side(0))
    :: else
    fi
  :: true
  fi;
  finish
}

proctype holder(byte me) {
  byte seen, was, at;
  bool ok, got;
  side[me - 2] == me || !busy[KEEPER];
  when(side[me - 2] == me, write(using[me] = false); release_side(me - 2));
  finish
}

proctype guest(byte me) {
  byte seen, was, at;
  bool ok, got;
  lock_and_reclaim();
  do
  :: seen = state;
    got = is_held(owner) || seen & SHARED;
    if
    :: seen / STEP != 0 || !(seen & NAMED) -> got = false; break
    :: else -> replace(state, seen, (got -> seen | FURTHER : seen)); when(ok, break)
    fi
  od;
  seen = 0;
  when(got, write(further_owner = me; check(!reused, stale_handle_accepted); using[me] = true));
  unlock(pool_lock);
  when(got, release_further());
  finish
}

proctype rival(byte me) {
  byte seen, was, at;
  bool ok, got;
  lock_and_reclaim();
  if
  :: take_idle()
  :: true
  fi;
  when(owner == NONE, write(owner = me; start_new_use(); got = true));
  unlock(pool_lock);
  when(got, using[me] = false; release_first());
  finish
}

#define start_keeper(holders) busy[KEEPER] = true; run keeper_process(KEEPER, holders)

init {
  byte me = AUDITOR, seen, was, at;
  bool ok, got;
  atomic {
    read_mutant;
    using[KEEPER] = true;
    if
    :: state = NAMED; start_keeper(0); start(guest, GUEST); start(rival, RIVAL)
    :: state = NAMED; start_keeper(1); start(holder, 2); start(guest, GUEST)
    :: start_keeper(1); start(holder, 2); start(rival, RIVAL)
    :: start_keeper(2); start(holder, 2); start(holder, 3)
    fi
  }
  timeout;
  atomic {
    check(!busy[1] && !busy[2] && !busy[3] && !busy[GUEST] && !busy[RIVAL], waits_forever);
    lock_and_reclaim();
    take_idle();
    check(owner == NONE && side[0] == NONE && side[1] == NONE && further_owner == NONE, block_leaked)
  }
  finish
}
