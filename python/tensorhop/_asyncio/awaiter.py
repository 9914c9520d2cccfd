"""Makes a verb that does not wait into one that can be awaited."""

from __future__ import annotations

import collections
import contextlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .. import _core
from .._base.errors import InvalidArgumentError, TimeoutError
from . import event_loop
from .event_loop import Condition, Source

if TYPE_CHECKING:
    import asyncio

_Result = TypeVar("_Result")

_LONGEST_TURN = 0.001  # A task that never has to wait lets the others run this often.
# Sleeping and waking take time, so while waits are short a task first looks at its source in each
# turn of the loop. That stops once the waits have become long.
_SHORTEST_POLL, _LONGEST_POLL, _SHORT_WAIT = 0.00001, 0.0001, 0.0003


def end_of(timeout: float | None) -> float:
    if timeout is not None and math.isnan(timeout):
        raise InvalidArgumentError("a time is NaN. Give it in seconds.")
    return math.inf if timeout is None else time.monotonic() + timeout


class _Turn:
    ends = 0.0
    """When a task that has not had to wait next lets the others run."""


class Awaiter:
    """Awaits the verbs of one endpoint. An attempt raises TimeoutError where it would wait.

    An attempt that succeeds is the last thing that a coroutine does, so a cancelled task has
    neither taken nor given anything.
    """

    def __init__(self, label: str) -> None:
        self._label = label
        self._turn = _Turn()
        self._poll = _LONGEST_POLL
        # For the id of each loop: the tasks that have something to give, oldest first.
        self._lines: dict[int, collections.OrderedDict[asyncio.Future[None], None]] = {}

    def another(self) -> Awaiter:
        """One like it, whose tasks do not wait behind this one's."""
        other = object.__new__(Awaiter)
        other.__dict__.update(self.__dict__, _lines={})
        return other

    async def take(
        self, source: Source, attempt: Callable[[], _Result], timeout: float | None, what: str
    ) -> _Result:
        """For a verb that waits for its source alone. `what` names the thing that it waits for."""
        end = math.inf if timeout is None else end_of(timeout)
        started = now = time.monotonic()
        while True:
            inside = source._source()  # It would keep a closed end open, so no await has it.
            is_ready = inside.is_ready()
            if not is_ready and started + self._poll <= now < end:
                waiter, bridge, key = event_loop.enter(source, inside)
                del inside
                try:
                    await (waiter if timeout is None else event_loop.until(waiter, end - now))
                finally:
                    bridge.leave(waiter, key)
                now = time.monotonic()
                self._turn.ends = now + _LONGEST_TURN
                if now < started + _SHORT_WAIT:
                    self._poll = _LONGEST_POLL if self._poll else _SHORTEST_POLL
                elif self._poll:
                    self._poll = self._poll / 2 if self._poll > _SHORTEST_POLL else 0.0
            else:
                del inside
                if not is_ready and now >= end:
                    break
                if not is_ready or now > self._turn.ends:
                    await event_loop.next_turn()
                    now = time.monotonic()
                    self._turn.ends = now + _LONGEST_TURN
                    continue
            try:
                return attempt()
            except TimeoutError:  # Another process got there first, or the time is up.
                if (now := time.monotonic()) >= end:
                    break
        raise TimeoutError(f"{self._label}: no {what} within {timeout} s.")

    async def give(
        self,
        source: Source | None,
        attempt: Callable[[], _Result],
        timeout: float | None = None,
        cancellation: Source | None = None,
    ) -> _Result:
        """For a verb that may also wait for room in the pool. Tasks go in the order they came.

        Once `cancellation` is ready, an attempt needs no room.
        """
        end = end_of(timeout)
        if not self._lines and self._may_go_on(source):
            try:
                return attempt()
            except TimeoutError:
                pass
        import asyncio

        loop = asyncio.get_running_loop()
        line = self._lines.setdefault(id(loop), collections.OrderedDict())
        turn: asyncio.Future[None] = loop.create_future()
        line[turn] = None
        ticket = _core.Ticket()
        try:
            if len(line) > 1:
                await event_loop.until(turn, end - time.monotonic())
            while next(iter(line)) is turn and await self._is_ready_by(source, end):
                try:
                    result: _Result = ticket.attempt(attempt)
                    return result
                except TimeoutError:
                    if time.monotonic() >= end:
                        break
                if not ticket.lacks_room:
                    await event_loop.next_turn()
                elif not await _has_room_by(ticket, source, cancellation, end):
                    break
            raise TimeoutError(
                f"{self._label}: no room for the message within {timeout} s. "
                "Receive faster, release tensors sooner, or raise the timeout."
            )
        finally:
            ticket.close()
            del line[turn]
            if not line:
                del self._lines[id(loop)]
            elif not loop.is_closed():
                event_loop.resolve(next(iter(line)))

    def _may_go_on(self, source: Source | None) -> bool:
        return source is None or (
            time.monotonic() <= self._turn.ends and source._source().is_ready()
        )

    async def _is_ready_by(self, source: Source | None, end: float) -> bool:
        """Waits for the source, if there is one. It lets other tasks run even if that is ready."""
        if source is None:
            return True
        is_ready = False
        with contextlib.suppress(TimeoutError):
            while not is_ready:
                left = end - time.monotonic()
                is_ready = await self.take(source, lambda: source._source().is_ready(), left, "")
        return is_ready


async def _has_room_by(
    ticket: _core.Ticket, source: Source | None, cancellation: Source | None, end: float
) -> bool:
    """It also ends when `cancellation` is ready, and raises when `source` is closed."""

    def room() -> _core.Source:
        if source is not None:
            source._source()
        return ticket._source()

    awaited = [Condition(room, source), *([cancellation] if cancellation else [])]
    while not any(each._source().is_ready() for each in awaited):
        if (left := end - time.monotonic()) <= 0:
            return False
        await event_loop.ready(awaited, left)
    return True
