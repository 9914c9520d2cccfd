// A wait set's descriptor under epoll (notify/selector.hpp, notify/pollable.hpp). Two senders,
// which may die, each send to a source of its own. The set's thread raises the flag, and the loop
// takes one message from each ready source in a turn. It is level- or edge-triggered.

#define mark_before_send 1  // mutant: a sender marks its source before it publishes the message
#define drain_upwards 2     // mutant: the marks are cleared before their summary
#define forget_the_ready 3  // mutant: a source that was ready is not asked again
#define no_new_edge 4       // mutant: a flag that is up is not raised again
#define ignore_deaths 5     // mutant: a death does not make the set ask all its sources
#define never_lower 6       // mutant: a wait that finds nothing leaves the flag up
#define sleep_unchecked 7   // mutant: the thread does not look again once it has armed
#define keep_summary 8      // mutant: a wait leaves the summary of the marks set

#define PROCESSES 5
#define DEATHS 2
#define clear_locals left = 0
#include "common.h"

hidden byte wake_up_lost, loop_spins;

#define SENTRY 3
#define LOOP 4

byte queued[3];        // for sources 1 and 2
byte marks;            // a bit for each source
bool summary, armed;   // of the marks; and the event, which event.pml models
byte candidates, deaths_seen;
bool has_candidates;
bool raised, edge, edge_triggered;
byte idle_turns;  // For the check only: the turns since a sender last did anything.

#define has_news (summary || has_candidates || deaths != deaths_seen && !is(ignore_deaths))
#define act(action) write(action; idle_turns = 0)

proctype sender(byte me) {
  byte left = me;
  bool ok;
  do
  :: left == 0 -> break
  :: else ->
    when(!is(mark_before_send), act(queued[me]++));
    when(!(marks & me), act(marks = marks | me));
    when(!summary, act(summary = true));
    when(armed, act(armed = false));
    when(is(mark_before_send), act(queued[me]++));
    left--
  od;
  finish
}

proctype sentry(byte me) {
  do
  :: do
    :: has_news -> break
    :: else ->
      armed = true;
      if
      :: has_news && !is(sleep_unchecked) -> armed = false
      // Its own look within 100 ms is modelled only for what no signal tells, which is a death.
      :: else -> end_asleep: atomic { !armed || deaths != deaths_seen && !is(ignore_deaths); armed = false }
      fi
    od;
    atomic { when(!raised, raised = true; edge = true) }
end_resting:
    !raised
  od
}

proctype loop(byte me) {
  byte ready, source;
end:
  do
  :: atomic { raised && (edge || !edge_triggered) -> edge = false }
    when(has_news, has_candidates = true);
    if
    :: summary && is(drain_upwards) ->
      atomic { candidates = candidates | marks; marks = 0 }
      summary = false
    :: summary && !is(drain_upwards) ->
      summary = is(keep_summary);
      atomic { candidates = candidates | marks; marks = 0 }
    :: else
    fi;
    atomic { when(deaths != deaths_seen && !is(ignore_deaths), deaths_seen = deaths; candidates = 3; idle_turns = 0) }
    for (source : 1 .. 2) { atomic { when(candidates & source && queued[source] != 0, ready = ready | source) } }
    atomic { candidates = (is(forget_the_ready) -> 0 : ready); has_candidates = candidates != 0 }
    atomic {
      if
      :: ready != 0 -> when(!raised || !is(no_new_edge), raised = true; edge = true); idle_turns = 0
      :: else -> when(!is(never_lower), raised = false); idle_turns++; check(idle_turns <= 4, loop_spins)
      fi;
      for (source : 1 .. 2) { when(ready & source, queued[source]--) }
      ready = 0; source = 0
    }
  od
}

init {
  atomic {
    read_mutant;
    if
    :: edge_triggered = true
    :: true
    fi;
    start(sender, 1); start(sender, 2); run sentry(SENTRY); run loop(LOOP)
  }
  timeout;
  check(queued[1] == 0 && queued[2] == 0, wake_up_lost)
}
