// The log of a mailbox (mailbox/log.hpp and mailbox/mailbox.hpp). Two writers each put a letter
// with one block, and two readers each try to get one. A letter has the number of its writer.

#define one_state 1        // mutant: the state is changed in place
#define commit_first 2     // mutant: a letter is added before it is written
#define hand_over_late 3   // mutant: its lease passes to the keeper after it is added
#define take_early 4       // mutant: a reader takes the lease before it removes the letter
#define note_late 5        // mutant: a reader notes the tag after it removes the letter
#define never_in_doubt 6   // mutant: taking the mutex from the dead asks for no repair
#define repair_all 7       // mutant: repair also frees the leases of queued letters
#define leave_the_bell 8   // mutant: taking the mutex from the dead does not set the bell right

#define PROCESSES 5
#define DEATHS 2
#define clear_locals letter = 0; next_first = 0; next_last = 0; next_count = 0
#include "common.h"

hidden byte torn_state, torn_letter, wrong_bell, lost_block, arrives_twice, lost_letter, leak;

#define KEEPER 9

byte mutex;
bool in_doubt, bell, current;
byte first[2], last[2], count[2];  // the state, twice
byte cell[2];
byte lease[3];                 // the owner of each letter's, or 0
byte taken[PROCESSES + 1];     // the tag that each reader noted
bool was_put[3], was_got[3];   // for the checks only

#define is_queued(tag) \
  (count[current] > 0 && cell[first[current]] == tag || count[current] > 1 && cell[1] == tag)
#define spare (is(one_state) -> current : !current)

inline commit() {
  write(first[spare] = next_first; last[spare] = next_last);
  write(count[spare] = next_count);
  write(current = spare)
}

inline repair(tag) {
  if
  :: lease[tag] == KEEPER && (!is_queued(tag) || is(repair_all)) ->
    write(lease[tag] = me);
    write(lease[tag] = 0)
  :: else
  fi
}

inline enter() {
  lock(mutex);
  if
  :: ok ->
    when(!is(never_in_doubt), write(in_doubt = true));
    when(!is(leave_the_bell), write(bell = count[current] != 0))
  :: else
  fi;
  atomic {
    next_first = first[current]; next_last = last[current]; next_count = count[current];
    check(next_last - next_first == next_count, torn_state);
    check(bell == (next_count != 0), wrong_bell)
  }
  if
  :: in_doubt -> repair(1); repair(2); write(in_doubt = false)
  :: else
  fi
}

inline take_lease() {
  replace(lease[letter], KEEPER, me);
  check(ok, lost_block)
}

inline get() {
  enter();
  if
  :: next_count == 0 -> unlock(mutex)
  :: else ->
    atomic { letter = cell[next_first]; check(letter != 0, torn_letter) }
    when(!is(note_late), write(taken[me] = letter));
    when(is(take_early), take_lease());
    atomic { next_first++; next_count--; when(next_count == 0, next_first = 0; next_last = 0) }
    commit();
    when(is(note_late), write(taken[me] = letter));
    when(next_count == 0, write(bell = false));
    when(!is(take_early), take_lease());
    unlock(mutex);
    atomic { check(!was_got[letter], arrives_twice); was_got[letter] = true }
    write(check(lease[letter] == me, lost_block); lease[letter] = 0)
  fi
}

proctype writer(byte me) {
  byte letter, next_first, next_last, next_count;
  bool ok;
  write(lease[me] = me);
  enter();
  when(!is(commit_first), write(cell[next_last] = me));
  when(!is(hand_over_late), write(lease[me] = KEEPER));
  atomic { next_last++; next_count++ }
  commit();
  when(is(commit_first), write(cell[next_last - 1] = me));
  when(is(hand_over_late), write(lease[me] = KEEPER));
  when(next_count == 1, write(bell = true));
  unlock(mutex);
  was_put[me] = true;
  finish
}

proctype reader(byte me) {
  byte letter, next_first, next_last, next_count;
  bool ok;
  get();
  finish
}

#define died_with(who, tag) (!alive[who] && taken[who] == tag)
#define is_accounted_for(tag) \
  (!was_put[tag] || was_got[tag] || died_with(3, tag) || died_with(4, tag))

// The leases of the dead are left out, since a sweep frees them.
#define has_leaked(tag) (lease[tag] == KEEPER || lease[tag] != 0 && alive[lease[tag]])

init {
  byte me = AUDITOR, letter, next_first, next_last, next_count;
  bool ok;
  atomic { read_mutant; start(writer, 1); start(writer, 2); start(reader, 3); start(reader, 4) }
  timeout;
  check(!busy[1] && !busy[2] && !busy[3] && !busy[4], waits_forever);
  do
  :: get(); when(count[current] == 0, break)
  od;
  check(is_accounted_for(1) && is_accounted_for(2), lost_letter);
  check(!has_leaked(1) && !has_leaked(2), leak);
  finish
}
