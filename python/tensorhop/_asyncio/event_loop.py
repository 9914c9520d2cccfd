"""How asyncio waits for a source: one wait set, and so one thread, for each loop and pool.

asyncio is imported only where it is used: that is slow, and most workers never need it.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import types
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Protocol

from .. import _core

if TYPE_CHECKING:
    import asyncio

_LINGER = 0.1  # A bridge that nobody has used for this long goes, and lets go of its pool.


class Source(Protocol):
    """A Consumer, Subscriber, Producer, Broadcaster, Server, Future or Stream."""

    def _source(self) -> _core.Source: ...


class Condition:
    """Something about an endpoint or a call that can be waited for while that is open."""

    def __init__(self, find: Callable[[], _core.Source], owner: object = None) -> None:
        self._source = find
        self.owner = owner


def running() -> asyncio.AbstractEventLoop | None:
    """The event loop that this thread is running, if any."""
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return None if find is None else find()


@types.coroutine
def next_turn() -> Generator[None, None, None]:
    """Lets the other tasks run, as `asyncio.sleep(0)` does."""
    yield


def resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _resume(waiter: asyncio.Future[None]) -> None:
    """Resolves it, and runs its task now, which saves the loop a turn."""
    for callback, context in waiter._callbacks or ():  # It has one at most, which is its task's.
        waiter.remove_done_callback(callback)
        waiter.set_result(None)
        context.run(callback, waiter)
        return
    waiter.set_result(None)


async def until(waiter: asyncio.Future[None], timeout: float) -> None:
    """Returns when the waiter is resolved or the time is up."""
    if timeout == math.inf:
        return await waiter
    alarm = waiter.get_loop().call_later(timeout, resolve, waiter)
    try:
        return await waiter
    finally:
        alarm.cancel()


class _Bridge:
    """Wakes the tasks of one event loop that wait in one pool. The loop keeps it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop, first: _core.Source) -> None:
        self.loop = loop  # so that no other gets its id
        self.name = (id(loop), first.pool_id)
        self.process = os.getpid()
        self.sources = _core.WaitSet(first)
        # For each source's key: its waiters, oldest first, with the id of what each was given.
        self.lines: dict[int, dict[asyncio.Future[None], int]] = {}
        self.used = self.dispatching = False
        self.timer: asyncio.TimerHandle | None = None
        loop.add_reader(self.sources.fileno(), self.dispatch)
        _bridges[self.name] = weakref.ref(self, functools.partial(_forget, self.name))

    def leave(self, waiter: asyncio.Future[None], key: int) -> None:
        """The source stays in the set, since its task is likely to wait for it again."""
        line = self.lines[key]
        del line[waiter]
        if line:
            self.sources._expect_again(key)
        else:
            del self.lines[key]
            if not (self.dispatching or self.lines or self.timer or self.loop.is_closed()):
                self.linger()

    def dispatch(self) -> None:
        """Wakes one task for each ready source. The next has its turn once that one has left."""
        lines, first, self.dispatching = self.lines, None, True
        try:
            for key in self.sources._take_news():
                if key not in lines:
                    self.sources.remove(key)
                # Under nest_asyncio a task may run the loop, which cannot enter a callback twice.
                elif first is None and not hasattr(self.loop, "_nest_patched"):
                    first = next(iter(lines[key]))
                else:
                    resolve(next(iter(lines[key])))
            if first is not None and not first.done():
                _resume(first)
        except BaseException:  # News comes only once, and the loop may run again after Ctrl-C.
            for key in lines:
                self.sources._expect_again(key)
            raise
        finally:
            # The task has probably begun its next wait, and a timer makes each sleep dearer.
            self.dispatching = False
            if self.timer is None:
                if not lines:
                    self.linger()
            elif lines:
                self.timer.cancel()
                self.timer = None

    def wake(self, source_id: int) -> None:
        for line in self.lines.values():
            for waiter, awaited in line.items():
                if awaited == source_id:
                    resolve(waiter)

    def linger(self) -> None:
        self.used = False
        # A cycle through the timer would keep the thread and the pool after the loop has closed.
        self.timer = self.loop.call_later(_LINGER, _Bridge.close_if_unused, weakref.proxy(self))

    def close_if_unused(self) -> None:
        self.timer = None
        if self.lines:
            return
        if self.used:
            self.linger()
            return
        del _bridges[self.name]
        self.loop.remove_reader(self.sources.fileno())
        self.sources.close()


# The inside of a WeakValueDictionary is slow to reach.
_bridges: dict[tuple[int, int], weakref.ref[_Bridge]] = {}


def _forget(name: tuple[int, int], reference: weakref.ref[_Bridge]) -> None:
    if _bridges.get(name) is reference:
        del _bridges[name]


def enter(
    source: Source, inside: _core.Source, waiter: asyncio.Future[None] | None = None
) -> tuple[asyncio.Future[None], _Bridge, int]:
    """Gives a waiter, which is resolved when the source may be ready or has been closed.

    `inside` is its `_source()`. Follow this with `bridge.leave(waiter, key)`.
    """
    loop = sys.modules["asyncio"].get_running_loop()
    if waiter is None:
        waiter = loop.create_future()
    known = _bridges.get((id(loop), inside.pool_id))
    bridge = (known and known()) or _Bridge(loop, inside)
    key = bridge.sources._expect(inside)
    owner = source.owner if type(source) is Condition else source
    if key in bridge.lines:
        bridge.lines[key][waiter] = id(owner)
    else:
        bridge.lines[key] = {waiter: id(owner)}
    bridge.used = True
    if getattr(owner, "closed", False):  # Another thread may just have closed it.
        resolve(waiter)
    return waiter, bridge, key


async def ready(sources: Iterable[Source], timeout: float = math.inf) -> None:
    """Returns when a source may be ready, or has been closed, or the time is up.

    It takes nothing, so cancelling it loses nothing. Follow it with a verb that does not wait.
    """
    waiter = sys.modules["asyncio"].get_running_loop().create_future()
    entered = []
    try:
        for source in sources:
            entered.append(enter(source, source._source(), waiter))
            if waiter.done():
                return
        await until(waiter, timeout)
    finally:
        for _, bridge, key in entered:
            bridge.leave(waiter, key)


def wake(source: object) -> None:
    """Wakes every task that waits for a source which has been closed. Any thread may call it."""
    for reference in list(_bridges.values()):
        bridge = reference()
        if bridge is not None and bridge.lines and bridge.process == os.getpid():
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                bridge.loop.call_soon_threadsafe(bridge.wake, id(source))
