"""A worker's results are made in the pool, and are values all the same."""

import os
import signal
import threading

import numpy as np
import pytest

import tensorhop as hop
import tensorhop.multiprocessing as mp

LENGTH = 1 << 16
KEPT = []


def place_of(array):
    """Where it lies in the pool's file, or 0."""
    with open("/proc/self/maps") as lines:
        for span, _, offset, *_ in (line.split() for line in lines if "memfd:tensorhop " in line):
            start, end = (int(each, 16) for each in span.split("-"))
            if start <= array.ctypes.data < end:
                return int(offset, 16) + array.ctypes.data - start
    return 0


def make(number):
    array = np.full(LENGTH, number)
    return array, place_of(array)


@pytest.fixture
def workers(pool):
    """Its worker has returned one result, and expects more of that size."""
    with mp.Pool(1, context="fork", pool=pool) as workers:
        assert not workers.apply(make, (0,))[1]
        yield workers


def test_a_result_like_the_last_is_made_in_the_pool_and_sent_with_no_copy(workers):
    results = [workers.apply(make, (number,)) for number in range(3)]
    for number, (array, place) in enumerate(results):
        assert set(array) == {number} and place == place_of(array) != 0


def keep(part):
    array, was_born = make(1)
    KEPT.append(part(array))
    return array, was_born


def spoil_kept():
    seen = set(KEPT[0])
    np.asarray(KEPT[0])[:] = 2
    return seen


def tail(array):
    return array[-9:]


@pytest.mark.parametrize("part", [np.asarray, tail, memoryview])
def test_a_result_that_the_worker_keeps_is_copied(workers, part):
    array, was_born = workers.apply(keep, (part,))
    array[-1] = 3
    assert was_born and workers.apply(spoil_kept) == {1} and set(array) == {1, 3}


def use_in_every_way():
    (grown, first), (shrunk, second), (forked, third) = make(1), make(2), make(3)
    grown.resize(LENGTH + 9, refcheck=False)
    shrunk.resize(9, refcheck=False)
    if (child := os.fork()) == 0:
        forked[:] = 4
        os._exit(int(make(5)[0].max()))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    dropped = [make(6)]
    dropper = threading.Thread(target=dropped.clear)
    dropper.start()
    dropper.join()
    return all((first, second, third)), status, [grown, shrunk, forked, np.zeros(LENGTH, int)]


def test_such_an_array_is_like_any_other(workers):
    were_born, status, arrays = workers.apply(use_in_every_way)
    assert (were_born, status, list(map(set, arrays))) == (True, 5, [{0, 1}, {2}, {3}, {0}])


def hoard():
    KEPT.extend(make(number) for number in range(30))
    return sum(place != 0 for _, place in KEPT), [int(array[-1]) for array, _ in KEPT]


def test_a_worker_takes_few_of_them_and_its_death_frees_those(workers, pool):
    assert workers.apply(hoard) == (5, list(range(30)))
    with pytest.raises(hop.PeerLostError):
        workers.apply(signal.raise_signal, (signal.SIGKILL,))
    assert pool.stats().buffers == 0


def test_a_full_pool_leaves_them_to_numpy(workers, pool):
    filler = pool.empty(pool.stats().capacity - 4 * LENGTH, np.uint8)
    array, was_born = workers.apply(make, (7,))
    assert (set(array), was_born) == ({7}, 0)
    del filler
