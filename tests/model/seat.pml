// Whether a restart is due (workers/worker.hpp, workers/seats.hpp and naming/standing.hpp). A host
// with max_restarts 1 runs up to three lives of a worker. Each may open an endpoint, answer, drop
// the endpoint and live on, or fail. A peer judges the last endpoint, whenever it likes.

#define promise_late 1     // mutant: a seat is insured only once the host has seen the death
#define ignore_answers 2   // mutant: a peer does not see that an answer has renewed the insurance
#define read_life_first 3  // mutant: a peer reads `life` before `answered`
#define trust_the_dead 4   // mutant: a dead host's promise still counts
#define never_outlived 5   // mutant: the host does not say that a worker has outlived a drop
#define keep_the_seat 6    // mutant: the host does not vacate the seat after a clean exit

#define PROCESSES 6
#define DEATHS 2
#define clear_locals who = 0; flags = 0; number = 0; was_answered = false; has_left = false
#include "common.h"

hidden byte false_loss;

#define HOST 1
#define PEER 5  // and the lives of the worker are 2 to 4
#define OCCUPIED 1
#define INSURED 2
#define RENEWABLE 4

byte life, life_flags;  // one word
bool answered;
byte outlived, outlived_before;  // a life drops at most once, so a drop is numbered by its life
byte member;                     // with `left`, one word
bool left;
bool exited_cleanly, lives_on;
byte given_up_on;  // for the checks only: the life whose loss a peer has reported

#define is_gone(id) (!alive[id] || !busy[id])

inline begin_life(next, insured) {
  write(outlived_before = outlived);
  write(life = next; life_flags = OCCUPIED | (next < 4 -> RENEWABLE : 0) |
                                  (insured && next < 4 && !is(promise_late) -> INSURED : 0));
  write(answered = false)
}

// It sets `ok` if the peer goes on waiting.
inline judge() {
  atomic { who = member; has_left = left; ok = who == 0 || !has_left && !is_gone(who) }
  if
  :: !ok ->
    if
    :: is(read_life_first) -> atomic { number = life; flags = life_flags }; was_answered = answered
    :: else -> was_answered = answered; atomic { number = life; flags = life_flags }
    fi;
    if
    :: has_left && (who < number -> outlived_before : outlived) >= who
    :: else ->
      atomic {
        ok = (!is_gone(HOST) || is(trust_the_dead)) && (flags & OCCUPIED) &&
             (who < number || flags & INSURED ||
              (flags & RENEWABLE) && was_answered && !is(ignore_answers));
        when(!ok && member == who, given_up_on = number)
      }
    fi
  :: else
  fi
}

proctype worker(byte me) {
  byte who, flags, number;
  bool ok, was_answered, has_left;
  write(member = me; left = false);
  if
  :: write(answered = true)
  :: true
  fi;
  if
  :: write(left = true);
    if
    :: lives_on = true; end: false
    :: true
    fi
  :: exited_cleanly = true
  :: true
  fi;
  finish
}

proctype host(byte me) {
  byte who = 2, flags, number;
  bool ok, was_answered, has_left;
  begin_life(who, true);
  do
  :: atomic { check(given_up_on == 0, false_loss); start(worker, who) }
    if
    :: lives_on -> when(!is(never_outlived), write(outlived = who)); end: false
    :: !busy[who]
    fi;
    when(who > 2 && answered && who < 4, write(life_flags = life_flags | INSURED));
    if
    :: exited_cleanly -> when(!is(keep_the_seat), write(life_flags = life_flags & ~OCCUPIED)); break
    :: else
    fi;
    if
    :: who == 2 || who == 3 && answered -> who++; begin_life(who, false)
    :: else -> write(life_flags = life_flags & ~OCCUPIED); break
    fi
  od;
  end_keeping_its_workers_object: false;
  finish
}

proctype peer(byte me) {
  byte who, flags, number;
  bool ok, was_answered, has_left;
  judge();
  finish
}

init {
  byte me = AUDITOR, who, flags, number;
  bool ok, was_answered, has_left;
  atomic { read_mutant; start(host, HOST); start(peer, PEER) }
  timeout;
  atomic { judge(); check(!ok || member == 0, waits_forever) }
  finish
}
