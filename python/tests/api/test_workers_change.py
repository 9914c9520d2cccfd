import functools
import gc
import os
import signal
import subprocess
import threading
import weakref
from typing import Any

import pytest
from support import PATIENCE, python

import tensorhop as hop

VERSIONED = python("""
    version = int(os.environ["VERSION"])
    hop.Server(hop.Pool.inherit(), "service").serve(lambda request: {"version": version})
""")


def serving(client: hop.Client) -> list[int]:
    return [future.get()["version"].tolist() for future in client.submit_to_all({})]


def test_changes_under_load_fail_no_call(pool: hop.Pool) -> None:
    client = hop.Client(pool, "service")
    seen, errors, done = set(), [], threading.Event()

    def load() -> None:
        while not done.wait(0.001):
            try:
                seen.add(client.call({})["version"].tolist())
            except hop.Error as error:
                errors.append(error)

    with hop.Workers(pool, VERSIONED, environment={"VERSION": "1"}) as workers:
        thread = threading.Thread(target=load)
        thread.start()
        try:
            workers.replace(VERSIONED, environment={"VERSION": "2"}, label="second")
            with pytest.raises(hop.PeerLostError, match="status 1"):
                workers.replace(["false"])
            with pytest.raises(ValueError, match="count"):
                workers.resize(-1)
            with pytest.raises(hop.LimitExceededError, match="label"):
                workers.replace(VERSIONED, label="x" * 256)
            workers.resize(2)
            assert serving(client) == [2, 2]
            workers.resize(1)
            assert serving(client) == [2]
        finally:
            done.set()
            thread.join()
    assert (errors, max(seen)) == ([], 2)
    with pytest.raises(hop.ClosedError):
        workers.resize(1)


def test_a_replaced_version_is_let_go_after_its_last_on_exit(pool: hop.Pool) -> None:
    exits = []
    on_exit = functools.partial(lambda name, *_: exits.append(name), "old")
    watched = weakref.ref(on_exit)
    with hop.Workers(pool, VERSIONED, environment={"VERSION": "1"}, on_exit=on_exit) as workers:
        del on_exit
        workers.replace(["true"])
        assert (exits, watched()) == (["old"], None)


def serve_weights(pool: hop.Pool, weights: bytes) -> None:
    hop.Server(pool, "service").serve(lambda request: {"version": weights[0]})


def fail_to_start(pool: hop.Pool, weights: bytes) -> None:
    os._exit(1)


def test_only_the_present_version_keeps_its_arguments_in_the_pool(pool: hop.Pool) -> None:
    def version(number: int, function: Any = serve_weights) -> Any:
        return functools.partial(function, weights=bytes([number]) * (4 << 20))

    def versions_kept() -> int:
        return pool.stats().used_bytes // (4 << 20)

    with hop.Workers(pool, version(1)) as workers:
        workers.replace(version(2))
        assert versions_kept() == 1
        with pytest.raises(hop.PeerLostError):
            workers.replace(version(3, fail_to_start))
        gc.collect()
        assert versions_kept() == 1
        workers.resize(0)
        workers.replace(version(4))
        assert (versions_kept(), serving(hop.Client(pool, "service"))) == (1, [4])


def test_ctrl_c_calls_a_roll_out_off(pool: hop.Pool) -> None:
    def interrupt(_: int) -> dict[str, str]:
        os.kill(os.getpid(), signal.SIGINT)
        return {}

    with hop.Workers(pool, VERSIONED, environment={"VERSION": "1"}) as workers:
        with pytest.raises(KeyboardInterrupt):
            workers.replace(["sleep", "100"], environment=interrupt)
        assert serving(hop.Client(pool, "service")) == [1]


def test_ctrl_c_calls_off_a_roll_out_that_has_only_just_begun(
    pool: hop.Pool, monkeypatch: pytest.MonkeyPatch
) -> None:
    def start_and_interrupt(thread: threading.Thread) -> None:
        monkeypatch.undo()
        thread.start()
        started.append(thread)
        raise KeyboardInterrupt

    started: list[threading.Thread] = []
    with hop.Workers(pool, VERSIONED, environment={"VERSION": "1"}) as workers:
        monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            workers.replace(["sleep", "100"])
        started[0].join(PATIENCE)
        assert not started[0].is_alive()
        assert serving(hop.Client(pool, "service")) == [1]


def heed_stop(version: int, pool: hop.Pool) -> None:
    stop = hop.this_worker.stop_token()
    pool.set_label(f"version {version}")
    out = hop.Producer(pool, "news", message=object)
    out.send((version, stop.wait(0.001), stop.stop_requested()))
    out.send((version, stop.wait(), stop.stop_requested()))
    out.close()


def test_functions_roll_out_and_end_by_their_stop_tokens(pool: hop.Pool) -> None:
    with pytest.raises(hop.NotFoundError):
        hop.this_worker.stop_token()
    news = hop.Consumer(pool, "news", message=object)
    workers = hop.Workers(pool, functools.partial(heed_stop, 1), stop_timeout=None)
    assert news.receive() == (1, False, False)
    workers.replace(functools.partial(heed_stop, 2), stop_timeout=None)
    assert {news.receive(), news.receive()} == {(1, True, True), (2, False, False)}
    workers.request_stop()
    workers.wait(PATIENCE)
    assert (list(news), workers.status()[0].exit_code) == ([(2, True, True)], 0)


def test_a_program_that_on_exit_starts_hears_signals(pool: hop.Pool) -> None:
    started = []
    command = ["sleep", str(PATIENCE)]
    hop.Workers(pool, ["true"], on_exit=lambda *_: started.append(subprocess.Popen(command))).wait()
    started[0].terminate()
    assert started[0].wait() == -signal.SIGTERM
