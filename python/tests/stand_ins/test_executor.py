"""tensorhop.futures, where it goes past CPython's own tests."""

import asyncio
import concurrent.futures
import multiprocessing
import operator
import os
import pickle
import signal
import threading
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
from support import PATIENCE

from tensorhop.futures import ProcessPoolExecutor

LARGE = 1 << 16
fork = multiprocessing.get_context("fork")
methods = pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
kept = []


def keep(*things):
    kept[:] = things


def pass_gate(_=None):
    assert kept[0].wait(PATIENCE)


def note(number):
    kept.append(number)
    return kept[1:]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def change_what_was_returned():
    if kept:
        kept[0] += 1
    else:
        kept.append(np.zeros(LARGE))
    return kept[0]


@pytest.fixture
def gated():
    """One worker, which is busy until the gate is set."""
    gate = fork.Event()
    with ProcessPoolExecutor(1, fork, keep, (gate,)) as executor:
        executor.submit(pass_gate)
        yield executor, gate
        gate.set()


@methods
def test_the_executor_serves_asyncio_and_as_completed(method, pool):
    async def main(executor):
        return await asyncio.get_running_loop().run_in_executor(executor, np.ones, LARGE)

    with ProcessPoolExecutor(2, multiprocessing.get_context(method), pool=pool) as executor:
        array, futures = np.zeros(LARGE), []
        for number in range(8):
            array[:] = number
            futures.append(executor.submit(operator.imul, array, 2))
        done = concurrent.futures.as_completed(futures, PATIENCE)
        assert sorted(future.result()[-1] for future in done) == list(range(0, 16, 2))
        assert asyncio.run(main(executor)).sum() == LARGE
        assert list(executor.map(len, [array] * 3)) == [LARGE] * 3
    assert pool.stats().buffers >= 8


def test_the_executor_breaks_on_a_death():
    with ProcessPoolExecutor(1, fork) as executor, pytest.raises(BrokenProcessPool):
        executor.submit(die).result(PATIENCE)


def test_the_executor_sees_the_death_of_a_worker_that_started_late():
    context = multiprocessing.get_context("forkserver")
    never = context.Event()
    with ProcessPoolExecutor(2, context, keep, (never,)) as executor:
        executor.submit(int).result(PATIENCE)
        futures = [executor.submit(pass_gate), executor.submit(die)]
        for future in futures:
            assert isinstance(future.exception(PATIENCE), BrokenProcessPool)


def test_calls_keep_their_order_and_those_that_wait_can_be_cancelled(gated):
    executor, gate = gated
    futures = [executor.submit(note, number) for number in range(10)]
    assert futures[0].running() and not futures[0].cancel()
    assert futures[5].cancel()
    gate.set()
    futures += [executor.submit(note, number) for number in range(10, 200)]
    assert futures[-1].result(PATIENCE) == [number for number in range(200) if number != 5]


def test_no_call_waits_while_a_worker_is_idle():
    gate = fork.Event()
    with ProcessPoolExecutor(2, fork, keep, (gate,)) as executor:
        executor.submit(pass_gate)

        def submit_some(first):
            for count in range(first, 20, 4):
                futures = [executor.submit(abs, -number) for number in range(count)]
                assert [future.result(PATIENCE) for future in futures] == list(range(count))
                assert list(executor.map(abs, [-1], timeout=PATIENCE)) == [1]

        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            list(threads.map(submit_some, list(range(4)) * 5))
        gate.set()


def test_what_cannot_be_pickled_fails_its_own_future():
    with ProcessPoolExecutor(1, fork) as executor:
        for future in executor.submit(id, threading.Lock()), executor.submit(threading.Lock):
            error = future.exception(PATIENCE)
            assert isinstance(error, TypeError | pickle.PicklingError)
            assert "Traceback" in str(error.__cause__)
        assert executor.submit(dict, key=1).result(PATIENCE) == {"key": 1}


def test_a_shutdown_ends_when_the_last_call_cannot_be_pickled():
    """It is Python before 3.10.11 and 3.11.3 that needs help with this."""
    for _ in range(10):
        with ProcessPoolExecutor(1, fork) as executor:
            executor.submit(int).result(PATIENCE)
            future = executor.submit(id, threading.Lock())
        assert isinstance(future.exception(0), TypeError)


@pytest.mark.parametrize("size", [1, LARGE])
def test_a_proxy_outlasts_the_call_that_it_is_an_argument_of(size):
    gate = fork.Event()
    with fork.Manager() as manager, ProcessPoolExecutor(1, fork, keep, (gate,)) as executor:
        executor.submit(pass_gate)
        future = executor.submit(max, manager.list([1, 2]), default=np.zeros(size))
        gate.set()
        assert future.result(PATIENCE) == 2


def test_a_result_that_its_worker_keeps_is_a_value():
    with ProcessPoolExecutor(1, fork) as executor:
        results = [executor.submit(change_what_was_returned).result(PATIENCE) for _ in range(3)]
    assert [result[-1] for result in results] == [0, 1, 2]
