// Broadcasting (queue/topic.hpp, queue/topic_cells.hpp). A sender sends three messages to two
// subscribers of depth 1: one drops its oldest, and one makes the sender wait and may leave. The
// sender takes the lowest unused cell, so cells are reused at once. A message has one lease.

#define skip_repair 1           // mutant: a dead sender's lock is taken over without repair
#define ignore_readers 2        // mutant: a cell that is being read counts as not needed
#define empty_by_store 3        // mutant: a cell is emptied without comparing its state
#define drop_by_store 4         // mutant: the sender moves a cursor without comparing it
#define look_before_leaving 5   // mutant: a reader looks for other needs before it ends its own
#define publish_before_give 6   // mutant: the order is written before the lease is given
#define always_last 7           // mutant: a reader takes the lease although another needs it
#define leave_untidy 8          // mutant: a subscriber leaves without looking at the cells

#define PROCESSES 4
#define DEATHS 1
#define clear_locals at = 0; cell = 0; old = 0; seen = 0; last = false; need = false
#include "common.h"

hidden byte message_not_whole, message_out_of_order, message_lost, queue_too_long;
hidden byte lease_leaked, cell_leaked, latest_dropped;

#define MESSAGES 3
#define CELLS 3
#define SENDER 1
#define DROPS 2
#define BLOCKS 3
#define NONE 7
#define FREE 0
#define of_cell(n) (8 + n)
#define holding(position) (2 * (position) + 1)
#define mark(position, cell) (8 * (position) + cell)

byte owner[MESSAGES];  // of each message's lease
byte state[CELLS], content[CELLS];
byte order[MESSAGES] = NONE;
byte cursor[BLOCKS + 1] = NONE;
bool subscribed[BLOCKS + 1];
byte send_lock, tail, last_cell;
byte got[BLOCKS + 1];  // For the checks only: 1 + the last position that each received.

#define next(who) (cursor[who] / 8)
#define is_published(position) ((position) < MESSAGES && order[position] != NONE)
#define needs(who, position, cell) \
  (subscribed[who] && (next(who) <= position || cursor[who] % 8 == cell && !is(ignore_readers)))

inline look(position, cell, ignored) {
  need = ignored != DROPS && needs(DROPS, position, cell);
  need = need || ignored != BLOCKS && needs(BLOCKS, position, cell)
}

#define release_all(cell) \
  write(when(owner[content[cell]] == of_cell(cell), owner[content[cell]] = FREE))

inline empty_cell(position, cell) {
  if
  :: is(empty_by_store) -> write(state[cell] = 2 * me; ok = true)
  :: else -> replace(state[cell], holding(position), 2 * me)
  fi;
  when(ok, release_all(cell); write(state[cell] = 0; ok = false))
}

inline retire(position, cell) {
  look(position, cell, 0);
  if
  :: need -> need = false
  :: else -> empty_cell(position, cell)
  fi
}

inline tidy() {
  for (old : 0 .. CELLS - 1) {
    seen = state[old];
    if
    :: seen % 2 == 1 -> retire(seen / 2, old)
    :: seen != 0 && seen % 2 == 0 && !alive[seen / 2] ->
      replace(state[old], seen, 2 * me);
      when(ok, release_all(old); write(state[old] = 0))
    :: else
    fi;
    seen = 0
  }
}

inline follow_send() {
  when(!subscribed[DROPS] && !subscribed[BLOCKS], empty_cell(tail, last_cell));
  do
  :: seen = cursor[DROPS];
    if
    :: subscribed[DROPS] && seen / 8 < tail ->
      if
      :: is(drop_by_store) -> write(cursor[DROPS] = seen + 8; ok = true)
      :: else -> replace(cursor[DROPS], seen, seen + 8)
      fi;
      when(ok, retire(seen / 8, order[seen / 8]))
    :: else -> break
    fi
  od;
  write(tail++; seen = 0)
}

#define publish write(order[tail] = last_cell)

proctype sender(byte me) {
  byte at, cell, old, seen;
  bool ok, last, need;
  do
  :: tail == MESSAGES -> break
  :: atomic { tail < MESSAGES && (tail <= next(BLOCKS) || !subscribed[BLOCKS] || !alive[BLOCKS]) &&
              (state[0] == 0 || state[1] == 0 || state[2] == 0) ->
      when(!alive[BLOCKS], subscribed[BLOCKS] = false);
      send_lock = me;
      last_cell = (state[0] == 0 -> 0 : (state[1] == 0 -> 1 : 2));
      content[last_cell] = tail;
      owner[tail] = me;
      may_die
    }
    when(is(publish_before_give), publish);
    write(owner[tail] = of_cell(last_cell));
    write(state[last_cell] = holding(tail));
    publish;
    follow_send();
    unlock(send_lock)
  od;
  finish
}

proctype subscriber(byte me) {
  byte at, cell, old, seen;
  bool ok, last, need;
end:
  do
  :: atomic { is_published(next(me)) -> at = next(me); cell = order[at] }
    replace(cursor[me], mark(at, NONE), mark(at + 1, cell));
    if
    :: ok ->
      look(at, cell, me);
      atomic { last = !need || is(always_last); need = false; when(last, state[cell] = 2 * me); may_die }
      write(check(content[cell] == at && owner[at] == of_cell(cell), message_not_whole);
            check(at >= got[me], message_out_of_order);
            check(at == got[me] || me == DROPS, message_lost);
            got[me] = at + 1;
            when(last, owner[at] = FREE));
      when(is(look_before_leaving) && !last, look(at, cell, me));
      write(cursor[me] = cursor[me] | NONE);
      if
      :: last -> write(state[cell] = 0)
      :: !last && need
      :: else -> retire(at, cell)
      fi
    :: else
    fi;
    atomic { clear_locals; ok = false }
  :: atomic { me == BLOCKS && got[me] == 1 -> subscribed[me] = false; may_die }
    when(!is(leave_untidy), tidy());
    break
  od;
  finish
}

init {
  byte me = AUDITOR, at, cell, old, seen;
  bool ok, last, need;
  atomic {
    read_mutant;
    subscribed[DROPS] = true; subscribed[BLOCKS] = true;
    start(sender, SENDER); start(subscriber, DROPS); start(subscriber, BLOCKS)
  }
  timeout;
  atomic {
    check(!busy[SENDER], waits_forever);
    if
    :: deaths != 0 ->  // Only a death calls for a sweep.
      if
      :: send_lock != 0 && tail < MESSAGES && !is(skip_repair) ->
        if
        :: is_published(tail) -> follow_send()
        :: else -> empty_cell(tail, last_cell); when(state[last_cell] == 0, release_all(last_cell))
        fi
      :: else
      fi;
      subscribed[DROPS] = alive[DROPS];
      subscribed[BLOCKS] = subscribed[BLOCKS] && alive[BLOCKS];
      tidy()
    :: else
    fi;
    check(!is_published(tail), message_lost);
    check(!subscribed[DROPS] || next(DROPS) + 1 >= tail, queue_too_long);
    check(!subscribed[DROPS] || got[DROPS] == tail, latest_dropped);
    check(!subscribed[BLOCKS] || got[BLOCKS] == tail, message_lost);
    for (at : 0 .. MESSAGES - 1) { check(owner[at] < of_cell(0), lease_leaked) }
    for (cell : 0 .. CELLS - 1) { check(state[cell] == 0, cell_leaked) }
  }
  finish
}
