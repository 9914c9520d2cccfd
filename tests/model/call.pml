// One call's record (detail/service/, queue/call_record.hpp), with clients and servers dying at any
// step. The first client calls, retries once if its server dies or gives up, and may cancel at any
// time. It is joined by two servers, or by any two of a server, a sweeper and a second client, which
// reuses the record if it can.
// One lease travels as the request, and comes back as the reply.

#define advance_before_claim 1  // mutant: a server moves `head` on before it claims the call
#define claim_by_store 2        // mutant: a server claims without comparing the state
#define reuse_while_running 3   // mutant: a record is reused while its server still has it
#define take_from_dead_caller 4 // mutant: a server takes a dead caller's request
#define no_sweep_request 5      // mutant: a reply that nobody will fetch asks for no sweep
#define judge_without_recheck 6 // mutant: a sweep does not read the state again after a death
#define caller_before_attempt 7 // mutant: a reused record gets its caller before its attempt
#define ignore_ticket 8         // mutant: a stale queue entry may claim the record's next call
#define ignore_abandoned 9      // mutant: a server hands its reply to a caller that has left

#define PROCESSES 6
#define DEATHS 2
#define clear_locals seen = 0; at = 0; mine = 0; whom = 0; lease = 0; was = 0; retried = false
#include "common.h"

hidden byte call_run_twice, wrong_answer, lease_freed_in_use, lease_leaked, claimed_out_of_turn;

#define IDLE 0
#define QUEUED 1
#define RUNNING 2
#define REPLIED 3
#define DROPPED 5
#define LOST 6
#define ABANDONED 8
#define phase(word) ((word) & 7)
#define whose(word) ((word) >> 4)
#define state(phase, whose) ((whose) << 4 | phase)

#define ATTEMPTS 3
#define FREE 0
#define ORPHAN 7
#define owner_for(serial) (8 + serial)

byte word, attempt, caller, holder;  // the record
byte parcel;                         // the lease that it names: each attempt has its own
byte owner[ATTEMPTS + 1];
bool entry[ATTEMPTS];                // whether this place of the queue names the record
byte head, tail;
bool sweep_wanted;                   // by `ask_for_sweep`, or for a death that is not yet swept

// For the checks only.
bool was_run[ATTEMPTS + 1];
byte swept_deaths;

#define is_gone(id) (!alive[id])
#define in_service(word) (phase(word) == RUNNING && !is_gone(whose(word)))
#define done_with_lease write(check(owner[lease] == me, lease_freed_in_use); owner[lease] = FREE)

inline take_parcel() {
  atomic { lease = parcel; check(lease == mine, wrong_answer) }
  write(check(owner[lease] == owner_for(mine), lease_freed_in_use); owner[lease] = me)
}

inline discard() {
  atomic { lease = parcel; check(lease == mine, wrong_answer) }
  write(check(owner[lease] == owner_for(mine), lease_freed_in_use); owner[lease] = FREE; lease = 0)
}

inline try_reserve() {
  was = holder;
  ok = was == 0 || is_gone(was);
  when(ok, ok = !in_service(word) || is(reuse_while_running));
  when(ok, replace(holder, was, me));
  was = 0;
  do
  :: !ok -> break
  :: else ->
    seen = word;
    if
    :: in_service(seen) && !is(reuse_while_running) -> write(holder = 0; ok = false)
    :: else ->
      when(phase(seen) != QUEUED, break);
      replace(word, seen, IDLE);
      when(ok, break);
      ok = true
    fi
  od;
  seen = 0
}

// Only the record's holder pushes here, so a push never loses its place to another.
inline send() {
  when(is(caller_before_attempt), write(caller = me));
  write(attempt++; mine = attempt; owner[mine] = me);
  write(word = IDLE);
  write(caller = me; parcel = mine);
  write(owner[mine] = owner_for(mine));
  when(entry[tail], write(tail++));
  write(word = state(QUEUED, tail));
  write(entry[tail] = true);
  write(tail++)
}

inline withdraw() {
  do
  :: seen = word;
    if
    :: phase(seen) == RUNNING -> replace(word, seen, seen | ABANDONED); when(ok, break)
    :: phase(seen) == QUEUED -> replace(word, seen, IDLE); when(ok, seen = 0; discard(); break)
    :: phase(seen) == REPLIED -> seen = 0; discard(); break
    :: else -> break
    fi
  od
}

proctype client(byte me) {
  byte seen, at, mine, whom, lease, was;
  bool ok, retried = me != 1, may_cancel;
  if :: may_cancel = me == 1 :: skip fi;
  try_reserve();
  when(!ok, goto dead);
again:
  send();
end:
  if
  :: phase(word) == REPLIED -> take_parcel()
  :: phase(word) == LOST || phase(word) == RUNNING && is_gone(whose(word)) ->
    when(!retried, retried = true; goto again);
    withdraw()
  :: may_cancel -> withdraw()
  fi;
  write(holder = 0; seen = 0; mine = 0);
  when(lease != 0, done_with_lease);
  finish
}

// `hand_back` and `conclude`. Only the flag can fail the swap, so the loop around it is one step.
inline finish_call(to, has_parcel) {
  atomic {
    ok = !(word & ABANDONED) || is(ignore_abandoned);
    when(ok, word = state(to, me) | word & ABANDONED; may_die)
  }
  if
  :: !ok -> when(to == REPLIED, discard()); write(word = state(DROPPED, me) | ABANDONED)
  :: else
  fi;
  when(has_parcel && is_gone(whom) && !is(no_sweep_request), write(sweep_wanted = true))
}

proctype server(byte me) {
  byte seen, at, mine, whom, lease, was;
  bool ok, retried;
end:
  do
  :: atomic { head < ATTEMPTS && entry[head] -> at = head }
    seen = word;
    if
    :: phase(seen) == QUEUED && (whose(seen) == at || is(ignore_ticket)) && !is_gone(caller) ->
      when(is(advance_before_claim), replace(head, at, at + 1));
      if
      :: is(claim_by_store) -> write(word = state(RUNNING, me); ok = true)
      :: else -> replace_and(word, seen, state(RUNNING, me),
                             check(entry[whose(seen)], claimed_out_of_turn))
      fi;
      if
      :: ok ->
        replace(head, at, at + 1);
        atomic { mine = attempt; whom = caller; seen = 0; at = 0 }
        if
        :: is_gone(whom) && !is(take_from_dead_caller) -> finish_call(DROPPED, true)
        :: else ->
          take_parcel();
          atomic { check(!was_run[mine], call_run_twice); was_run[mine] = true }
          if
          :: word & ABANDONED || is_gone(whom) -> finish_call(DROPPED, false); done_with_lease
          :: me == 4 && mine == 1 -> finish_call(LOST, false); done_with_lease
          :: !(word & ABANDONED || is_gone(whom)) ->
            write(parcel = lease);
            write(check(owner[lease] == me, lease_freed_in_use); owner[lease] = owner_for(mine));
            finish_call(REPLIED, true)
          fi
        fi
      :: else
      fi
    :: else -> replace(head, at, at + 1)
    fi;
    atomic { clear_locals; ok = false }
  od;
  finish
}

inline attempt_has_ended() {
  do
  :: seen = word;
    whom = (phase(seen) == RUNNING -> whose(seen) : caller);
    ok = is_gone(whom) || phase(seen) != RUNNING && seen & ABANDONED;
    when(owner_for(attempt) != was, ok = true; break);
    when(word == seen || is(judge_without_recheck), ok = ok || phase(seen) == DROPPED; break)
  od;
  atomic { seen = 0; whom = 0 }
}

// A sweeper's own death is left to lease.pml and ring.pml.
inline reclaim() {
  atomic { ok = sweep_wanted || swept_deaths != deaths; sweep_wanted = false; swept_deaths = deaths }
  if
  :: ok ->
    for (lease : 1 .. ATTEMPTS) {
      was = owner[lease];
      if
      :: was > ORPHAN -> attempt_has_ended()
      :: else -> ok = was != FREE && is_gone(was)
      fi;
      atomic { when(ok && owner[lease] == was, owner[lease] = FREE); was = 0; ok = false }
    }
  :: else
  fi
}

proctype sweeper(byte me) {
  byte seen, at, mine, whom, lease, was;
  bool ok, retried;
  sweep_wanted = true;  // for some other reason
  reclaim();
  finish
}

init {
  byte me = AUDITOR, seen, at, mine, whom, lease, was;
  bool ok, retried;
  atomic {
    read_mutant;
    start(client, 1);
    if
    :: start(server, 3); start(server, 4)
    :: start(server, 3); start(client, 2); alive[4] = false
    :: start(server, 3); start(sweeper, 5); alive[4] = false
    :: start(client, 2); start(sweeper, 5); alive[3] = false; alive[4] = false
    fi
  }
  timeout;
  atomic {
    // With no server left, a client's roster tells it so. That is not modelled.
    check(!(busy[1] || busy[2]) || !(alive[3] || alive[4]) && phase(word) == QUEUED, waits_forever);
    reclaim();
    for (lease : 1 .. ATTEMPTS) {
      check(owner[lease] == FREE || lease == attempt && busy[caller], lease_leaked)
    }
  }
  finish
}
