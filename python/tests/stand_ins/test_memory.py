"""The stand-ins take no more memory than what they replace."""

import contextlib
import functools
import os
import time

import numpy as np
import pytest
from support import PATIENCE, mebibytes, python, run

import tensorhop as hop
import tensorhop.multiprocessing as mp
from tensorhop.futures import ProcessPoolExecutor

SIZE = 1 << 18
TASKS = 60
ARGUMENTS = {
    "array": lambda: np.arange(SIZE // 8),
    "strided": lambda: np.arange(SIZE // 4)[::2],
    "bytearray": lambda: bytearray(SIZE),
    "small arrays": lambda: [np.full(128, row) for row in range(SIZE >> 10)],
    "strings": lambda: {row: f"{row:020}" for row in range(SIZE // 26)},
}
fork = mp.get_context("fork")


def keep_gate(gate):
    global GATE
    GATE = gate


def spoil(names, table, row):
    GATE.wait()
    return spoil_now(names, table, row)


def spoil_now(_, table, row):
    """Returns an element, which it then changes."""
    seen = int(np.max(np.array(table[7], int)))
    table[7] = row
    return seen


@contextlib.contextmanager
def waiting_tasks(way, pool):
    """Gives a function that submits a task, and one that lets all run and gives their results."""
    gate, waits = fork.Event(), []
    if way == "Queue":
        box = mp.get_context(pool=pool).Queue()
        yield lambda *call: box.put(call), lambda: [spoil_now(*box.get()) for _ in range(TASKS)]
        return
    if way == "Pool":
        workers = fork.Pool(1, keep_gate, (gate,), pool=pool)
        submit = lambda *call: workers.apply_async(spoil, call).get  # noqa: E731
    else:
        workers = ProcessPoolExecutor(1, fork, keep_gate, (gate,), pool=pool)
        submit = lambda *call: workers.submit(functools.partial(spoil, *call)).result  # noqa: E731
    with workers:
        try:
            yield (
                lambda *call: waits.append(submit(*call)),
                lambda: gate.set() or [wait(PATIENCE) for wait in waits],
            )
        finally:
            gate.set()


@pytest.mark.parametrize("way", ["Pool", "executor", "Queue"])
@pytest.mark.parametrize("kind", ARGUMENTS)
def test_waiting_tasks_share_an_argument_and_see_no_later_change(pool, way, kind):
    table = ARGUMENTS[kind]()
    table[7] = 100
    with waiting_tasks(way, pool) as (submit, finish):
        for row in range(TASKS):
            if row == TASKS // 2:
                table[7] = 101
            submit([str(number) for number in range(row % 5)], table, row)
        table[7] = 102
        assert SIZE <= pool.stats().used_bytes <= 5 * SIZE
        assert finish() == [100] * (TASKS // 2) + [101] * (TASKS // 2)


def test_a_long_backlog_shares_a_small_argument():
    box, table = mp.Queue(), list(range(1000, 4000))
    before = mebibytes()
    for row in range(2000):
        box.put((row, table))
    assert mebibytes() - before < 4  # of 17
    assert all(box.get() == (row, table) for row in range(2000))


def test_sharing_starts_again_after_values_that_had_nothing_in_common(pool):
    box, table = mp.get_context(pool=pool).Queue(), bytearray(100_000)
    for row in range(6):
        table[:8] = b"%8d" % row
        box.put((row, table))
    for row in range(200):
        box.put((row, table))
    assert pool.stats().used_bytes < 20 * len(table)
    assert [int(box.get()[1][:8]) for _ in range(206)] == [*range(6), *[5] * 200]


def test_arguments_that_are_shared_keep_their_identities():
    box, table = mp.Queue(), list(range(50_000))
    for _ in range(3):
        box.put((table, [table], np.zeros(SIZE), np.zeros(SIZE)))
    for _ in range(3):
        first, (second,), left, right = box.get()
        left += 1
        assert first is second and first == table and not right.any()


def test_tasks_share_an_argument_for_which_the_pool_has_no_room():
    with waiting_tasks("Pool", hop.Pool.create(capacity=1 << 20)) as (submit, finish):
        table, before = np.ones(1 << 19), mebibytes(mp.active_children())
        for row in range(30):
            submit(None, table, row)
        assert mebibytes(mp.active_children()) - before < 40  # of 120
        assert finish() == [1] * 30


@pytest.mark.parametrize(
    ("way", "size"),
    [("Queue", 40 << 10), ("Queue", 4 << 20), ("busy Pool", 300 << 10), ("busy Pool", 4 << 20)],
)
def test_dropped_values_go_back_at_once(way, size):
    code = """
        import tensorhop.multiprocessing as mp
        size, box = int(sys.argv[2]), mp.Queue()
        with mp.Pool(2, context="fork") as workers:
            pool, calls = workers.pool, [(size // 8, n) for n in range((96 << 20) // size)]
            if sys.argv[1] == "Queue":
                for call in calls:
                    box.put(np.full(*call))
                print(pool.stats().committed_bytes >> 20)
                got = [box.get() for _ in calls]
            else:
                got = workers.starmap(np.full, calls)
                workers.apply_async(signal.pause)
                print(pool.stats().committed_bytes >> 20)
            del got
            workers.apply(int)  # The pool's threads have now let go of the results too.
            print(pool.stats().committed_bytes >> 20)
    """
    full, left = map(int, run(python(code, way, str(size))).split())
    # The reserve is 16 MiB. The last 2 MiB of values are not looked at, nor the pages beside them.
    assert full >= 96 and left <= 28


def test_memory_that_is_used_over_and_over_stays_until_that_stops():
    with fork.Pool(1) as workers:
        pool = workers.pool
    box, kept = mp.Queue(), []
    for _ in range(3):
        for number in range(10):
            box.put(np.full(1 << 19, number))
        for _ in range(10):
            box.get()
        kept.append(pool.stats().committed_bytes >> 20)
    assert max(kept) >= 40
    end = time.monotonic() + PATIENCE
    while pool.stats().committed_bytes >> 20 > 20:  # Nothing calls a stand-in from here on.
        assert time.monotonic() < end
        time.sleep(0.05)


def test_a_fork_leaves_no_mappings_and_doubles_nothing():
    def mappings():
        with open("/proc/self/maps") as lines:
            return len(list(lines))

    box = mp.Queue()
    for number in range(300):
        box.put(np.full(1 << 15, number))
    before, arrays = mappings(), [box.get() for _ in range(300)]
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    forked = mebibytes()
    for array in arrays:
        array += 1
    assert mebibytes() - forked < 8  # of 75
    assert [array[-1] for array in arrays] == list(range(1, 301))
    del arrays
    assert mappings() - before < 20
