"""What programs lean on in the standard classes, private or not."""

import multiprocessing.context
import multiprocessing.pool
import os
import pickle

import numpy as np
import pytest
from support import PATIENCE, open_pidfd, python, started, wait_for_exit

import tensorhop as hop
import tensorhop.multiprocessing as mp
from tensorhop.futures import ProcessPoolExecutor

fork = mp.get_context("fork")


class Parent(multiprocessing.context.ForkProcess):
    daemon = property(lambda self: False, lambda self, value: None)


class NestingPool(mp.pool.Pool):
    @staticmethod
    def Process(context, *arguments, **options):
        return Parent(*arguments, **options)


class NestingContext(type(fork)):
    Process = Parent


def total(numbers):
    with fork.Pool(1) as inner:
        return sum(inner.map(abs, numbers))


@pytest.mark.parametrize(
    "make",
    [
        lambda: NestingPool(1, context=fork),
        lambda: NestingContext().Pool(1),
        lambda: mp.pool.Pool(1, context=NestingContext()),
    ],
)
def test_workers_can_be_given_the_right_to_have_children(make):
    with make() as workers:
        assert isinstance(workers, mp.pool.Pool) and workers.apply(total, ([-1, -2],)) == 3


def test_a_subclass_with_its_own_queues_gets_them():
    class Counting(mp.pool.Pool):
        def _setup_queues(self):
            super()._setup_queues()
            put, self.sent = self._quick_put, []
            self._quick_put = lambda task, sent=self.sent: sent.append(task) or put(task)

    with Counting(1, context=fork) as workers:
        assert workers.apply(abs, (-1,)) == len(workers.sent) == 1


def test_the_standard_pool_runs_on_our_context(pool):
    for ending in "close", "terminate":
        workers = multiprocessing.pool.Pool(2, context=mp.get_context("fork", pool=pool))
        got = workers.map(np.ones, range(40_000, 40_004), 1)
        assert [each.sum() for each in got] == [
            *range(40_000, 40_004)
        ] and pool.stats().buffers >= 4
        workers.map_async(np.ones, [10_000] * 200, 1)
        getattr(workers, ending)()
        workers.join()


def test_the_standard_pools_workers_end_with_a_killed_host():
    code = """
        import multiprocessing.pool, tensorhop.multiprocessing as mp
        workers = multiprocessing.pool.Pool(1, context=mp.get_context("fork"))
        print(workers.apply(os.getpid), flush=True)
        signal.pause()
    """
    with started(python(code)) as host:
        pidfd = open_pidfd(int(host.stdout.readline()))
    wait_for_exit(pidfd)


@pytest.mark.parametrize("kind", ["Queue", "JoinableQueue", "SimpleQueue"])
def test_a_queue_has_the_ends_of_a_pipe(kind):
    first, second = getattr(fork, kind)(), getattr(fork, kind)()
    second._writer.send_bytes(pickle.dumps(1))
    second.put(2)
    assert mp.connection.wait([first._reader, second._reader], 0) == [second._reader]
    assert (second.get(), pickle.loads(second._reader.recv_bytes())) == (1, 2)
    second.close()
    assert second._reader.closed and second._writer.closed
    with pytest.raises(OSError, match="closed"):
        second.empty()


@pytest.mark.parametrize("make", [mp.Pool, hop.ProcessPool])
def test_the_standard_keywords_work(make):
    with make(processes=1, initializer=int, initargs=(), context="fork") as workers:
        for verb in workers.map, workers.imap, workers.imap_unordered:
            assert list(verb(func=abs, iterable=[-1], chunksize=1)) == [1]
        assert workers.starmap(func=pow, iterable=[(2, 3)]) == [8]
        assert workers.apply(func=int, args=("7",), kwds={"base": 8}) == 7
        assert workers._taskqueue.qsize() <= 1


@pytest.mark.parametrize("ending", ["waits", "does not wait", "is dropped"])
def test_the_executor_replaces_each_worker_that_retires(ending):
    executor = ProcessPoolExecutor(1, mp.get_context("forkserver"), max_tasks_per_child=2)
    futures = [executor.submit(os.getpid) for _ in range(5)]
    manager = executor._executor_manager_thread
    if ending == "is dropped":
        del executor
    else:
        executor.shutdown(wait=ending == "waits")
    assert len({future.result(PATIENCE) for future in futures}) == 3
    manager.join()
