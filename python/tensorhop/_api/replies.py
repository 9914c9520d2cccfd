"""The iterators of maps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import _core
from .._base.errors import Error

if TYPE_CHECKING:
    from typing_extensions import Self

_Result = TypeVar("_Result")


class Replies(Generic[_Result]):
    """The replies of a map. A failed item raises when it is reached, and iteration may go on.

    Dropping or closing it cancels what is in flight.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        self._items: Iterator[tuple[int, Any]] | None = enumerate(items)
        # It has been read, and is not yet sent. So Ctrl-C in a wait for room loses no item.
        self._next: tuple[int, Any] | None = None
        self._input_error: Exception | None = None

    def close(self) -> None:
        self._items = self._next = self._input_error = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Result:
        raise NotImplementedError

    def _read(self) -> bool:
        """Returns whether there is a next item."""
        try:
            if self._items is not None:
                self._next = self._next or next(self._items)
        except Exception as error:  # noqa: BLE001 - raised after the replies to all before it
            self._items = None
            self._input_error = None if isinstance(error, StopIteration) else error
        return self._next is not None

    def _end(self) -> Exception:
        """What to raise once nothing is in flight."""
        error = self._input_error
        self.close()
        return error or StopIteration()


class CallReplies(Replies[Any]):
    """Those of a client. It has the window that a map has in C++."""

    def __init__(
        self,
        items: Iterable[Any],
        window: _core.Window,
        submit: Callable[[Any, bool], _core.Future | None],
        finish: Callable[[int, Any], object],
    ) -> None:
        """`submit(item, may_wait)` gives None if the queue is full and it may not wait."""
        super().__init__(items)
        self._window: _core.Window | None = window
        self._submit = submit
        self._finish = finish
        self._unsent: dict[int, Exception] = {}

    def close(self) -> None:
        super().close()
        self._window = None
        self._unsent.clear()

    def __next__(self) -> Any:
        while self._items and self._window is not None and self._window.wants_more():
            if not (self._read() and self._send()):
                break
        if not self._window:
            raise self._end()
        index, call = self._window.take()
        try:
            if call is None:
                raise self._unsent.pop(index)
            reply = call.get(None)
        except Error as error:
            error.args = (f"item {index}: {error}",)
            raise
        return self._finish(index, reply)

    def _send(self) -> bool:
        """While the service's queue is full, it waits only if it has no reply to wait for."""
        assert self._next is not None and self._window is not None
        index, item = self._next
        try:
            if (call := self._submit(item, not self._window)) is None:
                return False
        except Exception as error:  # noqa: BLE001 - raised in its turn
            call, self._unsent[index] = None, error
        self._window.add(index, call)
        self._next = None
        return True
