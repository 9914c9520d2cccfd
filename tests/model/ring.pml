// Handing leases over through a channel (queue/ring.hpp, wire/packer.hpp, reader.hpp), and
// taking them back from the dead (pool/shared_pool.hpp). The ring's depth is 1, so its slot is reused at
// once. A sender and a receiver are joined by any two of a second sender, a second receiver and a
// sweeper. The first sender's message has two leases. The second may take its lease back
// without publishing, as a packer does when a block has no side lease left, and then start again.

#define skip_send_repair 1     // mutant: the send lock is taken over without repair
#define skip_receive_repair 2  // mutant: the receive lock is taken over without repair
#define publish_before_give 3  // mutant: the sequence number is written before the leases are given
#define take_before_mark 4     // mutant: the leases are taken before `taken` is written
#define advance_before_take 5  // mutant: `head` moves on before the slot is read
#define sweep_by_store 6       // mutant: a sweep takes a lease without comparing its owner
#define sweep_skips_rings 7    // mutant: a sweep does not repair the rings of the dead

#define PROCESSES 6
#define DEATHS 2
#define clear_locals at = 0; lease = 0; seen = 0; message = 0
#include "common.h"

hidden byte message_repeated, message_out_of_order, message_lost, message_not_whole;
hidden byte lease_freed_in_use, lease_leaked;

#define LEASES 3
#define first_lease(message) (message == 1 -> 0 : 2)
#define last_lease(message) (message == 1 -> 1 : 2)
#define FREE 0
#define ORPHAN 7
#define position(n) (8 + n)

byte owner[LEASES];
byte send_lock, tail, receive_lock, taken, head;
byte sequence, slot;

// For the checks only.
byte sent[2];      // the message at each position
byte taker[3];     // who began to receive each message
bool received[3];

inline release_all(ended) {
  for (lease : 0 .. LEASES - 1) {
    when(owner[lease] == ended, write(owner[lease] = FREE))
  }
  lease = 0
}

inline repair_send() {
  if
  :: sequence == tail + 1 -> write(tail++)
  :: else -> release_all(position(tail))
  fi
}

inline repair_receive() {
  when(taken == head + 1, release_all(position(head)); write(head++))
}

#define publish write(sequence = at + 1; sent[at] = message)

proctype sender(byte me) {
  byte at, lease, seen, message = me;
  bool ok;
  write(skip);
  do
  :: lock(send_lock);
    when(ok && !is(skip_send_repair), repair_send());
    if
    :: tail >= head + 1 -> unlock(send_lock); end: tail < head + 1
    :: me == 2 && seen == 0 && tail < head + 1 ->
      write(owner[2] = position(tail); slot = message; seen = 1);
      replace(owner[2], position(tail), me);
      check(ok, lease_freed_in_use);
      unlock(send_lock)
    :: tail < head + 1 -> break
    fi
  od;
  write(at = tail; slot = message; seen = 0);
  when(is(publish_before_give), publish);
  for (lease : first_lease(message) .. last_lease(message)) { write(owner[lease] = position(at)) }
  publish;
  write(tail = at + 1);
  unlock(send_lock);
  finish
}

#define mark write(taken = at + 1; when(taker[sent[at]] == 0, taker[sent[at]] = me))

proctype receiver(byte me) {
  byte at, lease, seen, message;
  bool ok;
end:
  do
  :: sequence == head + 1 ->
    lock(receive_lock);
    when(ok && !is(skip_receive_repair), repair_receive());
    if
    :: sequence == head + 1 ->
      at = head;
      when(!is(take_before_mark), mark);
      when(is(advance_before_take), write(head = at + 1));
      atomic { message = slot; check(message == sent[at], message_out_of_order) }
      for (lease : first_lease(message) .. last_lease(message)) {
        check(owner[lease] == position(at), message_not_whole);
        write(check(owner[lease] == position(at), lease_freed_in_use); owner[lease] = me)
      }
      when(is(take_before_mark), mark);
      write(head = at + 1; at = 0);
      unlock(receive_lock);
      atomic { check(!received[message], message_repeated); received[message] = true }
      for (lease : first_lease(message) .. last_lease(message)) {
        write(check(owner[lease] == me, lease_freed_in_use); owner[lease] = FREE)
      }
      atomic { lease = 0; message = 0 }
    :: else -> unlock(receive_lock)
    fi
  od;
  finish
}

#define recover(word, repair)                                              \
  atomic { ok = word != 0 && !alive[word]; when(ok, word = me; may_die) }; \
  when(ok, repair; unlock(word))

#define is_participant(word) (word != FREE && word < ORPHAN)

inline sweep() {
  if
  :: is(sweep_skips_rings)
  :: else -> recover(send_lock, repair_send()); recover(receive_lock, repair_receive())
  fi;
  for (lease : 0 .. LEASES - 1) {
    seen = owner[lease];
    if
    :: seen == ORPHAN || is_participant(seen) && !alive[seen] ->
      if
      :: is(sweep_by_store) -> write(owner[lease] = ORPHAN; ok = true)
      :: else -> replace(owner[lease], seen, ORPHAN)
      fi;
      when(ok, write(owner[lease] = FREE))
    :: else
    fi;
    seen = 0
  }
}

proctype sweeper(byte me) {
  byte at, lease, seen, message;
  bool ok;
  sweep();
  finish
}

#define is_queued(word) (word >= position(head) && word < position(sequence))

init {
  byte me = AUDITOR, at, lease, seen, message;
  bool ok;
  atomic {
    read_mutant;
    owner[0] = 1; owner[1] = 1; owner[2] = 2;
    start(sender, 1);
    start(receiver, 3);
    if
    :: start(sender, 2); start(receiver, 4)
    :: start(sender, 2); start(sweeper, 5); alive[4] = false
    :: start(receiver, 4); start(sweeper, 5); owner[2] = FREE
    fi
  }
  timeout;
  atomic {
    check(!(busy[1] || busy[2]) || !(alive[3] || alive[4]), waits_forever);
    sweep();
    for (at : 0 .. 1) {
      message = sent[at];
      check(message == 0 || received[message] || !alive[taker[message]] ||
            at >= head && !(alive[3] || alive[4]), message_lost)
    }
    for (lease : 0 .. LEASES - 1) {
      seen = owner[lease];
      check(seen == FREE || is_queued(seen) || is_participant(seen) && busy[seen], lease_leaked)
    }
  }
  finish
}
