"""Clients and servers in an event loop."""

import asyncio
import itertools

import pytest
from support import python, serving, started
from support import run_async as run

import tensorhop as hop

OBJECTS = (object, object)


def test_async_handlers_run_together_and_an_error_reaches_its_caller_alone(pool):
    async def main():
        arrived, everyone = [], asyncio.Event()

        async def invert(number):
            arrived.append(number)
            if len(arrived) == 100:
                everyone.set()
            await everyone.wait()
            return 1 / number

        async with serving(pool, invert, *OBJECTS) as client:
            zero, *rest = await asyncio.gather(
                *map(client.submit, range(100)), return_exceptions=True
            )
        assert isinstance(zero, hop.RemoteError)
        assert "ZeroDivisionError" in str(zero)
        assert rest == [1 / number for number in range(1, 100)]

    run(main())


def test_concurrency_leaves_the_other_calls_in_the_queue(pool):
    async def main():
        gate, entered = asyncio.Event(), asyncio.Queue()

        async def handle(request):
            entered.put_nowait(request)
            await gate.wait()

        async with serving(pool, handle, *OBJECTS, concurrency=2) as client:
            futures = [client.submit(number) for number in range(5)]
            assert [await entered.get(), await entered.get()] == [0, 1]
            done, _ = await asyncio.wait(futures, timeout=0.01)
            assert (done, client.stats()[1:3]) == (set(), (3, 2))
            gate.set()
            assert await asyncio.gather(*futures) == [None] * 5

    run(main())


def test_generators_of_both_kinds_stream_through_a_narrow_window(pool):
    async def later(count):
        for number in range(count):
            yield number or None
        raise ArithmeticError("no more")

    def handle(count):
        return later(count) if count % 2 else (number or None for number in range(count))

    async def main():
        async with serving(pool, handle, *OBJECTS) as client:
            assert [item async for item in client.stream(50, window=2)] == [None, *range(1, 50)]
            failing = client.stream(3, window=1)
            assert [await anext(failing) for _ in range(3)] == [None, 1, 2]
            with pytest.raises(hop.RemoteError, match="no more"):
                await failing.receive_async()
            assert [item async for item in failing] == []
            with pytest.raises(hop.InvalidArgumentError, match=r"stream\(\)"):
                await client.submit(2)

    run(main())


@pytest.mark.parametrize("waits_for", ["its own work", "the window"])
def test_a_caller_that_leaves_stops_its_handler_and_no_other(pool, waits_for):
    async def main():
        closed = asyncio.Queue()

        async def count(name):
            try:
                for number in itertools.count():
                    yield number
                    if name == "leaver" and waits_for == "its own work":
                        await asyncio.Event().wait()
            finally:
                closed.put_nowait(name)

        async with serving(pool, count, *OBJECTS) as client:
            with client.stream("stayer", window=1) as stayer:
                with client.stream("leaver", window=1) as leaver:
                    assert await leaver.receive_async() == 0
                assert await closed.get() == "leaver"
                assert [await anext(stayer) for _ in range(9)] == list(range(9))
        assert pool.stats().used_bytes == 0

    run(main())


def test_a_killed_caller_stops_its_handler(pool):
    async def main():
        entered, cancelled = asyncio.Event(), asyncio.Event()

        async def handle(_):
            entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        caller = "hop.Client(hop.Pool.open(sys.argv[1]), 'service').call({})"
        async with serving(pool, handle):
            with started(python(caller, pool.address)):
                await entered.wait()
            await cancelled.wait()

    run(main())


def test_a_cancelled_wait_for_an_item_loses_none(pool):
    async def main():
        stream = hop.Client(pool, "s", *OBJECTS).stream("go")
        call = await hop.Server(pool, "s", *OBJECTS).accept_async()
        with pytest.raises(hop.TimeoutError):
            await stream.receive_async(0.001)
        receiver = asyncio.create_task(stream.receive_async())
        await asyncio.sleep(0)
        await call.write_async("a")
        receiver.cancel()
        await call.reply_async("b")
        kept = await asyncio.gather(receiver, return_exceptions=True)
        items = [item for item in kept if isinstance(item, str)]
        assert items + [item async for item in stream] == ["a", "b"]

    run(main())


def test_closing_a_server_lets_its_calls_finish_and_cancelling_it_hands_them_on(pool):
    async def main():
        gate, entered = asyncio.Event(), asyncio.Queue()

        async def handle(request):
            entered.put_nowait(request)
            await gate.wait()
            return request

        first, second = (hop.Server(pool, "s", *OBJECTS) for _ in range(2))
        future = hop.Client(pool, "s", *OBJECTS).submit("x", retries=1)
        reply, serve = asyncio.ensure_future(future), asyncio.create_task(first.serve_async(handle))
        await entered.get()
        serve.cancel()
        serve = asyncio.create_task(second.serve_async(handle))
        await entered.get()
        second.close()
        assert not (await asyncio.wait([serve], timeout=0.01))[0]
        gate.set()
        assert await asyncio.gather(reply, serve) == ["x", None]
        assert [call async for call in second] == []

    run(main())


def test_the_wrong_kind_of_handler_is_named(pool):
    async def handle(request):
        return request

    server = hop.Server(pool, "s")
    with pytest.raises(TypeError, match="serve_async"):
        server.serve(handle)
    with pytest.raises(TypeError, match="Give a function"):
        run(server.serve_async(None))
    with pytest.raises(hop.InvalidArgumentError, match="concurrency"):
        run(server.serve_async(handle, concurrency=0))


def test_futures_work_in_asyncio_wait(pool):
    async def main():
        client, server = hop.Client(pool, "s", *OBJECTS), hop.Server(pool, "s", *OBJECTS)
        good, bad, slow = futures = [client.submit(number) for number in range(3)]
        calls = [server.accept() for _ in futures]
        loop = asyncio.get_running_loop()
        loop.call_soon(calls[0].reply, "fine")
        done, pending = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        assert [each.result() for each in done] == ["fine"]
        loop.call_soon(calls[1].fail, hop.Errc.not_found, "gone")
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_EXCEPTION)
        assert [type(each.exception()) for each in done] == [hop.NotFoundError]
        assert not calls[2].cancelled()
        loop.call_soon(slow.cancel)
        await asyncio.wait(pending)
        assert [each.cancelled() for each in (good, bad, slow)] == [False, False, True]

    run(main())
