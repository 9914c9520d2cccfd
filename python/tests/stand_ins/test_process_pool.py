import dataclasses
import itertools
import multiprocessing
import operator
import os
import signal
import sys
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
    results = workers.imap(obey, ["x", "odd", lambda: None, "3"])
    with pytest.raises(ValueError, match="invalid literal") as caught:
        next(results)
    assert ", in obey\n" in str(caught.value.__cause__)
    with pytest.raises(hop.RemoteError, match="Unpicklable: 1 and 2"):
        next(results)
    with pytest.raises(Exception, match="lambda"):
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
