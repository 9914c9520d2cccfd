"""tensorhop.multiprocessing, where it goes past CPython's own tests."""

import itertools
import multiprocessing
import os
import queue
import signal
import sys
import threading

import numpy as np
import pytest
from support import PATIENCE, address, open_pidfd, python, run, started, wait_for_exit

import tensorhop as hop
import tensorhop.multiprocessing as mp

LARGE = 1 << 16
methods = pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])


@pytest.fixture(params=["Pool", "ProcessPool"])
def either(request):
    make = mp.Pool if request.param == "Pool" else hop.ProcessPool
    return lambda *arguments, **options: make(*arguments, **{"context": "fork", **options})


def double_in_place(array):
    array *= 2
    return array


def die_at(number):
    if number % 10 == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def echo(inbox, outbox):
    while (item := inbox.get()) is not None:
        outbox.put(item)


def greet(end):
    end.send("hello")


def first_of(items):
    return next(iter(items))


def head(array):
    return array[:4]


def keep_and_change(value, kept=[]):  # noqa: B006
    """Returns an array, and writes to the one that it returned before."""
    for earlier in kept:
        earlier[:] = -1
    kept.append(value)
    return value


def test_it_has_every_public_name():
    assert all(hasattr(mp, name) for name in multiprocessing.__all__)
    assert mp.connection is multiprocessing.connection and mp.pool.ThreadPool
    assert mp.get_context("spawn").get_start_method() == "spawn"
    assert run(python("print('torch' in sys.modules)")) == "False\n"


@methods
def test_arrays_pass_through_the_pool_as_values(method, pool):
    sent = [np.full(LARGE, number) for number in range(6)]
    with mp.Pool(2, context=method, pool=pool) as workers:
        got = workers.map(double_in_place, sent)
        workers.close()
        workers.join()
    assert [(old[-1], new[-1]) for old, new in zip(sent, got, strict=True)] == [
        (number, 2 * number) for number in range(6)
    ]
    assert pool.stats().buffers == 6
    del got
    assert pool.stats().buffers == 0


def test_a_later_write_reaches_neither_side():
    with mp.Pool(1, context="fork") as workers:
        array, results = np.zeros(LARGE), []
        for number in range(4):
            array[:] = number
            results.append(workers.apply_async(keep_and_change, (array,)))
        got = [result.get(PATIENCE) for result in results]
        workers.apply(double_in_place, (got[3],))
    assert [set(each) for each in got] == [{0}, {1}, {2}, {3}]


def test_an_array_of_the_pool_stays_shared(either):
    with either(1) as workers:
        shared = workers.pool.empty((3, 2))
        shared[:] = 1
        got = workers.apply(double_in_place, (shared.T[1],))
    assert shared.tolist() == [[1, 2]] * 3 and address(got) == address(shared.T[1])


def test_a_value_is_copied_into_a_channel(pool):
    box = mp.get_context(pool=pool).Queue()
    box.put(np.ones(LARGE))
    value = box.get()
    assert pool.tensor(value).raw != address(value)


def test_a_full_pool_pickles_and_keeps_the_order():
    pool = hop.Pool.create(capacity=2 << 20, allocate_timeout=None)
    box = mp.get_context(pool=pool).Queue()
    for number in range(20):
        box.put(np.full(LARGE * (1 + number % 5), number))
    got = [box.get_nowait() for _ in range(20)]
    assert [(each.size, *set(each)) for each in got] == [
        (LARGE * (1 + number % 5), number) for number in range(20)
    ]


def test_kept_results_do_not_choke_a_small_pool(either):
    with either(2, pool=hop.Pool.create(capacity=2 << 20, allocate_timeout=None)) as workers:
        got = workers.map(double_in_place, (np.full(LARGE, number) for number in range(30)), 1)
    assert [each[-1] for each in got] == list(range(0, 60, 2))


def test_a_small_result_does_not_hold_its_item(either, pool):
    with either(1, pool=pool) as workers:
        got = workers.map(head, [np.ones(LARGE)] * 8)
    assert pool.stats().used_bytes <= 256 * len(got)


def test_kept_results_take_no_descriptors_and_few_mappings():
    def counts():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), sum("tensorhop (" in line for line in maps)

    def one():
        with mp.Pool(1, context="fork") as workers:
            return workers.apply(np.ones, (LARGE,))

    kept = [one()]
    descriptors, mappings = counts()
    kept += [one() for _ in range(20)]
    assert counts()[0] <= descriptors and counts()[1] <= mappings + 2 * len(kept)


def test_each_death_fails_its_own_item(either):
    outcomes = []
    with either(2) as workers:
        results = workers.imap(die_at, range(40))
        for _ in range(40):
            try:
                outcomes.append(results.next(PATIENCE))
            except hop.PeerLostError:
                outcomes.append(None)
    assert outcomes == [None if number % 10 == 3 else number for number in range(40)]


def die_beside_a_child(reader):
    if os.fork() == 0:
        reader.recv()
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_death_is_seen_while_the_workers_child_lives_on():
    reader, writer = multiprocessing.Pipe(duplex=False)
    with mp.Pool(1, context="fork") as workers:
        try:
            with pytest.raises(hop.PeerLostError):
                workers.apply_async(die_beside_a_child, (reader,)).get(PATIENCE)
        finally:
            writer.send(None)
        assert workers.apply(abs, (-1,)) == 1


def test_workers_that_never_start_fail_the_items(capfd):
    with mp.Pool(1, int, ["x"], context="fork") as workers:
        result = workers.apply_async(abs, [1])
        with pytest.raises(hop.PeerLostError, match="before it was ready"):
            result.get(PATIENCE)
    assert "invalid literal" in capfd.readouterr().err


@pytest.mark.parametrize("chunksize", [1, 3])
def test_stop_iteration_never_shortens_the_results(either, chunksize):
    with either(2) as workers:
        for run_map in workers.map, workers.imap:
            with pytest.raises(RuntimeError, match="StopIteration"):
                list(run_map(first_of, ["a", "b", "", "c"], chunksize))


def test_an_end_of_a_pipe_is_the_same_pipe(either):
    ours, theirs = mp.Pipe()
    with either(1, context="spawn") as workers:
        workers.map(greet, [theirs])
        workers.map(theirs.send, ["again"])
    assert (ours.recv(), ours.recv()) == ("hello", "again")


def test_workers_are_replaced_after_their_tasks(either):
    with either(1, maxtasksperchild=1) as workers:
        assert len(set(workers.starmap(os.getpid, [()] * 3, 1))) == 3


def test_workers_go_on_behind_a_slow_item(either):
    gate = multiprocessing.get_context("fork").Semaphore(0)

    def inherit():
        sys.modules[__name__].gate = gate

    with either(2, inherit) as workers:
        assert workers.map(wait_for_the_last, range(100), 1)[0] is True


def wait_for_the_last(number):
    gate = sys.modules[__name__].gate
    return gate.acquire(timeout=PATIENCE) if number == 0 else number == 99 and gate.release()


def test_a_result_does_not_wait_for_the_next_input():
    todo, seen = queue.Queue(), []
    todo.put(1)
    with mp.Pool(2, context="fork") as workers:
        for number in workers.imap_unordered(abs, iter(todo.get, None)):
            seen.append(number)
            todo.put(number + 1 if number < 3 else None)
    assert seen == [1, 2, 3]


def test_a_callback_that_raises_stops_nothing(capfd):
    with mp.Pool(1, context="fork") as workers:
        assert workers.apply_async(abs, [0], callback=lambda zero: 1 / zero).get(PATIENCE) == 0
        assert workers.apply(abs, [-1]) == 1
    assert "ZeroDivisionError" in capfd.readouterr().err


@pytest.mark.parametrize("kind", ["mp.Pool", "hop.ProcessPool"])
def test_what_workers_print_is_not_lost(kind, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = f"""
        import tensorhop.multiprocessing as mp
        with {kind}(2, context="fork") as workers:
            workers.map(print, "abcdef")
    """
    assert sorted(run(python(code)).split()) == list("abcdef")


@methods
def test_workers_end_with_a_killed_host(method):
    code = """
        import tensorhop.multiprocessing as mp
        workers = mp.Pool(2, context=sys.argv[1])
        workers.map(abs, range(2))
        print(*(child.pid for child in mp.active_children()), flush=True)
        signal.pause()
    """
    with started(python(code, method)) as host:
        pidfds = [open_pidfd(int(pid)) for pid in host.stdout.readline().split()]
    for pidfd in pidfds:
        wait_for_exit(pidfd)


def test_a_process_that_is_not_dumpable_can_have_workers():
    code = """
        import ctypes, multiprocessing.popen_fork, tensorhop.multiprocessing as mp
        if os.geteuid() == 0:
            os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
        for make in mp.Pool, hop.ProcessPool:
            with make(1, context="fork") as workers:
                shared = workers.pool.empty(2)
                workers.apply(np.copyto, (shared, 7))
                print(shared)
    """
    assert run(python(code)) == "[7. 7.]\n" * 2


@methods
@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "JoinableQueue"])
def test_a_queue_outlasts_its_writer(method, kind, pool):
    context = mp.get_context(method, pool=pool)
    inbox, outbox = getattr(context, kind)(), getattr(context, kind)()
    for item in np.arange(LARGE), "text", None:
        inbox.put(item)
    child = context.Process(target=echo, args=(inbox, outbox))
    child.start()
    child.join()
    assert pool.stats().buffers == 1
    assert np.array_equal(outbox.get(), np.arange(LARGE)) and outbox.get() == "text"
    assert outbox.empty()


def test_a_queue_outlasts_its_creator():
    code = """
        import tensorhop.multiprocessing as mp
        box, (gone, alive) = mp.Queue(), os.pipe()
        if os.fork():
            box.put(np.arange(1 << 16))
            os.kill(os.getpid(), signal.SIGKILL)
        os.close(alive)
        os.read(gone, 1)
        box.put(np.zeros(1 << 16))
        print(box.get().sum(), box.get().sum())
    """
    with started(python(code)) as host:
        assert host.stdout.read() == f"{sum(range(1 << 16))} 0.0\n"


def test_unread_items_go_with_their_queue(pool):
    box = mp.get_context(pool=pool).Queue()
    box.put(np.ones(LARGE))
    assert pool.stats().buffers == 1
    del box
    assert pool.stats().buffers == 0


def churn(box, going, is_writer):
    going.send(None)
    for number in itertools.count():
        if is_writer:
            box.put((number, np.full(LARGE // 8, number)))
        else:
            box.get()


@pytest.mark.parametrize("maxsize", [1, 50])
def test_killed_writers_and_readers_leave_a_queue_whole(pool, maxsize):
    context = mp.get_context("fork", pool=pool)
    box = context.JoinableQueue(maxsize)
    ours, theirs = context.Pipe()
    for round_number in range(12):
        children = [context.Process(target=churn, args=(box, theirs, n % 2)) for n in range(4)]
        for child in children:
            child.start()
            ours.recv()
        for _ in range(round_number):
            number, array = box.get(timeout=PATIENCE)
            assert set(array) == {number}
        number = array = None
        for child in children:
            child.kill()
        for child in children:
            child.join()
        assert box.qsize() <= maxsize
        for _ in range(box.qsize()):
            box.get_nowait()
        assert pool.stats().buffers == 0
    for number in range(maxsize):
        box.put_nowait(number)
    assert box.full()


def test_a_simple_queue_makes_a_fast_writer_wait():
    box = mp.SimpleQueue()
    box.put(np.zeros(1 << 21))
    writer = threading.Thread(target=box.put, args=(1,))
    writer.start()
    writer.join(0.05)
    assert writer.is_alive()
    assert (box.get().size, box.get()) == (1 << 21, 1)
    writer.join()


def test_a_queue_can_be_waited_on_with_pipes():
    box = mp.Queue()
    box.put(1)
    assert mp.connection.wait([box._reader], 0)
    box.get()
    assert not mp.connection.wait([box._reader], 0)


@pytest.mark.parametrize("verb", ["imap", "imap_unordered"])
def test_an_input_may_wait_for_a_result_of_its_own_map(verb):
    feedback, got = queue.SimpleQueue(), []
    feedback.put(-1)
    with mp.Pool(2, context="fork") as workers:
        results = getattr(workers, verb)(abs, iter(feedback.get, None))
        for _ in range(5):
            got.append(results.next(PATIENCE))
            feedback.put(-2 * got[-1])
        feedback.put(None)
        assert [*got, *results] == [1, 2, 4, 8, 16, 32]
