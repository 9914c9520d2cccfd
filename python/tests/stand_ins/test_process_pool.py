import contextlib
import dataclasses
import itertools
import multiprocessing
import operator
import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, address, open_pidfd, python, started, wait_for_exit

import tensorhop as hop

methods = pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])


@dataclasses.dataclass
class Sample:
    image: np.ndarray
    label: str


class Unpicklable(Exception):
    def __init__(self, first: int, second: int) -> None:
        super().__init__(f"{first} and {second}")


def same(value: Any) -> Any:
    return value


def obey(order: str) -> int:
    if order == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "odd":
        raise Unpicklable(1, 2)
    return int(order)


def produce(pool: hop.Pool) -> None:
    with hop.Producer(pool, "from a child") as producer:
        producer.send(pool.stats().capacity)


@pytest.fixture
def workers() -> Iterator[hop.ProcessPool]:
    with hop.ProcessPool(2, context="fork") as created:
        yield created


@methods
def test_imap_matches_map(method: str) -> None:
    arrays = [np.arange(n * 100.0).reshape(n, 100).T for n in range(30)]
    with hop.ProcessPool(2, context=method) as workers:
        for function in np.sqrt, np.sum:
            got = list(workers.imap(function, arrays))
            np.testing.assert_equal(got, list(map(function, arrays)))
    assert multiprocessing.active_children() == []
    with pytest.raises(ValueError, match="closed"):
        workers.map(same, [1])


@methods
def test_any_child_can_use_a_pool(pool: hop.Pool, method: str) -> None:
    child = multiprocessing.get_context(method).Process(target=produce, args=(pool,))
    child.start()
    assert hop.Consumer(pool, "from a child").receive(PATIENCE).tolist() == 64 << 20
    child.join()
    assert child.exitcode == 0


def test_arrays_inside_other_objects_are_not_copied(workers: hop.ProcessPool) -> None:
    image = workers.pool.empty((4, 4), "uint8")[::2]
    item = {"samples": [Sample(image, "cat")], "again": image, "tensor": workers.pool.tensor(image)}
    (got,) = workers.map(same, [item])
    assert got["samples"][0].image is got["again"] and got["samples"][0].label == "cat"
    assert address(got["again"]) == got["tensor"].raw == address(image)


@pytest.mark.parametrize("size", [4, 1 << 16])
def test_a_result_is_a_value_in_the_next_map(workers: hop.ProcessPool, size: int) -> None:
    (first,) = workers.map(np.ones, [size])
    (second,) = workers.starmap(operator.imul, [(first, 2)])
    assert (set(first), set(second)) == ({1}, {2})


def test_what_no_tensor_can_hold_is_pickled(workers: hop.ProcessPool) -> None:
    odd = [np.array([{}]), np.ones(2, ">f4"), np.zeros(1, "M8[s]"), np.ma.array([1], mask=[1])]
    items = [None, "text", np.ones((1,) * 9), *odd, [np.array(n) for n in range(1500)]]
    assert repr(workers.map(same, items)) == repr(items)
    assert workers.starmap(operator.sub, [(3, 1), [5, 1]]) == [2, 4]


def test_an_exception_keeps_its_type_and_traceback(workers: hop.ProcessPool) -> None:
    results = workers.imap(obey, ["x", "odd", threading.Lock(), "3"])
    with pytest.raises(ValueError, match="invalid literal") as caught:
        next(results)
    assert ", in obey\n" in str(caught.value.__cause__)
    with pytest.raises(hop.RemoteError, match="Unpicklable: 1 and 2"):
        next(results)
    with pytest.raises(TypeError, match="cannot pickle"):
        next(results)
    assert list(results) == [3]


def test_a_death_fails_one_item_and_is_made_good(workers: hop.ProcessPool) -> None:
    results = workers.imap(obey, ["die", *"123"])
    with pytest.raises(ConnectionError, match="item 0"):
        next(results)
    assert list(results) == [1, 2, 3]
    for _ in range(3):
        with pytest.raises(ConnectionError):
            workers.map(obey, ["die"] * 4)
        assert workers.map(obey, "45") == [4, 5]


def test_an_endless_input_takes_bounded_memory() -> None:
    with hop.ProcessPool(2, context="fork", pool=hop.Pool.create(capacity=4 << 20)) as workers:
        results = workers.imap_unordered(np.negative, itertools.repeat(np.ones(1 << 14)))
        assert sum(result[0] for result in itertools.islice(results, 500)) == -500


def test_a_small_pool_narrows_the_window() -> None:
    pool = hop.Pool.create(capacity=5 << 20, allocate_timeout=2)
    with hop.ProcessPool(2, context="fork", pool=pool) as workers:
        results = workers.imap(np.negative, itertools.repeat(np.ones(1 << 17), 50))
        assert sum(result[0] for result in results) == -50


def test_close_lets_a_map_finish(workers: hop.ProcessPool) -> None:
    results = workers.imap(same, range(20))
    workers.close()
    assert list(results) == list(range(20))
    workers.join()
    assert multiprocessing.active_children() == []


def test_a_failed_start_raises(capfd: Any) -> None:
    with pytest.raises(ConnectionError, match="status 1 before it was ready"):
        hop.ProcessPool(2, obey, ["x"], context="fork")
    assert "invalid literal" in capfd.readouterr().err
    assert multiprocessing.active_children() == []


def test_a_script_without_a_main_guard_gets_told(tmp_path: Path, capfd: Any) -> None:
    script = tmp_path / "script.py"
    script.write_text("import tensorhop\ntensorhop.ProcessPool(1, context='spawn')\n")
    with started([sys.executable, str(script)]) as host:
        assert host.wait(PATIENCE) == 1
    assert "make its ProcessPool under" in capfd.readouterr().err


@methods
def test_processes_end_with_a_killed_host(method: str) -> None:
    code = """
        import multiprocessing
        workers = hop.ProcessPool(2, context=sys.argv[1])
        print(*(child.pid for child in multiprocessing.active_children()), flush=True)
        signal.pause()
    """
    with started(python(code, method)) as host:
        first, second = (open_pidfd(int(pid)) for pid in host.stdout.readline().split())
    wait_for_exit(first)
    wait_for_exit(second)


def test_one_pool_serves_more_process_pools_than_it_has_services(pool: hop.Pool) -> None:
    for number in range(260):
        with hop.ProcessPool(1, context="fork", pool=pool) as workers:
            assert workers.map(abs, [-number]) == [number]


def die_once(folder: Path, number: int) -> int:
    if number % 4 == 1 and not (folder / str(number)).exists():
        (folder / str(number)).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def outcomes_of(results: Iterator[Any]) -> list[Any]:
    got: list[Any] = []
    while True:
        try:
            got.extend(results)
            return got
        except Exception as error:  # noqa: BLE001 - it is the item's outcome
            got.append(type(error))


def test_a_retry_runs_the_item_as_it_was_read(workers: hop.ProcessPool, tmp_path: Path) -> None:
    def frames() -> Iterator[np.ndarray]:
        frame = np.zeros(1 << 14, int)
        for number in range(8):
            frame[:] = number
            yield frame

    def spoil(frame: np.ndarray) -> int:
        frame += 100
        return die_once(tmp_path, frame[0] - 100)

    assert list(workers.imap(spoil, frames(), retries=1)) == list(range(8))
    assert len(list(tmp_path.iterdir())) == 2
    got = outcomes_of(workers.imap_unordered(obey, ["die", "x"], retries=2))
    assert set(got) == {hop.PeerLostError, ValueError}


def test_a_window_bounds_what_is_read_ahead(workers: hop.ProcessPool) -> None:
    numbers = itertools.count()
    results = workers.imap(same, numbers, window=3)
    assert list(itertools.islice(results, 5)) == list(range(5)) and next(numbers) <= 7
    with pytest.raises(ValueError, match="window"):
        workers.imap(same, [], window=0)


def test_an_input_is_read_on_the_callers_thread(workers: hop.ProcessPool) -> None:
    with contextlib.closing(sqlite3.connect(":memory:")) as table:  # It refuses other threads.
        rows = table.execute("values (-1), (-2), (-3)")
        assert list(workers.imap(abs, (number for (number,) in rows))) == [1, 2, 3]


def test_with_a_window_of_one_an_input_may_use_the_last_result(workers: hop.ProcessPool) -> None:
    feedback = [1]
    for result in workers.imap(abs, iter(feedback.pop, -16), window=1):
        feedback.append(-2 * result)
    assert result == 8


def test_a_failed_item_stays_one_along_a_chain(workers: hop.ProcessPool) -> None:
    first = workers.imap(obey, ["1", "die", "3", "x", "5"])
    chain = workers.imap(same, map(operator.neg, workers.imap(same, first)))
    assert outcomes_of(chain) == [-1, hop.PeerLostError, -3, ValueError, -5]
    assert outcomes_of(workers.imap(same, map(int, "1x3"))) == [1, ValueError]


def test_join_runs_the_maps_that_nobody_has_begun(workers: hop.ProcessPool) -> None:
    out = workers.pool.zeros(400)
    workers.imap(lambda index: out.put(index, 1), range(400))
    unread, begun = workers.imap(abs, workers.imap(same, range(30))), workers.imap(same, range(30))
    assert next(begun) == 0
    workers.close()
    workers.join()
    assert out.all() and list(unread) == list(range(30))
    *got, last = outcomes_of(begun)
    assert got == list(range(1, len(got) + 1)) and last is hop.ClosedError


def test_closing_a_map_cancels_the_items_that_wait() -> None:
    ours, theirs = multiprocessing.Pipe()
    with hop.ProcessPool(1, context="fork") as workers:
        out = workers.pool.zeros(4)
        results = workers.imap(lambda index: (out.put(index, 1), theirs.recv()), range(4))
        with pytest.raises(multiprocessing.TimeoutError):
            results.next(0)
        results.close()
        ours.send(None)
        assert workers.apply(abs, (-1,)) == 1 and not out[1:].any()


def test_a_function_that_works_in_place_is_new_for_each_item(workers: hop.ProcessPool) -> None:
    scratch = np.zeros(1 << 14)
    results = workers.imap(lambda number: operator.iadd(scratch, number)[0], range(9))
    assert list(results) == list(range(9))
