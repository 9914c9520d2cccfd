"""A process sends an array of 64 bytes each millisecond to a task of a sleeping asyncio loop."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import io
import multiprocessing
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import numpy as np

from . import Pass, check, pacing

MESSAGES = 50

Send = Callable[[Any], object]
Receive = Callable[[], Awaitable[Any]]


def over_tensorhop(_: asyncio.AbstractEventLoop) -> tuple[Callable[[], Send], Receive]:
    hop = importlib.import_module("tensorhop")
    pool = hop.Pool.create()
    consumer = hop.Consumer(pool, "messages")

    async def receive() -> Any:
        return (await consumer.receive_async()).numpy()

    return lambda: hop.Producer(pool, "messages").send, receive


def over_pipe(loop: asyncio.AbstractEventLoop) -> tuple[Callable[[], Send], Receive]:
    reading, writing = os.pipe()
    reader = asyncio.StreamReader(loop=loop)
    protocol = asyncio.StreamReaderProtocol(reader, loop=loop)
    loop.run_until_complete(loop.connect_read_pipe(lambda: protocol, io.FileIO(reading)))

    async def receive() -> Any:
        return np.frombuffer(await reader.readexactly(64), np.int64)

    return lambda: io.FileIO(writing, "w").write, receive


def produce(orders: Any, open_sender: Callable[[], Send]) -> None:
    send, messages = open_sender(), [np.full(8, number, np.int64) for number in range(MESSAGES)]
    while orders.recv():
        for message in messages:
            before = time.thread_time()
            time.sleep(0.001)
            pacing.value += time.thread_time() - before
            send(message)


@contextlib.contextmanager
def wake(entry: str) -> Iterator[Pass]:
    async def run() -> int:
        orders.send(True)
        for number in range(MESSAGES):
            check((await receive()).item(-1) == number)
        return MESSAGES

    context = multiprocessing.get_context("fork")
    orders, theirs = context.Pipe()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        open_sender, receive = (over_tensorhop if entry == "tensorhop" else over_pipe)(loop)
        producer = context.Process(target=produce, args=(theirs, open_sender), daemon=True)
        producer.start()
        yield lambda: loop.run_until_complete(run())
        orders.send(False)
        producer.join()
