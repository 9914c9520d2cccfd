"""How asyncio waits for a source: one wait set, and so one thread, for each loop and pool.

asyncio is imported only where it is used: that is slow, and most workers never need it.
"""

from __future__ import annotations

import collections
import contextlib
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable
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


def resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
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
        self.lines: dict[int, collections.OrderedDict[asyncio.Future[None], int]] = {}
        self.used = self.lingering = False
        loop.add_reader(self.sources.fileno(), self.dispatch)

    @classmethod
    def enter(
        cls, waiter: asyncio.Future[None], source: Source, owner: object
    ) -> tuple[_Bridge, int]:
        loop, inside = waiter.get_loop(), source._source()
        self = _bridges.get((id(loop), inside.pool_id))
        if self is None:
            self = cls(loop, inside)
            _bridges[self.name] = self
        key = inside.key
        if key not in self.sources:
            self.sources._add(inside, key)
        self.lines.setdefault(key, collections.OrderedDict())[waiter] = id(owner)
        self.used = True
        return self, key

    def leave(self, waiter: asyncio.Future[None], key: int) -> None:
        """The source stays in the set, since its task is likely to wait for it again."""
        line = self.lines[key]
        del line[waiter]
        if not line:
            del self.lines[key]
        if not (self.lines or self.lingering or self.loop.is_closed()):
            self.linger()

    def dispatch(self) -> None:
        """Wakes one task for each ready source. A source that stays ready comes up again."""
        for key in self.sources.wait(0.0):
            if key in self.lines:
                resolve(next(iter(self.lines[key])))
            else:
                self.sources.remove(key)

    def wake(self, source_id: int) -> None:
        for line in self.lines.values():
            for waiter, awaited in line.items():
                if awaited == source_id:
                    resolve(waiter)

    def linger(self) -> None:
        self.used, self.lingering = False, True
        self.loop.call_later(_LINGER, self.close_if_unused)

    def close_if_unused(self) -> None:
        self.lingering = False
        if self.lines:
            return
        if self.used:
            self.linger()
            return
        del _bridges[self.name]
        self.loop.remove_reader(self.sources.fileno())
        self.sources.close()


_bridges: weakref.WeakValueDictionary[tuple[int, int], _Bridge] = weakref.WeakValueDictionary()


async def ready(sources: Iterable[Source], timeout: float = math.inf) -> None:
    """Returns when a source may be ready, or has been closed, or the time is up.

    It takes nothing, so cancelling it loses nothing. Follow it with a verb that does not wait.
    """
    import asyncio

    waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    entered = []
    try:
        for source in sources:
            owner = getattr(source, "owner", source)
            entered.append(_Bridge.enter(waiter, source, owner))
            if getattr(owner, "closed", False):  # Another thread may just have closed it.
                return
        await until(waiter, timeout)
    finally:
        for bridge, key in entered:
            bridge.leave(waiter, key)


def wake(source: object) -> None:
    """Wakes every task that waits for a source which has been closed. Any thread may call it."""
    for reference in _bridges.valuerefs():
        bridge = reference()
        if bridge is not None and bridge.lines and bridge.process == os.getpid():
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                bridge.loop.call_soon_threadsafe(bridge.wake, id(source))
