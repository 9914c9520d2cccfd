"""Topics, temporary channels, and waiting for a peer's replacement."""

import asyncio
import os

import numpy as np
import pytest

import tensorhop as hop


def number(value):
    return np.array([value])


def drain(subscriber):
    return [int(subscriber.receive(0).numpy()[0]) for _ in range(subscriber.size())]


def test_every_subscriber_gets_the_same_bytes_read_only(pool):
    first, second = hop.Subscriber(pool, "frames"), hop.Subscriber(pool, "frames")
    frame = pool.empty(3, np.int32)
    frame[:] = 7
    with hop.Broadcaster(pool, "frames") as out:
        assert out.subscribers() == 2
        out.send(frame)
    for subscriber in (first, second):
        (got,) = (tensor.numpy() for tensor in subscriber)
        assert got.ctypes.data == frame.ctypes.data
        assert not got.flags.writeable
        assert subscriber.done()


def test_objects_and_dicts_are_broadcast(pool):
    steps, dicts = hop.Subscriber(pool, "steps", object), hop.Subscriber(pool, "dicts", dict)
    hop.Broadcaster(pool, "steps", object).send({"step": 3, "ids": np.arange(2)})
    hop.Broadcaster(pool, "dicts", dict).send({"ids": np.arange(2)})
    step = steps.receive(0)
    assert (step["step"], step["ids"].tolist()) == (3, [0, 1])
    assert dicts.receive(0)["ids"].numpy().tolist() == [0, 1]


def test_a_late_subscriber_gets_the_history_and_a_slow_one_the_latest(pool):
    out = hop.Broadcaster(pool, "numbers", history=2)
    preview = hop.Subscriber(pool, "numbers", depth=1, when_full="drop_oldest")
    for value in range(5):
        out.send(number(value), 0)
    assert drain(hop.Subscriber(pool, "numbers")) == [3, 4]
    assert (drain(preview), preview.missed()) == ([4], 4)


def test_a_timeout_names_the_full_subscriber(pool):
    out, slow = hop.Broadcaster(pool, "numbers"), hop.Subscriber(pool, "numbers", depth=1)
    out.send(number(1))
    culprit = rf"subscriber 0 \(pid {os.getpid()}\) has 1 unread"
    with pytest.raises(hop.TimeoutError, match=culprit):
        out.send(number(2), 0.001)
    with pytest.raises(hop.TimeoutError, match=culprit):
        asyncio.run(out.send_async(number(2), 0.001))
    assert drain(slow) == [1]


def test_bad_options_are_refused(pool):
    with pytest.raises(hop.InvalidArgumentError, match="drop_oldest"):
        hop.Subscriber(pool, "numbers", when_full="drop")
    with pytest.raises(hop.InvalidArgumentError):
        hop.Subscriber(pool, "numbers", depth=0)
    with pytest.raises(hop.InvalidArgumentError):
        hop.Broadcaster(pool, "numbers", history=-1)
    with pytest.raises(hop.TimeoutError, match="0 of 1 subscribers"):
        hop.Broadcaster(pool, "numbers").wait_for_subscribers(1, 0.001)


def test_both_ends_can_be_awaited(pool):
    async def film():
        with hop.Broadcaster(pool, "numbers") as out:
            await out.wait_for_subscribers_async(2)
            for value in range(50):
                await out.send_async(number(value))

    async def follow():
        subscriber = hop.Subscriber(pool, "numbers", depth=2)
        return [int(tensor.numpy()[0]) async for tensor in subscriber]

    async def main():
        return await asyncio.wait_for(asyncio.gather(film(), follow(), follow()), 20)

    assert asyncio.run(main()) == [None, list(range(50)), list(range(50))]


def test_leaving_ends_an_await_for_subscribers(pool):
    async def main():
        out = hop.Broadcaster(pool, "numbers")
        waiting = asyncio.create_task(out.wait_for_subscribers_async(1))
        await asyncio.sleep(0)
        out.detach()
        await asyncio.wait_for(waiting, 20)

    with pytest.raises(hop.ClosedError):
        asyncio.run(main())


def test_wait_takes_both_ends(pool):
    out, subscriber = hop.Broadcaster(pool, "numbers"), hop.Subscriber(pool, "numbers", depth=1)
    assert hop.wait([out, subscriber], 0) == [out]
    out.send(number(1))
    assert hop.wait([out, subscriber], 0) == [subscriber]


def test_a_temporary_channel_goes_with_its_last_end(pool):
    with hop.Producer(pool, "replies", temporary=True) as out:
        out.send(number(1))
        assert pool.stats().buffers == 1
    assert pool.stats().buffers == 0
    assert hop.Consumer(pool, "replies", dict).size() == 0


@pytest.mark.parametrize("ends", [(hop.Producer, hop.Consumer), (hop.Broadcaster, hop.Subscriber)])
def test_a_receiver_waits_for_a_replacement(pool, ends):
    sender, receiver = ends[0], ends[1](pool, "numbers")
    sender(pool, "numbers").detach()
    with pytest.raises(hop.PeerLostError):
        receiver.receive()
    receiver.expect_replacement()
    with pytest.raises(hop.TimeoutError):
        receiver.receive(0.001)
    replacement = sender(pool, "numbers")
    replacement.send(number(1))
    assert drain(receiver) == [1]


def test_a_producer_waits_for_a_replacement(pool):
    out = hop.Producer(pool, "numbers", depth=1)
    hop.Consumer(pool, "numbers").close()
    out.send(number(1))
    with pytest.raises(hop.PeerLostError):
        out.send(number(2))
    out.expect_replacement()
    with pytest.raises(hop.TimeoutError):
        out.send(number(2), 0.001)
