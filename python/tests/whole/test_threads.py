"""Many threads in the extension at once. python/check also runs these without the GIL."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE

import tensorhop as hop
import tensorhop.multiprocessing

THREADS = 4


def together(work):
    start = threading.Barrier(THREADS)

    def run(index):
        start.wait()
        return work(index)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(run, range(THREADS)))


def test_threads_make_and_drop_arrays(pool):
    def work(index):
        for _ in range(20):
            arrays = [pool.tensor(np.full(4, index)).numpy() for _ in range(100)]
            assert all(array[3] == index for array in arrays)

    together(work)
    assert pool.stats().buffers == 0


def test_threads_share_both_ends_of_a_channel(pool):
    producer, consumer = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")

    def work(index):
        taken = []
        for number in range(index, 2000, THREADS):
            producer.send(np.array(number))
            taken.append(int(consumer.receive(PATIENCE).numpy()))
        return taken

    assert sorted(np.concatenate(together(work))) == list(range(2000))


def test_threads_share_a_queue_of_arrays():
    queue = tensorhop.multiprocessing.Queue()

    def work(index):
        taken = []
        for number in range(index, 400, THREADS):
            queue.put(np.full(1 << 14, number))
            array = queue.get(timeout=PATIENCE)
            assert array[0] == array[-1]
            taken.append(int(array[0]))
        return taken

    assert sorted(np.concatenate(together(work))) == list(range(400))


def test_an_end_may_be_closed_while_others_use_it(pool):
    consumers = [hop.Consumer(pool, "empty") for _ in range(50)]

    def work(index):
        for consumer in consumers:
            with pytest.raises(hop.ClosedError):
                while True:
                    consumer.done()
                    if index == 0:
                        consumer.close()

    together(work)


def test_a_busy_handler_holds_up_no_other_thread(pool, serve):
    state = []

    def handler(request):
        state.append("running")
        end = time.monotonic() + PATIENCE
        while len(state) == 1 and time.monotonic() < end:
            pass
        return {"steps": np.array(len(state))}

    future = serve(handler).submit({})
    while not state:
        pass
    state.append(pool.stats())
    assert future.get(PATIENCE)["steps"].numpy() == 2


def test_a_child_that_is_forked_among_busy_threads_can_use_the_pool(pool):
    done = threading.Event()

    def work(index):
        while index != 0 and not done.is_set():
            pool.empty(4)
        try:
            for _ in range(5 if index == 0 else 0):
                if (child := os.fork()) == 0:
                    os._exit(pool.empty(7).size)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        finally:
            done.set()

    together(work)
