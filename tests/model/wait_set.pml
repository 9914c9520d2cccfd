// A wait set's descriptor under epoll (lease/waking.hpp, notify/pollable_cold.ipp and
// notify/selector_cold.ipp). Two senders each send to a source of its own. They may die, and any of
// their knocks may fail. The loop opens the door meanwhile, and then takes one message from each
// ready source in a turn. Either it calls `wait`, level- or edge-triggered, and is sent three
// messages, or it calls `take_news` and `expect`, as asyncio does, and is sent two.
//
// It leaves out alarms, a `raise` whose knock fails, and a wait's second try when it finds nothing.

#define mark_before_send 1   // mutant: a sender marks its source before it publishes the message
#define drain_upwards 2      // mutant: the marks are cleared before their summary
#define keep_summary 3       // mutant: a wait leaves the summary of the marks set
#define forget_the_ready 4   // mutant: a source that was ready is not asked again
#define ignore_deaths 5      // mutant: a death does not make the set ask all its sources
#define knock_before_mark 6  // mutant: a sender knocks before it marks
#define note_before_knock 7  // mutant: a sender makes the turn odd before it knocks
#define note_by_store 8      // mutant: a sender notes its knock even if the turn has moved on
#define keep_even_turn 9     // mutant: an answer leaves an even turn as it is
#define fail_silently 10     // mutant: a sender whose knock fails does not wake the sentry
#define turn_before_door 11  // mutant: an answer moves the turn on before it empties the door
#define never_empty 12       // mutant: an answer leaves the door readable
#define lower_unchecked 13   // mutant: a wait that finds nothing does not look after its answer
#define open_unchecked 14    // mutant: a new door is not raised for the news that came before it
#define no_new_edge 15       // mutant: a door that has a knock is not raised again
#define no_mutex 16          // mutant: the sentry raises the door while the loop answers it
#define sleep_unchecked 17   // mutant: the sentry does not look again once it has armed
#define never_look 18        // mutant: the sentry sleeps until it is woken
#define answer_last 19       // mutant: `take_news` answers after it has collected
#define expect_unasked 20    // mutant: `expect` does not ask its source

#define PROCESSES 5
#define DEATHS 2
#include "common.h"

hidden byte wake_up_lost, left_to_the_look, loop_spins;

#define SENTRY 3
#define LOOP 4

byte queued[3];                 // for sources 1 and 2
byte marks;                     // a bit for each source
bool summary;                   // of the marks
bool armed;                     // `ReadySet::sentry`, which event.pml models
bool has_door, readable, edge;  // The last two are the kernel's.
byte candidates;
bool has_candidates, new_death, mutex;
bool takes_news, edge_triggered;

// The turn only grows, so what counts is whether it is odd, and who has read its present value.
bool has_knock;
byte current;  // a bit for each sender, and one for the loop

// These two are for the checks only.
bool loop_runs = true;
byte idle_turns;  // the turns that have found nothing since the senders ended

#define has_deaths (new_death && !is(ignore_deaths))
#define has_news (summary || has_candidates || has_deaths)
#define epoll_returns (edge_triggered -> edge : readable)
#define senders_ended (!busy[1] && !busy[2])
#define all_taken (queued[1] == 0 && queued[2] == 0)

#define knock_on_door readable = true; edge = !takes_news
#define empty_door readable = false; edge = false
#define make_odd has_knock = true; current = 0
#define make_even when(has_knock || !is(keep_even_turn), has_knock = false; current = 0)

// The loop marks too, in `expect`, but it does not die.
#define act(action) atomic { action; when(me != LOOP, may_die) }

inline knock() {
  if
  :: atomic { has_door && !has_knock -> current = current | me }
    if
    :: act(!is(note_before_knock) -> knock_on_door);
      act(when(current & me || is(note_by_store), make_odd))
    :: act(is(note_before_knock) -> when(current & me, make_odd));
      act(knock_on_door)
    :: act(current = current & ~me; when(!is(fail_silently), armed = false))  // The knock fails.
    fi
  :: !has_door || has_knock
  fi
}

inline mark(source) {
  if
  :: act(!is(knock_before_mark) -> marks = marks | source); act(summary = true); knock()
  :: is(knock_before_mark) -> knock(); act(marks = marks | source; summary = true)
  fi
}

proctype sender(byte me, left) {
  do
  :: write(left != 0 && !is(mark_before_send) -> left--; queued[me]++); mark(me)
  :: left != 0 && is(mark_before_send) -> left--; mark(me); write(queued[me]++)
  :: atomic {
      left == 0;
      // Unlike `finish`, this forgets who has died and how many, which keeps the search small.
dead: when(!alive[me], new_death = true; deaths = 1; alive[me] = true);
      left = 0; current = current & ~me; busy[me] = false;
      break
    }
  od
}

// In `answer` and `raise`, the load of the turn and its exchange are one step. Only a sender's note
// can come between them, and that does not change what is written.
#define take_mutex !mutex || is(no_mutex) -> mutex = true

inline answer() {
  atomic { take_mutex; if :: is(turn_before_door) -> make_even :: is(never_empty) :: else -> empty_door fi }
  atomic { if :: is(turn_before_door) -> empty_door :: else -> make_even fi; mutex = false }
}

// The loop empties the door first, which nobody can tell once it has knocked. The sentry does not.
inline raise() {
  atomic { take_mutex; knock_on_door }
  atomic { make_odd; mutex = false }
}

// Only its last look before a sleep or a knock is modelled, since the others write nothing.
proctype sentry(byte me) {
end:
  do
  :: atomic {
      if
      :: !armed
      // Its periodic look may come whenever it would find something. Only a death may need it.
      :: armed && !has_knock && has_news && !is(never_look) ->
        check(deaths > 0 || !senders_ended || loop_runs || epoll_returns || all_taken, left_to_the_look)
      fi;
      armed = true
    }
    if
    :: !has_knock ->
      if
      :: atomic { has_news -> armed = false } raise()
      :: !has_news && !is(sleep_unchecked)
      :: !has_news && is(sleep_unchecked) -> armed = true
      fi
    :: has_knock
    fi
  od
}

#define ask(source) when(queued[source] == 0, candidates = candidates & ~source)
#define note_news when(has_news, has_candidates = true)

// `SourceTable::collect`, from after its `note_news`.
inline collect() {
  if
  :: atomic { summary && !is(drain_upwards) -> summary = is(keep_summary) }
    atomic { candidates = candidates | marks; marks = 0 }
  :: atomic { summary && is(drain_upwards) -> candidates = candidates | marks; marks = 0 }
    summary = false
  :: !summary
  fi;
  atomic { when(has_deaths, new_death = false; candidates = 3); ask(1) }
  atomic {
    ask(2);
    ready = candidates;
    when(takes_news || is(forget_the_ready), candidates = 0);
    has_candidates = candidates != 0;
    when(ready == 0 && senders_ended, idle_turns++; check(idle_turns <= 4, loop_spins))
  }
}

proctype loop(byte me) {
  byte ready, source;
  atomic { has_door = true; if :: is(open_unchecked) -> loop_runs = false :: else -> goto lower fi }
end:
  do
  // The two kinds of loop are one until the door is readable with no new edge.
  :: atomic { !takes_news && readable && !edge && !edge_triggered -> edge_triggered = true }
  :: atomic { !takes_news && epoll_returns -> edge = false; loop_runs = true; note_news }
    collect();
    if
    :: ready == 0 ->
lower: answer();
      when(has_news && !is(lower_unchecked), raise())
    :: ready != 0 && (!has_knock || !is(no_new_edge)) -> raise()
    :: else
    fi;
    atomic { when(ready & 1, queued[1]--); when(ready & 2, queued[2]--); ready = 0; loop_runs = false }
  :: atomic { takes_news && readable -> loop_runs = true; when(is(answer_last), goto collects) }
    answer();
collects:
    atomic { note_news }
    collect();
    when(is(answer_last), answer());
    do
    :: atomic { ready != 0 -> source = (ready & 1 -> 1 : 2); ready = ready - source; queued[source]-- }
      when(queued[source] != 0 && !is(expect_unasked), mark(source))
    :: atomic { ready == 0 -> source = 0; loop_runs = false; break }
    od
  od;
dead: skip  // `may_die` names it.
}

init {
  atomic {
    read_mutant;
    busy[1] = true; busy[2] = true;
    if
    :: takes_news = true; run sender(1, 0); run sender(2, 2)
    :: takes_news = true; run sender(1, 1); run sender(2, 1)
    :: run sender(1, 1); run sender(2, 2)
    fi;
    run sentry(SENTRY); run loop(LOOP)
  }
  timeout;
  check(all_taken, wake_up_lost)
}
