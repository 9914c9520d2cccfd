"""Two workers stream tokens to 100 tasks of one event loop.

Each worker runs a task for each of its streams, and switches between them after every token. The
peers have one connection, so their front end sorts the tokens into a queue for each stream.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import multiprocessing
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from . import WORKERS, Pass, check

STREAMS, TOKENS = 100, 100

Open = Callable[[int], AsyncIterator[str]]
Send = Callable[[Any], Awaitable[object]]


def token(stream: int, place: int) -> str:
    return f" {stream}.{place}"


async def generate(stream: int) -> AsyncIterator[str]:
    for place in range(TOKENS):
        yield token(stream, place)
        await asyncio.sleep(0)


@contextlib.contextmanager
def workers(work: Callable[[int], Any]) -> Iterator[None]:
    def run(index: int) -> None:
        asyncio.run(work(index))

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run, args=(index,), daemon=True) for index in range(WORKERS)]
    for process in processes:
        process.start()
    yield
    for process in processes:
        process.kill()
        process.join()


@contextlib.contextmanager
def over_tensorhop(_: asyncio.AbstractEventLoop) -> Iterator[Open]:
    hop = importlib.import_module("tensorhop")
    pool = hop.Pool.create()
    with workers(lambda _: hop.Server(pool, "generate", object, object).serve_async(generate)):
        yield hop.Client(pool, "generate", object, object).stream


async def serve(receive: Callable[[], Awaitable[int]], send: Send) -> None:
    async def answer(stream: int) -> None:
        async for text in generate(stream):
            await send((stream, text))
        await send((stream, None))

    tasks = set()
    while True:
        tasks.add(task := asyncio.create_task(answer(await receive())))
        task.add_done_callback(tasks.discard)


class Sorter:
    def __init__(self, request: Send) -> None:
        self.request = request
        self.queues: dict[int, asyncio.Queue[str | None]] = {}

    def deliver(self, item: tuple[int, str | None]) -> None:
        self.queues[item[0]].put_nowait(item[1])

    async def open(self, stream: int) -> AsyncIterator[str]:
        queue = self.queues[stream] = asyncio.Queue()
        await self.request(stream)
        while (text := await queue.get()) is not None:
            yield text


@contextlib.contextmanager
def over_zmq(loop: asyncio.AbstractEventLoop) -> Iterator[Open]:
    zmq, contexts = importlib.import_module("zmq"), importlib.import_module("zmq.asyncio")

    async def work(index: int) -> None:
        socket = contexts.Context().socket(zmq.PAIR)
        socket.connect(f"ipc://{folder}/{index}")
        await serve(socket.recv_pyobj, socket.send_pyobj)

    async def read(socket: Any) -> None:
        while True:
            sorter.deliver(await socket.recv_pyobj())

    with tempfile.TemporaryDirectory() as folder, workers(work):
        context = contexts.Context()
        sockets = [context.socket(zmq.PAIR) for _ in range(WORKERS)]
        for index, socket in enumerate(sockets):
            socket.bind(f"ipc://{folder}/{index}")
        sorter = Sorter(lambda stream: sockets[stream % WORKERS].send_pyobj(stream))
        readers = [loop.create_task(read(socket)) for socket in sockets]
        yield sorter.open
        for reader in readers:
            reader.cancel()
        loop.run_until_complete(asyncio.wait(readers))
        context.destroy(0)


@contextlib.contextmanager
def over_queues(loop: asyncio.AbstractEventLoop) -> Iterator[Open]:
    fork = multiprocessing.get_context("fork")
    requests: list[Any] = [fork.Queue() for _ in range(WORKERS)]
    tokens: Any = fork.Queue()

    async def send(item: object) -> None:
        tokens.put(item)

    async def request(stream: int) -> None:
        requests[stream % WORKERS].put(stream)

    def read() -> None:
        for item in iter(tokens.get, None):
            loop.call_soon_threadsafe(sorter.deliver, item)

    sorter, reader = Sorter(request), threading.Thread(target=read, daemon=True)
    with workers(lambda index: serve(lambda: asyncio.to_thread(requests[index].get), send)):
        reader.start()
        yield sorter.open
        tokens.put(None)
        reader.join()


@contextlib.contextmanager
def token_streams(contender: str) -> Iterator[Pass]:
    expected = [[token(stream, place) for place in range(TOKENS)] for stream in range(STREAMS)]

    async def read(stream: int) -> list[str]:
        return [text async for text in open_stream(stream)]

    async def read_all() -> int:
        check(await asyncio.gather(*map(read, range(STREAMS))) == expected)
        return STREAMS * TOKENS

    over = {"tensorhop": over_tensorhop, "zmq": over_zmq, "mp": over_queues}[contender]
    with contextlib.closing(asyncio.new_event_loop()) as loop, over(loop) as open_stream:
        yield lambda: loop.run_until_complete(read_all())
