import os
import queue
import signal
import threading
from pathlib import Path
from typing import Any

import pytest
from support import PATIENCE, open_pidfd, python, wait_for_exit

import tensorhop as hop

SERVER = python("""
    def handle(request):
        if "die" in request and not os.path.exists(marker := request["die"].tolist()):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        who = [hop.this_worker.index(), hop.this_worker.count()]
        return {"who": who, "tag": os.getenv("TAG", "")}
    hop.Server(hop.Pool.inherit(), "service").serve(handle)
""")


def test_a_killed_worker_is_replaced_and_its_call_retried(pool: hop.Pool, tmp_path: Path) -> None:
    exits: list[tuple[int, hop.WorkerStatus]] = []
    tags = iter("abc")
    client = hop.Client(pool, "service")
    with hop.Workers(
        pool,
        SERVER,
        max_restarts=3,
        environment=lambda index: {"TAG": f"{next(tags)}{index}"},
        on_exit=lambda *event: exits.append(event),
    ) as workers:
        with pytest.raises(ConnectionError, match="died during the call"):
            client.call({"die": str(tmp_path / "first")})
        reply = client.call({"die": str(tmp_path / "second")}, retries=1)
        assert (reply["who"].tolist(), reply["tag"].tolist()) == ([0, 1], "c0")
        assert workers.status()[0].restarts == 2
        with pytest.raises(TimeoutError):
            workers.wait(0.01)
    ends = [(index, status.signal, status.exit_code) for index, status in exits]
    assert ends == [(0, signal.SIGKILL, None), (0, signal.SIGKILL, None), (0, None, 0)]


def test_a_failed_start_says_why(pool: hop.Pool) -> None:
    with pytest.raises(ConnectionError, match="status 3 before it was ready"):
        hop.Workers(pool, ["sh", "-c", "exit $CODE"], environment={"CODE": "3"})
    with pytest.raises(LookupError, match="cannot start"):
        hop.Workers(pool, [Path("/nonexistent")])
    with pytest.raises(ValueError, match="Give a list"):
        hop.Workers(pool, "python worker.py")
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        hop.Workers(pool, ["true"], environment=lambda index: {"X": str(1 / index)})
    with pytest.raises(LookupError):
        hop.this_worker.index()


def test_workers_that_failed_to_start_can_be_printed(pool: hop.Pool) -> None:
    workers = hop.Workers.__new__(hop.Workers)  # as a traceback's frame has it
    with pytest.raises(hop.PeerLostError):
        hop.Workers.__init__(workers, pool, ["false"])
    assert repr(workers) == "<tensorhop.Workers ['false'], pids []>"
    with pytest.raises(hop.ClosedError):
        workers.wait()


def test_wait_raises_what_on_exit_raised(pool: hop.Pool) -> None:
    with pytest.raises(ZeroDivisionError):
        hop.Workers(pool, ["true"], on_exit=lambda index, _: 1 / index).wait()


def test_dropping_them_stops_them_and_runs_on_exit(pool: hop.Pool) -> None:
    exits = []
    workers = hop.Workers(pool, SERVER, count=2, on_exit=lambda index, _: exits.append(index))
    del workers
    assert sorted(exits) == [0, 1]


@pytest.mark.parametrize("how", ["stop", "drop"])
def test_on_exit_may_stop_or_drop_its_own_workers(pool: hop.Pool, how: str) -> None:
    held: list[hop.Workers] = []
    exits: queue.Queue[int] = queue.Queue()

    def on_exit(index: int, _: Any) -> None:
        held[0].stop() if how == "stop" else held.clear()
        exits.put(index)

    held.append(hop.Workers(pool, SERVER, count=2, on_exit=on_exit))
    first, second = (status.pid for status in held[0].status())
    other = open_pidfd(second)
    os.kill(first, signal.SIGKILL)
    assert [exits.get(timeout=PATIENCE) for _ in range(2)] == [0, 1]
    wait_for_exit(other)
    held.clear()


def test_workers_outlive_the_thread_that_started_them(pool: hop.Pool) -> None:
    held = []
    thread = threading.Thread(target=lambda: held.append(hop.Workers(pool, SERVER)))
    thread.start()
    thread.join()
    with held[0]:
        assert hop.Client(pool, "service").call({})["who"].tolist() == [0, 1]


def test_a_function_names_its_worker_in_the_pools_figures(pool: hop.Pool) -> None:
    def denoise(pool):
        hop.Server(pool, "service").serve(dict)

    with hop.Workers(pool, denoise):
        lines = [line for line in pool.metrics().splitlines() if "_participant_info{" in line]
    assert sum('label="denoise"' in line for line in lines) == 1
