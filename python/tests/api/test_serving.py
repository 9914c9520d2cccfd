"""Streams, priorities, affinity, admission, signatures and statistics."""

import concurrent.futures
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, python, started

import tensorhop as hop

TENSORS = (hop.Tensor, hop.Tensor)
OBJECTS = (object, object)


def count_to(request: hop.Tensor) -> Iterator[int]:
    yield from range(abs(request.tolist()))
    if request.tolist() < 0:
        raise ArithmeticError("negative")


def waiting_calls(server: hop.Server[Any]) -> Iterator[hop.Call[Any]]:
    while hop.wait([server], 0):
        yield server.accept(0)


def test_a_generator_is_streamed_and_its_error_comes_once_after_its_items(serve: Any) -> None:
    client = serve(count_to, *TENSORS)
    assert [item.tolist() for item in client.stream(100, window=3)] == list(range(100))
    assert list(client.stream(0)) == []
    failing = client.stream(-2)
    assert [failing.receive().tolist(), failing.receive().tolist()] == [0, 1]
    with pytest.raises(hop.RemoteError, match="negative"):
        failing.receive()
    assert failing.done()
    assert failing.receive() is None
    with pytest.raises(hop.InvalidArgumentError, match=r"stream\(\)"):
        client.call(1)


def test_a_plain_handler_gives_a_stream_of_one(serve: Any) -> None:
    assert list(serve(str.upper, *OBJECTS).stream("a")) == ["A"]


def test_any_value_is_a_request_a_reply_and_an_item(serve: Any) -> None:
    items = list(serve(lambda values: (value for value in values), *OBJECTS).stream([None, {1}]))
    assert items == [None, {1}]
    client = serve(lambda pair: pair[::-1], *OBJECTS, name="swap")
    array, nothing = client.call((None, np.arange(3)))
    assert (array.tolist(), nothing) == ([0, 1, 2], None)
    assert client.submit("ab").get() == "ba"
    assert list(client.map(["ab", "cd"])) == ["ba", "dc"]


def test_a_request_that_cannot_be_unpickled_fails_its_caller_alone(pool: hop.Pool) -> None:
    class Poison:
        def __reduce__(self) -> Any:
            return int, ("x",)

    client, server = hop.Client(pool, "s", *OBJECTS), hop.Server(pool, "s", *OBJECTS)
    bad, good = client.submit(Poison()), client.submit(1)
    server.accept(0).reply(2)
    assert good.get() == 2
    with pytest.raises(hop.RemoteError, match="invalid literal"):
        bad.get()


def test_leaving_a_stream_closes_its_generator(pool: hop.Pool, serve: Any) -> None:
    closed = threading.Event()

    def endless(_: object) -> Iterator[int]:
        try:
            yield from itertools.count()
        finally:
            closed.set()

    client = serve(endless, *TENSORS)
    with client.stream(0) as stream:
        assert next(stream).tolist() == 0
    assert closed.wait(PATIENCE)
    with pytest.raises(hop.CancelledError):
        next(stream)
    assert client.stats().cancelled == 1


def test_write_waits_for_the_window_and_a_timeout_loses_nothing(pool: hop.Pool) -> None:
    stream = hop.Client(pool, "s", *OBJECTS).stream("go", window=1)
    with pytest.raises(hop.TimeoutError, match="goes on"):
        stream.receive(0)
    call = hop.Server(pool, "s", *OBJECTS).accept()
    assert (call.request, call.streaming) == ("go", True)
    call.write("a")
    with pytest.raises(hop.TimeoutError, match="window"):
        call.write("b", timeout=0.01)
    assert hop.wait([stream], 0) == [stream]
    assert stream.receive() == "a"
    call.write("c", timeout=0)
    call.finish()
    assert list(stream) == ["c"]


def test_a_cancel_wakes_a_handler_that_waits_for_it(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s")
    futures = [client.submit({}), client.submit({})]
    first, second = waiting_calls(server)
    assert not first.wait_cancelled(0.01)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        waits = [threads.submit(call.wait_cancelled) for call in (first, second)]
        futures[0].cancel()
        second.reply({})
        assert [wait.result(PATIENCE) for wait in waits] == [True, False]


def test_a_killed_server_leaves_a_prefix_and_then_one_error(pool: hop.Pool) -> None:
    worker = """
        def two_and_die(request):
            yield from "ab"
            os.kill(os.getpid(), signal.SIGKILL)
        hop.Server(hop.Pool.open(sys.argv[1]), "s", object, object).serve(two_and_die)
    """
    stream = hop.Client(pool, "s", *OBJECTS).stream(None, retries=3)
    with started(python(worker, pool.address)):
        assert [next(stream), next(stream)] == ["a", "b"]
        with pytest.raises(hop.PeerLostError, match="has begun"):
            next(stream)
    assert list(stream) == []
    assert pool.stats().used_bytes == 0


def test_the_highest_priority_goes_first(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s")
    futures = [client.submit({}, priority=level) for level in ("low", "normal", "high")]
    assert [call.priority for call in waiting_calls(server)] == ["high", "normal", "low"]
    assert all(future.done() for future in futures)
    with pytest.raises(hop.InvalidArgumentError, match="'urgent'"):
        client.call({}, priority="urgent")


def test_calls_with_one_key_stay_with_one_server(pool: hop.Pool) -> None:
    client, servers = (
        hop.Client(pool, "s", *OBJECTS),
        [hop.Server(pool, "s", *OBJECTS) for _ in "ab"],
    )
    keys = ["anna", b"ben", 0, -1, 2**100, np.int32(5)]
    futures = [
        client.submit(index, affinity=key) for _ in range(3) for index, key in enumerate(keys)
    ]
    seen = [{(call.request, call.affinity) for call in waiting_calls(each)} for each in servers]
    assert [len(pairs) for pairs in seen] == [3, 3]
    assert {(2, 0), (3, 2**64 - 1), (5, 5)} < seen[0] | seen[1]
    assert all(future.done() for future in futures)
    with pytest.raises(hop.TypeMismatchError, match="affinity"):
        client.submit(0, affinity=1.5)


def test_submit_to_all_reaches_each_server_once(serve: Any) -> None:
    clients = [serve(lambda word, name=name: word + name, *OBJECTS) for name in "abc"]
    assert sorted(future.get() for future in clients[0].submit_to_all("-")) == ["-a", "-b", "-c"]


def test_an_abandoned_call_is_retried(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s")
    future = client.submit({}, retries=1)
    server.accept().abandon()
    assert not future.done()
    server.accept().abandon()
    with pytest.raises(hop.PeerLostError, match="gave up"):
        future.get()


@pytest.mark.parametrize("verb", ["map", "map_unordered"])
def test_a_full_queue_refuses_a_call_and_holds_a_map_back(pool: hop.Pool, verb: str) -> None:
    client, server = hop.Client(pool, "s", *OBJECTS), hop.Server(pool, "s", *OBJECTS, max_queue=2)
    futures = [client.submit(0), client.submit(0)]
    with pytest.raises(hop.OverloadedError, match="`max_queue`"):
        client.call(0)
    with pytest.raises(hop.TimeoutError, match="item 0"):
        next(getattr(client, verb)([0], timeout=0.01))
    depths = []
    thread = threading.Thread(
        target=server.serve, args=(lambda _: depths.append(client.stats().queued),)
    )
    thread.start()
    try:
        assert len(list(getattr(client, verb)(range(200), window=50))) == 200
    finally:
        server.close()
        thread.join()
    assert max(depths) <= 2
    assert [future.get() for future in futures] == [None, None]


def test_a_service_streams_if_it_says_so_or_its_handler_is_a_generator(pool: hop.Pool) -> None:
    def items(request: hop.Bundle) -> Iterator[hop.Bundle]:
        yield request

    client, stopped = hop.Client(pool, "s"), threading.Event()
    stopped.set()
    with hop.Server(pool, "s", streams=True):
        assert client.streams()
    with hop.Server(pool, "s") as server:
        server.serve(dict, stopped)
        assert not client.streams()
        server.serve(items, stopped)
        assert client.streams()


def test_a_declared_signature_is_shown_and_enforced(pool: hop.Pool) -> None:
    inputs, outputs = {"x": (np.float32, [-1, 4])}, {"y": ("bool", ())}
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s", inputs=inputs, outputs=outputs)
    assert (client.inputs(), client.outputs()) == ({"x": ("float32", (-1, 4))}, outputs)
    with pytest.raises(hop.InvalidArgumentError, match='"x" is float64'):
        client.submit({"x": np.zeros((2, 4))})
    future = client.submit({"x": np.zeros((2, 4), "float32")})
    call = server.accept()
    with pytest.raises(hop.InvalidArgumentError, match='no tensor "y"'):
        call.reply({})
    call.reply({"y": True})
    assert future.get()["y"].tolist() is True


@pytest.mark.parametrize(
    "inputs", [["x"], {"x": "float32"}, {"x": ("float32", 4)}, {"x": ("float32", (None,))}]
)
def test_a_malformed_signature_is_shown_the_form(pool: hop.Pool, inputs: Any) -> None:
    with pytest.raises(hop.TypeMismatchError, match=r'\("float32", \(-1, 4\)\)'):
        hop.Server(pool, "s", inputs=inputs)


def test_statistics_count_what_callers_saw(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "s"), hop.Server(pool, "s")
    futures = [client.submit({}) for _ in range(6)]
    server.accept().reply({})
    server.accept().fail(ValueError())
    running = server.accept()
    futures[3].cancel()
    assert all(future.done() for future in futures[:2])
    with pytest.raises(hop.TimeoutError):
        client.call({}, timeout=0)
    stats = client.stats()
    assert stats[:8] == (1, 2, 1, 1, 1, 1, 1, 0)
    assert (stats.queue_time.count, stats.run_time.count) == (3, 2)
    assert 0 < stats.run_time.sum <= 2 * stats.run_time.quantile(1.0)
    running.reply({})


def test_a_removed_service_closes_its_calls_and_frees_its_name(pool: hop.Pool) -> None:
    future = hop.Client(pool, "s").submit({"x": 1})
    hop.remove_service(pool, "s")
    with pytest.raises(hop.ClosedError, match="removed"):
        future.get()
    assert hop.Client(pool, "s", *TENSORS).stats().servers == 0
