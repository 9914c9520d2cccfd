// The queue for room (room/room_queue.hpp). Two holders release a block each, without the lock, and
// three requests wait for one each; the last may give up. No sleep ends by itself and nobody dies,
// since after a death each waiter's own next look takes over.

#define collect_before_election 1 // mutant: a waiter that leaves looks for room before it elects
#define call_nobody 2             // mutant: a waiter that leaves does not call the next
#define leave_quietly 3           // mutant: a waiter that gives up does not call the next
#define ignore_the_order 4        // mutant: a request takes room that an older one could use

#define PROCESSES 6
#define DEATHS 0
#define clear_locals room = 0
#include "common.h"

hidden byte room_lies_unused, waiter_is_overtaken, at, best;

byte released, pool_lock, first, tickets;
byte ticket[PROCESSES];  // 0 if it is not in the queue
bool woken[PROCESSES];   // `called`, or the event's sequence has moved

inline find_oldest() {
  best = 0;
  for (at : 3 .. 5) { when(ticket[at] != 0 && (best == 0 || ticket[at] < ticket[best]), best = at) }
}

inline elect_and_call() {
  when(is(collect_before_election), room = released);
  atomic { find_oldest(); first = best }
  when(!is(collect_before_election), room = released);
  atomic { find_oldest(); when(room > 0 && !is(call_nobody), woken[best] = true); room = 0 }
}

proctype holder(byte me) {
  byte room;
  bool ok;
  released++;
  room = first;
  woken[room] = true;
  finish
}

proctype request(byte me) {
  byte room;
  bool ok;
  do
  :: woken[me] = false;
    lock(pool_lock);
    atomic {
      find_oldest();
      ok = released > 0 && (best == 0 || best == me || is(ignore_the_order));
      check(!ok || best == 0 || best == me, waiter_is_overtaken);
      if
      :: ok -> released--; ticket[me] = 0
      :: else -> when(ticket[me] == 0, tickets++; ticket[me] = tickets)
      fi
    }
    elect_and_call();
    unlock(pool_lock);
    when(ok, break);
end:
    if
    :: woken[me]
    :: me == 5 ->
      ticket[me] = 0;
      atomic { find_oldest(); room = best }
      when(!is(leave_quietly), woken[room] = true);
      break
    fi
  od;
  finish
}

init {
  byte me = AUDITOR, room;
  bool ok;
  atomic {
    read_mutant;
    start(holder, 1); start(holder, 2); start(request, 3); start(request, 4); start(request, 5)
  }
  timeout;
  check(released == 0 || !busy[3] && !busy[4], room_lies_unused);
  finish
}
