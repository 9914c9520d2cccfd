"""asyncio, as bench/cases/event_loop.cpp drives it.

Usage: event_loop.py idle
       event_loop.py tensorhop|zmq PATH BYTES CPU CPU

Each line of input is a number of seconds to run for, and gets one line of output. For `idle` that
is the share of a core that 1,000 awaited channels take, and otherwise the time of a round trip.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import sys
import time
from typing import Protocol

import numpy as np
from player import DTYPE, Array, WrongResult
from round_trip import PR_SET_PDEATHSIG, keep_freed_memory, libc

import tensorhop as hop


class End(Protocol):
    def blank(self) -> Array: ...
    async def send(self, array: Array, /) -> None: ...
    async def receive(self) -> Array: ...


class Tensorhop:
    """Each message is a new array in the pool."""

    def __init__(self, address: str, side: int, length: int) -> None:
        self._pool = hop.Pool.open(address)
        self._length = length
        self._consumer = hop.Consumer(self._pool, f"lane{1 - side}")
        self.send = hop.Producer(self._pool, f"lane{side}").send_async

    def blank(self) -> Array:
        return self._pool.empty(self._length, DTYPE)

    async def receive(self) -> Array:
        return (await anext(self._consumer)).numpy()


class Zmq:
    """A PAIR socket over ipc://, with pyzmq's own copies turned off."""

    def __init__(self, path: str, side: int, length: int) -> None:
        from zmq.asyncio import Context
        from zmq.constants import PAIR

        self._socket = Context().socket(PAIR)
        (self._socket.connect if side else self._socket.bind)(f"ipc://{path}.socket")
        self._array = np.zeros(length, DTYPE)

    def blank(self) -> Array:
        return self._array

    async def send(self, array: Array) -> None:
        await self._socket.send(array, copy=False)

    async def receive(self) -> Array:
        return np.frombuffer((await self._socket.recv(copy=False)).buffer, DTYPE)


async def play(name: str, place: str, side: int, length: int) -> None:
    end: End = Tensorhop(place, side, length) if name == "tensorhop" else Zmq(place, side, length)

    async def send(stamp: int) -> None:
        array = end.blank()
        array[0] = array[-1] = stamp
        await end.send(array)

    async def receive(stamp: int) -> None:
        array = await end.receive()
        if len(array) != length or array.item(0) != stamp or array.item(-1) != stamp:
            raise WrongResult(f"expected message {stamp} of {length} elements, got {array!r}")

    stamps = itertools.count(1)
    while side:
        await receive(stamp := next(stamps))
        await send(stamp)
    for line in sys.stdin:
        for seconds in (float(line) / 8, float(line)):  # The first is untimed.
            begin, trips = time.perf_counter(), 0
            while trips < 2 or time.perf_counter() - begin < seconds:
                await send(stamp := next(stamps))
                await receive(stamp)
                trips += 1
        print((time.perf_counter() - begin) / trips, flush=True)


def play_pair(name: str, path: str, length: int, cpus: list[int]) -> None:
    """The second side echoes until the first has ended."""
    pool = hop.Pool.create() if name == "tensorhop" else None
    place = pool.address if pool is not None else path
    side = 0 if os.fork() else 1
    if side:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.sched_setaffinity(0, {cpus[side]})
    asyncio.run(play(name, place, side, length))


async def idle() -> None:
    pool = hop.Pool.create()
    before = len(os.listdir("/proc/self/task"))
    tasks = [asyncio.create_task(hop.Consumer(pool, str(at)).receive_async()) for at in range(1000)]
    await asyncio.sleep(0.2)
    for line in sys.stdin:
        begin, used = time.perf_counter(), time.process_time()
        await asyncio.sleep(float(line))
        share = (time.process_time() - used) / (time.perf_counter() - begin)
        threads = len(os.listdir("/proc/self/task")) - before
        if threads != 1 or any(task.done() for task in tasks):
            raise WrongResult(f"the channels take {threads} threads, or a wait has ended")
        print(share, flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    match sys.argv[1:]:
        case ["idle"]:
            asyncio.run(idle())
        case [name, path, size, *cpus]:
            play_pair(name, path, int(size) // DTYPE.itemsize, [int(cpu) for cpu in cpus])
        case _:
            sys.exit(__doc__)
