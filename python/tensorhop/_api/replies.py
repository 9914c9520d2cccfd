"""The iterators of maps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import _core
from .._asyncio import event_loop
from .._base.errors import Error, InvalidArgumentError

if TYPE_CHECKING:
    from typing_extensions import Self

_Result = TypeVar("_Result")
_Outcome = _core.Future | Exception | None


class Replies(Generic[_Result]):
    """The iterator of a map. A failed item raises when it is reached, and iteration may go on.

    A Client's also takes `async for`. Dropping it cancels what is in flight.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        self._items: Iterator[tuple[int, Any]] | None = enumerate(items)
        # It has been read, and is not yet sent. So Ctrl-C in a wait for room loses no item.
        self._next: tuple[int, Any] | None = None
        self._input_error: Exception | None = None

    def close(self) -> None:
        """Cancels what is in flight, and reads no more of the input."""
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


class CallReplies(Replies[_Result]):
    """Those of a client, for `for` or `async for`. It has the window that a map has in C++."""

    def __init__(
        self,
        items: Iterable[Any],
        window: _core.Window,
        submit: Callable[[Any, bool], _core.Future | None],
        submit_async: Callable[[Any, bool], Awaitable[_core.Future | None]],
        finish: Callable[[int, Any], Any],
    ) -> None:
        """`submit(item, may_wait)` gives None if there is no room and it may not wait."""
        super().__init__(items)
        self._window: _core.Window | None = window
        self._submit, self._submit_async = submit, submit_async
        self._finish = finish
        self._unsent: dict[int, Exception] = {}
        self._is_awaited = False

    def close(self) -> None:
        super().close()
        self._window = None
        self._unsent.clear()
        if self._is_awaited:
            event_loop.wake(self)

    def __next__(self) -> _Result:
        for item in self._wanted():
            try:
                outcome: _Outcome = self._submit(item, not self._window)
            except Exception as error:  # noqa: BLE001 - raised in its turn
                outcome = error
            if not self._add(outcome):
                break
        return self._take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Result:
        if self._is_awaited:
            raise InvalidArgumentError("another task is reading this map. Give it one reader.")
        self._is_awaited = True
        try:
            await self._until_answered()
            return self._take()
        except StopIteration:
            raise StopAsyncIteration from None
        finally:
            self._is_awaited = False

    async def _until_answered(self) -> None:
        import asyncio

        await asyncio.sleep(0)
        for item in self._wanted():
            try:
                outcome: _Outcome = await self._submit_async(item, not self._window)
            except Exception as error:  # noqa: BLE001 - raised in its turn
                outcome = error
            if not self._add(outcome):
                break
        while self._window and (awaited := self._window.awaited()):
            await event_loop.ready(event_loop.Condition(each._source, self) for each in awaited)

    def _wanted(self) -> Iterator[Any]:
        while self._window is not None and self._window.wants_more() and self._read():
            assert self._next is not None
            yield self._next[1]

    def _add(self, outcome: _Outcome) -> bool:
        if outcome is None or self._next is None or self._window is None:
            return False
        (index, _), self._next = self._next, None
        if isinstance(outcome, Exception):
            self._unsent[index], outcome = outcome, None
        self._window.add(index, outcome)
        return True

    def _take(self) -> _Result:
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
        result: _Result = self._finish(index, reply)
        return result
