"""The iterator behind the maps of a ProcessPool."""

from __future__ import annotations

import multiprocessing
import os
import threading
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from .._api.replies import Replies
from .._base.errors import Error
from .._base.signals import SIGNAL_POLL
from .._stand_ins.crew import Crew, Outcome, Task
from .._stand_ins.crew_member import call_each
from ..multiprocessing.pool import Pool as StandardPool

_Result = TypeVar("_Result")

_QUICK = 0.001  # An input that takes no longer may always be read before a result is given.
_ROOM_POLL = 0.005


class _Arrivals:
    """The outcomes that have not been read. The crew refers to this, and not to the iterator."""

    def __init__(self) -> None:
        self.outcomes: dict[int, Outcome] = {}
        self.changed = threading.Condition()

    def deliver(self, number: int, outcome: Outcome) -> None:
        with self.changed:
            self.outcomes[number] = outcome
            self.changed.notify()


class Results(Replies[_Result]):
    """The results of a map. A failed item raises when it is reached, and iteration may go on.

    Dropping or closing it cancels the items that have not started.
    """

    def __init__(
        self,
        owner: StandardPool,
        function: object,
        items: Iterable[Any],
        window: int | None,
        ordered: bool,
        chunking: tuple[int, bool] | None = None,
    ) -> None:
        self._tags: dict[int, int] = {}  # of the items that have been read, and not yet given
        super().__init__(items)
        self._owner = owner  # so that the processes outlast the results
        self._crew: Crew = owner._crew
        self._host = os.getpid()
        self._function = function
        self._most = window
        self._ordered = ordered
        self._chunking = chunking
        self._arrivals = _Arrivals()
        self._next_number = 0
        self._reading_time = 0.0
        self._left_at = time.monotonic()

    def close(self) -> None:
        tags = {tag for number, tag in self._tags.items() if number not in self._arrivals.outcomes}
        super().close()
        self._tags.clear()
        self._arrivals = _Arrivals()
        if tags and os.getpid() == self._host:
            self._crew.cancel(tags)

    def __del__(self) -> None:
        if self._tags:
            self.close()

    def __next__(self) -> _Result:
        return self.next()

    def next(self, timeout: float | None = None) -> _Result:
        """Raises multiprocessing.TimeoutError if no result comes in time. Ctrl-C loses no item."""
        now = time.monotonic()
        patience = max(_QUICK, now - self._left_at)
        end = None if timeout is None else now + timeout
        while True:
            wants_room = self._read_ahead(patience)
            if not self._tags and not wants_room:
                raise self._end()
            if self._number_due() is not None:
                return self._give()
            left = SIGNAL_POLL if end is None else min(SIGNAL_POLL, end - time.monotonic())
            if left <= 0:
                raise multiprocessing.TimeoutError
            if wants_room:
                self._crew.tasks.mailbox.wait(True, _ROOM_POLL)
                continue
            with self._arrivals.changed:
                self._arrivals.changed.wait_for(lambda: self._number_due() is not None, left)

    def _number_due(self) -> int | None:
        with self._arrivals.changed:
            outcomes = self._arrivals.outcomes
            if self._ordered:
                return self._next_number if self._next_number in outcomes else None
            return next(iter(outcomes), None)

    def _give(self) -> _Result:
        with self._arrivals.changed:
            number = self._number_due()
            assert number is not None
            succeeded, value = self._arrivals.outcomes.pop(number)
        del self._tags[number]
        self._next_number += 1
        self._left_at = time.monotonic()
        if succeeded:
            return value if self._chunking else value[0]  # type: ignore[no-any-return]
        if isinstance(value, Error):
            size = self._chunking[0] if self._chunking else 1
            first = number * size
            what = f"item {first}" if size == 1 else f"an item of {first} to {first + size - 1}"
            value.args = (f"{what}: {value}",)
        try:
            raise value
        finally:
            del value  # or its traceback would hold it, in a cycle

    def _read_ahead(self, patience: float) -> bool:
        """Keeps the workers busy. Returns whether it stopped only because their queue is full.

        A result that is ready does not wait for an input that is slower than the reader.
        """
        while self._items is not None and (self._most is None or len(self._tags) < self._most):
            if (
                self._most is None or self._reading_time > patience
            ) and self._number_due() is not None:
                break
            if not self._crew.tasks.mailbox.wait(True, 0.0) and self._owner._state != "TERMINATE":
                return True
            started = time.monotonic()
            self._read()
            self._reading_time = time.monotonic() - started
            if self._next is not None:
                self._send(*self._next)
        return False

    def _send(self, number: int, item: Any) -> None:
        arguments = (item, self._chunking[1]) if self._chunking else ((item,), False)
        try:
            pickled = self._crew.tasks.pack((call_each, (self._function, *arguments), {}))
            task = Task(pickled, self._arrivals.deliver, number)
            self._tags[number] = self._crew.send(task, None, force=True) or 0
        except Exception as error:  # noqa: BLE001 - raised in its turn
            self._tags[number] = 0
            self._arrivals.deliver(number, (False, error))
        self._next = None
