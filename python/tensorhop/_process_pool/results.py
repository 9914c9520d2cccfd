"""The iterator behind the maps of a ProcessPool.

Ctrl-C loses no item. Each is at all times in one place: the input, `_fresh`, `_tasks` or the
caller's hands. It moves on by statements that no interrupt can part, as `_stand_ins/waiting.py`
explains.
"""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from .._api.replies import Replies
from .._base.errors import ClosedError, Error
from .._stand_ins.crew import Outcome, Task
from .._stand_ins.crew_member import call_one
from .._stand_ins.values import Pickled
from .._stand_ins.waiting import Bell, end_of
from ..multiprocessing.pool import Pool as StandardPool

_Result = TypeVar("_Result")

_QUICK = 0.001  # An input that takes no longer may always be read before a result is given.
_ROOM_POLL = 0.005


class _Arrivals:
    """The outcomes that have not been read. The crew refers to this, and not to the iterator."""

    def __init__(self) -> None:
        self.outcomes: dict[int, Outcome] = {}
        self.bell = Bell()

    def deliver(self, number: int, outcome: Outcome) -> None:
        succeeded, value = outcome
        if not succeeded and isinstance(value, Error) and not _is_failed_item(value):
            value.args = (f"item {number}: {value}",)
        self.outcomes[number] = outcome
        self.bell.ring()


class Results(Replies[_Result]):
    """The results of a map. A failed item raises when it is reached, and iteration may go on.

    Dropping or closing it cancels the items that have not started.
    """

    def __init__(
        self,
        owner: StandardPool,
        unread: dict[int, Results[Any]],
        function: object,
        items: Iterable[Any],
        retries: int,
        window: int,
        ordered: bool,
    ) -> None:
        self._tasks: dict[int, Task] = {}  # of the items that have been read, and not yet given
        super().__init__(())
        self._input: Iterator[Any] | None = iter(items)
        self._input_survives = isinstance(items, Results)  # an interrupt
        self._input_in_doubt = False
        self._fresh: list[Any] = []  # the item that has just been read
        self._failure: Exception | None = None  # what the input has just raised
        self._unsent: Task | None = None
        self._owner = owner  # so that the processes outlast the results
        self._crew = owner._crew
        self._host = os.getpid()
        self._function = function
        self._packed: Pickled | None = None
        self._retries, self._window, self._ordered = retries, window, ordered
        self._arrivals = _Arrivals()
        self._read_count = self._given_count = 0
        self._reading_time = 0.0
        self._left_at = time.monotonic()
        self._unread = unread
        unread[id(self)] = self

    def close(self) -> None:
        """Ends the map. Items that no process has taken will not run."""
        self._unread.pop(id(self), None)
        tasks, self._tasks, self._fresh = self._tasks, {}, []
        self._input = self._failure = self._unsent = self._packed = None
        super().close()
        self._arrivals = _Arrivals()
        if tasks and os.getpid() == self._host:
            self._crew.cancel(tasks.values())

    def __del__(self) -> None:
        if getattr(self, "_tasks", None):  # An interrupt may have ended the constructor.
            self.close()

    def run(self) -> None:
        """Sends all the items, and keeps their results for later."""
        self._window = 2**63
        while self._read_ahead(None):
            self._crew.tasks.has_room(_ROOM_POLL)
        self._unread.pop(id(self), None)

    def next(self, timeout: float | None = None) -> _Result:
        """Raises multiprocessing.TimeoutError if no result comes in time. Ctrl-C loses no item."""
        self._unread.pop(id(self), None)
        patience = max(_QUICK, time.monotonic() - self._left_at)
        end = end_of(timeout)
        while True:
            wants_room = self._read_ahead(patience)
            if (number := self._number_due()) is not None:
                break
            if not self._tasks and not wants_room:
                error, self._input_error, self._packed = self._input_error, None, None
                raise StopIteration if error is None else error
            if not wants_room:
                self._arrivals.bell.wait(end)
            elif not self._crew.tasks.has_room(_ROOM_POLL):
                self._arrivals.bell.wait(end, 1e-6)
        self._left_at = time.monotonic()
        succeeded, value = self._arrivals.outcomes[number]
        del self._arrivals.outcomes[number], self._tasks[number]
        self._given_count += 1
        if succeeded:
            return value  # type: ignore[no-any-return]
        try:
            raise value
        finally:
            del value  # or its traceback would hold it, in a cycle

    __next__ = next

    def _number_due(self) -> int | None:
        outcomes = self._arrivals.outcomes
        if self._ordered:
            return self._given_count if self._given_count in outcomes else None
        while True:
            try:
                return next(iter(outcomes), None)
            except RuntimeError:  # One has just arrived.
                continue

    def _read_ahead(self, patience: float | None) -> bool:
        """Keeps the workers busy. Returns whether it stopped only because their queue is full.

        A result that is ready does not wait for an input that is slower than `patience`.
        """
        while True:
            self._send()
            if self._input is None or len(self._tasks) >= self._window:
                return False
            is_slow = patience is not None and self._reading_time > patience
            if is_slow and self._number_due() is not None:
                return False
            if not self._crew.is_closed and not self._crew.tasks.has_room(0.0):
                return True
            started = time.monotonic()
            self._read_one()
            self._reading_time = time.monotonic() - started

    def _read_one(self) -> None:
        assert self._input is not None
        try:
            for item in self._input:
                self._fresh += (item,)
                self._input_in_doubt = False
                return
        except Exception as error:  # noqa: BLE001 - raised in its turn
            self._failure = error
            return
        except BaseException as interrupt:
            if interrupt.__traceback__.tb_next and not self._input_survives:  # type: ignore[union-attr]
                self._input_in_doubt = True  # An interrupt ends a generator.
            raise
        if self._input_in_doubt:
            self._input_error = ClosedError(
                f"an interrupt has ended this map's input after {self._read_count} items. "
                "Start another map for the rest."
            )
        self._input = None

    def _send(self) -> None:
        """Sends the item that has just been read, if any. It goes on where it was interrupted."""
        if self._failure is not None and not _is_failed_item(self._failure):
            self._input_error, self._input, self._failure = self._failure, None, None
        if self._fresh and self._crew.is_closed:
            ended = ClosedError("its ProcessPool ended before this map did. Read it sooner.")
            self._input_error, self._input, self._fresh = ended, None, []
        if self._fresh or self._failure is not None:
            task = self._next_task()
            self._unsent = self._tasks[self._read_count] = task
            self._read_count += 1
            self._fresh, self._failure = [], None
        if self._unsent is not None:
            self._crew.send(self._unsent, None, force=True)
            self._unsent = None

    def _next_task(self) -> Task:
        """The function is pickled once for the whole map, unless it holds a descriptor."""
        place = self._arrivals.deliver, self._read_count
        if self._failure is not None:
            return Task(self._failure, *place)
        function = self._function
        if self._packed is None:
            try:
                function = self._packed = self._crew.tasks.pack(function)
            except Exception as error:  # noqa: BLE001 - raised in its turn
                return Task(error, *place)
        if self._packed.is_reusable:
            function = self._packed.another()
        call: tuple[Any, ...] = (call_one, (function, self._fresh[0]), {})
        task = self._crew.prepare(call, *place, keep=self._retries > 0)
        if self._retries and not self._packed.is_reusable:
            task.spare = (call_one, (self._function, self._fresh[0]), {})
        task.retries = self._retries
        return task


def _is_failed_item(error: BaseException) -> bool:
    """Whether a map has raised it. Then it stands for one item, and more may follow."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is Results.next.__code__ for frame, _ in frames)
