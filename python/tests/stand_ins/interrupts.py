"""interrupts.py SUBJECT COUNT SEED: interrupts a stand-in at seeded moments, and checks it.

A timer's signal raises KeyboardInterrupt, as Ctrl-C would. It prints how many have landed. If
anything is stuck, it prints each thread's stack and fails.
"""

import concurrent.futures
import contextlib
import faulthandler
import functools
import gc
import glob
import itertools
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np

import tensorhop as hop
import tensorhop.multiprocessing as mp
from tensorhop.futures import ProcessPoolExecutor

PATIENCE = 20
LARGE = 5000
context = mp.get_context("fork")


class Interrupter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.landed = 0
        self.spared = ()  # files of the standard library in which no interrupt lands
        self._armed = False
        signal.signal(signal.SIGALRM, self._ring)

    def _ring(self, _, frame):
        if not self._armed:
            return
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if self.spared and any(file.endswith(self.spared) for file in files):
            signal.setitimer(signal.ITIMER_REAL, 50e-6)
            return
        self._armed = False
        raise KeyboardInterrupt

    def finishes(self, work, span=400e-6):
        """Whether the work ran to its end before the interrupt came."""
        delay = self.random.uniform(1e-6, span)
        try:
            self._armed = True
            signal.setitimer(signal.ITIMER_REAL, delay)
            work()
            self._armed = False
        except KeyboardInterrupt:
            self.landed += 1
            return False
        finally:
            self._armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        return True

    def read_all(self, results):
        got = []
        while not self.finishes(lambda: got.extend(results)):
            pass
        return [number_in(each) for each in got]


def item_for(number):
    return np.full(LARGE, number) if number % 4 == 0 else number


def number_in(item):
    assert np.ndim(item) == 0 or (item[0] == item[-1] and len(item) == LARGE)
    return int(np.max(item))


def same(item):
    return item


ITEMS = [item_for(number) for number in range(24)]
NUMBERS = list(range(len(ITEMS)))


def eager_calls(interrupter, workers):
    interrupter.finishes(lambda: workers.map(same, ITEMS[:4]))
    interrupter.finishes(lambda: workers.apply(same, (ITEMS[0],)), 200e-6)
    result = workers.apply_async(abs, (-1,))
    interrupter.finishes(result.get, 200e-6)
    assert result.get() == 1


def pool(interrupter):
    with context.Pool(2) as workers:
        try:
            while True:
                eager_calls(interrupter, workers)
                for size in 1, 5:
                    assert interrupter.read_all(workers.imap(same, ITEMS, size)) == NUMBERS
                    unordered = interrupter.read_all(workers.imap_unordered(same, ITEMS, size))
                    assert sorted(unordered) == NUMBERS
                yield
        finally:
            workers.close()
            workers.join()


def process_pool(interrupter):
    with hop.ProcessPool(2, context="fork") as workers:
        try:
            while True:
                eager_calls(interrupter, workers)
                assert interrupter.read_all(workers.imap(same, ITEMS, retries=1)) == NUMBERS
                chain = workers.imap_unordered(same, workers.imap(same, ITEMS))
                assert sorted(interrupter.read_all(chain)) == NUMBERS
                with contextlib.suppress(hop.ClosedError):  # An interrupt may end a generator.
                    made = (item_for(number) for number in NUMBERS)
                    assert interrupter.read_all(workers.imap(same, made)) == NUMBERS
                interrupter.finishes(lambda: next(workers.imap(same, ITEMS)))
                yield
        finally:
            workers.join()


def executor(interrupter):
    """All but the packing and the queues is the standard executor, which interrupts can break."""
    interrupter.spared = ("futures/process.py", "futures/_base.py")
    with ProcessPoolExecutor(2, context) as workers:
        workers.submit(int).result()
        while True:
            futures = []
            for _ in range(10):
                submitted = map(functools.partial(workers.submit, same), ITEMS)
                interrupter.finishes(functools.partial(futures.extend, submitted), 60e-6)
            assert not concurrent.futures.wait(futures, PATIENCE).not_done
            assert all(number_in(each.result()) in NUMBERS for each in futures)
            yield


def echo(inbox, outbox):
    while (item := inbox.get()) is not None:
        outbox.put(item)
        getattr(inbox, "task_done", int)()


def queues(make, interrupter):
    """An interrupt may take the item that it strikes. The rest come whole, once and in order."""
    inbox, outbox = make(), make()
    child = context.Process(target=echo, args=(inbox, outbox), daemon=True)
    child.start()

    def pass_items():
        for number in numbers:
            inbox.put(item_for(number))
            got.append(outbox.get())

    try:
        while True:
            numbers, got = itertools.count(), []
            for _ in range(20):
                interrupter.finishes(pass_items, 200e-6)
            inbox.put("end")
            while not isinstance(item := outbox.get(), str):
                got.append(item)
            getattr(inbox, "join", int)()
            got = [number_in(each) for each in got]
            assert got == sorted(set(got)) and len(got) >= next(numbers) - 20
            yield
    finally:
        inbox.put(None)
        child.join()


def lives(make, interrupter):
    """From the constructor to the end of the `with` block."""

    def live():
        with make(2, context="fork") as workers:
            workers.map(same, ITEMS[:4])

    live()
    started = time.monotonic()
    live()
    span = 1.2 * (time.monotonic() - started)
    while True:
        try:
            interrupter.finishes(live, span)
        except RuntimeError as error:  # Thread.start() has this fault under any pool.
            assert isinstance(error.__context__, KeyboardInterrupt)
            assert "start" in (frame.name for frame in traceback.extract_tb(error.__traceback__))
        wait_for_children()
        yield


def wait_for_children():
    def is_running(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    def children():
        for path in glob.glob("/proc/self/task/*/children"):
            with contextlib.suppress(OSError):
                yield from Path(path).read_text().split()

    while any(map(is_running, children())):
        gc.collect()
        time.sleep(0.002)


SUBJECTS = {
    "Pool": pool,
    "ProcessPool": process_pool,
    "executor": executor,
    "Queue": functools.partial(queues, lambda: context.Queue(30)),
    "JoinableQueue": functools.partial(queues, context.JoinableQueue),
    "SimpleQueue": functools.partial(queues, context.SimpleQueue),
    "Pool's life": functools.partial(lives, mp.Pool),
    "ProcessPool's life": functools.partial(lives, hop.ProcessPool),
}


def report_unless_interrupt(unraisable):
    """Python drops an interrupt that lands in a destructor, and one can leave the standard
    library's Finalize half made."""
    is_half_made = "'Finalize' object has no attribute" in str(unraisable.exc_value)
    if unraisable.exc_type is not KeyboardInterrupt and not is_half_made:
        sys.__unraisablehook__(unraisable)


def main(subject, count, seed):
    sys.unraisablehook = report_unless_interrupt
    gc.freeze()
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    interrupter = Interrupter(int(seed))
    with contextlib.closing(SUBJECTS[subject](interrupter)) as rounds:
        for _ in rounds:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            if interrupter.landed >= int(count):
                break
    wait_for_children()
    print(interrupter.landed)


if __name__ == "__main__":
    main(*sys.argv[1:])
