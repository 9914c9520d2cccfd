"""Channels in an event loop."""

import asyncio
import contextlib
import contextvars
import os
import threading

import numpy as np
import pytest
import support
from support import PATIENCE, python, started

import tensorhop as hop


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def waiting(awaitable):
    """A task that has got as far as it can."""
    task = asyncio.ensure_future(awaitable)
    for _ in range(5):
        await asyncio.sleep(0)
    assert not task.done()
    return task


def threads():
    return len(os.listdir("/proc/self/task"))


def test_tasks_that_share_a_producer_keep_their_order_through_a_full_channel(pool):
    async def main():
        out, into = hop.Producer(pool, "numbers", depth=2), hop.Consumer(pool, "numbers")

        async def send():
            with out:
                await asyncio.gather(*(out.send_async(np.array([each])) for each in range(50)))

        sender = asyncio.create_task(send())
        assert [each.tolist()[0] async for each in into] == list(range(50))
        await sender

    run(main())


def test_a_thousand_idle_channels_take_one_thread_and_starve_no_other(pool):
    async def main():
        before = threads()
        ins = [hop.Consumer(pool, str(index)) for index in range(1000)]
        tasks = [asyncio.create_task(each.receive_async()) for each in ins]
        last = await waiting(tasks[-1])
        assert threads() <= before + 1
        out = hop.Producer(pool, "999")
        out.send(np.array([7]))
        assert (await last).tolist() == [7]
        assert not any(task.done() for task in tasks[:-1])

    run(main())


def test_a_cancelled_receive_loses_no_message_at_any_turn_of_the_loop(pool):
    async def main():
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        for turns in range(40):
            task = await waiting(into.receive_async())
            out.send(np.array([turns]))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            message = into.receive(0) if task.cancelled() else task.result()
            assert message.tolist() == [turns]

    run(main())


def test_a_cancelled_send_sends_nothing_and_lets_the_next_go(pool):
    async def main():
        out, into = hop.Producer(pool, "numbers", depth=1), hop.Consumer(pool, "numbers")
        out.send(np.array([0]))
        first = await waiting(out.send_async(np.array([1])))
        second = await waiting(out.send_async(np.array([2])))
        first.cancel()
        assert [(await into.receive_async()).tolist() for _ in range(2)] == [[0], [2]]
        await second
        assert into.size() == 0

    run(main())


def test_a_send_waits_for_room_in_the_pool_that_another_task_frees(pool):
    async def main():
        out, into = hop.Producer(pool, "frames"), hop.Consumer(pool, "frames")
        hog = pool.empty(60 << 20, "uint8")
        sender = await waiting(out.send_async(np.ones(8 << 20, np.uint8)))
        del hog
        await sender
        assert into.receive(0).nbytes == 8 << 20

    run(main())


def test_a_pool_that_stays_full_is_an_error():
    async def main():
        pool = hop.Pool.create(capacity=4 << 20, allocate_timeout=0.02)
        _hog = pool.empty(3 << 20, "uint8")
        with pytest.raises(hop.OutOfMemoryError, match="no room for 2 MiB"):
            await hop.Producer(pool, "frames").send_async(np.ones(2 << 20, np.uint8))

    run(main())


def test_timeouts_name_the_channel(pool):
    async def main():
        out, into = hop.Producer(pool, "slow", depth=1), hop.Consumer(pool, "slow")
        with pytest.raises(hop.TimeoutError, match='channel "slow": no message'):
            await into.receive_async(0.01)
        await out.send_async(np.zeros(1), 0)
        with pytest.raises(hop.TimeoutError, match='channel "slow": no room'):
            await out.send_async(np.zeros(1), 0.01)

    run(main())


def test_closing_a_consumer_on_another_thread_ends_its_await(pool):
    async def main():
        into = hop.Consumer(pool, "numbers")
        task = await waiting(into.receive_async())
        threading.Thread(target=into.close).start()
        with pytest.raises(hop.ClosedError):
            await task

    run(main())


def test_an_await_hears_of_a_killed_producer(pool):
    code = """
        out = hop.Producer(hop.Pool.open(sys.argv[1]), "numbers")
        out.send(np.array([1]))
        signal.pause()
    """

    async def main():
        into = hop.Consumer(pool, "numbers")
        with started(python(code, pool.address)) as producer:
            assert (await into.receive_async()).tolist() == [1]
            task = await waiting(into.receive_async())
            producer.kill()
            with pytest.raises(hop.PeerLostError):
                await task

    run(main())


def test_a_channel_that_is_always_ready_lets_other_tasks_run(pool):
    async def main():
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        other = asyncio.create_task(asyncio.sleep(0))
        while not other.done():
            out.send(np.zeros(1))
            await into.receive_async()

    run(main())


async def asleep(awaitable):
    """A task that has stopped looking at its source, and sleeps on the loop's descriptor."""
    task = asyncio.ensure_future(awaitable)
    while True:
        await asyncio.sleep(0)
        assert not task.done()
        if task._fut_waiter is not None:
            return task


def test_a_send_wakes_a_sleeping_task_in_the_next_turn_and_in_its_own_context(pool):
    name = contextvars.ContextVar("name")

    async def receive(into):
        name.set(asyncio.current_task())
        message = await into.receive_async()
        return message.tolist(), name.get() is asyncio.current_task()

    async def main():
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        for number in range(20):
            task = await asleep(receive(into))
            out.send(np.array([number]))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            assert task.result() == ([number], True)

    run(main())


@pytest.mark.parametrize("cancels", [False, True])
def test_one_wake_serves_every_task_that_sleeps_on_a_consumer(pool, cancels):
    async def main():
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        tasks = [await asleep(into.receive_async()) for _ in range(5 + cancels)]
        for number in range(5):
            out.send(np.array([number]))
        if cancels:
            tasks.pop(0).cancel()
        assert [(await task).tolist()[0] for task in tasks] == list(range(5))

    run(main())


def test_a_task_that_ends_the_loop_as_it_wakes_takes_no_other_tasks_message(pool):
    async def interrupt(into):
        await into.receive_async()
        raise KeyboardInterrupt

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        first, second = (hop.Consumer(pool, name) for name in "ab")
        ends = loop.run_until_complete(asleep(interrupt(first)))
        other = loop.run_until_complete(asleep(second.receive_async()))
        outs = [hop.Producer(pool, name) for name in "ab"]
        for out in outs:
            out.send(np.array([1]))
        with pytest.raises(KeyboardInterrupt):
            loop.run_forever()
        assert isinstance(ends.exception(), KeyboardInterrupt)
        assert loop.run_until_complete(asyncio.wait_for(other, PATIENCE)).tolist() == [1]


def test_a_loop_lets_go_of_its_thread_after_its_last_wake(pool):
    async def main():
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        task = await asleep(into.receive_async())
        waiting_threads = threads()
        out.send(np.array([1]))
        await task
        while threads() >= waiting_threads:
            await asyncio.sleep(0.01)

    run(main())


def test_a_closed_loop_lets_go_of_its_descriptor_with_no_garbage_collection():
    script = """
        import asyncio, gc

        async def main():
            asyncio.get_running_loop().call_later(0.005, out.send, np.array([1]))
            await into.receive_async()

        gc.disable()
        pool = hop.Pool.create(capacity=1 << 20)
        out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
        for _ in range(5):
            asyncio.run(main())
            print(len(os.listdir("/proc/self/fd")))
    """
    assert len(set(support.run(python(script)).split()[2:])) == 1


def test_a_woken_task_may_run_its_loop_again_as_under_nest_asyncio(pool):
    class Nesting(asyncio.SelectorEventLoop):
        _nest_patched = True

    async def nest():
        await into.receive_async()
        out.send(np.array([2]))
        loop._run_once()

    out, into, errors = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers"), []
    with contextlib.closing(Nesting()) as loop:
        loop.set_exception_handler(lambda _, context: errors.append(context))
        task = loop.run_until_complete(asleep(nest()))
        out.send(np.array([1]))
        loop.run_until_complete(task)
    assert errors == []
