"""The iterator behind Client.map and ProcessPool.imap."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import _core
from .._base.errors import Error

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from typing_extensions import Self

_Result = TypeVar("_Result")


class Replies(Generic[_Result]):
    """The replies of a map. A failed item raises when it is reached, and iteration may go on.

    Dropping or closing it cancels what is in flight.
    """

    def __init__(
        self,
        items: Iterable[Any],
        submit: Callable[[Any], _core.Future],
        finish: Callable[[int, Any], _Result],
        window: Callable[[], int],
        ordered: bool,
        has_room: Callable[[], bool] = lambda: True,
    ) -> None:
        """`submit` may wait for room in a queue, and is spared that while replies are due."""
        self._items: Iterator[tuple[int, Any]] | None = enumerate(items)
        self._submit = submit
        self._finish = finish
        self._window = window
        self._has_room = has_room
        self._ordered = ordered
        self._next: tuple[int, Any] | None = None  # It has been read, and is not yet submitted.
        self._answers: _core.WaitSet | None = None  # if the order is that of the answers
        self._calls: dict[int, _core.Future | Exception] = {}
        self._due: collections.deque[int] = collections.deque()  # in the order they will be given
        self._input_error: Exception | None = None

    def close(self) -> None:
        self._items = self._next = self._answers = None
        self._input_error = None
        self._calls.clear()
        self._due.clear()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Result:
        while self._items is not None and len(self._calls) < self._window():
            if self._has_ready():
                break
            item = self._read(self._items)
            if item is None or (self._calls and not self._has_room()):
                break
            self._send(*item)
            del item  # The call has what it needs of it.
        if not self._calls:
            self._answers = None
            error, self._input_error = self._input_error, None
            raise error or StopIteration
        self._wait()
        index = self._due.popleft()
        call = self._calls.pop(index)
        try:
            if isinstance(call, Exception):
                raise call
            reply = call.get(None)
        except Error as error:
            error.args = (f"item {index}: {error}",)
            raise
        finally:
            del call  # or its traceback would hold it, in a cycle
        return self._finish(index, reply)

    def _read(self, items: Iterator[tuple[int, Any]]) -> tuple[int, Any] | None:
        try:
            self._next = self._next or next(items)
        except Exception as error:  # noqa: BLE001 - raised after the replies to all before it
            self._items = None
            self._input_error = None if isinstance(error, StopIteration) else error
        return self._next

    def _send(self, index: int, item: Any) -> None:
        """After Ctrl-C in a wait for room, the item is still the next."""
        try:
            call = self._calls[index] = self._submit(item)
            if not self._ordered:
                self._answers = self._answers or _core.WaitSet(call._source())
                self._answers._add(call._source(), index)
        except Exception as error:  # noqa: BLE001 - raised in its turn
            self._calls[index] = error
        self._next = None
        if self._ordered or isinstance(self._calls[index], Exception):
            self._due.append(index)

    def _line_up_answered(self, timeout: float | None) -> None:
        if self._answers is not None and not self._due:
            for index in self._answers.wait(timeout):
                self._due.append(index)
                self._answers.remove(index)

    def _has_ready(self) -> bool:
        self._line_up_answered(0.0)
        if not self._due:
            return False
        call = self._calls[self._due[0]]
        return isinstance(call, Exception) or call.wait(0.0)

    def _wait(self) -> None:
        """Takes nothing, so that Ctrl-C loses no item."""
        self._line_up_answered(None)
        call = self._calls[self._due[0]]
        if not isinstance(call, Exception):
            call.wait(None)
