from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from . import _core, _loop
from ._awaiting import Awaiter
from ._core import Tensor
from ._errors import ForkedError, TypeMismatchError, check_counts
from ._messages import Bundle, Kind, codec_of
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
        self._codec = codec_of(message)
        super().__init__(pool, name, self._codec.is_dict, depth, producers, spin)
        self._text = f"{name!r} of {self._codec.name}"
        self._awaiter = Awaiter(pool, f'channel "{name}"')

    def send(self, message: object, timeout: float | None = None) -> None:
        """Waits for room. An array in the pool is shared, not copied: write before you send."""
        super().send(self._codec.encode(message), timeout)

    async def send_async(self, message: object, timeout: float | None = None) -> None:
        """Like send(). If it is cancelled, the message has not been sent."""
        encoded = self._codec.encode(message)
        await self._awaiter.give(self, lambda: _core.Producer.send(self, encoded, 0.0), timeout)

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
    @overload
    def __init__(
        self: Consumer[Any],
        pool: Pool,
        name: str,
        message: type[object],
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
        self._codec = codec_of(message)
        super().__init__(pool, name, self._codec.is_dict, depth, producers, spin)
        self._text = f"{name!r} of {self._codec.name}"
        self._awaiter = Awaiter(pool, f'channel "{name}"')

    def receive(self, timeout: float | None = None) -> _Message | None:
        """Waits for a message. Returns None at the clean end of the stream.

        Raises PeerLostError once the channel is drained, if its producers left without closing.
        """
        message = self._receive(timeout)
        return None if message is None else self._codec.decode(message)

    async def receive_async(self, timeout: float | None = None) -> _Message | None:
        """Like receive(). Cancelling it loses no message."""
        message = await self._receive_async(timeout)
        return None if message is None else self._codec.decode(message)

    async def _receive_async(self, timeout: float | None) -> Any:
        return await self._awaiter.take(self, lambda: self._receive(0.0), timeout, "message")

    def close(self) -> None:
        """Leaves the channel. What is queued stays for other consumers."""
        self._leave()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Message:
        received = self._receive(None)
        if received is None:
            raise StopIteration
        message: _Message = self._codec.decode(received)
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Message:
        received = await self._receive_async(None)
        if received is None:
            raise StopAsyncIteration
        message: _Message = self._codec.decode(received)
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


def publish(pool: Pool, name: str, message: object, *, kind: Kind | None = None) -> None:
    """Keeps a message under a name, in the place of any earlier one.

    It is an array, or a dict of them, unless `kind` is `object`.
    """
    codec = codec_of(kind or (dict if isinstance(message, Mapping) else Tensor))
    _core.publish(pool, name, codec.encode(message), codec.is_dict)


@overload
def lookup(pool: Pool, name: str, message: type[Tensor]) -> Tensor: ...
@overload
def lookup(pool: Pool, name: str, message: type[dict[Any, Any]]) -> Bundle: ...
@overload
def lookup(pool: Pool, name: str, message: type[object] | None = None) -> Any: ...
def lookup(pool: Pool, name: str, message: Kind | None = None) -> Any:
    """What is published under a name, read-only. It is of any kind unless `message` says."""
    if message is None:
        with contextlib.suppress(TypeMismatchError):
            return _core.lookup(pool, name, False)
    codec = codec_of(message or object)
    return codec.decode(_core.lookup(pool, name, codec.is_dict))
