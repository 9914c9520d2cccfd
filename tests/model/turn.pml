// A lock's heir (lease/lock.hpp). Two greedy processes take the lock three times each, and a third
// waits for its turn. A holder's death is known at once, and only a dead heir is absent for long.

#define ignore_the_heir 1  // mutant: the quick way to lock does not look for an heir
#define keep_a_dead_heir 2 // mutant: nobody clears an heir that leaves a free lock alone
#define never_resign 3     // mutant: the heir stays heir after its turn
#define younger_displaces 4 // mutant: a younger waiter takes the place of an older heir

#define PROCESSES 4
#define DEATHS 2
#define clear_locals seen = 0; round = 0; waited = false
#include "common.h"

hidden byte heir_is_overtaken;

#define OLDEST 1  // A lower id has waited longer.
byte holder, heir;
byte overtakes;  // for the checks only: since the oldest became the heir
bool oldest_waits;

#define is_free (holder == 0 || !alive[holder])

inline acquire() {
  do
  :: seen = heir;
    if
    :: seen == 0 || seen == me || is(ignore_the_heir) ->
      atomic {
        ok = is_free;
        if
        :: ok ->
          holder = me;
          when(me == OLDEST, oldest_waits = false);
          when(oldest_waits && alive[OLDEST], overtakes++);
          // Each of the others may have looked for an heir just before there was one.
          check(overtakes <= 2, heir_is_overtaken);
          may_die
        :: else
        fi
      }
      when(ok, break)
    :: else
    fi;
    if
    :: seen == 0 || seen > me || is(younger_displaces) && seen != me ->
      replace_and(heir, seen, me, waited = true; when(me == OLDEST, oldest_waits = true))
    :: atomic { seen != 0 && !alive[seen] && is_free && !is(keep_a_dead_heir) } ->
      replace(heir, seen, 0)
    :: heir != seen || seen == me && is_free
    fi
  od;
  when(waited && !is(never_resign), replace(heir, me, 0));
  atomic { seen = 0; waited = false }
}

proctype user(byte me) {
  byte seen, round;
  bool ok, waited;
  for (round : 1 .. (me == OLDEST -> 1 : 3)) { acquire(); unlock(holder) }
  finish
}

init {
  byte me = AUDITOR, seen, round;
  bool ok, waited;
  atomic { read_mutant; start(user, 1); start(user, 2); start(user, 3) }
  timeout;
  check(!busy[1] && !busy[2] && !busy[3], waits_forever);
  finish
}
