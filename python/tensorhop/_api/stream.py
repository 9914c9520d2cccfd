"""The replies to a streamed call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._asyncio.awaiter import Awaiter
from .._asyncio.unsent import Unsent
from .._base.errors import TimeoutError
from .._base.mixins import Receiving

_Reply = TypeVar("_Reply")


class Stream(Receiving[_Reply]):
    """The replies to one call, in the order of their writing. Use `for` or `async for`.

    After the items comes the end or the call's error, once. Dropping it cancels the call, and so
    does leaving a `with` block.
    """

    __slots__ = ("_awaiter", "_call", "_decode", "_receive", "_service")

    def __init__(
        self,
        call: _core.Future | Unsent,
        service: str,
        decode: Callable[[Any], _Reply],
        awaiter: Awaiter,
    ) -> None:
        self._call = call
        self._receive = call.next
        self._awaiter = awaiter
        self._service = service
        self._decode = decode

    def receive(self, timeout: float | None = None) -> _Reply | None:
        """Waits for the next item. Returns None at the end. A timeout leaves the call running."""
        item = self._next(timeout)
        return None if item is None else self._decode(item)

    async def receive_async(self, timeout: float | None = None) -> _Reply | None:
        """Like receive(). Cancelling it loses no item, and leaves the call running."""
        item = await self._receive_async(timeout)
        return None if item is None else self._decode(item)

    async def _receive_async(self, timeout: float | None) -> Any:
        if isinstance(self._call, Unsent):
            timeout = await self._call.until_sent(timeout)
            if not self._call.is_sent:
                return self._next(0.0)
        return await self._awaiter.take(self, lambda: self._next(0.0), timeout, "item")

    def _next(self, timeout: float | None) -> Any:
        item = self._call.next(timeout)
        if item is not None or self.done():
            return item
        raise TimeoutError(
            f'service "{self._service}": no item within {timeout} s. '
            "The stream goes on: wait again, or cancel() it."
        )

    def done(self) -> bool:
        """Whether it has given its end or its error."""
        return self._call.has_ended()

    def cancel(self) -> None:
        """Drops the unread items, and stops the handler. It never waits."""
        self._call.cancel()

    def _source(self) -> _core.Source:
        return self._call._source()

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        return f"<tensorhop.Stream of {self._service!r}, {'done' if self.done() else 'open'}>"
