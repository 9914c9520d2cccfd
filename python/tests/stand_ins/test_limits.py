"""A program that fits its limits with `multiprocessing` fits them with the stand-ins."""

import numpy as np
import pytest
from support import PATIENCE, python, run

import tensorhop as hop
import tensorhop.multiprocessing as mp

PRELUDE = """
        import resource, tensorhop.multiprocessing as mp
        fork = mp.get_context("fork")

        def limit(name, value):
            resource.setrlimit(getattr(resource, "RLIMIT_" + name), (value, value))

        def taken(field="VmSize"):
            with open("/proc/self/status") as lines:
                return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

        def is_in_pool(array):
            with open("/proc/self/maps") as lines:
                spans = [line.split()[0].split("-") for line in lines if "memfd:tensorhop " in line]
            return any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in spans)
"""


def output_of(code, *arguments):
    return run(python(PRELUDE + code, *arguments)).split()


@pytest.mark.parametrize(("name", "field"), [("AS", "VmSize"), ("DATA", "VmData")])
def test_a_pool_takes_little_address_space(name, field):
    """`ulimit -d` counts the mappings that strict overcommit does."""
    code = """
        import multiprocessing
        library, name, field = sys.argv[1:]
        before = taken(field)
        limit(name, before + (2 << 30))
        context = fork if library == "ours" else multiprocessing.get_context("fork")
        with context.Pool(2) as workers:
            got = workers.map(np.negative, [np.ones(1 << 16)] * 4)
            print((taken(field) - before) >> 20, is_in_pool(got[0]))
    """
    (ours, is_fast), (theirs, _) = (output_of(code, each, name, field) for each in ("ours", ""))
    assert int(ours) - int(theirs) < 96 and is_fast == "True"


def test_a_limit_that_a_worker_sets_itself_leaves_it_room():
    code = """
        with fork.Pool(1, limit, ("AS", taken() + (512 << 20))) as workers:
            print(is_in_pool(workers.apply(np.ones, (1 << 23,))))
    """
    assert output_of(code) == ["True"]


@pytest.mark.parametrize(
    ("name", "room", "is_fast"),
    [("FSIZE", 64 << 20, True), ("FSIZE", 1 << 18, False), ("AS", 120 << 20, False)],
)
def test_a_tight_limit_changes_no_result(name, room, is_fast):
    code = """
        name, room = sys.argv[1], int(sys.argv[2])
        limit(name, room + (taken() if name == "AS" else 0))
        with fork.Pool(2) as workers:
            got = workers.map(np.negative, [np.full(1 << 16, n) for n in range(9)])
        print([set(each) for each in got] == [{-n} for n in range(9)], is_in_pool(got[0]))
    """
    assert output_of(code, name, str(room)) == ["True", str(is_fast)]


def test_a_backlog_or_an_item_may_be_larger_than_any_file():
    code = """
        limit("FSIZE", 1 << 20)
        box = fork.JoinableQueue()
        items = [bytes([n]) * (3 << 20 if n % 50 == 49 else 20_000) for n in range(150)]

        def produce():
            for item in items:
                box.put(item)

        produce()
        print(box.qsize() >= 150, [box.get() for _ in items] == items)
        child = fork.Process(target=produce)
        child.start()
        print([box.get() for _ in items] == items)
        child.join()
        for _ in range(300):
            box.task_done()
        box.join()
    """
    assert output_of(code) == ["True"] * 3


def test_a_closed_queue_flushes_or_gives_up_what_its_file_had_no_room_for():
    code = """
        limit("FSIZE", 1 << 20)

        def produce(box, end):
            for _ in range(100):
                box.put(bytes(20_000))
            box.close()
            end(box)

        read, unread = fork.Queue(), fork.Queue()
        ends = {read: lambda box: (box.join_thread(), os._exit(0))}
        ends[unread] = lambda box: box.cancel_join_thread()
        children = [fork.Process(target=produce, args=each) for each in ends.items()]
        for child in children:
            child.start()
        print(sum(len(read.get()) for _ in range(100)))
        print(*(child.join() or child.exitcode for child in children))
    """
    assert output_of(code) == ["2000000", "0", "0"]


def test_a_backlog_may_share_an_array_more_often_than_the_pool_has_leases():
    box, item = mp.Queue(), [np.ones(8192) for _ in range(64)]
    for _ in range(1200):
        box.put(item)
    assert sum(box.get(timeout=PATIENCE)[-1][-1] for _ in range(1200)) == 1200


def test_a_queue_takes_as_many_descriptors_as_a_standard_one():
    code = """
        limit("NOFILE", len(os.listdir("/proc/self/fd")) + 2 * 100 + 4)
        boxes = [fork.Queue() for _ in range(100)]
        for box in boxes:
            box.put(np.ones(1 << 15))
        print(all(is_in_pool(box.get()) for box in boxes))
    """
    assert output_of(code) == ["True"]


def add_up(boxes):
    boxes[0].put(sum(int(box.get(timeout=PATIENCE)[-1]) for box in boxes))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_can_read_hundreds_of_queues(method, pool):
    context = mp.get_context(method, pool=pool)
    boxes = [context.Queue() for _ in range(400)]
    for number, box in enumerate(boxes):
        box.put(np.full(5000, number))
    child = context.Process(target=add_up, args=(boxes,))
    child.start()
    child.join()
    assert boxes[0].get_nowait() == sum(range(400))
    boxes[-1].put(np.ones(5000))
    del boxes, box
    assert pool.stats()[3:] == (0, 1)


def test_a_reader_that_cannot_join_the_pool_gets_copies(pool):
    context = mp.get_context("fork", pool=pool)
    box, crowd = context.Queue(), []
    box.put(np.full(5000, 7))
    with pytest.raises(hop.LimitExceededError):
        while True:
            crowd.append(hop.Pool.open(pool.address))
    child = context.Process(target=add_up, args=([box],))
    child.start()
    child.join()
    assert box.get_nowait() == 7 and pool.stats().buffers == 0


def test_a_backlog_of_small_values_leaves_the_pool_half_of_its_buffers():
    code = """
        with fork.Pool(1) as workers:
            pool, box = workers.pool, fork.Queue()
        for number in range(17_000):
            box.put(np.full(520, number))
        print(pool.stats().buffers, all(box.get()[-1] == number for number in range(17_000)))
    """
    assert output_of(code) == ["16384", "True"]
