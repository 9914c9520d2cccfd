"""Ctrl-C, the GIL, fork and exit."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from support import PATIENCE, python, run

import tensorhop as hop


def full_channel(pool: hop.Pool) -> Callable[[], object]:
    producer = hop.Producer(pool, "full", depth=1)
    producer.send(1)
    return lambda: producer.send(2)


def full_pool(_: hop.Pool) -> Callable[[], object]:
    pool = hop.Pool.create(capacity=256, allocate_timeout=None)
    held = pool.tensor([1])
    return held.clone


def idle_workers(pool: hop.Pool) -> Callable[[], object]:
    return hop.Workers(pool, python("hop.this_worker.ready(); signal.pause()")).wait


def stubborn_workers(pool: hop.Pool) -> Callable[[], object]:
    code = "signal.signal(signal.SIGTERM, signal.SIG_IGN); hop.this_worker.ready(); signal.pause()"
    workers = hop.Workers(pool, python(code), stop_timeout=None)

    def stop() -> None:
        try:
            workers.stop()
        finally:
            os.kill(workers.status()[0].pid, signal.SIGKILL)

    return stop


# Each makes a function that would wait for ever.
WAITS: dict[str, Callable[[hop.Pool], Callable[[], object]]] = {
    "receive": lambda pool: hop.Consumer(pool, "empty").receive,
    "send": full_channel,
    "allocate": full_pool,
    "open": lambda _: lambda: hop.Pool.open(uuid.uuid4().hex, timeout=None),
    "call": lambda pool: lambda: hop.Client(pool, "nobody").call({}),
    "map": lambda pool: hop.Client(pool, "nobody").map([{}]).__next__,
    "map_unordered": lambda pool: hop.Client(pool, "nobody").map_unordered([{}]).__next__,
    "serve": lambda pool: lambda: hop.Server(pool, "idle").serve(print),
    "start": lambda pool: lambda: hop.Workers(pool, ["sleep", "1000"]),
    "wait": idle_workers,
    "stop": stubborn_workers,
    "batcher": lambda pool: hop.Batcher(pool, "front", "model").wait,
}


@pytest.mark.timeout(PATIENCE, method="thread")
@pytest.mark.parametrize("name", WAITS)
def test_a_wait_lets_other_threads_run_and_answers_ctrl_c(pool: hop.Pool, name: str) -> None:
    wait = WAITS[name](pool)
    interrupter = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupter.start()
            wait()
    finally:
        interrupter.join()


def busy_processes(_: hop.Pool) -> Callable[[], object]:
    processes = hop.ProcessPool(1)

    def wait() -> None:
        with processes:
            processes.map(time.sleep, [1000])

    return wait


@pytest.mark.timeout(PATIENCE, method="thread")
@pytest.mark.parametrize("name", [*WAITS, "processes"])
def test_a_wait_answers_a_ctrl_c_that_another_thread_took(pool: hop.Pool, name: str) -> None:
    wait = WAITS.get(name, busy_processes)(pool)
    interrupter = threading.Timer(0.02, signal.raise_signal, (signal.SIGINT,))
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupter.start()
            wait()
    finally:
        interrupter.join()


def test_ctrl_c_in_a_handler_fails_its_call_and_ends_serve(pool: hop.Pool) -> None:
    def handler(_: Any) -> None:
        raise KeyboardInterrupt

    future = hop.Client(pool, "service").submit({})
    with pytest.raises(KeyboardInterrupt):
        hop.Server(pool, "service").serve(handler)
    with pytest.raises(hop.RemoteError, match="KeyboardInterrupt"):
        future.get(0)


def test_exits_cleanly_while_daemon_threads_are_in_the_library() -> None:
    code = """
        import time
        class Slow:  # keeps the interpreter exiting until every thread has come back for the GIL
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        sys.modules["slow"] = Slow()
        pool = hop.Pool.create()
        client, busy = hop.Client(pool, "echo"), threading.Event()
        def echo(request):
            busy.set()
            time.sleep(0.05)
            return request
        def call():
            while True:
                client.call({"x": [1]})
        server = hop.Server(pool, "echo")
        for work in hop.Consumer(pool, "empty").receive, call, lambda: server.serve(echo):
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
    """
    assert run(python(code)) == ""


def test_exit_stops_workers_and_removes_a_named_pool() -> None:
    name = f"tensorhop-test-{uuid.uuid4().hex}"
    code = """
        import asyncio
        pool = hop.Pool.create(sys.argv[1])
        serve = "import tensorhop as hop; hop.Server(hop.Pool.inherit(), 'model').serve(dict)"
        def on_exit(index, status):
            print(status.exit_code)
        workers = hop.Workers(pool, [sys.executable, "-c", serve], on_exit=on_exit)
        batcher, client = hop.Batcher(pool, "front", "model"), hop.Client(pool, "front")
        async def main():
            return await client.submit({"x": [1]})
        array = asyncio.run(main())["x"].numpy()
        pending = hop.Client(pool, "nobody").submit({})
        pending.wait(0)
    """
    assert run(python(code, name)) == "0\n"
    assert not Path("/dev/shm", name).exists()


def test_a_forked_child_leaves_its_parents_objects_alone() -> None:
    code = """
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")
        pool = hop.Pool.create()
        serve = "import tensorhop as hop; hop.Server(hop.Pool.inherit(), 'model').serve(dict)"
        client, consumer = hop.Client(pool, "front"), hop.Consumer(pool, "numbers")
        tensor = pool.tensor([1, 2])
        array, capsule = tensor.numpy(), tensor.__dlpack__()
        with (
            hop.Workers(pool, [sys.executable, "-c", serve]) as workers,
            hop.Batcher(pool, "front", "model") as batcher,
            hop.Producer(pool, "numbers") as producer,
        ):
            replies = client.map_unordered([{"x": [1]}] * 2)
            next(replies)
            future = client.submit({"x": [3]})
            if os.fork() == 0:
                uses = [tensor.numpy, tensor.__dlpack__, consumer.receive, future.get, workers.stop]
                uses += [batcher.stats, lambda: producer.send(1), lambda: client.call({})]
                for use in uses:
                    try:
                        use()
                    except hop.ForkedError:
                        continue
                    print("no error from", use)
                hop.publish(pool, "from the child", array)
            else:
                assert os.wait()[1] == 0
                producer.send(tensor)
                print(next(consumer).tolist(), hop.lookup(pool, "from the child").tolist())
                print(future.get()["x"].tolist(), client.call({"x": [4]})["x"].tolist())
    """
    assert run(python(code)) == "[1, 2] [1, 2]\n[3] [4]\n"
