// How a stream ends (naming/members.hpp). One `close` is enough to end it. The first producer is
// open, the second opens late, and each sends, and then closes or just leaves. A consumer judges.

#define open_in_silence 1   // mutant: opening leaves the status word as it was
#define end_by_store 2      // mutant: the end is written without comparing the status
#define trust_first_read 3  // mutant: a producer that has gone is not checked again for a `close`
#define leaving_closes 4    // mutant: leaving counts as closing
#define mark_late 5         // mutant: a line is marked as taken only after its member has joined
#define count_late 6        // mutant: a lost producer's line goes before its loss is counted
#define count_read_first 7  // mutant: a consumer reads the count of losses before it judges

#define PROCESSES 4
#define DEATHS 2
#define clear_locals seen = 0; index = 0; member = 0; lost = false; verdict = 0; lines = 0; closes = 0; before = 0
#include "common.h"

hidden byte sent_after_the_end, false_loss, failure_looks_like_the_end, death_is_hidden;

#define VACANT 0
#define OPEN 1
#define CLOSED 2
#define LEFT 3

#define AWAITED 0
#define ENDED 1  // also its bit in `status`
#define LOST 2
#define OPENING 2

byte status;
byte losses;      // of producers that were cut short, and have given up their lines
bool cut_short;   // for the checks only: such a line was given up
byte members[3];  // by producer
bool taken[3];    // A judgement reads these at once, and then only the lines that they name.
bool closed[3];   // for the checks only

#define is_gone(id) (!alive[id] || !busy[id])
#define is_lost(id, state) (state == LEFT || state == OPEN && is_gone(id))

inline judge() {
  do
  :: atomic { seen = status; lost = false; verdict = LOST }
    when(seen & ENDED, verdict = ENDED; break);
    atomic { lines = taken[1] << 1 | taken[2] << 2; closes = 0 }
    for (index : 1 .. 2) {
      member = (lines >> index & 1 -> members[index] : VACANT);
      if
      :: member == OPEN && !is_gone(index) -> verdict = AWAITED; break
      :: is_lost(index, member) ->
        atomic {
          if
          :: members[index] != CLOSED || is(trust_first_read) ->
            check(!closed[index], false_loss);
            lost = true
          :: else
          fi
        }
      :: else
      fi;
      when(member != VACANT && members[index] == CLOSED, closes++)
    }
    when(verdict == AWAITED, break);
    if
    :: status == seen ->
      when(lost, break);
      when(closes == 0, verdict = AWAITED; break);
      if
      :: is(end_by_store) -> write(status = status | ENDED)
      :: else -> replace(status, seen, seen | ENDED)
      fi
    :: else
    fi
  od
}

proctype producer(byte me) {
  byte before, seen, index, member, verdict, lines, closes;
  bool ok, lost;
  if
  :: me == 2 ->
    when(status & ENDED, goto dead);
    when(!is(mark_late), write(taken[me] = true));
    write(members[me] = OPEN);
    write(seen = status; when(!is(open_in_silence), status = status + OPENING));
    when(seen & ENDED, write(members[me] = VACANT); goto dead);
    when(is(mark_late), write(taken[me] = true));
    member = members[1];
    if
    :: is_lost(1, member) ->
      lost = is_gone(1);
      when(lost && !is(count_late), write(losses++));
      replace_and(members[1], member, VACANT, cut_short = lost);
      when(lost && is(count_late), write(losses++));
      when(ok, write(taken[1] = false))
    :: else
    fi
  :: else
  fi;
  write(check(!(status & ENDED), sent_after_the_end));
  if
  :: write(members[me] = CLOSED; closed[me] = true); judge()
  :: write(members[me] = (is(leaving_closes) -> CLOSED : LEFT))
  fi;
  finish
}

proctype consumer(byte me) {  // Peers::judge
  byte before, seen, index, member, verdict, lines, closes;
  bool ok, lost;
  when(is(count_read_first), before = losses);
  judge();
  when(!is(count_read_first), before = losses);
  check(verdict != ENDED || !cut_short || before != 0, death_is_hidden);
  finish
}

init {
  byte me = AUDITOR, before, seen, index, member, verdict, lines, closes;
  bool ok, lost;
  atomic {
    read_mutant;
    members[1] = OPEN; taken[1] = true;
    start(producer, 1); start(producer, 2); start(consumer, 3)
  }
  timeout;
  atomic {
    judge();
    check(verdict != AWAITED, waits_forever);
    check(verdict != ENDED || closed[1] || closed[2], failure_looks_like_the_end);
    check(!cut_short || losses != 0, death_is_hidden)
  }
  finish
}
