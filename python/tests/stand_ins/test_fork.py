"""What a forked child sees of the arrays that it inherits."""

import contextlib
import multiprocessing

import numpy as np
import pytest
from support import PATIENCE, hop_once, python, started

import tensorhop as hop
import tensorhop.multiprocessing as mp

LARGE = 1 << 16


@contextlib.contextmanager
def child(work):
    """Forks now. What it yields runs `work()` in the child, and returns the result."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.recv() or theirs.send(work())
    )
    process.start()

    def finish():
        ours.send(None)
        assert ours.poll(PATIENCE)
        return ours.recv()

    try:
        yield finish
    finally:
        process.kill()
        process.join()


def value_of(pool, array):
    box = mp.get_context(pool=pool).Queue()
    box.put(array)
    return box.get()


def result_of(pool, array):
    with hop.ProcessPool(1, context="fork", pool=pool) as workers:
        return workers.apply(np.copy, (array,))


WAYS = {
    "numpy": lambda pool, array: hop_once(pool, array).numpy(),
    "buffer": lambda pool, array: np.ndarray(array.shape, array.dtype, pool.tensor(array)),
    "dlpack": lambda pool, array: np.from_dlpack(pool.tensor(array)),
    "object": lambda pool, array: hop_once(pool, [array], object)[0],
    "value": value_of,
    "result": result_of,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_inherited_block_is_not_reused_until_the_child_has_gone(pool, way):
    held = [WAYS[way](pool, np.full(LARGE, 7.0))]
    with child(lambda: set(held[0])) as finish:
        held.clear()
        others = [pool.tensor(np.zeros(LARGE + 1024 * (number % 2))) for number in range(8)]
        assert pool.stats().buffers == len(others) + (way not in ("value", "result"))
        assert finish() == {7}
    assert pool.stats().buffers == len(others)


def test_an_inherited_array_outlasts_a_killed_parent():
    code = """
        pool, (gone, alive) = hop.Pool.create(), os.pipe()
        array = pool.tensor(np.full(1000, 7)).numpy()
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        os.close(alive)
        os.read(gone, 1)
        pool.stats()
        others = [pool.tensor(np.zeros(1000, int)) for _ in range(8)]
        print(set(array.tolist()))
    """
    with started(python(code)) as parent:
        assert parent.stdout.read() == "{7}\n"


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("way", ["value", "result"])
def test_a_childs_writes_stay_its_own(pool, way, size):
    shared = pool.empty(4)
    array = WAYS[way](pool, np.full(size, 8.0))

    def halve():
        shared[:] = np.divide(array, 2, out=array)[0]
        return set(array)

    for _ in range(3):
        with child(halve) as finish:
            assert finish() == {4}
    assert set(array) == {8} and set(shared) == {4}


def test_a_parents_writes_to_a_value_stay_its_own(pool):
    array = value_of(pool, np.full(LARGE, 1))
    with child(lambda: set(array)) as finish:
        array += 1
        assert finish() == {1}
    assert set(value_of(pool, array)) == set(hop_once(pool, array).numpy()) == {2}
    array = None
    assert all(set(value_of(pool, np.full(LARGE, number))) == {number} for number in range(4))


def test_children_that_are_forked_in_a_row_take_one_participant(pool):
    array = pool.tensor([5]).numpy()
    with contextlib.ExitStack() as children:
        ends = [children.enter_context(child(array.tolist)) for _ in range(5)]
        assert pool.stats().participants == 2
        assert [finish() for finish in ends] == [[5]] * 5


def test_a_crowded_pool_leaves_the_blocks_with_the_parent(pool):
    crowd = [hop.Pool.open(pool.address) for _ in range(256)]
    held = [pool.tensor([5]).numpy()]
    with child(lambda: held[0].tolist()) as finish:
        held.clear()
        assert pool.stats()[3:] == (1, len(crowd) + 1)
        assert finish() == [5]
    with child(int):
        assert pool.stats().buffers == 0


def test_a_pickle_that_was_taken_before_a_fork_outlasts_its_block(pool):
    box = mp.get_context(pool=pool).Queue()
    box.put(b"a" * 100_000)
    with box._rlock:
        assert box._poll()
    with child(box.get) as finish:
        assert box.get() == b"a" * 100_000
        box.put(b"b" * 100_000)
        assert (finish(), box.get()) == (b"a" * 100_000, b"b" * 100_000)
