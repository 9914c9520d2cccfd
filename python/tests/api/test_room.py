"""Waiting for room in a full pool, with and without an event loop."""

import asyncio
import contextlib
import queue
import threading

import numpy as np
import pytest
from support import PATIENCE, address, serving
from support import run_async as run

import tensorhop as hop

OBJECTS = (object, object)
MIB = np.ones(1 << 20, np.uint8)


def fill(pool):
    """Takes all of a pool whose allocate_timeout is not 0, down to its last block."""
    out, held = hop.Producer(pool, "filler", depth=4096), []
    into = hop.Consumer(pool, "filler")
    for size in (1 << shift for shift in range(26, 7, -1)):
        with contextlib.suppress(hop.TimeoutError, hop.OutOfMemoryError):
            while True:
                out.send(np.empty(size, np.uint8), 0)
                held.append(into.receive())
    return held


@pytest.fixture
def small():
    return hop.Pool.create(capacity=4 << 20)


def test_a_full_pool_keeps_requests_in_order_and_as_they_were_submitted(small):
    async def main():
        seen = []

        def handle(request):
            seen.append(int(request["x"].numpy()[0]))
            return {"sum": request["x"].numpy().sum()}

        async with serving(small, handle) as client:
            array, futures = np.empty(1 << 20, np.uint8), []
            for number in range(12):
                array[:] = number
                futures.append(client.submit({"x": array if number != 11 else array[:1]}))
            client.close()
            sums = [(await future)["sum"].tolist() for future in futures]
        assert sums == [number << 20 for number in range(11)] + [11]
        assert seen == list(range(12))

    run(main())


@pytest.mark.parametrize("tensors", [1, 100])
def test_neither_a_request_nor_a_reply_blocks_the_loop_that_would_make_room(small, tensors):
    """A hundred views of the pool need no copy, but their description needs a block."""
    view = small.empty(1)
    view[0] = 5
    message = {str(index): view if tensors > 1 else np.array([5.0]) for index in range(tensors)}

    async def main():
        client, server = hop.Client(small, "s"), hop.Server(small, "s")
        held = fill(small)
        future = client.submit(message)
        asyncio.get_running_loop().call_soon(held.clear)
        call = await server.accept_async()
        held = fill(small)
        asyncio.get_running_loop().call_soon(held.clear)
        await call.reply_async(message)
        assert [each.tolist() for each in (await future).values()] == [[5]] * tensors
        assert client.stats().refused == 0

    run(main())


def test_a_request_that_waits_for_room_can_time_out_be_cancelled_or_be_dropped(small):
    async def main():
        client, server = hop.Client(small, "s", *OBJECTS), hop.Server(small, "s", *OBJECTS)
        held = fill(small)
        kept, cancelled = client.stream("kept"), client.submit("cancelled")
        late, late_stream = client.submit("late", 0.01), client.stream("late", 0.01)
        client.stream("dropped")
        asyncio.get_running_loop().call_soon(cancelled.cancel)
        with pytest.raises(hop.CancelledError):
            await cancelled
        with pytest.raises(hop.TimeoutError, match="no room"):
            await late
        with pytest.raises(hop.TimeoutError, match="no room"):
            await anext(late_stream)
        assert [item async for item in late_stream] == []
        with pytest.raises(hop.TimeoutError, match="goes on"):
            await kept.receive_async(0.001)
        last = client.submit("last")
        held.clear()
        for call in [await server.accept_async(), await server.accept_async()]:
            call.reply(call.request)
        assert ([item async for item in kept], await last) == (["kept"], "last")

    run(main())


def test_a_request_outlives_its_loop_and_waits_no_longer_than_an_allocation():
    pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=0.05)
    client, server, held = hop.Client(pool, "s"), hop.Server(pool, "s"), fill(pool)

    async def submit():
        return client.submit({"x": [1]})

    with pytest.raises(hop.OutOfMemoryError, match="capacity"):
        run(submit()).get()
    future = run(submit())
    held.clear()
    assert not future.wait(0.01)
    server.accept(0).reply({"y": 2})
    assert future.get()["y"].tolist() == 2


def test_a_request_is_sent_although_another_loop_has_used_its_client_and_ended(small):
    client, server, held = hop.Client(small, "s"), hop.Server(small, "s"), fill(small)

    async def give_up():
        client.submit({"x": [2]}).cancel()

    async def main():
        reply = asyncio.ensure_future(client.submit({"x": [1]}))
        await asyncio.to_thread(run, give_up())
        held.clear()
        call = await server.accept_async()
        call.reply(call.request)
        assert (await reply)["x"].tolist() == [1]

    run(main())


async def turns(count=20):
    """Lets the other tasks come to their waits."""
    for _ in range(count):
        await asyncio.sleep(0)


def test_an_awaited_send_is_not_overtaken_and_gives_up_its_place_when_cancelled(small):
    async def main():
        older, younger = hop.Producer(small, "c"), hop.Producer(small, "c")
        into = hop.Consumer(small, "c")
        for cancelled in False, True:
            held = small.empty(4 << 20, "uint8")
            sending = asyncio.create_task(older.send_async(np.ones(3 << 20, np.uint8)))
            await turns()
            if cancelled:
                sending.cancel()
                await asyncio.wait([sending])
            del held
            with contextlib.suppress(hop.TimeoutError):
                younger.send(np.zeros(3 << 20, np.uint8), 0)
            await asyncio.wait([sending])
            assert (into.size(), into.receive().numpy()[0]) == (1, not cancelled)

    run(main())


def test_an_awaited_send_fails_as_a_plain_one_does_and_ends_when_its_end_is_closed():
    async def main():
        pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=0.05)
        out, held = hop.Producer(pool, "c"), fill(pool)
        with pytest.raises(hop.OutOfMemoryError, match=r"no room for .* is in use: .* by pid"):
            await out.send_async([1])
        pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=None)
        out, held = hop.Producer(pool, "c"), fill(pool)
        sending = asyncio.create_task(out.send_async([1]))
        await turns()
        out.close()
        with pytest.raises(hop.ClosedError):
            await sending
        assert held

    run(main())


def test_a_call_to_all_does_not_block_the_loop_and_has_one_copy_of_its_request(small):
    async def main():
        client, servers = hop.Client(small, "s"), [hop.Server(small, "s") for _ in range(5)]
        for full in False, True:
            held = fill(small) if full else []
            futures = client.submit_to_all({"x": MIB})
            held.clear()
            calls = [await server.accept_async() for server in servers]
            assert len({address(call.request["x"].numpy()) for call in calls}) == 1
            assert not calls[0].request["x"].numpy().flags.writeable
            while calls:
                calls.pop().reply({"y": 1})
            assert [(await future)["y"].tolist() for future in futures] == [1] * 5

    run(main())


@pytest.mark.parametrize("ordered", [True, False])
def test_a_map_is_awaited_on_the_loop_that_serves_it(small, ordered):
    async def handle(request):
        await asyncio.sleep(0)
        return {"y": int(request["x"].numpy()[0])}

    async def main():
        async with serving(small, handle) as client:
            held = fill(small)
            asyncio.get_running_loop().call_later(0, held.clear)
            requests = ({"x": MIB * number} for number in range(20))
            if ordered:
                got = [reply["y"].tolist() async for reply in client.map(requests, window=8)]
                assert got == list(range(20))
            else:
                got = {i: y["y"].tolist() async for i, y in client.map_unordered(requests)}
                assert got == {number: number for number in range(20)}

    run(main())


def test_an_awaited_map_has_one_reader_and_ends_when_it_is_closed(small):
    async def main():
        server, replies = hop.Server(small, "s"), hop.Client(small, "s").map([{"x": 1}])
        reading = asyncio.ensure_future(anext(replies, "end"))
        call = await server.accept_async()
        with pytest.raises(hop.InvalidArgumentError, match="one reader"):
            await anext(replies)
        replies.close()
        assert (await reading, call.cancelled()) == ("end", True)

    run(main())


@pytest.mark.parametrize("verb", ["write", "reply", "write_async", "reply_async"])
def test_a_cancel_wakes_an_answer_that_waits_for_room(verb):
    pool = hop.Pool.create(capacity=1 << 20, allocate_timeout=None)
    server, stream = hop.Server(pool, "s"), hop.Client(pool, "s").stream({})
    call, held, events = server.accept(PATIENCE), fill(pool), queue.SimpleQueue()

    class Item:
        def __array__(self, *_, **__):
            events.put("converting")
            return np.ones(1000)

    def answer():
        try:
            if (awaited := getattr(call, verb)({"y": Item()})) is not None:
                run(awaited)
            events.put("returned")
        except hop.CancelledError:
            events.put("cancelled")

    threading.Thread(target=answer, daemon=True).start()
    assert events.get(timeout=PATIENCE) == "converting"
    stream.cancel()
    while (event := events.get(timeout=PATIENCE)) == "converting":
        pass
    assert held and event == ("cancelled" if "write" in verb else "returned")


def test_a_map_takes_its_replies_when_they_are_what_fills_the_pool(small):
    server, client = hop.Server(small, "s"), hop.Client(small, "s")

    def requests():
        for number in range(6):
            if number == 3:  # The first three calls are in flight, and the next does not fit.
                threading.Thread(target=server.serve, args=(lambda x: x,), daemon=True).start()
            yield {"x": np.full(1200 << 10, number, np.uint8)}

    with server:
        replies = client.map(requests(), window=8)
        assert list(map(lambda reply: reply["x"].numpy()[0], replies)) == list(range(6))  # noqa: C417
