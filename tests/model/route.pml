// The calls of one affinity key (detail/service/router.hpp). A client queues two. Of two servers, the
// first may leave at any time, and the second may come late. Any of them may die with the lock.

#define move_a_busy_key 1      // mutant: a new call moves a key whose earlier calls are in a list
#define unlist_before_claim 2  // mutant: a server frees a call's entry before it claims the call
#define leave_silently 3       // mutant: a server leaves without changing the roster
#define clear_the_count 4      // mutant: a rebuild counts the waiting calls from 0
#define rebuild_unsorted 5     // mutant: a rebuild does not restore the order of submission
#define rebuild_moves_keys 6   // mutant: a rebuild gives a key to another server, though its own lives

#define PROCESSES 4
#define DEATHS 2
#define clear_locals call = 0; each = 0; seen = 0; before = 0; desk = 0; wanted = 0
#include "common.h"

hidden byte started_out_of_order, key_left_its_server;

#define CLIENT 3
#define CALLS 2

bool serving[3];             // the desks, which have the numbers of their servers
byte roster;                 // without the deaths
byte router_lock, lists_follow, waiting;
byte list[3];                // two bits for each call, with the first at the bottom
bool entry[CALLS + 1];       // whether its `order` is set
bool queued[CALLS + 1];      // its record's phase
byte key_server, key_waiting;

// For the checks only.
byte last_started, last_server;

#define is_serving(server) (serving[server] && alive[server])
#define is_stale (lists_follow != roster + deaths + 1)
#define is_wanted(call) (queued[call] && alive[CLIENT])

inline enlist(which) {
  write(key_waiting++);
  if
  :: (key_waiting == 1 || is(move_a_busy_key)) && (!is_serving(key_server) || is(rebuild_moves_keys)) ->
    if
    :: is_serving(1) -> desk = 1
    :: is_serving(2) -> desk = 2
    :: else -> desk = 0
    fi;
    write(key_server = desk)
  :: else
  fi;
  write(waiting++; desk = key_server);
  when(is_serving(desk), write(list[desk] = list[desk] | which << (list[desk] == 0 -> 0 : 2)));
  desk = 0
}

inline rebuild() {
  seen = roster + deaths;
  write(lists_follow = 0);
  write(key_waiting = 0);
  for (each : 1 .. CALLS) {
    if
    :: entry[each] && is_wanted(each) -> wanted = wanted | each
    :: else -> write(entry[each] = false)
    fi
  }
  write(list[1] = 0);
  write(list[2] = 0);
  when(is(clear_the_count), write(waiting = 0));
  before = waiting;
  for (each : 1 .. CALLS) {
#define NEXT (is(rebuild_unsorted) -> CALLS + 1 - each : each)
    when(wanted & NEXT, enlist(NEXT))
  }
  write(waiting = waiting - before; before = 0; wanted = 0; each = 0);
  write(lists_follow = seen + 1; seen = 0)
}

inline lock_up_to_date() {
  lock(router_lock);
  when(ok || is_stale, ok = false; rebuild())
}

proctype client(byte me) {
  byte call, each, seen, before, desk, wanted;
  bool ok;
  for (call : 1 .. CALLS) {
    lock_up_to_date();
    write(queued[call] = true);
    write(entry[call] = true);
    enlist(call);
    unlock(router_lock)
  }
  finish
}

proctype server(byte me) {
  byte call, each, seen, before, desk, wanted;
  bool ok;
  when(me == 2, write(serving[me] = true); write(roster++));
end:
  do
  :: list[me] != 0 || waiting != 0 && is_stale ->
    lock_up_to_date();
    call = list[me] & 3;
    if
    :: call != 0 ->
      when(is(unlist_before_claim), write(entry[call] = false));
      if
      :: is_wanted(call) ->
        write(check(call > last_started, started_out_of_order);
              check(last_server == me || !is_serving(last_server), key_left_its_server);
              queued[call] = false; last_started = call; last_server = me)
      :: else
      fi;
      write(list[me] = list[me] >> 2);
      write(waiting--);
      write(key_waiting--);
      write(entry[call] = false; call = 0)
    :: else
    fi;
    unlock(router_lock)
  :: me == 1 ->
    write(serving[me] = false);
    when(!is(leave_silently), write(roster++));
    break
  od;
  finish
}

init {
  byte me = AUDITOR, call, each, seen, before, desk, wanted;
  bool ok;
  atomic {
    read_mutant;
    serving[1] = true;
    start(client, CLIENT);
    start(server, 1);
    start(server, 2)
  }
  timeout;
  check(!is_serving(2) || !is_wanted(1) && !is_wanted(2), waits_forever);
  finish
}
