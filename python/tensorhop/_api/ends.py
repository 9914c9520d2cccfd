"""What the ends of a channel have in common with those of a topic."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .._asyncio import event_loop
from .._asyncio.awaiter import Awaiter
from .._base.errors import ForkedError, TimeoutError
from .._base.mixins import Closing, Receiving
from .messages import Kind, conversion_of
from .pool import Pool

_Message = TypeVar("_Message")


def _open(
    end: Any, pool: Pool, name: str, message: Kind, is_topic: bool, options: _core._Options
) -> None:
    conversion, sends = conversion_of(message), isinstance(end, _core.Sender)
    native = _core.Sender if sends else _core.Receiver
    native.__init__(end, pool, name, conversion.is_dict, is_topic, options)
    end._encode, end._decode = conversion.encode, conversion.decode
    end._text = f"{name!r} of {conversion.name}"
    end._awaiter = Awaiter(end._label)
    if conversion.name == "object":
        end._convert_with(conversion.encode if sends else conversion.decode)


class Sender(_core.Sender, Closing):
    """What a Producer and a Broadcaster have in common."""

    __init__ = _open
    _encode: Callable[[object], object]
    _text: str
    _awaiter: Awaiter

    async def send_async(self, message: object, timeout: float | None = None) -> None:
        """Like send(). If it is cancelled, the message has not been sent."""
        encoded = self._encode(message)
        try:
            await self._awaiter.give(self, lambda: self._send(encoded, 0.0), timeout)
        except TimeoutError:
            if self.closed or self._source().is_ready():  # It was the pool that had no room.
                raise
            raise TimeoutError(
                f"{self._label}: no room for the message within {timeout} s. {self._no_room()}"
            ) from None

    def close(self) -> None:
        """Says that this end has finished. A second call does nothing."""
        if not self.closed:
            self._close()
            self.detach()

    def detach(self) -> None:
        """Leaves without ending the stream. Once no sender remains, receivers see a loss."""
        self._detach()
        event_loop.wake(self)

    def __exit__(self, error_type: object, *_: object) -> None:
        with contextlib.suppress(ForkedError):
            if error_type is None:
                self.close()
            elif not self.closed:
                self._mark_failed()
        self.detach()

    def __repr__(self) -> str:
        return _describe(self)


class Receiver(_core.Receiver, Receiving[_Message]):
    """What a Consumer and a Subscriber have in common."""

    __init__ = _open
    _decode: Callable[[Any], _Message]
    _text: str
    _awaiter: Awaiter

    if TYPE_CHECKING:  # The extension has it.

        def receive(self, timeout: float | None = None) -> _Message | None:
            """Waits for a message. Returns None at the clean end of the stream.

            Raises PeerLostError once all is received, if the senders left without closing.
            """

    async def receive_async(self, timeout: float | None = None) -> _Message | None:
        """Like receive(). Cancelling it loses no message."""
        message = await self._receive_async(timeout)
        return None if message is None else self._decode(message)

    def _receive_async(self, timeout: float | None) -> Awaitable[Any]:
        return self._awaiter.take(self, lambda: self._receive(0.0), timeout, "message")

    def close(self) -> None:
        """Leaves. A channel keeps what is queued for other consumers."""
        self._detach()
        event_loop.wake(self)

    def __repr__(self) -> str:
        return _describe(self)


def _describe(end: Sender | Receiver[Any]) -> str:
    try:
        state = "closed" if end.closed else end._state()
    except ForkedError:
        state = "inherited"
    return f"<tensorhop.{type(end).__name__} {end._text}, {state}>"
