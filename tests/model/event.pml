// Sleeping and waking (sync/event.hpp). Two wakers post an item each, and three sleepers take one
// each or give up. No sleep has to end by itself here, so a wake that the code would get back at its
// next look counts as lost. That look is what covers a process that dies awake, so the only death
// here is a sleeper's. The kernel may wake any sleeper, as real-time priorities allow.

#define drop_wake_up 1        // mutant: the waker counts a sleeper off and calls no futex
#define no_second_look 2      // mutant: the sleeper does not look again after it arms
#define keep_the_wake 3       // mutant: a sleeper that gives up does not pass its wake on
#define keep_the_sequence 4   // mutant: a wake lowers the count and leaves the sequence
#define post_by_store 5       // mutant: the item is posted by a store, which the next load may pass
#define clear_by_store 6      // mutant: a wake that found nobody clears the count without comparing
#define always_disarm 7       // mutant: a sleeper lowers the count after a wake has done so
#define disarm_when_woken 8   // mutant: a sleeper that was woken disarms like any other

#define PROCESSES 6
#define DEATHS 0
#define clear_locals seen = 0; timed_out = false; woken = false
#include "common.h"

hidden byte wake_up_lost;

#define ONE 16  // a sleeper, above the sequence
byte word, items;
bool asleep[PROCESSES + 1];

inline notify_one() {
  atomic {
    if
    :: word >= ONE -> word = word - ONE + (is(keep_the_sequence) -> 0 : 1); seen = word; ok = true
    :: else -> ok = false
    fi
  }
  if
  :: ok && !is(drop_wake_up) ->
    atomic {
      if
      :: asleep[3] -> asleep[3] = false
      :: asleep[4] -> asleep[4] = false
      :: asleep[5] -> asleep[5] = false
      :: else -> ok = false
      fi
    }
    when(!ok, write(when(word == seen || is(clear_by_store), word = word % ONE); seen = 0))
  :: else
  fi
}

proctype waker(byte me) {
  byte seen;
  bool ok, timed_out, woken;
  if
  :: is(post_by_store) -> ok = word >= ONE; write(items++)
  :: else -> write(items++); ok = true
  fi;
  when(ok, notify_one());
  finish
}

#define disarm write(when(!woken && word >= ONE && (word % ONE == seen || is(always_disarm)), \
                          word = word - ONE); seen = 0; woken = false)

proctype sleeper(byte me) {
  byte seen;
  bool ok, timed_out, woken;
  do
  :: atomic { when(items > 0, items--; break) }
    write(seen = word % ONE; word = word + ONE);
    atomic { ok = items > 0 && !is(no_second_look) }
    if
    :: atomic { ok -> ok = false }
    :: else ->
      atomic { asleep[me] = word % ONE == seen; woken = asleep[me] && !is(disarm_when_woken) }
end:
      atomic {
        if
        :: !asleep[me]
        :: asleep[me] && me == 3 && !timed_out -> asleep[me] = false; timed_out = true; woken = false
        // The kernel takes a thread that is killed out of its queue.
        :: asleep[me] && me == 4 -> asleep[me] = false; alive[me] = false; goto dead
        fi
      }
    fi;
    disarm;
    if
    :: me == 5 -> when(!is(keep_the_wake), notify_one()); break
    :: true
    fi
  od;
  finish
}

init {
  byte me = AUDITOR, seen;
  bool ok, timed_out, woken;
  atomic {
    read_mutant;
    start(waker, 1); start(waker, 2); start(sleeper, 3); start(sleeper, 4); start(sleeper, 5)
  }
  // Sleeper 5 has no way out of its sleep but a wake, so it shows one that is lost.
  timeout;
  check(!busy[1] && !busy[2], waits_forever);
  check(items == 0 || !(asleep[3] || asleep[4] || asleep[5]), wake_up_lost);
  finish
}
