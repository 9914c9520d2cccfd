from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from . import _core, _loop
from ._awaiting import Awaiter
from ._core import Tensor
from ._errors import ForkedError, TypeMismatchError, check_counts
from ._messages import Bundle, Kind, is_dict, kind_name
from ._pool import Pool

if TYPE_CHECKING:
    from typing_extensions import Self

_Message = TypeVar("_Message")


class Producer(_core.Producer):
    """The sending end of a named channel. Threads may share it.

    Only close() ends the stream. A `with` block does that unless it raises, so that a failure never
    looks like the end.
    """

    def __init__(
        self,
        pool: Pool,
        name: str,
        message: Kind = Tensor,
        *,
        depth: int | None = None,
        producers: int | None = None,
        spin: float | None = None,
    ) -> None:
        check_counts(depth=depth, producers=producers)
        super().__init__(pool, name, is_dict(message), depth, producers, spin)
        self._text = f"{name!r} of {kind_name(message)}"
        self._awaiter = Awaiter(pool, f'channel "{name}"')

    async def send_async(self, message: object, timeout: float | None = None) -> None:
        """Like send(). If it is cancelled, the message has not been sent."""
        await self._awaiter.give(self, lambda: self.send(message, 0.0), timeout)

    def close(self) -> None:
        """Says that this producer has finished. A second call does nothing."""
        if not self.closed:
            self._close()
            self._leave()

    def detach(self) -> None:
        """Leaves without ending the stream. Once no producer remains, consumers see a loss."""
        self._leave()

    def _leave(self) -> None:
        self._detach()
        _loop.wake(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            with contextlib.suppress(ForkedError):
                self.close()
        self._leave()

    def __repr__(self) -> str:
        return f"<tensorhop.Producer {self._text}, {_state(self)}>"


class Consumer(_core.Consumer, Generic[_Message]):
    """The receiving end of a named channel. Each message goes to one consumer.

    Threads may share it. Iterating over it receives until the stream ends.
    """

    @overload
    def __init__(
        self: Consumer[Tensor],
        pool: Pool,
        name: str,
        message: type[Tensor] = ...,
        *,
        depth: int | None = ...,
        producers: int | None = ...,
        spin: float | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Consumer[Bundle],
        pool: Pool,
        name: str,
        message: type[dict[Any, Any]],
        *,
        depth: int | None = ...,
        producers: int | None = ...,
        spin: float | None = ...,
    ) -> None: ...
    def __init__(
        self,
        pool: Pool,
        name: str,
        message: Kind = Tensor,
        *,
        depth: int | None = None,
        producers: int | None = None,
        spin: float | None = None,
    ) -> None:
        check_counts(depth=depth, producers=producers)
        super().__init__(pool, name, is_dict(message), depth, producers, spin)
        self._text = f"{name!r} of {kind_name(message)}"
        self._awaiter = Awaiter(pool, f'channel "{name}"')

    def receive(self, timeout: float | None = None) -> _Message | None:
        """Waits for a message. Returns None at the clean end of the stream.

        Raises PeerLostError once the channel is drained, if its producers left without closing.
        """
        message: _Message | None = self._receive(timeout)
        return message

    async def receive_async(self, timeout: float | None = None) -> _Message | None:
        """Like receive(). Cancelling it loses no message."""
        return await self._awaiter.take(self, lambda: self.receive(0.0), timeout, "message")

    def close(self) -> None:
        """Leaves the channel. What is queued stays for other consumers."""
        self._leave()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Message:
        message: _Message | None = self._receive(None)
        if message is None:
            raise StopIteration
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Message:
        message = await self.receive_async()
        if message is None:
            raise StopAsyncIteration
        return message

    def _leave(self) -> None:
        self._detach()
        _loop.wake(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()

    def __repr__(self) -> str:
        return f"<tensorhop.Consumer {self._text}, {_state(self)}>"


def _state(end: Producer | Consumer[Any]) -> str:
    try:
        return "closed" if end.closed else f"{end.size()} queued"
    except ForkedError:
        return "inherited"


def publish(pool: Pool, name: str, message: object) -> None:
    """Keeps an array, or a dict of them, under a name, in the place of any earlier one."""
    _core.publish(pool, name, message, isinstance(message, Mapping))


@overload
def lookup(pool: Pool, name: str, message: None = None) -> Any: ...
@overload
def lookup(pool: Pool, name: str, message: type[Tensor]) -> Tensor: ...
@overload
def lookup(pool: Pool, name: str, message: type[dict[Any, Any]]) -> Bundle: ...
def lookup(pool: Pool, name: str, message: Kind | None = None) -> Any:
    """What is published under a name, read-only. It is of either kind unless `message` says."""
    if message is not None:
        return _core.lookup(pool, name, is_dict(message))
    with contextlib.suppress(TypeMismatchError):
        return _core.lookup(pool, name, False)
    return _core.lookup(pool, name, True)
