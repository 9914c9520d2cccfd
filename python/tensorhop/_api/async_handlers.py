"""Runs a server's handler as a task for each call."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterable, Callable
from typing import Any

from .._asyncio import event_loop
from .._base.errors import ClosedError, InvalidArgumentError
from .call import Call, current

Handler = Callable[[Any], object]


async def serve(
    calls: AsyncIterable[Call[Any]],
    handler: Handler,
    stop: asyncio.Event | None,
    concurrency: int | None,
) -> None:
    running: set[asyncio.Task[None]] = set()
    vacancy = asyncio.Event()

    def forget(task: asyncio.Task[None]) -> None:
        running.remove(task)
        vacancy.set()

    async def accept() -> None:
        async for call in calls:
            task = asyncio.create_task(_answer(call, handler))
            running.add(task)
            task.add_done_callback(forget)
            del call, task
            # The handler starts before the next call is taken, so a busy server leaves that one.
            await asyncio.sleep(0)
            while len(running) == concurrency:
                vacancy.clear()
                await vacancy.wait()

    if stop is not None and stop.is_set():
        return
    accepting = asyncio.create_task(accept())
    stopping = asyncio.create_task((stop or asyncio.Event()).wait())
    try:
        await asyncio.wait([accepting, stopping], return_when=asyncio.FIRST_COMPLETED)
        accepting.cancel()
        if running:
            await asyncio.wait(running)
        if accepting.done() and not accepting.cancelled():
            accepting.result()
    finally:
        tasks = [accepting, stopping, *running]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _answer(call: Call[Any], handler: Handler) -> None:
    watcher = asyncio.create_task(_cancel_when_left(call, asyncio.current_task()))
    current.set(call._call)  # Each task has a context of its own.
    try:
        result = handler(call.request)
        call.request = None  # A long stream need not keep its request in the pool.
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result) or inspect.isgenerator(result):
            await _stream(call, result)
        else:
            result = await call._draft(result)
            await call._reply_async(result)
    except Exception as error:  # noqa: BLE001 - it is that one caller's to hear of
        call.fail(error)
    except BaseException:
        with contextlib.suppress(InvalidArgumentError):  # Ctrl-C just after the reply
            call.abandon()
        raise
    finally:
        watcher.cancel()


async def _stream(call: Call[Any], items: object) -> None:
    if not call.streaming:
        raise InvalidArgumentError(
            "the handler is a generator, and this caller takes one reply. Call it with stream()."
        )
    if inspect.isgenerator(items):
        with contextlib.closing(items):
            for item in items:
                item = await call._draft(item)
                await call._write_async(item)
    elif inspect.isasyncgen(items):
        async with contextlib.aclosing(items):
            async for item in items:
                item = await call._draft(item)
                await call._write_async(item)
    call.finish()


async def _cancel_when_left(call: Call[Any], task: asyncio.Task[Any] | None) -> None:
    left = event_loop.Condition(call._call.cancellation)
    with contextlib.suppress(ClosedError):  # The call has ended, and its task is cleaning up.
        while not left._source().is_ready():
            await event_loop.ready([left])
        if task is not None:
            task.cancel()
