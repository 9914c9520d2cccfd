import asyncio
import concurrent.futures
import gc
import itertools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, address

import tensorhop as hop

TENSORS = (hop.Tensor, hop.Tensor)


def halve(request: hop.Tensor) -> int:
    if request.tolist() % 2:
        raise ArithmeticError(f"{request.tolist()} is odd")
    return request.tolist() // 2


@pytest.mark.parametrize("takes", [hop.Tensor, dict])
@pytest.mark.parametrize("gives", [hop.Tensor, dict])
def test_every_pair_of_kinds(pool: hop.Pool, serve: Any, takes: type, gives: type) -> None:
    def wrap(kind: type, value: Any) -> Any:
        return {"x": value} if kind is dict else value

    def unwrap(kind: type, message: Any) -> Any:
        return message["x"] if kind is dict else message

    client = serve(lambda request: wrap(gives, unwrap(takes, request)), takes, gives)
    sent = pool.empty(3)
    assert unwrap(gives, client.call(wrap(takes, sent))).raw == address(sent)


def test_a_handlers_traceback_reaches_its_caller_alone(serve: Any) -> None:
    client = serve(halve, *TENSORS)
    with pytest.raises(hop.RemoteError, match="^ArithmeticError: 3 is odd") as caught:
        client.call(3)
    assert caught.value.is_remote
    assert 'in halve\n    raise ArithmeticError(f"' in str(caught.value)
    assert client.call(4).tolist() == 2


def test_the_librarys_errors_keep_their_type(pool: hop.Pool, serve: Any) -> None:
    with pytest.raises(hop.NotFoundError, match="absent") as caught:
        serve(lambda _: hop.lookup(pool, "absent"), name="lookup").call({})
    assert caught.value.is_remote
    with pytest.raises(TypeError, match="not NoneType"):
        serve(lambda _: None, name="silent").call({})
    with pytest.raises(ValueError, match="its own handler"):
        serve(hop.Client(pool, "self").call, name="self").call({})


def test_a_future_can_be_asked_again_and_again(pool: hop.Pool) -> None:
    future = hop.Client(pool, "late").submit({"x": 1}, timeout=PATIENCE)
    assert not future.wait(0.01) and repr(future) == "<tensorhop.Future of 'late', pending>"
    with pytest.raises(TimeoutError, match="The call goes on"):
        future.get(timeout=0)
    call = next(hop.Server(pool, "late"))
    assert 0 < call.deadline - time.monotonic() <= PATIENCE
    call.reply(call.request)
    assert future.done() and future.get()["x"].raw == future.get()["x"].raw == call.request["x"].raw
    with pytest.raises(ValueError, match="only once"):
        call.reply({})


def test_calls_end_by_timeout_cancel_failure_or_neglect(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "slow"), hop.Server(pool, "slow")
    with pytest.raises(TimeoutError, match="Raise `timeout`"):
        client.call({}, timeout=0.01)
    with pytest.raises(TimeoutError, match="no call came"):
        server.accept(timeout=0)

    future, call = client.submit({}), next(server)
    future.cancel()
    assert call.cancelled()
    with pytest.raises(concurrent.futures.CancelledError):
        future.get()

    future, call = client.submit({}), next(server)
    assert not future.wait(0)
    del future
    assert call.cancelled()

    future = client.submit({})
    next(server).fail(hop.Errc.overloaded, "come back later")
    with pytest.raises(hop.OverloadedError, match="^come back later$"):
        future.get()

    future = client.submit({})
    next(server)
    with pytest.raises(hop.RemoteError, match="without an answer"):
        future.get()


def test_serve_returns_when_its_event_is_set(pool: hop.Pool) -> None:
    stop = threading.Event()
    future = hop.Client(pool, "once").submit({})
    hop.Server(pool, "once").serve(lambda request: stop.set() or request, stop)
    assert future.get(0) == {}


def test_awaits_many_calls_on_one_loop_after_another(pool: hop.Pool, serve: Any) -> None:
    client = serve(halve, *TENSORS)

    async def main() -> list[Any]:
        calls = (client.submit(number) for number in range(300))
        replies = await asyncio.gather(*calls, return_exceptions=True)
        return [type(each) if isinstance(each, Exception) else each.tolist() for each in replies]

    expected = [hop.RemoteError if number % 2 else number // 2 for number in range(300)]
    assert asyncio.run(main()) == expected
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        assert asyncio.run(main()) == expected
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 1  # a callback may still hold the last


def test_awaiting_leaves_the_loop_free(pool: hop.Pool) -> None:
    client, server = hop.Client(pool, "free"), hop.Server(pool, "free")

    async def main() -> None:
        future = client.submit({"x": 7})

        async def wait() -> int:
            return (await future)["x"].tolist()

        waiters = [asyncio.create_task(wait()) for _ in range(2)]
        await asyncio.sleep(0)
        call = next(server)
        call.reply(call.request)
        assert await asyncio.gather(*waiters) == [7, 7]

        with pytest.raises(TimeoutError):
            await client.submit({}, timeout=0.01)

        future, call = client.submit({}), next(server)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.01)
        assert call.cancelled()

    asyncio.run(main())


@pytest.mark.parametrize("method", ["map", "map_unordered"])
def test_map_goes_on_after_a_failed_item(serve: Any, method: str) -> None:
    def items() -> Iterator[Any]:
        yield from (0, 1, None, 4)
        raise KeyError("the input")

    replies = getattr(serve(halve, *TENSORS), method)(items(), window=1)
    value = (lambda reply: reply) if method == "map" else (lambda pair: pair[1])
    assert value(next(replies)).tolist() == 0
    with pytest.raises(hop.RemoteError, match="^item 1: ArithmeticError"):
        next(replies)
    with pytest.raises(TypeError, match="^item 2: .*NoneType"):
        next(replies)
    assert value(next(replies)).tolist() == 2
    with pytest.raises(KeyError):
        next(replies)
    assert list(replies) == []


def test_map_reads_an_endless_input_lazily(pool: hop.Pool, serve: Any) -> None:
    client = serve(halve, *TENSORS)
    numbers = itertools.count(0, 2)
    got = [reply.tolist() for reply in itertools.islice(client.map(numbers, window=5), 100)]
    assert got == list(range(100))
    assert next(numbers) <= 2 * 105
    assert client.call(8).tolist() == 4
    assert pool.stats().buffers <= 1  # the server may not have dropped its last request


def test_map_unordered_is_not_held_up_by_a_slow_item(serve: Any) -> None:
    release = threading.Event()

    def handler(request: hop.Tensor) -> hop.Tensor:
        assert request.tolist() != 0 or release.wait(PATIENCE)
        return request

    serve(handler, *TENSORS)
    replies = serve(handler, *TENSORS).map_unordered(range(20))
    got = [(index, reply.tolist()) for index, reply in itertools.islice(replies, 19)]
    release.set()
    got += [(index, reply.tolist()) for index, reply in replies]
    assert got[-1] == (0, 0) and sorted(got) == [(number, number) for number in range(20)]


def test_a_batcher_pads_groups_and_trims(pool: hop.Pool, serve: Any) -> None:
    shapes = []

    def model(batch: hop.Bundle) -> dict[str, Any]:
        ids = batch["ids"].numpy()
        shapes.append(ids.shape)
        return {"twice": 2 * ids, "padding": (ids == -1).sum(axis=1)}

    with hop.Batcher(
        pool, "front", "model", max_rows=4, pad={"ids": -1}, trim=["twice"]
    ) as batcher:
        client = hop.Client(pool, "front")
        futures = [client.submit({"ids": np.ones((2, 50 + n), "int32") * n}) for n in range(20)]
        serve(model, name="model")
        replies = [future.get(PATIENCE) for future in futures]
        stats = batcher.stats()
        with pytest.raises(TimeoutError):
            batcher.wait(0)
    batcher.wait(0)
    for n, reply in enumerate(replies):
        assert reply["twice"].tolist() == [[2 * n] * (50 + n)] * 2
    assert any(reply["padding"].numpy().all() for reply in replies)
    assert (stats.requests, stats.rows, stats.batches, stats.errors) == (20, 40, len(shapes), 0)
    assert max(stats.batch_sizes) == max(rows for rows, _ in shapes) == 4


def test_a_dropped_batcher_lets_a_python_model_finish(pool: hop.Pool, serve: Any) -> None:
    batcher = hop.Batcher(pool, "front", "model", stop_timeout=PATIENCE)
    client = hop.Client(pool, "front")
    serve(lambda batch: batch, name="model")
    futures = [client.submit({"x": [n]}) for n in range(100)]
    del batcher
    assert [future.get(0)["x"].tolist() for future in futures] == [[n] for n in range(100)]


def test_an_interrupt_while_a_map_submits_loses_no_item(pool: hop.Pool) -> None:
    class Interrupting:
        asked = False

        def __array__(self, *_: object, **__: object) -> object:
            if not self.asked:
                self.asked = True
                raise KeyboardInterrupt
            return np.array(0)

    client = hop.Client(pool, "echo", hop.Tensor, hop.Tensor)
    server = hop.Server(pool, "echo", hop.Tensor, hop.Tensor)
    replies = client.map([Interrupting(), 1])
    with pytest.raises(KeyboardInterrupt):
        next(replies)
    thread = threading.Thread(target=server.serve, args=(lambda request: request,))
    thread.start()
    try:
        assert [reply.tolist() for reply in replies] == [0, 1]
    finally:
        server.close()
        thread.join()
